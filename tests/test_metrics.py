"""The metrics for free text, and the figures of one that gives partial credit."""

import json

import numpy as np
import pytest
from helpers import HOSTED, read_json, read_lines, reseal, shotorder, write_lines
from scipy.stats import ttest_1samp
from test_misreadings import case  # noqa: F401
from test_reading import outcome, readers

import shotorder as api

QA = {
    "model": HOSTED,
    "data": {"pool": "qa.jsonl", "items": "qa.jsonl", "id": None, "label": "answer"},
    "prompt": {"template": "Question: {{question}}\nAnswer:", "choices": None},
    "items": None,
    "examples": {"sets": 1, "shots": 2},
    "scoring": None,
}


def answer(reply, *labels, match):
    return readers(generation={"match": match}).read(reply, labels)


def questions(bench, labels):
    rows = [{"question": f"Number {n}?", "answer": label} for n, label in enumerate(labels)]
    write_lines(bench.folder / "qa.jsonl", rows)


def numbers_in(messages):
    """The examples' numbers, and then the item's."""
    return [int(x.split("?")[0]) for x in messages[-1]["content"].split("Number ")[1:]]


def test_init_compares_formulas_by_their_value(case):  # noqa: F811
    latex = case("latex-answer")
    latex.init()
    assert latex.run() == {1}
    assert "match: math" in latex.run(code=2, generation={"match": "text"})


@pytest.mark.parametrize(
    ("reply", "label", "expected"),
    [
        *((x, r"\frac{1}{n}", "right") for x in ("1/n", r"\dfrac{1}{n}", "$n^{-1}$")),
        ("First halve it.\nSo \\boxed{\\frac{2}{4}} remains.", r"\frac{1}{2}", "right"),
        ("The answer is 0.5.", r"\frac{1}{2}", "right"),
        ("2 pi", r"2\pi", "right"),
        ("2√2", r"\sqrt{8}", "right"),
        ("1 1/2", r"\frac{3}{2}", "right"),
        ("(x+1)**2", "x^{2}+2x+1", "right"),
        ("paris", "Paris", "right"),
        ("Pairs", "Paris", "wrong"),
        ("0.33", r"\frac{1}{3}", "wrong"),
        ("(2, 1)", "(1, 2)", "wrong"),
        ("Each guest gets 1/2", r"\frac{1}{2}", "unreadable"),
        (r"\boxed{1/2} or \boxed{1/3}", r"\frac{1}{2}", "unreadable"),
    ],
)
def test_math(reply, label, expected):
    assert outcome(reply, label, match="math") == expected


def test_equivalent_formulas_are_one_answer():
    replies = ["1/4", "0.25", r"\frac{2}{8}", "1/5"]
    hashes = [answer(reply, r"\frac{1}{2}", match="math").answer_sha256 for reply in replies]
    assert hashes[0] == hashes[1] == hashes[2] != hashes[3]


@pytest.mark.parametrize(
    ("reply", "labels", "metric"),
    [
        ("The Eiffel Tower!", ["eiffel tower"], 1),
        ("a tall tower", ["Eiffel Tower"], 0.5),
        ("tower tower tower", ["Eiffel Tower"], 0.4),
        ("New\nYork", ["York City", "New York"], 1),
        ("A", ["A"], 1),
        ("The", ["Paris"], 0),
    ],
)
def test_f1(reply, labels, metric):
    read = answer(reply, *labels, match="f1")
    assert (read.metric, read.correct) == (metric, metric == 1)


LABEL = '{"city": "Oslo", "n": 2, "open": true, "tags": ["a"]}'


@pytest.mark.parametrize(
    ("reply", "metric"),
    [
        ('```json\n{"tags": ["a"],\n"open": true, "n": 2.0, "city": "Oslo", "x": 1}\n```', 1),
        ('Here: {"city": "Oslo", "n": "2", "open": 1, "tags": ["a"]}', 0.5),
        ('{"city": "Oslo"}', 0.25),
        ("{}", 0),
        ('{"city": "Oslo"} or {"city": "Rome"}', None),
        ("Oslo", None),
    ],
)
def test_json(reply, metric):
    assert answer(reply, LABEL, match="json").metric == metric


@pytest.mark.parametrize(
    ("reply", "label", "expected"),
    [
        ('{"city": "Oslo", "n": 3}', '{"city": "Oslo", "n": 2}', "wrong"),
        ('{\n"n":2,\n"city":"Oslo"\n}', '{"city": "Oslo", "n": 2}', "right"),
        ("-", "+", "wrong"),
        ("<b>no</b>", "<b>yes</b>", "wrong"),
    ],
)
def test_a_wrong_answer_in_the_labels_own_form_is_never_unreadable(reply, label, expected):
    assert outcome(reply, label) == expected


@pytest.mark.figures
def test_each_json_field_is_reported_alone(bench, endpoint):
    labels = [{"n": n, "odd": bool(n % 2), f"private{n}": 1} for n in range(24)]
    questions(bench, labels)

    def reply(messages):
        n = numbers_in(messages)[-1]
        return json.dumps(labels[n] | {"odd": False})

    endpoint.answer = reply
    out = bench.run(**QA, generation={"match": "json"})
    items = read_json(out / "plan.json")["items"]
    even = np.mean([item % 2 == 0 for item in items])
    figures = read_json(out / "analysis.json")["conditions"]["A_forward"]
    assert figures["fields"] == {"n": 1, "odd": pytest.approx(even)}
    assert figures["accuracy"] == pytest.approx((2 + even) / 3)
    assert figures["correct"] == even * len(items)
    assert not any("private1" in path.read_text() for path in out.glob("*.*"))
    metrics = api.read_run(out).table()["metric"].to_pylist()
    assert sorted(set(metrics)) == [pytest.approx(2 / 3), 1]


def test_init_takes_json_labels(bench, endpoint):
    questions(bench, [json.dumps({"n": n}) for n in range(24)])
    shotorder("init", bench.folder / "qa.jsonl", "--out", bench.folder / "first.yaml")
    assert "match: json" in (bench.folder / "first.yaml").read_text()


@pytest.mark.figures
def test_partial_credit_gets_a_paired_mean_and_flips_by_distance(bench, endpoint):
    questions(bench, [f"red house {n}" for n in range(40)])

    def reply(messages):
        *examples, n = numbers_in(messages)
        is_rising = examples == sorted(examples)
        return f"red house {n}" if is_rising or n % 2 else f"blue house {n}"

    endpoint.answer = reply
    out = bench.run(**QA, generation={"match": "f1"})
    analysis, items = read_json(out / "analysis.json"), read_json(out / "plan.json")["items"]
    changes = [0 if item % 2 else 1 / 3 for item in items]
    [contrast] = [x for x in analysis["contrasts"] if x["factor"] == "order"]
    assert abs(contrast["delta"]) == pytest.approx(np.mean(changes), abs=1e-5)
    assert contrast["p"] == pytest.approx(ttest_1samp([*changes, -1, 1], 0).pvalue, rel=1e-4)
    effect = analysis["factor_effects"]["order"]
    assert effect["flip_rate"] == pytest.approx(np.mean(changes), abs=1e-4)
    assert effect["noise_floor"]["flip_rate"] == 0 and effect["noise_p"] < 0.01
    # "red house N" has two words of any other label's three.
    assert analysis["constant"]["accuracy"] == pytest.approx(2 / 3 + 1 / 3 / len(items))
    assert {x["answers"][0]["metric"] for x in read_lines(out / "records.jsonl")} == {1, 0.666667}

    stored = (out / "distances.json").read_text()
    (out / "distances.json").write_text(stored.replace("0.3333", "0.1"))
    reseal(out)
    said = shotorder("audit", out, "--private", f"{out}-private", code=1).stdout
    assert "distances.json" in said

"""What reports say about the factors under `vary`, with models whose faults are planted."""

import re

import numpy as np
import pytest
from helpers import HOSTED, finding_of, read_json, read_lines, write_lines
from scipy.special import softmax
from test_findings import said
from test_vary import ONE_SET, PAIR, quiz

CROSSED = {"examples": {"sets": 2, "shots": 2}, "orders": ["forward", "reverse"]}


def long_quiz(bench, **changes):
    """Of 30 items, every other has three options, and the rest four."""
    study = quiz(bench) | {"model": HOSTED, "scoring": None, "items": {"count": 30, "reserve": 0}}
    rows = read_lines(bench.folder / "quiz-items.jsonl")
    rows = [rows[n % 6] | {"q": f"{n} {rows[n % 6]['q']}"} for n in range(30)]
    write_lines(bench.folder / "quiz-items.jsonl", rows)
    return bench.run(**study | changes)


def right_mark(messages):
    asked = messages[-1]["content"].split("\n\n")[-1]
    return re.search(rf"(\w)\. {re.search('is it (.+)[?]', asked)[1]}", asked)[1]


@pytest.mark.slow
@pytest.mark.parametrize("cross", ["full", "one-at-a-time"])
def test_a_model_that_always_answers_a_flips_with_option_order_alone(bench, endpoint, cross):
    endpoint.answer = lambda _: "A"
    out = long_quiz(bench, **CROSSED, vary={"option_order": "cyclic", "cross": cross})
    analysis = read_json(out / "analysis.json")
    rates = {name: each["flip_rate"] for name, each in analysis["factor_effects"].items()}
    assert list(rates.items()) == [("option_order", 1), ("set", 0), ("order", 0)]
    positions = analysis["position_bias"]["option_order"]["positions"].values()
    assert [x["accuracy"] for x in positions] == [x["share"] for x in positions] == [1, 0, 0, 0]
    text = finding_of(out)
    assert "position 1. It gets 100.0% of them, where 29.2% is expected" in text
    assert "The order of the examples changed no answer" in text


def test_one_at_a_time_compares_each_level_with_the_baseline_alone(bench, endpoint):
    """Only the rude instruction does harm, so no other factor may seem to have an effect."""

    def answer(messages):
        mark = right_mark(messages)
        return ("B" if mark == "A" else "A") if "Hurry" in messages[0]["content"] else mark

    endpoint.answer = answer
    instructions = {"none": "", "rude": "Hurry."}
    vary = {"option_order": "cyclic", "instruction": instructions, "cross": "one-at-a-time"}
    out = long_quiz(bench, **CROSSED, vary=vary, zero_shot=True)
    analysis = read_json(out / "analysis.json")
    assert "100.0% with none and 0.0% with rude" in finding_of(out)
    assert [x["accuracy"] for x in analysis["factors"]["option_order"]] == [1] * 4
    assert [x["accuracy"] for x in analysis["factors"]["shots"]] == [1, 1]
    assert analysis["examples_effect"]["delta"] == 0
    assert analysis["factor_effects"]["instruction"]["share"] == 1
    assert "favour" not in finding_of(out)


@pytest.mark.figures
@pytest.mark.slow
def test_the_remedy_is_the_mean_probability_over_the_rotations(bench):
    study = quiz(bench) | {"vary": {"option_order": "cyclic"}}
    out = bench.run("--verify", "none", **study)
    records, right = read_lines(out / "records.jsonl"), []
    for item in read_json(out / "plan.json")["items"]:
        own = [each for each in records if each["item"] == item]
        scores = [each["scores"] for each in own[: len(own[0]["scores"])]]
        right.append(softmax(scores, 1).mean(0).argmax() == own[0]["gold"])
    bias = read_json(out / "analysis.json")["position_bias"]["option_order"]
    assert bias["averaged"]["accuracy"] == pytest.approx(np.mean(right))
    assert ("Averaging" in said("report", out, "--export", "-v")) == (
        bias["averaged"]["change"]["p"] < 0.05
    )
    assert "share of answers" in (out / "export" / "option-order.svg").read_text()


def pairwise_run(bench, endpoint, options, leans, **changes):
    """The judge knows the better response. If it `leans`, it takes the first on even items."""
    sides = [("good", "poor", "A"), ("poor", "good", "B")]
    rows = [
        {"a": f"{n} {a}", "b": f"{n} {b}", "better": side}
        for n in range(60)
        for a, b, side in [sides[n // 2 % 2]]
    ]
    write_lines(bench.folder / "pool.jsonl", rows[40:])
    write_lines(bench.folder / "items.jsonl", rows[:40])

    def answer(messages):
        number, first = re.findall(r"First: (\d+) (\w+)", messages[-1]["content"])[-1]
        return "A" if first == "good" or (leans and int(number) % 2 == 0) else "B"

    endpoint.answer = answer
    study = ONE_SET | {
        "model": HOSTED,
        "data": {"pool": "pool.jsonl", "items": "items.jsonl", "id": None},
        "prompt": {"template": PAIR},
        "judge": {"criteria": [{"name": "better", "requirement": "Which?", "options": options}]},
        "items": {"count": 40},
        "vary": {"swap": ["a", "b"]},
    }
    return bench.run(**study | changes)


@pytest.mark.parametrize("options", [{"A": 1, "tie": 0.5, "B": 0}, {"B": 0, "A": 1}])
def test_a_pairwise_judges_lean_to_the_first_place_is_found(judge, endpoint, options):
    out = pairwise_run(judge, endpoint, options, leans=True)
    analysis = read_json(out / "analysis.json")
    assert analysis["factor_effects"]["swap"]["flip_rate"] == 0.5
    assert analysis["position_bias"]["swap"]["survival"] == 0.5
    lean = "shown first. It gets 75.0% of them, where 50.0% is expected"
    assert lean in said("report", out) and lean in (out / "report.html").read_text()


def test_a_fair_judge_has_no_lean(judge, endpoint):
    out = pairwise_run(judge, endpoint, {"A": 1, "B": 0}, leans=False)
    assert read_json(out / "analysis.json")["position_bias"]["swap"]["survival"] == 1
    assert "favour" not in finding_of(out)


def test_each_judge_of_a_panel_has_its_own_lean(judge, endpoint):
    criteria = [{"name": "better", "requirement": "Which?", "options": {"A": 1, "B": 0}}]
    changes = {"judge": {"criteria": criteria, "panel": ["one", "two"]}}
    out = pairwise_run(judge, endpoint, {}, leans=True, **changes)
    parts = read_json(out / "analysis.json")["parts"]
    assert ["position_bias" in each for each in parts] == [True, True, False]
    assert finding_of(out).count("shown first. It gets 75.0%") == 2


def test_a_study_that_is_no_judge_can_lean_too(judge, endpoint):
    data = {"pool": "pool.jsonl", "items": "items.jsonl", "id": None, "label": "better"}
    prompt = {"template": PAIR, "choices": ["A", "B"]}
    out = pairwise_run(judge, endpoint, {}, leans=True, judge=None, data=data, prompt=prompt)
    assert "shown first. It gets 75.0%" in finding_of(out)

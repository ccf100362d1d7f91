"""The gate's decision, alone and against a baseline."""

import re

import numpy as np
import pytest
from helpers import HELPFUL, HOSTED, ROOT, open_page, read_json, replies, shotorder, write_lines

CASES = ROOT / "tests" / "cases" / "gate"
CLASSES = "--rule", "classes"


def truth(item):
    return 1 + item % 5


def rows(score=lambda example_set, order, item: truth(item), items=60, gold=truth, repeats=1):
    return [
        {
            "example_config_id": f"{name}{order}",
            "example_set_id": name,
            "ordering_id": order,
            "test_item_id": item,
            "repeat": repeat,
            "score": score(name, order, item),
        }
        | ({"gold": gold(item)} if gold else {})
        for name in "AB"
        for order in (1, 2)
        for item in range(items)
        for repeat in range(repeats)
    ]


def outcomes(report):
    return {each["name"]: each["decision"] for each in report["checks"]}


@pytest.mark.parametrize(
    ("name", "flags", "decision", "said"),
    [
        ("one-point-up", ["--scale", 1, 5, "--threshold", 1, *CLASSES], "FAIL", "1.00 above"),
        ("every-verdict-flips", ["--threshold", 1, *CLASSES], "INCONCLUSIVE", "lower --threshold"),
        ("random-judge", ["--scale", 1, 5, *CLASSES], "INCONCLUSIVE", "too noisy to tell"),
        ("one-point-up", ["--scale", 1, 5], "FAIL", "From set A to set B"),
        ("every-verdict-flips", [], "FAIL", "Alpha is"),
        ("random-judge", ["--scale", 1, 5], "FAIL", "mostly noise"),
    ],
)
def test_passes_that_were_wrong(gate, name, flags, decision, said):
    assert said in gate(decision, CASES / f"{name}.csv", *flags)["said"]


@pytest.mark.parametrize("flags", [(), CLASSES])
def test_a_judge_with_one_score_does_not_pass(gate, flags):
    assert "every item 3" in gate("INCONCLUSIVE", rows(lambda *_: 3, gold=None), *flags)["said"]


def test_a_steady_judge_that_is_wrong(gate):
    wrong = rows(lambda _, __, item: truth(item) if item % 10 == 0 else 1 + (truth(item) + 1) % 5)
    assert outcomes(gate("FAIL", wrong)) == {
        "reliability": "PASS",
        "shift": "PASS",
        "accuracy": "FAIL",
    }
    report = gate("PASS", wrong, *CLASSES)
    assert (
        "Warning: --rule reliability fails it" in report["said"] and "exact 10%" in report["said"]
    )


@pytest.mark.parametrize(
    ("source", "moves"),
    [("order", lambda _, order: order == 2), ("set", lambda name, _: name == "B")],
)
def test_a_failure_names_its_source(gate, source, moves):
    turned = rows(
        lambda name, order, n: 6 - truth(n) if moves(name, order) else truth(n), gold=None
    )
    assert gate("FAIL", turned)["checks"][0]["source"] == source


def test_a_lenient_change_fails_and_its_repair_passes(gate):
    lenient = rows(lambda _, __, item: min(5, truth(item) + 1))
    report = gate("FAIL", lenient, before=rows())
    assert outcomes(report)["shift"] == outcomes(report)["error"] == "FAIL"
    assert "rose from 3.00 to 3.80" in report["said"] and "0 (1 to 2)" in report["said"]
    assert "Agreement with people fell, on 60 items: exact 100% to 20%" in report["said"]
    said = gate("PASS", rows(), before=lenient)["said"]
    assert "fell from 3.80 to 3.00" in said and "Agreement with people rose" in said


def test_an_unsettled_check_says_how_many_items_it_takes(gate):
    def after(items):
        return rows(lambda _, __, n: truth(n) + (n % 20 in (0, 1, 2, 3, 5, 6, 7)), items, None)

    report = gate("INCONCLUSIVE", after(40), before=rows(items=40, gold=None))
    (needed,) = [each["items_needed"] for each in report["checks"] if each["items_needed"]]
    assert f"About {needed} items" in report["said"]
    enough = needed + -needed % 20
    gate("PASS", after(enough), before=rows(items=enough, gold=None))


def test_without_labels_a_scale_turned_over_fails(gate):
    turned = rows(lambda _, __, item: 6 - truth(item), gold=None)
    assert outcomes(gate("FAIL", turned, before=rows(gold=None)))["items"] == "FAIL"


def test_one_configuration_each_is_enough_only_if_they_agree(gate):
    alone = [x for x in rows(gold=None) if x["example_config_id"] == "A1"]
    assert "two answers" in gate("INCONCLUSIVE", alone)["said"]
    gate("PASS", alone, before=alone)
    rng = np.random.default_rng(0)
    gate("INCONCLUSIVE", [x | {"score": int(rng.integers(1, 6))} for x in alone], before=alone)


def test_a_change_cannot_loosen_its_own_gate(gate, tmp_path):
    def lenient(item):
        return min(5, truth(item) + 1)

    relabelled = rows(lambda _, __, item: lenient(item), gold=lenient)
    assert "the baseline's count" in gate("FAIL", relabelled, before=rows())["said"]
    widened = [x | {"score": 100} if x["test_item_id"] == 0 else x for x in relabelled]
    assert outcomes(gate("FAIL", widened, before=rows()))["scale"] == "INCONCLUSIVE"
    evasive = rows(lambda _, __, item: "CANNOT_ASSESS" if item % 2 else truth(item))
    assert outcomes(gate("FAIL", evasive, before=rows()))["unscored"] == "FAIL"
    both = [x | {"criterion": name} for name in ("tone", "facts") for x in rows()]
    assert "facts is gone" in gate("INCONCLUSIVE", both[: len(both) // 2], before=both)["said"]
    fewer = write_lines(tmp_path / "fewer.jsonl", rows(items=40))
    whole = write_lines(tmp_path / "whole.jsonl", rows())
    assert (
        "20 of the baseline's 60" in shotorder("check", fewer, "--baseline", whole, code=2).stderr
    )


def test_a_stray_score_does_not_widen_the_limits(gate):
    rng = np.random.default_rng(0)
    noisy, steady = rows(lambda *_: int(rng.integers(1, 6)), gold=None), rows(gold=None)
    noisy[0]["score"] = steady[0]["score"] = 99
    assert "none between 5 and 99" in gate("INCONCLUSIVE", noisy)["said"]
    lenient = rows(lambda *given: truth(given[2]) + 1, gold=None)
    assert outcomes(gate("INCONCLUSIVE", lenient, before=steady))["scale"] == "INCONCLUSIVE"
    gate("FAIL", noisy, "--scale", 1, 5)


def test_a_rare_verdict_that_is_no_longer_given_fails(gate):
    def catching(count):
        return rows(lambda _, __, item: int(item >= count), 1000, lambda item: int(item >= 40))

    found = outcomes(gate("FAIL", catching(2), before=catching(40)))
    assert (found["error"], found["kappa"]) == ("PASS", "FAIL")
    gate("PASS", catching(36), before=catching(40))


def test_a_steady_coin_does_not_pass(gate):
    coin = rows(lambda _, __, item: item // 2 % 2, 100, lambda item: item % 2)
    found = outcomes(gate("INCONCLUSIVE", coin))
    assert (found["accuracy"], found["chance"]) == ("PASS", "INCONCLUSIVE")


def test_labels_vouch_only_for_items_that_moved_alike(gate):
    def scored(move):
        return rows(lambda _, __, x: x % 5 + move(x), 100, lambda x: x % 5 if x < 25 else None)

    flags, lenient = ["--scale", -4, 5], scored(lambda _: 1)
    gate("PASS", scored(lambda _: 0), *flags, before=lenient)
    report = gate("INCONCLUSIVE", scored(lambda x: 0 if x < 25 else -4), *flags, before=lenient)
    assert "75 items with no label move by -5.00" in report["said"]


def test_new_items_are_checked_too(gate):
    rng = np.random.default_rng(0)
    more = rows(lambda _, __, x: truth(x) if x < 60 else int(rng.integers(1, 6)), items=200)
    assert "With its 140 new items: Alpha" in gate("FAIL", more, before=rows())["said"]
    gate("PASS", rows(items=200), before=rows())


def test_a_mistyped_configuration_is_named(gate):
    mistyped = rows()
    mistyped[0]["example_config_id"] = "a1"
    assert "rows for under half" in gate("INCONCLUSIVE", mistyped)["said"]


def test_limits_for_each_criterion(gate):
    both = [x | {"criterion": name} for name in ("tone", "facts") for x in rows(gold=None)]
    after = [x | {"score": x["score"] + 0.6 * (x["criterion"] == "tone")} for x in both]
    scale = "--scale", 1, 6
    gate("FAIL", after, *scale, before=both)
    gate("FAIL", after, *scale, "--limit", "facts.shift=0.2", before=both)
    gate("PASS", after, *scale, "--limit", "shift=0.01", "--limit", "tone.shift=20%", before=both)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--limit", "shfit=0.1"], "Did you mean"),
        (["--limit", "shift=10"], "less than or equal to 1"),
        (["--limit", "tone.shift=0.1"], "no criterion 'tone'"),
        (["--limit", "shift=0.1", "--rule", "classes"], "reliability"),
        (["--rule", "strict"], "classes"),
        (["--scale", 1, 4], "outside --scale"),
        (["--baseline", "nowhere.csv"], "no such run"),
    ],
)
def test_refusals(tmp_path, flags, expected):
    scores = write_lines(tmp_path / "a.jsonl", rows())
    assert expected in shotorder("check", scores, *flags, code=2).stderr


@pytest.mark.figures
def test_the_verdict_as_markdown_and_on_the_page(gate, tmp_path, browser):
    def named(found):
        return [x | {"test_item_id": f"<b>|[{x['test_item_id']}]"} for x in found]

    gate("FAIL", named(rows(lambda _, __, item: min(5, truth(item) + 1))), before=named(rows()))
    text = (tmp_path / "out" / "consistency.md").read_text()
    assert (
        text.startswith("### FAIL: after.jsonl\n") and r"| \<b\>\|\[0\] | 1.000 | 2.000 |" in text
    )
    page = open_page(browser, tmp_path / "out" / "consistency.html")
    assert "Agreement with people" in page and "<b>|[0]" in page


def graded(messages, lean=0):
    grades = {row["reply"]: int(row["helpfulness"]) for row in replies()}
    asked = messages[-1]["content"].rpartition("Reply: ")[2].removesuffix("\nGrade:")
    return str(min(5, grades[asked] + lean))


@pytest.mark.slow
def test_two_runs(judge, endpoint, gate):
    study = {"model": HOSTED, "items": None, "gate": {"criteria": {"helpfulness": {"error": 0.02}}}}
    endpoint.answer = graded
    before = judge.run(**study)
    assert gate("PASS", before)["rule"] == "reliability"
    assert (
        "Changed: order."
        in gate("PASS", judge.run(**study, orders=[[2, 1, 3], [1, 3, 2]]), before=before)["said"]
    )
    pool = judge.folder / read_json(before / "plan.json")["study"]["data"]["pool"]
    original = pool.read_text()
    pool.write_text(original + "\n")
    assert "the examples' file" in gate("PASS", judge.run(**study), before=before)["said"]
    pool.write_text(original)
    endpoint.answer = lambda messages: graded(messages, 1)
    study |= {"model": HOSTED | {"id": "other"}, "gate": {"shift": 1, "error": 1}}
    after = judge.run(**study, examples={"seed": 1}, prompt={"instruction": "Be kind."})
    report = gate("FAIL", after, before=before)
    assert report["changes"] == [
        "Changed: examples; prompt (prompt.instruction); model (mock to other).",
        "The study's `gate` changed too. The baseline's limits count.",
    ]
    assert [x["limit"] for x in report["checks"] if x["name"] == "error"] == [0.02]
    rescaled = judge.run(
        model=HOSTED, judge={"criteria": [HELPFUL | {"scale": {"min": 0, "max": 5}}]}
    )
    assert "can't be compared" in shotorder("check", rescaled, "--baseline", before, code=2).stderr


def test_run_gives_no_verdict_and_points_to_check(judge, endpoint):
    printed = shotorder("run", judge.study(model=HOSTED), "--out", judge.new_out()).stdout
    assert "shotorder check" in " ".join(printed.split())
    assert not re.search("PASS|FAIL|INCONCLUSIVE", printed)


@pytest.mark.slow
@pytest.mark.parametrize(("follows_position", "decision"), [(False, "PASS"), (True, "FAIL")])
def test_a_pairwise_judge(judge, endpoint, gate, follows_position, decision):
    def winner(messages):
        first, second = map(int, re.findall(r"\d+", messages[-1]["content"])[-2:])
        return "A" if first > second or (follows_position and (first + second) % 3) else "B"

    pairs = [{"a": n, "b": n + 2 * (n % 2) - 1} for n in range(1, 81)]
    write_lines(
        judge.folder / "pairs.jsonl", [x | {"better": "AB"[x["a"] < x["b"]]} for x in pairs]
    )
    endpoint.answer = winner
    study = {
        "model": HOSTED,
        "data": {"pool": "pairs.jsonl", "items": "pairs.jsonl", "id": None},
        "prompt": {"template": "A: {{a}}\nB: {{b}}\nBetter:"},
        "judge": {
            "criteria": [{"name": "better", "requirement": "Pick.", "options": {"A": 1, "B": 0}}]
        },
        "items": None,
    }
    out = judge.run(**study, vary={"swap": ["a", "b"]})
    if not follows_position:
        unswapped = gate("INCONCLUSIVE", judge.run(**study), before=out)
        assert outcomes(unswapped)["swap"] == "INCONCLUSIVE"
    report = gate(decision, out)
    assert outcomes(report)["swap"] == decision
    assert {x["source"] for x in report["checks"]} - {None} == (
        {"position"} if follows_position else set()
    )

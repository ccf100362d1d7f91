"""`export` writes the prompt that the verdict recommends, with that prompt's own figures."""

import re
import shutil

import pytest
from helpers import finding_of, read_json, read_lines, shotorder
from searches import WIDE, findings
from test_confirm import graded_run
from test_export import exported
from test_findings import first_sentence, planned_run, said
from test_search_verdict import ONE_SET, planted, wrong

from shotorder import load_prompt


def source(run, *flags):
    return read_json(exported(run, *flags)[0] / "prompt.json")["source"]


def figures(run, *flags):
    """The exported condition, and its accuracy on the reserved items."""
    written = source(run, *flags)
    held_out = written.get("held_out")
    return written["condition"], held_out and round(held_out["accuracy"], 6)


@pytest.mark.parametrize(("best", "accuracy"), [("zero", 0.75), ("A_forward", 0.9)])
def test_a_search_whose_choice_loses_exports_the_winner(wide, endpoint, best, accuracy):
    def usual(right, number):
        is_zero_shot = len(endpoint.requests[-1]["messages"]) == 1
        right_items = 15 if is_zero_shot else {"zero": 12, "A_forward": 18}[best]
        return right if number in range(right_items) else wrong(right)

    planted(wide, endpoint, ONE_SET, usual, lambda right, n: right if n < 5 else wrong(right))
    run = wide.search("--budget", "60%", "--concurrency", 1, **ONE_SET)
    choice = read_json(run / "search.json")["choice"]
    assert figures(run) == figures(run, "--choose", best) == (best, accuracy)
    out, _ = exported(run)
    prompt = load_prompt(out)
    assert len(prompt.render({"ticket": "Hi"})) == (1 if best == "zero" else 7)
    assert findings(run).startswith(prompt.source["verdict"])
    assert prompt.source["held_out"] == {"accuracy": accuracy, "items": 20, "earlier_uses": 0}

    assert figures(run, "--choose", choice) == (choice, 0.25)
    names = {condition["name"] for condition in read_json(run / "plan.json")["conditions"]}
    untested = min(names - {choice, "zero", "A_forward"})
    assert figures(run, "--choose", untested) == (untested, None)
    for name in (choice, untested):
        written = source(run, "--choose", name)
        assert (written["verdict"], written["cautions"]) == (None, [])

    shutil.rmtree(run / "confirm-1")
    shotorder("export", run, "--out", wide.folder / "unfinished", code=2)
    assert figures(run, "--choose", choice) == (choice, None)


@pytest.mark.slow
def test_figures_follow_the_calibration(wide):
    run = wide.search("--budget", "30%", "--calibration", "batch", **WIDE)
    log, outcome = read_json(run / "search.json"), read_json(run / "analysis.json")["search"]
    records = read_lines(run / "confirm-1" / "records.jsonl")

    def accuracy(document):
        offsets, right = document["offsets"] or [0, 0, 0], 0
        for record in records:
            scores = [a + b for a, b in zip(record["scores"], offsets, strict=True)]
            is_tested = record["condition"] == document["source"]["condition"]
            right += is_tested and scores.index(max(scores)) == record["gold"]
        return pytest.approx(right / 20)

    chosen = [["--choose", log["choice"], "--calibration", kind] for kind in ("none", "batch")]
    documents = [read_json(exported(run, *flags)[0] / "prompt.json") for flags in [[], *chosen]]
    for document in documents:
        assert document["source"]["held_out"]["accuracy"] == accuracy(document)
    assert documents[2]["offsets"] == log["offsets"]
    assert bool(documents[0]["offsets"]) == (outcome["ship"] == "choice")
    baseline = min({"zero", "A_forward"} - {log["choice"]})
    written = source(run, "--choose", baseline, "--calibration", "batch")
    assert (written["held_out"], written["verdict"]) == (None, None)


def confirmable(bench, endpoint, scored, reserved, **changes):
    """Each condition gets so many of the 30 scored and of the 30 reserved items right."""

    def is_right(condition, n):
        return n < scored[condition] if n < 30 else n - 30 < reserved[condition]

    return planned_run(bench, endpoint, is_right, zero_shot="zero" in scored, **changes)


@pytest.mark.parametrize(
    ("right", "best"),
    [(27, "A_reverse"), (16, "A_reverse"), (15, "A_forward"), (14, "A_forward"), (3, "A_forward")],
)
def test_after_confirm_the_better_on_the_reserved_items_is_exported(bench, endpoint, right, best):
    reserved = {"A_forward": 15, "A_reverse": right}
    run = confirmable(bench, endpoint, {"A_forward": 10, "A_reverse": 20}, reserved)
    assert figures(run) == ("A_reverse", None)
    shown = said("confirm", run)
    assert figures(run) == (best, round(reserved[best] / 30, 6))
    verdict = source(run)["verdict"]
    assert verdict in shown and re.search(r"A_\w+", verdict)[0] == best
    assert verdict in said("report", run) or first_sentence(run).endswith(f"use {best}.")
    (other,) = reserved.keys() - {best}
    assert figures(run, "--choose", other) == (other, round(reserved[other] / 30, 6))
    assert source(run, "--choose", other)["verdict"] is None


@pytest.mark.slow
def test_of_several_confirmations_the_earliest_unbeaten_winner_is_exported(bench, endpoint):
    scored = {"A_forward": 10, "A_reverse": 20, "B_forward": 10, "B_reverse": 18}
    reserved = {"A_forward": 6, "A_reverse": 18, "B_forward": 3, "B_reverse": 27}
    run = confirmable(bench, endpoint, scored, reserved, sets="AB")
    shotorder("confirm", run)
    shotorder("confirm", run, "--choose", "A_forward", "--baseline", "B_forward")
    assert figures(run) == ("A_reverse", 0.6)
    shotorder("confirm", run, "--choose", "B_reverse", "--baseline", "A_reverse")
    assert figures(run) == ("B_reverse", 0.9)
    assert source(run)["held_out"]["earlier_uses"] == 2
    assert "Use B_reverse," in finding_of(run)
    (run / "confirm-3" / "records.jsonl").unlink()
    assert figures(run) == ("A_reverse", 0.6)


def test_advice_to_use_no_examples_stands_until_a_test_overturns_it(bench, endpoint):
    scored = {"zero": 24, "A_forward": 2, "A_reverse": 25, "B_forward": 2, "B_reverse": 2}
    reserved = dict.fromkeys(scored, 15) | {"A_reverse": 16, "B_reverse": 30}
    run = confirmable(bench, endpoint, scored, reserved, sets="AB")
    assert figures(run) == ("zero", None)
    shotorder("confirm", run)
    assert figures(run) == ("zero", 0.5) and "guess is zero-shot" in finding_of(run)
    shotorder("confirm", run, "--choose", "B_reverse")
    assert figures(run) == ("B_reverse", 1) and "Use B_reverse," in finding_of(run)


def test_advice_to_use_examples_is_not_overturned_by_chance(bench, endpoint):
    scored = {"zero": 5, "A_forward": 25, "A_reverse": 20}
    run = confirmable(bench, endpoint, scored, dict.fromkeys(scored, 15))
    shotorder("confirm", run)
    assert figures(run) == ("A_forward", 0.5) and "guess is A_forward" in finding_of(run)


def test_beating_a_weak_baseline_does_not_displace_zero_shot(bench, endpoint):
    scored = {"zero": 20, "A_forward": 22, "A_reverse": 18, "B_forward": 17, "B_reverse": 19}
    run = confirmable(
        bench, endpoint, scored, dict.fromkeys(scored, 30) | {"A_forward": 3}, sets="AB"
    )
    shotorder("confirm", run, "--choose", "A_reverse", "--baseline", "A_forward")
    assert figures(run) == ("zero", None)


def test_a_judge_that_lost_its_confirmation_is_not_exported(judge, endpoint):
    run = graded_run(judge, endpoint)

    def one_too_many_with_examples(messages):
        grades = re.findall(r"item \d+ is (\d)", str(messages))
        return str(int(grades[-1]) + (len(grades) > 1))

    endpoint.answer = one_too_many_with_examples
    shotorder("confirm", run)
    for flags, name, agreement in ([], "zero", 1), (["--choose", "A_forward"], "A_forward", 0.75):
        out, _ = exported(run, *flags)
        for criterion in ("1-x", "2-y"):
            written = read_json(out / criterion / "prompt.json")["source"]
            assert written["condition"] == f"{criterion[2:]}/{name}"
            assert written["held_out"]["accuracy"] == agreement

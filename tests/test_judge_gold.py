"""What a run's scores say of people's labels, averaged ratings included."""

import json

import numpy as np
import pytest
from helpers import HELPFUL, POLITE, read_json, replies, reseal, shotorder, write_lines

from shotorder.data.files import Access
from shotorder.gate.from_run import run_scores
from shotorder.store.folder import RunFolder

TOPIC = {"name": "topic", "requirement": "Which?", "options": {"a": 0, "b": 1, "c": 2}}
NEW = {"items": "new.jsonl"}


def scores_of(out):
    return {each.criterion: each for each in run_scores(RunFolder(out), Access())}


def gold_of(scores):
    pairs = zip(scores.items, scores.gold, strict=True)
    return {item: None if np.isnan(value) else value for item, value in pairs}


def write_items(judge, **columns):
    cells = [dict(zip(columns, each, strict=True)) for each in zip(*columns.values(), strict=True)]
    rows = [{"id": n, "reply": f"Reply number {n}."} | each for n, each in enumerate(cells)]
    write_lines(judge.folder / "new.jsonl", rows)


def test_scores_have_peoples_labels_and_levels_without_the_data(judge):
    rows = [row | {"topic": "abc"[n % 3]} for n, row in enumerate(replies())]
    write_lines(judge.folder / "replies.jsonl", rows)
    write_items(judge, helpfulness=[1, None, 5], polite=["no", "yes", "CANNOT_ASSESS"])
    criteria = [HELPFUL, POLITE, TOPIC | {"ordered": False}]
    out = judge.run("--verify", "none", data=NEW, judge={"criteria": criteria})
    for name in ("new.jsonl", "replies.jsonl"):
        (judge.folder / name).unlink()
    scores = scores_of(out)
    assert gold_of(scores["helpfulness"]) == {0: 1, 1: None, 2: 5}
    assert gold_of(scores["polite"]) == {0: 0, 1: 1, 2: None}
    assert scores["topic"].gold is None
    assert [each.is_nominal for each in scores.values()] == [False, False, True]
    levels = {each.id: each.levels for each in scores["polite"].configurations}
    assert levels["B_reverse"].items() >= {"set": "B", "order": "reverse", "shots": 3}.items()


def test_averaged_ratings_of_items_are_gold_as_they_are(judge):
    write_items(judge, helpfulness=["4.667", 2, None, "1,5"])
    out = judge.run("--verify", "none", data=NEW, items=None)
    assert gold_of(scores_of(out)["helpfulness"]) == {0: 4.667, 1: 2, 2: None, 3: 1.5}
    plan = read_json(out / "plan.json")
    plan["criteria"]["helpfulness"]["ratings"][plan["items"].index(0)] = 5
    (out / "plan.json").write_text(json.dumps(plan))
    reseal(out)
    assert "ratings" in shotorder("audit", "--out", out, code=1).stdout


@pytest.mark.parametrize(
    ("how", "shown"), [("nearest", [1, 3, 5, 3]), ("down", [1, 2, 4, 3]), ("up", [2, 3, 5, 3])]
)
def test_examples_show_a_rating_rounded_as_the_study_says(judge, how, shown):
    write_items(judge, helpfulness=[1.333, 2.5, 4.667, 2.9999999999999996, 3.2, 3.4])
    out = judge.run(
        "--verify",
        "none",
        data=NEW | {"pool": "new.jsonl"},
        items=None,
        judge={"criteria": [HELPFUL | {"round": how}]},
        examples={"sets": {"A": [0, 1, 2, 3]}, "shots": None},
    )
    forward = next(x for x in read_json(out / "plan.json")["conditions"] if "forward" in x["name"])
    assert [label + 1 for label in forward["labels"]] == shown
    assert list(scores_of(out)["helpfulness"].gold) in ([3.2], [3.4])


@pytest.mark.parametrize("skip", [None, True])
def test_a_pool_of_averaged_ratings_needs_a_rounding(judge, skip):
    write_items(judge, helpfulness=[1, 4.667, 5])
    said = judge.refusal(data={"pool": "new.jsonl", "skip_unusable": skip})
    assert "'4.667' lies between two grades" in said and "round: nearest" in said


def test_rounding_takes_no_rating_from_outside_the_scale(judge):
    write_items(judge, helpfulness=[1, 5.2, 5])
    said = judge.refusal(data=NEW, judge={"criteria": [HELPFUL | {"round": "down"}]})
    assert "'5.2' is no grade" in said


@pytest.mark.parametrize("key", [{"round": "up"}, {"ordered": False}])
def test_a_key_of_another_kind_of_criterion_is_refused(judge, key):
    assert "is for a criterion with" in judge.refusal(judge={"criteria": [POLITE | key]})

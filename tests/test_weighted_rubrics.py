"""Weights, their total, and AutoRubric items that have rubrics of their own."""

import json
import re

import numpy as np
import pytest
from helpers import HELPFUL, HOSTED, POLITE, read_json, reseal, shotorder, write_lines

from shotorder.data.files import Access
from shotorder.gate.from_run import run_scores
from shotorder.store.folder import RunFolder

VERDICTS = {"M": "MET", "U": "UNMET", "C": "CANNOT_ASSESS", "?": "no idea"}
AUTORUBRIC = {"criteria": None, "autorubric": True}
INF = float("inf")


def total_in(out):
    return next(x for x in run_scores(RunFolder(out), Access()) if x.criterion == "(total)")


def by_item(scores, values):
    return [value for _, value in sorted(zip(scores.items, values.tolist(), strict=True))]


def criteria(weights):
    return [{"requirement": f"Point {n}.", "weight": x} for n, x in enumerate(weights)]


def item(number, said, weights=None, truth=None):
    """The mock judge reads its verdicts from the submission."""
    found = {"submission": f"Text {number} [{said}]", "description": ""}
    found["ground_truth"] = [VERDICTS[each] for each in truth or said.replace("?", "U")]
    return found | ({"rubric": criteria(weights)} if weights else {})


def save(judge, name, items, weights=None):
    document = {"prompt": "Write.", "rubric": weights and criteria(weights), "items": items}
    (judge.folder / name).write_text(json.dumps(document))


def verdict(messages):
    text = "\n".join(each["content"] for each in messages)
    said, point = re.findall(r"\[(.+)\]", text)[-1], re.findall(r"Point (\d)", text)[-1]
    return VERDICTS[said[int(point)]]


def study(pool="pool.json", **changes):
    return {
        "model": HOSTED,
        "data": {"pool": pool, "items": "items.json", "id": None},
        "prompt": None,
        "judge": AUTORUBRIC,
        "items": None,
        "examples": {"sets": 1, "shots": 2},
        "generation": {"repairs": 0},
    } | changes


@pytest.fixture
def graded(judge, endpoint):
    endpoint.answer = verdict
    save(judge, "pool.json", [item(90, "MMM"), item(91, "UUU")], [10, 5, -6])
    return judge


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (None, [1, 9 / 15, 0, 1, 4 / 10, 0, 1, INF]),
        (0, [1, 9 / 15, 0, 1, 4 / 15, 0, 0, 0]),
        (0.5, [1, 9 / 15, 0, 1, 6.5 / 15, 1.5 / 15, 7.5 / 15, 7.5 / 15]),
        ("fail", [1, 9 / 15, 0, 9 / 15, 4 / 15, 0, 0, 0]),
    ],
)
def test_the_total_follows_autorubrics_rule(graded, rule, expected):
    said = ["MMU", "MMM", "UMM", "MMC", "MCM", "CCM", "CCU", "CCC"]
    save(graded, "items.json", [item(n, x) for n, x in enumerate(said)], [10, 5, -6])
    out = graded.run(**study(judge=AUTORUBRIC | {"cannot_assess": rule}))
    total = total_in(out)
    for row in total.grades[:, :, 0]:
        assert by_item(total, row) == pytest.approx(expected)
    people = [np.nan if x == INF else x for x in expected]
    assert by_item(total, total.gold) == pytest.approx(people, nan_ok=True)
    parts = [each["criterion"] for each in read_json(out / "analysis.json")["parts"]]
    assert parts == ["criterion-1", "criterion-2", "criterion-3", "(total)"]


def test_a_scale_counts_from_0_to_1_in_the_total(judge, endpoint):
    endpoint.answer = lambda messages: "4" if "It helps" in str(messages) else "UNMET"
    write_lines(judge.folder / "new.jsonl", [{"id": 0, "reply": "Hi", "helpfulness": 4.5}])
    weighted = {"criteria": [HELPFUL | {"weight": 2}, POLITE | {"weight": 1}], "panel": ["a", "b"]}
    out = judge.run(model=HOSTED, judge=weighted, data={"items": "new.jsonl"}, items=None)
    total = total_in(out)
    assert set(total.grades.flat) == {0.5} and total.gold is None
    parts = read_json(out / "analysis.json")["parts"]
    assert [x["judge"] for x in parts if x["criterion"] == "(total)"] == ["a", "b", "(majority)"]


def test_each_item_is_graded_by_its_own_rubric(graded, endpoint):
    items = [item(0, "MU", [3, 1], "MM"), item(1, "MMM"), item(2, "MU", [-1, -3])]
    items += [item(3, "M?", [1, 1]), item(4, "MMMMMMMMU", [None] * 9)]
    save(graded, "items.json", items, [10, 5, -6])
    out = graded.run(**study())
    total = total_in(out)
    assert by_item(total, total.grades[-1, :, 0]) == pytest.approx(
        [3 / 4, 9 / 15, 3 / 4, np.nan, 8 / 9], nan_ok=True
    )
    assert by_item(total, total.gold) == pytest.approx([1, 9 / 15, 3 / 4, 1 / 2, 8 / 9])
    asked = [each["messages"][-1]["content"] for each in endpoint.requests]
    assert any(each.endswith("Text 2 [MU]\nRequirement: Point 1.\nGrade:") for each in asked)
    plan = read_json(out / "plan.json")
    plan["criteria"]["rubric"]["item_weights"][0] += 1
    (out / "plan.json").write_text(json.dumps(plan))
    reseal(out)
    assert "item_weights" in shotorder("audit", "--out", out, code=1).stdout


def test_a_submission_stays_whole_and_on_one_side(graded):
    items = [item(n, "MUM"[n % 2 :], [2, 1, 1][n % 2 :]) for n in range(14)]
    items[5]["ground_truth"][1] = "perhaps"
    items[6]["ground_truth"] = None
    save(graded, "items.json", items)
    data = {"pool": "items.json", "items": "items.json", "id": None, "skip_unusable": True}
    out = graded.run(**study(data=data, items={"count": 5, "reserve": 2}))
    plan = read_json(out / "plan.json")
    shown = [row for each in plan["conditions"] for row in each["examples"]]
    scored, reserved, pool = (
        {int(row.split(":")[0]) for row in own} for own in (plan["items"], plan["reserved"], shown)
    )
    assert (len(scored), len(reserved)) == (5, 2) and not pool & (scored | reserved)
    assert 6 in scored | reserved and 5 not in scored | reserved | pool
    assert len(plan["items"]) == sum(len(items[n]["rubric"]) for n in scored)


def test_a_submission_that_lost_a_requirement_has_no_total(graded):
    items = [item(0, "MU", [1, 1]), item(1, "MU", [1, 1])]
    items[1]["rubric"][1]["requirement"] = "Very long. " * 400
    save(graded, "items.json", items)
    local = {
        "model": {"max_tokens": 900},
        "generation": None,
        "items": {"count": 2, "overlong": "drop"},
    }
    out = graded.run("--verify", "none", **study(**local))
    assert read_json(out / "plan.json")["dropped"] == ["1:2"]
    assert total_in(out).items == [0]


def test_the_option_that_autorubric_adds_is_cannot_assess(graded):
    options = [{"label": "flat", "value": 0}, {"label": "warm", "value": 1}]
    truths = ["flat", "warm", "Cannot assess / not applicable"]
    items = [{"submission": f"Text {n}", "ground_truth": [truths[n % 3]]} for n in range(9)]
    document = {"rubric": [{"requirement": "Tone?", "options": options}], "items": items}
    (graded.folder / "items.json").write_text(json.dumps(document))
    assert len(graded.plan(**study("items.json"))["items"]) == 6


@pytest.mark.parametrize(
    ("own", "changes", "expected"),
    [
        ({}, {"prompt": {"template": "{{submission}}"}}, "must show {{requirement}}"),
        ({"rubric": None}, {}, "item 2 needs a `rubric`"),
        ({"rubric": []}, {}, "no criteria"),
        ({"rubric": [{"weight": 1}]}, {}, "no `requirement`"),
        (
            {"rubric": criteria(["much"])},
            {},
            "item 2, rubric: criteria: Input should be a valid number",
        ),
        ({"rubric": criteria([1, 2])}, {}, "must list 2 entries"),
        ({"rubric": [{"requirement": "?", "options": {"a": 0, "b": 1}}]}, {}, "options differ"),
    ],
)
def test_unusable_own_rubrics_are_refused(graded, own, changes, expected):
    save(graded, "items.json", [item(0, "M", [1]), item(1, "M", [1]) | own])
    assert expected in graded.refusal(**study(**changes))


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({"criteria": [HELPFUL | {"weight": 1}, POLITE]}, "give every criterion a `weight`"),
        ({"cannot_assess": "fail"}, "give the criteria weights"),
        ({"cannot_assess": 2}, "skip, fail or a credit from 0 to 1"),
    ],
)
def test_weights_that_make_no_total_are_refused(judge, section, expected):
    assert expected in judge.refusal(judge=section)

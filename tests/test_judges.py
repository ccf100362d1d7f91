"""Judge studies by likelihood: rubrics, examples, panels and AutoRubric data."""

import json
import math
import re

import pytest
from helpers import (
    HELPFUL,
    POLITE,
    prompts_of,
    read_json,
    read_lines,
    replies,
    reseal,
    shotorder,
    write_lines,
)

TONES = {"curt": 0, "flat": 0.5, "warm": 1}
TONE = {"name": "tone", "requirement": "How does it sound?", "options": TONES}


def conditions(plan):
    return {each["name"]: each for each in plan["conditions"]}


def first_prompt(out, condition):
    return next(text for (name, _), text in prompts_of(out).items() if name == condition)


def test_score_is_the_top_choices_value_and_cannot_assess_has_none(judge):
    out = judge.run("--verify", "all", judge={"criteria": [HELPFUL, POLITE]})
    criteria = read_json(out / "plan.json")["criteria"]
    assert criteria["polite"] == {
        "answers": ["MET", "UNMET", "CANNOT_ASSESS"],
        "values": [1, 0, None],
    }
    for record in read_lines(out / "records.jsonl"):
        values = criteria[record["condition"].partition("/")[0]]["values"]
        weights = {v: math.exp(x) for v, x in zip(values, record["scores"], strict=True)}
        weights.pop(None, None)
        mean = sum(value * weight for value, weight in weights.items()) / sum(weights.values())
        assert record["score"] == values[record["prediction"]]
        assert record["expected_score"] == pytest.approx(mean)
    assert first_prompt(out, "polite/zero").startswith(
        "Criterion (polite): It is polite.\nGrade it with one of: MET, UNMET, CANNOT_ASSESS\n\nRe"
    )
    assert read_json(out / "manifest.json")["verification"]["finished_prompts"] == []


def test_examples_span_the_scale_and_reasons_change_no_draw(judge):
    rows = replies()
    write_lines(
        judge.folder / "replies.jsonl",
        [row | {"reason": ""} if row["helpfulness"] == "3" else row for row in rows],
    )
    bare, out = judge.plan(), judge.run(judge={"criteria": [HELPFUL | {"reason": "reason"}]})
    reasoned = conditions(read_json(out / "plan.json"))["A_forward"]
    assert reasoned["labels"] == [0, 2, 4]
    assert reasoned["examples"] == conditions(bare)["A_forward"]["examples"]
    prompt = first_prompt(out, "A_forward")
    assert f"Grade: 1\nReason: {rows[0]['reason']}\n\n" in prompt and "Grade: 3\n\n" in prompt


def test_items_need_no_label(judge):
    unlabelled = [{"id": n, "reply": f"Reply number {n}."} for n in range(3)]
    write_lines(judge.folder / "new.jsonl", unlabelled)
    out = judge.run(data={"items": "new.jsonl"})
    assert {record["gold"] for record in read_lines(out / "records.jsonl")} == {None}
    assert read_json(out / "summary.json")["conditions"]["zero"]["accuracy"] is None


def test_ten_can_beat_one(judge):
    plan = judge.plan(judge={"criteria": [HELPFUL | {"scale": {"min": 1, "max": 10}}]})
    assert plan["criteria"]["helpfulness"]["answers"][::9] == ["1.", "10."]


def test_shuffled_options_keep_the_examples_labels_true(judge):
    rows = [row | {"tone": list(TONES)[int(row["helpfulness"]) // 2]} for row in replies()]
    write_lines(judge.folder / "replies.jsonl", rows)
    out = judge.run(judge={"criteria": [TONE], "shuffle_options": True})
    tones = {row["reply"]: row["tone"] for row in rows}
    menus = set()
    for prompt in prompts_of(out).values():
        menu = dict(re.findall(r"^(\d)\) (.+)$", prompt, re.MULTILINE))
        menus.add(tuple(menu.values()))
        for reply, number in re.findall(r"Reply: (.+)\nGrade: (\d)", prompt):
            assert menu[number] == tones[reply]
    (shown,) = menus
    assert sorted(shown) == ["Not applicable", *TONES] and shown != (*TONES, "Not applicable")


def test_each_judge_of_a_panel_has_its_own_examples(judge):
    out = judge.run(judge={"panel": ["x", "y", "z"]})
    named = conditions(read_json(out / "plan.json"))
    assert len({tuple(named[f"{each}/A_forward"]["examples"]) for each in "xyz"}) == 3
    fewer = conditions(judge.plan(judge={"panel": ["z", "y"]}))
    assert fewer["y/A_forward"]["examples"] == named["y/A_forward"]["examples"]
    parts = read_json(out / "analysis.json")["parts"]
    assert [each["judge"] for each in parts] == ["x", "y", "z", "(majority)"]


def test_autorubric_data_is_read_as_it_is(judge):
    options = [{"label": label, "value": value} for label, value in TONES.items()]
    document = {
        "name": "replies",
        "prompt": "Answer the customer.",
        "rubric": [
            {"weight": 10, "requirement": "It is polite.", "name": "polite"},
            {"weight": 5, "requirement": "Tone?", "options": options, "scale_type": "nominal"},
        ],
        "items": [
            {
                "submission": row["reply"],
                "description": "A reply",
                "ground_truth": ["MET" if row["polite"] else "UNMET", list(TONES)[n % 3]],
                "ground_truth_reasons": [row["reason"], None],
            }
            for n, row in enumerate(replies())
        ],
    }
    (judge.folder / "set.json").write_text(json.dumps(document))
    out = judge.run(
        data={"pool": "set.json", "items": "set.json", "id": None},
        prompt=None,
        judge={"criteria": None, "autorubric": True, "reasons": True},
        examples={"shots": 2},
    )
    assert list(read_json(out / "plan.json")["criteria"]) == ["polite", "criterion-2"]
    assert read_json(out / "plan.json")["criteria"]["criterion-2"]["ordered"] is False
    prompt = first_prompt(out, "polite/A_forward")
    assert "Task: Answer the customer.\nSubmission: " in prompt
    assert "Grade: UNMET\nReason: It is rude" in prompt
    assert "Reason:" not in first_prompt(out, "criterion-2/A_forward")


@pytest.mark.parametrize("field", ["score", "expected_score"])
def test_audit_recomputes_the_values(judge, field):
    out = judge.run("--verify", "none")
    records = read_lines(out / "records.jsonl")
    records[4][field] += 0.5
    write_lines(out / "records.jsonl", records)
    reseal(out)
    said = shotorder("audit", "--out", out, code=1).stdout
    assert f"condition A_forward, item {records[4]['item']!r}: {field} is" in said


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"judge": {"criteria": [HELPFUL | {"scale": {"min": 1, "max": 4}}]}}, "line 5: '5' is no"),
        ({"judge": {"criteria": [HELPFUL | {"label": "helpful"}]}}, "no column 'helpful'"),
        ({"judge": {"criteria": [HELPFUL, HELPFUL]}}, "same name"),
        ({"judge": {"calls": "all-in-one"}}, "add `generation"),
        ({"judge": {"criteria": [POLITE]}, "examples": {"sets": 9}}, "Criterion 'polite'"),
        ({"data": {"label": "helpfulness"}}, "remove label"),
    ],
)
def test_refusals(judge, changes, expected):
    assert expected in judge.refusal(**changes)


@pytest.mark.slow
def test_bundled_judge_runs_audits_and_is_checked(tmp_path):
    out = tmp_path / "out"
    shotorder("run", "judge", "--out", out, "--verify", 2)
    shotorder("audit", "--out", out)
    assert shotorder("check", out, "--rule", "classes", code=1).stdout.startswith(
        "FAIL: The judge is highly unstable"
    )
    report = read_json(out / "consistency.json")
    assert report["consistency_summary"]["total_items_count"] == 30
    assert report["overfitting_signals"] is not None and report["excluded_configurations"] == []
    assert all(each["representativeness_flag"] for each in report["example_set_analysis"])

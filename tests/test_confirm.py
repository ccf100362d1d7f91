"""Reserved items are scored for one frozen choice, and every use is on record."""

import json
import re
import shutil

import pytest
from helpers import HOSTED, read_json, read_lines, shotorder, write_lines

from shotorder.backends.local.shared import Shared


def confirm(out, *flags, code=0):
    return " ".join(shotorder("confirm", out, *flags, code=code).output.split())


def test_first_use_is_held_out_and_the_second_is_not(bench):
    out = bench.run(items={"reserve": 5}, orders="all")
    assert "On 5 reserved items, A_reverse scores" in confirm(out, "--choose", "A_reverse")
    records = read_lines(out / "confirm-1" / "records.jsonl")
    assert [each["item"] for each in records] == read_json(out / "plan.json")["reserved"] * 2
    assert "(use 2)" in confirm(out, "--by", "local-entropy")
    assert "used before" in (out / "report.html").read_text()
    for folder in (out, out / "confirm-1", out / "confirm-2"):
        shotorder("audit", "--out", folder)

    manifest = read_json(out / "manifest.json")
    (out / "manifest.json").write_text(json.dumps(manifest | {"reserved_uses": []}))
    assert "doesn't record the use" in shotorder("audit", "--out", out, code=1).stdout


def test_default_choice_is_the_most_accurate_condition(bench):
    out = bench.run(orders="all")
    confirm(out)
    correct = {k: v["correct"] for k, v in read_json(out / "summary.json")["conditions"].items()}
    chosen = read_json(out / "confirm-1" / "plan.json")["confirmation"]["choice"]
    assert correct[chosen] == max(correct.values())


def test_an_abandoned_use_and_one_in_a_run_beside_it_both_count(bench, monkeypatch):
    out, again = bench.run(), bench.run()
    with monkeypatch.context() as patch:
        patch.setattr(Shared, "score", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        confirm(out, code=130)
    shutil.rmtree(out / "confirm-1")
    assert "(use 2)" in confirm(again)
    assert "(use 3)" in confirm(out)


def test_refusals_use_nothing_up(bench):
    assert "no reserved items" in confirm(bench.run(items={"reserve": 0}), code=2)
    out = bench.run()
    assert "Did you mean" in confirm(out, "--choose", "A_revers", code=2)
    assert "another condition" in confirm(out, "--choose", "zero", "--baseline", "zero", code=2)
    assert read_json(out / "manifest.json")["reserved_uses"] == []


def graded_run(judge, endpoint, **changes):
    """Without examples the judge gives a point too many, and with them it is right."""
    rows = [{"text": f"item {n} is {n % 4 + 1}", "x": n % 4 + 1, "y": n % 4 + 1} for n in range(60)]
    write_lines(judge.folder / "pool.jsonl", rows[:20])
    write_lines(judge.folder / "items.jsonl", rows[20:])

    def answer(messages):
        grades = re.findall(r"item \d+ is (\d)", str(messages))
        return str(int(grades[-1]) + (len(grades) == 1))

    endpoint.answer = answer
    scale = {"requirement": "Good.", "scale": {"min": 1, "max": 5}}
    study = {
        "model": HOSTED,
        "data": {"pool": "pool.jsonl", "items": "items.jsonl", "id": None},
        "prompt": {"template": "{{text}}"},
        "judge": {"criteria": [{"name": "x", **scale}, {"name": "y", **scale}]},
        "items": {"count": 20, "reserve": 20},
        "examples": {"sets": 1, "shots": 2},
        "orders": ["forward"],
        "zero_shot": True,
    }
    return judge.run(**study | changes)


def test_a_judges_configuration_is_chosen_by_agreement_with_people(judge, endpoint):
    out = graded_run(judge, endpoint)
    said = confirm(out)
    assert "On 20 reserved items, the error of A_forward against human scores" in said
    assert "from that of zero by -1.00" in said and "A_forward is closer to people" in said
    plan = read_json(out / "confirm-1" / "plan.json")
    assert plan["contrasts"] == [["x/zero", "x/A_forward"], ["y/zero", "y/A_forward"]]
    (found,) = read_json(out / "analysis.json")["confirmations"]
    assert found["error_growth"]["delta"] == pytest.approx(-0.25)
    assert "A_forward is closer to people" in (out / "report.html").read_text()
    assert "(use 2)" in confirm(out, "--choose", "zero")
    shotorder("audit", "--out", out)
    assert "no rule for this run" in confirm(out, "--by", "local-entropy", code=2)


def test_the_audit_knows_which_configuration_agrees_best(judge, endpoint, monkeypatch):
    out = graded_run(judge, endpoint)
    monkeypatch.setattr("shotorder.run.confirm._choice", lambda *_: ("zero", "agreement"))
    confirm(out)
    assert "not the best by agreement" in shotorder("audit", "--out", out, code=1).stdout


def test_a_judge_by_likelihood_is_confirmed_too(judge):
    out = judge.run(items={"count": 4, "reserve": 4})
    assert "against human scores differs" in confirm(out)
    shotorder("audit", "--out", out)

"""Runs that each released format wrote. They are never written again, and must always open."""

import json
import re
import shlex
import shutil
from unittest.mock import ANY

import pytest
from helpers import ROOT, predictions, read_json, read_lines, reseal, saved_replies, shotorder

import shotorder as api
from shotorder.store.folder import read_plan
from shotorder.store.upgrade import FORMAT

STORED = ROOT / "tests" / "stored"
TRUST = ["--allow-task-code"]
FINISHED = sorted(
    path.parent.relative_to(STORED).as_posix()
    for path in STORED.glob("*/*/summary.json")
    if path.parent.name not in ("reference", "unclean")
)
EXPORTED = read_json(STORED / "format-2" / "exports" / "expected.json")
BOTH = pytest.mark.parametrize("release", ["format-1", "format-2"])


@pytest.fixture
def stored(tmp_path):
    """A copy of a run, beside its data and its private folder."""

    def copied(name):
        release, _, run = name.partition("/")
        return shutil.copytree(STORED / release, tmp_path / "moved") / run

    return copied


def private_flag(run):
    private = run.with_name(f"{run.name}-private")
    return ["--private", private] if private.exists() else []


def stored_bytes(run):
    return {path: path.read_bytes() for path in run.parent.glob(f"{run.name}*/**/*.json*")}


def assert_holds(now, then):
    """`now` may have more keys, but has all of `then` with the same values."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for ours, theirs in zip(now, then, strict=True):
            assert_holds(ours, theirs)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)


def corrected(analysis):
    """A stored analysis without its wording, and with no variance over the 0.25 that can be."""
    if "consistency_summary" in analysis:
        figures = ("consistency_summary", "per_item_analysis", "example_set_analysis", "agreement")
        return {key: analysis[key] for key in figures if key in analysis}
    for stratum in analysis.get("variance", []):
        parts = stratum["components"].values()
        stratum["total"] = total = sum(min(each["variance"], 0.25) for each in parts)
        for each in parts:
            each["variance"] = min(each["variance"], 0.25)
            each["interval"] = [min(end, 0.25) for end in each["interval"]]
            each["share"] = each["variance"] / total if total else None
    # An ensemble was counted once for each of its orders.
    if ensemble := analysis.get("remedies", {}).get("ensemble"):
        ensemble |= {"conditions": len(analysis["ensemble"]), "collapsed_conditions": ANY}
        ensemble["collapse"] = ANY
    # Each position was tested alone, and a search could recommend a prompt with no skill.
    if lean := analysis.get("position_bias", {}).get("option_order"):
        lean["p"] = ANY
    search = analysis.get("search", {})
    if "ship" in search:
        search["best"] = search.pop("ship")
    if "unavailable" in analysis:
        analysis["unavailable"] = dict.fromkeys(analysis["unavailable"], ANY)
    return analysis | {"format": FORMAT, "findings": ANY}


def test_every_earlier_format_is_stored():
    assert {name.partition("/")[0] for name in FINISHED} == {
        f"format-{n}" for n in range(1, FORMAT)
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_a_run_opens_audits_reports_replays_and_exports(stored, tmp_path, name):
    before = stored_bytes(run := stored(name))
    shotorder("audit", run, *private_flag(run), *TRUST)
    shotorder("report", run, "--out", tmp_path / "report")
    if (run / "analysis.json").exists():
        now, then = (read_json(folder / "analysis.json") for folder in (tmp_path / "report", run))
        assert_holds(now, corrected(then))
    assert api.read_run(run).summary() == read_json(run / "summary.json") | {"format": FORMAT}
    assert api.read_run(run).table().num_rows >= read_json(run / "manifest.json")["records"]
    shotorder("run", run / "plan.json", "--out", tmp_path / "again", "--plan-only", *TRUST)
    old, new = (read_plan(folder / "plan.json") for folder in (run, tmp_path / "again"))
    assert new.comparable_with(old) == old.stored()
    condition = read_plan(run / "plan.json").conditions[-1].candidate
    shotorder("export", run, "--choose", condition, "--out", tmp_path / "prompt", *TRUST)
    assert stored_bytes(run) == before


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("name", ["scored", "chat", "16-bit"])
def test_the_model_gives_the_same_scores_again(stored, release, name):
    shotorder("audit", stored(f"{release}/{name}"), "--rescore", 2)


def test_the_reference_run_audits(reference_cache):
    shotorder("audit", STORED / "format-1" / "reference", "--cache", reference_cache)


def test_a_later_rule_for_study_files_keeps_no_old_run_from_opening(monkeypatch):
    monkeypatch.setattr("shotorder.store.parsing.conflicts", lambda _: iter(["a later rule"]))
    assert api.read_run(STORED / "format-1" / "scored").table().num_rows == 9


def test_a_run_whose_data_is_now_refused_reports_and_the_audit_says_why(stored, tmp_path):
    run = stored("format-1/unclean")
    said = shotorder("audit", run, *private_flag(run), code=1).stdout
    assert "the key 'text' appears twice" in said and "earlier release" in said
    shotorder("report", run, "--out", tmp_path / "report")
    counts = read_json(tmp_path / "report" / "analysis.json")["conditions"]
    stored_counts = read_json(run / "summary.json")["conditions"]
    assert counts["A_forward"]["correct"] == stored_counts["A_forward"]["correct"]
    assert api.read_run(run).summary() == read_json(run / "summary.json") | {"format": FORMAT}


@BOTH
def test_the_audit_counts_the_replies_that_are_now_read_differently(stored, monkeypatch, release):
    run = stored(f"{release}/written")
    monkeypatch.setattr("shotorder.score.replies.without_thinking", lambda _: "?")
    answers = [x for record in read_lines(run / "records.jsonl") for x in record["answers"]]
    confirmed = [x for path in run.glob("confirm-*/records.jsonl") for x in read_lines(path)]
    said = shotorder("audit", run, *private_flag(run), code=1).stdout
    count = int(said.partition("the replies of ")[2].split()[0])
    assert sum(not x["failure"] for x in answers) <= count <= len(answers) + 2 * len(confirmed)


@pytest.mark.slow
@BOTH
def test_a_confirmed_run_keeps_its_confirmation_and_takes_another(stored, tmp_path, release):
    run = stored(f"{release}/scored")
    shotorder("confirm", run, "--verify", "none")
    first, second = read_json(run / "analysis.json")["confirmations"]
    assert first["exact_interval"] and second["exact_interval"]
    assert second["earlier_uses"] >= 1 and second["folder"] == "confirm-2"
    assert read_json(run / "confirm-2" / "plan.json")["format"] == FORMAT
    shotorder("audit", run)
    shotorder("run", run / "plan.json", "--out", tmp_path / "again", "--verify", "none")
    assert predictions(tmp_path / "again") == predictions(run)


def test_a_run_whose_items_would_now_be_others_is_not_confirmed(stored):
    run = stored("format-1/scored")
    plan = read_json(run / "plan.json")
    plan["reserved"].reverse()
    (run / "plan.json").write_text(json.dumps(plan))
    reseal(run)
    assert "plan.reserved" in shotorder("confirm", run, code=1).stderr
    assert not (run / "confirm-2").exists()


def test_a_hosted_judges_run_is_checked_with_no_endpoint(stored, endpoint):
    run = stored("format-1/written")
    shotorder("check", run, "--min-items", 2, "--json", run.parent / "now.json", code=1)
    then, now = (read_json(run.parent / name) for name in ("written-check.json", "now.json"))
    assert now["consistency_summary"] == then["consistency_summary"]
    assert not endpoint.requests


@pytest.mark.slow
@BOTH
def test_a_local_model_writes_the_same_again(stored, tmp_path, release):
    run = stored(f"{release}/local-written")
    shotorder("run", run / "plan.json", "--out", tmp_path / "again")
    now, then = (read_lines(folder / "records.jsonl") for folder in (tmp_path / "again", run))
    assert [record | {"format": ANY} for record in now] == then


def continued(run):
    """Run the command that `--resume` prints, and return the new folder."""
    before = stored_bytes(run)
    said = shotorder("run", "--resume", "--out", run, code=2).stderr
    command = shlex.split(said.splitlines()[-1])[1:]
    shotorder(*command)
    assert stored_bytes(run).items() >= before.items()
    out = run.with_name(f"{run.name}-continued")
    shotorder("audit", out, *private_flag(out))
    return out


@pytest.mark.slow
@BOTH
def test_an_interrupted_run_continues_with_every_score(stored, release):
    out = continued(run := stored(f"{release}/interrupted"))
    assert read_json(out / "reuse.json")["count"] == len(read_lines(run / "records.jsonl"))
    then = read_json(run.with_name("interrupted-summary.json"))
    assert read_json(out / "summary.json") == then | {"format": FORMAT}


@BOTH
def test_an_interrupted_hosted_run_continues_with_no_call_repeated(stored, endpoint, release):
    endpoint.answer = lambda _: "billing"
    out = continued(run := stored(f"{release}/interrupted-written"))
    keys = ("call", "item", "repeat", "attempt", "text")
    then, now = ({tuple(map(x.get, keys)) for x in saved_replies(y)} for y in (run, out))
    assert then and then <= now and len(endpoint.requests) == len(now - then)


def as_free_text(run):
    """Its prompts don't name every class, so a new study with those choices would be refused."""
    study = run.with_suffix(".yaml")
    study.write_text(re.sub(r".*choices:.*\n", "", study.read_text()))
    return study


def test_replies_with_no_hash_of_their_request_serve_no_other_plan(stored, endpoint, tmp_path):
    endpoint.answer = lambda _: "billing"
    run = stored("format-1/interrupted-written")
    study = as_free_text(run)
    study.write_text(study.read_text().replace("Team:", "Desk:"))
    shotorder("run", study, "--out", tmp_path / "other", "--reuse", run)
    assert len(endpoint.requests) == 9 + 3


def test_a_search_whose_test_was_interrupted_continues_with_no_call(stored, endpoint):
    run = stored("format-2/written-search")
    manifest = read_json(run / "confirm-1" / "manifest.json") | {"status": "interrupted"}
    (run / "confirm-1" / "manifest.json").write_text(json.dumps(manifest))
    out = continued(run)
    assert predictions(out / "confirm-1") == predictions(run / "confirm-1")
    assert not endpoint.requests


@pytest.mark.parametrize("name", EXPORTED["exports"])
def test_an_export_renders_and_predicts_as_it_did(name):
    prompt = api.load_prompt(STORED / "format-2" / "exports" / name, allow_task_code=True)
    row, expected = EXPORTED["row"], EXPORTED["exports"][name]
    assert prompt.render(row) == expected["render"]
    assert prompt.continuations(row) == expected["continuations"]
    scores = [-1.0 - 3 * position for position in range(len(expected["continuations"]))]
    assert prompt.predict(scores, row) == expected["predict"]


def test_replies_are_reused_by_a_study_file_with_no_call(stored, endpoint, tmp_path, monkeypatch):
    run = stored("format-2/written")
    study = run.with_suffix(".yaml")
    # Only its examples name the classes, and they leave one out.
    assert "never names" in shotorder("run", study, "--out", tmp_path / "no", code=2).stderr
    monkeypatch.setattr("shotorder.plan.planner.refuse_unknown_classes", lambda *_: None)
    shotorder("run", study, "--out", tmp_path / "again", "--reuse", run)
    shotorder("audit", tmp_path / "again")
    assert predictions(tmp_path / "again") == predictions(run)
    assert not endpoint.requests


def test_an_old_runs_export_leaves_out_its_private_request_fields(stored, tmp_path):
    run = stored("format-2/written")
    assert "repetition_context" in (run / "plan.json").read_text()
    shotorder("export", run, "--out", tmp_path / "export")
    generation = read_json(tmp_path / "export" / "prompt.json")["generation"]
    assert generation["request"] == {"top_p": 0.9} and generation["request_sha256"]

"""Runs that each released format wrote. They are never written again, and must always open."""

import shutil
from unittest.mock import ANY

import pytest
from helpers import ROOT, predictions, read_json, read_lines, shotorder

import shotorder as api
from shotorder.prompts.rules import RULES
from shotorder.study import schema
from shotorder.version import FORMAT

TRUST = ["--allow-task-code"]
SCORED = ["scored", "chat", "per-item", "task", "judge", "16-bit"]


@pytest.fixture(params=[f"format-{number}" for number in range(1, FORMAT)])
def stored(request, tmp_path, monkeypatch):
    """A copy, with the current rules out of reach: an earlier format must need none of them."""
    monkeypatch.delitem(RULES, FORMAT)
    monkeypatch.setattr("shotorder.data.resources.read_table", None)
    return shutil.copytree(ROOT / "tests" / "stored" / request.param, tmp_path / "moved")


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
    if "variance" not in analysis:  # A judge's.
        return analysis | {"verdict": ANY, "findings": analysis["findings"] | {"verdict": ANY}}
    for stratum in analysis["variance"]:
        parts = stratum["components"].values()
        stratum["total"] = total = sum(min(each["variance"], 0.25) for each in parts)
        for each in parts:
            each["variance"] = min(each["variance"], 0.25)
            each["interval"] = [min(end, 0.25) for end in each["interval"]]
            each["share"] = each["variance"] / total if total else None
    for key in ("findings", "unavailable"):
        analysis[key] = dict.fromkeys(analysis[key], ANY)
    return analysis


@pytest.mark.slow
@pytest.mark.parametrize("name", SCORED)
def test_a_scored_run_audits_reports_and_replays(stored, tmp_path, name):
    run, again = stored / name, tmp_path / "again"
    shotorder("audit", "--out", run, "--rescore", 1, *TRUST)
    shotorder("report", run, "--out", tmp_path / "report")
    if (run / "analysis.json").exists():
        then = corrected(read_json(run / "analysis.json"))
        assert_holds(read_json(tmp_path / "report" / "analysis.json"), then)
    assert api.read_run(run).table().num_rows == read_json(run / "manifest.json")["records"]
    shotorder("run", run / "plan.json", "--out", again, "--plan-only", *TRUST)
    assert (again / "plan.json").read_bytes() == (run / "plan.json").read_bytes()


def test_a_plan_is_not_read_by_the_study_files_rules(stored, monkeypatch):
    monkeypatch.setattr("shotorder.store.versions.conflicts", lambda _: iter(["a later rule"]))
    for section in schema.Section.__subclasses__():
        monkeypatch.setattr(section, "__pydantic_validator__", None)
    assert api.read_run(stored / "scored").table().num_rows == 9


def test_the_reference_run_audits(stored, reference_cache):
    shotorder("audit", stored / "reference", "--cache", reference_cache)


@pytest.mark.slow
def test_a_confirmed_run_keeps_its_confirmation_and_scores_the_same_again(stored, tmp_path):
    run = stored / "scored"
    shotorder("audit", "--out", run / "confirm-1")
    assert "On the held-out items" in shotorder("report", run).stdout
    assert "no longer held out" in shotorder("confirm", run, "--verify", "none").stdout
    shotorder("audit", run / "confirm-2")
    # Zero-shot ties, and so would be chosen if format 1 counted it.
    assert read_json(run / "confirm-2" / "plan.json")["confirmation"]["choice"] == "A_forward"
    shotorder("run", run / "plan.json", "--out", tmp_path / "again", "--verify", "none")
    assert predictions(tmp_path / "again") == predictions(run)


def test_a_hosted_judges_run_audits_and_is_checked_with_no_endpoint(stored, endpoint):
    run = stored / "written"
    shotorder("audit", "--out", run, "--private", stored / "written-private")
    shotorder("check", run, "--min-items", 2, "--json", stored / "now.json", code=1)
    then, now = read_json(stored / "written-check.json"), read_json(stored / "now.json")
    assert now["consistency_summary"] == then["consistency_summary"]
    assert not endpoint.requests


@pytest.mark.slow
def test_a_local_models_written_run_audits_and_is_written_the_same_again(stored, tmp_path):
    run = stored / "local-written"
    shotorder("audit", "--out", run, "--private", stored / "local-written-private")
    shotorder("run", run / "plan.json", "--out", tmp_path / "again")
    assert read_lines(tmp_path / "again" / "records.jsonl") == read_lines(run / "records.jsonl")


@pytest.mark.slow
@pytest.mark.parametrize("names_study", [False, True])
@pytest.mark.parametrize("name", ["interrupted", "interrupted-written"])
def test_an_interrupted_run_resumes(stored, endpoint, name, names_study):
    # Format 1 reads a reply's first line and no other.
    endpoint.answer = lambda _: "The BILLING.\nNo, shipping."
    run, private = stored / name, stored / f"{name}-private"
    plan, saved = (run / "plan.json").read_bytes(), read_lines(run / "records.jsonl")
    shotorder("run", *([f"{run}.yaml"] if names_study else []), "--resume", "--out", run)
    shotorder("audit", "--out", run, *(["--private", private] if private.exists() else []))
    records = read_lines(run / "records.jsonl")
    assert all(record in records for record in saved) and len(saved) < len(records) == 9
    assert (run / "plan.json").read_bytes() == plan
    assert (run / "summary.json").read_bytes() == (stored / f"{name}-summary.json").read_bytes()
    assert len(endpoint.requests) == (5 if private.exists() else 0)


FORMAT_2 = ROOT / "tests" / "stored" / "format-2"
RUNS_2 = sorted(path.parent.name for path in FORMAT_2.glob("*/summary.json"))
FINISHED_2 = [name for name in RUNS_2 if not name.startswith("interrupted")]
EXPORTED = read_json(FORMAT_2 / "exports" / "expected.json")


@pytest.fixture
def format_2(tmp_path):
    return shutil.copytree(FORMAT_2, tmp_path / "moved")


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED_2)
def test_a_run_of_format_2_opens_audits_and_reports(format_2, tmp_path, name):
    run, private = format_2 / name, format_2 / f"{name}-private"
    shotorder("audit", run, *(["--private", private] if private.exists() else []), *TRUST)
    shotorder("report", run, "--out", tmp_path / "report")
    now, then = (read_json(folder / "analysis.json") for folder in (tmp_path / "report", run))
    figures = ["conditions", "contrasts", "search", "consistency_summary", "agreement"]
    kept = {key: then[key] for key in figures if key in then}
    assert kept
    assert_holds(now, kept)
    assert api.read_run(run).summary() == read_json(run / "summary.json")


@pytest.mark.parametrize("name", EXPORTED["exports"])
def test_an_export_of_format_2_renders_and_predicts_as_it_did(name):
    prompt = api.load_prompt(FORMAT_2 / "exports" / name, allow_task_code=True)
    row, expected = EXPORTED["row"], EXPORTED["exports"][name]
    assert prompt.render(row) == expected["render"]
    assert prompt.continuations(row) == expected["continuations"]
    scores = [-1.0 - 3 * position for position in range(len(expected["continuations"]))]
    assert prompt.predict(scores, row) == expected["predict"]


@pytest.mark.slow
def test_an_interrupted_run_of_format_2_resumes(format_2):
    run = format_2 / "interrupted"
    shotorder("run", "--resume", "--out", run)
    shotorder("audit", run)
    assert read_json(run / "summary.json") == read_json(format_2 / "interrupted-summary.json")


def test_an_interrupted_hosted_run_of_format_2_repeats_no_call(format_2, endpoint):
    endpoint.answer = lambda _: "billing"
    run = format_2 / "interrupted-written"
    saved = read_lines(format_2 / "interrupted-written-private" / "replies.jsonl")
    shotorder("run", "--resume", "--out", run)
    shotorder("audit", run, "--private", f"{run}-private")
    assert len(endpoint.requests) == 9 - sum(reply["text"] != "Let me think." for reply in saved)


def test_replies_of_format_2_are_reused_with_no_call(format_2, endpoint):
    flags = ["--out", format_2 / "again", "--reuse", format_2 / "written"]
    shotorder("run", format_2 / "written.yaml", *flags)
    shotorder("audit", format_2 / "again")
    assert predictions(format_2 / "again") == predictions(format_2 / "written")
    assert not endpoint.requests

"""Each way of altering a run fails the audit, which names the place."""

import json
import shutil
import subprocess
import sys

import pytest
from helpers import HOSTED, ROOT, Bench, read_json, read_lines, reseal, shotorder, write_lines
from hypothesis import given
from hypothesis import strategies as st

from shotorder.audit import counts as contrasts
from shotorder.stats import inference


@pytest.fixture(scope="module")
def original(tmp_path_factory, model_folder):
    folder = tmp_path_factory.mktemp("audited")
    shutil.copytree(model_folder, folder / "model")
    Bench(folder, "./model").run(scoring={"verify": 10})
    return folder


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original, tmp_path / "moved") / "run1"


def alter_json(out, name, change):
    document = read_json(out / name)
    change(document)
    (out / name).write_text(json.dumps(document))
    reseal(out)


def alter_record(out, change, verified=False):
    records = read_lines(out / "records.jsonl")
    record = next(r for r in records if r["examples"] and bool(r["harness_scores"]) == verified)
    change(record, records)
    write_lines(out / "records.jsonl", records)
    reseal(out)
    return f"records.jsonl, condition {record['condition']}, item {record['item']}: "


def failure(out, *flags):
    return shotorder("audit", "--out", out, *flags, code=1).stdout


def shift_all_scores(record, _):
    for choice, logprobs in enumerate(record["logprobs"]):
        logprobs[0] -= 0.5
        record["scores"][choice] -= 0.5


RECORD_CHANGES = {
    "the record is missing": lambda record, records: records.remove(record),
    "the record is repeated": lambda record, records: records.append(record),
    "examples is": lambda record, _: record["examples"].reverse(),
    "prediction is": lambda r, _: r.update(prediction=(r["prediction"] + 1) % 3),
    "gold is": lambda r, _: r.update(gold=(r["gold"] + 1) % 3),
    "scores[0] is": lambda r, _: r.update(scores=[r["scores"][0] - 1e-6, *r["scores"][1:]]),
    "context_sha256 is": lambda r, _: r.update(context_sha256="0" * 64),
    "context_tokens is": lambda r, _: r.update(context_tokens=r["context_tokens"] + 1),
    "candidate_tokens is": lambda r, _: r["candidate_tokens"].reverse(),
    "near_tie is": lambda r, _: r.update(near_tie=True),
    "the scores don't match": lambda r, _: r["scores"].pop(),
}


def test_a_moved_run_passes(out):
    assert "Audit passed" in shotorder("audit", "--out", out, "--rescore", 20).stdout


@pytest.mark.parametrize("problem", RECORD_CHANGES)
def test_altered_record(out, problem):
    place = alter_record(out, RECORD_CHANGES[problem])
    assert place + problem in failure(out)


def test_reserved_item(out):
    reserved = read_json(out / "plan.json")["reserved"][0]
    place = alter_record(out, lambda record, _: record.update(item=reserved))
    assert place + "this item is reserved" in failure(out)


def test_scores_that_left_lm_evals_behind(out):
    place = alter_record(out, shift_all_scores, verified=True)
    assert place + "scores and harness_scores differ" in failure(out)


def test_removed_verification(out):
    alter_record(out, lambda record, _: record.update(harness_scores=None), verified=True)
    assert "the number of verified records is 9, but should be 10" in failure(out)


def test_only_rescoring_catches_consistently_altered_scores(out):
    place = alter_record(out, shift_all_scores)
    assert "No score was computed again" in shotorder("audit", "--out", out).stdout
    assert place + "choice 0 has log-probability" in failure(out, "--rescore", 20)


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        (
            "summary.json",
            lambda s: s["contrasts"][4].update(gains=9),
            "contrast A_forward to A_reverse: gains is 9",
        ),
        ("summary.json", lambda s: s["contrasts"][0].update(flipped=[7]), "flipped is [7]"),
        ("summary.json", lambda s: s["contrasts"].pop(), "the number of contrasts is 7"),
        ("summary.json", lambda s: s["conditions"]["zero"].update(correct=5), "zero: correct is 5"),
        (
            "summary.json",
            lambda s: s.update(conditions=3),
            "conditions: Input should be a valid dict",
        ),
        ("plan.json", lambda p: p["items"].reverse(), "plan.json: items is"),
        (
            "plan.json",
            lambda p: p["conditions"][1]["examples"].reverse(),
            "plan.json, condition A_forward: examples is",
        ),
        ("plan.json", lambda p: p["study"]["examples"].update(seed=1), "A_forward: examples is"),
        ("plan.json", lambda p: p["study"]["examples"].update(sets=99), "can't be applied"),
        (
            "plan.json",
            lambda p: p["study"]["prompt"].update(template="{{ticket}}"),
            "context_sha256",
        ),
        ("plan.json", lambda p: p["study"]["prompt"].update(template="{{x}}"), "plan.json: "),
        ("plan.json", lambda p: p.pop("items"), "items: this key is required"),
        ("plan.json", lambda p: p["factors"].reverse(), "plan.json: factors is"),
        ("plan.json", lambda p: p["factors"].remove("placement"), "plan.json: factors is"),
        ("plan.json", lambda p: p["factors"].append("tone"), "plan.json: factors is"),
        ("plan.json", lambda p: p["conditions"][1].update(group="B"), "A_forward: group is"),
        ("plan.json", lambda p: p.update(record_kind="written"), "plan.json: record_kind is"),
        ("manifest.json", lambda m: m.update(status="running"), "not complete"),
        ("manifest.json", lambda m: m.update(smoke=True), "the plan has no such record"),
        ("manifest.json", lambda m: m["verification"].update(tolerance=1), "tolerance is 1.0"),
    ],
)
def test_altered_json(out, name, change, expected):
    alter_json(out, name, change)
    assert expected in failure(out)


@pytest.mark.parametrize("name", ["plan.json", "records.jsonl", "summary.json"])
def test_any_changed_or_missing_file(out, name):
    (out / name).write_text((out / name).read_text().replace(": ", ":  ", 1))
    assert f"{name}: its SHA-256" in failure(out)
    (out / name).unlink()
    assert f"{name}: the file is missing" in failure(out)


def test_torn_last_line(out):
    (out / "records.jsonl").write_bytes((out / "records.jsonl").read_bytes()[:-40])
    assert "records.jsonl, line 20 is not JSON" in failure(out)


@pytest.mark.parametrize("name", ["pool.jsonl", "model/tokenizer.json", "model/model.safetensors"])
def test_changed_pinned_file(out, name):
    with (out.parent / name).open("ab") as file:
        file.write(b"\n")
    assert f"{name} has SHA-256" in failure(out)


def test_changed_private_prompt(out):
    private = out.parent / "run1-private"
    lines = read_lines(private / "prompts.jsonl")
    lines[0]["contexts"][0] += "!"
    write_lines(private / "prompts.jsonl", lines)
    expected = "prompts.jsonl, condition {condition}, item {item}: the text".format(**lines[0])
    assert expected in failure(out, "--private", private)


def test_run_alone_audits_once_its_files_are_supplied(out, original, tmp_path):
    alone = shutil.copytree(out, tmp_path / "elsewhere" / "run")
    assert "--from" in shotorder("audit", "--out", alone, code=2).stderr
    shotorder("audit", "--out", alone, "--from", original, "--rescore", 1)


def test_newer_format_is_refused(out):
    alter_json(out, "plan.json", lambda plan: plan.update(format=99))
    assert "upgrade shotorder" in shotorder("audit", "--out", out, code=2).stderr


@pytest.mark.slow
def test_checks_survive_optimised_python(out):
    place = alter_record(out, RECORD_CHANGES["gold is"])
    command = [sys.executable, "-O", ROOT / "audit.py", "--out", out]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and place in done.stdout


def change_prompt_rules(monkeypatch):
    monkeypatch.setattr("shotorder.study.wording.CHOOSE", "Pick from {answers}")


def change_reply_rules(monkeypatch):
    monkeypatch.setattr("shotorder.score.replies.ReplyReader._grade", lambda *_: None)


@pytest.mark.parametrize(
    ("change", "expected"),
    [(change_prompt_rules, "context_sha256 is"), (change_reply_rules, "answers[0].failure is")],
)
def test_a_new_run_audits_by_the_present_rules(judge, endpoint, monkeypatch, change, expected):
    endpoint.answer = lambda _: "4"
    out = judge.run(model=HOSTED, generation={"repeats": 1})
    change(monkeypatch)
    assert expected in failure(out, "--private", f"{out}-private")


@pytest.mark.parametrize(
    ("name", "bug", "figure"),
    [
        ("mcnemar", lambda right: lambda *counts: right(*counts) / 2, "p is"),
        (
            "tango",
            lambda right: lambda up, down, n: right(up, down, n + 1),
            "interval is",
        ),
        (
            "exact_paired",
            lambda right: lambda *counts: 0.99 * right(*counts),
            "exact_interval",
        ),
    ],
)
def test_a_bug_in_the_statistics_of_a_contrast_is_caught(out, monkeypatch, name, bug, figure):
    monkeypatch.setattr(inference, name, bug(getattr(inference, name)))
    shotorder("report", out)
    assert figure in failure(out)


@given(st.integers(1, 3000), st.floats(0, 1), st.floats(0, 1))
def test_the_audit_and_the_report_agree_on_any_contrast(items, changed, gained):
    gains = round(items * changed * gained)
    losses = round(items * changed) - gains
    figures = contrasts._figures(gains, losses, items)
    assert figures["p"] == pytest.approx(inference.mcnemar(gains, losses), abs=1e-9)
    assert figures["interval"] == pytest.approx(inference.tango(gains, losses, items), abs=1e-8)
    exact = inference.exact_paired(gains, losses, items)
    assert figures["exact_interval"] == pytest.approx(exact, abs=1e-8)


def test_a_wrong_cut_in_the_tokens_is_caught(bench, monkeypatch):
    """The run trusts this cut, and so misses that a token spans the join."""
    monkeypatch.setattr("shotorder.prompt.pieces.TokenCuts.ending", lambda *_: "\n")
    prompt = {"template": "Ticket: {{ticket}}\nTeam: ", "answer_separator": ""}
    study, run = bench.study(prompt=prompt, scoring={"verify": "none"}), bench.new_out()
    shotorder("run", study, "--out", run)
    assert "a token spans the join" in failure(run)

"""`run --reuse`: what is taken from an earlier run, what never is, and what the audit sees."""

import json
import shutil
from itertools import count
from pathlib import Path

import pytest
from helpers import (
    HOSTED,
    ONCE,
    predictions,
    read_json,
    read_lines,
    reseal,
    save_model,
    shotorder,
    tickets,
    tiny_model,
    write_lines,
)
from mock_endpoint import Response, completion

from shotorder import load_study
from shotorder.backends.interface import Reply
from shotorder.backends.local.runner import LocalRunner, ScoringRunner
from shotorder.run.loop import Recorder
from shotorder.run.reply_log import ReplyLog

PILOT = {"items": {"count": 2, "reserve": 0}, "examples": {"sets": 1}, "scoring": {"verify": 2}}
GROWN = PILOT | {"items": {"count": 4, "reserve": 0}, "orders": "all"}
ONE_SET = {"examples": {"sets": 1}, "zero_shot": False}
JSON_PATH = {"json": "grade"}


def reused(out):
    return read_lines(out / "reused.jsonl")


def said(bench, *flags, **changes):
    """A new run's folder, and what the command printed."""
    out = bench.new_out()
    return out, shotorder("run", bench.study(**changes), "--out", out, *flags).output


def edit_lines(path, change):
    lines = read_lines(path)
    change(lines)
    write_lines(path, lines)


def edit_manifest(out, **changes):
    (out / "manifest.json").write_text(json.dumps(read_json(out / "manifest.json") | changes))


def interrupt(monkeypatch, owner, name, after):
    """The method works `after` times, and is then interrupted once."""
    method, calls = getattr(owner, name), count()

    def interrupted(*arguments):
        if next(calls) == after:
            raise KeyboardInterrupt
        return method(*arguments)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.fixture
def scored(monkeypatch):
    """Each candidate that the model was given."""
    seen, score = [], ScoringRunner.score
    monkeypatch.setattr(ScoringRunner, "score", lambda x, own: seen.extend(own) or score(x, own))
    return seen


@pytest.fixture
def hosted(judge, endpoint):
    """Runs and audits a hosted judge. Returns its folder, and how many calls it made."""

    def run(*flags, **changes):
        before = len(endpoint.requests)
        changes["generation"] = ONCE | changes.get("generation", {})
        out = judge.run(*flags, **{"model": HOSTED} | ONE_SET | changes)
        return out, len(endpoint.requests) - before

    return run


def test_a_pilot_grows_by_items_and_orders_and_only_new_cells_are_scored(bench, scored):
    probes = {"probes": ["content-free"]}
    pilot, fresh = bench.run(**PILOT | probes), bench.run(**GROWN | probes)
    scored.clear()
    grown = bench.run("--reuse", pilot, **GROWN | probes)
    before, whole, now = (read_json(x / "manifest.json") for x in (pilot, fresh, grown))
    taken, total = (x["records"] + x["probe_records"] for x in (before, now))
    assert len(reused(grown)) == taken < total
    assert len(scored) == 3 * (total - taken)
    assert 0 < now["tokens_computed"] < whole["tokens_computed"]
    assert predictions(grown) == predictions(fresh)
    for a, b in zip(*(read_lines(x / "records.jsonl") for x in (fresh, grown)), strict=True):
        assert a["scores"] == pytest.approx(b["scores"], abs=1e-3)
        assert (a["harness_scores"] is None) == (b["harness_scores"] is None)
    assert f"scores of {taken} of {total} records and probes" in (grown / "report.html").read_text()
    assert f"{taken} were compared with" in shotorder("audit", grown, "--rescore", total).output
    shutil.rmtree(pilot)
    assert "isn't here" in shotorder("audit", grown).output


def test_lm_eval_checks_reused_scores_anew(bench, scored):
    pilot = bench.run("--verify", "none", **PILOT)
    scored.clear()
    out, output = said(bench, "--reuse", pilot, "--verify", "all", **PILOT)
    assert not scored and read_json(out / "manifest.json")["tokens_computed"] == 0
    assert "lm-eval checked 6 of the 6" in output and "Reused: the scores of 6 of 6" in output
    edit_lines(pilot / "records.jsonl", lambda x: x[0]["logprobs"][0].__setitem__(0, -50.0))
    reseal(pilot)
    assert "logprobs is" in shotorder("audit", out, code=1).output
    where = ["--out", bench.new_out(), "--verify", "all"]
    assert (
        "Parity" in shotorder("run", bench.study(**PILOT), *where, "--reuse", pilot, code=1).output
    )


def test_scores_follow_the_new_studys_normalisation(bench, scored):
    pilot, changes = bench.run(**PILOT), PILOT | {"scoring": {"normalize": "characters"}}
    fresh = bench.run(**changes)
    scored.clear()
    out = load_study(bench.study(**changes)).run(bench.new_out(), reuse=pilot).path
    assert not scored
    assert (out / "records.jsonl").read_text() == (fresh / "records.jsonl").read_text()


def test_nothing_is_taken_from_another_model_or_prompt_and_the_run_says_why(bench):
    pilot = bench.run("--verify", "none", **PILOT)
    other = save_model(bench.folder / "other", tiny_model(seed=1))
    for changes, why in (
        ({"model": {"id": str(other)}}, "differs in model.sha256"),
        ({"model": {"dtype": "bfloat16"}}, "differs in model.dtype"),
        ({"model": {"attention": "eager"}}, "differs in model.attention"),
        ({"model": {"bos": "always"}}, "differs in model.bos"),
        ({"scoring": {"engine": "plain"}}, "differs in scoring.engine"),
        ({"prompt": {"instruction": "Route it."}}, "has no record with the same prompt"),
    ):
        out, output = said(bench, "--reuse", pilot, "--verify", "none", **PILOT | changes)
        assert not reused(out) and f"Reused: nothing, as run1 {why}" in output
        assert why in (out / "report.html").read_text()
        shotorder("audit", out)


def test_a_run_that_cannot_be_trusted_is_refused(bench):
    pilot = bench.run(**PILOT)
    for flag in ("--smoke", "--plan-only"):
        assert "--reuse" in bench.refusal("--reuse", pilot, flag)
    assert "not a run folder" in bench.refusal("--reuse", bench.folder)
    itself = shotorder("run", "--resume", "--out", pilot, "--reuse", pilot, code=2)
    assert "the run itself" in itself.output
    edit_lines(pilot / "records.jsonl", list.pop)
    assert "records.jsonl changed" in bench.refusal("--reuse", pilot)
    reseal(pilot)
    edit_manifest(pilot, status="failed", parity_failed=True)
    assert "against lm-eval" in bench.refusal("--reuse", pilot)


def test_a_smoke_run_and_a_killed_run_give_what_they_have(bench):
    smoke = bench.run("--smoke", **PILOT | {"items": GROWN["items"]})
    assert len(reused(bench.run("--reuse", smoke, **GROWN))) == 6
    edit_manifest(smoke, status="running", sha256={})
    torn = (smoke / "records.jsonl").read_bytes()[:-20]
    (smoke / "records.jsonl").write_bytes(torn)
    assert len(reused(bench.run("--reuse", smoke, **GROWN))) == 5
    assert (smoke / "records.jsonl").read_bytes() == torn


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_reusing_run_resumes_with_or_without_the_earlier_run(bench, monkeypatch, is_kept):
    pilot, other, out = bench.run(**PILOT), bench.run(**PILOT), bench.new_out()
    interrupt(monkeypatch, Recorder, "add", 2)
    study = bench.study(**GROWN)
    shotorder("run", study, "--out", out, "--reuse", pilot, "--verify", "none", code=130)
    resume = ["run", "--resume", "--out", out]
    assert "keeps that run" in shotorder(*resume, "--reuse", other, code=2).output
    if not is_kept:
        shutil.rmtree(pilot)
    assert ("is gone" in shotorder(*resume).output) != is_kept
    assert len(reused(out)) == (6 if is_kept else 2)
    shotorder("audit", out)


def test_changing_extract_makes_no_call_and_needs_no_server(hosted, endpoint):
    endpoint.answer = lambda messages: '{"grade": 4, "draft": 2}'
    first, calls = hosted(generation={"extract": {"json": "draft"}})
    endpoint.shutdown()
    endpoint.server_close()
    second, more = hosted("--reuse", first, generation={"extract": JSON_PATH})
    assert (calls, more) == (6, 0)
    for out, grade in ((first, 2), (second, 4)):
        assert {x["answers"][0]["score"] for x in read_lines(out / "records.jsonl")} == {grade}
    assert "6 calls answered from run1" in (second / "report.html").read_text()
    assert "6 were compared with" in shotorder("audit", second).output
    assert hosted("--reuse", second, generation={"extract": JSON_PATH})[1] == 0


def test_a_run_whose_replies_were_unreadable_is_read_again(judge, hosted, endpoint):
    endpoint.answer = lambda messages: '{"grade": 4}'
    failed, wrong = judge.new_out(), ONCE | {"extract": {"json": "mark"}, "repairs": 0}
    study = judge.study(model=HOSTED, generation=wrong, **ONE_SET)
    shotorder("run", study, "--out", failed, "--concurrency", 1, code=2)
    paid = len(endpoint.requests)
    _, calls = hosted("--reuse", failed, generation={"extract": JSON_PATH})
    assert 0 < paid == 6 - calls


@pytest.mark.parametrize(
    "changes",
    [
        {"model": HOSTED | {"id": "other"}},
        {"generation": {"max_tokens": 9}},
        {"generation": {"temperature": 0.5}},
        {"generation": {"request": {"top_p": 0.5}}},
        {"prompt": {"instruction": "Be strict."}},
        {"judge": {"panel": ["second"]}},
    ],
    ids=str,
)
def test_whatever_can_change_a_reply_makes_new_calls(hosted, changes):
    out, calls = hosted("--reuse", hosted()[0], **changes)
    assert calls == 6 and not reused(out)


def test_a_panellist_keeps_its_own_replies(hosted):
    def panel(model):
        return {"panel": ["a", {"id": "b", "model": model}]}

    pilot, calls = hosted(judge=panel("x"))
    out, more = hosted("--reuse", pilot, judge=panel("y"))
    assert (calls, more) == (12, 6)
    assert all(x["call"] == x["from_call"] and x["call"].startswith("a/") for x in reused(out))


def test_repeats_and_identical_prompts_never_share_a_reply(bench, endpoint):
    row = tickets("items")[0]
    write_lines(bench.folder / "items.jsonl", [row | {"id": 900 + n} for n in range(3)])
    numbers = count()
    endpoint.answer = lambda messages: str(next(numbers))

    def run(*flags, items, repeats):
        return bench.run(
            *flags,
            model=HOSTED,
            prompt={"choices": None},
            scoring=None,
            items={"count": items, "reserve": 0},
            generation={"temperature": 1, "repeats": repeats},
            **ONE_SET,
        )

    out = run("--reuse", run(items=2, repeats=1), items=3, repeats=2)
    answers = [y["answer_sha256"] for x in read_lines(out / "records.jsonl") for y in x["answers"]]
    assert len(set(answers)) == len(answers) == len(endpoint.requests) == 12
    assert len(reused(out)) == 4 + 2
    # The lines come in the order of the threads, so all of them are changed.
    edit_lines(out / "reused.jsonl", lambda lines: [line.update(from_item=900) for line in lines])
    reseal(out)
    assert "stands for several calls" in shotorder("audit", out, code=1).output


def test_a_repair_is_reused_only_after_the_same_repair_prompt(hosted, endpoint):
    endpoint.answer = lambda messages: "4" if "can't be read" in str(messages) else "Hm."
    # Too few for their unreadable first replies to stop the run.
    few = {"items": {"count": 2}}
    pilot, calls = hosted(**few)
    assert (calls, hosted("--reuse", pilot, **few)[1]) == (8, 0)
    out, more = hosted("--reuse", pilot, generation={"extract": {"regex": r"(\d)"}}, **few)
    assert more == 4 and {x["attempt"] for x in reused(out)} == {0}


def test_an_outage_is_asked_again_and_a_refusal_is_not(hosted, endpoint):
    replies = iter([Response(status=503), completion("", refusal="No.")])
    endpoint.answer = lambda messages: next(replies, "3")
    many = {"generation": {"repeats": 8}}
    pilot, _ = hosted("--retries", 0, "--accept-outages", **many)
    out, calls = hosted("--reuse", pilot, **many)
    assert calls == 1 and read_json(out / "manifest.json")["calls"]["failures"] == {"refused": 1}


def test_replies_that_were_changed_or_moved_are_refused(judge, hosted):
    pilot, _ = hosted()
    private, study = Path(f"{pilot}-private"), {"model": HOSTED, "generation": {}} | ONE_SET
    edit_lines(private / "replies.jsonl", lambda lines: lines[0].update(text="5"))
    assert "changed after the run" in judge.refusal("--reuse", pilot, **study)
    shutil.rmtree(private)
    assert "put its private folder back" in judge.refusal("--reuse", pilot, **study)


def test_a_run_that_reuses_replies_resumes(judge, hosted, endpoint, monkeypatch):
    (pilot, _), out = hosted(), judge.new_out()
    interrupt(monkeypatch, ReplyLog, "save", 2)
    study = judge.study(model=HOSTED, generation=ONCE, **ONE_SET | {"items": {"count": 4}})
    shotorder("run", study, "--out", out, "--reuse", pilot, code=130)
    shotorder("run", "--resume", "--out", out)
    assert (len(endpoint.requests), len(reused(out))) == (8, 6)
    shotorder("audit", out, "--private", f"{out}-private")


def test_a_local_models_reply_depends_on_its_stops_and_on_a_seed_that_is_used(bench, monkeypatch):
    calls = []

    def generate(_, batch):
        calls.extend(batch)
        return enumerate([Reply("billing")] * len(batch))

    monkeypatch.setattr(LocalRunner, "generate", generate)

    def run(*flags, **generation):
        calls.clear()
        return bench.run(*flags, scoring=None, generation=generation, **ONE_SET), len(calls)

    (greedy, _), (sampled, made) = run(), run(temperature=1)
    assert run("--reuse", greedy, seed=1)[1] == run("--reuse", sampled, temperature=1)[1] == 0
    assert run("--reuse", sampled, temperature=1, seed=1)[1] == made == 8 + 4
    assert run("--reuse", greedy, extract={"regex": "(billing)"})[1] == 8

"""Scoring through a server, and the checks that come first, with a mock of vLLM."""

import shutil
from itertools import count

import pytest
import torch
from helpers import (
    TEAMS,
    Bench,
    predictions,
    read_json,
    read_lines,
    shotorder,
    tiny_model,
)
from mock_vllm import BLOCK, MockVllm

from shotorder.backends.servers import backend
from shotorder.data.model_files import ModelFiles

SMALL = {"items": {"count": 2, "reserve": 2}, "examples": {"sets": 1, "shots": 2}}


@pytest.fixture
def vllm(model_folder):
    with MockVllm(model_folder) as mock:
        mock.flags = ["--engine", "vllm", "--endpoint", mock.address]
        yield mock


def stopped(bench, vllm, *flags, **changes):
    """The folder and the message of a run that began, and was refused."""
    out, study = bench.new_out(), bench.study(**SMALL | changes)
    message = shotorder("run", study, "--out", out, *vllm.flags, *flags, code=2).stderr
    assert read_json(out / "manifest.json")["status"] == "failed"
    return out, message


def with_noise(size):
    generator = torch.Generator().manual_seed(0)
    return lambda x: (x + size * torch.randn(x.shape, generator=generator)).log_softmax(-1)


@pytest.mark.slow
def test_a_server_scores_the_same_plan(bench, vllm, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-secret-key")
    choices = {team: f"{team} 🦜 desk" for team in TEAMS}
    changes = {"prompt": {"choices": choices}, "probes": ["content-free"], "examples": {"sets": 1}}
    served = bench.run(*vllm.flags, "--verify", 2, **changes)
    local = bench.run("--verify", "none", **changes)
    assert (served / "plan.json").read_bytes() == (local / "plan.json").read_bytes()
    for name in ("records.jsonl", "probes.jsonl"):
        for theirs, ours in zip(read_lines(served / name), read_lines(local / name), strict=True):
            assert min(map(len, ours["logprobs"])) > 4
            for pair in zip(theirs["logprobs"], ours["logprobs"], strict=True):
                assert pair[0] == pytest.approx(pair[1], abs=1e-4)
    manifest, page = read_json(served / "manifest.json"), (served / "report.html").read_text()
    assert manifest["verification"]["tolerance"] == 1e-3
    assert manifest["server"]["model"] == bench.model.name
    assert "held against the pinned ones" in page and "changed 0 of 12 sampled" in page
    assert vllm.keys == {"Bearer a-secret-key"}
    for path in served.iterdir():
        assert not any(x in path.read_text() for x in ("a-secret-key", vllm.address))
    assert "server" not in read_json(local / "manifest.json")
    assert "--reuse is for local" in bench.refusal(*vllm.flags, "--reuse", local)
    assert "is for written replies" in bench.refusal(*vllm.flags, "--accept-outages")


@pytest.mark.slow
def test_each_prefix_is_computed_once_for_any_number_of_choices(bench, vllm):
    singles = [x[1:] for x in sorted(vllm.tokenizer.get_vocab()) if x[0] == "Ġ" and x[1:].isalpha()]
    choices = list({x.lower(): x for x in [*singles, *TEAMS] if x.isascii()}.values())
    assert len(choices) > 128
    changes = {"prompt": {"choices": choices}, "examples": {"sets": 1, "select": "random"}}
    served = bench.run(*vllm.flags, "--verify", "none", **changes)
    local = bench.run("--verify", "none", **changes)
    assert predictions(served) == predictions(local)
    asked = [x for x in vllm.requests if x["cache_salt"] == vllm.requests[-1]["cache_salt"]]
    assert max(len(x["logprob_token_ids"]) for x in asked) == 128
    theirs, ours = (read_json(x / "manifest.json")["tokens_computed"] for x in (served, local))
    assert theirs <= ours + BLOCK * len(asked) < sum(len(x["prompt"]) for x in asked)


@pytest.mark.parametrize("lacking", ["weights", "memory"])
def test_weights_are_read_only_if_they_are_at_hand(
    tmp_path, model_folder, vllm, monkeypatch, lacking
):
    bench = Bench(tmp_path, shutil.copytree(model_folder, tmp_path / model_folder.name))
    study, out = bench.study(**SMALL), bench.new_out()
    shotorder("run", study, "--out", tmp_path / "planned", "--plan-only")
    plan = tmp_path / "planned" / "plan.json"
    if lacking == "weights":
        (bench.model / "model.safetensors").unlink()
        asked = shotorder("run", plan, "--out", bench.new_out(), *vllm.flags, "--verify", 1, code=2)
        assert "model.safetensors" in asked.stderr
    else:
        monkeypatch.setattr(backend, "_ROOM", 1e12)
    with monkeypatch.context() as patch:
        load = ModelFiles.load
        patch.setattr(
            ModelFiles, "load", lambda *x, **y: None if y.get("weights") else load(*x, **y)
        )
        result = shotorder("run", plan, "--out", out, *vllm.flags)
        shotorder("run", plan, "--out", bench.new_out(), *vllm.flags, "--smoke")
        shotorder("confirm", out, "--endpoint", vllm.address)
    assert "lm-eval will verify nothing" in result.stderr
    assert "weights weren't checked" in result.stdout
    assert "weights weren&#39;t checked" in (out / "report.html").read_text()
    assert read_json(out / "confirm-1" / "manifest.json")["engine"]["used"] == "vllm"
    assert "Nothing in the run shows" in shotorder("audit", out).stdout


def test_another_name_or_tokenizer_is_refused_before_a_folder_is_made(bench, vllm):
    name, vllm.name = vllm.name, "someone/else"
    assert "another model: 'someone/else'" in bench.refusal(*vllm.flags)
    vllm.name, decode = name, vllm.tokenizer.decode
    vllm.tokenizer.decode = lambda tokens: decode([{500: 501}.get(x, x) for x in tokens])
    assert "another tokenizer" in bench.refusal(*vllm.flags)
    wrong = bench.refusal("--engine", "llama.cpp", "--endpoint", f"{vllm.address}/v1/")
    assert "needs a recent llama.cpp itself" in wrong
    assert "--endpoint URL" in bench.refusal("--engine", "vllm")
    assert not vllm.requests


FAULTS = {
    "context is 20": {"context": 20},
    "ignores our request": {"meddle": lambda x: x | {"logprobs": None}},
    "of chosen tokens": {"meddle": lambda x: x | {"logprob_token_ids": []}},
    "read 2 tokens of a prompt that has 1": {"meddle": lambda x: x | {"prompt": [0, *x["prompt"]]}},
    "after different prompts": {"to_logprobs": lambda x: torch.zeros_like(x).log_softmax(-1)},
    "no log-probabilities": {"to_logprobs": lambda x: x},
    "add up to more than 1": {"to_logprobs": lambda x: (x - x.max()) / 100},
    "no longer gives it exactly": {"to_logprobs": lambda x: torch.full_like(x, -9999)},
    "answers 401": {"meddle": lambda x: 401},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_server_that_fails_a_check_scores_nothing(bench, vllm, message):
    vars(vllm).update(FAULTS[message])
    out, said = stopped(bench, vllm, "--verify", "none")
    assert message in said and not (out / "records.jsonl").exists()


def test_other_weights_are_refused_where_ours_are_at_hand(bench, vllm):
    vllm.model = tiny_model(seed=1)
    out, said = stopped(bench, vllm)
    assert "another model than" in said and not (out / "records.jsonl").exists()


def test_a_16_bit_server_gets_the_tolerance_of_that_type(bench, vllm):
    vllm.model = vllm.model.bfloat16()
    vllm.to_logprobs = lambda logits: logits.float().log_softmax(-1)
    assert "set model.dtype" in stopped(bench, vllm)[1]
    out = bench.run(*vllm.flags, **SMALL, model={"dtype": "bfloat16"})
    manifest = read_json(out / "manifest.json")
    assert manifest["verification"]["tolerance"] == 4 * manifest["noise"]["largest_gap"] > 1e-3
    bench.run(*vllm.flags, "--verify", "none", **SMALL, model={"dtype": "bfloat16"})


def test_a_noisy_server_has_its_noise_beside_the_flips(bench, vllm):
    vllm.to_logprobs = with_noise(2)
    out = bench.run(*vllm.flags, "--verify", "none", examples={"sets": 1})
    noise = read_json(out / "manifest.json")["server"]["noise"]
    assert noise["changed_predictions"] > 0 and noise["largest_gap"] > 1
    tops = [sorted(each["scores"])[-2:] for each in read_lines(out / "records.jsonl")]
    close = sum(first - second < noise["largest_lead_shift"] for second, first in tops)
    page = (out / "report.html").read_text()
    assert f"server changed {noise['changed_predictions']} of 12 sampled predictions" in page
    assert f"vary enough to change {close} of all 12" in page
    assert "changes the answers" not in page


def test_a_run_outlives_errors_and_resumes_only_with_the_same_model(bench, vllm):
    calls = count(1)
    vllm.meddle = lambda request: request if next(calls) % 10 else 503
    whole = bench.run(*vllm.flags, "--verify", "none", **SMALL)
    due, calls = len(vllm.requests) * 9 // 10, count(1)
    vllm.meddle = lambda request: request if next(calls) < due - 2 else 500
    out, said = stopped(bench, vllm, "--verify", "none", "--retries", 1, "--concurrency", 1)
    assert "outlasted its retries" in said and "The engine is dead" in said
    assert 0 < len(read_lines(out / "records.jsonl")) < 6
    resume = ["run", "--resume", "--out", out, "--endpoint", vllm.address]
    vllm.meddle, model, vllm.model = lambda request: request, vllm.model, tiny_model(seed=1)
    assert "another model or other settings" in shotorder(*resume, code=2).stderr
    vllm.model = model
    shotorder(*resume)
    shotorder("audit", out)
    assert (out / "records.jsonl").read_bytes() == (whole / "records.jsonl").read_bytes()


def test_a_server_that_comes_back_with_another_model_adds_no_record(bench, vllm):
    flags = ["--verify", "none", "--concurrency", 1]
    whole, model = bench.run(*vllm.flags, *flags, **SMALL), vllm.model
    due, calls = len(vllm.requests) * 17 // 20, count(1)

    def restart(request):
        if next(calls) != due:
            return request
        vllm.model = tiny_model(seed=1)
        return 503

    vllm.meddle = restart
    out, said = stopped(bench, vllm, *flags)
    assert "changed its model or settings during the run" in said and "--resume" in said
    assert 0 < len(read_lines(out / "records.jsonl")) < 6
    vllm.model = model
    shotorder("run", "--resume", "--out", out, "--endpoint", vllm.address)
    assert (out / "records.jsonl").read_bytes() == (whole / "records.jsonl").read_bytes()


def test_an_audit_rescores_only_through_a_server_that_it_is_given(bench, vllm, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", vllm.address)
    served = bench.run("--engine", "vllm", "--verify", "none", **SMALL)
    local, asked = bench.run("--verify", "none", **SMALL), len(vllm.requests)
    assert "The model confirmed 2" in shotorder("audit", served, "--rescore", 2).stdout
    assert len(vllm.requests) == asked
    again = ["--rescore", 2, "--endpoint", vllm.address]
    said = shotorder("audit", served, *again).stdout
    assert "The server confirmed 6 random records, within 0.001" in said
    assert "and not its weights" in said
    assert "with --engine vllm or" in shotorder("audit", local, *again, code=2).stderr
    shotorder("audit", local, *again, "--engine", "vllm")
    assert "is for --rescore" in shotorder("audit", served, *again[2:], code=2).stderr
    vllm.model = tiny_model(seed=1)
    assert "but the model gives" in shotorder("audit", served, *again, code=1).stdout


def test_a_noisy_judge_is_not_called_exact(judge, vllm):
    vllm.to_logprobs = with_noise(1)
    out = judge.run(*vllm.flags, "--verify", "none")
    assert (
        read_json(out / "analysis.json")["unavailable"]["noise"] == "Not every prompt was repeated."
    )

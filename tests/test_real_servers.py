"""Scoring through real servers. docs/servers.md has the command for a server of your own."""

import os
from contextlib import ExitStack

import pytest
from helpers import SMOL, TEAMS, read_json, read_lines, shotorder, write_lines
from llama_server import serving
from test_adapters import save_adapter
from test_reference import STORED, assert_published

from shotorder.run.loop import Recorder

# One is a token, one has words that no model expects, and one has tokens that split a character.
CHOICES = dict(zip(TEAMS, ["billing", "parcel zebras", "account 🦜"], strict=True))


def several_tokens(bench):
    rows = [{"id": n, "ticket": text, "team": "billing"} for n, text in enumerate(["Tax?", "Fee"])]
    write_lines(bench.folder / "items.jsonl", rows)
    return bench.study(
        model={"id": SMOL},
        prompt={"choices": CHOICES},
        items={"count": 2, "reserve": 0},
        examples={"sets": 1, "shots": 1},
        orders=["forward"],
        zero_shot=False,
    )


def assert_verified(out):
    manifest = read_json(out / "manifest.json")
    assert manifest["verification"]["records"] == manifest["records"]
    assert manifest["largest_parity_gap"] <= 1e-3
    assert manifest["server"]["noise"]["largest_gap"] <= 1e-3
    return manifest


@pytest.mark.slow
def test_llama_cpp_is_exact_and_is_resumed_after_a_kill(
    bench, llama_program, smol_gguf, tmp_path, monkeypatch
):
    out, flags = bench.new_out(), ["--engine", "llama.cpp", "--retries", 0, "--endpoint"]
    with ExitStack() as server, monkeypatch.context() as patch:
        address = server.enter_context(serving(llama_program, smol_gguf, tmp_path / "first.log"))
        assert "has a hidden size of 576" in bench.refusal(*flags, address)
        tuned = bench.refusal(*flags, address, model={"adapter": str(save_adapter(bench))})
        assert "applies no adapter" in tuned
        add = Recorder.add
        patch.setattr(Recorder, "add", lambda *given: (add(*given), server.close()))
        study = several_tokens(bench)
        stopped = shotorder("run", study, "--out", out, "--verify", 1, *flags, address, code=2)
    assert "can't be reached" in stopped.stderr and "--resume" in stopped.stderr
    with serving(llama_program, smol_gguf, tmp_path / "second.log") as address:
        shotorder("run", "--resume", "--out", out, "--endpoint", address.removesuffix("/v1"))
    manifest = read_json(out / "manifest.json")
    assert manifest["verification"]["records"] == manifest["resumes"] == 1
    assert "within 0.001 per token" in shotorder("audit", out, "--rescore", 2).stdout
    records = read_lines(out / "records.jsonl")
    assert [len(each) for each in records[0]["logprobs"]] == [1, 3, 4]
    # Without the cache, each of a record's requests would compute its whole prompt.
    assert manifest["tokens_computed"] < sum(each["context_tokens"] + 20 for each in records)


@pytest.fixture
def own_server():
    given = os.environ.get("SHOTORDER_TEST_SERVER")
    if not given:
        pytest.skip("set SHOTORDER_TEST_SERVER to 'ENGINE URL', as docs/servers.md shows")
    engine, address = given.split()
    return ["--engine", engine, "--endpoint", address]


def test_your_server_gives_the_published_counts(own_server, reference_cache, tmp_path):
    out, cache = tmp_path / "run", ["--cache", reference_cache]
    shotorder("run", "reference", "--out", out, *cache, *own_server, "--verify", "all")
    assert_published(out)
    assert (out / "plan.json").read_bytes() == (STORED / "plan.json").read_bytes()
    manifest = assert_verified(out)
    print(manifest["largest_parity_gap"], manifest["tokens_computed"], manifest["server"]["noise"])
    shotorder("audit", out, *cache, "--rescore", 2, *own_server)


def test_your_server_scores_answers_of_several_tokens(own_server, bench):
    changes = {"model": {"id": SMOL}, "prompt": {"choices": CHOICES}, "examples": {"sets": 1}}
    manifest = assert_verified(bench.run(*own_server, "--verify", "all", **changes))
    print(manifest["largest_parity_gap"], manifest["tokens_computed"], manifest["server"]["noise"])

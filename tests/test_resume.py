"""Runs that are killed, torn or starved, and then finished."""

import multiprocessing
import random
import resource
import time

import pytest
from helpers import (
    predictions,
    read_json,
    read_lines,
    save_model,
    shotorder,
    tickets,
    tiny_model,
    write_lines,
)

from shotorder.cli import main
from shotorder.run import executor
from shotorder.run.loop import Recorder
from shotorder.store.folder import RunFolder

KILLS = 20


@pytest.fixture(scope="module")
def processes():
    """Real processes that start at once, because the imports are done."""
    context = multiprocessing.get_context("forkserver")
    heavy = [
        "backends.harness",
        "backends.local.runner",
        "run.run",
        "cli.display",
        "report.write",
    ]
    context.set_forkserver_preload([f"shotorder.{name}" for name in heavy])
    return context


def saved(out):
    path = out / "records.jsonl"
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def assert_not_taken_for_complete(out):
    assert "not complete" in shotorder("audit", "--out", out, code=1).stdout
    assert "--resume" in shotorder("report", out, code=2).stderr


def assert_same(out, whole):
    assert predictions(out) == predictions(whole)
    records = (read_lines(each / "records.jsonl") for each in (out, whole))
    for ours, theirs in zip(*records, strict=True):
        assert ours["scores"] == pytest.approx(theirs["scores"], abs=5e-4)
        assert (ours["harness_scores"] is None) == (theirs["harness_scores"] is None)
    assert (out / "summary.json").read_bytes() == (whole / "summary.json").read_bytes()


@pytest.mark.slow
def test_killed_at_twenty_random_moments(bench, processes):
    write_lines(bench.folder / "items.jsonl", tickets("items"))
    study = {"items": {"count": 40}, "orders": "all", "scoring": {"verify": 260}}
    whole, out, rng = bench.run(**study), bench.new_out(), random.Random(0)
    where = ["--out", str(out), "--private", f"{out}-private"]
    command = ["run", str(bench.study(**study)), "--resume", *where]
    # A moment is a number of saved records and a further delay, so it suits any machine's speed.
    for count in [0, 0, 0, *sorted(rng.sample(range(len(saved(whole)) - 60), KILLS - 3))]:
        before = saved(out)
        process = processes.Process(target=main, args=[command])
        process.start()
        while process.is_alive() and len(saved(out)) < count:
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.005 if len(before) < count else 0.4))
        process.kill()
        process.join()
        assert process.exitcode == -9
        assert saved(out)[: len(before)] == before
        if saved(out):
            assert_not_taken_for_complete(out)
    kept = saved(out)
    shotorder(*command)
    shotorder("audit", *where)
    assert set(kept) <= set(saved(out))
    assert_same(out, whole)


def interrupted(bench, monkeypatch, *flags, after=7, **changes):
    out, add = bench.new_out(), Recorder.add

    def add_then_stop(self, file, result):
        add(self, file, result)
        if len(saved(out)) >= after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "add", add_then_stop)
        said = shotorder("run", bench.study(**changes), "--out", out, *flags, code=130).stderr
    assert f"--resume --out {out}" in said
    assert_not_taken_for_complete(out)
    return out


def test_a_torn_line_is_scored_again_and_nothing_else(bench, monkeypatch):
    whole, out = bench.run("--verify", 0), interrupted(bench, monkeypatch, "--verify", 0)
    path = out / "records.jsonl"
    path.write_bytes(path.read_bytes()[:-30])
    scored, score = [], executor.score_batch
    monkeypatch.setattr(executor, "score_batch", lambda *x: scored.extend(x[2]) or score(*x))
    assert "6 of 20 records were saved" in shotorder("run", "--resume", "--out", out).stderr
    shotorder("run", "--resume", "--out", out)
    assert len(scored) == 14 and read_json(out / "manifest.json")["resumes"] == 1
    shotorder("audit", "--out", out)
    assert_same(out, whole)


def with_room_for(size, command):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    main(command)


@pytest.mark.slow
def test_a_full_disk(bench, processes):
    study = {"items": {"count": 10}, "scoring": {"verify": 0}}
    whole, out = bench.run(**study), bench.new_out()
    command = ["run", str(bench.study(**study)), "--out", str(out)]
    process = processes.Process(target=with_room_for, args=[12_000, command])
    process.start()
    process.join()
    assert process.exitcode == 2 and (out / "records.jsonl").stat().st_size == 12_000
    assert_not_taken_for_complete(out)
    shotorder("run", "--resume", "--out", out)
    shotorder("audit", "--out", out)
    assert_same(out, whole)


def test_an_exceeded_budget(bench):
    whole, out = bench.run(), bench.new_out()
    shotorder("run", bench.study(budget={"seconds": 0.001}), "--out", out, code=1)
    assert_not_taken_for_complete(out)
    shotorder("run", bench.study(budget={"seconds": 9999}), "--resume", "--out", out)
    assert_same(out, whole)


def test_probes_resume_too(bench, monkeypatch):
    study = {"probes": ["content-free", "generated"], "probing": {"max_tokens": 4}}
    whole, out = bench.run(**study), interrupted(bench, monkeypatch, **study)
    shotorder("run", "--resume", "--out", out)
    shotorder("audit", "--out", out, "--private", f"{out}-private")
    name = "generated-probes.json"
    assert (out / name).read_bytes() == (whole / name).read_bytes()


def test_another_plan_model_data_or_engine_is_refused(bench, monkeypatch):
    model = {"id": str(save_model(bench.folder / "own"))}
    out = interrupted(bench, monkeypatch, model=model)
    before = {path: path.read_bytes() for path in out.iterdir()}

    def refusal(*arguments):
        return shotorder("run", *arguments, "--resume", "--out", out, code=2).stderr

    assert "examples.seed" in refusal(bench.study(model=model, examples={"seed": 1}))
    assert "began with --engine shared" in refusal("--engine", "plain")
    save_model(bench.folder / "own", tiny_model(seed=1))
    assert "model.safetensors has SHA-256" in refusal()
    assert "another plan, model or data" in refusal(bench.study(model=model))
    write_lines(bench.folder / "pool.jsonl", tickets("pool")[1:])
    assert "pool.jsonl has SHA-256" in refusal()
    assert {path: path.read_bytes() for path in out.iterdir()} == before


@pytest.mark.slow
def test_two_processes_cannot_write_one_folder(bench, monkeypatch, processes):
    out = interrupted(bench, monkeypatch)
    before = saved(out)
    with RunFolder(out).locked():
        process = processes.Process(target=main, args=[["run", "--resume", "--out", str(out)]])
        process.start()
        process.join()
        assert process.exitcode == 2 and saved(out) == before
        assert "Another process" in shotorder("run", "--resume", "--out", out, code=2).stderr
    shotorder("run", "--resume", "--out", out)


@pytest.mark.slow
def test_a_search_that_is_killed_makes_the_same_choice(bench, processes):
    write_lines(bench.folder / "items.jsonl", tickets("items"))
    study = {"items": {"count": 40, "reserve": 20}, "orders": "all", "scoring": {"verify": 30}}
    whole, out, rng = bench.search("--budget", "30%", **study), bench.new_out(), random.Random(0)
    command = ["search", str(bench.study(**study)), "--budget", "30%", "--resume", f"--out={out}"]
    total = len(saved(whole))
    # The last two fall between the choice and its test, and within the test.
    for count in [0, *sorted(rng.sample(range(total), 6)), total, total + 1]:
        process = processes.Process(target=main, args=[command])
        process.start()
        while process.is_alive() and len(saved(out)) + len(saved(out / "confirm-1")) < count:
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.005))
        process.kill()
        process.join()
        assert process.exitcode == -9
        shotorder("audit", out, code=1 if out.exists() else 2)
    shotorder(*command)
    shotorder("audit", out)
    assert predictions(out) == predictions(whole)
    assert predictions(out / "confirm-1") == predictions(whole / "confirm-1")
    ours, theirs = (read_json(each / "analysis.json")["findings"] for each in (out, whole))
    assert ours == theirs

"""What keeps a large model or a long prompt in memory, and what happens if it does not fit."""

import pytest
import torch
from helpers import VOCABULARY, predictions, read_json, shotorder, tickets, write_lines

from shotorder.backends.harness import Harness
from shotorder.backends.local import model, rounding

HALF = {"dtype": "bfloat16"}


def out_of_memory(*_, **__):
    raise RuntimeError("DefaultCPUAllocator: can't allocate memory")


@pytest.mark.parametrize("engine", ["shared", "plain"])
def test_no_pass_computes_a_whole_prompts_logits(bench, engine):
    rows = []

    def watch(module, _, output):
        if getattr(module, "out_features", None) == VOCABULARY:
            rows.append(output.shape[-2])

    with torch.nn.modules.module.register_module_forward_hook(watch):
        changes = {"items": {"count": 1}, "examples": {"sets": 1, "shots": 12}}
        out = bench.run("--engine", engine, **changes, orders="forward", zero_shot=False)
    shortest = read_json(out / "plan.json")["conditions"][0]["context_tokens"][0]
    assert rows and max(rows) <= 40 < shortest / 5


def test_a_run_goes_on_without_the_verification_that_did_not_fit(bench, monkeypatch):
    whole, out, score = bench.run(), bench.new_out(), Harness.score

    def once(*given):
        monkeypatch.setattr(Harness, "score", out_of_memory)
        return score(*given)

    monkeypatch.setattr(Harness, "score", once)
    said = shotorder("run", bench.study(), "--out", out, code=2).stderr
    assert "lm-eval ran out of memory" in said and "--verify none" in said
    assert (
        "lm-eval checked 4 of the 20"
        in shotorder("run", "--resume", "--out", out, "--verify", "none").stdout
    )
    assert predictions(out) == predictions(whole)
    shotorder("audit", out)


@pytest.mark.parametrize("why", ["flag", "key", "no room", "a limit"])
def test_without_the_float32_check_the_type_gives_the_tolerance(bench, monkeypatch, why):
    def never(*_):
        pytest.fail("float32 was loaded")

    monkeypatch.setattr(rounding, "load_model", out_of_memory if why == "a limit" else never)
    if why == "no room":
        monkeypatch.setattr(rounding, "free_bytes", lambda _: 1_000)
    flags = ["--no-float32-check"] if why == "flag" else []
    out = bench.run(*flags, model=HALF, scoring={"float32_check": False if why == "key" else None})
    manifest, page = read_json(out / "manifest.json"), (out / "report.html").read_text()
    assert manifest["noise"] is None and manifest["verification"]["tolerance"] == 0.5
    assert "rounding can change predictions by itself" in page and "Order alone" not in page
    if why in ("flag", "key"):
        shotorder("confirm", out)


@pytest.mark.slow
def test_one_ray_worker_measures_the_rounding(bench):
    write_lines(bench.folder / "items.jsonl", tickets("items"))
    alone, out = bench.run(model=HALF), bench.run("--ray", "local", "--workers", 2, model=HALF)
    noises = [read_json(each / "manifest.json")["noise"] for each in (alone, out)]
    assert noises[1] == pytest.approx(noises[0], abs=1e-3)


def test_what_torch_has_cached_on_a_gpu_counts_as_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (100, 1_000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 900)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 300)
    assert model.free_bytes(torch.device("cuda")) == 700

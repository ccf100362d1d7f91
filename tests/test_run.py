"""A run's folder, verification, budgets and smoke mode."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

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

from shotorder.backends.local.shared import Shared
from shotorder.prompt.render import Renderer


def test_engines_agree_and_share_one_plan(bench):
    shared, plain = (
        bench.run(),
        bench.run("--engine", "plain", "--threads", 2, model={"attention": "eager"}),
    )
    assert predictions(shared) == predictions(plain)
    assert (shared / "plan.json").read_bytes() == (plain / "plan.json").read_bytes()
    fast, slow = (read_json(out / "manifest.json") for out in (shared, plain))
    assert (fast["engine"]["path"], slow["engine"]["path"]) == ("tree", "plain")
    assert fast["largest_parity_gap"] <= 5e-4 and slow["largest_parity_gap"] <= 2e-5
    assert fast["tokens_computed"] < slow["tokens_computed"] / 2


def test_run_folder_has_no_data_set_text(bench):
    published = "".join(path.read_text() for path in bench.run().iterdir())
    assert not [
        row for row in tickets("pool") + tickets("items") if row["ticket"][:20] in published
    ]


def test_batches_change_no_prompt_or_prediction(bench, monkeypatch):
    whole = bench.run()
    monkeypatch.setattr("shotorder.run.records.BATCH_CASES", 3)
    assert predictions(bench.run()) == predictions(whole)


def test_sample_is_spread_over_conditions(bench):
    records = read_lines(bench.run("--verify", 7) / "records.jsonl")
    verified = [record["condition"] for record in records if record["harness_scores"]]
    assert sorted(map(verified.count, set(verified))) == [1, 1, 1, 2, 2]
    assert not any(
        r["harness_scores"] for r in read_lines(bench.run("--verify", "none") / "records.jsonl")
    )


def test_plain_decides_near_ties(bench):
    model = tiny_model()
    model.lm_head.weight.data *= 1e-5
    flat = {"id": str(save_model(bench.folder / "flat", model))}
    shared, plain = bench.run(model=flat), bench.run("--engine", "plain", model=flat)
    assert all(record["near_tie"] for record in read_lines(shared / "records.jsonl"))
    assert (shared / "records.jsonl").read_text() == (plain / "records.jsonl").read_text()


def failed_run(bench, *flags, code=1, **changes):
    out = bench.new_out()
    result = shotorder("run", bench.study(**changes), "--out", out, *flags, code=code)
    assert "not complete" in shotorder("audit", "--out", out, code=1).stdout
    return out, result.stderr


def test_score_parity_failure_leaves_evidence(bench, monkeypatch):
    honest = Shared.score

    def biased(self, candidates):
        error = 0.002 if len(candidates) > 20 else 0  # The engine's own check is smaller.
        return ((index, [x - error for x in found]) for index, found in honest(self, candidates))

    monkeypatch.setattr(Shared, "score", biased)
    out, message = failed_run(bench)
    assert "Parity with lm-eval failed at condition " in message
    manifest, record = read_json(out / "manifest.json"), read_lines(out / "records.jsonl")[0]
    assert manifest["status"] == "failed" and "scores differ" in manifest["failure"]
    assert record["harness_scores"][0] - record["scores"][0] == pytest.approx(0.002, abs=1e-4)


def test_lm_eval_catches_examples_in_the_wrong_order(bench, monkeypatch):
    honest = Renderer.assemble

    def backwards(spec, question):
        return honest(replace(spec, examples=spec.examples[::-1]), question)

    monkeypatch.setattr(Renderer, "assemble", backwards)
    assert "A_forward, item" in (message := failed_run(bench)[1]) and "prompt differs" in message


def test_plan_is_on_disk_before_inference_and_interruption_is_recorded(bench, monkeypatch):
    def interrupt(self, candidates):
        assert read_json(bench.folder / "run1" / "plan.json")["items"]
        raise KeyboardInterrupt

    monkeypatch.setattr(Shared, "score", interrupt)
    out, _ = failed_run(bench, code=130)
    assert read_json(out / "manifest.json")["status"] == "interrupted"


@pytest.mark.parametrize("key", ["seconds", "memory_gib"])
@pytest.mark.parametrize("flags", [[], ["--smoke"]])
def test_budget(bench, key, flags):
    _, message = failed_run(bench, *flags, budget={key: 0.001})
    assert f"{'projected full run' if flags else 'The run'} is over budget.{key}" in message


def test_smoke_scores_two_items_twice_and_projects_by_tokens(bench):
    smoke, full = bench.run("--smoke", scoring={"verify": 3}), bench.run()
    records, first_two = (
        read_lines(smoke / "records.jsonl"),
        read_json(full / "plan.json")["items"][:2],
    )
    assert [record["item"] for record in records] == first_two * 5
    assert all(record["harness_scores"] for record in records)
    projection = read_json(smoke / "manifest.json")["projection"]
    assert projection["scoring_tokens"] == read_json(full / "manifest.json")["tokens_computed"]


def test_nothing_is_overwritten_and_private_text_stays_outside(bench):
    out, study = bench.run(), bench.study()
    before = (out / "manifest.json").read_text()
    assert "never overwritten" in shotorder("run", study, "--out", out, code=2).stderr
    assert (out / "manifest.json").read_text() == before
    inside = ["--out", bench.folder / "new", "--private", bench.folder / "new" / "text"]
    assert "outside --out" in shotorder("run", study, *inside, code=2).stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--engine", "fast"], "--engine must be 'shared' or 'plain'"),
        (["--verify", "some"], "all, none or a number"),
        (["--device", "cuda:99"], "--device cuda:99 can't be used"),
        (["--smoke", "--plan-only"], "give one of them"),
    ],
)
def test_bad_options(bench, flags, expected):
    assert expected in bench.refusal(*flags)


def test_an_unknown_engine_in_a_study_is_named_by_file_and_key(bench):
    study = bench.study(scoring={"engine": "fast"})
    assert f"{study}: scoring.engine must be 'shared' or 'plain'" in bench.refusal_of(study)


def test_plan_only_shows_a_prompt_and_its_plan_replays(bench, monkeypatch):
    out, replay = bench.new_out(), bench.new_out()
    with monkeypatch.context() as patch:
        patch.delattr("transformers.modeling_utils.PreTrainedModel.from_pretrained")
        shown = shotorder("run", bench.study(), "--plan-only", "--out", out).stdout
    assert shown.count("Ticket: ") == 4 and "Team:<<<" in shown and "' billing'  tokens" in shown
    (bench.folder / "study.yaml").unlink()
    shotorder("run", out / "plan.json", "--out", replay)
    shotorder("audit", "--out", replay)
    assert (replay / "plan.json").read_bytes() == (out / "plan.json").read_bytes()
    assert f"compute: {read_json(replay / 'manifest.json')['tokens_computed']:,} with" in shown
    write_lines(bench.folder / "pool.jsonl", tickets("pool")[1:])
    assert "pool.jsonl has SHA-256" in bench.refusal_of(out / "plan.json")


@pytest.mark.slow
def test_plan_bytes_depend_on_neither_hash_seed_nor_folder(bench, tmp_path_factory):
    study = bench.study(examples={"select": "coverage", "shots": [2, 4]}, orders=[5, "latin"])
    copy = shutil.copytree(bench.folder, tmp_path_factory.mktemp("other") / "copy") / study.name
    runs = [
        subprocess.Popen(
            [
                sys.executable,
                "-m",
                "shotorder",
                "run",
                path,
                "--plan-only",
                "--out",
                path.parent / "out",
            ],
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for path, seed in ((study, "1"), (copy, "2"))
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert len({(path.parent / "out" / "plan.json").read_bytes() for path in (study, copy)}) == 1


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "shotorder", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "numpy", "datasets", "transformers"}

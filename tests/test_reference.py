"""The published study (see SOURCE_MAP.md), with the real model and data."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, read_json, read_lines, shotorder

from shotorder.run import opening
from shotorder.store.folder import read_plan

STORED = ROOT / "examples" / "reference-run"
A, B = [20082, 65639, 45932, 20386], [55505, 56993, 56230, 61285]
# Condition: examples, correct, predicted positive, input tokens over both candidates.
CONDITIONS = {
    "zero": ([], 32, 3, 4506),
    "A_forward": (A, 31, 0, 26522),
    "A_reverse": (A[::-1], 37, 6, 26522),
    "B_forward": (B, 33, 2, 26522),
    "B_reverse": (B[::-1], 44, 13, 26522),
}
CONTRASTS = [
    ("zero", "A_forward", 1, 2, "170 222 329"),
    ("zero", "A_reverse", 6, 1, "41 106 170 239 329 708 723"),
    ("zero", "B_forward", 3, 2, "170 222 329 708 723"),
    ("zero", "B_reverse", 13, 1, "41 80 106 170 239 261 283 287 329 400 640 708 723 825"),
    ("A_forward", "A_reverse", 6, 0, "41 106 222 239 708 723"),
    ("B_forward", "B_reverse", 11, 0, "41 80 106 222 239 261 283 287 400 640 825"),
    ("A_forward", "B_forward", 2, 0, "708 723"),
    ("A_reverse", "B_reverse", 7, 0, "80 261 283 287 400 640 825"),
]


def assert_published(out):
    summary, records = read_json(out / "summary.json"), read_lines(out / "records.jsonl")
    for name, (examples, correct, positive, tokens) in CONDITIONS.items():
        own = [record for record in records if record["condition"] == name]
        assert [record["examples"] for record in own] == [examples] * 64
        assert sum(2 * record["context_tokens"] for record in own) == tokens
        assert summary["conditions"][name]["correct"] == correct
        assert summary["conditions"][name]["predicted"] == [64 - positive, positive]
    assert [
        (each["a"], each["b"], each["gains"], each["losses"], " ".join(map(str, each["flipped"])))
        for each in summary["contrasts"]
    ] == CONTRASTS
    record = next(each for each in records if (each["condition"], each["item"]) == ("zero", 34))
    assert record["context_sha256"].startswith("2669aa545064739f6075efbee6a934ff")
    assert record["scores"] == pytest.approx([-6.868672, -7.626634], abs=5e-4)


def test_stored_run_has_the_published_figures_and_full_verification():
    assert_published(STORED)
    assert read_json(STORED / "manifest.json")["verification"]["candidates"] == 640
    stored = read_plan(STORED / "plan.json")
    document = stored.stored()
    # The upgrade writes out a default that has changed. No item here repeats another.
    del document["study"]["data"]["group_repeats"]
    assert read_plan(ROOT / "plan.json").comparable_with(stored) == document


def test_stored_run_passes_its_audit(reference_cache):
    shotorder("audit", "--out", STORED, "--cache", reference_cache, "--rescore", 2)


@pytest.mark.slow
def test_rules_reproduce_the_published_table_offline(reference_cache, tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "run.py", "--cache", reference_cache, "--verify", "5"],
        cwd=tmp_path,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (out,) = (tmp_path / "runs").iterdir()
    assert_published(out)
    assert "68.8%" in done.stdout and "Scoring" in done.stderr
    assert (out / "plan.json").read_bytes() == (ROOT / "plan.json").read_bytes()
    verified = [r["condition"] for r in read_lines(out / "records.jsonl") if r["harness_scores"]]
    assert verified == list(CONDITIONS)
    assert read_json(out / "manifest.json")["verification"]["task"] == "sst2"


def test_run_fails_if_the_frozen_plan_differs(reference_cache, tmp_path, monkeypatch):
    frozen = tmp_path / "frozen.json"
    frozen.write_text((ROOT / "plan.json").read_text().replace("[400, 615,", "[615, 400,"))
    monkeypatch.setattr(opening, "REFERENCE_PLAN", frozen)
    result = shotorder("run", "--cache", reference_cache, "--out", tmp_path / "out", code=1)
    assert "plan.items[0]: 400 against 615" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_without_sst2_only_a_bare_smoke_run_takes_the_bundled_example(
    reference_cache, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    cache = tmp_path / "cache"
    shutil.copytree(
        reference_cache, cache, symlinks=True, ignore=shutil.ignore_patterns("datasets*")
    )
    for arguments in ([], ["reference", "--smoke"]):
        refused = shotorder("run", *arguments, "--cache", cache, code=2)
        assert "neither cached nor reachable" in refused.stderr and "--from" in refused.stderr
    result = shotorder("run", "--smoke", "--cache", cache)
    assert "neither cached nor reachable" in result.stderr and "--from" in result.stderr
    assert result.stdout.startswith("support-tickets:") and "sst2" not in result.stdout
    assert "smoke run" in shotorder("audit", "--cache", cache).stdout

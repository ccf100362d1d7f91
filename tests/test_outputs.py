"""Where a command writes, and whether anybody reads it, harms no run and changes no verdict."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, read_json, shotorder, write_lines

STORED = ROOT / "tests" / "stored" / "format-1"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "runs"))
    os.symlink("chat", "link")
    return tmp_path / "runs"


@pytest.fixture
def stable(tmp_path):
    rows = [
        {"test_item_id": item, "example_config_id": name, "score": 1 + item % 5}
        for name in "abc"
        for item in range(25)
    ]
    return write_lines(tmp_path / "stable.jsonl", rows)


@pytest.mark.parametrize(
    "command",
    [
        "report scored --out chat",
        "report scored --out link",
        "report scored --out new/../chat",
        "report scored --out interrupted",
        "report scored --out scored/confirm-1",
        "report scored/confirm-1 --out scored",
        "report scored 16-bit --out 16-bit",
        "check written --out judge",
        "check written --json judge/summary.json",
        "check written --json scored/confirm-1/plan.json",
        "check written --json written-private/replies.jsonl",
        "check written --json written/report.html",
        "check ../stable.jsonl --out judge",
        "check ../stable.jsonl --json judge/records.jsonl",
    ],
)
def test_another_runs_files_are_never_written(runs, stable, command):
    before = contents(runs)
    assert "choose another" in shotorder(*command.split(), code=2).stderr
    assert contents(runs) == before


def test_a_runs_own_folder_and_an_ordinary_one_are_allowed(runs):
    (runs / "manifest.json").write_text("{}")
    for out in ("link", ".", "."):
        shotorder("report", "chat", "--out", out)


def unread(*arguments):
    """The exit code, with output and errors going to a pipe whose reader has left."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "shotorder", *map(str, arguments)]
        return subprocess.run(command, stdout=pipe, stderr=pipe).returncode


@pytest.mark.slow
def test_a_closed_pipe_leaves_a_run_complete(bench):
    out = bench.new_out()
    assert unread("run", bench.study(), "--out", out, "--verify", "none", "--smoke") == 0
    assert read_json(out / "manifest.json")["status"] == "complete"
    shotorder("audit", out)


def test_a_closed_pipe_changes_no_exit_code(stable, tmp_path):
    assert unread("check", stable, "--out", tmp_path / "check") == 0
    assert unread("audit", tmp_path / "absent") == 2
    assert unread("run", "--no-such-flag") == 2
    assert unread("--help") == 0
    closed = 'exec "$0" -m shotorder audit "$1" >&- 2>&-'
    assert subprocess.run(["sh", "-c", closed, sys.executable, tmp_path]).returncode == 2

"""Where a command writes, and whether anybody reads it, harms no run and changes no verdict."""

import ntpath
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, TEAMS, read_json, shotorder, tickets, write_lines

from shotorder import load_prompt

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


@pytest.mark.slow
def test_a_closed_pipe_changes_no_exit_code(stable, tmp_path):
    assert unread("check", stable, "--out", tmp_path / "check") == 0
    assert unread("audit", tmp_path / "absent") == 2
    assert unread("run", "--no-such-flag") == 2
    assert unread("--help") == 0
    closed = 'exec "$0" -m shotorder audit "$1" >&- 2>&-'
    assert subprocess.run(["sh", "-c", closed, sys.executable, tmp_path]).returncode == 2


def test_output_in_cp1252_escapes_what_it_lacks(tmp_path):
    rows = [{"café 票": row["ticket"], "label": row["team"]} for row in tickets("items")]
    write_lines(tmp_path / "data.jsonl", rows)
    command = [sys.executable, "-m", "shotorder", "init", "data.jsonl"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    said = subprocess.check_output(command, cwd=tmp_path, env=environment)
    assert b"caf\xe9 \\u7968" in said
    assert "café 票" in (tmp_path / "study.yaml").read_text(encoding="utf-8")


@pytest.fixture
def drive_d(tmp_path_factory, monkeypatch):
    """A folder that `relpath` takes for the drive D:, while everything else is on C:."""
    folder = tmp_path_factory.mktemp("D").resolve()

    def on_windows(path):
        path = Path(path).absolute()
        return f"{'D' if path.is_relative_to(folder) else 'C'}:{path}"

    def relpath(path, start="."):
        return ntpath.relpath(on_windows(path), on_windows(start)).replace("\\", "/")

    monkeypatch.setattr("os.path.relpath", relpath)
    return folder


def test_a_study_on_another_drive_than_its_data_and_model(bench, drive_d):
    study = drive_d / "study.yaml"
    shotorder("init", bench.folder / "pool.jsonl", "--model", bench.model, "--out", study)
    written = yaml.safe_load(study.read_text())
    assert written["data"]["pool"] == str(bench.folder / "pool.jsonl")
    shotorder("run", study, "--plan-only", "--out", drive_d / "run")


def test_a_run_on_another_drive_than_its_study_and_private_folder(bench, drive_d):
    earlier, out, private = bench.run(), drive_d / "run", bench.folder / "private"
    shotorder("run", bench.study(), "--out", out, "--private", private, "--reuse", earlier)
    assert read_json(out / "manifest.json")["study_folder"] == str(bench.folder)
    assert read_json(out / "reuse.json")["count"] == 20
    shotorder("audit", out, "--private", private)
    shotorder("export", out, "--out", drive_d / "prompt")
    load_prompt(drive_d / "prompt")


def test_a_task_that_includes_a_file_on_another_drive(bench, drive_d):
    common = drive_d / "common.yaml"
    common.write_text("{output_type: multiple_choice, doc_to_text: ticket, doc_to_target: team}")
    task = {"task": "tickets", "include": str(common), "doc_to_choice": TEAMS}
    (bench.folder / "task.yaml").write_text(yaml.safe_dump(task))
    plan = bench.plan("--allow-task-code", task="task.yaml", prompt=None, data={"label": None})
    assert list(plan["study"]["task_sha256"]) == ["task.yaml", str(common)]

"""The studies in examples/, with their real models and data, on their first few items."""

import re
import runpy
import shutil

import pytest
import yaml
from helpers import ROOT, read_json, shotorder

from shotorder.data.files import Access
from shotorder.hashing import sha256_text
from shotorder.run.opening import open_study

# For each example, the SHA-256 of its conditions' names and prompt hashes in the first release.
RELEASED = read_json(ROOT / "tests" / "stored" / "format-1" / "example-prompts.json")


@pytest.fixture
def folder(public_data, tmp_path):
    copy = shutil.copytree(
        ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("data")
    )
    (copy / "data").symlink_to(public_data)
    runpy.run_path(str(copy / "neighbours.py"), run_name="__main__")
    return copy


@pytest.mark.slow
@pytest.mark.parametrize("name", RELEASED)
def test_example_keeps_its_prompts_and_condition_names(name, folder):
    study = yaml.safe_load((path := folder / f"{name}.yaml").read_text())
    # SFRES repeats some texts, which that release didn't group.
    if name.startswith("sfres"):
        study["data"]["group_repeats"] = False
        path.write_text(yaml.safe_dump(study, sort_keys=False))
    plan = open_study(path, Access(allow_task_code=True)).plan().plan
    text = "".join(each.name + each.prompts_sha256 for each in plan.conditions)
    assert sha256_text(text) == RELEASED[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trec", "cb", "placements", "neighbours", "cloze"])
def test_example_runs_verifies_and_audits(name, folder, tmp_path):
    study, out = folder / f"{name}.yaml", tmp_path / "out"
    study.write_text(re.sub(r"count: \d+", "count: 2", study.read_text()))
    flags = ["--out", out, "--allow-task-code"]
    shotorder("run", study, "--verify", 3, *flags)
    shotorder("audit", *flags)
    manifest = read_json(out / "manifest.json")
    assert (manifest["engine"]["used"], manifest["verification"]["records"]) == ("shared", 3)


@pytest.mark.slow
def test_the_stored_search_replays_and_exports_as_the_manual_says(tmp_path):
    run = shutil.copytree(ROOT / "examples" / "search-run", tmp_path / "run")
    assert "Replayed the search's 4 rounds" in shotorder("audit", run).stdout
    said = shotorder("export", run, "--out", tmp_path / "prompt").stdout
    quoted = re.findall("^> (.+)", (ROOT / "docs" / "search.md").read_text(), re.MULTILINE)
    assert quoted and " ".join(quoted) in " ".join(said.split())

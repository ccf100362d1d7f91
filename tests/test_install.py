"""The built wheel, away from the checkout, and the versions that it allows."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version


def by_name(lines):
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    needed = [x for x in requirements if not x.marker or x.marker.evaluate({"extra": ""})]
    return {canonicalize_name(each.name): each.specifier for each in needed}


def allowed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    optional = [line for name, lines in extras.items() if name != "dev" for line in lines]
    return by_name(project["dependencies"] + optional)


def bounds(ranges, operator):
    return {
        name: Version(each.version)
        for name, specifiers in ranges.items()
        for each in specifiers
        if each.operator == operator
    }


def constrained(name):
    return bounds(by_name((ROOT / name).read_text().splitlines()), "==")


def test_the_lower_bounds_are_those_that_make_test_lowest_installs():
    lowest = bounds(allowed(), ">=")
    assert lowest.keys() == allowed().keys()
    assert lowest == constrained("constraints-lowest.txt")


@pytest.mark.parametrize("name", ["lm-eval", "transformers", "ray", "huggingface-hub"])
def test_a_package_whose_private_names_we_use_is_capped_at_its_tested_release(name):
    tested = constrained("constraints.txt")[name]
    following = f"{tested.major}.{tested.minor + 1}"
    if tested.major == 0:
        following = f"0.{tested.minor}.{tested.micro + 1}"
    assert tested in allowed()[name] and following not in allowed()[name]


def test_a_newer_torch_than_the_tested_one_is_left_installed():
    assert constrained("constraints.txt")["torch"] in allowed()["torch"]
    assert {each.operator for each in allowed()["torch"]} == {">="}


@pytest.mark.slow
def test_the_wheel_runs_audits_and_reports(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "shotorder", source / "shotorder", ignore=skipped)
    files = {x.relative_to(source).as_posix() for x in source.rglob("*") if x.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)

    def run(*command, **options):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", source)
    (wheel,) = tmp_path.glob("*.whl")
    assert files <= set(zipfile.ZipFile(wheel).namelist())
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, wheel)
    installed, command = os.environ | {"PYTHONPATH": str(target)}, target / "bin" / "shotorder"
    where = run(sys.executable, "-c", "import shotorder; print(shotorder.__file__)", env=installed)
    assert where.startswith(str(target))
    assert "support-tickets" in run(command, "run", "example", "--verify", "2", env=installed)
    assert "Audit passed" in run(command, "audit", env=installed)
    run(command, "report", *tmp_path.glob("runs/*"), "--out", "again", env=installed)
    assert "<img" in (tmp_path / "again" / "report.html").read_text()

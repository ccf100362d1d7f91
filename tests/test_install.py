"""The built wheel, away from the checkout, and the versions that it allows."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from helpers import ROOT, write_lines
from logs import with_documents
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


HEAVY = {"torch", "transformers", "lm-eval", "datasets"}


def test_the_light_install_has_all_else_at_the_same_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plain = by_name(project["dependencies"])
    light = by_name((ROOT / "requirements-light.txt").read_text().splitlines())
    assert light == {name: plain[name] for name in plain.keys() - HEAVY}


@pytest.mark.slow
def test_the_light_install_does_all_that_a_hosted_model_needs(tmp_path, endpoint):
    def run(program, *arguments, code=0):
        command = [tmp_path / "venv" / "bin" / program, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    run(
        "pip",
        "install",
        "--no-compile",
        "-r",
        ROOT / "requirements-light.txt",
        "-c",
        ROOT / "constraints.txt",
    )
    run("pip", "install", "--no-deps", copy_of_source(tmp_path))
    shutil.rmtree(tmp_path / "source")
    installed = by_name(run("pip", "freeze").replace("shotorder @", "#").splitlines())
    assert len(installed) < 50 and HEAVY.isdisjoint(installed)
    assert sum(x.stat().st_size for x in (tmp_path / "venv" / "lib").rglob("*")) < 750e6
    endpoint.answer = lambda _: "Fine"
    write_lines(tmp_path / "requests.jsonl", map(with_documents, range(24)))
    run("shotorder", "init", "requests.jsonl", "--model", "gpt-4o-mini", "--hosted")
    run("shotorder", "run", "study.yaml", "--max-cost", 2, "--out", "run")
    run("shotorder", "audit", "run", "--private", "run-private")
    run("shotorder", "report", "run", "--text", "--export", "--out", "shown")
    assert "PASS:" in run("shotorder", "check", "run", "--limit", "flips=50%")
    run("shotorder", "export", "run", "--vote", 3, "--out", "prompt")
    asked = f"load_prompt('prompt').ask({with_documents(1)}, lambda _: 'Fine')"
    assert run("python", "-c", f"from shotorder import *; print({asked})") == "Fine\n"
    assert "pip install ." in run("shotorder", "run", "example", code=2)


def copy_of_source(folder):
    source, skipped = folder / "source", shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "shotorder", source / "shotorder", ignore=skipped)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    return source


@pytest.mark.slow
def test_the_wheel_runs_audits_and_reports(tmp_path):
    source, target = copy_of_source(tmp_path), tmp_path / "installed"
    package = (source / "shotorder").rglob("*")
    files = {x.relative_to(source).as_posix() for x in package if x.is_file()}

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

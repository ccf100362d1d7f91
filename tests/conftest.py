import gc
import os
import re
import shutil
from functools import cache
from pathlib import Path

import httpcore2
import pytest
import typer
from expectations import Expectations, read, record
from helpers import (
    SMOL,
    Bench,
    JudgeBench,
    consistency_schema,
    read_json,
    save_model,
    shotorder,
    tickets,
    write_lines,
)
from hypothesis import settings
from llama_server import serving, write_gguf
from mock_endpoint import MockEndpoint

from shotorder.data.files import Access
from shotorder.errors import UnavailableError
from shotorder.run.opening import open_study

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
# As the command does. Searching torch's objects for garbage would take much of the time.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="Write tests/expected again.")
    parser.addoption(
        "--quick", action="store_true", help="Don't audit a run that matches tests/expected."
    )


@pytest.fixture(autouse=True)
def _expectations(request, monkeypatch, tmp_path_factory):
    # Hypothesis draws other examples whenever the source changes.
    if getattr(request.function, "is_hypothesis_test", False):
        yield
        return
    module, test = request.path.stem, request.node.name
    is_recording = request.config.getoption("--record")
    expectations = Expectations([] if is_recording else read(module).get(test, []))
    monkeypatch.setattr(Bench, "is_quick", request.config.getoption("--quick"))
    monkeypatch.setattr(Expectations, "current", expectations)
    yield
    if is_recording:
        record(module, test, expectations.seen, tmp_path_factory.getbasetemp().parent)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def bench(tmp_path, model_folder):
    return Bench(tmp_path, model_folder)


@pytest.fixture
def wide(bench):
    """With all the tickets as its items."""
    write_lines(bench.folder / "items.jsonl", tickets("items"))
    return bench


@pytest.fixture
def judge(tmp_path, model_folder):
    return JudgeBench(tmp_path, model_folder)


@pytest.fixture
def endpoint(monkeypatch):
    with MockEndpoint() as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.address)
        yield mock


@pytest.fixture(autouse=True)
def _no_endpoint_of_the_users(monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "SHOTORDER_EXPLAIN_MODEL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session", autouse=True)
def _no_work_that_no_test_can_see():
    """Each of these took about a tenth of a small run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda _: None)
        patch.setattr("typer.testing._get_command", cache(typer.main.get_command))
        patch.setattr("httpcore2.default_ssl_context", cache(httpcore2.default_ssl_context))
        yield


@pytest.fixture(autouse=True)
def _figures_only_where_looked_at(request, monkeypatch):
    """Drawing is most of a tiny run's time."""
    if not request.node.get_closest_marker("figures"):
        for name in ("pictures", "judge_pictures"):
            monkeypatch.setattr(f"shotorder.report.figures.{name}", lambda *_: [])


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    from selenium import webdriver

    programs = [shutil.which("chromium"), shutil.which("chromedriver")]
    if None in programs:
        _lacking("the browser tests need chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    for flag in [*quiet.split(), "disable-component-update", "disable-sync"]:
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('browser')}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as driver:
        yield driver


@pytest.fixture(scope="session")
def llama_program():
    program = shutil.which("llama-server")
    if not program:
        _lacking("the tests with a real server need llama.cpp's llama-server on the PATH")
    return program


@pytest.fixture(scope="session")
def smol_gguf(llama_program, tmp_path_factory):
    path = write_gguf(SMOL, tmp_path_factory.mktemp("gguf") / "smol.gguf")
    yield path
    path.unlink()


@pytest.fixture
def real_server(llama_program, smol_gguf, tmp_path):
    with serving(llama_program, smol_gguf, tmp_path / "server.log") as address:
        yield address


def _lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def _data_folder():
    folder = os.environ.get("SHOTORDER_TEST_DATA")
    return Path(folder).resolve() if folder else None


@pytest.fixture(scope="session")
def public_data():
    folder = _data_folder()
    if not folder:
        pytest.skip("set SHOTORDER_TEST_DATA to the public data that examples/README.md lists")
    assert folder.is_dir(), f"SHOTORDER_TEST_DATA names {folder}, which is no folder"
    return folder


@pytest.fixture(scope="session")
def reference_cache(tmp_path_factory):
    """A cache with SST-2 in it. Models are linked from the usual one, not fetched each time."""
    cache = tmp_path_factory.mktemp("cache")
    usual = open_study("example", Access()).files.folder(weights=True).parent.parent
    (cache / usual.name).symlink_to(usual)
    try:
        open_study(None, Access(cache, _data_folder())).fetch()
    except UnavailableError:
        _lacking(
            "SST-2 is not reachable; set SHOTORDER_TEST_DATA to a folder with its Parquet files"
        )
    return cache


@pytest.fixture
def gate(tmp_path):
    """Run `check` on rows or a run, expect a decision, and return the report."""

    def decided(decision, after, *flags, before=None):
        after = write_lines(tmp_path / "after.jsonl", after) if isinstance(after, list) else after
        if isinstance(before, list):
            before = write_lines(tmp_path / "before.jsonl", before)
        flags = [*flags, "--out", tmp_path / "out", *(["--baseline", before] if before else [])]
        printed = shotorder("check", after, *flags, code=int(decision != "PASS")).stdout
        report = read_json(tmp_path / "out" / "consistency.json")
        consistency_schema().validate(report)
        assert (report["decision"], report["passed"]) == (decision, decision == "PASS")
        assert re.findall(r"\b(?:PASS|FAIL|INCONCLUSIVE):", printed) == [f"{decision}:"]
        return report | {"said": " ".join(report["verdict"])}

    return decided

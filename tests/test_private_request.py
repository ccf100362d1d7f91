"""Unknown fields of a request reach the endpoint, and no file."""

import pytest
from helpers import HOSTED, read_json, shotorder
from mock_endpoint import error

from shotorder import load_study

CANARY = "canary-7f3a9c1e"
PRIVATE = {
    "key": CANARY,
    "azure_ad_token": CANARY,
    "extra_headers": {"X-Portkey-Virtual-Key": CANARY},
    "provider": {"order": ["one"], "api_key": CANARY},
}
REQUEST = {"top_p": 0.9, **PRIVATE}
STUDY = {"model": HOSTED, "generation": {"request": REQUEST}}


@pytest.fixture
def tickets(bench, endpoint):
    endpoint.answer = lambda _: "billing"
    return bench.study(**STUDY, name="tickets", scoring=None, items={"count": 6, "reserve": 4})


def assert_sent_and_not_stored(endpoint, folder):
    assert endpoint.requests and all(x | REQUEST == x for x in endpoint.requests)
    written = [x for x in folder.rglob("*") if x.is_file() and x.suffix != ".yaml"]
    assert [path for path in written if CANARY.encode() in path.read_bytes()] == []


def test_run_confirm_search_and_export_store_only_a_hash(bench, endpoint, tickets):
    run, found = bench.new_out(), bench.new_out()
    shotorder("run", tickets, "--out", run, "--plan-only")
    shotorder("run", "--resume", "--out", run)
    shotorder("confirm", run)
    shotorder("search", tickets, "--out", found, "--budget", "100%")
    assert "Copy them" in shotorder("export", found, "--out", bench.new_out()).stdout.replace(
        "\n", " "
    )
    assert_sent_and_not_stored(endpoint, bench.folder)
    assert read_json(run / "plan.json")["study"]["generation"]["request"] == {"top_p": 0.9}
    tickets.unlink()
    shotorder("audit", run, "--private", f"{run}-private")
    shotorder("report", run)


def test_a_study_that_moved_or_changed_is_asked_for(bench, endpoint, tickets):
    run, moved = bench.new_out(), bench.folder / "moved.yaml"
    shotorder("run", tickets, "--out", run, "--plan-only")
    tickets.rename(moved)
    assert "study.yaml is gone" in shotorder("run", "--resume", "--out", run, code=2).stderr
    tickets.write_text(moved.read_text().replace(CANARY, "another"))
    assert "hash" in shotorder("run", "--resume", "--out", run, code=2).stderr
    assert not endpoint.requests
    shotorder("run", moved, "--resume", "--out", run)
    moved = moved.rename(bench.folder / "again.yaml")
    assert "--study" in shotorder("confirm", run, code=2).stderr
    shotorder("confirm", run, "--study", moved)
    assert_sent_and_not_stored(endpoint, bench.folder)


def test_replies_are_reused_only_with_the_same_private_fields(judge, endpoint):
    first = judge.run(**STUDY)
    judge.run("--reuse", first, **STUDY)
    assert len(endpoint.requests) == 18
    judge.run("--reuse", first, model=HOSTED, generation={"request": REQUEST | {"key": "other"}})
    assert len(endpoint.requests) == 36


def test_an_error_that_quotes_a_private_field_hides_it(judge, endpoint):
    refusal = error(403, f"{CANARY} may not ask that")
    endpoint.answer = lambda _: refusal if len(endpoint.requests) == 1 else "3"
    study = judge.study(**STUDY, items={"count": 12})
    said = shotorder("run", study, "--out", judge.new_out(), "--concurrency", 1).stderr
    assert "may not ask that" in said and CANARY not in said
    assert_sent_and_not_stored(endpoint, judge.folder)


def test_a_study_from_a_dict_sends_its_private_fields(judge, endpoint, monkeypatch):
    monkeypatch.chdir(judge.folder)
    load_study(judge.base() | STUDY).run("out")
    assert_sent_and_not_stored(endpoint, judge.folder)


def test_explain_sends_the_private_fields(judge, endpoint):
    endpoint.answer = lambda messages: str(1 + len(str(messages)) % 5)
    run = judge.run(**STUDY, items=None)
    moved = (judge.folder / "study.yaml").rename(judge.folder / "moved.yaml")
    endpoint.requests.clear()
    endpoint.answer = lambda _: '{"causes": []}'
    flags = ["--explain", "--model", "m", "--private", f"{run}-private", "--out", judge.new_out()]
    assert "--study" in shotorder("check", run, *flags, code=2).stderr
    shotorder("check", run, *flags, "--study", moved, code=1)
    assert_sent_and_not_stored(endpoint, judge.folder)

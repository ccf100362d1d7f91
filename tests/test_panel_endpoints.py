"""An address and a key for each judge of a panel."""

from pathlib import Path

import pytest
from helpers import HOSTED, read_lines, shotorder
from mock_endpoint import MockEndpoint, error

PANEL = {"panel": ["a", {"id": "b-2", "model": "large"}, "c"]}
COMMON_KEY, OWN_KEY = "common-0123456789", "own-key-0123456789"


@pytest.fixture
def second(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", COMMON_KEY)
    monkeypatch.setenv("OPENAI_API_KEY_B_2", OWN_KEY)
    with MockEndpoint() as mock:
        yield mock


def test_each_judge_is_asked_at_its_address_with_its_key_alone(
    judge, endpoint, second, monkeypatch
):
    monkeypatch.setenv("OPENAI_ORG_ID", "common-organisation")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: common-1\nAuthorization: common-2")
    with MockEndpoint() as third:
        second.answer, third.answer = lambda _: "4", lambda _: "5"
        flags = ["--endpoint", f"b-2={second.address}", "--endpoint", f"c={third.address}?a=b"]
        out = judge.run(*flags, model=HOSTED, judge=PANEL)
    records = read_lines(out / "records.jsonl")
    given = {(x["condition"].partition("/")[0], x["answers"][0]["score"]) for x in records}
    assert given == {("a", 3), ("b-2", 4), ("c", 5)}
    assert {each["model"] for each in second.requests} == {"large"}
    assert (second.keys, third.keys) == ({f"Bearer {OWN_KEY}"}, {"Bearer none"})
    assert "common" not in str(second.header_values | third.header_values)
    assert "common-organisation" in endpoint.header_values
    assert OWN_KEY not in str(endpoint.header_values | third.header_values)
    files = [path for top in (out, Path(f"{out}-private")) for path in top.rglob("*.*")]
    written = b"".join(path.read_bytes() for path in files)
    assert not [x for x in (COMMON_KEY, OWN_KEY, "127.0.0.1") if x.encode() in written]


def test_no_common_address_is_needed_if_each_judge_has_its_own(judge, second):
    judge.run("--endpoint", f"b-2={second.address}", model=HOSTED, judge={"panel": "b-2"})
    assert second.keys == {f"Bearer {OWN_KEY}"}


def test_a_rejected_key_names_its_judge_and_variable(judge, second):
    second.answer = lambda _: error(401, f"Incorrect API key {OWN_KEY}")
    study = judge.study(model=HOSTED, judge={"panel": "b-2"})
    flags = ["--out", judge.new_out(), "--endpoint", f"b-2={second.address}"]
    said = shotorder("run", study, *flags, code=2).stderr
    assert "endpoint of b-2 answers 401" in said and "Check OPENAI_API_KEY_B_2" in said
    assert OWN_KEY not in said


@pytest.mark.parametrize(
    ("panel", "given", "expected"),
    [
        (["a", "b"], ["x={}"], "there is no judge 'x'"),
        (["a", "b"], ["a={}", "a={}"], "given twice for a"),
        (["a", "b"], ["a={}"], "--endpoint URL or set OPENAI_BASE_URL"),
        (["a", "b"], ["{}", "a="], "--endpoint a=URL"),
        (["a"], ["{}", "a={}"], "remove the one with no judge"),
        (["a-b", "a.b"], ["a-b={}", "a.b={}"], "both take their key from OPENAI_API_KEY_A_B"),
    ],
)
def test_addresses_that_dont_fit_the_panel_are_refused(judge, second, panel, given, expected):
    flags = [word for each in given for word in ("--endpoint", each.format(second.address))]
    study = judge.study(model=HOSTED, judge={"panel": panel})
    said = shotorder("run", study, "--out", judge.new_out(), *flags, code=2).stderr
    assert expected in said and second.address not in said and not second.requests

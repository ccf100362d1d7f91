"""The recorded expectations are in force."""

import re

import pytest
from expectations import FOLDER, Expectations, read
from helpers import ROOT


@pytest.mark.parametrize("path", sorted(FOLDER.glob("test_*.jsonl")), ids=lambda path: path.stem)
def test_no_renamed_test_has_lost_its_expectations(path):
    defined = re.findall(r"^def (test_\w+)", (ROOT / "tests" / f"{path.stem}.py").read_text(), re.M)
    assert {test.partition("[")[0] for test in read(path.stem)} <= set(defined)


@pytest.mark.parametrize(
    "change", [{"prompt": {"example_separator": "\n"}}, {"items": {"seed": 1}}, {"orders": "latin"}]
)
def test_another_plan_is_noticed(bench, monkeypatch, change):
    bench.plan()
    monkeypatch.setattr(Expectations, "current", Expectations(2 * Expectations.current.seen))
    bench.plan()
    with pytest.raises(AssertionError, match="expectations"):
        bench.plan(**change)

"""No two statements of a report disagree, whatever the design and the results."""

from collections import Counter
from dataclasses import asdict, replace

import pytest
from contradictions import Page, contradictions
from simulated import simulated_runs

from shotorder.report.study_finding import findings
from shotorder.report.tables import tables

# Each must come up, or the simulation would prove nothing about it.
VERDICTS = [
    "the order of the examples changes accuracy",
    "the order of the examples changes the answers",
    "The order of the examples changed no answer",
    "can't tell whether the order of the examples matters",
    "The choice of example set changes accuracy",
    "The choice of shot count changes accuracy",
    "more than order does",
    "in the best, which could be chance",
    "but clear for set",
    "but clear for two orders on the reserved items",
    "The examples hurt",
    "The examples help",
    "did clearly",
    "a clear gain",
    "a clear loss",
    "zero-shot beat",
    "Leave the examples out",
    "The best prompt here",
    "No prompt does better than guessing",
]


def pages(seed):
    for results, manifest, analysis in simulated_runs(seed):
        said = asdict(findings(results, manifest, analysis))
        cells = {
            name: [
                {heading: text for heading, (text, _) in zip(table.columns, row, strict=True)}
                for row in table.shown(len(table.rows))
            ]
            for name, table in tables(results.plan, analysis, []).items()
        }
        sentences = [sentence for part in said.values() for sentence in part]
        yield Page(results, sentences, list(analysis.unavailable.values()), cells)


@pytest.fixture(autouse=True)
def _fewer_draws(monkeypatch):
    """They are most of the time, and a rougher p only makes the tests likelier to disagree."""
    for module in ("effects", "factors"):
        monkeypatch.setattr(f"shotorder.stats.{module}.draws_for", lambda _: 499)
    monkeypatch.setattr("shotorder.stats.ranking.REPEATS", 2)


@pytest.mark.slow
def test_a_thousand_studies_have_no_contradiction():
    faults, first_seen, seen = Counter(), {}, set()
    for seed in range(1_000):
        for page in pages(seed):
            seen.update(each for each in VERDICTS if each in page.text)
            for fault in contradictions(page):
                faults[fault] += 1
                first_seen.setdefault(fault, (seed, page.text))
    assert not faults, "\n".join(f"{n} x {x}: {first_seen[x]}" for x, n in faults.most_common())
    assert seen == set(VERDICTS)


def test_the_reader_catches_wrong_sentences():
    """They are put on a page whose tables and records say otherwise."""
    page = next(x for seed in range(1_000) for x in pages(seed) if "Leave the examples" in x.text)
    name = list(page.conditions)[1]
    sentences = [
        "Accuracy ran from 1.1% in the worst order to 99.1% in the best, which could be chance "
        "(p = 0.04).",
        "The examples help: accuracy averages 99.1% with them and 1.1% without (p = 0.01).",
        f"The best prompt here is {name}, with 73.3%.",
        "The change is -16.7 points (95% interval -35.9 to -0.6, p = 0.12), which is a clear loss.",
    ]
    assert contradictions(replace(page, sentences=sentences)) >= {
        "no order effect, against a test",
        "the spread against the records",
        "the examples' verdict against the records",
        "the best condition against the records",
        "a sentence's interval against its p",
        "a confirmation's verdict against its p",
    }

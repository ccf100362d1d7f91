"""No two statements of a report disagree, whatever the design and the results."""

from collections import Counter
from dataclasses import asdict, replace

import pytest
from contradictions import Page, contradictions
from simulated import simulated_runs

from shotorder.report.findings import findings
from shotorder.report.tables import tables

# Each must come up, or the simulation would prove nothing about it.
VERDICTS = [
    "Order matters here",
    "The choice of example set matters",
    "The choice of shot count matters",
    "In the orders tried",
    "Order changed no prediction",
    "changes accuracy is uncertain",
    "alone shows an effect",
    "wider than chance usually gives",
    "stronger evidence than any one set",
    "weaker evidence than the confirmation",
    "examples hurt:",
    "examples hurt on these items",
    "examples hurt on average",
    "examples help on average",
    "Taken singly",
    "did better",
    "did worse",
    "zero-shot beat",
    "It predicts nearly one class",
    "identical prompts disagree too",
    "at least one other clearly differs",
    "more sampled orders",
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
    """Those of the first release, put on a page whose tables and records say otherwise."""
    page = next(x for seed in range(1_000) for x in pages(seed) if "examples hurt:" in x.text)
    name = list(page.conditions)[1]
    sentences = [
        "No effect of order on accuracy was established, which chance could explain (p = 0.04).",
        f"The best of {len(page.few)} conditions is {name}, at 73.3%.",
        f"`{page.results.plan.study.orders[0]}` separates the slots.",
        f"On the held-out items, {name} differs from zero by -16.7 points (95% interval -35.9 to "
        "-0.6, p = 0.12): that could be chance.",
    ]
    assert contradictions(replace(page, sentences=sentences)) >= {
        "no order effect, against its p",
        "examples that hurt go unmentioned",
        "the best condition against the records",
        "advice that was already followed",
        "a sentence's interval against its p",
        "the first sentence gives nothing to act on",
    }

"""What a report says about its runs together, in sentences and in tables."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import comb
from pathlib import Path
from typing import Self

from shotorder.atomic import write_atomically
from shotorder.report import wording
from shotorder.report.comparison.markup import as_latex, as_markdown
from shotorder.report.comparison.matrix import (
    Matrix,
    design,
    factors_of,
    failures,
    matrix,
    methods_of,
    places,
)
from shotorder.report.table import INTERVAL, Columns, ReportTable
from shotorder.report.wording import count, counted, factor_name, interval_clause, p_clause, percent
from shotorder.stats.analyse import Analysis
from shotorder.stats.comparison import Cell, Comparison, Pair, Settings, cell, pairs, settings_of
from shotorder.stats.inference import ALPHA
from shotorder.stats.ranking import Transfer, transfers
from shotorder.store.folder import RunFolder
from shotorder.store.results import Results

MOST_SENTENCES = 6


def sentences(comparison: Comparison) -> Iterator[str]:
    pairs = comparison.pairs
    if len(pairs) > MOST_SENTENCES:
        clear = sum(pair.p_holm < ALPHA for pair in pairs)
        yield (
            f"Mean accuracy clearly differs in {clear:,} of {len(pairs):,} pairs of runs on the "
            f"same items, allowing for their number; {sum(pair.p < ALPHA for pair in pairs):,} "
            "would have p under 0.05 alone. The report's table of pairs has each."
        )
    else:
        cells = {cell.name: cell for cell in comparison.runs}
        yield from (_pair(pair, cells[pair.a], cells[pair.b], len(pairs)) for pair in pairs)
    yield from failures(comparison.runs)
    unpaired = comb(len(comparison.runs), 2) - len(pairs)
    if unpaired:
        subject = f"The other {counted(unpaired, 'pair')} of runs" if pairs else "These runs"
        yield (
            f"{subject} can't be tested against each other: that takes the same items of the same "
            "file, with the same labels."
        )


def transfer_sentence(pair: Transfer) -> str:
    low, high = pair.gain_interval
    verb = "carry over" if low > 0 else "do harm" if high < 0 else "aren't shown to carry over"
    return (
        f"Good orders from {pair.source} {verb} in {pair.target}: on the other half of the items "
        f"they differ from the average order by {wording.points(pair.gain)} points "
        f"({interval_clause(pair.gain_interval)})."
    )


def carried(transfers: Sequence[str]) -> list[str]:
    """What to show of the sentences on whether good orders carry over."""
    if not transfers:
        return [
            "Whether good orders carry over isn't known: no two runs score the same items with "
            "one set of examples in two or more orders. For that, run one study with each model, "
            "and name the sets' rows if `block_tokens` picks them."
        ]
    if len(transfers) > MOST_SENTENCES:
        return [
            f"For whether good orders carry over, see the report's {len(transfers):,} comparisons."
        ]
    return list(transfers)


def _pair(pair: Pair, a: Cell, b: Cell, pairs: int) -> str:
    evidence = f"{interval_clause(pair.interval)}, {p_clause(pair.p)}"
    if pairs > 1:
        evidence += f", Holm {p_clause(pair.p_holm)}"
    if pair.p_holm < ALPHA:
        verdict = "does better than" if pair.delta > 0 else "does worse than"
        verdict = verdict.replace("than", "on average than") if pair.reversals else verdict
    else:
        verdict = "doesn't clearly differ from"
    doubt = f", which among {pairs} pairs could be chance" if pair.p < ALPHA <= pair.p_holm else ""
    if pair.p >= ALPHA and wording.is_too_wide(pair.interval):
        doubt = ". There are too few items to rule out a large difference"
    kinds = " and ".join(pair.differences) or "no recorded setting"
    claim = f"{b.name} {verdict} {a.name}"
    if a.task == b.task:
        claim = f"On {a.task}, {b.model} {verdict} {a.model}"
    return (
        (
            f"{claim}: {wording.points(pair.delta)} points of mean accuracy on "
            f"{counted(pair.items, 'item')} ({evidence}){doubt}."
        )
        + f" They differ in {kinds}." * (kinds != "model")
        + _by_condition(pair, *((a.model, b.model) if a.task == b.task else (a.name, b.name)))
    )


def _by_condition(pair: Pair, a: str, b: str) -> str:
    shared = pair.wins + pair.ties + pair.losses
    if shared < 2:
        return ""
    said = f" {b} wins {pair.wins:,} of the {shared:,} conditions, and {a} wins {pair.losses:,}."
    if not pair.reversals:
        return said
    name = max(pair.reversals, key=lambda condition: abs(pair.reversals[condition]))
    gap, others = pair.reversals[name], len(pair.reversals) - 1
    more = f", and in {counted(others, 'other')}" if others else ""
    return (
        f"{said} The ranking clearly reverses in {name}, where {b if gap > 0 else a} leads by "
        f"{wording.size_in_points(abs(gap))} points{more}."
    )


def tables(comparison: Comparison, settings: Mapping[str, Settings]) -> dict[str, ReportTable]:
    """Build the tables, under the names of their CSV files. `settings` is by run."""
    by_name = {
        "comparison": _runs(comparison),
        "pairs": _pairs(comparison),
        "differences": _differences(comparison, settings),
    }
    return {name: table for name, table in by_name.items() if table.rows}


def _runs(comparison: Comparison) -> ReportTable:
    rows = comparison.runs
    columns: Columns = {
        "run": (str, [cell.name for cell in rows]),
        "task": (str, [cell.task for cell in rows]),
        "model": (str, [cell.model for cell in rows]),
        "items": (count, [cell.items for cell in rows]),
        "conditions": (count, [cell.conditions for cell in rows]),
        "mean accuracy": (percent, [cell.mean for cell in rows]),
        INTERVAL: (percent, [cell.interval for cell in rows]),
        "standard deviation": (percent, [cell.sd for cell in rows]),
        "worst accuracy": (percent, [cell.worst for cell in rows]),
        "best accuracy": (percent, [cell.best for cell in rows]),
        "best constant": (percent, [cell.constant_accuracy for cell in rows]),
        "zero-shot": (percent, [cell.zero_shot_accuracy for cell in rows]),
        **{
            method: (
                percent,
                [x.methods[method].mean if method in x.methods else None for x in rows],
            )
            for method in methods_of(rows)
        },
        **{
            f"{method}, standard deviation": (
                percent,
                [x.methods[method].sd if method in x.methods else None for x in rows],
            )
            for method in methods_of(rows)
        },
        **{
            f"flip rate, {factor_name(factor)}": (
                percent,
                [cell.flip_rates.get(factor) for cell in rows],
            )
            for factor in factors_of(rows)
        },
        "collapsed conditions": (count, [cell.collapsed_conditions for cell in rows]),
        "failed conditions": (count, [cell.failed_conditions for cell in rows]),
        "taken over": (str, list(map(design, rows))),
    }
    return ReportTable("Each run's figures", columns, "The interval is the mean's, over items.")


def _pairs(comparison: Comparison) -> ReportTable:
    rows = comparison.pairs
    columns: Columns = {
        "from": (str, [pair.a for pair in rows]),
        "to": (str, [pair.b for pair in rows]),
        "differ in": (str, [", ".join(pair.differences) or "nothing recorded" for pair in rows]),
        "items": (count, [pair.items for pair in rows]),
        "change": (wording.points, [pair.delta for pair in rows]),
        INTERVAL: (wording.end_in_points, [pair.interval for pair in rows]),
        "p": (wording.p_value, [pair.p for pair in rows]),
        "Holm p": (wording.p_value, [pair.p_holm for pair in rows]),
        "conditions won": (count, [pair.wins for pair in rows]),
        "conditions lost": (count, [pair.losses for pair in rows]),
        "clear reversals": (count, [len(pair.reversals) for pair in rows]),
    }
    note = (
        "Changes are in points of mean accuracy. They hold for these runs' own conditions; other "
        "sets of examples could give others. The interval and p take each pair alone, and Holm p "
        "allows for the number of pairs."
    )
    return ReportTable("Pairs of runs on the same items", columns, note)


def _differences(comparison: Comparison, settings: Mapping[str, Settings]) -> ReportTable:
    models = {cell.name: cell.model for cell in comparison.runs}
    rows = sorted(
        {
            (key, run)
            for pair in comparison.pairs
            for kind, keys in pair.differences.items()
            # Two models have other files, of course.
            if kind != "model" or models[pair.a] == models[pair.b]
            for key in keys
            for run in (pair.a, pair.b)
        }
    )
    columns: Columns = {
        "setting": (str, [key for key, _ in rows]),
        "run": (str, [run for _, run in rows]),
        "value": (str, [_value(settings[run].get(key)) for key, run in rows]),
    }
    note = "A hash stands for files, or for the examples that are shown and their orders."
    return ReportTable("What differs within pairs, besides the model's name", columns, note)


def _value(value: object) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class JointReport:
    title: str
    subtitle: str
    comparison: Comparison
    transfers: list[Transfer]
    matrix: Matrix
    tables: dict[str, ReportTable]
    sentences: list[str]

    @classmethod
    def of(
        cls, folders: Sequence[RunFolder], runs: Sequence[Results], analyses: Sequence[Analysis]
    ) -> Self:
        plans = [run.plan for run in runs]
        settings = list(map(settings_of, runs, (folder.manifest() for folder in folders)))
        placed = places(plans, settings, [folder.path.resolve().name for folder in folders])
        names = [slot.name for slot in placed]
        comparison = Comparison(
            list(map(cell, placed, runs, analyses)), pairs(names, runs, settings)
        )
        tasks, models = [slot.task for slot in placed], [slot.model for slot in placed]
        credits = "; ".join(dict.fromkeys(filter(None, (plan.study.data.credit for plan in plans))))
        return cls(
            title=f"{_listed(tasks, 'task')} on {_listed(models, 'model')}",
            subtitle=f"{len(runs)} runs. Tests and intervals treat the items as the sample. "
            "Items in one group count as one." + (f" Data: {credits}." if credits else ""),
            comparison=comparison,
            transfers=transfers(names, runs),
            matrix=matrix(comparison),
            tables=tables(comparison, dict(zip(names, settings, strict=True))),
            sentences=list(sentences(comparison)),
        )

    @property
    def headline(self) -> str:
        pairs = self.comparison.pairs
        clear = sum(pair.p_holm < ALPHA for pair in pairs)
        if not pairs:
            return "These runs have different items, so the table only sets them side by side."
        if len(pairs) == 1:
            return f"The two runs {'clearly' if clear else 'do not clearly'} differ in accuracy."
        return f"Accuracy clearly differs in {clear:,} of {len(pairs):,} pairs of runs."

    @property
    def names(self) -> list[str]:
        return [run.name for run in self.comparison.runs]

    def export_folders(self) -> Iterator[str]:
        """One for each run, whatever characters its name has."""
        for n, name in enumerate(self.names, 1):
            yield "-".join([f"runs/{n}", *re.findall("[A-Za-z0-9]+", name)])

    def write_table(self, exports: Path) -> None:
        write_atomically(exports / "comparison.md", as_markdown(self.matrix))
        write_atomically(exports / "comparison.tex", as_latex(self.matrix))


def _listed(names: Sequence[str], noun: str) -> str:
    distinct = list(dict.fromkeys(names))
    is_short = len(distinct) <= 2 and sum(map(len, distinct)) <= 30
    return " and ".join(distinct) if is_short else counted(len(distinct), noun)

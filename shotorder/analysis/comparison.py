"""Several runs side by side: each one's cell of a table, and pairs on the same items."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from shotorder.analysis import intervals, significance
from shotorder.analysis.analyse import Analysis
from shotorder.analysis.differences import paired_difference
from shotorder.analysis.factors import main_levels, main_rows
from shotorder.analysis.likeness import Settings, common_items, differences
from shotorder.store.results import Results


@dataclass(frozen=True)
class Place:
    """What a run is called, and its row and column. No two runs share a name or a cell."""

    name: str
    task: str
    model: str


@dataclass(frozen=True)
class Cell:
    """Over a run's few-shot conditions, or over all of them if it has no examples."""

    name: str
    task: str
    model: str
    plan_sha256: str
    items: int
    conditions: int
    few_shot: bool
    # How many levels each factor has, for those that have several.
    levels: dict[str, int]
    mean: float
    interval: list[float]
    worst: float
    best: float
    accuracies: list[float]
    collapsed_conditions: int
    flip_rates: dict[str, float]
    flip_rate_intervals: dict[str, list[float]]
    # Left out of every figure, for too many answers that couldn't be read.
    failed_conditions: int = 0


@dataclass(frozen=True)
class Pair:
    """The change in mean accuracy from run `a` to run `b`, on the items that both answered."""

    a: str
    b: str
    differences: dict[str, list[str]]
    items: int
    delta: float
    interval: list[float]
    p: float
    p_holm: float


@dataclass(frozen=True)
class Comparison:
    """`comparison` in `analysis.json`."""

    runs: list[Cell]
    pairs: list[Pair]


def cell(place: Place, results: Results, analysis: Analysis) -> Cell:
    rows = main_rows(results)
    outcomes = [analysis.conditions[results.plan.conditions[row].name] for row in rows]
    accuracies = [each.accuracy for each in outcomes]
    levels = {x: len(main_levels(results, x) - {None}) for x in results.plan.factors}
    varied = {factor: count for factor, count in levels.items() if count > 1}
    effects = {x: each for x, each in analysis.factor_effects.items() if x in varied}
    per_item = results.correct[rows].mean(0)
    return Cell(
        name=place.name,
        task=place.task,
        model=place.model,
        plan_sha256=analysis.plan_sha256,
        items=len(results.items),
        conditions=len(rows),
        few_shot=bool(results.groups),
        levels=varied,
        mean=float(per_item.mean()),
        interval=outcomes[0].interval if len(rows) == 1 else intervals.bounded_mean(per_item, 0, 1),
        worst=min(accuracies),
        best=max(accuracies),
        accuracies=accuracies,
        collapsed_conditions=sum(each.collapsed for each in outcomes),
        flip_rates={x: effects[x].flip_rate for x in varied if x in effects},
        flip_rate_intervals={x: effects[x].flip_rate_interval for x in varied if x in effects},
        failed_conditions=len(results.failed_conditions),
    )


def _rows_without(results: Results, names: frozenset[str]) -> list[int]:
    return [row for row in main_rows(results) if results.plan.conditions[row].name not in names]


def pairs(
    names: Sequence[str], runs: Sequence[Results], settings: Sequence[Settings]
) -> list[Pair]:
    """Every two runs on the same items, by each item's mean over each run's own conditions.

    Holm's correction is over all the pairs that are returned.
    """
    found = []
    for a, b in combinations(range(len(runs)), 2):
        # Otherwise a run that fails on the hard conditions would look the better one.
        failed = runs[a].failed_conditions | runs[b].failed_conditions
        first, second = (runs[n].correct[_rows_without(runs[n], failed)] for n in (a, b))
        if len(first) and len(second) and (columns := common_items(runs[a], runs[b])):
            changes = second.mean(0)[columns[1]] - first.mean(0)[columns[0]]
            found.append((a, b, len(changes), paired_difference(changes)))
    adjusted = significance.holm([change.p for *_, change in found])
    return [
        Pair(
            a=names[a],
            b=names[b],
            differences=differences(settings[a], settings[b]),
            items=items,
            delta=change.delta,
            interval=change.interval,
            p=change.p,
            p_holm=float(p_holm),
        )
        for (a, b, items, change), p_holm in zip(found, adjusted, strict=True)
    ]

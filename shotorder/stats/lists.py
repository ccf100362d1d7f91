"""The position curve of a moved entry, and how far the entries that answers name agree."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from shotorder.stats import inference
from shotorder.stats.factors import flip_shares, main_rows, matched_rows
from shotorder.stats.inference import Difference
from shotorder.stats.places import gains_of, is_new, places_of, with_movable_items
from shotorder.store.results import Results
from shotorder.store.table import MISSING, Array


@dataclass(frozen=True)
class CurvePoint:
    position: int
    accuracy: float
    interval: list[float]
    # From the first position, paired by item. That position itself has none.
    change: Difference | None


@dataclass(frozen=True)
class PositionCurve:
    """Accuracy by the position of the moved entry, as a mean over the other factors."""

    items: int
    points: list[CurvePoint]
    cochran_q: float


def position_curves(results: Results) -> dict[str, PositionCurve]:
    curves, conditions, main = {}, results.plan.conditions, set(main_rows(results))
    for factor in {name for condition in conditions for name in condition.moves or {}}:
        by_position: dict[int, list[int]] = {}
        matched = [row for rows in matched_rows(results.plan, factor) for row in rows]
        for row in [row for row in matched if row in main] or matched:
            if move := (conditions[row].moves or {}).get(factor):
                by_position.setdefault(move.position, []).append(row)
        moved = with_movable_items(results, factor)
        moved = moved.with_items(np.flatnonzero(moved.labelled).tolist())
        if len(by_position) > 1 and moved.items:
            curves[factor] = _curve(moved, dict(sorted(by_position.items())))
    return dict(sorted(curves.items()))


def _curve(results: Results, by_position: dict[int, list[int]]) -> PositionCurve:
    units = results.units
    per_item = np.array([results.credit[rows].mean(0) for rows in by_position.values()])
    changes = np.round(units.changes(per_item[1:] - per_item[0]), 12)
    differences = [None, *map(inference.paired_difference, changes)]
    points = [
        CurvePoint(position, float(x.mean()), inference.share_interval(units.levels(x)), change)
        for position, x, change in zip(by_position, per_item, differences, strict=True)
    ]
    return PositionCurve(len(results.items), points, inference.cochran_q(units.changes(per_item)))


def first_entries(results: Results) -> Array:
    """(condition, item): the first entry that the answer names, or MISSING."""
    first = np.vectorize(lambda named: named[0] if named else MISSING, otypes=[int])
    return np.asarray(first(results.table.entries))


@dataclass(frozen=True)
class EntryAgreement:
    """Between two orders of the list whose entries the answers name."""

    # Of tools: the flip rate of their names alone, whatever the arguments.
    name_flip_rate: float | None = None
    # Of rankings: the mean over items, on the entries that both rankings have.
    kendall_tau: float | None = None


def entry_agreements(results: Results) -> dict[str, EntryAgreement]:
    by_factor = {}
    for factor in results.plan.study.varied_lists:
        moved, groups = with_movable_items(results, factor), matched_rows(results.plan, factor)
        if not (groups and gains_of(moved, factor) and moved.table.entries is not None):
            continue
        blocks = [(moved.table.entries[x], is_new(places_of(moved, factor, x))) for x in groups]
        if results.plan.study.asks_for_ranking:
            by_factor[factor] = EntryAgreement(kendall_tau=_mean_tau(blocks))
            continue
        if not any(moved.table.entries.flat):
            continue
        numbers: dict[frozenset[int], int] = {}
        number = np.vectorize(
            lambda named, known=numbers: known.setdefault(frozenset(named), len(known))
        )
        shares = flip_shares(
            np.where(new, number(named), MISSING)[:, None] for named, new in blocks
        )
        by_factor[factor] = EntryAgreement(name_flip_rate=_known_mean(shares))
    return by_factor


def _known_mean(values: Array) -> float | None:
    return float(np.nanmean(values)) if np.isfinite(values).any() else None


def _mean_tau(blocks: list[tuple[Array, Array]]) -> float | None:
    by_item = []
    for item in range(blocks[0][0].shape[1]):
        rankings = (named[new[:, item], item] for named, new in blocks)
        taus = [kendall_tau(*pair) for group in rankings for pair in combinations(group, 2)]
        by_item.append(_known_mean(np.array(taus)))
    return _known_mean(np.array(by_item, float))


def kendall_tau(first: tuple[int, ...], second: tuple[int, ...]) -> float:
    """Compare two rankings on their common entries. It takes two of those, or the result is NaN."""
    rank_of = {entry: rank for rank, entry in enumerate(second)}
    ranks = np.array([rank_of[entry] for entry in first if entry in rank_of])
    if len(ranks) < 2:
        return np.nan
    return float(np.triu(np.sign(ranks - ranks[:, None])).sum() * 2 / len(ranks) / (len(ranks) - 1))

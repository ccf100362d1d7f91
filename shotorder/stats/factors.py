"""Group a plan's conditions by their factors, and compare the levels of one factor."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import comb

import numpy as np
from numpy.random import Generator

from shotorder.plan.factors import FACTORS, ListFactor, kind_of
from shotorder.stats import inference
from shotorder.stats.effects import draws_for
from shotorder.stats.inference import paired_difference
from shotorder.stats.places import with_movable_items
from shotorder.store.formats import Condition, Level, Plan
from shotorder.store.results import Results
from shotorder.store.table import MISSING, Array

# Only for the factors whose own name wouldn't read well.
_FACTORS = {
    "shots": "shot count",
    "order": "example order",
    "set": "example set",
    "choices": "label words",
    "swap": "response order",
}
_LISTS = {"order": "examples", "option_order": "options", "swap": "two responses"}


def factor_name(factor: str) -> str:
    return _FACTORS.get(factor, factor.replace("_", " "))


def entries_of(factor: str) -> str:
    """Name the list that a factor orders."""
    return _LISTS.get(factor) or factor_name(factor).removesuffix(" order")


def is_one_at_a_time(plan: Plan) -> bool:
    """Then a mean over all of a level's conditions would mix in the other factors' effects."""
    return plan.study.vary is not None and plan.study.vary.cross == "one-at-a-time"


def other_levels(plan: Plan, condition: Condition, *factors: str) -> tuple[object, ...]:
    return tuple(condition.levels.get(name) for name in plan.factors if name not in factors)


def matched_rows(plan: Plan, factor: str) -> list[list[int]]:
    """Groups of two or more conditions, as rows, within which only `factor` varies.

    Zero-shot has no set and no order, so it is never in a group with a few-shot condition.
    """
    kind = kind_of(factor)
    groups = defaultdict(list)
    for row, condition in enumerate(plan.conditions):
        is_comparable = not condition.shots or kind.can_contrast(condition.levels)
        if factor in condition.levels and is_comparable:
            groups[other_levels(plan, condition, factor)].append(row)
    return [rows for rows in groups.values() if len(rows) > 1]


def varied_lists(plan: Plan) -> list[str]:
    """Name the factors that order a list, where some prompt has two orders of it."""
    lists = (name for name in plan.factors if issubclass(kind_of(name), ListFactor))
    return [name for name in lists if matched_rows(plan, name)]


def like_for_like(plan: Plan) -> tuple[list[int], list[int]]:
    """The zero-shot rows and the few-shot rows that ask in a way that the other kind has too."""
    arranging = [factor.name for factor in FACTORS if factor.arranges_examples]
    by_prompt: dict[object, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for row, condition in enumerate(plan.conditions):
        by_prompt[other_levels(plan, condition, *arranging)][condition.group is not None].append(
            row
        )
    pairs = [pair for pair in by_prompt.values() if all(pair)]
    return [x for zero, _ in pairs for x in zero], [x for _, few in pairs for x in few]


@dataclass(frozen=True)
class LevelMean:
    level: Level
    conditions: int
    accuracy: float
    interval: list[float]
    # Against the first level, which itself has none of these.
    delta: float | None = None
    delta_interval: list[float] | None = None
    p: float | None = None
    p_holm: float | None = None
    # `delta_interval` and `p` come from two procedures. A report shows these, which come from one.
    paired_interval: list[float] | None = None
    paired_p: float | None = None
    paired_p_holm: float | None = None


@dataclass(frozen=True)
class LevelGap:
    """The most and the least accurate level. `p` allows for their being picked from all pairs."""

    highest: Level
    highest_accuracy: float
    lowest: Level
    lowest_accuracy: float
    p: float


def fixed_factors(plan: Plan) -> list[str]:
    """Those whose levels are never pooled: all but set and order, which are samples."""
    return [name for name in plan.factors if name not in ("set", "order")]


def prompt_factors(plan: Plan) -> list[str]:
    """Those whose level can't be told from the list of examples that a condition shows."""
    return [name for name in fixed_factors(plan) if name != "shots"]


def main_groups(results: Results) -> dict[str, list[int]]:
    """The rows of each set. In a study with no examples, each condition is its own group."""
    return results.groups or {
        condition.name: [row] for row, condition in enumerate(results.plan.conditions)
    }


def main_rows(results: Results) -> list[int]:
    """The few-shot conditions, or all of them in a study with no examples."""
    return [row for rows in main_groups(results).values() for row in rows]


def main_levels(results: Results, factor: str) -> set[Level | None]:
    return {results.plan.conditions[row].levels.get(factor) for row in main_rows(results)}


def _level_rows(plan: Plan, factor: str) -> dict[Level, list[int]]:
    """Each level's conditions. One at a time, only those in which all else is the same."""
    rows, kept = defaultdict(list), set(range(len(plan.conditions)))
    if is_one_at_a_time(plan):
        kept = {row for group in matched_rows(plan, factor) for row in group}
        if factor == "shots":
            zero_shot, few_shot = like_for_like(plan)
            kept = {*zero_shot, *(kept or few_shot)}
    for row, condition in enumerate(plan.conditions):
        if factor in condition.levels and row in kept:
            rows[condition.levels[factor]].append(row)
    return rows


def level_gap(results: Results, factor: str) -> LevelGap | None:
    """Among the main conditions' levels, each averaged over the other factors."""
    results = with_movable_items(results, factor)
    main, rows = main_levels(results, factor), _level_rows(results.plan, factor)
    correct = results.units.where(results.labelled).changes(results.credit[:, results.labelled])
    per_item = {
        level: correct[of_level].mean(0) for level, of_level in rows.items() if level in main
    }
    if len(per_item) < 2:
        return None
    means = {level: float(values.mean()) for level, values in per_item.items()}
    low, *_, high = sorted(means, key=means.__getitem__)
    p = paired_difference(np.round(per_item[high] - per_item[low], 12)).p * comb(len(means), 2)
    return LevelGap(high, means[high], low, means[low], min(p, 1))


def level_means(results: Results, factor: str, rng: Generator) -> list[LevelMean]:
    """Each level's mean over the other factors, paired by item with the first level's."""
    rows, results = _level_rows(results.plan, factor), with_movable_items(results, factor)
    if len(rows) < 2 or not results.items:
        return []
    levels = sorted(rows) if all(isinstance(level, int) for level in rows) else list(rows)
    if len(levels) > 2:
        # The baseline's own level goes last, so that the question is whether more shots help.
        main = main_levels(results, factor)
        levels.sort(key=lambda level: level not in main)
    level_means, per_item = [], [results.credit[rows[level]].mean(0) for level in levels]
    for level, values in zip(levels, per_item, strict=True):
        interval = inference.bounded_mean(results.units.levels(values), 0, 1)
        if len(rows[level]) == 1:
            interval = inference.share_interval(results.units.levels(values))
        level_means.append(LevelMean(level, len(rows[level]), float(values.mean()), interval))
    changes = [results.units.changes(values - per_item[0]) for values in per_item[1:]]
    p = [inference.sign_flip(change[None], draws_for(results), rng).p for change in changes]
    paired = list(map(paired_difference, changes))
    p_holm, paired_p_holm = (
        inference.holm(p),
        inference.holm([difference.p for difference in paired]),
    )
    for n, change in enumerate(changes):
        level_means[n + 1] = replace(
            level_means[n + 1],
            delta=paired[n].delta,
            delta_interval=inference.bounded_mean(change, -1, 1),
            p=p[n],
            p_holm=float(p_holm[n]),
            paired_interval=paired[n].interval,
            paired_p=paired[n].p,
            paired_p_holm=float(paired_p_holm[n]),
        )
    return level_means


def _pair_counts(answers: Array) -> tuple[Array, Array]:
    """Count the first axis's pairs that differ, and all its pairs. MISSING is in no pair."""
    ordered = np.sort(answers, 0)
    position = np.arange(len(ordered)).reshape(-1, *[1] * (ordered.ndim - 1))
    starts_run = np.ones(ordered.shape, bool)
    starts_run[1:] = ordered[1:] != ordered[:-1]
    earlier_equals = position - np.maximum.accumulate(position * starts_run, 0)
    is_given = ordered != MISSING
    pairs = is_given.sum(0) * (is_given.sum(0) - 1) // 2
    return pairs - np.sum(earlier_equals * is_given, 0), pairs


def _pair_distances(answers: Array, distances: Array) -> Array:
    """Add up the distances of the first axis's pairs. `answers` ends in the axis of the items."""
    sums = np.zeros(answers.shape[1:])
    for cell in np.ndindex(sums.shape):
        given, matrix = answers[:, *cell], distances[cell[-1]]
        counts = np.bincount(given[given != MISSING], minlength=len(matrix))
        sums[cell] = counts @ matrix @ counts / 2
    return sums


def flip_shares(blocks: Iterable[Array], distances: Array | None = None) -> Array:
    """From blocks of (level, group, item) answers to each item's share of differing pairs.

    Pairs lie within one group. An item that has no pair gets NaN. With a table's `distances`, a
    pair differs by its distance.
    """
    counts = []
    for block in blocks:
        differing, pairs = _pair_counts(block)
        differing = differing if distances is None else _pair_distances(block, distances)
        counts.append((differing.sum(0), pairs.sum(0)))
    differing, pairs = np.sum(counts, 0)
    with np.errstate(invalid="ignore"):
        return np.asarray(differing / pairs)

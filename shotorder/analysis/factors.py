"""Group a plan's conditions by their factors, and compare the levels of one factor."""

from collections import defaultdict
from dataclasses import dataclass, replace
from math import comb

from numpy.random import Generator

from shotorder.analysis import intervals, significance
from shotorder.analysis.differences import paired_difference
from shotorder.analysis.effects import draws_for
from shotorder.analysis.matching import is_one_at_a_time, like_for_like, matched_rows
from shotorder.store.formats import Level, Plan
from shotorder.store.results import Results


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
    return results.groups or {x.name: [row] for row, x in enumerate(results.plan.conditions)}


def main_rows(results: Results) -> list[int]:
    """The few-shot conditions, or all of them in a study with no examples."""
    return [row for rows in main_groups(results).values() for row in rows]


def main_levels(results: Results, factor: str) -> set[Level | None]:
    return {results.plan.conditions[row].levels.get(factor) for row in main_rows(results)}


def level_rows(plan: Plan, factor: str) -> dict[Level, list[int]]:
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
    main, rows = main_levels(results, factor), level_rows(results.plan, factor)
    correct = results.correct[:, results.labelled]
    per_item = {level: correct[own].mean(0) for level, own in rows.items() if level in main}
    if len(per_item) < 2:
        return None
    means = {level: float(each.mean()) for level, each in per_item.items()}
    low, *_, high = sorted(means, key=means.__getitem__)
    p = paired_difference(per_item[high] - per_item[low]).p * comb(len(means), 2)
    return LevelGap(high, means[high], low, means[low], min(p, 1))


def level_means(results: Results, factor: str, rng: Generator) -> list[LevelMean]:
    """Each level's mean over the other factors, paired by item with the first level's."""
    rows = level_rows(results.plan, factor)
    if len(rows) < 2:
        return []
    levels = sorted(rows) if all(isinstance(level, int) for level in rows) else list(rows)
    if len(levels) > 2:
        # The baseline's own level goes last, so that the question is whether more shots help.
        main = main_levels(results, factor)
        levels.sort(key=lambda level: level not in main)
    found, per_item = [], [results.correct[rows[level]].mean(0) for level in levels]
    for level, own in zip(levels, per_item, strict=True):
        interval = intervals.bounded_mean(own, 0, 1)
        if len(rows[level]) == 1:
            interval = intervals.wilson(own.sum(), len(own)).tolist()
        found.append(LevelMean(level, len(rows[level]), float(own.mean()), interval))
    changes = [own - per_item[0] for own in per_item[1:]]
    p = [significance.sign_flip(change[None], draws_for(results), rng).p for change in changes]
    paired = list(map(paired_difference, changes))
    p_holm, paired_p_holm = significance.holm(p), significance.holm([each.p for each in paired])
    for n, change in enumerate(changes):
        found[n + 1] = replace(
            found[n + 1],
            delta=paired[n].delta,
            delta_interval=intervals.bounded_mean(change, -1, 1),
            p=p[n],
            p_holm=float(p_holm[n]),
            paired_interval=paired[n].interval,
            paired_p=paired[n].p,
            paired_p_holm=float(paired_p_holm[n]),
        )
    return found

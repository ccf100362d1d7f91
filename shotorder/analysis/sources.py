"""Where differences come from: variance components, slots and the examples' label patterns."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from shotorder.analysis import intervals, slots
from shotorder.analysis.document import INLINE
from shotorder.analysis.factors import fixed_factors, prompt_factors
from shotorder.analysis.matching import is_one_at_a_time
from shotorder.analysis.variance import Component, components
from shotorder.store.formats import Level
from shotorder.store.results import Results

# By factor. None where the conditions have no level of it.
Levels = dict[str, Level | None]


@dataclass(frozen=True)
class Stratum:
    levels: Levels = field(metadata=INLINE)
    sets: int
    orders: int
    total: float
    components: dict[str, Component]
    sd_across_orders: float | None
    sd_across_sets: float | None


@dataclass(frozen=True)
class SlotEffects:
    # By set, then by choice, with an entry for each slot.
    slot_pull: dict[str, dict[str, list[float | None]]]
    slot_intervals: dict[str, dict[str, list[list[float] | None]]]
    # By set, whether its orders separate the slots: "yes", "partly" or "no".
    slots_located: dict[str, str]


@dataclass(frozen=True)
class LabelPattern:
    pattern: list[int]
    levels: Levels = field(metadata=INLINE)
    conditions: int
    accuracy: float
    predicted_shares: list[float]


def variance(results: Results) -> list[Stratum]:
    """One entry for each combination of the fixed factors' levels. It takes crossed factors."""
    if is_one_at_a_time(results.plan):
        return []
    factors, strata, found = fixed_factors(results.plan), defaultdict(list), []
    for rows in results.groups.values():
        first = results.plan.conditions[rows[0]]
        strata[tuple(map(first.levels.get, factors)), len(rows)].append(rows)
    for (levels, orders), sets in strata.items():
        correct = results.correct[np.array(sets)].astype(float)
        parts, accuracy = components(correct), correct.mean(2)
        if len(parts) < 2:
            continue
        stratum = Stratum(
            levels=dict(zip(factors, levels, strict=True)),
            sets=len(sets),
            orders=orders,
            total=sum(each.variance for each in parts.values()),
            components=parts,
            sd_across_orders=float(accuracy.std(1, ddof=1).mean()) if orders > 1 else None,
            sd_across_sets=float(accuracy.std(0, ddof=1).mean()) if len(sets) > 1 else None,
        )
        found.append(stratum)
    return found


def slot_pull(results: Results) -> SlotEffects:
    found = SlotEffects({}, {}, {})
    for name, rows in results.reordered.items():
        labels = np.array([results.plan.conditions[row].labels or [] for row in rows])
        pulls, ranges, ranks = {}, {}, []
        for choice in np.unique(labels):
            stands, answer = labels == choice, (results.plan.choices or [])[choice]
            per_item = slots.pull_per_item(slots.log_odds(results.scores[rows], choice), stands)
            means, has_several = per_item.mean(1), len(results.items) > 1
            pulls[answer] = [None if np.isnan(each) else float(each) for each in means]
            ends = intervals.student(per_item).tolist() if has_several else [None] * len(means)
            ranges[answer] = [None if np.isnan(m) else e for m, e in zip(means, ends, strict=True)]
            ranks.append(slots.separable_directions(stands))
        if not ranks:
            continue
        found.slot_pull[name], found.slot_intervals[name] = pulls, ranges
        if min(ranks) >= labels.shape[1] - 1:
            found.slots_located[name] = "yes"
        else:
            found.slots_located[name] = "partly" if max(ranks) > 1 else "no"
    return found


def label_bias(results: Results) -> list[LabelPattern]:
    """One entry for each sequence of example labels, at each level of the prompt's factors."""
    factors, patterns, found = prompt_factors(results.plan), defaultdict(list), []
    for row, condition in enumerate(results.plan.conditions):
        if condition.labels:
            patterns[tuple(map(condition.levels.get, factors)), tuple(condition.labels)].append(row)
    for levels, pattern in sorted(patterns, key=lambda key: (list(map(str, key[0])), key[1])):
        rows = patterns[levels, pattern]
        counts = np.bincount(results.predictions[rows].ravel(), minlength=results.scores.shape[2])
        entry = LabelPattern(
            pattern=list(pattern),
            levels=dict(zip(factors, levels, strict=True)),
            conditions=len(rows),
            accuracy=float(results.correct[rows].mean()),
            predicted_shares=(counts / counts.sum()).tolist(),
        )
        found.append(entry)
    return found

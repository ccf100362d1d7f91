"""Where differences come from: variance components, slots and the examples' label patterns."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtri

from shotorder.stats import inference, slots
from shotorder.stats.document import INLINE
from shotorder.stats.factors import fixed_factors, is_one_at_a_time, prompt_factors
from shotorder.stats.inference import ALPHA
from shotorder.store.formats import Level
from shotorder.store.results import Results
from shotorder.store.table import Array

# An outcome of 0 or 1 can't vary more, though an estimate from few sets or items can.
MOST_VARIANCE = 0.25
# By factor. None where the conditions have no level of it.
Levels = dict[str, Level | None]


@dataclass(frozen=True)
class Component:
    variance: float
    interval: tuple[float, float]
    # Of all components' sum, unless that is zero.
    share: float | None


@dataclass(frozen=True)
class _MeanSquare:
    value: float
    freedom: float

    def margins(self) -> tuple[float, float]:
        """The distances down and up to the ends of its chi-square interval."""
        low, high = self.freedom / chdtri(self.freedom, [ALPHA / 2, 1 - ALPHA / 2])
        return self.value * (1 - low), self.value * (high - 1)


def components(values: Array) -> dict[str, Component]:
    """`values` has the axes (set, order, item). What the design can't estimate is left out.

    These are the ANOVA estimates. With one order, `set` includes order; with one set, `item`
    includes the set-by-item interaction.
    """
    sets, orders, items = values.shape
    if items < 2:
        return {}
    by_order = values - values.mean(1, keepdims=True)
    by_set = values.mean(1) - values.mean((0, 1))
    by_item = values.mean((0, 1)) - values.mean()
    item_terms = (values.mean(1) - values.mean((1, 2))[:, None]) * by_item
    item = _over_items(sets * orders * by_item**2, items - 1, 2 * sets * orders * item_terms)
    residual = order = crossed = between = _MeanSquare(0, 1)
    if orders > 1:
        freedom = sets * (orders - 1)
        order = _MeanSquare(items * float(np.sum(by_order.mean(2) ** 2)) / freedom, freedom)
        residual = _interaction(by_order.reshape(-1, items), freedom)
    if sets > 1:
        between = _MeanSquare(orders * items * float(by_set.mean(1).var(ddof=1)), sets - 1)
        crossed = _interaction(by_set * np.sqrt(orders), sets - 1)
    parts = {"item": _combined([item], [crossed if sets > 1 else residual], sets * orders)}
    if sets > 1:
        parts["set"] = _combined([between, residual], [order, crossed], orders * items)
        parts["set_by_item"] = _combined([crossed], [residual], orders)
    if orders > 1:
        parts["order"] = _combined([order], [residual], items)
        parts["order_by_item"] = _combined([residual], [], 1)
    total = sum(variance for variance, _ in parts.values())
    return {
        name: Component(variance, interval, variance / total if total else None)
        for name, (variance, interval) in parts.items()
    }


def _interaction(rows: Array, freedom: int) -> _MeanSquare:
    squares = (rows - rows.mean(1, keepdims=True)) ** 2 * len(rows) / freedom
    return _over_items(squares.mean(0), freedom * (rows.shape[1] - 1), squares)


def _over_items(per_item: Array, freedom: int, per_cell: Array) -> _MeanSquare:
    """Right-or-wrong data aren't normal, so the degrees of freedom are cut to fit their scatter."""
    value = float(per_item.sum()) / (len(per_item) - 1)
    scatter = float(per_item.var(ddof=1)) / len(per_item)
    if len(per_cell) > 1:
        scatter += float(per_cell.mean(1).var(ddof=1)) / len(per_cell)
    return _MeanSquare(value, max(1, min(freedom, 2 * value**2 / scatter)) if scatter else freedom)


def _combined(
    added: list[_MeanSquare], taken: list[_MeanSquare], divisor: int
) -> tuple[float, tuple[float, float]]:
    """A variance and its interval. Margins add in quadrature (variance estimates recovery)."""
    value = sum(mean_square.value for mean_square in added) - sum(
        mean_square.value for mean_square in taken
    )
    margins = [mean_square.margins() for mean_square in added] + [
        mean_square.margins()[::-1] for mean_square in taken
    ]
    down, up = np.sqrt(np.sum(np.square(margins), 0))
    # A negative estimate means none was seen, and mustn't pull the upper end down with it.
    estimates = np.array([value, value - down, max(0, value) + up]) / divisor
    variance, low, high = np.clip(estimates, 0, MOST_VARIANCE).tolist()
    return variance, (low, high)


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
    factors, strata, stratums = fixed_factors(results.plan), defaultdict(list), []
    for rows in results.groups.values():
        first = results.plan.conditions[rows[0]]
        strata[tuple(map(first.levels.get, factors)), len(rows)].append(rows)
    for (levels, orders), sets in strata.items():
        credit = results.credit[np.array(sets)]
        parts, accuracy = components(results.units.levels(credit)), credit.mean(2)
        if len(parts) < 2:
            continue
        stratum = Stratum(
            levels=dict(zip(factors, levels, strict=True)),
            sets=len(sets),
            orders=orders,
            total=sum(component.variance for component in parts.values()),
            components=parts,
            sd_across_orders=float(accuracy.std(1, ddof=1).mean()) if orders > 1 else None,
            sd_across_sets=float(accuracy.std(0, ddof=1).mean()) if len(sets) > 1 else None,
        )
        stratums.append(stratum)
    return stratums


def slot_pull(results: Results) -> SlotEffects:
    slot_effects = SlotEffects({}, {}, {})
    for name, rows in results.reordered.items():
        labels = np.array([results.plan.conditions[row].labels or [] for row in rows])
        pulls, ranges, ranks = {}, {}, []
        for choice in np.unique(labels):
            stands, answer = labels == choice, (results.plan.choices or [])[choice]
            odds = results.units.changes(slots.log_odds(results.scores[rows], choice))
            per_item = slots.pull_per_item(odds, stands)
            means, has_several = per_item.mean(1), per_item.shape[1] > 1
            pulls[answer] = [None if np.isnan(mean) else float(mean) for mean in means]
            ends = inference.student(per_item).tolist() if has_several else [None] * len(means)
            ranges[answer] = [None if np.isnan(m) else e for m, e in zip(means, ends, strict=True)]
            ranks.append(slots.separable_directions(stands))
        if not ranks:
            continue
        slot_effects.slot_pull[name], slot_effects.slot_intervals[name] = pulls, ranges
        if min(ranks) >= labels.shape[1] - 1:
            slot_effects.slots_located[name] = "yes"
        else:
            slot_effects.slots_located[name] = "partly" if max(ranks) > 1 else "no"
    return slot_effects


def label_bias(results: Results) -> list[LabelPattern]:
    """One entry for each sequence of example labels, at each level of the prompt's factors."""
    factors, patterns, label_patterns = prompt_factors(results.plan), defaultdict(list), []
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
            accuracy=float(results.credit[rows].mean()),
            predicted_shares=(counts / counts.sum()).tolist(),
        )
        label_patterns.append(entry)
    return label_patterns

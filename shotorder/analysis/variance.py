"""Split the variance of being right into set, order within set, item and their interactions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from shotorder.analysis.intervals import ALPHA, Array

# An outcome of 0 or 1 can't vary more, though an estimate from few sets or items can.
MOST_VARIANCE = 0.25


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
    found = {"item": _combined([item], [crossed if sets > 1 else residual], sets * orders)}
    if sets > 1:
        found["set"] = _combined([between, residual], [order, crossed], orders * items)
        found["set_by_item"] = _combined([crossed], [residual], orders)
    if orders > 1:
        found["order"] = _combined([order], [residual], items)
        found["order_by_item"] = _combined([residual], [], 1)
    total = sum(variance for variance, _ in found.values())
    return {
        name: Component(variance, interval, variance / total if total else None)
        for name, (variance, interval) in found.items()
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
    value = sum(each.value for each in added) - sum(each.value for each in taken)
    margins = [each.margins() for each in added] + [each.margins()[::-1] for each in taken]
    down, up = np.sqrt(np.sum(np.square(margins), 0))
    # A negative estimate means none was seen, and mustn't pull the upper end down with it.
    estimates = np.array([value, value - down, max(0, value) + up]) / divisor
    variance, low, high = np.clip(estimates, 0, MOST_VARIANCE).tolist()
    return variance, (low, high)

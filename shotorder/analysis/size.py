"""How many items and orders a study needs."""

from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np

from shotorder.analysis.effects import SMALL_DIFFERENCE
from shotorder.analysis.factor_effects import FactorEffect
from shotorder.analysis.intervals import Z
from shotorder.analysis.matching import matched_rows
from shotorder.analysis.significance import DETECTABLE
from shotorder.store.results import Results

# Before a run: the share of items that is taken to change between right and wrong.
CHANGING = 0.2
# The margin, as a share of itself, to which a spread is to be known.
_MARGIN = 0.25


@dataclass(frozen=True)
class StudySize:
    """What this run, taken as a pilot, says that a study needs."""

    # To show a 5-point difference between two levels of `factor`.
    factor: str
    items: int
    # To know the standard deviation across orders to within a quarter, on those items or this
    # run's, whichever are more. Where this run shows no spread, it is the least that can do.
    orders: int | None = None
    shows_spread: bool | None = None


def smallest_difference(items: int) -> float:
    """In accuracy between two conditions, that a paired test at 5% shows with 80% power."""
    return DETECTABLE * sqrt(CHANGING / items)


def orders_needed(noise_ratio: float) -> int:
    """`noise_ratio` is the items' noise in one order's accuracy over the orders' true variance.

    A standard deviation from m normal values has a relative error of 1 / sqrt(2 (m - 1)).
    """
    return 1 + ceil((Z * (1 + noise_ratio) / _MARGIN) ** 2 / 2)


def study_size(results: Results, effects: dict[str, FactorEffect]) -> StudySize | None:
    """For order, or else for the factor that flips most. None with nothing to compare."""
    factor = "order" if "order" in effects else next(iter(effects), None)
    if factor is None or len(results.items) < 2:
        return None
    groups = [results.correct[rows] for rows in matched_rows(results.plan, factor)]
    squares = sum(np.sum(np.var(each - each.mean(0), 1, ddof=1)) for each in groups)
    residual = float(squares) / sum(len(each) - 1 for each in groups)
    # A difference can't be had without as many items that change.
    variance = max(2 * residual, SMALL_DIFFERENCE * (1 - SMALL_DIFFERENCE))
    items = ceil(DETECTABLE**2 * variance / SMALL_DIFFERENCE**2)
    if factor != "order":
        return StudySize(factor, items)
    sd = effects[factor].accuracy_sd
    ratio = residual / max(items, len(results.items)) / sd**2 if sd else 0
    return StudySize(factor, items, orders_needed(ratio), bool(sd))

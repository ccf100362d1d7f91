"""A paired difference, whose interval excludes zero exactly when p is under 0.05."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from shotorder.analysis import intervals, significance
from shotorder.analysis.intervals import Array
from shotorder.analysis.regression import mean_test


@dataclass(frozen=True)
class Difference:
    delta: float
    interval: list[float]
    p: float


def paired_difference(changes: Array) -> Difference:
    """From each item's change in accuracy, which lies between -1 and 1.

    Whole gains and losses get a contrast's exact test, so that the two can't disagree. Means over
    several conditions get the t test that belongs to `bounded_mean`.
    """
    delta = float(changes.mean())
    if np.all(changes == np.round(changes)):
        gains, losses = np.sum(changes > 0), np.sum(changes < 0)
        interval = intervals.exact_paired(gains, losses, len(changes))
        return Difference(delta, interval.tolist(), float(significance.mcnemar(gains, losses)))
    padded = np.append(changes, [-1, 1])
    t = padded.mean() / padded.std(ddof=1) * np.sqrt(len(padded))
    p = 2 * stdtr(len(padded) - 1, -abs(t))
    return Difference(delta, intervals.bounded_mean(changes, -1, 1), float(p))


def mean_difference(changes: Array) -> Difference:
    """The paired t test, from two or more items' changes in a value that has no bounds."""
    test = mean_test(changes)
    return Difference(float(test.value), intervals.student(changes).tolist(), float(test.p))

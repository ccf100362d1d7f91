"""Intervals at 95% and tests, in which each value is one unit."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.special import bdtr, betaincinv, ndtri, stdtr, stdtrit

from shotorder.store.table import ITEMS, Array, Units

ALPHA = 0.05
Z = float(ndtri(1 - ALPHA / 2))
_BISECTIONS = 45
POWER = 0.8
# The standard errors of a difference that a test at 5% shows with that power.
DETECTABLE = Z + float(ndtri(POWER))
_EXACT_ITEMS, _CHUNK_CELLS = 13, 4_000_000
_TINY = 1e-9


def wilson(correct: ArrayLike, n: int) -> Array:
    """Return Wilson's interval for a share. Every interval's last axis is (low, high)."""
    hits = np.asarray(correct, float)
    centre = (hits + Z**2 / 2) / (n + Z**2)
    half = Z * np.sqrt(hits * (n - hits) / n + Z**2 / 4) / (n + Z**2)
    return np.asarray(np.clip(np.stack([centre - half, centre + half], -1), 0, 1))


def tango_score(gains: Array, losses: Array, n: int, delta: Array) -> Array:
    """Tango's z for the hypothesis that the true difference in accuracy is `delta`."""
    linear = -gains - losses + (2 * n - gains + losses) * delta
    root = np.sqrt(np.maximum(linear**2 + 8 * n * losses * delta * (1 - delta), 0))
    loss_rate = (root - linear) / (4 * n)
    variance = np.maximum(n * (2 * loss_rate + delta * (1 - delta)), 1e-300)
    return np.asarray((gains - losses - n * delta) / np.sqrt(variance))


def tango(gains: ArrayLike, losses: ArrayLike, n: int) -> Array:
    """Return every paired difference in accuracy that Tango's score test accepts."""
    up, down = np.asarray(gains, float)[..., None], np.asarray(losses, float)[..., None]
    inside, outside = np.broadcast_arrays((up - down) / n, [-1.0, 1.0])
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        accepted = np.abs(tango_score(up, down, n, middle)) <= Z
        inside, outside = np.where(accepted, middle, inside), np.where(accepted, outside, middle)
    return outside


def exact_paired(gains: ArrayLike, losses: ArrayLike, n: int) -> Array:
    """Return an interval that holds zero just when McNemar's exact test accepts zero.

    That test asks whether gains are half of the changes, so its interval is Clopper and Pearson's
    for their share. The number of changes is uncertain too, so no end lies inside Tango's.
    """
    up, down = np.asarray(gains, float), np.asarray(losses, float)

    def lowest_difference(ahead: Array, behind: Array) -> Array:
        share = np.where(ahead > 0, betaincinv(np.maximum(ahead, 1), behind + 1, ALPHA / 2), 0)
        return np.asarray((2 * share - 1) * (ahead + behind) / n)

    score = tango(up, down, n)
    low = np.minimum(lowest_difference(up, down), score[..., 0])
    high = np.maximum(-lowest_difference(down, up), score[..., 1])
    return np.stack([low, high], -1)


def student(values: Array) -> Array:
    """For a mean over the last axis, which must have two or more entries."""
    n, mean = values.shape[-1], values.mean(-1)
    half = stdtrit(n - 1, 1 - ALPHA / 2) * values.std(-1, ddof=1) / np.sqrt(n)
    return np.stack([mean - half, mean + half], -1)


def bounded_mean(values: Array, low: float, high: float) -> list[float]:
    """Return a mean's interval. One imagined item at each bound allows for skewed samples."""
    interval = student(np.append(values, [low, high]))
    mean = float(values.mean())
    return [max(low, min(float(interval[0]), mean)), min(high, max(float(interval[1]), mean))]


def share_interval(shares: Array) -> list[float]:
    """Return the interval for a mean of values from 0 to 1. It is Wilson's if all are 0 or 1."""
    if np.all((shares == 0) | (shares == 1)):
        return list(wilson(shares.sum(), len(shares)).tolist())
    return bounded_mean(shares, 0, 1)


def mcnemar(gains: ArrayLike, losses: ArrayLike) -> Array:
    """Return the p of McNemar's exact, two-sided test."""
    up, down = np.asarray(gains, int), np.asarray(losses, int)
    return np.asarray(np.minimum(1, 2 * bdtr(np.minimum(up, down), up + down, 0.5)))


def holm(p: ArrayLike) -> Array:
    values = np.asarray(p, float)
    rising = np.argsort(values)
    adjusted = np.empty_like(values)
    adjusted[rising] = np.maximum.accumulate(values[rising] * np.arange(len(values), 0, -1))
    return np.asarray(np.minimum(adjusted, 1))


def items_needed(variance: float, difference: float) -> int | None:
    """To detect `difference` at the 5% level with 80% power. `variance` is of an item's change."""
    if not (difference and variance > _TINY**2):
        return None
    return int(np.ceil(DETECTABLE**2 * variance / difference**2))


def cochran_q(correct: Array) -> float:
    """`correct` has the axes (order, item)."""
    centred = correct - correct.mean(0)
    within = float(np.sum(centred**2))
    return (len(correct) - 1) * float(np.sum(centred.sum(1) ** 2)) / within if within else 0.0


@dataclass(frozen=True)
class SignFlip:
    p: float
    # The 95th percentile of the highest row mean minus the lowest, when only chance is at work.
    chance_range: float


def sign_flip(centred: Array, draws: int, rng: Generator) -> SignFlip:
    """Whether any row of (row, item) has a mean other than zero, by the sum of squared totals.

    An item's values flip together, so rows that resemble each other still do afterwards.
    """
    varying = centred[:, np.any(np.abs(centred) > 1e-12, 0)].T
    size = len(varying)
    is_exact = size <= _EXACT_ITEMS
    draws = 2**size if is_exact else draws
    observed, reached, ranges = np.sum(varying.sum(0) ** 2), 0, []
    step = max(1, _CHUNK_CELLS // max(varying.shape))
    for start in range(0, draws, step):
        numbers = np.arange(start, min(start + step, draws))
        if is_exact:
            kept: Array = (numbers[:, None] >> np.arange(size)) & 1
        else:
            random_bytes = rng.integers(256, size=(len(numbers), size // 8 + 1), dtype=np.uint8)
            kept = np.unpackbits(random_bytes, 1, count=size)
        totals = 2 * (kept.astype(float) @ varying) - varying.sum(0)
        reached += int(np.sum(np.sum(totals**2, 1) >= observed * (1 - 1e-9) - 1e-12))
        ranges.append(np.ptp(totals, axis=1))
    p = reached / draws if is_exact else (reached + 1) / (draws + 1)
    return SignFlip(p, float(np.quantile(np.concatenate(ranges), 0.95)) / centred.shape[1])


@dataclass(frozen=True)
class Estimate:
    """Arrays of one shape. `p_above` is one-sided: small where the value is clearly positive."""

    value: Array
    p_above: Array
    p_below: Array

    @property
    def p(self) -> Array:
        return np.asarray(np.minimum(1, 2 * np.minimum(self.p_above, self.p_below)))


def tested(value: Array, error: Array, freedom: int) -> Estimate:
    t = np.where(np.abs(value) > _TINY, value, 0) / np.maximum(error, _TINY**2)
    t = t if freedom > 0 else np.zeros_like(t)
    return Estimate(value, stdtr(max(freedom, 1), -t), stdtr(max(freedom, 1), t))


def mean_test(values: Array, units: Units = ITEMS) -> Estimate:
    is_known = np.isfinite(values)
    known = units.where(is_known).changes(values[is_known]) if is_known.any() else values[:0]
    error = known.std(ddof=1) / np.sqrt(len(known)) if len(known) > 1 else 0
    return tested(np.array(known.mean() if len(known) else 0), np.array(error), len(known) - 1)


def slopes(outcome: Array, features: Array, controls: list[Array]) -> Estimate:
    """Each row of (feature, item) on its own, with an intercept and the controls held fixed.

    The error is the larger of the classical one and HC3, so a few odd items can't make a finding.
    """
    design = np.column_stack([np.ones(len(outcome)), *controls])
    known = np.isfinite(outcome) & np.isfinite(design).all(1) & np.isfinite(features).all(0)
    if known.sum() < design.shape[1] + 2:
        return tested(np.zeros(len(features)), np.ones(len(features)), 0)
    basis, sizes, _ = np.linalg.svd(design[known], full_matrices=False)
    basis = basis[:, sizes > _TINY * sizes[0]]
    y, x = (values - values @ basis @ basis.T for values in (outcome[known], features[:, known]))
    spread, freedom = np.sum(x**2, 1), len(y) - basis.shape[1] - 1
    # A feature that the controls already explain has no slope of its own.
    weights = x / np.where(spread > _TINY, spread, np.inf)[:, None]
    value = weights @ y
    residuals = y - value[:, None] * x
    leverage = np.minimum(np.sum(basis**2, 1) + weights * x, 1)
    robust = np.sum((weights * residuals / np.maximum(1 - leverage, _TINY)) ** 2, 1)
    classical = np.sum(residuals**2, 1) / freedom * np.sum(weights**2, 1)
    return tested(value, np.sqrt(np.maximum(robust, classical)), freedom)


def mean_of(values: Array, axis: int) -> Array:
    """Take the mean of the numbers along an axis, or NaN where there is none."""
    is_number = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(is_number, values, 0).sum(axis) / is_number.sum(axis))


@dataclass(frozen=True)
class Difference:
    delta: float
    interval: list[float]
    p: float


def paired_difference(changes: Array) -> Difference:
    """Test the items' changes in accuracy, each of which lies between -1 and 1.

    Whole gains and losses get a contrast's exact test, so that the two can't disagree. Means over
    several conditions get the t test that belongs to `bounded_mean`.
    """
    delta = float(changes.mean())
    if np.isin(changes, (-1, 0, 1)).all():
        gains, losses = np.sum(changes > 0), np.sum(changes < 0)
        interval = exact_paired(gains, losses, len(changes))
        return Difference(delta, interval.tolist(), float(mcnemar(gains, losses)))
    padded = np.append(changes, [-1, 1])
    t = padded.mean() / padded.std(ddof=1) * np.sqrt(len(padded))
    p = 2 * stdtr(len(padded) - 1, -abs(t))
    return Difference(delta, bounded_mean(changes, -1, 1), float(p))


def mean_difference(changes: Array) -> Difference:
    """The paired t test, from two or more items' changes in a value that has no bounds."""
    test = mean_test(changes)
    return Difference(float(test.value), student(changes).tolist(), float(test.p))

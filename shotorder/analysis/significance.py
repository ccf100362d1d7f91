"""Paired tests, in which the item is the unit."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.special import bdtr, ndtri

from shotorder.analysis.intervals import Array, Z

POWER = 0.8
# The standard errors of a difference that a test at 5% shows with that power.
DETECTABLE = Z + float(ndtri(POWER))
_EXACT_ITEMS, _CHUNK_CELLS = 13, 4_000_000


def mcnemar(gains: ArrayLike, losses: ArrayLike) -> Array:
    """Exact and two-sided."""
    up, down = np.asarray(gains, int), np.asarray(losses, int)
    return np.asarray(np.minimum(1, 2 * bdtr(np.minimum(up, down), up + down, 0.5)))


def holm(p: ArrayLike) -> Array:
    values = np.asarray(p, float)
    rising = np.argsort(values)
    adjusted = np.empty_like(values)
    adjusted[rising] = np.maximum.accumulate(values[rising] * np.arange(len(values), 0, -1))
    return np.asarray(np.minimum(adjusted, 1))


def items_needed(gains: int, losses: int, n: int, difference: float) -> int | None:
    """To detect `difference` at the 5% level with 80% power, if items vary as these did."""
    variance = (gains + losses) / n - ((gains - losses) / n) ** 2
    if not (difference and variance > 0):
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

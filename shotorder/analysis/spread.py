"""How far a mean over items varies between a factor's levels, with the items' noise taken out.

Intervals cover the choice of items. The levels are the ones that were run.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import fdtrc, ndtri

from shotorder.analysis.intervals import ALPHA, Array, Z

# Half of the levels always right and half never: the most that accuracy can vary.
MOST_SD = 0.5
_PROBES = 100


@dataclass(frozen=True)
class Deviations:
    """The variance is the sum over (row, item) `rows` of each one's sign times its squared mean."""

    rows: Array
    signs: Array

    @property
    def between(self) -> Array:
        return np.asarray(self.rows[self.signs > 0])


@dataclass(frozen=True)
class Spread:
    sd: float
    interval: list[float]
    p: float


def deviations(blocks: Sequence[Array]) -> Deviations:
    """From blocks of (level, replicate, item) values, in each of which only the level varies.

    Replicates are samples within a level, as orders are within a set. What they add to the
    variance of the levels' means is taken out. This is the ANOVA estimate, pooled over blocks.
    """
    added, taken = [], []
    for block in blocks:
        levels, replicates, items = block.shape
        means = block.mean(1)
        added.append(means - means.mean(0))
        if replicates > 1:
            weight = (levels - 1) / (levels * replicates * (replicates - 1))
            taken.append((block - means[:, None]).reshape(-1, items) * np.sqrt(weight))
    rows = np.concatenate(added + taken) / np.sqrt(sum(len(block) - 1 for block in blocks))
    return Deviations(rows, np.where(np.arange(len(rows)) < sum(map(len, added)), 1.0, -1.0))


def p_over_replicates(blocks: Sequence[Array]) -> float:
    """Whether levels differ by more than their replicates do, by an F test.

    Blocks can repeat each other, so they add no degrees of freedom. 0 if none has replicates.
    """
    by_shape = defaultdict(list)
    for block in blocks:
        if block.shape[1] > 1:
            by_shape[block.shape].append(block)
    p = [_p_of_one_shape(alike) for alike in by_shape.values()]
    return min(1, min(p, default=0) * len(p))


def _p_of_one_shape(blocks: list[Array]) -> float:
    found, (levels, replicates, items) = deviations(blocks), blocks[0].shape
    squares, noise = found.rows.mean(1) ** 2, found.rows.var(1, ddof=1) / items
    between, within = squares[found.signs > 0].sum(), squares[found.signs < 0].sum()
    crossed, residual = noise[found.signs > 0].sum(), noise[found.signs < 0].sum()
    if between + residual <= within + crossed + 1e-15:
        return 1
    # A level can also move single items, which its replicates all share and so don't show.
    error = within + max(crossed - residual, 0)
    return float(fdtrc(levels - 1, levels * (replicates - 1), between / error)) if error else 0


def spread(found: Deviations, p: float, rng: Generator) -> Spread:
    """The root of the variance, for values from 0 to 1 on two items or more.

    `p` is that of the test for any effect. The interval leaves out zero just when it rejects.
    """
    rows, signs, n = found.rows, found.signs, found.rows.shape[1]
    # Products of two different items have no noise in their expectation.
    own = signs @ rows**2
    with_others = ((signs * rows.sum(1)) @ rows - own) / (n - 1)
    variance, raw = float(with_others.mean()), float(np.sum(rows.mean(1) ** 2))
    # Two errors: of the effect's size along its own direction, and of the noise taken out.
    # As in `bounded_mean`, two imagined items keep the first from being zero.
    along = float(with_others.var(ddof=1)) / n / raw if raw > 1e-15 else 0
    along = Z * np.sqrt(along + 1 / n**2)
    around = Z * _error_with_no_effect(found, rng)
    sd, low = np.sqrt(max(variance, 0)), 0.0
    if p < ALPHA and variance > 0:
        by_chance = min(around, variance * ndtri(ALPHA) / ndtri(max(p, 1e-300)))
        low = np.sqrt(variance - by_chance + along**2) - along
    high = np.sqrt(max(variance + around, 0)) + along
    sd, low, high = np.minimum([sd, low, high], MOST_SD).tolist()
    return Spread(sd, [low, high], p)


def _error_with_no_effect(found: Deviations, rng: Generator) -> float:
    """Of the variance. Random signs give the norm of the item-by-item products in linear time."""
    centred, n = found.rows - found.rows.mean(1, keepdims=True), found.rows.shape[1]
    probes = rng.choice([-1.0, 1.0], (n, _PROBES))
    products = centred.T @ (found.signs[:, None] * (centred @ probes))
    products -= (found.signs @ centred**2)[:, None] * probes
    return float(np.sqrt(2 * np.sum(products**2) / _PROBES) / (n * (n - 1)))


def shares(spreads: Sequence[Spread]) -> list[tuple[float, list[float]]] | None:
    """Each variance as a share of their sum, with its interval. None if the sum is zero."""
    variance = np.array([each.sd for each in spreads]) ** 2
    if not variance.sum():
        return None
    low, high = np.array([each.interval for each in spreads]).T ** 2
    # Of several factors with no effect, one often seems to have some.
    certain = low * [each.p * len(spreads) < ALPHA for each in spreads]
    found = []
    for n, is_other in enumerate(~np.eye(len(spreads), dtype=bool)):
        # Each end meets the others' opposite end. Their upper margins add in quadrature.
        most = variance[is_other].sum() + np.linalg.norm((high - variance)[is_other])
        least = certain[is_other].sum()
        ends = [low[n] / (low[n] + most) if low[n] else 0, high[n] / (high[n] + least)]
        found.append((float(variance[n] / variance.sum()), list(map(float, ends))))
    return found

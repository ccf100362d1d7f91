"""95% intervals. None of them shrinks to a point when few items disagree."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, ndtri, stdtrit

Array = NDArray[Any]
ALPHA = 0.05
Z = float(ndtri(1 - ALPHA / 2))
_BISECTIONS = 45


def wilson(correct: ArrayLike, n: int) -> Array:
    """For a share. The last axis is (low, high), here and below."""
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
    """For a paired difference in accuracy: every difference that the score test accepts."""
    up, down = np.asarray(gains, float)[..., None], np.asarray(losses, float)[..., None]
    inside, outside = np.broadcast_arrays((up - down) / n, [-1.0, 1.0])
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        accepted = np.abs(tango_score(up, down, n, middle)) <= Z
        inside, outside = np.where(accepted, middle, inside), np.where(accepted, outside, middle)
    return outside


def exact_paired(gains: ArrayLike, losses: ArrayLike, n: int) -> Array:
    """For a paired difference in accuracy. It holds zero just when McNemar's exact test does.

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
    """For a mean over items. One imagined item at each bound keeps skewed samples honest."""
    found = student(np.append(values, [low, high]))
    mean = float(values.mean())
    return [max(low, min(float(found[0]), mean)), min(high, max(float(found[1]), mean))]

"""How far raters agree with each other, and with people. NaN is a missing answer."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from shotorder.store.table import ITEMS, Array, Units

# The gate's intervals are 90%, so that each of its one-sided claims holds at 95%.
_UPPER_END = 0.95


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    items: int
    # How much of the interval's longer side is due to an imagined item.
    imagined: float = 0


def mean_over_items(values: Array, units: Units = ITEMS) -> Estimate | None:
    """Estimate a mean with Student's interval. Return None for under two units."""
    is_known = np.isfinite(values)
    known = units.where(is_known).levels(values[is_known]) if is_known.any() else values[:0]
    if (n := len(known)) < 2:
        return None
    mean, half = known.mean(), stdtrit(n - 1, _UPPER_END) * known.std(ddof=1) / np.sqrt(n)
    # Rounded, so that a shift of just the limit doesn't pass or fail by its last bit.
    value, low, high = (round(float(x), 9) + 0.0 for x in (mean, mean - half, mean + half))
    return Estimate(value, low, high, int(is_known.sum()))


def share_over_items(values: Array, units: Units = ITEMS) -> Estimate | None:
    """Estimate the mean of shares, or of changes in them.

    One imagined item at each bound keeps a few items that never flip from proving a rate of zero.
    """
    if not (estimate := mean_over_items(values, units)):
        return None
    is_known = np.isfinite(values)
    known = units.where(is_known).levels(values[is_known])
    lower, upper = (mean_over_items(np.append(known, x)) or estimate for x in (-1, 1))
    low, high = min(lower.low, estimate.low), max(upper.high, estimate.high)
    imagined = max(estimate.low - low, high - estimate.high)
    return replace(estimate, low=low, high=high, imagined=imagined)


def _counts(answers: Array) -> Array:
    """Count (rater, item) answers into (item, distinct answer)."""
    raters, items = np.nonzero(np.isfinite(answers))
    kinds, kind_of = np.unique(answers[raters, items], return_inverse=True)
    counts = np.zeros((answers.shape[1], len(kinds)))
    np.add.at(counts, (items, kind_of), 1)
    return counts


def krippendorff_alpha(
    answers: Array, is_nominal: bool = False, units: Units = ITEMS
) -> Estimate | None:
    """Estimate alpha from (rater, item). Return None if all paired answers are the same.

    The interval is the jackknife's over units, on the logarithm of 1 - alpha.
    """
    has_pair = np.isfinite(answers).sum(0) > 1
    answers, units = answers[:, has_pair], units.where(has_pair)
    if answers.shape[1] < 2 or np.nanmin(answers) == np.nanmax(answers):
        return None
    sizes = np.isfinite(answers).sum(0)
    # A name is a vector with a single 1, so both distances are squared differences.
    if is_nominal:
        sums, squares = _counts(answers), sizes
    else:
        centred = np.nan_to_num(answers - np.nanmean(answers))
        sums, squares = centred.sum(0)[:, None], np.sum(centred**2, 0)
    within = np.maximum(squares - np.sum(sums**2, 1) / sizes, 0) * sizes / (sizes - 1)

    def disagreement(within: Array, sums: Array, squares: Array, n: Array) -> Array:
        return np.asarray(within / n * (n - 1) / (squares - np.sum(sums**2, -1) / n))

    parts = [units.sums(part.T).T for part in (within, sums, squares, sizes)]
    whole, items = float(disagreement(*(part.sum(0) for part in parts))), len(sizes)
    if round(whole, 12) == 0:
        return Estimate(1, 1, 1, items)
    with np.errstate(divide="ignore", invalid="ignore"):
        left_out = disagreement(*(part.sum(0) - part for part in parts))
        freedom = len(left_out) - 1
        spread = stdtrit(freedom, _UPPER_END) * np.std(left_out) * np.sqrt(freedom) / whole
    # Where one item holds all the variety, nothing is known.
    if not spread < np.log(1e6):
        return Estimate(1 - whole, -1, 1, items)
    low, high = 1 - whole * np.exp([spread, -spread])
    return Estimate(1 - whole, max(-1, float(low)), float(high), items)


def mean_gaps(answers: Array, is_nominal: bool = False) -> Array:
    """For each item of (rater, item): the mean distance between two of its answers."""
    sizes = np.isfinite(answers).sum(0)
    if is_nominal:
        total = (sizes**2 - np.sum(_counts(answers) ** 2, 1)) / 2
    else:
        weights = 2 * np.arange(len(answers))[:, None] - sizes + 1
        total = np.nansum(weights * np.sort(answers, 0), 0)
    return np.where(sizes > 1, total / np.maximum(sizes * (sizes - 1) / 2, 1), np.nan)


def kappa(answers: Array, gold: Array, is_nominal: bool = False) -> float | None:
    """Cohen's, of paired answers: quadratically weighted, or unweighted for names."""
    if is_nominal:
        ours, theirs = _counts(np.stack([answers, gold], 1)) / len(gold)
        seen, by_chance = np.mean(answers != gold), 1 - ours @ theirs
    else:
        seen = np.mean((answers - gold) ** 2)
        by_chance = answers.var() + gold.var() + (answers.mean() - gold.mean()) ** 2
    return float(1 - seen / by_chance) if round(by_chance, 12) else None


def kappa_by_item(answers: Array, gold: Array, is_nominal: bool = False) -> Array:
    """Of (rater, item): values whose mean is kappa, and whose spread gives its interval.

    NaN for an item with no answer or label, and for all where the labels are all the same.
    """
    kappas, is_paired = np.full(len(gold), np.nan), np.isfinite(answers - gold).any(0)
    answers, gold = answers[:, is_paired], gold[is_paired]
    if len(np.unique(gold)) < 2:
        return kappas
    # Each item's mean answer and its label as vectors, and their mean squares.
    if is_nominal:
        counts = _counts(np.vstack([answers, gold]))
        theirs = np.unique(np.r_[answers[np.isfinite(answers)], gold]) == gold[:, None]
        counts = (counts - theirs) / np.isfinite(answers).sum(0)[:, None]
        own_squares = their_squares = np.ones(len(gold))
    else:
        counts, theirs = np.nanmean(answers, 0)[:, None], gold[:, None]
        own_squares, their_squares = np.nanmean(answers**2, 0), gold**2
    seen = own_squares + their_squares - 2 * np.sum(counts * theirs, 1)
    to_any_label = own_squares + their_squares.mean() - 2 * counts @ theirs.mean(0)
    to_any_answer = own_squares.mean() + their_squares - 2 * theirs @ counts.mean(0)
    by_chance = to_any_label.mean()
    ratio = seen.mean() / by_chance
    influence = seen - ratio * (to_any_label + to_any_answer - by_chance)
    kappas[is_paired] = 1 - ratio - influence / by_chance
    return kappas


def spearman(answers: Array, gold: Array) -> float | None:
    if not (np.ptp(answers) and np.ptp(gold)):
        return None
    from scipy.stats import spearmanr  # Slow to import, and many runs never get here.

    return float(spearmanr(answers, gold).statistic)

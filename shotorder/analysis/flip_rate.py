"""The share of pairs of answers that differ, counted without listing the pairs."""

from collections.abc import Iterable

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.store.table import MISSING


def pair_counts(answers: Array) -> tuple[Array, Array]:
    """Over the first axis: the pairs that differ, and all pairs. MISSING is in no pair."""
    ordered = np.sort(answers, 0)
    place = np.arange(len(ordered)).reshape(-1, *[1] * (ordered.ndim - 1))
    starts_run = np.ones(ordered.shape, bool)
    starts_run[1:] = ordered[1:] != ordered[:-1]
    earlier_equals = place - np.maximum.accumulate(place * starts_run, 0)
    is_given = ordered != MISSING
    pairs = is_given.sum(0) * (is_given.sum(0) - 1) // 2
    return pairs - np.sum(earlier_equals * is_given, 0), pairs


def flip_shares(blocks: Iterable[Array]) -> Array:
    """From blocks of (level, group, item) answers to each item's share of differing pairs.

    Pairs lie within one group. An item that has no pair gets NaN.
    """
    differing, pairs = np.sum([np.sum(pair_counts(block), 1) for block in blocks], 0)
    with np.errstate(invalid="ignore"):
        return np.asarray(differing / pairs)

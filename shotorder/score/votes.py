"""How several answers to one item become one. No rule here is given a label.

The report's estimate, `confirm --vote` and an exported prompt all vote with these functions. The
first axis is always the order, and the earliest order wins a tie.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from shotorder.store.table import Array

# The order of a sum mustn't break a tie.
_DECIMALS = 10


@dataclass(frozen=True)
class Ballot:
    """One reply, read without a label."""

    # The form in which two answers are compared.
    answer: str
    # A choice's position in the data's own order, or free text as an application gets it.
    value: Any
    # Of a ranking: the entries' indices in the data, from the best.
    ranking: list[int] | None = None


def mean_logprobs(scores: Array, casts: Array) -> Array:
    """Average (order, item, choice) probabilities over the (order, item) that cast a vote."""
    logprobs = np.where(casts[..., None], log_softmax(scores, axis=-1), -np.inf)
    return np.asarray(logsumexp(logprobs, 0) - np.log(casts.sum(0).clip(1))[:, None])


def likeliest(logprobs: Array, tie_orders: Array | None = None) -> Array:
    """Pick from (item, choice). A tie goes to the first choice in the item's `tie_orders`."""
    rounded = logprobs.round(_DECIMALS)
    if tie_orders is None:
        return np.asarray(rounded.argmax(-1))
    first = np.take_along_axis(rounded, tie_orders, -1).argmax(-1)
    return np.asarray(tie_orders[np.arange(len(first)), first])


def most_agreed(apart: Array, casts: Array) -> Array:
    """Return, for each item, the order whose answer lies nearest to the others.

    `apart` has their distances as (order, order, item). Where answers are simply equal or not,
    the nearest is the commonest.
    """
    totals = np.sum(apart * casts, 1).round(_DECIMALS)
    return np.asarray(np.where(casts, totals, np.inf).argmin(0))


def borda(rankings: Sequence[Sequence[int]]) -> list[int]:
    """Each ranking gives an entry a point for every rank from its own to the last."""
    longest, points = max(map(len, rankings)), dict[int, int]()
    for ranking in rankings:
        for rank, entry in enumerate(ranking):
            points[entry] = points.get(entry, 0) + longest - rank
    return sorted(points, key=lambda entry: -points[entry])

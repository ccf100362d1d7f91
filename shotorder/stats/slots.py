"""How far answers follow the label of the example in each slot."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from shotorder.stats.inference import mean_of, mean_test, tested
from shotorder.store.table import ITEMS, Array, Units

# With fewer orders to spare, their scatter around the fit says too little to test against.
_ENOUGH_FREEDOM = 5


@dataclass(frozen=True)
class SlotTest:
    p: float
    # If not, this end was compared with the other one.
    is_against_middle: bool


def log_odds(scores: Array, choice: int) -> Array:
    """Return the log-odds of one choice against all others. Choices are the last axis."""
    return np.asarray(scores[..., choice] - logsumexp(np.delete(scores, choice, -1), axis=-1))


def pull_per_item(odds: Array, stands: Array) -> Array:
    """Turn (order, item) log-odds and (order, slot) booleans into (slot, item) pulls.

    A slot in which the label always or never stands gets NaN.
    """
    with np.errstate(invalid="ignore"):
        weights = stands / stands.sum(0) - ~stands / (~stands).sum(0)
    return np.asarray(weights.T @ odds)


def separable_directions(stands: Array) -> int:
    """How many independent comparisons of slots these orders allow; slots - 1 at most."""
    return int(np.linalg.matrix_rank(stands - stands.mean(0)))


def slot_test(
    labels: Sequence[Array],
    answers: Sequence[Array],
    slot: int,
    smallest: float,
    units: Units = ITEMS,
) -> SlotTest | None:
    """Whether answers follow the example at one end, `slot` 0 or -1, more than the middle ones.

    Each set has its examples' labels as (order, slot), and its answers as (order, item). All slots
    are fitted together. A pull under `smallest` counts as none. None if the orders can't tell.
    """
    design, outcome = (np.concatenate(list(map(_centred, sets))) for sets in (labels, answers))
    slots, inverse = np.eye(design.shape[1]), np.linalg.pinv(design, rcond=1e-9)
    rank = separable_directions(design)
    # With only forward against reverse, any change would pass for a slot effect.
    if rank < 2 or len(slots) < 3:
        return None
    # Evenly spread grades in a Williams square mirror each other, which hides the middle slots.
    for rival in (slots[1:-1], slots[[-1 - slot]]):
        contrast = slots[slot] - rival.mean(0)
        weights = contrast @ inverse
        if np.allclose(weights @ design, contrast):
            break
    else:
        return None
    over_items, is_against_middle = mean_test(weights @ outcome, units), not contrast[-1 - slot]
    span = np.nanmax(np.concatenate(labels)) - np.nanmin(np.concatenate(labels))
    if over_items.value * span < smallest:
        return SlotTest(1, is_against_middle)
    # An order can move every item at once for reasons of its own, which is no slot effect.
    overall, freedom = outcome.mean(1), len(design) - len(labels) - rank
    if freedom < _ENOUGH_FREEDOM:
        return SlotTest(float(over_items.p_above), is_against_middle)
    scatter = np.sum((overall - design @ inverse @ overall) ** 2) / freedom
    over_orders = tested(over_items.value, np.sqrt(scatter * np.sum(weights**2)), freedom)
    return SlotTest(float(max(over_items.p_above, over_orders.p_above)), is_against_middle)


def _centred(values: Array) -> Array:
    return np.asarray(np.nan_to_num(values - mean_of(values, 0)))

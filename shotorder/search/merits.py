"""How good a candidate looks after some items.

Scores and `worth` have the axes (item, choice). Both begin at the search's first item, and `worth`
goes on to its last.
"""

import numpy as np
from scipy.special import log_softmax, softmax

from shotorder.analysis.intervals import Array
from shotorder.analysis.remedies import batch

_SCOUTING_TEMPERATURE, _FIRST_TEMPERATURE, _LEAST_TEMPERATURE = 0.7, 0.3, 0.003
# On a candidate's pull towards the right answers, and on its scaling of the scouts' scores.
_RIDGE = np.diag([1.0, 5.0])


def promise(scores: Array, worth: Array) -> float:
    """Of a scout's group. Calibration hints at what another order of its examples can reach."""
    forms = [scores, batch(scores)] if np.isfinite(scores).all() else [scores]
    return float(np.mean([_soft_accuracy(x, worth, _SCOUTING_TEMPERATURE) for x in forms]))


def merit(scores: Array, worth: Array, scouted: Array | None, calibration: str) -> float:
    """Soft accuracy, which hardens into accuracy as the items run out."""
    temperature = max(_LEAST_TEMPERATURE, _FIRST_TEMPERATURE * (1 - len(scores) / len(worth)))
    if scouted is not None and len(scores) < len(scouted):
        scores = _extended(scores, worth, scouted)
    return _soft_accuracy(batch(scores) if calibration == "batch" else scores, worth, temperature)


def typical(scouts: Array) -> Array | None:
    """The (scout, item, choice) scores' mean. None if the items' choices differ in number."""
    return _centred(scouts).mean(0) if np.isfinite(scouts).all() else None


def batch_offsets(scores: Array) -> list[float]:
    """What batch calibration adds to each choice's score."""
    return list((-log_softmax(scores, axis=-1).mean(0)).tolist())


def mean_of_labelled(values: Array) -> float:
    labelled = values[np.isfinite(values)]
    return float(labelled.mean()) if len(labelled) else 0.0


def _soft_accuracy(scores: Array, worth: Array, temperature: float) -> float:
    items, choices = scores.shape
    return mean_of_labelled((softmax(scores / temperature, -1) * worth[:items, :choices]).sum(-1))


def _centred(scores: Array) -> Array:
    return np.asarray(scores - scores.mean(-1, keepdims=True))


def _extended(scores: Array, worth: Array, scouted: Array) -> Array:
    """Predict the scores on all scouted items from those on the first few.

    Most of a prompt's effect is one shift of the classes for all items, which few items show.
    """
    seen, (known, choices) = len(scores), scouted.shape
    right = _centred(np.nan_to_num(worth[:known, :choices]))
    features = np.stack([right, scouted], -1)
    features -= features[:seen].mean(0)
    gaps = _centred(scores) - scouted[:seen]
    x, y = features[:seen].reshape(-1, 2), (gaps - gaps.mean(0)).ravel()
    fitted = scouted + gaps.mean(0) + features @ np.linalg.solve(x.T @ x + _RIDGE, x.T @ y)
    fitted[:seen] += (_centred(scores) - fitted[:seen]) * seen / known
    return np.asarray(fitted)

"""How far each item's score moves, beyond what identical prompts would."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from shotorder.gate.schema import ItemAnalysis, Noise, Range, Sensitivity
from shotorder.gate.scores import Scores, range_of, tidy
from shotorder.stats.inference import mean_of
from shotorder.store.table import Array

# An item's own noise is seen in few repeats, so the pooled noise counts as this many more.
_POOLED_FREEDOM = 4
_DRAWS, _MOST_CELLS = 4_000, 8_000_000


@dataclass(frozen=True)
class Allowance:
    """For each item, the 95th percentile of a range that noise alone would make."""

    overall: Array
    between_sets: Array
    within_sets: Array
    # The standard deviation of one configuration's mean.
    error: Array
    # That of one answer, over all items. None where no prompt was repeated.
    pooled_error: float | None


def _ranges(means: Array, sets: list[list[int]]) -> tuple[Array, Array, Array]:
    rows = [row for example_set in sets for row in example_set]
    between = np.reshape(
        [mean_of(means[example_set], 0) for example_set in sets], (len(sets), means.shape[1])
    )
    within = np.reshape([range_of(means[example_set]) for example_set in sets], between.shape)
    return range_of(means[rows]), range_of(between), np.fmax.reduce(within, 0, initial=np.nan)


def allowance(scores: Scores) -> Allowance:
    values, none = scores.repeated(scores.few_shot), np.zeros(len(scores.items))
    counts = np.isfinite(values).sum(2)
    freedom = np.maximum(counts - 1, 0).sum(0)
    if not (freedom.any() and scores.few_shot):
        return Allowance(none, none, none, none, None)
    residuals = np.where(np.isfinite(values), values - mean_of(values, 2)[..., None], 0)
    squares = np.sum(residuals**2, (0, 2))
    pooled = squares.sum() / freedom.sum()
    variance = (squares + _POOLED_FREEDOM * pooled) / (freedom + _POOLED_FREEDOM)
    counts = np.isfinite(scores.grades[scores.few_shot]).sum(2)
    per_mean = mean_of(np.where(counts > 0, 1 / np.maximum(counts, 1), np.nan), 0)
    error = np.nan_to_num(np.sqrt(variance * per_mean))
    size = len(scores.configurations)
    draws = np.random.default_rng(0).normal(size=(size, min(_DRAWS, _MOST_CELLS // size)))
    overall, between, within = (
        error * np.quantile(np.nan_to_num(ranges), 0.95)
        for ranges in _ranges(draws, list(scores.sets.values()))
    )
    return Allowance(overall, between, within, error, np.sqrt(pooled))


def noise_of(scores: Scores) -> Noise | None:
    allowances = [allowance(measure) for _, measure in scores.measures()]
    if allowances[0].pooled_error is None:
        return None
    values = scores.repeated(scores.few_shot)
    first, later = values[:, :, :1], values[:, :, 1:]
    differs = (first != later)[~np.isnan(first) & ~np.isnan(later)]
    return Noise(
        standard_deviation=None if scores.is_nominal else allowances[0].pooled_error,
        disagreement=differs.mean() if differs.size else 0,
        range_allowance=np.median(np.max([allowed.overall for allowed in allowances], 0)),
    )


def level(size: float, threshold: float) -> Sensitivity | None:
    if np.isnan(size):
        return None
    if size <= threshold:
        return "LOW" if size > 0 else "NONE"
    return "MODERATE" if size <= 2 * threshold else "HIGH"


def _abstention_flips(scores: Scores) -> tuple[Array, Array, Array]:
    """A number in one place and none in another, where identical prompts always agree on that."""
    abstains, numbered = np.isinf(scores.grades).any(2), np.isfinite(scores.grades).any(2)
    is_steady = ~np.any(np.asarray(abstains & numbered)[scores.few_shot], 0)
    state = np.where((abstains | numbered) & is_steady, abstains, np.nan)
    overall, between, within = _ranges(state, list(scores.sets.values()))
    return overall > 0, between > 0.5, within > 0


def _movements(scores: Scores) -> Array:
    """(3, item): beyond noise, the range overall, between sets and within one."""
    allowed, ranges = allowance(scores), _ranges(scores.means, list(scores.sets.values()))
    return tidy(np.array(ranges) - [allowed.overall, allowed.between_sets, allowed.within_sets])


def per_item(scores: Scores, threshold: float) -> list[ItemAnalysis]:
    """Of classes, an item's movement is that of the class whose share moves most."""
    means, abstained = scores.means[scores.few_shot], scores.abstained[scores.few_shot].sum(0)
    overall, between, within = np.fmax.reduce([_movements(x) for _, x in scores.measures()])
    # Means over orders are less noisy, so they can show a movement that single scores hide.
    overall = np.fmax.reduce([overall, between, within])
    flips, set_flips, order_flips = _abstention_flips(scores)
    numbers = np.isfinite(means).sum(0)
    numeric = 0 * numbers if scores.is_nominal else numbers
    lowest, highest = (x.reduce(means, 0, initial=np.nan) for x in (np.fmin, np.fmax))
    variance = mean_of((means - mean_of(means, 0)) ** 2, 0)

    def affected(size: float, has_flipped: bool) -> bool | None:
        if has_flipped:
            return True
        return None if np.isnan(size) else bool(size > threshold)

    def stability(n: int) -> Literal["STABLE", "UNSTABLE"] | None:
        if numbers[n] + abstained[n] < 2:
            return None
        return "UNSTABLE" if affected(overall[n], flips[n]) else "STABLE"

    return [
        ItemAnalysis(
            item_id=item,
            score_range=Range(min=lowest[n], max=highest[n]) if numeric[n] else None,
            score_variance=variance[n] if numeric[n] > 1 else None,
            stability=stability(n),
            example_set_sensitivity=level(between[n], threshold),
            ordering_sensitivity=level(within[n], threshold),
            affected_by_example_set=affected(between[n], set_flips[n]),
            affected_by_ordering=affected(within[n], order_flips[n]),
            cannot_assess_count=int(abstained[n]),
            cannot_assess_flip=bool(flips[n]),
        )
        for n, item in enumerate(scores.items)
    ]

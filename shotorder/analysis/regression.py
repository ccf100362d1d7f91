"""Tests of a mean or a slope over items. NaN marks an item that has no number."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from shotorder.analysis.intervals import Array

_TINY = 1e-9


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


def mean_test(values: Array) -> Estimate:
    known = values[np.isfinite(values)]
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
    y, x = (each - each @ basis @ basis.T for each in (outcome[known], features[:, known]))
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
    """Over the numbers, and NaN where there is none."""
    is_number = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(is_number, values, 0).sum(axis) / is_number.sum(axis))

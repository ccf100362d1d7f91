"""Calibration and ensembling, and how each does beside the raw predictions.

Scores have choices as their last axis, and items before that.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from shotorder.stats.effects import Outcome, outcome
from shotorder.stats.factors import main_groups, main_rows
from shotorder.stats.inference import bounded_mean
from shotorder.store.results import Results
from shotorder.store.table import Array


@dataclass(frozen=True)
class RemedyResult:
    """Accuracy over the study's main conditions."""

    conditions: int
    mean: float
    lowest: float
    highest: float
    widest_range: float
    collapsed_conditions: int
    collapse: bool
    # Against the raw predictions, which themselves have none of these.
    delta: float | None = None
    interval: list[float] | None = None


def contextual(scores: Array, content_free: Array) -> Array:
    """Divide by the mean raw probabilities of the (probe, choice) content-free inputs."""
    return np.asarray(scores - logsumexp(content_free, axis=-2, keepdims=True))


def batch(scores: Array) -> Array:
    normalised = log_softmax(scores, axis=-1)
    return np.asarray(normalised - normalised.mean(-2, keepdims=True))


def ensemble(scores: Array) -> Array:
    """Average over the first axis, which is the order."""
    return np.asarray(softmax(scores, axis=-1).mean(0))


def evaluate(
    results: Results,
) -> tuple[dict[str, dict[str, Outcome]], dict[str, Outcome], dict[str, RemedyResult]]:
    """Outcomes by calibration method and condition; each set's ensemble; each remedy overall."""
    if not results.has_scores:
        return {}, {}, {}
    names = [condition.name for condition in results.plan.conditions]
    predictions: dict[str, Array] = {}
    if results.plan.choices:
        predictions["batch"] = batch(results.scores).argmax(-1)
    if content_free := results.probes.get("content-free"):
        probes = np.array([content_free[name] for name in names])
        predictions["contextual"] = contextual(results.scores, probes).argmax(-1)
    calibration = {
        method: {name: outcome(results, row) for name, row in zip(names, by_row, strict=True)}
        for method, by_row in predictions.items()
    }
    ensembles = {}
    if results.reordered:
        predictions["ensemble"] = results.predictions.copy()
    for name, rows in results.reordered.items():
        together = ensemble(results.scores[rows]).argmax(-1)
        predictions["ensemble"][rows], ensembles[name] = together, outcome(results, together)
    overall = {"raw": _overall(results, results.predictions, None)}
    for method, remedied in predictions.items():
        overall[method] = _overall(results, remedied, results.credit)
    if ensembles:
        # A set's orders give one ensemble together.
        collapsed = sum(together.collapsed for together in ensembles.values())
        overall["ensemble"] = replace(
            overall["ensemble"],
            conditions=len(ensembles),
            collapsed_conditions=collapsed,
            collapse=collapsed > len(ensembles) / 2,
        )
    return calibration, ensembles, overall


def _overall(results: Results, predictions: Array, raw: Array | None) -> RemedyResult:
    rows, correct = main_rows(results), predictions == results.gold
    accuracy = correct.mean(1)
    collapsed = sum(outcome(results, predictions[row]).collapsed for row in rows)
    change = None if raw is None else correct[rows].mean(0) - raw[rows].mean(0)
    return RemedyResult(
        conditions=len(rows),
        mean=float(accuracy[rows].mean()),
        lowest=float(accuracy[rows].min()),
        highest=float(accuracy[rows].max()),
        widest_range=max(float(np.ptp(accuracy[rows])) for rows in main_groups(results).values()),
        collapsed_conditions=collapsed,
        collapse=collapsed > len(rows) / 2,
        delta=None if change is None else float(change.mean()),
        interval=None if change is None else bounded_mean(results.units.changes(change), -1, 1),
    )

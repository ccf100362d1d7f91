"""The weighted total of a judge's criteria, as one more part of a check."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.judge.scores import NEED_TEXTS, Scores, as_gold
from shotorder.store.formats import Grades, Plan
from shotorder.store.parts import units_of
from shotorder.store.table import NO_NUMBER, Table

TOTAL = "(total)"
_NOT_ITS_OWN = "A total has no examples of its own; see each criterion's part."


def has_total(plan: Plan) -> bool:
    criteria = list((plan.criteria or {}).values())
    is_weighted = len(criteria) > 1 and all(each.weight is not None for each in criteria)
    return is_weighted or any(each.item_weights for each in criteria)


def total_of(parts: Sequence[Scores], plan: Plan) -> Scores:
    """`parts` are one judge's criteria, with the grades that the study gives their options."""
    rows = [{x.id: row for row, x in enumerate(each.configurations)} for each in parts]
    shared = [x for x in parts[0].configurations if all(x.id in own for own in rows)]
    kept = [
        each.keeping([own[x.id] for x in shared]) for each, own in zip(parts, rows, strict=True)
    ]
    criteria = [(plan.criteria or {})[str(each.criterion)] for each in parts]
    submissions = units_of(plan, plan.items)
    rule = plan.study.judge.cannot_assess if plan.study.judge else None

    def totals(grades: list[Array]) -> Array:
        """From (item, ...) for each criterion to (submission, ...)."""
        terms = np.array([_terms(*x, rule) for x in zip(grades, criteria, strict=True)]).sum(0)
        sums = np.zeros((len(terms), len(submissions), *terms.shape[2:]))
        for n, columns in enumerate(submissions.values()):
            sums[:, n] = terms[:, columns].sum(1)
        return _normalised(*sums)

    grades = totals([each.grades.swapaxes(0, 1) for each in kept]).swapaxes(0, 1)
    return Scores(
        parts[0].judge,
        TOTAL,
        [replace(each, example_scores=None) for each in shared],
        Table.of_grades(list(submissions), grades, np.ones(grades.shape, bool)),
        (0.0, 1.0),
        parts[0].is_exact,
        lacking=dict.fromkeys([*NEED_TEXTS, "primacy_effect_detected"], _NOT_ITS_OWN),
        gold=as_gold(totals([each.table.target for each in parts])),
    )


def _terms(grades: Array, criterion: Grades, rule: str | float | None) -> list[Array]:
    """Of each answer: its points, positive weight and negative weight, and whether it counts."""
    values = [each for each in criterion.values if each is not None]
    low, high = min(values), max(values)
    if low < 0 or high > 1:
        grades, low, high = (grades - low) / ((high - low) or 1), 0, 1
    weights = np.reshape(criterion.item_weights or criterion.weight or 0, (-1, 1, 1)[: grades.ndim])
    abstained = np.isinf(grades)
    counts = ~abstained if rule in (None, "skip") else np.ones(grades.shape, bool)
    instead = np.where(weights > 0, rule if isinstance(rule, float) else 0, 0)
    if rule == "fail":
        instead = np.where(weights > 0, low, high)
    points = np.where(abstained, instead, grades) * weights
    return [points, counts * weights.clip(0), counts * (-weights).clip(0), counts]


def _normalised(points: Array, positive: Array, negative: Array, counted: Array) -> Array:
    """From 0 to 1. NaN if any answer failed, and NO_NUMBER if none counts."""
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = [points / positive, 1 + points / negative]
    total = np.select([positive > 0, negative > 0], shares, points).clip(0, 1)
    return np.where(counted > 0, total.round(12), NO_NUMBER)

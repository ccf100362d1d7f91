"""A search's merits, computed again from its records."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotorder.audit.choice import answer_error
from shotorder.audit.derivation import Derivation
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Condition, Plan, Record, ScoredRecord
from shotorder.store.parsing import parse
from shotorder.study.values import RowId

Array = NDArray[Any]


class Standings:
    """`parts` has the conditions of one candidate: one for each judge and criterion."""

    def __init__(
        self, run: RunFolder, plan: Plan, derived: Derivation, parts: list[Condition]
    ) -> None:
        self._is_scored = plan.record_kind == "scored"
        # By condition and item: each choice's score, or each repeat's answer and its mark.
        self._found: dict[str, dict[RowId, Any]] = defaultdict(dict)
        for place, line in run.lines():
            record: Record = parse(plan.record_type, line, place)
            self._found[record.condition][record.item] = (
                record.scores
                if isinstance(record, ScoredRecord)
                else [(each.prediction, each.correct) for each in record.answers]
            )
        self._values = [_values(plan, derived, each) for each in parts]
        self._scouted: list[Array | None] = [None] * len(parts)
        # The search's order, once it is known.
        self.items: list[RowId] = []

    def is_labelled(self, item: RowId) -> bool:
        return any(item in values for values in self._values)

    def scout(self, scouts: list[list[Condition]], count: int) -> list[float]:
        if not self._is_scored:
            return [self.merit(each, count, "none") for each in scouts]
        found = np.zeros((len(scouts), len(self._values)))
        for part, values in enumerate(self._values):
            all_scores = np.array([self._scores(each[part], count) for each in scouts])
            is_square = np.isfinite(all_scores).all()
            if is_square:
                self._scouted[part] = _less_mean(all_scores, 2).mean(0)
            for n, scores in enumerate(all_scores):
                forms = [scores, _less_mean(scores, 0)] if is_square else [scores]
                found[n, part] = np.mean([self._soft(each, values, 0.7) for each in forms])
        return list(found.mean(1))

    def merit(self, conditions: list[Condition], count: int, calibration: str) -> float:
        found = []
        for condition, values, scouted in zip(conditions, self._values, self._scouted, strict=True):
            if not self._is_scored:
                found.append(self._written(condition, values, count))
                continue
            scores = self._scores(condition, count)
            if scouted is not None and count < len(scouted):
                scores = self._predicted(scores, values, scouted)
            if calibration == "batch":
                scores = _less_mean(scores, 0)
            found.append(
                self._soft(scores, values, max(0.003, 0.3 - 0.3 * count / len(self.items)))
            )
        return float(np.mean(found))

    def offsets(self, condition: Condition, count: int) -> Array:
        scores = self._scores(condition, count)
        return np.asarray((np.logaddexp.reduce(scores, 1, keepdims=True) - scores).mean(0))

    def _scores(self, condition: Condition, count: int) -> Array:
        rows = [self._found[condition.name][item] for item in self.items[:count]]
        widest = max(map(len, rows))
        return np.array([row + [-np.inf] * (widest - len(row)) for row in rows])

    def _written(self, condition: Condition, values: dict[RowId, list[float]], count: int) -> float:
        marks = []
        for item in filter(values.__contains__, self.items[:count]):
            for answer, is_right in self._found[condition.name][item]:
                if condition.criterion:
                    marks.append(0 if answer is None else values[item][answer])
                else:
                    marks.append(bool(is_right))
        return float(np.mean(marks or [0]))

    def _soft(self, scores: Array, values: dict[RowId, list[float]], temperature: float) -> float:
        weights = np.exp((scores - scores.max(1, keepdims=True)) / temperature)
        pairs = zip(self.items, weights, strict=False)
        found = [w[: len(values[x])] @ values[x] / w.sum() for x, w in pairs if x in values]
        return float(np.mean(found or [0]))

    def _predicted(self, scores: Array, values: dict[RowId, list[float]], scouted: Array) -> Array:
        """Least squares for a shift of each choice, and for two slopes with penalties 1 and 5."""
        count, (known, choices) = len(scores), scouted.shape
        right = np.array([values.get(item, [0.0] * choices) for item in self.items[:known]])
        x = np.stack([_less_mean(right, 1), scouted])
        x -= x[:, :count].mean(1, keepdims=True)
        own = _less_mean(scores, 1)
        shift = (own - scouted[:count]).mean(0)
        design = np.vstack([x[:, :count].reshape(2, -1).T, np.diag([1, 5**0.5])])
        target = np.append(own - scouted[:count] - shift, [0, 0])
        fitted = scouted + shift + np.tensordot(np.linalg.lstsq(design, target)[0], x, 1)
        fitted[:count] = (count * own + (known - count) * fitted[:count]) / known
        return np.asarray(fitted)


def _less_mean(values: Array, axis: int) -> Array:
    return np.asarray(values - values.mean(axis, keepdims=True))


def _values(plan: Plan, derived: Derivation, condition: Condition) -> dict[RowId, list[float]]:
    """For each labelled item, what each choice is worth."""
    grades, found = plan.grades(condition), {}
    for position, item in enumerate(derived.items):
        gold = derived.gold(condition, item)
        if not grades:
            choices = len(derived.source.choices(item))
            found[item] = [float(choice == gold) for choice in range(choices)]
            continue
        rating = grades.ratings[position] if grades.ratings else None
        if rating is None and gold is not None:
            rating = grades.values[gold]
        if rating is not None:
            found[item] = [1 - answer_error(value, rating, grades) for value in grades.values]
    return found

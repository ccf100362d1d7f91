"""A part is one thing that a model is asked, with the metric that says how good an answer is.

An ordinary study has one part, and its metric is exact. A judge has a part for each panellist and
criterion.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_uppercase

import numpy as np

from shotorder.data.autorubric import submission_of
from shotorder.store.formats import Condition, Grades, Plan
from shotorder.store.table import MISSING, NO_NUMBER, Array
from shotorder.study import wording
from shotorder.study.values import RowId

# From answers and finite targets to how good each answer is, from 0 to 1.
Metric = Callable[[Array, Array], Array]


def exact(answers: Array, targets: Array) -> Array:
    return np.asarray(answers == targets, float)


def closeness(width: float, grades: Array, targets: Array) -> Array:
    """1 less the error, as a share of the scale. "Cannot assess" is a whole scale off."""
    return np.asarray(1 - (np.abs(grades - targets) / width).clip(0, 1))


@dataclass(frozen=True)
class Part:
    judge: str | None = None
    criterion: str | None = None
    grades: Grades | None = None
    # What the study calls the choices: their texts if all items share those, and else their marks.
    names: tuple[str, ...] = ()
    is_scale: bool = False

    @classmethod
    def of(cls, plan: Plan, condition: Condition) -> "Part":
        grades, prompt, judge = plan.grades(condition), plan.study.prompt, plan.study.judge
        if not (grades and judge):
            return cls(
                names=tuple(plan.choices or prompt.answers or prompt.marks or ascii_uppercase)
            )
        # AutoRubric's criteria aren't in the study.
        criterion = next(
            (criterion for criterion in judge.criteria if criterion.name == condition.criterion),
            None,
        )
        names = [answer.strip() for answer in grades.answers]
        if criterion and criterion.options:  # Those are answered by their numbers.
            names = [*(option.label for option in criterion.options), wording.NOT_APPLICABLE][
                : len(names)
            ]
        is_scale = bool(criterion and criterion.scale)
        return cls(condition.judge, condition.criterion, grades, tuple(names), is_scale)

    @property
    def values(self) -> Array:
        """Each choice's grade. Empty where the answers are no grades."""
        values = self.grades.values if self.grades else []
        return np.array([NO_NUMBER if value is None else value for value in values])

    @property
    def width(self) -> float | None:
        """The range of the scale. None unless the answers are grades in an order."""
        if not self.grades or self.grades.ordered is False:
            return None
        return float(np.ptp(self.values[np.isfinite(self.values)])) or 1

    @property
    def metric(self) -> Metric:
        return partial(closeness, self.width) if self.width else exact

    def targets(self, plan: Plan, items: Sequence[RowId], labels: Array) -> Array:
        """(item,): each label's position or grade, or a rating that lies between two grades."""
        if not self.grades:
            return np.where(labels == MISSING, np.nan, labels)
        rated = dict(zip(plan.items, self.grades.ratings or [], strict=False))
        ratings = np.array([rated.get(item) for item in items], float)
        return np.where(np.isnan(ratings), np.append(self.values, np.nan)[labels], ratings)

    def worth(self, targets: Array, choices: int) -> Array:
        """(item, choice): the metric of giving that choice. NaN where an item has no target."""
        answers = self.values if self.grades else np.arange(choices)
        is_known = np.isfinite(targets)[:, None]
        return np.where(
            is_known, self.metric(answers, np.nan_to_num(targets[:, None], posinf=0)), np.nan
        )


def parts_of(plan: Plan) -> list[tuple[Part, list[Condition]]]:
    """Each part with its conditions, in the plan's order."""
    conditions: dict[tuple[str | None, str | None], list[Condition]] = {}
    for condition in plan.conditions:
        conditions.setdefault((condition.judge, condition.criterion), []).append(condition)
    return [(Part.of(plan, of_part[0]), of_part) for of_part in conditions.values()]


def units_of(plan: Plan, items: Sequence[RowId]) -> dict[RowId, list[int]]:
    """The positions in `items` that count as one unit, such as a submission's requirements.

    A submission that lost a requirement for its length is no unit.
    """
    if not any(grades.item_weights for grades in (plan.criteria or {}).values()):
        return {item: [column] for column, item in enumerate(items)}
    units: dict[RowId, list[int]] = {}
    for column, item in enumerate(items):
        units.setdefault(submission_of(item), []).append(column)
    incomplete = set(map(submission_of, plan.dropped))
    return {name: columns for name, columns in units.items() if name not in incomplete}

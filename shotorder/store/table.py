"""Answers by condition, item and repeat: what a study's and a judge's statistics both work on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shotorder.study.values import RowId

MISSING = -1
# A judge's "cannot assess" or "not applicable".
NO_NUMBER = np.inf
ANSWER = np.dtype(
    [
        # A choice's position, or for free text a number for each distinct answer to the item.
        ("prediction", np.int32),
        # 1 or 0, or MISSING with no label.
        ("correct", np.int8),
        # A judge's value for its choice.
        ("grade", np.float64),
        # Whether it came only after a repair prompt.
        ("repaired", np.bool_),
    ]
)
FAILED = np.array((MISSING, MISSING, np.nan, False), ANSWER)


@dataclass(frozen=True)
class Grid:
    """Both arrays have the axes (condition, item, repeat)."""

    items: Sequence[RowId]
    # Of type ANSWER. One that failed, or was never asked for, is FAILED.
    answers: NDArray[Any]
    # Which were asked for.
    observed: NDArray[np.bool_]

    @classmethod
    def empty(cls, conditions: int, items: Sequence[RowId], repeats: int) -> Self:
        shape = conditions, len(items), repeats
        return cls(items, np.full(shape, FAILED), np.zeros(shape, bool))

    @classmethod
    def of_grades(
        cls, items: Sequence[RowId], grades: NDArray[Any], observed: NDArray[np.bool_]
    ) -> Self:
        """For a judge of which only the grades are known. NaN is a failure."""
        answers = np.full(grades.shape, FAILED)
        answers["grade"] = grades
        return cls(items, answers, observed)

    def with_conditions(self, rows: Sequence[int]) -> "Grid":
        return Grid(self.items, self.answers[list(rows)], self.observed[list(rows)])

    def with_items(self, columns: Sequence[int]) -> "Grid":
        items, kept = [self.items[column] for column in columns], list(columns)
        return Grid(items, self.answers[:, kept], self.observed[:, kept])

"""The answers to one part of a study, as arrays. Statistics, choosing and the gate all read it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shotorder.study.values import RowId

Array = NDArray[Any]
# No answer, or no label.
MISSING = -1
# The grade of "cannot assess" or "not applicable".
NO_NUMBER = np.inf
# An answer's status. REPAIRED means that it came only after a repair prompt.
NOT_ASKED, FAILED, ANSWERED, REPAIRED = range(4)
# A condition stops, and is left out, once more than this share of its answers has failed.
MOST_FAILED = 0.1
# A table's arrays, by their first axis.
_BY_CONDITION = ("status", "answer", "metric", "scores", "fields", "entries", "ballots")
_BY_ITEM = ("label", "target", "identical", "constant", "distances", "ballot_distances")


@dataclass(frozen=True)
class Units:
    """The units of tests and intervals. A unit is an item, or all the items of one group.

    Each method takes values whose last axis is the item, and keeps their mean.
    """

    # (item,): the number of each one's group. None if every item is a unit.
    groups: Array | None = None

    def where(self, items: Any) -> "Units":
        """Return the units of the items that an index or a mask picks."""
        return self if self.groups is None else Units(self.groups[items])

    def sums(self, values: Array) -> Array:
        if self.groups is None:
            return values
        names, unit_of = np.unique(self.groups, return_inverse=True)
        sums = np.zeros((len(names), *values.shape[:-1]))
        np.add.at(sums, unit_of, np.moveaxis(values, -1, 0))
        return np.moveaxis(sums, 0, -1)

    def changes(self, values: Array) -> Array:
        """Give each unit its part of a difference. A large group can then never decide alone."""
        if self.groups is None:
            return values
        sums = self.sums(values)
        return np.asarray(np.round(sums * sums.shape[-1] / values.shape[-1], 12))

    def levels(self, values: Array) -> Array:
        """Give each unit a value whose scatter shows how uncertain a share is."""
        if self.groups is None:
            return values
        mean = values.mean(-1, keepdims=True)
        return np.asarray(np.round(mean + self.changes(values - mean), 9))


# Each item is a unit.
ITEMS = Units()


@dataclass(frozen=True)
class Table:
    """`status`, `answer` and `metric` have the axes (condition, item, repeat)."""

    items: Sequence[RowId]
    status: Array
    # A choice's position in the data's own order. Free text has a number for each distinct answer.
    answer: Array
    # How good each answer is, from 0 to 1. NaN without an answer or a target.
    metric: Array
    # (item,): the position of the right choice.
    label: Array
    # (item,): what the metric compares an answer with. Only a finite one counts.
    target: Array
    # (condition, item, choice), padded with minus infinity. Written answers have no choices here.
    scores: Array
    # (choice,): each one's grade. Empty where the answers are no grades.
    values: Array
    units: Units = ITEMS
    # (item, 2): the baseline's first two answers, if it was asked twice.
    identical: Array | None = None
    # Of free text, (item,): the metric of the best constant answer.
    constant: Array | None = None
    # (item,): for each, the distances between its answers. None if they are the same or not.
    distances: Array | None = None
    # (condition, item, field): 1 where the first answer has that field of a JSON label right.
    fields: Array | None = None
    # (condition, item): the list's entries that the first answer names, as a tuple in its order.
    entries: Array | None = None
    # As the first repeat of `answer`, and as `distances`, for replies read without their labels.
    # None where a label has no say in how a reply is read.
    ballots: Array | None = None
    ballot_distances: Array | None = None

    @classmethod
    def empty(cls, conditions: int, items: Sequence[RowId], repeats: int) -> Self:
        shape = conditions, len(items), repeats
        return cls(
            items=items,
            status=np.full(shape, NOT_ASKED, np.int8),
            answer=np.full(shape, MISSING, np.int32),
            metric=np.full(shape, np.nan),
            label=np.full(len(items), MISSING, np.int16),
            target=np.full(len(items), np.nan),
            scores=np.empty((conditions, len(items), 0)),
            values=np.empty(0),
        )

    @classmethod
    def of_grades(cls, items: Sequence[RowId], grades: Array, is_asked: Array) -> Self:
        """Build a table for a judge of which only the grades are known. NaN is a failure."""
        table, is_given = cls.empty(len(grades), items, grades.shape[2]), ~np.isnan(grades)
        values, table.answer[is_given] = np.unique(grades[is_given], return_inverse=True)
        table.status[is_asked] = FAILED
        table.status[is_given] = ANSWERED
        return replace(table, values=values)

    @property
    def is_asked(self) -> Array:
        return np.asarray(self.status != NOT_ASKED)

    @property
    def repaired(self) -> int:
        return int(np.sum(self.status == REPAIRED))

    @cached_property
    def grade(self) -> Array:
        """(condition, item, repeat). NaN is a failure, and NO_NUMBER is "cannot assess"."""
        return np.asarray(np.append(self.values, np.nan)[self.answer])

    @cached_property
    def is_right(self) -> Array:
        """(condition, item, repeat). A grade is right if it is the label, however near it comes."""
        if len(self.values):
            return np.asarray((self.answer == self.label[:, None]) & (self.answer != MISSING))
        return np.asarray(self.metric == 1)

    def fails_too_often(self, share: float = MOST_FAILED) -> Array:
        """(condition,): whether more than `share` of its answers failed."""
        failed, asked = np.sum(self.status == FAILED, (1, 2)), self.is_asked.sum((1, 2))
        return np.asarray(failed > np.round(share * asked, 9))

    def with_conditions(self, rows: Sequence[int]) -> "Table":
        return replace(self, **self._picked(_BY_CONDITION, list(rows)))

    def with_items(self, columns: Sequence[int]) -> "Table":
        kept = list(columns)
        arrays = self._picked(_BY_CONDITION, np.s_[:, kept]) | self._picked(_BY_ITEM, kept)
        items = [self.items[column] for column in kept]
        return replace(self, items=items, units=self.units.where(kept), **arrays)

    def _picked(self, names: Sequence[str], index: Any) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in names}
        return {name: array[index] for name, array in arrays.items() if array is not None}

    def with_failures(self, is_failure: Array) -> "Table":
        """Count the given answers as failed too."""
        return replace(
            self,
            status=np.where(is_failure & self.is_asked, np.int8(FAILED), self.status),
            answer=np.where(is_failure, MISSING, self.answer),
            metric=np.where(is_failure, np.nan, self.metric),
        )

    def with_failures_as_wrong(self) -> "Table":
        """Count each failure as wrong. That is for choosing a prompt, as a failure can't ship."""
        is_wrong = (self.status == FAILED) & np.isfinite(self.target)[:, None]
        return replace(self, metric=np.where(is_wrong, 0, self.metric))

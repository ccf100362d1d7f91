"""What a check works on: one judge's scores for one criterion."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.store.formats import Level
from shotorder.store.grid import Grid
from shotorder.study.values import RowId

# The report's fields that can't be had without the items' and examples' texts.
NEED_TEXTS = ["overfitting_signals", "representativeness_flag"]
# By judge, criterion, configuration and item.
Rationales = dict[tuple[str | None, str | None, str, RowId], str]


@dataclass(frozen=True)
class Configuration:
    id: str
    # None for zero-shot, which is a baseline and not a choice of examples.
    set: str | None
    ordering: str | None = None
    example_scores: tuple[float | None, ...] | None = None
    # Of a run: the condition's level of each factor. A file's `swap` is here too.
    levels: Mapping[str, Level] = field(default_factory=dict)


@dataclass(frozen=True)
class GradedExample:
    id: RowId
    text: str
    score: float | None


@dataclass(frozen=True)
class Texts:
    """What the signals and representativeness need from the study's data."""

    items: list[str]
    sets: dict[str, list[GradedExample]]
    pool_scores: Array
    pool_words: Array


@dataclass(frozen=True)
class Scores:
    judge: str | None
    criterion: str | None
    configurations: list[Configuration]
    # A row for each configuration. A score file can repeat some prompts more often than others.
    grid: Grid
    scale: tuple[float, float]
    # True for likelihoods, where identical prompts can't disagree.
    is_exact: bool = False
    texts: Texts | None = None
    # Why a field of the report can't be had, by field.
    lacking: dict[str, str] = field(default_factory=dict)
    # Sentences on what the whole input had that wasn't read as a score.
    unread: list[str] = field(default_factory=list)
    # Whether `scale` is only the range of the scores.
    is_scale_observed: bool = False
    # (item,): people's scores, and NaN where an item has none.
    gold: Array | None = None
    # Whether the grades are names in no order, so that any two are equally far apart.
    is_nominal: bool = False

    @property
    def items(self) -> Sequence[RowId]:
        return self.grid.items

    @cached_property
    def grades(self) -> Array:
        """(configuration, item, repeat). NaN is a failure, and NO_NUMBER is "cannot assess"."""
        return np.ascontiguousarray(self.grid.answers["grade"])

    def keeping(self, rows: list[int]) -> "Scores":
        kept = [self.configurations[row] for row in rows]
        return replace(self, configurations=kept, grid=self.grid.with_conditions(rows))

    @cached_property
    def abstained(self) -> Array:
        """(configuration, item): most of its answers have no number."""
        return np.asarray(np.isinf(self.grades).sum(2) > np.isfinite(self.grades).sum(2))

    @cached_property
    def means(self) -> Array:
        """(configuration, item), over repeats. NaN where there is no number."""
        return np.where(self.abstained, np.nan, mean_of(self.grades, 2))

    @cached_property
    def sets(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for row, each in enumerate(self.configurations):
            if each.set is not None:
                found.setdefault(each.set, []).append(row)
        return found

    @cached_property
    def few_shot(self) -> list[int]:
        return [row for rows in self.sets.values() for row in rows]

    @cached_property
    def set_means(self) -> Array:
        """(set, item)"""
        means = [mean_of(self.means[rows], 0) for rows in self.sets.values()]
        return np.reshape(means, (len(means), len(self.items)))

    @cached_property
    def zero_shot(self) -> Array | None:
        rows = [row for row, each in enumerate(self.configurations) if each.set is None]
        return mean_of(self.means[rows], 0) if rows else None


def mean_of(values: Array, axis: int) -> Array:
    """Over the numbers, and NaN where there is none."""
    is_number = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(is_number, values, 0).sum(axis) / is_number.sum(axis))


def median_of(values: Array) -> Array:
    """Over the numbers of the first axis, and NaN where there is none."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmedian(np.where(np.isfinite(values), values, np.nan), 0))


def range_of(values: Array) -> Array:
    """Over the first axis, and NaN with under two numbers."""
    highest, lowest = (x.reduce(values, 0, initial=np.nan) for x in (np.fmax, np.fmin))
    return np.where(np.isfinite(values).sum(0) > 1, highest - lowest, np.nan)


def tidy(values: Array) -> Array:
    """So that 0.8 - 0.3 doesn't exceed a threshold of 0.5."""
    return np.round(values, 9)

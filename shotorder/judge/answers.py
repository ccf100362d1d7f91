"""A judge's single answers, as the `reliability` rule compares them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shotorder.analysis import agreement
from shotorder.analysis.intervals import Array
from shotorder.analysis.regression import mean_of
from shotorder.judge.schema import Agreement
from shotorder.judge.scores import Scores, commonest, tidy
from shotorder.store.formats import Level


@dataclass(frozen=True)
class Answers:
    """Of the configurations with examples. Zero-shot counts only where there is no other."""

    scores: Scores
    # What a distance is a share of.
    width: float

    @cached_property
    def rows(self) -> list[int]:
        return self.scores.few_shot or list(range(len(self.scores.configurations)))

    @cached_property
    def levels(self) -> list[dict[str, Level | None]]:
        """For each of `rows`."""
        own = [self.scores.configurations[row] for row in self.rows]
        return [{"set": each.set, "order": each.ordering, **each.levels} for each in own]

    @cached_property
    def grades(self) -> Array:
        """(configuration, item, repeat), and NaN where there is no number."""
        grades = self.scores.grades[self.rows]
        return np.where(np.isfinite(grades), grades, np.nan)

    @cached_property
    def single(self) -> Array:
        """(answer, item)"""
        return as_raters(self.grades)

    @cached_property
    def unscored(self) -> Array:
        """(answer, item): 1 for a failure or "cannot assess", and NaN where none was asked for."""
        return as_raters(
            np.where(self.scores.table.is_asked[self.rows], np.isnan(self.grades), np.nan)
        )

    @cached_property
    def usual(self) -> Array:
        """For each item its mean score, or of names the commonest."""
        if self.scores.is_nominal:
            return commonest(self.single)
        return mean_of(self.single, 0)

    def distance(self, grades: Array, others: Array) -> Array:
        apart = np.abs(grades - others)
        return np.asarray(np.sign(apart) if self.scores.is_nominal else apart / self.width)

    def errors(self, gold: Array) -> Array:
        """For each item."""
        return mean_of(self.distance(self.single, gold), 0)

    def agreement(self, gold: Array | None) -> Agreement | None:
        if gold is None:
            return None
        is_paired = np.isfinite(self.single - gold)
        if not is_paired.any():
            return None
        given, wanted = self.single[is_paired], np.broadcast_to(gold, is_paired.shape)[is_paired]
        apart, is_ordered = tidy(np.abs(given - wanted)), not self.scores.is_nominal
        return Agreement(
            items=int(is_paired.any(0).sum()),
            exact=float(np.mean(apart == 0)),
            within_one=float(np.mean(apart <= 1)) if is_ordered and self.width > 1 else None,
            kappa=agreement.kappa(given, wanted, not is_ordered),
            spearman=agreement.spearman(given, wanted) if is_ordered else None,
            mean_absolute_error=float(apart.mean()) if is_ordered else None,
        )


def as_raters(grades: Array) -> Array:
    """From (configuration, item, repeat) to (answer, item)."""
    configurations, items, repeats = grades.shape
    return grades.swapaxes(1, 2).reshape(configurations * repeats, items)

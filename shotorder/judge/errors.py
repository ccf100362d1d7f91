"""How far each of a judge's configurations is from people's scores: what a choice goes by."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from shotorder.analysis.differences import Difference, paired_difference
from shotorder.analysis.intervals import Array
from shotorder.judge.gold import gold_grades
from shotorder.judge.scores import mean_of
from shotorder.judge.total import submissions_of
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Grades
from shotorder.store.results import Results, read_full_grid


@dataclass(frozen=True)
class Errors:
    # By configuration: (item,), as a share of the scale, averaged over judges and criteria.
    of: dict[str, Array]
    # The range of the criteria's scale, if they have one in common.
    width: float | None

    @property
    def items(self) -> int:
        return len(next(iter(self.of.values()), ()))

    def growth(self, first: str, second: str) -> Difference:
        """In units of the largest change seen, so that single steps get the exact test."""
        changes = self.of[second] - self.of[first]
        unit = float(np.abs(changes).max()) or 1
        found = paired_difference((changes / unit).round(12))
        return Difference(found.delta * unit, [each * unit for each in found.interval], found.p)


def errors_of(folder: RunFolder) -> Errors:
    """Of the configurations and labelled items that failures left, from the first repeat."""
    return errors_in(folder, read_full_grid(folder).without_failures())


def errors_in(folder: RunFolder, results: Results, repeats: int = 1) -> Errors:
    """`results` are some of the folder's. An item's error is the mean of its first `repeats`."""
    plan, golds = results.plan, gold_grades(folder, folder.plan())
    criteria, answered = plan.criteria or {}, set(results.items)
    columns = [n for n, item in enumerate(plan.items) if item in answered]
    by_name = defaultdict(list)
    for condition, grades in zip(plan.conditions, results.grid.answers["grade"], strict=True):
        name, own = str(condition.criterion), np.full(len(plan.items), np.nan)
        gold = golds[name][columns, None]
        own[columns] = error_of(grades[:, :repeats], gold, criteria[name]).mean(1)
        by_name[str(condition.configuration)].append(own)
    parts = len({(each.judge, each.criterion) for each in folder.plan().conditions})
    whole = {name: mean_of(np.array(own), 0) for name, own in by_name.items() if len(own) == parts}
    rows = np.array(list(whole.values())).reshape(len(whole), len(plan.items))
    # The requirements of one submission aren't independent, so they make one item.
    together = submissions_of(plan, next(iter(criteria.values()))).values()
    rows = np.transpose([mean_of(rows[:, own], 1) for own in together])
    widths = {None if each.ordered is False else _width(each) for each in criteria.values()}
    return Errors(
        dict(zip(whole, rows[:, np.isfinite(rows).all(0)], strict=True)),
        widths.pop() if len(widths) == 1 else None,
    )


def constant_error(folder: RunFolder, results: Results) -> float:
    """That of a judge that gives every item each criterion's best single grade."""
    plan, golds = results.plan, gold_grades(folder, folder.plan())
    answered, best = set(results.items), {}
    is_kept = np.array([item in answered for item in plan.items])
    for name, criterion in (plan.criteria or {}).items():
        values = np.array([each for each in criterion.values if each is not None])
        totals = np.nansum(error_of(values, golds[name][is_kept, None], criterion), 0)
        best[name] = values[totals.argmin()]
    answers = results.grid.answers.copy()
    for own, condition in zip(answers, plan.conditions, strict=True):
        own["grade"] = best[str(condition.criterion)]
    errors = errors_in(folder, replace(results, grid=replace(results.grid, answers=answers)))
    return float(np.mean(list(errors.of.values())))


def _width(grades: Grades) -> float:
    values = [each for each in grades.values if each is not None]
    return max(values) - min(values) or 1


def error_of(grades: Array, gold: Array, criterion: Grades) -> Array:
    """NaN where people gave no number. "Cannot assess" is a whole scale off, so it can't win."""
    apart = np.abs(grades - np.where(np.isfinite(gold), gold, np.nan))
    shares = np.sign(apart) if criterion.ordered is False else apart / _width(criterion)
    return np.asarray(shares.clip(0, 1))

"""What a check works on: one judge's scores for one criterion."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import zip_longest

import numpy as np

from shotorder.errors import InputError, brief
from shotorder.stats.inference import mean_of
from shotorder.store.formats import Level, Plan
from shotorder.store.parts import Part
from shotorder.store.table import Array, Table
from shotorder.study.judge import Criterion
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
    table: Table
    scale: tuple[float, float]
    # True for likelihoods, where identical prompts can't disagree.
    is_exact: bool = False
    texts: Texts | None = None
    # Why a field of the report can't be had, by field.
    lacking: dict[str, str] = field(default_factory=dict)
    # Cautions about the whole input, such as what wasn't read as a score.
    unread: list[str] = field(default_factory=list)
    # Whether `scale` is only the range of the scores.
    is_scale_observed: bool = False
    # (item,): human scores, and NaN where an item has none.
    gold: Array | None = None
    # Where the options have no order: their names. A grade is then a position among them.
    classes: tuple[str, ...] = ()
    # Of a pairwise judge whose study says so: each grade's side as -1 or 1, and 0 for a tie.
    sides: Mapping[float, int] = field(default_factory=dict)

    @property
    def items(self) -> Sequence[RowId]:
        return self.table.items

    @property
    def is_nominal(self) -> bool:
        return bool(self.classes)

    @property
    def width(self) -> float:
        """The furthest that two grades can be apart. Any two classes are 1 apart."""
        return 1 if self.classes else self.scale[1] - self.scale[0]

    @property
    def is_scale_known(self) -> bool:
        """Scores from 0 to 1 are taken as the whole scale, even where none was given."""
        return not self.is_scale_observed or self.scale == (0, 1)

    def shown(self, grade: float) -> float | str:
        return self.classes[int(grade)] if self.classes else float(grade)

    def recoded(self, recode: Callable[[Array], Array]) -> "Scores":
        """Apply `recode` to every number: the judge's, people's and the examples'."""

        def numbers(grades: Array) -> Array:
            return np.where(np.isfinite(grades), recode(grades), grades)

        def example_score(score: float | None) -> float | None:
            return None if score is None else float(recode(np.array(score)))

        configurations = [
            replace(
                configuration,
                example_scores=configuration.example_scores
                and (*map(example_score, configuration.example_scores),),
            )
            for configuration in self.configurations
        ]
        texts = self.texts
        if texts:
            sets = {
                name: [replace(example, score=example_score(example.score)) for example in examples]
                for name, examples in texts.sets.items()
            }
            texts = replace(texts, sets=sets, pool_scores=numbers(texts.pool_scores))
        return replace(
            self,
            configurations=configurations,
            table=replace(self.table, values=numbers(self.table.values)),
            texts=texts,
            gold=None if self.gold is None else numbers(self.gold),
        )

    def measures(self) -> Iterator[tuple[str | None, "Scores"]]:
        """What can be averaged: the grades, or for each class given, a score of 1 where it is."""
        if not self.classes:
            yield None, self
            return
        for position in np.unique(self.grades[np.isfinite(self.grades)]).tolist() or [0]:
            indicator = self.recoded(partial(_is_class, position))
            yield self.classes[int(position)], replace(indicator, scale=(0, 1), classes=())

    @property
    def grades(self) -> Array:
        """(configuration, item, repeat). NaN is a failure, and NO_NUMBER is "cannot assess"."""
        return self.table.grade

    def repeated(self, rows: list[int]) -> Array:
        """Return `grades` of these rows, or the noise control's if they were asked only once."""
        table = self.table
        if table.identical is None or self.grades.shape[2] > 1:
            return self.grades[rows]
        return np.asarray(np.append(table.values, np.nan)[table.identical[None]])

    def keeping(self, rows: list[int]) -> "Scores":
        kept = [self.configurations[row] for row in rows]
        return replace(self, configurations=kept, table=self.table.with_conditions(rows))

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
        by_set: dict[str, list[int]] = {}
        for row, configuration in enumerate(self.configurations):
            if configuration.set is not None:
                by_set.setdefault(configuration.set, []).append(row)
        return by_set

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
        rows = [
            row
            for row, configuration in enumerate(self.configurations)
            if configuration.set is None
        ]
        return mean_of(self.means[rows], 0) if rows else None


def as_gold(grades: Array) -> Array | None:
    """Keep only the numbers. Return None if there is none."""
    is_number = np.isfinite(grades)
    return np.where(is_number, grades, np.nan) if is_number.any() else None


def _is_class(position: float, grades: Array) -> Array:
    return np.asarray(grades == position, float)


def grade_text(grade: float | str, form: str = "g") -> str:
    """A number, or a class's name."""
    return brief(grade) if isinstance(grade, str) else format(grade, form)


def votes_of(values: Array) -> Array:
    """Count how many values along the first axis equal each one. A non-number gets 0."""
    votes = np.zeros(values.shape, int)
    for kind in np.unique(values[np.isfinite(values)]):
        votes += (values == kind) * np.sum(values == kind, 0)
    return votes


def commonest(values: Array) -> Array:
    """Take the first axis's commonest number, or NaN if it has none. The first wins a tie."""
    if not len(values):
        return np.full(values.shape[1:], np.nan)
    winners = np.take_along_axis(values, votes_of(values).argmax(0, keepdims=True), 0)[0]
    return np.where(np.isfinite(winners), winners, np.nan)


def median_of(values: Array) -> Array:
    """Take the median of the first axis's numbers, or NaN if it has none."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmedian(np.where(np.isfinite(values), values, np.nan), 0))


def range_of(values: Array) -> Array:
    """Take the range of the first axis, or NaN if it has under two numbers."""
    highest, lowest = (x.reduce(values, 0, initial=np.nan) for x in (np.fmax, np.fmin))
    return np.where(np.isfinite(values).sum(0) > 1, highest - lowest, np.nan)


def tidy(values: Array) -> Array:
    """Round away floating-point error, so that 0.8 - 0.3 doesn't exceed a threshold of 0.5."""
    return np.round(values, 9)


def class_names(labels: Iterable[str | None]) -> tuple[str, ...]:
    """Sort the classes alphabetically, so that two runs number them alike."""
    return tuple(sorted(label for label in labels if label is not None))


def class_labels(plan: Plan, part: Part) -> list[str | None]:
    """Each choice's name, and None for "cannot assess". Empty if the part has an order."""
    if not part.grades or part.grades.ordered is not False:
        return []
    # A plan holds none of AutoRubric's text, so those options go by the model's answers.
    criteria = plan.study.judge.criteria if plan.study.judge else []
    options = next(
        (criterion.options for criterion in criteria if criterion.name == part.criterion), None
    )
    labels = [option.label for option in options] if options else part.grades.answers
    pairs = zip_longest(labels, part.grades.values)
    return [None if value is None else label for label, value in pairs]


def with_classes(scores: Scores, criterion: Criterion) -> Scores:
    """A score file's scores, in which a class is the value that `criterion` gives it."""
    if criterion.ordered is not False:
        return scores
    names = class_names(option.label for option in criterion.options or [] if not option.na)
    positions = {
        option.value: names.index(option.label)
        for option in criterion.options or []
        if not option.na
    }
    if len(positions) < len(names):
        raise InputError(
            f"Two options of {brief(criterion.name)} have one value, so a score doesn't say which "
            "was given. Give each option its own value."
        )

    def recode(values: Array) -> Array:
        return np.select([values == value for value in positions], [*positions.values()], np.nan)

    scale = 0, len(names) - 1
    return replace(scores.recoded(recode), scale=scale, is_scale_observed=False, classes=names)

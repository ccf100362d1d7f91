"""Options in no order are known by their names, so that nothing depends on their values."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.errors import InputError, brief
from shotorder.judge.scores import Scores
from shotorder.store.formats import Plan
from shotorder.store.parts import Part
from shotorder.study.judge import Criterion


def class_names(labels: Iterable[str | None]) -> tuple[str, ...]:
    """In alphabetical order, so that two runs number them alike."""
    return tuple(sorted(label for label in labels if label is not None))


def class_labels(plan: Plan, part: Part) -> list[str | None]:
    """Each choice's name, and None for "cannot assess". Empty if the part has an order."""
    if not part.grades or part.grades.ordered is not False:
        return []
    # A plan holds none of AutoRubric's text, so those options go by the model's answers.
    criteria = plan.study.judge.criteria if plan.study.judge else []
    options = next((x.options for x in criteria if x.name == part.criterion), None)
    labels = [option.label for option in options] if options else part.grades.answers
    pairs = zip_longest(labels, part.grades.values)
    return [None if value is None else label for label, value in pairs]


def with_classes(scores: Scores, criterion: Criterion) -> Scores:
    """A score file's scores, in which a class is the value that `criterion` gives it."""
    if criterion.ordered is not False:
        return scores
    names = class_names(option.label for option in criterion.options or [] if not option.na)
    positions = {x.value: names.index(x.label) for x in criterion.options or [] if not x.na}
    if len(positions) < len(names):
        raise InputError(
            f"Two options of {brief(criterion.name)} have one value, so a score doesn't say which "
            "was given. Give each option its own value."
        )

    def recode(values: Array) -> Array:
        return np.select([values == value for value in positions], [*positions.values()], np.nan)

    scale = 0, len(names) - 1
    return replace(scores.recoded(recode), scale=scale, is_scale_observed=False, classes=names)

"""Options in no order are known by their names, so that nothing depends on their values."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.errors import InputError, brief
from shotorder.judge.scores import Scores
from shotorder.store.formats import Plan
from shotorder.study.judge import Criterion


def class_names(labels: Iterable[str | None]) -> tuple[str, ...]:
    """In alphabetical order, so that two runs number them alike."""
    return tuple(sorted(label for label in labels if label is not None))


def class_labels(plan: Plan, name: str) -> list[str | None]:
    """Each choice's name, and None for "cannot assess". Empty if the criterion has an order."""
    grades = (plan.criteria or {})[name]
    if grades.ordered is not False:
        return []
    # A plan holds none of AutoRubric's text, so those options go by the model's answers.
    criteria = plan.study.judge.criteria if plan.study.judge else []
    options = next((criterion.options for criterion in criteria if criterion.name == name), None)
    labels = [option.label for option in options] if options else grades.answers
    return [None if value is None else label for label, value in zip_longest(labels, grades.values)]


def with_class_positions(plan: Plan) -> Plan:
    """The plan, with each unordered option's position among the classes in place of its value."""
    criteria = dict(plan.criteria or {})
    for name, grades in criteria.items():
        if labels := class_labels(plan, name):
            names = class_names(labels)
            positions = [None if label is None else names.index(label) for label in labels]
            criteria[name] = grades.model_copy(update={"values": positions})
    return plan.model_copy(update={"criteria": criteria})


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

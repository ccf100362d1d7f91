"""The texts and the pool behind a judge's scores, read from the study's data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shotorder.data.dataset import Dataset
from shotorder.data.rows import Rows
from shotorder.errors import InputError, brief, suggest
from shotorder.gate.scores import GradedExample, Scores, Texts
from shotorder.plan.draw import example_sets, with_defaults
from shotorder.plan.labelling import GradedPart, Grading
from shotorder.study.judge import Criterion
from shotorder.study.values import RowId


class StudyTexts:
    def __init__(self, dataset: Dataset) -> None:
        self.grading, self._fields = Grading(dataset), dataset.template.fields
        self._items = {item: index for index, item in enumerate(self.grading.rows.ids)}
        self.pool_index = {row: index for index, row in enumerate(self.grading.pool.ids)}

    def _text(self, rows: Rows, index: int) -> str:
        """The fields alone, because the template's words are in every row."""
        row = rows.table.rows[index]
        return "\n".join(str(row[name]) for name in self._fields if row.get(name))

    def of(
        self,
        criterion: str,
        values: Sequence[float | None],
        items: Sequence[RowId],
        sets: dict[str, list[int]],
    ) -> Texts:
        """`values` has each choice's grade, and `sets` each set's rows as indices into the pool."""
        grading, pool = self.grading, self.grading.pool
        labels = grading.labels[criterion]
        if unknown := [item for item in items if item not in self._items]:
            hint = suggest(str(unknown[0]), map(str, self._items))
            raise InputError(f"The study's data has no item {brief(unknown[0])}. {hint}")

        def shown(index: int) -> GradedExample:
            label = labels[index]
            score = None if label is None else values[label]
            return GradedExample(pool.ids[index], self._text(pool, index), score)

        graded = [
            example for example in map(shown, grading.sides.of_pool) if example.score is not None
        ]
        return Texts(
            [self._text(grading.rows, self._items[item]) for item in items],
            {name: list(map(shown, members)) for name, members in sets.items()},
            np.array([example.score for example in graded]),
            np.array([len(example.text.split()) for example in graded]),
        )


def _one_of(name: str | None, known: list[str], column: str) -> str:
    if name is None and len(known) > 1:
        raise InputError(f"The study has several of them, so the score file needs a `{column}`")
    if name is not None and name not in known:
        raise InputError(f"The study has no {column} {brief(name)}. {suggest(name, known)}")
    return name or known[0]


def criterion_of(scores: Scores, study: StudyTexts) -> Criterion:
    criteria = study.grading.rubric.criteria
    return criteria[_one_of(scores.criterion, list(criteria), "criterion")].criterion


def with_texts(scores: Scores, study: StudyTexts) -> Scores:
    rubric = study.grading.rubric
    criterion = criterion_of(scores, study).name
    judge = _one_of(scores.judge, [panellist.id for panellist in rubric.judge.panel], "judge")
    wanted = with_defaults(study.grading.rows.dataset).examples
    drawn = example_sets(wanted, GradedPart(study.grading, judge, criterion), lambda _: 0)
    sized = {f"{name}_{len(rows)}shot": rows for name, rows in drawn}
    known = sized if len(dict(drawn)) < len(drawn) else dict(drawn)
    sets = {name: known[_one_of(name, list(known), "example_set_id")] for name in scores.sets}
    texts = study.of(criterion, rubric.criteria[criterion].values, scores.items, sets)
    for configuration in scores.configurations:
        theirs = [example.score for example in texts.sets.get(configuration.set or "", [])]
        if configuration.example_scores and Counter(configuration.example_scores) != Counter(
            theirs
        ):
            raise InputError(
                f"{brief(configuration.id)} has the example_scores "
                f"{list(configuration.example_scores)}, but the study's set has {theirs}. "
                "Name the rows that were shown in examples.sets."
            )
    return replace(scores, texts=texts)

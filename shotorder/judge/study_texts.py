"""The texts and the pool behind a judge's scores, read from the study's data."""

from collections.abc import Sequence

import numpy as np

from shotorder.data.resources import Resources
from shotorder.data.rows import Rows
from shotorder.design.grading import Grading
from shotorder.errors import InputError, brief, suggest
from shotorder.judge.scores import GradedExample, Texts
from shotorder.study.schema import RowId


class StudyTexts:
    def __init__(self, resources: Resources) -> None:
        self.grading, self._fields = Grading(resources), resources.template.fields
        self._items = {item: index for index, item in enumerate(self.grading.rows.ids)}
        self.pool_index = {row: index for index, row in enumerate(self.grading.pool.ids)}

    def _text(self, rows: Rows, index: int) -> str:
        """The fields alone, because the template's words are in every row."""
        row = rows.table.rows[index]
        return "\n".join(str(row[name]) for name in self._fields if row.get(name))

    def of(self, criterion: str, items: Sequence[RowId], sets: dict[str, list[int]]) -> Texts:
        """`sets` has each set's rows, as indices into the pool."""
        grading, pool = self.grading, self.grading.pool
        labels, values = grading.labels[criterion], grading.rubric.criteria[criterion].values
        if unknown := [item for item in items if item not in self._items]:
            hint = suggest(str(unknown[0]), map(str, self._items))
            raise InputError(f"The study's data has no item {brief(unknown[0])}. {hint}")

        def shown(index: int) -> GradedExample:
            label = labels[index]
            score = None if label is None else values[label]
            return GradedExample(pool.ids[index], self._text(pool, index), score)

        graded = [each for each in map(shown, grading.pool_side) if each.score is not None]
        return Texts(
            [self._text(grading.rows, self._items[item]) for item in items],
            {name: list(map(shown, members)) for name, members in sets.items()},
            np.array([each.score for each in graded]),
            np.array([len(each.text.split()) for each in graded]),
        )

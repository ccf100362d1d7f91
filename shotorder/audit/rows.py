"""The audit's own reading of ids, labels and texts."""

import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

from shotorder.data.resources import Resources
from shotorder.data.tables import Row, Table, parse_list
from shotorder.data.templates import Template
from shotorder.study.schema import RowId


@dataclass(frozen=True)
class ShownExample:
    """An example's row, and the texts that a prompt shows of it."""

    id: RowId
    row: Row
    question: str
    separator: str
    answer: str
    reason: str


def is_blank(value: Any) -> bool:
    return value is None or value != value or str(value).strip() == ""


@lru_cache(maxsize=4096)
def meaning(label: str) -> str | Fraction:
    """What labels are compared by: their number, or else their text without case."""
    text = unicodedata.normalize("NFKC", label).strip().casefold()
    if re.fullmatch(
        r"[+-]?(\d{1,30}(\.\d{0,30}|,\d\d?)?|\.\d{1,30})(e[+-]?\d\d?)?", text, re.ASCII
    ):
        return Fraction(text.replace(",", "."))
    return text


def find(label: str, names: list[str]) -> int | None:
    """The position of `label` in `names`: as typed, or else by its meaning. None if absent."""
    if label in names:
        return names.index(label)
    return next((n for n, name in enumerate(names) if meaning(name) == meaning(label)), None)


def identifier(value: Any) -> RowId:
    """The id that a cell stands for: 7, 7.0 and "7" are all 7."""
    text = str(int(value) if isinstance(value, float) and value % 1 == 0 else value).strip()
    digits = re.sub(r"\.0+$", "", text)
    return int(digits) if re.fullmatch("0|-?[1-9][0-9]{0,14}", digits) else text


def squeezed(text: str) -> str:
    return re.sub(r"\s+", " ", text.lower()).strip()


@lru_cache(maxsize=256)
def _compiled(template: str) -> Template:
    return Template(template, "prompt.template")


def question_of(resources: Resources, row: Row, template: str | None) -> str:
    """How `row` is asked: by `template`, or without one by the task or the default template."""
    if template:
        return _compiled(template).render(row)
    if resources.task:
        return resources.task.read(row, as_example=False).question
    return resources.template.render(row)


class Source:
    """The items' or the pool's rows by id. `gold` has the position of each right choice."""

    def __init__(self, table: Table, resources: Resources) -> None:
        self._resources, self._task = resources, resources.task
        column = resources.study.data.id
        self.rows: dict[RowId, Row] = {
            identifier(row[column]) if column else number: row
            for number, row in enumerate(table.rows)
        }
        if len(self.rows) < len(table.rows):
            raise ValueError("an id is repeated in the data")
        self.gold: dict[RowId, int | None] = {}

    def label(self, row_id: RowId) -> str | None:
        value = self._resources.label.read(self.rows[row_id])
        return None if is_blank(value) else str(value)

    def choices(self, row_id: RowId) -> list[str]:
        if self._task:
            return list(self._task.read(self.rows[row_id], as_example=False).choices)
        if self._resources.study.is_free_text:
            cell = self._resources.label.read(self.rows[row_id])
            cells = parse_list(cell) if isinstance(cell, str) and cell[:2] == '["' else cell
            listed = cells if isinstance(cells, list) else [cells]
            return [str(each) for each in listed if not is_blank(each)]
        if own := self._resources.choices:
            return [str(choice) for choice in parse_list(own.read(self.rows[row_id]))]
        return self._resources.study.prompt.answers or []

    def text(self, row_id: RowId) -> str:
        """What tells whether two rows ask the same thing."""
        if not self._task:
            return squeezed(self._resources.template.render_trimmed(self.rows[row_id]))
        reading = self._task.read(self.rows[row_id], as_example=False)
        return squeezed(reading.question) or squeezed(" ".join(sorted(reading.choices)))

    def first_field(self, row_id: RowId) -> str:
        if self._task:
            return self.shown(row_id).question
        return str(self.rows[row_id].get(self._resources.template.fields[0]))

    def shown(self, row_id: RowId) -> ShownExample:
        row, gold = self.rows[row_id], self.gold[row_id]
        if gold is None:
            raise ValueError(f"the example {row_id!r} has no label")
        if not self._task:
            return show(self._resources, row_id, row, self.choices(row_id)[gold])
        reading = self._task.read(row, as_example=True)
        texts = reading.question, reading.separator, reading.answer, _reason(self._resources, row)
        return ShownExample(row_id, row, *texts)


def _reason(resources: Resources, row: Row) -> str:
    column = resources.study.examples.reason
    reason = row.get(column) if column else None
    return "" if is_blank(reason) else resources.study.prompt.reason_separator + str(reason)


def show(resources: Resources, row_id: RowId, row: Row, answer: str) -> ShownExample:
    question, separator = resources.template.render(row), resources.study.prompt.answer_separator
    return ShownExample(row_id, row, question, separator, answer, _reason(resources, row))


def read_sources(resources: Resources) -> tuple[Source, Source | None]:
    """The items and the pool: one object if they share their rows, and no pool if per item."""
    items = Source(resources.items, resources)
    pool = None
    if resources.pool is not None:
        pool = items if resources.pool is resources.items else Source(resources.pool, resources)
    sources = list(dict.fromkeys(filter(None, (items, pool))))
    if task := resources.task:
        for source in sources:
            for row_id, row in source.rows.items():
                source.gold[row_id] = task.read(row, as_example=source is not items).gold
        return items, pool
    if resources.study.judge:
        return items, pool
    if resources.study.is_free_text:
        for source in sources:
            source.gold = {row_id: 0 if source.choices(row_id) else None for row_id in source.rows}
        return items, pool
    mapping = resources.study.prompt.choices
    are_answers = not isinstance(mapping, dict) and all(
        (label := source.label(row_id)) is None or find(label, source.choices(row_id)) is not None
        for source in sources
        for row_id in source.rows
    )
    for source in sources:
        for row_id in source.rows:
            label, choices = source.label(row_id), source.choices(row_id)
            source.gold[row_id] = _gold(label, choices, mapping, are_answers)
    return items, pool


def _gold(label: str | None, choices: list[str], mapping: Any, are_answers: bool) -> int | None:
    if label is None:
        return None
    if isinstance(mapping, dict):
        found = find(label, list(mapping))
        found = None if found is None else choices.index(list(mapping.values())[found])
    else:
        found = find(label, choices if are_answers else [str(n) for n in range(len(choices))])
    if found is None:
        raise ValueError(f"the label {label!r} matches no choice")
    return found

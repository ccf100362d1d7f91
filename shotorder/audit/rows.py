"""The audit's own reading of ids, labels and texts."""

import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

from shotorder.data.resources import Resources
from shotorder.data.tables import Row, Table, parse_list
from shotorder.study.schema import RowId


@dataclass(frozen=True)
class Shown:
    """An example as it appears in a prompt."""

    id: RowId
    question: str
    separator: str
    answer: str
    reason: str


def is_blank(value: Any) -> bool:
    return value is None or value != value or str(value).strip() == ""


@lru_cache(maxsize=4096)
def meaning(label: str) -> str | Fraction:
    text = unicodedata.normalize("NFKC", label).strip().casefold()
    if re.fullmatch(
        r"[+-]?(\d{1,30}(\.\d{0,30}|,\d\d?)?|\.\d{1,30})(e[+-]?\d\d?)?", text, re.ASCII
    ):
        return Fraction(text.replace(",", "."))
    return text


def find(label: str, names: list[str]) -> int | None:
    exact = [n for n, name in enumerate(names) if name == label]
    return next(
        iter(exact or [n for n, x in enumerate(names) if meaning(x) == meaning(label)]), None
    )


def identifier(value: Any) -> RowId:
    text = str(int(value) if isinstance(value, float) and value % 1 == 0 else value).strip()
    digits = re.sub(r"\.0+$", "", text)
    return int(digits) if re.fullmatch("0|-?[1-9][0-9]{0,14}", digits) else text


def squeezed(text: str) -> str:
    return re.sub(r"\s+", " ", text.lower()).strip()


class Source:
    def __init__(self, table: Table, resources: Resources) -> None:
        self._resources, self._task = resources, resources.task
        column = resources.study.data.id
        self.rows: dict[RowId, Row] = {
            identifier(record[column]) if column else number: record
            for number, record in enumerate(table.rows)
        }
        if len(self.rows) < len(table.rows):
            raise ValueError("an id is repeated in the data")
        self.gold: dict[RowId, int | None] = {}

    def label(self, row: RowId) -> str | None:
        value = self._resources.label.read(self.rows[row])
        return None if is_blank(value) else str(value)

    def choices(self, row: RowId) -> list[str]:
        if self._task:
            return list(self._task.read(self.rows[row], as_example=False).choices)
        if self._resources.study.is_free_text:
            cell = self._resources.label.read(self.rows[row])
            cells = parse_list(cell) if isinstance(cell, str) and cell[:2] == '["' else cell
            listed = cells if isinstance(cells, list) else [cells]
            return [str(each) for each in listed if not is_blank(each)]
        if own := self._resources.choices:
            return [str(choice) for choice in parse_list(own.read(self.rows[row]))]
        return self._resources.study.prompt.answers or []

    def text(self, row: RowId) -> str:
        if not self._task:
            return squeezed(self._resources.template.render_trimmed(self.rows[row]))
        reading = self._task.read(self.rows[row], as_example=False)
        return squeezed(reading.question) or squeezed(" ".join(sorted(reading.choices)))

    def question(self, row: RowId) -> str:
        if self._task:
            return self._task.read(self.rows[row], as_example=False).question
        return self._resources.template.render(self.rows[row])

    def first_field(self, row: RowId) -> str:
        if self._task:
            return self.shown(row).question
        return str(self.rows[row].get(self._resources.template.fields[0]))

    def shown(self, row: RowId) -> Shown:
        record, gold = self.rows[row], self.gold[row]
        if gold is None:
            raise ValueError(f"the example {row!r} has no label")
        if not self._task:
            return show(self._resources, row, record, self.choices(row)[gold])
        reading = self._task.read(record, as_example=True)
        reason = _reason(self._resources, record)
        return Shown(row, reading.question, reading.separator, reading.answer, reason)


def _reason(resources: Resources, record: Row) -> str:
    reason = record.get(resources.study.examples.reason or "\0")
    return "" if is_blank(reason) else resources.study.prompt.reason_separator + str(reason)


def show(resources: Resources, row: RowId, record: Row, answer: str) -> Shown:
    question, separator = resources.template.render(record), resources.study.prompt.answer_separator
    return Shown(row, question, separator, answer, _reason(resources, record))


def read_sources(resources: Resources) -> tuple[Source, Source | None]:
    items = Source(resources.items, resources)
    pool = None
    if resources.pool is not None:
        pool = items if resources.pool is resources.items else Source(resources.pool, resources)
    sources = list(dict.fromkeys(filter(None, (items, pool))))
    if task := resources.task:
        for source in sources:
            for row, record in source.rows.items():
                source.gold[row] = task.read(record, as_example=source is not items).gold
        return items, pool
    if resources.study.judge:
        return items, pool
    if resources.study.is_free_text:
        for source in sources:
            source.gold = {row: 0 if source.choices(row) else None for row in source.rows}
        return items, pool
    mapping = resources.study.prompt.choices
    are_answers = not isinstance(mapping, dict) and all(
        (label := source.label(row)) is None or find(label, source.choices(row)) is not None
        for source in sources
        for row in source.rows
    )
    for source in sources:
        for row in source.rows:
            source.gold[row] = _gold(source.label(row), source.choices(row), mapping, are_answers)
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

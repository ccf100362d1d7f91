"""The audit's own reading of ids, labels and texts."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

from shotorder import limits
from shotorder.data.lists import parse_list
from shotorder.data.resources import Resources
from shotorder.data.tables import Row, Table
from shotorder.data.templates import Template
from shotorder.errors import InputError
from shotorder.study.schema import StudyConfig
from shotorder.study.values import RowId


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
        column = resources.id_column
        self.rows: dict[RowId, Row] = {
            identifier(row[column]) if column else number: row
            for number, row in enumerate(table.rows)
        }
        if len(self.rows) < len(table.rows):
            raise ValueError("an id is repeated in the data")
        self.gold: dict[RowId, int | None] = {}
        self.skipped = 0

    def skip(self, ids: list[RowId]) -> None:
        for row_id in ids:
            del self.rows[row_id]
        self.skipped += len(ids)

    def is_readable(self, row_id: RowId, *, as_example: bool) -> bool:
        """Whether the row has a label and sound choices, be the label among them or not."""
        resources, row = self._resources, self.rows[row_id]
        try:
            if self._task:
                self._task.read(row, as_example=as_example)
                return True
            if resources.study.is_free_text:
                entries = self._accepted(row_id)
                is_sound = not all(map(is_blank, entries))
            else:
                entries = resources.study.prompt.answers or []
                if resources.choices:
                    entries = parse_list(resources.choices.read(row))
                is_sound = (
                    isinstance(entries, list)
                    and 2 <= len(entries) <= limits.CHOICES
                    and not any(map(is_blank, entries))
                    and self.label(row_id) is not None
                )
        except InputError:
            return False
        return is_sound and not any(isinstance(each, dict | list) for each in entries)

    def _accepted(self, row_id: RowId) -> list[Any]:
        """The entries of a free-text label."""
        cell = self._resources.label.read(self.rows[row_id])
        if isinstance(cell, str):
            openings, text = ('["', "['"), "".join(cell.split())
            is_list = text[:2] in openings or text == "[]"
            cell = parse_list(cell) if is_list else cell
        return cell if isinstance(cell, list) else [cell]

    def label(self, row_id: RowId) -> str | None:
        value = self._resources.label.read(self.rows[row_id])
        return None if is_blank(value) else str(value)

    def choices(self, row_id: RowId) -> list[str]:
        if self._task:
            return list(self._task.read(self.rows[row_id], as_example=False).choices)
        if self._resources.study.is_free_text:
            return [str(each) for each in self._accepted(row_id) if not is_blank(each)]
        if own := self._resources.choices:
            return [str(x) for x in parse_list(own.read(self.rows[row_id]))]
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
    if resources.study.data.skip_unusable and not resources.study.judge:
        for source in sources:
            is_pool = source is not items
            source.skip([x for x in source.rows if not source.is_readable(x, as_example=is_pool)])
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
    _match_labels(sources, resources.study)
    return items, pool


def _match_labels(sources: list[Source], study: StudyConfig) -> None:
    """Labels are all answers, marks, letters or positions: whichever leaves fewest unknown."""
    mapping, marks = study.prompt.choices, study.prompt.marks
    ways: list[Sequence[str] | None] = [None, *([marks, ascii_uppercase] if marks else []), ()]
    tried = []
    for way in ways:
        golds = [
            {x: _gold(source.label(x), source.choices(x), mapping, way) for x in source.rows}
            for source in sources
        ]
        unknown = [
            [x for x, gold in own.items() if gold is None and source.label(x) is not None]
            for source, own in zip(sources, golds, strict=True)
        ]
        tried.append((golds, unknown))
        if not any(unknown):
            break
    golds, unknown = min(tried, key=lambda each: sum(map(len, each[1])))
    for source, own, ids in zip(sources, golds, unknown, strict=True):
        if ids and not study.data.skip_unusable:
            raise ValueError(f"the label {source.label(ids[0])!r} matches no choice")
        source.skip(ids)
        source.gold = {row_id: own[row_id] for row_id in source.rows}


def _gold(
    label: str | None, choices: list[str], mapping: Any, marks: Sequence[str] | None
) -> int | None:
    """None for a label that is missing or unknown. With no marks it is a position, or a text."""
    if label is None:
        return None
    if isinstance(mapping, dict):
        found = find(label, list(mapping))
        return None if found is None else choices.index(list(mapping.values())[found])
    if marks:
        return find(label.strip().strip("()."), [x.strip("().") for x in marks[: len(choices)]])
    return find(label, choices if marks is None else [str(n) for n in range(len(choices))])

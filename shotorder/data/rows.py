"""A study's rows as text: ids, questions, choices and gold answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from shotorder import limits
from shotorder.data import labels
from shotorder.data.resources import Resources
from shotorder.data.tables import Row, Table, parse_list
from shotorder.errors import InputError, brief, suggest
from shotorder.study.schema import RowId, row_id


@dataclass(frozen=True)
class Item:
    id: RowId
    row: Row
    question: str
    choices: tuple[str, ...]
    gold: int | None
    # The texts that count as right where the model writes its answer.
    accepted: tuple[str, ...] = ()
    is_probe: bool = False


@dataclass(frozen=True)
class ExampleRow:
    id: RowId
    row: Row
    question: str
    separator: str
    answer: str
    reason: str | None = None
    label: int | None = None


def normalised(text: str) -> str:
    return " ".join(text.lower().split())


def reason_in(row: Row, column: str | None) -> str | None:
    return labels.label_text(row.get(column)) if column else None


class Rows:
    """One split. Rows are addressed by index, and only those in use are ever rendered."""

    def __init__(self, table: Table, resources: Resources) -> None:
        self.table, self.resources = table, resources
        self.golds: list[int | None] = []
        self.ids = self._ids()

    def __len__(self) -> int:
        return len(self.table.rows)

    @contextmanager
    def at(self, index: int) -> Iterator[Row]:
        """Give a row, and put its file and row before any error about it."""
        try:
            yield self.table.rows[index]
        except InputError as error:
            raise InputError(f"{self.table.where(index)}: {error}") from None

    def _ids(self) -> list[RowId]:
        column = self.resources.study.data.id
        if column is None:
            return list(range(len(self)))
        first: dict[RowId, int] = {}
        for index, row in enumerate(self.table.rows):
            if labels.label_text(row.get(column)) is None:
                raise InputError(f"{self.table.where(index)}: no id in the column {column!r}")
            identifier = row_id(row[column])
            if first.setdefault(identifier, index) != index:
                raise InputError(
                    f"{self.table.where(index)}: the id {brief(identifier)} is also at "
                    f"{self.table.where(first[identifier])}. Make ids unique, or remove data.id."
                )
        return list(first)

    def gold(self, index: int) -> int:
        gold = self.golds[index]
        if gold is None:
            raise InputError(f"{self.table.where(index)}: no label; add one or remove the row")
        return gold

    def choices(self, index: int) -> tuple[str, ...]:
        with self.at(index) as row:
            if task := self.resources.task:
                return task.read(row, as_example=False).choices
            if self.resources.study.is_free_text:
                return _accepted(self.resources.label.read(row))
            if self.resources.choices is None:
                return tuple(self.resources.study.prompt.answers or ())
            return listed_choices(self.resources.choices.read(row))

    def item(self, index: int) -> Item:
        choices, gold = self.choices(index), self.gold(index)
        accepted = choices if self.resources.study.is_free_text else (choices[gold],)
        row, question = self.table.rows[index], self.question(index)
        return Item(self.ids[index], row, question, choices, gold, accepted)

    def example(self, index: int) -> ExampleRow:
        study, task = self.resources.study, self.resources.task
        answer = "" if task else self.choices(index)[self.gold(index)]
        with self.at(index) as row:
            if task:
                reading = task.read(row, as_example=True)
                parts = reading.question, reading.separator, reading.answer
            else:
                parts = (
                    self.resources.template.render(row),
                    study.prompt.answer_separator,
                    answer,
                )
            reason = reason_in(row, study.examples.reason)
            return ExampleRow(self.ids[index], row, *parts, reason, self.golds[index])

    def question(self, index: int) -> str:
        with self.at(index) as row:
            if task := self.resources.task:
                return task.read(row, as_example=False).question
            return self.resources.template.render(row)

    def screen_text(self, index: int) -> str:
        """What the leak screen compares. It never includes the label."""
        with self.at(index) as row:
            if task := self.resources.task:
                reading = task.read(row, as_example=False)
                return normalised(reading.question) or normalised(" ".join(sorted(reading.choices)))
            return normalised(self.resources.template.render_trimmed(row))

    def question_text(self, index: int) -> str:
        """The text that an MD5 names: the template's first field."""
        if self.resources.task:
            return self.example(index).question
        return str(self.table.rows[index].get(self.resources.template.fields[0]))


def listed_choices(cell: Any) -> tuple[str, ...]:
    """A row's own choices, from the cell that lists them."""
    found = parse_list(cell)
    texts = [labels.label_text(each) for each in found] if isinstance(found, list) else []
    if not 2 <= len(texts) <= limits.CHOICES or None in texts:
        raise InputError(
            f"prompt.choices gives {brief(found)}, not 2 to {limits.CHOICES} listed texts"
        )
    return tuple(map(str, texts))


def _accepted(cell: Any) -> tuple[str, ...]:
    """A free-text label is one right answer, or a list of them. Examples show the first."""
    if isinstance(cell, dict):
        raise InputError(f"data.label gives {brief(cell)}, not an answer or a list of answers")
    is_list = isinstance(cell, list) or str(cell).startswith('["')
    return tuple(filter(None, map(labels.label_text, parse_list(cell) if is_list else [cell])))


def read_rows(resources: Resources) -> tuple[Rows, Rows | None]:
    """The items split and the pool, which are one object if they are one file."""
    if not resources.task and not resources.template.fields:
        raise InputError("prompt.template shows no column; add one as {{column}}")
    if not resources.task:
        given = (
            [each.label or each.name for each in resources.judge.criteria]
            if resources.judge
            else [str(resources.study.data.label)]
        )
        for name in resources.template.fields:
            if name.casefold() in map(str.casefold, given):
                raise InputError(
                    f"prompt.template shows the label {brief(name)}, which gives each item's "
                    "answer away.\nEnd it before the answer; examples get theirs added."
                )
    items = Rows(resources.items, resources)
    pool = None
    if resources.pool is not None:
        pool = items if resources.is_one_source else Rows(resources.pool, resources)
    splits = [items] if pool is None or pool is items else [items, pool]
    if task := resources.task:
        for rows in splits:
            for index in range(len(rows)):
                with rows.at(index) as row:
                    rows.golds.append(task.read(row, as_example=rows is not items).gold)
    elif resources.study.is_free_text:
        for rows in splits:
            rows.golds = [0 if rows.choices(index) else None for index in range(len(rows))]
    elif not resources.judge:
        _assign_golds(splits, resources)
    return items, pool


def _assign_golds(splits: list[Rows], resources: Resources) -> None:
    """Labels are read one way for the whole study, never row by row."""
    given, answers = resources.study.prompt.choices, tuple(resources.study.prompt.answers or ())
    ways = labels.WAYS
    if isinstance(given, dict):
        names, positions = tuple(given), [answers.index(answer) for answer in given.values()]
        ways = [
            lambda label, _: None if (n := labels.match(label, names)) is None else positions[n]
        ]
    failures = []
    for way in ways:
        unknown = []
        for rows in splits:
            rows.golds = []
            for index, label in enumerate(_labels(rows)):
                choices = answers or rows.choices(index)
                with rows.at(index):
                    rows.golds.append(None if label is None else way(label, choices))
                if label is not None and rows.golds[-1] is None:
                    unknown.append((rows, index, label))
        if not unknown:
            return
        failures.append((len(unknown), way, *unknown[0]))
    total, way, rows, index, label = min(failures, key=lambda failure: failure[0])
    valid: Any = given if isinstance(given, dict) else rows.choices(index)
    hint = suggest(label, valid)
    if way is labels.position:
        hint = f"Positions run from 0 to {len(valid) - 1}."
    raise InputError(
        f"{rows.table.where(index)}: unknown label {brief(label)} ({total:,} such rows). {hint}\n"
        "Correct the row, or map labels to answers in prompt.choices: {label: answer, ...}."
    )


def _labels(rows: Rows) -> Iterator[str | None]:
    for index in range(len(rows)):
        with rows.at(index) as row:
            label = labels.label_text(rows.resources.label.read(row))
        yield label

"""A study's rows as text: ids, questions, choices and gold answers."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from shotorder.data import labels
from shotorder.data.dataset import Dataset
from shotorder.data.lists import is_list_of_texts, parse_list
from shotorder.data.tables import DataTable, Row
from shotorder.data.templates import listed_choices
from shotorder.errors import InputError, brief
from shotorder.study.values import RowId, as_list, row_id

NO_LABEL = "no label"
SKIP = "set data.skip_unusable: true to leave such rows out"


@dataclass(frozen=True)
class Item:
    id: RowId
    row: Row
    question: str
    choices: tuple[str, ...]
    gold: int | None
    # The texts that count as right where the model writes its answer. Empty without a label.
    accepted: tuple[str, ...] = ()
    is_probe: bool = False
    # The row that a probe asks about, unless the model wrote its question.
    probe_row: Row | None = None
    # Where a condition says other words for the answers: the data's own, in the same order.
    meanings: tuple[str, ...] = ()
    # What else a reply may call each answer, and its position.
    spellings: Mapping[str, int] = field(default_factory=dict)
    # Where answers name a list's entries: each entry's name, and how right it is.
    entries: tuple[str, ...] = ()
    gains: tuple[float, ...] = ()
    # Which of those entries the condition shows at each position.
    shown: tuple[int, ...] = ()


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

    def __init__(self, table: DataTable, dataset: Dataset) -> None:
        self.table, self.dataset = table, dataset
        self.golds: list[int | None] = []
        self.ids = self._ids()
        # The place and the problem of each row that was left out.
        self.skipped: list[tuple[str, str]] = []
        self._screen_texts: dict[RowId, str] = {}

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
        column = self.dataset.id_column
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

    def leave_out(self, problems: dict[int, str]) -> None:
        """Remove unusable rows, by index, if the study allows it. The others keep their ids."""
        if not problems:
            return
        first = min(problems)
        problem = f"{self.table.where(first)}: {problems[first]}"
        if len(problems) == len(self):
            raise InputError(f"{problem}\nNo row of this file is usable.")
        if not self.dataset.study.data.skip_unusable:
            raise InputError(
                f"{problem}\nCorrect the row ({len(problems):,} of {len(self):,} are unusable), "
                f"or {SKIP}."
            )
        self.skipped += [(self.table.where(n), problems[n]) for n in sorted(problems)]
        self.table = self.table.without(problems)
        self.ids = [kept for n, kept in enumerate(self.ids) if n not in problems]
        self.golds = [gold for n, gold in enumerate(self.golds) if n not in problems]

    def gold(self, index: int) -> int:
        gold = self.golds[index]
        if gold is None:
            raise InputError(f"{self.table.where(index)}: {NO_LABEL}; add one, or {SKIP}")
        return gold

    def choices(self, index: int) -> tuple[str, ...]:
        with self.at(index) as row:
            return self.choices_in(row)

    def choices_in(self, row: Row) -> tuple[str, ...]:
        """A row's choices. For free text, its accepted answers; an example shows the first."""
        dataset = self.dataset
        if dataset.task:
            return dataset.task.read(row, as_example=False).choices
        if dataset.study.is_free_text:
            cell = dataset.label.read(row)
            objects = as_list(cell)
            if objects and all(isinstance(x, dict) for x in objects) and self._takes_objects:
                return tuple(json.dumps(x, ensure_ascii=False, default=str) for x in objects)
            if isinstance(cell, dict):
                raise InputError(
                    f"data.label gives {brief(cell)}, not an answer or a list of answers. To "
                    "compare objects, set generation.match: json"
                )
            is_list = isinstance(cell, list) or is_list_of_texts(cell)
            answers = self._entries(cell, "data.label") if is_list else [cell]
            texts = tuple(filter(None, map(labels.label_text, answers)))
            # A set's parts make one answer, where other metrics accept any entry of the list.
            is_set = texts and dataset.study.reply_settings.match == "set"
            return (", ".join(texts),) if is_set else texts
        if dataset.choices is None:
            return tuple(dataset.study.prompt.answers or ())
        return listed_choices(self._entries(dataset.choices.read(row), "prompt.choices"))

    @property
    def _takes_objects(self) -> bool:
        study = self.dataset.study
        return study.reply_settings.match == "json" or bool(study.answered_list)

    def _entries(self, cell: Any, key: str) -> Any:
        """The list in `cell`, none of whose entries would be shown as Python prints an object."""
        entries = parse_list(cell)
        if isinstance(entries, list) and any(isinstance(x, dict | list) for x in entries):
            raise InputError(
                f"{key} gives {brief(entries)}, whose entries aren't texts; pick a field of each, "
                "as in \"{{column | map(attribute='text') | list}}\""
            )
        return entries

    def item(self, index: int) -> Item:
        choices, gold, accepted = self.choices(index), self.golds[index], tuple[str, ...]()
        if gold is not None:
            # Equal choices get equal scores, and the first of them wins.
            if not (self.dataset.task or self.dataset.study.prompt.options):
                gold = choices.index(choices[gold])
            accepted = choices if self.dataset.study.is_free_text else (choices[gold],)
        row, question = self.table.rows[index], self.question(index)
        return Item(self.ids[index], row, question, choices, gold, accepted)

    def example(self, index: int) -> ExampleRow:
        study, task = self.dataset.study, self.dataset.task
        answer = "" if task else self.choices(index)[self.gold(index)]
        with self.at(index) as row:
            if task:
                reading = task.read(row, as_example=True)
                parts = reading.question, reading.separator, reading.answer
            else:
                parts = (
                    self.dataset.template.render(row),
                    study.prompt.answer_separator,
                    answer,
                )
            reason = reason_in(row, study.examples.reason)
            return ExampleRow(self.ids[index], row, *parts, reason, self.golds[index])

    def question(self, index: int) -> str:
        with self.at(index) as row:
            if task := self.dataset.task:
                return task.read(row, as_example=False).question
            return self.dataset.template.render(row)

    def screen_text(self, index: int) -> str:
        """What the leak screen compares. It never includes the label."""
        if not self.dataset.study.has_examples:
            return self._screen_text(index)
        if (row := self.ids[index]) not in self._screen_texts:
            self._screen_texts[row] = self._screen_text(index)
        return self._screen_texts[row]

    def _screen_text(self, index: int) -> str:
        with self.at(index) as row:
            if task := self.dataset.task:
                reading = task.read(row, as_example=False)
                return normalised(reading.question) or normalised(" ".join(sorted(reading.choices)))
            return normalised(self.dataset.template.render_trimmed(row))

    def question_text(self, index: int) -> str:
        """The text that an MD5 names: the template's first field."""
        if self.dataset.task:
            return self.example(index).question
        return str(self.table.rows[index].get(self.dataset.template.fields[0]))

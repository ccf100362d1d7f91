"""Render a new row from an export's recipe."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from shotorder.backends.embedding import embedder
from shotorder.data.dataset import Dataset
from shotorder.data.lists import entries_of, plain_value
from shotorder.data.logged import FIELDS, logged_cells
from shotorder.data.rows import ExampleRow, Rows, normalised
from shotorder.data.tables import DataTable, Row
from shotorder.data.task_groups import MEMBER
from shotorder.data.tasks import Task
from shotorder.data.templates import compiled_column
from shotorder.errors import InputError, brief
from shotorder.export.document import Recipe
from shotorder.plan.factors import ItemProfile, OrderFactor
from shotorder.plan.per_item_examples import PerItemExamples
from shotorder.plan.retrieval import Index
from shotorder.prompt.choices import read_choices, texts_in
from shotorder.prompt.orders import Order
from shotorder.prompt.prompt import Prompt, Question
from shotorder.prompt.render import Renderer
from shotorder.prompt.style import PromptStyle
from shotorder.prompt.votes import sorted_examples
from shotorder.store.layout import Layout
from shotorder.study.schema import PerItem
from shotorder.study.values import RowId, row_id


@dataclass(frozen=True)
class Asked:
    """One row in one order."""

    # With its lists as they arrived.
    row: Row
    renderer: Renderer
    question: Question
    prompt: Prompt


class RowRenderer:
    def __init__(self, recipe: Recipe, dataset: Dataset | None) -> None:
        self._recipe, self._dataset = recipe, dataset
        self.task = dataset.task if dataset else None

    def orders(self, row: Mapping[str, Any]) -> list[Asked]:
        """Render the row in each order of the vote, or in the prompt's one order."""
        if not isinstance(row, Mapping):
            raise InputError(f"A row is a dict of columns, not {brief(row)}")
        recipe, columns = self._recipe, plain_value(row) | (self._recipe.constant_lists or {})
        if recipe.style.is_logged and FIELDS not in columns:
            columns |= logged_cells(columns, recipe.omitted_fields or (), recipe.own_columns or ())
        for name in columns.keys() & (recipe.list_columns or ()):
            columns[name] = entries_of(columns, name)
        styles, examples, asked = recipe.voters or [recipe.style], self._examples(columns), []
        for number, style in enumerate(styles):
            if recipe.sorts_examples:
                examples = tuple(sorted_examples(examples, Order.of_vote(number, len(styles))))
            asked.append(self._asked(columns, style, examples))
        return asked

    def _asked(self, row: Row, style: PromptStyle, examples: tuple[ExampleRow, ...]) -> Asked:
        renderer = Renderer(style, examples, self._task_for(row))
        bare = None if examples else style.bare_question
        try:
            if bare and compiled_column(bare, "prompt.bare_question").read(row) is None:
                raise KeyError(bare)
            question = renderer.render_item(row, self._id_of(row))
            return Asked(row, renderer, question, renderer.assemble(question))
        except (InputError, KeyError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"A row with the columns {list(row)} can't be asked: {problem}"
            ) from None

    def request_row(self, asked: Asked) -> Row:
        """Return the row for a request. No column of a vote's shows how a list arrived."""
        if asked.prompt.row is not None:
            return asked.prompt.row
        recipe, renderer = self._recipe, asked.renderer
        style = replace(renderer.style, withheld=tuple(recipe.withheld or ()))
        row = self._asked(asked.row, style, renderer.examples).prompt.row or {}
        if not recipe.voters or style.is_logged:
            return row
        sources = [source for source, _ in style.lists_in_prompt]
        entries = [x for source in sources for x in renderer.entries(asked.question, source)]
        return {name: cell for name, cell in row.items() if not _holds(cell, entries)}

    def _id_of(self, row: dict[str, Any]) -> RowId:
        """Return what seeds the row's own shuffles. Without an id, that is its content."""
        if (given := row.get(self._recipe.id_column or "")) is not None:
            return row_id(given)
        return json.dumps(row, sort_keys=True, default=str)

    def _task_for(self, row: dict[str, Any]) -> Task | None:
        """A task reads each row's label, which a new row may lack."""
        if not self.task:
            return None
        try:
            self.task.read(row, as_example=False)
        except InputError:
            return self.task.without_target()
        return self.task

    def answers_of(self, row: dict[str, Any]) -> list[str]:
        plain = Layout(choices=self._recipe.style.choices)
        return list(read_choices(plain, self._task_for(row), row, as_example=False).texts)

    def _examples(self, row: dict[str, Any]) -> tuple[ExampleRow, ...]:
        recipe, dataset = self._recipe, self._dataset
        if dataset and recipe.order:
            (level, shots), table = recipe.order, DataTable()
            table.begin("the row")
            table.add(1, {dataset.id_column or "": "new", **row})
            rows = Rows(table, dataset)
            if recipe.pool_texts:
                examples = self._nearest(rows.question(0), shots)
            else:
                examples = list(map(Renderer(recipe.style).render_example, _carried(rows)))
            if recipe.sorts_examples:
                return tuple(examples)
            order = OrderFactor(dataset.study, ItemProfile()).orders(shots)[level]
            return tuple(order.arranged(examples, self._id_of(row), row))
        task = str(row.get(MEMBER)) if dataset and dataset.group else ""
        if task not in recipe.examples:
            raise InputError(f"The row needs {MEMBER!r}, one of: {', '.join(recipe.examples)}")
        return tuple(recipe.examples[task])

    def _nearest(self, text: str, shots: int) -> list[ExampleRow]:
        index, by_text = self._index
        barred = [by_text[key]] if (key := normalised(text)) in by_text else []
        return [self._recipe.examples[""][n] for n in index.nearest(text, shots, barred)]

    @cached_property
    def _index(self) -> tuple[Index, dict[str, int]]:
        texts = self._recipe.pool_texts or []
        embed = embedder(self._dataset) if self._dataset else None
        return Index(texts, embed), {normalised(text): n for n, text in enumerate(texts)}


def _holds(cell: Any, entries: list[str]) -> bool:
    """Whether a cell is the text that holds these entries, or a list of their texts."""
    pairs = ((text, entry.strip()) for text in filter(None, texts_in(cell)) for entry in entries)
    return any(entry in text or (isinstance(cell, list) and text in entry) for text, entry in pairs)


def _carried(rows: Rows) -> list[ExampleRow]:
    """The examples that the one row carries, chosen as the run's items' were."""
    settings = rows.dataset.study.examples.per_item or PerItem()
    if settings.source != "global" and settings.column not in rows.table.rows[0]:
        raise InputError(f"The row needs its examples in {settings.column!r}, or [] if it has none")
    return PerItemExamples(rows, settings, are_all_items=False).of(0)

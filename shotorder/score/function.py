"""The user's own function as the metric."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

from shotorder.data.dataset import Dataset
from shotorder.data.functions import Function, FunctionError, call, load_function
from shotorder.data.lists import entries_of, plain_value
from shotorder.data.logged import FIELDS, MESSAGES
from shotorder.data.rows import Item
from shotorder.errors import brief
from shotorder.score.interface import TextMetric
from shotorder.score.metrics import as_text
from shotorder.study.generation import PythonMetric
from shotorder.study.schema import TOOLS


@dataclass(frozen=True)
class FunctionMetric(TextMetric):
    """`grade(answer, row)` gets the whole reply, or what `extract` took from it."""

    settings: PythonMetric
    dataset: Dataset
    row: dict[str, Any] | None = None

    gives_partial_credit = reads_whole_reply = reads_label = True
    has_constant, voter = False, "reply"

    def for_item(self, item: Item) -> Self:
        row = item.row
        if self.dataset.study.prompt.logged:
            lists = {name: entries_of(row, name) for name in (MESSAGES, TOOLS)}
            row = {name: cell for name, cell in row.items() if name != FIELDS} | lists
        return replace(self, row=row)

    def load(self) -> Function:
        settings, dataset = self.settings, self.dataset
        return load_function(settings.python, settings.sha256, dataset.base, dataset.access)

    def line_of(self, text: str, lines: list[str]) -> str | None:
        return text.strip()

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str:
        return line

    def identity(self, answer: str) -> str:
        return as_text(answer)

    def credit(self, answer: str, labels: Sequence[str]) -> float:
        grade = plain_value(call(self.load(), answer, self.row))
        if not (isinstance(grade, Real) and 0 <= float(grade) <= 1):
            raise FunctionError(
                f"{self.settings} returned {brief(grade)}, not a bool or a number from 0 to 1"
            )
        return float(grade)

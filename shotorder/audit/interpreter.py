"""Fill a layout a second time, from the orders in the plan and with none of the renderer's code.

It is never told an item's label, so a prompt that it confirms doesn't depend on one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, permutations
from operator import itemgetter
from typing import Any

from shotorder.audit.log import digest
from shotorder.data.lists import entries_of
from shotorder.data.rows import ExampleRow
from shotorder.data.tables import Row
from shotorder.data.tasks import Task
from shotorder.data.templates import compiled_column, compiled_field, compiled_template
from shotorder.data.tools import Tool, as_tools
from shotorder.prompt.choices import read_choices
from shotorder.store.formats import Condition
from shotorder.store.layout import (
    OPTION_ORDER,
    EachExample,
    ExampleTurns,
    Field,
    Join,
    Layout,
    Node,
    Value,
)
from shotorder.study.generation import matches_of

# A row, and the texts that a `Value` names.
Scope = tuple[Row, dict[str, str]]
_HIDDEN = "\ufdd0\ufdd1"


@dataclass(frozen=True)
class AskedRow:
    row: Row
    question: str
    # What the model says for each of the data's answers.
    answers: list[str]
    # As `RowChoices.ending`.
    ending: str | None


@dataclass(frozen=True)
class Interpreter:
    """Fills the layout of one condition."""

    layout: Layout
    condition: Condition
    item_id: object
    task: Task | None
    rubric: str

    def item(self, row: Row, has_examples: bool) -> AskedRow:
        row, layout = dict(row), self.layout
        for spec in layout.lists:
            if spec.columns[1:]:
                cells = self._ordered(spec.name, [row[column] for column in spec.columns], row)
                row.update(zip(spec.columns, cells, strict=True))
            elif spec.columns:
                entries = entries_of(row, spec.columns[0])
                row[spec.columns[0]] = self._ordered(spec.name, entries, row)
        asked = self._ask(row, as_example=False)
        if layout.bare_question and not has_examples:
            column = compiled_column(layout.bare_question, "prompt.bare_question")
            asked = replace(asked, question=str(column.read(row)))
        for spec in layout.lists:
            if spec.mirror:
                asked = replace(asked, answers=[asked.answers[n] for n in spec.mirror])
        return asked

    def example(self, example: ExampleRow) -> Scope:
        layout, row, question, answer = self.layout, example.row, example.question, example.answer
        if layout.marks or layout.label_words:
            asked = self._ask(row, as_example=True)
            row, question, answer = asked.row, asked.question, asked.answers[example.label or 0]
        elif layout.template and self.task:
            question = self._ask(row, as_example=True).question
        elif layout.template:
            question = compiled_template(layout.template).render(row)
        texts = {"separator": example.separator, "reason": example.reason or ""}
        return row, texts | {"question": question, "answer": answer}

    def contexts(self, asked: AskedRow, examples: Sequence[Scope]) -> list[str]:
        """Of a plain text: the one context, or one for each answer if the answers are contexts."""
        questions = [asked.question] if asked.ending is None else asked.answers
        scopes = [self._scope(replace(asked, question=question)) for question in questions]
        return [self._own_texts([self.layout.text or ""], x, examples)[0] for x in scopes]

    def messages(self, asked: AskedRow, examples: Sequence[Scope]) -> Iterator[tuple[str, str]]:
        layouts = self.layout.messages or ()
        nodes = [message.content for message in layouts if not isinstance(message, ExampleTurns)]
        contents = self._own_texts(nodes, self._scope(asked), examples)
        for message in layouts:
            if isinstance(message, ExampleTurns):
                for example in examples:
                    yield "user", _fill(message.user, example)
                    yield "assistant", _fill(message.assistant, example)
            elif (content := contents.pop(0)) or not message.is_optional:
                yield message.role, content

    def tools(self, asked: AskedRow) -> list[Tool]:
        return as_tools(entries_of(asked.row, self.layout.tools)) if self.layout.tools else []

    def _own_texts(self, nodes: list[Node], scope: Scope, examples: Sequence[Scope]) -> list[str]:
        """Fill the nodes, and let each pattern's matches outside the examples change places."""
        specs, hidden = [spec for spec in self.layout.lists if spec.pattern], list[str]()
        filled = [_fill(node, scope, examples, hidden if specs else None) for node in nodes]
        if not specs:
            return filled
        owners = [number for number, text in enumerate(filled) for _ in text.split(_HIDDEN)]
        texts = [piece for text in filled for piece in text.split(_HIDDEN)]
        for spec in specs:
            spans = [
                (number, *match.span(min(1, len(match.groups()))))
                for number, text in enumerate(texts)
                for match in matches_of(f"(?m){spec.pattern}", text)
            ]
            spans = [(number, start, end) for number, start, end in spans if start < end]
            entries = [texts[number][start:end] for number, start, end in spans]
            moved = zip(spans, self._ordered(spec.name, entries, scope[0]), strict=True)
            for (number, start, end), entry in reversed(list(moved)):
                texts[number] = texts[number][:start] + entry + texts[number][end:]
        by_node = groupby(zip(owners, texts, strict=True), itemgetter(0))
        return ["".join(hidden[:1]).join(text for _, text in pieces) for _, pieces in by_node]

    def continuations(self, asked: AskedRow) -> list[str]:
        said = asked.answers if asked.ending is None else [asked.ending] * len(asked.answers)
        texts = [_fill(self.layout.continuation or "", ({}, {"answer": x})) for x in said]
        if self.layout.ending and any(b.startswith(a) for a, b in permutations(texts, 2)):
            return [text + self.layout.ending for text in texts]
        return texts

    def _scope(self, asked: AskedRow) -> Scope:
        texts = {"question": asked.question, "rubric": self.rubric}
        if self.task:
            texts["description"] = self.task.description(asked.row)
        return asked.row, texts

    def _ordered(self, name: str, entries: list[Any], row: Row) -> list[Any]:
        order = order_of(self.condition, name, self.item_id, row, len(entries))
        return [entries[position] for position in order]

    def _ask(self, row: Row, *, as_example: bool) -> AskedRow:
        choices = read_choices(self.layout, self.task, row, as_example=as_example)
        question, answers, columns = choices.question, list(choices.texts), row
        if choices.marks:
            shown = list(range(len(answers)))
            for spec in self.layout.lists:
                is_spared = as_example or (spec.spares_references and choices.has_reference)
                if spec.name == OPTION_ORDER and not is_spared:
                    shown = self._ordered(OPTION_ORDER, shown, row)
            # Each answer's mark is the one that is written before its option.
            listed = [
                (mark, choices.texts[n]) for mark, n in zip(choices.marks, shown, strict=False)
            ]
            for (mark, _), position in zip(listed, shown, strict=True):
                answers[position] = mark
            lines = [f"{mark}{'.' * mark[-1].isalnum()} {text}" for mark, text in listed]
            columns = row | {"options": "\n".join(lines)}
            if spans := choices.lettered:
                question = spans.stem
                for (mark, text), lead, gap in zip(listed, spans.leads, spans.gaps, strict=True):
                    question += "".join(mark.strip("()") if x.isupper() else x for x in lead)
                    question += text + gap
        if self.layout.template:
            question = compiled_template(self.layout.template).render(columns)
        return AskedRow(row if self.task else columns, question, answers, choices.ending)


def order_of(condition: Condition, name: str, item: object, row: Row, length: int) -> list[int]:
    """Return which entry of an item's list stands at each position."""
    if seed := (condition.shuffles or {}).get(name):
        return _own_shuffle(seed, item, length)
    if not (move := (condition.moves or {}).get(name)):
        return (condition.orders or {})[name][str(length)]
    order = list(range(length))
    if order:
        index = int(float(compiled_column(move.column, "move").read(row)))
        order.insert(move.position - 1, order.pop(index))
    return order


def _own_shuffle(seed: str, item: object, length: int) -> list[int]:
    """Return an item's own shuffle, which is its first draw in hash order that moves anything."""
    order = forward = list(range(length))
    attempt = 0
    while order == forward and length > 1:
        ranks = [digest(f"{seed}:{item}:{attempt}:{position}") for position in forward]
        order, attempt = sorted(forward, key=ranks.__getitem__), attempt + 1
    return order


def _fill(
    node: Node, scope: Scope, examples: Sequence[Scope] = (), hidden: list[str] | None = None
) -> str:
    """With `hidden`, the examples' text goes there, and a mark keeps its place."""
    row, texts = scope
    if isinstance(node, Value):
        return texts[node.value]
    if isinstance(node, Field):
        given = {name: _fill(text, scope, examples, hidden) for name, text in node.given.items()}
        return compiled_field(node.jinja, node.key).fill(row, given)
    if isinstance(node, EachExample):
        block = node.separator.join(_fill(node.each_example, example) for example in examples)
        if hidden is None or not block:
            return block
        hidden.append(block)
        return _HIDDEN
    if isinstance(node, Join):
        parts = (_fill(part, scope, examples, hidden) for part in node.join)
        return node.separator.join(part for part in parts if part)
    return node

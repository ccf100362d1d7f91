"""Fill a layout a second time, from the orders in the plan and with none of the renderer's code.

It is never told an item's label, so a prompt that it confirms doesn't depend on one.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

from shotorder.audit.log import digest
from shotorder.data.delimited import fold_name
from shotorder.data.lists import entries_of
from shotorder.data.logged import FIELDS, MESSAGES
from shotorder.data.messages import Messages, exchanges, with_exchanges
from shotorder.data.rows import ExampleRow
from shotorder.data.tables import Row
from shotorder.data.tasks import Task
from shotorder.data.templates import compiled_column, compiled_field, compiled_template
from shotorder.data.tools import as_tools
from shotorder.prompt.choices import read_choices
from shotorder.store.formats import Condition
from shotorder.store.layout import (
    OPTION_ORDER,
    EachExample,
    ExampleTurns,
    Field,
    Join,
    Layout,
    MessageLayout,
    Node,
    Value,
)
from shotorder.study.generation import matches_of
from shotorder.study.schema import PromptList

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
        row, layout, mirrors = dict(row), self.layout, []
        for spec in layout.lists:
            if spec.columns[1:]:
                cells = [row[column] for column in spec.columns]
                order = order_of(self.condition, spec.name, self.item_id, row, cells)
                row.update(zip(spec.columns, [cells[n] for n in order], strict=True))
                mirrors += [spec.mirror] if spec.mirror and order[0] else []
            elif spec.columns:
                entries = entries_of(row, spec.columns[0])
                row[spec.columns[0]] = self._ordered(spec.name, entries, row, layout.entry_fields)
        asked = self._ask(row, as_example=False)
        if layout.bare_question and not has_examples:
            column = compiled_column(layout.bare_question, "prompt.bare_question")
            asked = replace(asked, question=str(column.read(row)))
        for mirror in mirrors:
            asked = replace(asked, answers=[asked.answers[n] for n in mirror])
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
        chats = [self.messages(replace(asked, question=x), examples) for x in questions]
        return [messages[0]["content"] for messages in chats]

    def messages(self, asked: AskedRow, examples: Sequence[Scope]) -> Messages:
        """A plain text is one message."""
        layout, hidden, messages = self.layout, list[str](), Messages()
        specs, scope = (
            [(x.name, x.in_prompt) for x in layout.lists if x.in_prompt],
            self._scope(asked),
        )
        if layout.is_logged:
            messages = json.loads(asked.row[MESSAGES])
        nodes = layout.messages
        turns, at = Messages(), 0
        for node in [MessageLayout("user", layout.text or "", False)] if nodes is None else nodes:
            if isinstance(node, ExampleTurns):
                at, roles = len(messages), {"user": node.user, "assistant": node.assistant}
                turns = [
                    {"role": x, "content": _fill(roles[x], y)} for y in examples for x in roles
                ]
                continue
            text = _fill(node.content, scope, examples, hidden if specs else None)
            if node.part and not node.continues:
                messages.append({"role": node.role, "content": []})
            if node.part and text:
                messages[-1]["content"].append({**node.part, "text": text})
            elif not node.part and (text or not node.is_optional):
                messages.append({"role": node.role, "content": text})
        if not layout.is_logged:
            at -= sum(message["content"] == [] for message in messages[:at])
            messages = [message for message in messages if message["content"] != []]
        for name, source in specs:
            messages = self._moved(name, source, messages, asked.row)
        for holder, key in _texts(messages) if hidden else ():
            holder[key] = holder[key].replace(_HIDDEN, hidden[0])
        return messages[:at] + turns + messages[at:]

    def request(self, asked: AskedRow, messages: Messages) -> dict[str, Any]:
        """Return what goes with the messages: `tools`, a logged request's `fields`, a `row`."""
        layout, row, request = self.layout, asked.row, dict[str, Any]()
        if tools := layout.tools and entries_of(row, layout.tools):
            request["tools"] = tools if layout.is_logged else as_tools(tools)
        if layout.is_logged:
            fields = json.loads(row[FIELDS])
            row, request = {**fields, **request, MESSAGES: messages}, request | {"fields": fields}
        if layout.withheld is not None:
            request["row"] = {x: row[x] for x in row if fold_name(x) not in layout.withheld}
        return request

    def _moved(self, name: str, source: PromptList, messages: Messages, row: Row) -> Messages:
        """Let the entries of a list in the prompt change places."""
        if source.turns:
            given = exchanges(messages)[: source.turns]
            return with_exchanges(messages, self._ordered(name, given, row))
        blocks: list[list[tuple[dict[str, Any], str, int, int]]] = []
        for number, message in enumerate(messages, 1):
            if source.message not in (None, number, number - len(messages) - 1):
                continue
            gap = "x"
            for holder, key in _texts([message]):
                text, seen = holder[key], 0
                for piece in re.finditer(f"[^{_HIDDEN}]+", text):
                    for match in matches_of(f"(?m){source.regex}", piece[0]):
                        start, end = match.span(min(1, len(match.groups())))
                        if 0 <= start < end:
                            gap += text[seen : piece.start() + match.start()]
                            if any(map(str.isalnum, gap.replace(_HIDDEN, "x"))):
                                blocks.append([])
                            span = piece.start() + start, piece.start() + end
                            blocks[-1].append((holder, key, *span))
                            gap, seen = "", piece.start() + match.end()
                gap += text[seen:]
        if source.block:
            blocks = [block for block in blocks if len(block) > 1][source.block - 1 : source.block]
        spans = [span for block in blocks for span in block]
        entries = [holder[key][start:end] for holder, key, start, end in spans]
        moved = zip(spans, self._ordered(name, entries, row), strict=True)
        for (holder, key, start, end), entry in reversed(list(moved)):
            holder[key] = holder[key][:start] + entry + holder[key][end:]
        return messages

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

    def _ordered(
        self, name: str, entries: list[Any], row: Row, shown: Collection[str] = ()
    ) -> list[Any]:
        order = order_of(self.condition, name, self.item_id, row, entries, shown)
        return [entries[position] for position in order]

    def _ask(self, row: Row, *, as_example: bool) -> AskedRow:
        choices = read_choices(self.layout, self.task, row, as_example=as_example)
        question, answers, columns = choices.question, list(choices.texts), row
        if choices.marks:
            shown = list(range(len(answers)))
            for spec in self.layout.lists:
                is_spared = as_example or (spec.spares_references and choices.has_reference)
                if spec.name == OPTION_ORDER and not is_spared:
                    shown = order_of(self.condition, OPTION_ORDER, self.item_id, row, answers)
            # Each answer's mark is the one that is written before its option.
            listed = [
                (mark, choices.texts[n]) for mark, n in zip(choices.marks, shown, strict=False)
            ]
            for (mark, _), position in zip(listed, shown, strict=True):
                answers[position] = mark
            lines = [f"{mark}{'.' * mark[-1].isalnum()} {text}" for mark, text in listed]
            columns = row | {"options": "\n".join(lines)}
            if self.layout.withheld is not None and self.layout.choices in row:
                columns[str(self.layout.choices)] = [text for _, text in listed]
            if spans := choices.lettered:
                question = spans.stem
                for (mark, text), lead, gap in zip(listed, spans.leads, spans.gaps, strict=True):
                    question += "".join(mark.strip("()") if x.isupper() else x for x in lead)
                    question += text + gap
        if self.layout.template:
            question = compiled_template(self.layout.template).render(columns)
        return AskedRow(row if self.task else columns, question, answers, choices.ending)


def _texts(messages: Messages) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each text's place: the message or the part that holds it, and its key there."""
    for message in messages:
        content = message.get("content")
        places = [(part, "text") for part in content] if isinstance(content, list) else []
        for holder, key in places or [(message, "content")]:
            if isinstance(holder.get(key), str):
                yield holder, key


def order_of(
    condition: Condition,
    name: str,
    item: object,
    row: Row,
    entries: Sequence[Any],
    shown: Collection[str] = (),
) -> list[int]:
    """Return which entry of an item's list stands at each position."""
    length = len(entries)
    if rotation := (condition.sorts or {}).get(name):
        return _rotated(entries, shown, rotation.number, rotation.votes)
    if seed := (condition.shuffles or {}).get(name):
        return _own_shuffle(seed, item, length)
    if not (move := (condition.moves or {}).get(name)):
        return (condition.orders or {})[name][str(length)]
    order = list(range(length))
    if order:
        index = int(float(compiled_column(move.column, "move").read(row)))
        order.insert(move.position - 1, order.pop(index))
    return order


def _rotated(entries: Sequence[Any], shown: Collection[str], number: int, votes: int) -> list[int]:
    """Sort the entries by the hash of what is shown of them, and turn them to the rotation."""
    values = [x if isinstance(x, dict | list | tuple) else str(x) for x in entries]
    seen = [isinstance(x, dict) and {k: v for k, v in x.items() if k in shown} for x in values]
    hashes = [
        [digest(json.dumps(value, sort_keys=True, default=str)) for value in (part or whole, whole)]
        for part, whole in zip(seen, values, strict=True)
    ]
    ranked, length = sorted(range(len(entries)), key=hashes.__getitem__), len(entries)
    start = number * length // votes if length >= votes else number
    return [ranked[(start + position) % length] for position in range(length)]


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

"""Fill a layout with a row and its examples. This is the one place that assembles a prompt.

Answers stay in the data's own order, wherever their options are shown. So a score, a prediction
and a label mean the same in every condition.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from typing import Any

from shotorder.data.delimited import fold_name
from shotorder.data.lists import entries_of
from shotorder.data.logged import FIELDS, MESSAGES
from shotorder.data.messages import text_of, texts_of, with_texts
from shotorder.data.rows import ExampleRow
from shotorder.data.tables import Row
from shotorder.data.tasks import Task
from shotorder.data.templates import (
    OPTIONS,
    compiled_column,
    compiled_field,
    compiled_template,
    one_starts_another,
    option_lines,
)
from shotorder.data.tools import as_tools
from shotorder.errors import InputError
from shotorder.prompt.choices import LetteredText, read_choices
from shotorder.prompt.inner_lists import EXAMPLES, InnerList
from shotorder.prompt.orders import Order
from shotorder.prompt.prompt import Messages, Prompt, Question
from shotorder.prompt.style import PromptStyle, example_reply, layout_of
from shotorder.store.layout import (
    OPTION_ORDER,
    EachExample,
    ExampleTurns,
    Field,
    Join,
    Layout,
    ListSpec,
    MessageLayout,
    Node,
    Value,
)
from shotorder.study.schema import PromptList


@dataclass(frozen=True)
class _Scope:
    """What a node is filled from: an item, an example or an answer."""

    row: Mapping[str, object]
    values: Mapping[str, str]
    # What stands in for the examples' text, if anything does.
    examples: str | None = None


@dataclass(frozen=True)
class Renderer:
    """It renders any row, with no study and no tokenizer."""

    style: PromptStyle
    # As `render_example` gives them.
    examples: tuple[ExampleRow, ...] = ()
    task: Task | None = None
    # The examples' text is the same for every item. This keeps it by its node's id.
    _blocks: dict[int, str] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.style, bool(self.task))

    @cached_property
    def _continuations(self) -> Callable[[tuple[str, ...]], tuple[str, ...]]:
        """Most items have the same answers as the one before."""
        return lru_cache(1)(self._write_continuations)

    def render(self, row: Row) -> Prompt:
        """The prompt that asks about `row`, which needs no label."""
        return self.assemble(self.render_item(row))

    def render_probe(self, text: str, like: Row) -> Prompt:
        """The prompt that asks `text`, with the choices and description of the row `like`."""
        return self.assemble(replace(self.render_item(like), text=text, ending=None))

    def render_item(self, row: Row, item: object = None) -> Question:
        """`item` is the row's id, which seeds any shuffle of its own."""
        layout, orders = self.layout, self.style.orders
        mirrors = []
        for spec in (spec for spec in layout.lists if spec.columns):
            entries = _entries_in(row, spec.columns)
            positions = orders[spec.name].positions(entries, item, row, layout.entry_fields)
            row = _with_entries(row, spec.columns, [entries[n] for n in positions])
            if spec.mirror and positions != tuple(sorted(positions)):
                mirrors.append(spec.mirror)
        question = self._question(row, orders.get(OPTION_ORDER), item, as_example=False)
        question = replace(question, item=item)
        if self.task:
            question = replace(question, description=self.task.description(row))
        return reduce(mirrored, mirrors, question)

    def listed(self, spec: ListSpec, row: Row) -> list[Any]:
        """Return the entries of one of a row's lists, in the data's own order."""
        if spec.in_prompt:
            return self.entries(self.render_item(row), spec.in_prompt)
        return _entries_in(row, spec.columns)

    def render_example(self, example: ExampleRow) -> ExampleRow:
        """Put an example in the style's template and words. Its lists never move."""
        layout = self.layout
        if layout.label_words or layout.marks:
            question = self._question(example.row, as_example=True)
            answer = question.choices[example.label or 0]
            return replace(example, row=dict(question.row), question=question.text, answer=answer)
        if not self.task:
            template = compiled_template(layout.template or "")
            return replace(example, question=template.render(example.row))
        if not layout.template:
            return example
        return replace(example, question=self._question(example.row, as_example=True).text)

    def reply_of(self, example: ExampleRow) -> str:
        return self._text(example_reply(self.style), _scope_of(example))

    def assemble(self, question: Question) -> Prompt:
        layout = self.layout
        if layout.text is None:
            if question.ending is not None:
                raise InputError("This task's choices are contexts; set prompt.chat: false")
            return self._chat(question)
        text = self._plain(question)
        if question.ending is None:
            continuations = self._continuations(question.choices)
            contexts = (text,) * len(continuations)
        else:
            contexts = tuple(self._plain(replace(question, text=x)) for x in question.choices)
            continuations = self._continuations((question.ending,)) * len(contexts)
        if self.task:
            # An lm-eval task scores a context's trailing white space with the answer.
            pairs = zip(contexts, continuations, strict=True)
            continuations = tuple(x[len(x.rstrip()) :] + continuation for x, continuation in pairs)
            contexts = tuple(context.rstrip() for context in contexts)
        row = self._given(question.row)
        return Prompt(text, contexts=contexts, continuations=continuations, row=row)

    def _chat(self, question: Question) -> Prompt:
        layout, messages, row = self.layout, self._messages(question), question.row
        tools, fields = entries_of(row, layout.tools) if layout.tools else [], None
        if layout.is_logged:
            fields = json.loads(row[FIELDS])
            row = {**fields, MESSAGES: messages, **({"tools": tools} if tools else {})}
        else:
            tools = as_tools(tools)
        return Prompt(
            messages=messages,
            continuations=self._continuations(question.choices),
            system_may_move=layout.system_may_move,
            tools=tools or None,
            fields=fields,
            row=self._given(row),
        )

    def _given(self, row: Row) -> Row | None:
        """Return what a function is given of the row. None where the model is no function."""
        if (withheld := self.layout.withheld) is None:
            return None
        return {name: row[name] for name in row if fold_name(name) not in withheld}

    def entries(self, question: Question, source: PromptList) -> list[Any]:
        return InnerList(source, self._own_messages(question, EXAMPLES)).entries

    def _own_messages(self, question: Question, examples: str | None) -> Messages:
        """Fill each message. One message stands for the examples' turns, and for a plain text."""
        layout, rubric = self.layout, self.style.rubric or ""
        if layout.is_logged:
            return list(json.loads(question.row[MESSAGES]))
        values = {"description": question.description, "rubric": rubric, "question": question.text}
        scope, messages = _Scope(question.row, values, examples), Messages()
        for node in layout.messages or [MessageLayout("user", layout.text or "", False)]:
            if isinstance(node, ExampleTurns):
                messages.append({"role": EXAMPLES, "node": node})
                continue
            text = self._text(node.content, scope)
            if node.part is None:
                messages += [{"role": node.role, "content": text}] * bool(
                    text or not node.is_optional
                )
                continue
            if not node.continues:
                messages.append({"role": node.role, "content": []})
            messages[-1]["content"] += [node.part | {"text": text}] * bool(text)
        return [message for message in messages if message.get("content") != []]

    def _in_order(self, question: Question) -> Messages:
        """Return those messages with the lists that stand in them in their orders."""
        if not (lists := self.style.lists_in_prompt):
            return self._own_messages(question, None)
        messages = self._own_messages(question, EXAMPLES)
        for source, order in lists:
            inner = InnerList(source, messages)
            messages = inner.filled(order.arranged(inner.entries, question.item, question.row))
        block = next(iter(self._blocks.values()), EXAMPLES)
        return [
            with_texts(x, [text.replace(EXAMPLES, block) for text in texts_of(x)]) for x in messages
        ]

    def _plain(self, question: Question) -> str:
        return text_of(self._in_order(question)[0])

    def _question(
        self, row: Row, order: Order | None = None, item: object = None, *, as_example: bool
    ) -> Question:
        layout = self.layout
        choices = read_choices(layout, self.task, row, as_example=as_example)
        text, answers, columns = choices.question, choices.texts, row
        if marks := choices.marks:
            if any(spec.spares_references for spec in layout.lists) and choices.has_reference:
                order = None
            shown = order.positions(answers, item, row) if order else range(len(answers))
            listed = [answers[position] for position in shown]
            answers = tuple(marks[shown.index(position)] for position in range(len(answers)))
            columns = {**row, OPTIONS: option_lines(marks, listed)}
            if layout.withheld is not None and layout.choices in row:
                columns[str(layout.choices)] = list(listed)
            if choices.lettered:
                text = _relettered(choices.lettered, marks, listed)
        if layout.bare_question and not (as_example or self.examples):
            text = str(compiled_column(layout.bare_question, "prompt.bare_question").read(row))
        elif layout.template is not None:
            text = compiled_template(layout.template).render(columns)
        if self.task:
            return Question(text, answers, ending=choices.ending, row=row)
        options, spellings = choices.texts if choices.marks else (), dict(self.style.spellings)
        return Question(text, answers, row=columns, options=options, spellings=spellings)

    def _write_continuations(self, answers: tuple[str, ...]) -> tuple[str, ...]:
        node, ending = self.layout.continuation, self.layout.ending
        if node is None:
            return ()
        texts = tuple(self._text(node, _Scope({}, {"answer": answer})) for answer in answers)
        return (
            tuple(text + ending for text in texts)
            if ending and one_starts_another(texts)
            else texts
        )

    def _messages(self, question: Question) -> Messages:
        messages = []
        for message in self._in_order(question):
            if message["role"] != EXAMPLES:
                messages.append(message)
                continue
            for example in map(_scope_of, self.examples):
                messages += [
                    {"role": "user", "content": self._text(message["node"].user, example)},
                    {
                        "role": "assistant",
                        "content": self._text(message["node"].assistant, example),
                    },
                ]
        return messages

    def _text(self, node: Node, scope: _Scope) -> str:
        match node:
            case Value():
                return scope.values[node.value]
            case Join():
                return node.separator.join(filter(None, [self._text(x, scope) for x in node.join]))
            case EachExample():
                if id(node) not in self._blocks:
                    texts = [
                        self._text(node.each_example, _scope_of(example))
                        for example in self.examples
                    ]
                    self._blocks[id(node)] = node.separator.join(texts)
                return self._blocks[id(node)] and (scope.examples or self._blocks[id(node)])
            case Field():
                given = {name: self._text(text, scope) for name, text in node.given.items()}
                return compiled_field(node.jinja, node.key).fill(scope.row, given)
        return node


def _scope_of(example: ExampleRow) -> _Scope:
    values = {"question": example.question, "separator": example.separator}
    return _Scope(example.row, values | {"answer": example.answer, "reason": example.reason or ""})


def _entries_in(row: Row, columns: Sequence[str]) -> list[Any]:
    """One column holds a list, and several columns are one."""
    return [row[column] for column in columns] if columns[1:] else entries_of(row, columns[0])


def _with_entries(row: Row, columns: Sequence[str], entries: list[Any]) -> Row:
    return row | dict(zip(columns, entries if columns[1:] else [entries], strict=True))


def mirrored(question: Question, mirror: Sequence[int]) -> Question:
    """Return the question of two swapped columns, whose answers change places too."""
    return replace(
        question,
        choices=tuple(question.choices[answer] for answer in mirror),
        options=question.options and tuple(question.options[answer] for answer in mirror),
        spellings={text: mirror[answer] for text, answer in question.spellings.items()},
    )


def _relettered(text: LetteredText, marks: Sequence[str], options: Sequence[str]) -> str:
    parts = [text.stem]
    for lead, mark, option, gap in zip(text.leads, marks, options, text.gaps, strict=False):
        parts += [lead.replace(lead.strip("().: \t"), mark.strip("()")), option, gap]
    return "".join(parts)

"""A layout is a prompt with no data in it. A plan stores one for each way of asking.

`prompt/render.py` fills a layout for a run, and `audit/interpreter.py` fills it a second time.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from shotorder.study.schema import PromptList

# The name of the list of an item's options, or of a rubric's grades.
OPTION_ORDER = "option_order"


@dataclass(frozen=True)
class Value:
    """A text that comes from the data.

    An item has a question, a description and a rubric. An example has a question, a separator, an
    answer and a reason. A continuation has an answer.
    """

    value: Literal["question", "description", "rubric", "separator", "answer", "reason"]


@dataclass(frozen=True)
class Field:
    """Jinja over the row's columns and the `given` texts. `key` is its key in the study file."""

    jinja: str
    key: str
    given: "dict[str, Node]"


@dataclass(frozen=True)
class Join:
    """The parts that aren't empty, with the separator between them."""

    join: "tuple[Node, ...]"
    separator: str


@dataclass(frozen=True)
class EachExample:
    each_example: "Node"
    separator: str


# A plain text is the study's own, and never the data's.
Node = str | Value | Field | Join | EachExample


@dataclass(frozen=True)
class MessageLayout:
    role: str
    content: Node
    # Whether it is left out when its content is empty.
    is_optional: bool
    # Set for a part of a message's content: its other keys, and whether it follows another part.
    part: dict[str, Any] | None = None
    continues: bool | None = None


@dataclass(frozen=True)
class ExampleTurns:
    """For each example, a message from the user and one from the assistant."""

    user: Node
    assistant: Node


@dataclass(frozen=True)
class ListSpec:
    """A list in an item. A condition has its order under the same name."""

    name: str
    # One column holds a list, and several columns are a list. With neither these nor
    # `in_prompt`, it is the options.
    columns: tuple[str, ...] = ()
    # Set where answers name the columns: for each of the data's answers, the one that now says it.
    mirror: tuple[int, ...] | None = None
    # Whether an item keeps its order if an option names others by position, as "A and B" does.
    spares_references: bool = False
    # Where its entries stand in the finished prompt. The examples aren't searched.
    in_prompt: PromptList | None = None


@dataclass(frozen=True, kw_only=True)
class Layout:
    # Jinja that makes a row's question. None where an lm-eval task does.
    template: str | None = None
    # The column that takes the question's place for an item with no examples.
    bare_question: str | None = None
    # The answers, or the column that holds them. Empty if a task has them, or for free text.
    choices: tuple[str, ...] | str = ()
    # They stand for `choices`, in items and in examples.
    label_words: tuple[str, ...] = ()
    # What the choices are listed under. The marks are then the answers.
    marks: tuple[str, ...] = ()
    # The lists that aren't in the data's own order.
    lists: tuple[ListSpec, ...] = ()
    # One of these two is the prompt.
    text: Node | None = None
    messages: tuple[MessageLayout | ExampleTurns, ...] | None = None
    # Set in their place where each row is a logged request.
    is_logged: bool | None = None
    # Set where a Python model is given the row too: the columns that it doesn't get.
    withheld: tuple[str, ...] | None = None
    # The column of the tools that go with the messages.
    tools: str | None = None
    # Whether the system message may join the user's, for a chat template with no system role.
    system_may_move: bool = False
    # What is scored for each answer. None if a reply has more before its answer than we can know.
    continuation: Node | None = None
    # It ends every continuation if one starts another, as 1 starts 10.
    ending: str = ""

    @cached_property
    def entry_fields(self) -> frozenset[str]:
        """The names that its templates may read from a list's entry, as in `d.text`."""
        nodes: list[Node | None] = [self.text]
        nodes += [x.content for x in self.messages or () if isinstance(x, MessageLayout)]
        sources = [self.template or "", *(x for node in nodes for x in _templates_in(node))]
        return frozenset(re.findall(r"""[.'"](\w+)""", " ".join(sources)))


def _templates_in(node: Node | None) -> Iterator[str]:
    if isinstance(node, Field):
        yield node.jinja
    for part in node.join if isinstance(node, Join) else ():
        yield from _templates_in(part)

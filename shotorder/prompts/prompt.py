"""A prompt and its parts, before any tokenizer has seen them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shotorder.prompts.orders import Order
from shotorder.study.schema import Placement, Turn

Messages = list[dict[str, str]]


@dataclass(frozen=True)
class ColumnSwap:
    columns: tuple[str, str]
    # For each of the data's answers, the position of the one that says it after the swap.
    answers: tuple[int, ...]


@dataclass(frozen=True)
class PromptStyle:
    """Everything about a condition's prompt but its examples. Factors change these fields."""

    # Jinja. None where an lm-eval task supplies the text and the choices.
    template: str | None = None
    # The answers, or the column or expression that holds each row's own. Empty for free text.
    choices: tuple[str, ...] | str = ()
    bare_question: str | None = None
    instruction: str | None = None
    # What a judge is told about its criteria.
    rubric: str | None = None
    answer_separator: str = " "
    example_separator: str = "\n\n"
    reason_separator: str = "\nReason: "
    chat: bool = False
    placement: Placement | None = None
    # The user's own: Jinja for how an example is answered, and the messages as they are sent.
    reply: str | None = None
    messages: tuple[Turn, ...] = ()
    # Whether a written reply may have several lines before its answer.
    has_long_replies: bool = False
    # Of an lm-eval task that writes: the texts that end the reply to any of its rows.
    until: tuple[str, ...] | None = None
    # What `{{options}}` lists the choices under. The marks are then the answers.
    marks: tuple[str, ...] = ()
    # Stand for `choices`, in items and in examples.
    label_words: tuple[str, ...] = ()
    # None for the data's own.
    option_order: Order | None = None
    swap: ColumnSwap | None = None
    # What a judge's reply may call each choice, and its position.
    spellings: tuple[tuple[str, int], ...] = ()

    @property
    def changes_answers(self) -> bool:
        """Whether an answer is said in other words than the data's."""
        return bool(self.marks or self.label_words or self.option_order or self.swap)


@dataclass(frozen=True)
class Question:
    """How one row is asked."""

    text: str
    choices: tuple[str, ...]
    # An lm-eval task's description, which precedes the examples with no separator.
    description: str = ""
    # Set where each choice is a context of its own, and this text is scored after each.
    ending: str | None = None
    # For the columns that the user's own messages show.
    row: Mapping[str, Any] = field(default_factory=dict)
    from_task: bool = False
    # What else a reply may call each choice, and its position.
    spellings: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Prompt:
    """Either `text` or, for a chat model, `messages`."""

    text: str = ""
    messages: Messages | None = None
    # What is scored for each choice. The contexts are usually all `text`; messages have none.
    contexts: tuple[str, ...] = ()
    continuations: tuple[str, ...] = ()
    # Whether the system message may join the user's, for a chat template with no system role.
    system_may_move: bool = False

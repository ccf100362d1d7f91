"""A prompt and its parts, before any tokenizer has seen them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Messages = list[dict[str, str]]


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
    # Where the choices are marks: the text that each one stands before.
    options: tuple[str, ...] = ()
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

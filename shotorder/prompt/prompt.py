"""A prompt as text, and as the request that a backend is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotorder.data.messages import Messages as Messages
from shotorder.data.tools import Tool

Tokens = NDArray[np.int32]
_NO_TOKENS: Tokens = np.empty(0, np.int32)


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
    row: dict[str, Any] = field(default_factory=dict)
    # Where the choices are marks: the text that each one stands before.
    options: tuple[str, ...] = ()
    # What else a reply may call each choice, and its position.
    spellings: Mapping[str, int] = field(default_factory=dict)
    # The row's id, which seeds any shuffle of its own.
    item: object = None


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
    tools: list[Tool] | None = None
    # Of a logged request: its other fields.
    fields: dict[str, Any] | None = None
    # For a Python model: the item, with its lists in the order under test.
    row: dict[str, Any] | None = None


@dataclass(frozen=True)
class Candidate:
    """Context and continuation as one sequence, of which the last `scored` tokens count.

    It is `stem` and then `suffix`. A prompt's choices share one stem, and none of it is scored.
    """

    suffix: Tokens
    scored: int
    stem: Tokens = field(default_factory=lambda: _NO_TOKENS)

    @property
    def tokens(self) -> Tokens:
        """A new array each time. Keeping every choice's would hold the prompt once for each."""
        return np.concatenate([self.stem, self.suffix])

    @property
    def length(self) -> int:
        return len(self.stem) + len(self.suffix)

    @property
    def targets(self) -> list[int]:
        return list(self.suffix[len(self.suffix) - self.scored :].tolist())


@dataclass(frozen=True)
class Request:
    """A context, a continuation and a candidate for each choice.

    A request for a reply has one context and nothing to score. It has no candidate if the backend
    takes `messages` and keeps its tokens to itself.
    """

    contexts: tuple[str, ...]
    continuations: tuple[str, ...]
    candidates: list[Candidate]
    messages: Messages | None = None
    # Whether it was fitted to the chat template, in a way that lm-eval doesn't know.
    is_adapted: bool = False
    # As those of `Prompt`.
    tools: list[Tool] | None = None
    fields: dict[str, Any] | None = None
    row: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        """What a record's `context_sha256` is of."""
        return "\0".join(dict.fromkeys(self.contexts))

    @property
    def context_tokens(self) -> int:
        return max(
            (candidate.length - candidate.scored for candidate in self.candidates), default=0
        )

    @property
    def length(self) -> int:
        return max((candidate.length for candidate in self.candidates), default=0)

    @property
    def held_tokens(self) -> int:
        """How many it keeps in memory."""
        stems = {id(candidate.stem): len(candidate.stem) for candidate in self.candidates}
        return sum(stems.values()) + sum(len(candidate.suffix) for candidate in self.candidates)

    def private(self) -> dict[str, Any]:
        """Its line in the private folder."""
        texts = {"contexts": self.contexts, "continuations": self.continuations}
        return {**texts, "messages": self.messages} if self.messages else texts

"""What a backend is given for one prompt."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotorder.prompts.prompt import Messages

Tokens = NDArray[np.int32]
_NO_TOKENS: Tokens = np.empty(0, np.int32)


@dataclass(frozen=True)
class Candidate:
    """Context and continuation as one sequence, of which the last `scored` tokens count.

    It is `stem` and then `own`. The choices of a prompt share one stem, and none of it is scored.
    """

    own: Tokens
    scored: int
    stem: Tokens = field(default_factory=lambda: _NO_TOKENS)

    @property
    def tokens(self) -> Tokens:
        """A new array each time. Keeping every choice's would hold the prompt once for each."""
        return np.concatenate([self.stem, self.own])

    @property
    def length(self) -> int:
        return len(self.stem) + len(self.own)

    @property
    def targets(self) -> list[int]:
        return list(self.own[len(self.own) - self.scored :].tolist())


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

    @property
    def text(self) -> str:
        """What a record's `context_sha256` is of."""
        return "\0".join(dict.fromkeys(self.contexts))

    @property
    def context_tokens(self) -> int:
        return max((each.length - each.scored for each in self.candidates), default=0)

    @property
    def length(self) -> int:
        return max((each.length for each in self.candidates), default=0)

    @property
    def held_tokens(self) -> int:
        """How many it keeps in memory."""
        stems = {id(each.stem): len(each.stem) for each in self.candidates}
        return sum(stems.values()) + sum(len(each.own) for each in self.candidates)

    def private(self) -> dict[str, Any]:
        """Its line in the private folder."""
        texts = {"contexts": self.contexts, "continuations": self.continuations}
        return {**texts, "messages": self.messages} if self.messages else texts

"""What a server must do for us: give the log-probabilities of chosen tokens at one position."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from shotorder.backends.endpoint import Endpoint
from shotorder.errors import InputError
from shotorder.study.schema import Model

_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True)
class Served:
    """What a server says of itself. None where it doesn't say."""

    model: str
    version: str
    context: int
    # How many requests it works on at once.
    slots: int | None = None
    hidden_size: int | None = None
    vocabulary: int | None = None


@dataclass(frozen=True)
class NextToken:
    # By token id. There may be more than were asked for.
    logprobs: dict[int, float]
    # Prompt tokens that the server didn't take from its cache.
    computed: int


class Server(ABC):
    name: ClassVar[str]
    # A log-probability this low is a stand-in for one that the server can't express.
    floor: ClassVar[float]

    def __init__(self, endpoint: Endpoint, model: Model) -> None:
        self._endpoint = endpoint
        with self._reading("says nothing of its model"):
            self.served = self._describe(model)

    @property
    def retries(self) -> int:
        return self._endpoint.retries

    def close(self) -> None:
        self._endpoint.close()

    def next_token(self, prompt: list[int], targets: Sequence[int]) -> NextToken:
        """The model's own log-probability of each target after `prompt`, before any sampling."""
        with self._reading("ignores our request for the log-probabilities of chosen tokens"):
            next_token = self._next_token(prompt, targets)
            lowest = min(next_token.logprobs[target] for target in targets)
            is_sound = all(value <= 0 for value in next_token.logprobs.values())
        if not is_sound:
            raise InputError(
                "The server gives values that are no log-probabilities. Start it with its "
                "default, which is to give raw ones."
            )
        if lowest <= self.floor:
            raise InputError(
                f"A token's log-probability is under {self.floor:g}, where {self.name} no longer "
                "gives it exactly. Check the choices, or use another --engine."
            )
        return next_token

    def text_of(self, tokens: list[int]) -> str:
        with self._reading("turns no token ids into text"):
            return str(self._text_of(tokens))

    @abstractmethod
    def forget(self) -> None:
        """Have the next prompt computed from its start, whatever is in the cache."""

    @abstractmethod
    def _describe(self, model: Model) -> Served: ...

    @abstractmethod
    def _next_token(self, prompt: list[int], targets: Sequence[int]) -> NextToken: ...

    @abstractmethod
    def _text_of(self, tokens: list[int]) -> Any: ...

    def _check_count(self, counted: int, prompt: list[int]) -> None:
        if counted != len(prompt):
            raise InputError(
                f"The server read {counted:,} tokens of a prompt that has {len(prompt):,}, so it "
                "doesn't score the token ids that we send. Check its context and its settings."
            )

    @contextmanager
    def _reading(self, problem: str) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE:
            raise InputError(
                f"The server {problem}. --engine {self.name} needs a recent {self.name} itself, "
                "not another server with the same paths."
            ) from None


def last_name(path: str) -> str:
    """A model's name without the folders of the server's machine."""
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]

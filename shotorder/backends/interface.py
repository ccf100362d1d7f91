"""What every engine offers, and how closely it must agree with lm-eval."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from shotorder.prompts.tokens import Candidate as Candidate

# In float32, per candidate token.
PLAIN_TOLERANCE = 2e-5
SHARED_TOLERANCE = 5e-4

Scored = Iterator[tuple[int, list[float]]]


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float
    seed: int
    stop_tokens: list[int]
    stop_text: str | None = None
    top_k: int | None = None
    # If given, no trigram may repeat unless it ends in one of these tokens.
    repeatable: Collection[int] | None = None


@dataclass(frozen=True)
class Reply:
    text: str
    # Why the text is no finished reply, if it isn't.
    failure: str | None = None
    # What an endpoint calls the model that answered.
    model: str | None = None


class Scorer(Protocol):
    path: str
    tokens_computed: int

    def score(self, candidates: Sequence[Candidate]) -> Scored:
        """Yield each candidate's index and its tokens' log-probabilities, in any order."""


def score_all(scorer: Scorer, candidates: Sequence[Candidate]) -> list[list[float]]:
    found = dict(scorer.score(candidates))
    return [found[index] for index in range(len(candidates))]

"""Batches of cases, of bounded size, and what comes back from one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from shotorder.design.cases import Case
from shotorder.prompts.request import Candidate
from shotorder.store.formats import Record

# Prefixes are shared within a batch only, so it is as large as bounded memory allows.
BATCH_CASES, BATCH_TOKENS = 1_024, 2_000_000


@dataclass(frozen=True)
class ScoredCase(Case):
    """A case that an earlier run scored. The model is spared it, but lm-eval isn't."""

    logprobs: list[list[float]]


@dataclass
class BatchResult:
    """Finished records, and the work that was done since the last result."""

    records: list[Record] = field(default_factory=list)
    prompts: list[dict[str, Any]] = field(default_factory=list)
    # What lm-eval said of each record, or nothing if it wasn't asked.
    opinions: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    scoring_seconds: float = 0
    scoring_tokens: int = 0
    verifying_seconds: float = 0
    verifying_tokens: int = 0
    # Of the worker, if that is another process.
    memory_gib: float = 0

    def add(self, case: Case, record: Record) -> None:
        self.records.append(record)
        self.prompts.append(case.request.private())


def batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    batch: list[Case] = []
    tokens = 0
    for case in cases:
        batch.append(case)
        tokens += case.request.held_tokens
        if len(batch) >= BATCH_CASES or tokens >= BATCH_TOKENS:
            yield batch
            batch, tokens = [], 0
    if batch:
        yield batch


def candidates_of(cases: Iterable[Case]) -> list[Candidate]:
    return [candidate for case in cases for candidate in case.request.candidates]


def unshared_tokens(case: Case) -> int:
    """What `plain` and lm-eval compute: each distinct input of a case once."""
    inputs = {
        (id(each.stem), each.own[:-1].tobytes()): each.length - 1
        for each in case.request.candidates
    }
    return sum(inputs.values())

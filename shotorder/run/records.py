"""Cases go to a backend in batches, and come back as records."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from shotorder.backends.interface import SHARED_TOLERANCE
from shotorder.hashing import sha256_text
from shotorder.plan.experiment import Case
from shotorder.prompt.prompt import Candidate
from shotorder.store.formats import Answer, Plan, Record, ScoredRecord, WrittenRecord

# Prefixes are shared within a batch only, so it is as large as bounded memory allows.
BATCH_CASES, BATCH_TOKENS = 1_024, 2_000_000


def is_tie(case: Case, scores: Sequence[float], normalize: str, tolerance: float) -> bool:
    """Whether errors within `tolerance` per token could swap the top two scores."""
    second, first = sorted(scores)[-2:]
    pairs = zip(case.request.candidates, case.divisors(normalize), strict=True)
    return first - second < 2 * tolerance * max(
        candidate.scored / divisor for candidate, divisor in pairs
    )


def tokens_sha256(tokens: list[int]) -> str:
    return sha256_text(",".join(map(str, tokens)))


def make_record(plan: Plan, case: Case, logprobs: list[list[float]]) -> ScoredRecord:
    normalize = plan.study.scoring.normalize
    scores = case.scores(logprobs, normalize, plan.study.model.dtype)
    tokens = [candidate.targets for candidate in case.request.candidates]
    hashes = list(map(tokens_sha256, tokens))
    prediction, values = scores.index(max(scores)), plan.grades(case.condition)
    is_fixed = bool(plan.choices or values)
    return ScoredRecord(
        condition=case.condition.name,
        item=case.item.id,
        examples=[example.id for example in case.examples],
        gold=case.item.gold,
        prediction=prediction,
        scores=scores,
        harness_scores=None,
        near_tie=is_tie(case, scores, normalize, SHARED_TOLERANCE),
        context_sha256=sha256_text(case.request.text),
        context_tokens=case.request.context_tokens,
        candidate_tokens=tokens if is_fixed else None,
        candidate_sha256=None if is_fixed else hashes,
        logprobs=logprobs,
        score=values.values[prediction] if values else None,
        expected_score=_expected(scores, values.values) if values else None,
    )


def make_written_record(plan: Plan, case: Case, answers: list[Answer]) -> WrittenRecord:
    return WrittenRecord(
        condition=case.condition.name,
        item=case.item.id,
        examples=[example.id for example in case.examples],
        gold=case.item.gold if plan.has_positions else None,
        prediction=answers[0].prediction,
        context_sha256=sha256_text(case.request.text),
        context_tokens=case.request.context_tokens,
        answers=answers,
    )


def _expected(scores: list[float], values: list[float | None]) -> float:
    numbered = [(x, value) for x, value in zip(scores, values, strict=True) if value is not None]
    weights = [math.exp(x - max(numbered)[0]) for x, _ in numbered]
    return fmean([value for _, value in numbered], weights)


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
    harness_results: list[dict[str, Any]] = field(default_factory=list)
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
        (id(candidate.stem), candidate.suffix[:-1].tobytes()): candidate.length - 1
        for candidate in case.request.candidates
    }
    return sum(inputs.values())

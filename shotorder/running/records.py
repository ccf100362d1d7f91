"""From a case and its log-probabilities or answers to a record."""

import math
from collections.abc import Sequence
from statistics import fmean

from shotorder.backends.interface import SHARED_TOLERANCE
from shotorder.design.cases import Case
from shotorder.hashing import sha256_text
from shotorder.store.formats import Answer, Plan, ScoredRecord, WrittenRecord


def is_tie(case: Case, scores: Sequence[float], normalize: str, tolerance: float) -> bool:
    """Whether errors within `tolerance` per token could swap the top two scores."""
    second, first = sorted(scores)[-2:]
    pairs = zip(case.request.candidates, case.divisors(normalize), strict=True)
    return first - second < 2 * tolerance * max(each.scored / divisor for each, divisor in pairs)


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

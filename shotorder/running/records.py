"""From log-probabilities to a record: scores, the prediction, and near ties."""

import math
from collections.abc import Sequence
from statistics import fmean

from shotorder.backends.interface import SHARED_TOLERANCE
from shotorder.design.experiment import Case
from shotorder.errors import CheckError
from shotorder.hashing import sha256_text
from shotorder.store.formats import Plan, ScoredRecord


def divisors(case: Case, normalize: str) -> list[int]:
    if normalize == "tokens":
        return [candidate.scored for candidate in case.candidates]
    return [len(choice) if normalize == "characters" else 1 for choice in case.item.choices]


def is_tie(case: Case, scores: Sequence[float], normalize: str, tolerance: float) -> bool:
    """Whether errors within `tolerance` per token could swap the top two scores."""
    second, first = sorted(scores)[-2:]
    pairs = zip(case.candidates, divisors(case, normalize), strict=True)
    return first - second < 2 * tolerance * max(each.scored / divisor for each, divisor in pairs)


def make_record(plan: Plan, case: Case, logprobs: list[list[float]]) -> ScoredRecord:
    normalize = plan.study.scoring.normalize
    scores = [
        math.fsum(each) / divisor
        for each, divisor in zip(logprobs, divisors(case, normalize), strict=True)
    ]
    if not all(map(math.isfinite, scores)):
        raise CheckError(f"The model gave {scores} at {case.place}. Try model.dtype: float32.")
    tokens = [candidate.targets for candidate in case.candidates]
    hashes = [sha256_text(",".join(map(str, each))) for each in tokens]
    prediction, values = scores.index(max(scores)), plan.grades(case.condition)
    is_fixed = bool(plan.choices or values)
    return ScoredRecord(
        format=plan.format,
        condition=case.condition.name,
        item=case.item.id,
        examples=[example.id for example in case.examples],
        gold=case.item.gold,
        prediction=prediction,
        scores=scores,
        harness_scores=None,
        near_tie=is_tie(case, scores, normalize, SHARED_TOLERANCE),
        context_sha256=sha256_text(case.prompt.text),
        context_tokens=case.context_tokens,
        candidate_tokens=tokens if is_fixed else None,
        candidate_sha256=None if is_fixed else hashes,
        logprobs=logprobs,
        score=values.values[prediction] if values else None,
        expected_score=_expected(scores, values.values) if values else None,
    )


def _expected(scores: list[float], values: list[float | None]) -> float:
    numbered = [(x, value) for x, value in zip(scores, values, strict=True) if value is not None]
    weights = [math.exp(x - max(numbered)[0]) for x, _ in numbered]
    return fmean([value for _, value in numbered], weights)

"""Which records lm-eval scores too, and whether it agrees."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count, islice, takewhile
from typing import TYPE_CHECKING

from shotorder.design.experiment import Case
from shotorder.hashing import hash_rank
from shotorder.running.records import is_tie
from shotorder.store.formats import ScoredRecord
from shotorder.study.schema import RowId

if TYPE_CHECKING:
    from shotorder.backends.harness import Opinion


class Sample:
    """A seeded sample of records, dealt out evenly over the conditions."""

    def __init__(self, due: Mapping[str, Sequence[RowId]], amount: str | int) -> None:
        total = sum(map(len, due.values()))
        self.size = min(amount, total) if isinstance(amount, int) else total * (amount == "all")
        self._chosen: dict[str, set[RowId]] | None = None
        if self.size < total:
            names = sorted(due, key=partial(hash_rank, "verify"))
            turns = (name for turn in count() for name in names if turn < len(due[name]))
            self._chosen = {
                name: set(heapq.nsmallest(share, due[name], key=partial(hash_rank, name)))
                for name, share in Counter(islice(turns, self.size)).items()
            }

    def has(self, condition: str, item: RowId) -> bool:
        return self._chosen is None or item in self._chosen.get(condition, ())

    def positions(self, batch: Sequence[Case]) -> set[int]:
        return {n for n, case in enumerate(batch) if case in self}

    def __contains__(self, case: Case) -> bool:
        return self.has(case.condition.name, case.item.id)


def gap_per_token(record: ScoredRecord, opinion: "Opinion") -> float:
    pairs = zip(record.logprobs, opinion.sums, strict=False)
    gaps = [abs(math.fsum(ours) - theirs) / len(ours) for ours, theirs in pairs]
    return max(gaps) if all(map(math.isfinite, gaps)) else math.inf


def disagreements(
    case: Case, record: ScoredRecord, opinion: "Opinion", normalize: str, tolerance: float
) -> Iterator[str]:
    """These go to the manifest, so they quote no text."""
    ours = list(zip(case.prompt.contexts, case.prompt.continuations, strict=True))
    if len(ours) != len(opinion.pairs):
        yield f"lm-eval has {len(opinion.pairs)} choices, and we have {len(ours)}"
    for (context, rest), (their_context, their_rest) in zip(ours, opinion.pairs, strict=False):
        texts = [context + rest, their_context + their_rest]
        if texts[0] != texts[1] or context.rstrip() != their_context.rstrip():
            place = sum(takewhile(bool, map(str.__eq__, *texts)))
            yield f"lm-eval's prompt differs from ours at character {place}"
    if (gap := gap_per_token(record, opinion)) > tolerance:
        yield f"the scores differ by {gap:.3g} per token, and the tolerance is {tolerance:g}"
    if opinion.metrics is None:
        return
    if (opinion.item, opinion.gold) != (record.item, record.gold):
        yield "lm-eval read another id or gold label from the row"
    metric = {"none": "acc", "characters": "acc_norm"}.get(normalize)
    is_correct = record.prediction == record.gold
    is_decided = not is_tie(case, record.scores, normalize, tolerance)
    if metric and is_decided and opinion.metrics[metric] != is_correct:
        yield f"lm-eval's {metric} is {opinion.metrics[metric]:g}, and ours is {is_correct:d}"

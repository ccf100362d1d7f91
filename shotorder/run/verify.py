"""Which records lm-eval scores too, and whether it agrees."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, islice, takewhile

from shotorder.backends.interface import HarnessResult
from shotorder.hashing import hash_rank
from shotorder.plan.experiment import Case
from shotorder.plan.schedule import Cells, count_cells
from shotorder.run.records import is_tie
from shotorder.store.formats import ScoredRecord
from shotorder.study.values import RowId


class Sample:
    """A seeded sample of `amount` cells, or of "all" or "none", dealt evenly to the conditions."""

    def __init__(self, cells: Cells, amount: str | int) -> None:
        self.cells = cells
        self._chosen: dict[str, set[RowId]] | None = None
        if amount == "all" or (isinstance(amount, int) and amount >= count_cells(cells)):
            return
        names = sorted(cells, key=partial(hash_rank, "verify"))
        turns = (name for turn in count() for name in names if turn < len(cells[name]))
        shares = Counter(islice(turns, amount if isinstance(amount, int) else 0))
        self.cells = {
            name: heapq.nsmallest(share, cells[name], key=partial(hash_rank, name))
            for name, share in shares.items()
        }
        self._chosen = {name: set(items) for name, items in self.cells.items()}

    def has(self, condition: str, item: RowId) -> bool:
        return self._chosen is None or item in self._chosen.get(condition, ())

    def positions(self, batch: Sequence[Case]) -> set[int]:
        return {n for n, case in enumerate(batch) if self.has(case.condition.name, case.item.id)}


def gap_per_token(record: ScoredRecord, theirs: HarnessResult) -> float:
    pairs = zip(record.logprobs, theirs.sums, strict=False)
    gaps = [abs(math.fsum(ours) - theirs) / len(ours) for ours, theirs in pairs]
    return max(gaps) if all(map(math.isfinite, gaps)) else math.inf


def disagreements(
    case: Case,
    record: ScoredRecord,
    theirs: HarnessResult,
    normalize: str,
    tolerance: float,
) -> Iterator[str]:
    """These go to the manifest, so they quote no text."""
    ours = list(zip(case.request.contexts, case.request.continuations, strict=True))
    if len(ours) != len(theirs.pairs):
        yield f"lm-eval has {len(theirs.pairs)} choices, and we have {len(ours)}"
    for (context, rest), (their_context, their_rest) in zip(ours, theirs.pairs, strict=False):
        texts = [context + rest, their_context + their_rest]
        if texts[0] != texts[1] or context.rstrip() != their_context.rstrip():
            position = sum(takewhile(bool, map(str.__eq__, *texts)))
            yield f"lm-eval's prompt differs from ours at character {position}"
    if (gap := gap_per_token(record, theirs)) > tolerance:
        yield f"the scores differ by {gap:.3g} per token, and the tolerance is {tolerance:g}"
    if theirs.metrics is None:
        return
    if (theirs.item, theirs.gold) != (record.item, record.gold):
        yield "lm-eval read another id or gold label from the row"
    metric = {"none": "acc", "characters": "acc_norm"}.get(normalize)
    is_correct = record.prediction == record.gold
    is_decided = not is_tie(case, record.scores, normalize, tolerance)
    if metric and is_decided and theirs.metrics[metric] != is_correct:
        yield f"lm-eval's {metric} is {theirs.metrics[metric]:g}, and ours is {is_correct:d}"

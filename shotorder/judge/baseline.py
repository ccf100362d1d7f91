"""Line a judge's scores up with a baseline's, and say how they moved."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.analysis.regression import mean_of
from shotorder.errors import InputError, brief
from shotorder.judge.answers import Answers
from shotorder.judge.schema import Change, MovedItem
from shotorder.judge.scores import Scores, tidy
from shotorder.study.values import RowId

_MOST_MOVED = 10


@dataclass(frozen=True)
class Baseline:
    parts: Sequence[Scores]
    # Sentences on what differs from it.
    changes: list[str] = field(default_factory=list)

    def partner(self, part: Scores, parts: Sequence[Scores]) -> Scores | None:
        """The baseline's part for `part` of `parts`. An only judge may have another name."""
        theirs = [each for each in self.parts if each.criterion == part.criterion]
        ours = [each for each in parts if each.criterion == part.criterion]
        if len(theirs) == len(ours) == 1:
            return theirs[0]
        return next((each for each in theirs if each.judge == part.judge), None)


def _on_items(scores: Scores, items: list[RowId]) -> Scores:
    position = {item: n for n, item in enumerate(scores.items)}
    columns = [position[item] for item in items]
    gold = None if scores.gold is None else scores.gold[columns]
    return replace(scores, table=scores.table.with_items(columns), gold=gold, texts=None)


def lined_up(after: Scores, before: Scores, most_lost: float) -> tuple[Scores, Scores, list[str]]:
    """Both on the same items, with the baseline's scale and labels, and what that changed."""
    if after.classes != before.classes:
        old, new = (
            f"the classes {brief(list(x.classes))}" if x.classes else "ordered grades"
            for x in (before, after)
        )
        raise InputError(
            f"{brief(after.criterion or 'score')} had {old}, and now has {new}, so its scores "
            "can't be compared. Check the new run alone."
        )
    ours = set(after.items)
    items = [item for item in before.items if item in ours]
    notes, lost = [], len(before.items) - len(items)
    if lost > most_lost * len(before.items):
        missing = next(item for item in before.items if item not in ours)
        raise InputError(
            f"{lost:,} of the baseline's {len(before.items):,} items, such as {brief(missing)}, "
            "weren't scored again.\nScore the same items, under the same ids, before and after."
        )
    if len(items) < max(len(ours), len(before.items)):
        notes.append(f"Only the {len(items):,} items that both have are compared.")
    after, before = _on_items(after, items), _on_items(before, items)
    gold = _labels(after.gold, before.gold)
    if gold is not None and after.gold is not None:
        relabelled = int(np.sum(tidy(np.abs(gold - after.gold)) > 0))
        if relabelled:
            notes.append(f"People's scores differ on {relabelled:,} items; the baseline's count.")
    after = replace(after, gold=gold, scale=before.scale)
    return after, replace(before, gold=gold), notes


def _labels(after: Array | None, before: Array | None) -> Array | None:
    if after is None or before is None:
        return before if after is None else after
    return np.where(np.isnan(before), after, before)


def change(after: Answers, before: Answers) -> Change:
    gold, moved = after.scores.gold, tidy(after.distance(before.usual, after.usual))
    columns = [n for n in np.argsort(-moved, kind="stable")[:_MOST_MOVED] if moved[n] > 0]
    is_paired, shown = np.isfinite(moved), after.scores.shown
    has_means = is_paired.any() and not after.scores.is_nominal
    old, new = (
        float(mean_of(x.usual[is_paired], 0)) if has_means else None for x in (before, after)
    )
    return Change(
        mean_before=old,
        mean_after=new,
        agreement_before=before.agreement(gold),
        moved_most=[
            MovedItem(
                item_id=after.scores.items[n],
                before=shown(before.usual[n]),
                after=shown(after.usual[n]),
                gold=None if gold is None or np.isnan(gold[n]) else shown(gold[n]),
            )
            for n in columns
        ],
    )

"""Compare zero-shot with the baseline's, since examples can hide a fault in the prompt itself."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shotorder.judge import reliability
from shotorder.judge.answers import Answers
from shotorder.judge.assess import on_scale
from shotorder.judge.baseline import change, lined_up
from shotorder.judge.deciding import undecided
from shotorder.judge.schema import Check, Settings, ZeroShot
from shotorder.judge.scores import Scores
from shotorder.study.gate import Limits


def assess_zero_shot(
    scores: Scores, baseline: Scores | None, main: Answers, limits: Limits, settings: Settings
) -> tuple[ZeroShot | None, list[Check], list[str]]:
    """Its figures, its checks and notes on them. `main` has what the other checks work on."""
    # Where there is nothing but zero-shot, the other checks have compared it.
    if not (scores.few_shot or (baseline and baseline.few_shot)):
        return None, [], []
    after, before = _zero_shot(scores), baseline and _zero_shot(baseline)
    has_before = before is not None and _scored_items(before) >= settings.min_items
    if not after:
        if baseline and baseline.few_shot and has_before:
            sentence = "The baseline has zero-shot, and this doesn't."
            return None, [undecided("zero-shot", sentence, "Score zero-shot again.")], []
        return None, [], []
    if not (before and has_before):
        note = "The baseline has too few zero-shot scores, so zero-shot isn't compared."
        agreement = Answers(after, main.width).agreement(after.gold)
        figures = ZeroShot(agreement=agreement, change=None) if scores.few_shot else None
        return figures, [], [note] if baseline else []
    new, old = (
        Answers(replace(side, scale=main.scores.scale), main.width)
        for side in lined_up(after, before, settings.max_failed)[:2]
    )
    figures = ZeroShot(agreement=new.agreement(new.scores.gold), change=change(new, old))
    return figures, list(_checks(new, old, limits, settings.min_items)), []


def _zero_shot(scores: Scores) -> Scores | None:
    """None is left out for its failures, since a rise in them is one thing to look for."""
    rows = [row for row, shown in enumerate(scores.configurations) if shown.set is None]
    return on_scale(scores.keeping(rows)) if rows else None


def _scored_items(scores: Scores) -> int:
    return int(np.isfinite(scores.grades).any((0, 2)).sum())


def _checks(after: Answers, before: Answers, limits: Limits, min_items: int) -> Iterator[Check]:
    for check in reliability.changes(after, before, limits, min_items):
        # One answer to an item gives wide intervals, which an unchanged judge's noise would often
        # take across a limit. So an estimate within its limit is enough.
        if check.decision == "INCONCLUSIVE" and _is_within_limit(check):
            check.decision, check.items_needed, check.next_step = "PASS", None, None
        check.name = f"zero-shot {check.name}"
        check.sentence = f"Zero-shot: {check.sentence}"
        yield check


def _is_within_limit(check: Check) -> bool:
    if check.value is None or check.limit is None:
        return False
    if check.name == "items":
        return check.value >= check.limit
    harm = {"shift": abs(check.value), "kappa": -check.value}.get(check.name, check.value)
    return harm <= check.limit

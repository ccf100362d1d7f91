"""The counts in `summary.json`."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import fsum
from typing import Any

import numpy as np

from shotorder.store.folder import RunFolder
from shotorder.store.formats import Plan
from shotorder.store.results import Results, read_block
from shotorder.store.table import FAILED, MISSING
from shotorder.store.upgrade import FORMAT
from shotorder.study.values import RowId


@dataclass(frozen=True)
class PairedCounts:
    gains: int
    losses: int
    flipped: list[RowId]
    # None if no item has a label.
    delta: float | None


def paired_counts(results: Results) -> Iterator[PairedCounts]:
    """For each of the plan's contrasts, what changes from its first condition to its second."""
    for names in results.plan.contrasts:
        pair = [results.rows[name] for name in names]
        (first, second), predicted = results.credit[pair], results.predictions[pair]
        is_answered = np.all(predicted != MISSING, 0)
        is_marked = is_answered & results.labelled
        changes = (second - first)[is_marked]
        gains, losses = int(np.sum(changes > 0)), int(np.sum(changes < 0))
        differs = (predicted[0] != predicted[1]) & is_answered
        flipped = [results.items[index] for index in np.flatnonzero(differs).tolist()]
        yield PairedCounts(gains, losses, flipped, _share(fsum(changes), len(changes)))


def summary_of(folder: RunFolder, plan: Plan) -> dict[str, Any]:
    """A search's has the conditions that took part, each on the items that it answered."""
    counts: dict[str, Any] = {}
    contrasts = []
    for block in folder.search_log().blocks(plan) if plan.search else [None]:
        for results in read_block(folder, plan, block):
            counts |= _condition_counts(results)
            contrasts += _contrast_counts(results)
    conditions = {
        condition.name: counts[condition.name]
        for condition in plan.conditions
        if condition.name in counts
    }
    return {"format": FORMAT, "conditions": conditions, "contrasts": contrasts}


def _condition_counts(results: Results) -> dict[str, dict[str, Any]]:
    """Failed answers count for nothing, and items with no label for nothing but flips."""
    predictions, failed = results.predictions, results.table.status[:, :, 0] == FAILED
    answered = predictions != MISSING
    labelled, choices = answered & results.labelled, len(results.table.values)
    may_lack = choices or not results.has_scores or results.plan.unlabelled
    choices = choices or results.choice_count
    conditions: dict[str, dict[str, Any]] = {}
    for name, row in results.rows.items():
        correct = int(results.correct[row].sum())
        counts = np.bincount(predictions[row, answered[row]], minlength=choices)
        conditions[name] = {
            "n": int(answered[row].sum()),
            "correct": correct,
            "accuracy": _share(fsum(results.credit[row]), int(labelled[row].sum())),
            "predicted": counts.tolist() if choices else [],
        }
        if may_lack:
            conditions[name] |= {
                "labelled": int(labelled[row].sum()),
                "failed": int(failed[row].sum()),
            }
    return conditions


def _contrast_counts(results: Results) -> list[dict[str, Any]]:
    contrasts = []
    for (first, second), pair in zip(results.plan.contrasts, paired_counts(results), strict=True):
        contrasts.append(
            {
                "a": first,
                "b": second,
                "gains": pair.gains,
                "losses": pair.losses,
                "flips": len(pair.flipped),
                "flipped": sorted(pair.flipped, key=lambda item: (isinstance(item, str), item)),
                "delta": pair.delta,
            }
        )
    return contrasts


def _share(part: float, whole: int) -> float | None:
    return part / whole if whole else None

"""The counts in `summary.json`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shotorder.store.folder import RunFolder
from shotorder.store.formats import Plan
from shotorder.store.grid import MISSING
from shotorder.store.results import Results, read_results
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
    for first, second in results.plan.contrasts:
        pair = [results.rows[first], results.rows[second]]
        right, predicted = results.grid.answers["correct"][pair, :, 0], results.predictions[pair]
        gains = int(np.sum((right[0] == 0) & (right[1] == 1)))
        losses = int(np.sum((right[0] == 1) & (right[1] == 0)))
        differs = (predicted[0] != predicted[1]) & np.all(predicted != MISSING, 0)
        flipped = [results.items[index] for index in np.flatnonzero(differs).tolist()]
        labelled = int(np.all(right != MISSING, 0).sum())
        yield PairedCounts(gains, losses, flipped, _share(gains - losses, labelled))


def summary_of(folder: RunFolder, plan: Plan) -> dict[str, Any]:
    """A search's has the conditions that took part, each on the items that it answered."""
    if not plan.search:
        return summarise(read_results(folder, plan))
    counts: dict[str, Any] = {}
    for block in folder.search_log().blocks(plan):
        counts |= summarise(read_results(folder, plan, block))["conditions"]
    conditions = {x.name: counts[x.name] for x in plan.conditions if x.name in counts}
    return {"format": FORMAT, "conditions": conditions, "contrasts": []}


def summarise(results: Results) -> dict[str, Any]:
    """Failed answers count for nothing, and items with no label for nothing but flips."""
    plan, predictions = results.plan, results.predictions
    right = results.grid.answers["correct"][:, :, 0]
    answered, labelled = predictions != MISSING, right != MISSING
    asked = results.grid.observed[:, :, 0]
    conditions: dict[str, dict[str, Any]] = {}
    for row, condition in enumerate(plan.conditions):
        correct, grades = int(np.sum(right[row] == 1)), plan.grades(condition)
        choices = len(grades.answers) if grades else results.scores.shape[2]
        counts = np.bincount(predictions[row, answered[row]], minlength=choices)
        conditions[condition.name] = {
            "n": int(answered[row].sum()),
            "correct": correct,
            "accuracy": _share(correct, int(labelled[row].sum())),
            "predicted": counts.tolist() if choices else [],
        }
        if grades or not results.has_scores:
            conditions[condition.name]["labelled"] = int(labelled[row].sum())
            conditions[condition.name]["failed"] = int(np.sum(asked[row] & ~answered[row]))
    contrasts = []
    for (first, second), pair in zip(plan.contrasts, paired_counts(results), strict=True):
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
    return {"format": FORMAT, "conditions": conditions, "contrasts": contrasts}


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None

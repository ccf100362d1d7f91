"""The counts in `summary.json`."""

from typing import Any

import numpy as np

from shotorder.store.grid import MISSING
from shotorder.store.results import Results


def summarise(results: Results) -> dict[str, Any]:
    """Failed answers count for nothing, and items with no label for nothing but flips."""
    plan, items, predictions, right = (
        results.plan,
        results.items,
        results.predictions,
        results.grid.answers["correct"][:, :, 0],
    )
    rows = {each.name: row for row, each in enumerate(plan.conditions)}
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
    for first, second in plan.contrasts:
        a, b = rows[first], rows[second]
        gains = int(np.sum((right[a] == 0) & (right[b] == 1)))
        losses = int(np.sum((right[a] == 1) & (right[b] == 0)))
        differs = (predictions[a] != predictions[b]) & answered[a] & answered[b]
        flipped = [items[index] for index in np.flatnonzero(differs).tolist()]
        contrasts.append(
            {
                "a": first,
                "b": second,
                "gains": gains,
                "losses": losses,
                "flips": len(flipped),
                "flipped": sorted(flipped, key=lambda item: (isinstance(item, str), item)),
                "delta": _share(gains - losses, int(np.sum(labelled[a] & labelled[b]))),
            }
        )
    return {"format": plan.format, "conditions": conditions, "contrasts": contrasts}


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None

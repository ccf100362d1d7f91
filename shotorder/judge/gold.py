"""People's scores for a run's items, from the run folder alone."""

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Plan
from shotorder.store.grid import NO_NUMBER
from shotorder.store.results import planned_records


def gold_grades(folder: RunFolder, plan: Plan) -> dict[str, Array]:
    """By criterion: (item,). NaN where there is no label, and NO_NUMBER for "cannot assess"."""
    criteria = plan.criteria or {}
    found = {name: np.full(len(plan.items), np.nan) for name in criteria}
    for (row, column), record in planned_records(folder, plan):
        name = str(plan.conditions[row].criterion)
        if record.gold in range(len(criteria[name].values)):
            value = criteria[name].values[record.gold or 0]
            found[name][column] = NO_NUMBER if value is None else value
    for name, each in criteria.items():
        if each.ratings is not None:
            ratings = np.array(each.ratings, float)
            found[name] = np.where(np.isnan(ratings), found[name], ratings)
    return found


def as_gold(grades: Array) -> Array | None:
    """Only the numbers, and None if there is none."""
    is_number = np.isfinite(grades)
    return np.where(is_number, grades, np.nan) if is_number.any() else None

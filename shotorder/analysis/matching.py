"""Find the conditions that differ in one factor alone."""

from collections import defaultdict

from shotorder.design.factors import FACTORS
from shotorder.store.formats import Condition, Plan


def other_levels(plan: Plan, condition: Condition, *factors: str) -> tuple[object, ...]:
    return tuple(condition.levels.get(name) for name in plan.factors if name not in factors)


def matched_rows(plan: Plan, factor: str) -> list[list[int]]:
    """Groups of two or more conditions, as rows, within which only `factor` varies.

    Zero-shot has no set and no order, so it is never in a group with a few-shot condition.
    """
    kind = next((each for each in FACTORS if each.name == factor), None)
    groups = defaultdict(list)
    for row, condition in enumerate(plan.conditions):
        is_comparable = not (kind and condition.shots) or kind.can_contrast(condition.levels)
        if factor in condition.levels and is_comparable:
            groups[other_levels(plan, condition, factor)].append(row)
    return [rows for rows in groups.values() if len(rows) > 1]

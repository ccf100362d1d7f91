"""Find the conditions that differ in one factor alone."""

from collections import defaultdict

from shotorder.design.factors import FACTORS
from shotorder.store.formats import Condition, Plan


def is_one_at_a_time(plan: Plan) -> bool:
    """Then a mean over all of a level's conditions would mix in the other factors' effects."""
    return plan.study.vary is not None and plan.study.vary.cross == "one-at-a-time"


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


def like_for_like(plan: Plan) -> tuple[list[int], list[int]]:
    """The zero-shot rows and the few-shot rows that ask in a way that the other kind has too."""
    arranging = [each.name for each in FACTORS if each.arranges_examples]
    by_prompt: dict[object, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for row, condition in enumerate(plan.conditions):
        by_prompt[other_levels(plan, condition, *arranging)][condition.group is not None].append(
            row
        )
    pairs = [each for each in by_prompt.values() if all(each)]
    return [x for zero, _ in pairs for x in zero], [x for _, few in pairs for x in few]

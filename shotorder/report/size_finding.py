"""How much to run, before a run and after one."""

from collections.abc import Iterator
from math import ceil, factorial

from shotorder.analysis.size import CHANGING, StudySize, smallest_difference
from shotorder.report.names import factor_name
from shotorder.report.numbers import counted, size_in_points
from shotorder.store.formats import Plan


def planned_size(plan: Plan) -> str:
    items, difference = counted(len(plan.items), "item"), smallest_difference(len(plan.items))
    premise = "If a fifth of the items change between right and wrong from one condition to another"
    if difference <= CHANGING:
        return (
            f"{premise}, the smallest difference that {items} could show is "
            f"{size_in_points(difference)} points of accuracy (80% power)."
        )
    enough = ceil((smallest_difference(1) / CHANGING) ** 2)
    return (
        f"{premise}, the difference is {100 * CHANGING:.0f} points at most, which {items} can't "
        f"reliably show. That takes {enough} (80% power)."
    )


def size_sentences(plan: Plan, size: StudySize | None) -> Iterator[str]:
    if not size:
        return
    items = f"Going by this run, about {size.items:,} items would show a 5-point difference between"
    if size.orders is None:
        yield f"{items} two prompts that differ only in {factor_name(size.factor)}."
        return
    possible = factorial(max(each.shots for each in plan.conditions))
    pinned = "pin their spread to within a quarter"
    if possible <= size.orders:
        every = "both orders" if possible == 2 else f"all {possible:,} orders"
        orders = f"it takes {every} of a set to {pinned}"
    elif size.shows_spread:
        orders = f"about {size.orders:,} orders would {pinned}"
    else:
        orders = f"it takes at least {size.orders:,} orders to {pinned}"
    yield f"{items} two orders of the examples, and {orders}."

"""Where each condition shows each item's options."""

from collections import defaultdict

import numpy as np

from shotorder.prompt.orders import shuffled
from shotorder.store.formats import Condition
from shotorder.store.layout import OPTION_ORDER
from shotorder.store.results import Results
from shotorder.store.table import Array


def option_places(results: Results, rows: list[int]) -> Array:
    """(row, item, option): where each is shown. An item's absent options keep their places."""
    plan, unmoved = results.plan, set(results.plan.unmoved or ())
    known = dict(zip(plan.items, plan.option_counts or [], strict=False))
    # A rubric's grades are the same for all items.
    most = max(map(int, plan.conditions[rows[0]].places or {}), default=0)
    counts = np.array([known.get(item, most) for item in results.items])
    is_moved = np.array([item not in unmoved for item in results.items], bool)
    slots = np.tile(np.arange(counts.max(), dtype=np.int16), (len(rows), len(counts), 1))
    for of_row, row in zip(slots, rows, strict=True):
        condition = plan.conditions[row]
        for count, places in (condition.places or {}).items():
            if np.any(is_alike := (counts == int(count)) & is_moved):
                of_row[is_alike, : int(count)] = places
        seed = (condition.shuffles or {}).get(OPTION_ORDER)
        for column in np.flatnonzero(is_moved).tolist() if seed else ():
            order = shuffled(counts[column], str(seed), results.items[column])
            of_row[column, : counts[column]] = np.argsort(order)
        # `places` has any swap in it already.
        if mirror := _mirror(results, condition):
            is_due = ~is_moved | bool(seed)
            of_row[is_due] = of_row[is_due][:, mirror]
    return slots


def _mirror(results: Results, condition: Condition) -> list[int]:
    layouts = results.plan.layouts
    specs = layouts[condition.layout or 0].lists if layouts else ()
    return next((list(spec.mirror) for spec in specs if spec.mirror), [])


def is_new(slots: Array) -> Array:
    """From (arrangement, item, option) to whether the item meets each for the first time.

    An item with fewer options meets some arrangement twice, which must count once.
    """
    is_first, kinds = np.zeros(slots.shape[:2], bool), defaultdict(list)
    for item in range(slots.shape[1]):
        kinds[slots[:, item].tobytes()].append(item)
    for items in kinds.values():
        firsts = np.unique(slots[:, items[0]], axis=0, return_index=True)[1]
        is_first[firsts[:, None], items] = True
    return is_first

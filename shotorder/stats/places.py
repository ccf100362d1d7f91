"""Where each condition shows the entries of each item's lists."""

from collections import defaultdict

import numpy as np

from shotorder.prompt.orders import shuffled, with_moved
from shotorder.store.formats import Condition
from shotorder.store.layout import OPTION_ORDER
from shotorder.store.results import Results
from shotorder.store.table import Array


def has_places(results: Results, factor: str) -> bool:
    return factor == OPTION_ORDER or factor in (results.plan.lists or {})


def _lengths(results: Results, factor: str) -> Array:
    """(item,): how many entries its list has."""
    plan = results.plan
    stored = (plan.lists or {}).get(factor)
    known = dict(
        zip(plan.items, stored.lengths if stored else plan.option_counts or [], strict=False)
    )
    # A rubric's grades are the same for all items.
    most = max((int(n) for condition in plan.conditions for n in condition.places or {}), default=0)
    return np.array([known.get(item, most) for item in results.items], int)


def lengths_of(results: Results, factor: str, rows: list[int]) -> Array:
    """(item,): how many entries any kind of list has, in the conditions of `rows`."""
    if factor == "order":
        condition = results.plan.conditions[rows[0]]
        return np.array([len(condition.examples_of(item)) for item in results.items], int)
    return np.full(len(results.items), 2) if factor == "swap" else _lengths(results, factor)


def is_movable(results: Results, factor: str) -> Array:
    """(item,): whether the factor can change the item's prompt."""
    if factor == OPTION_ORDER:
        unmoved = set(results.plan.unmoved or ())
        return np.array([item not in unmoved for item in results.items], bool)
    if has_places(results, factor):
        return np.asarray(_lengths(results, factor) > 1)
    return np.ones(len(results.items), bool)


def with_movable_items(results: Results, factor: str) -> Results:
    movable = is_movable(results, factor)
    return results if movable.all() else results.with_items(np.flatnonzero(movable).tolist())


def places_of(results: Results, factor: str, rows: list[int]) -> Array:
    """(row, item, entry): where each is shown. An item's absent entries keep their places."""
    plan, counts, is_moved = results.plan, _lengths(results, factor), is_movable(results, factor)
    stored = (plan.lists or {}).get(factor)
    moved = dict(zip(plan.items, (stored and stored.moved) or [], strict=False))
    slots = np.tile(np.arange(counts.max(), dtype=np.int16), (len(rows), len(counts), 1))
    for of_row, row in zip(slots, rows, strict=True):
        condition = plan.conditions[row]
        for count, places in _shared_places(condition, factor).items():
            if np.any(is_alike := (counts == int(count)) & is_moved):
                of_row[is_alike, : int(count)] = places
        seed, move = (condition.shuffles or {}).get(factor), (condition.moves or {}).get(factor)
        for column in np.flatnonzero(is_moved).tolist() if seed or move else ():
            item, length = results.items[column], counts[column]
            if move:
                order = with_moved(length, moved[item], move.position - 1)
            else:
                order = shuffled(length, str(seed), item)
            of_row[column, :length] = np.argsort(order)
        # `places` has any swap in it already.
        if factor == OPTION_ORDER and (mirror := _mirror(results, condition)):
            is_due = ~is_moved | bool(seed or move)
            of_row[is_due] = of_row[is_due][:, mirror]
    return slots


def _shared_places(condition: Condition, factor: str) -> dict[str, list[int]]:
    if factor == OPTION_ORDER:
        return condition.places or {}
    orders = (condition.orders or {}).get(factor, {})
    return {count: np.argsort(order).tolist() for count, order in orders.items()}


def gains_of(results: Results, factor: str) -> list[list[float]] | None:
    """Where answers name the list's entries: how right each entry of each item is."""
    stored = (results.plan.lists or {}).get(factor)
    if not (stored and stored.gains):
        return None
    return list(
        map(dict(zip(results.plan.items, stored.gains, strict=True)).__getitem__, results.items)
    )


def _mirror(results: Results, condition: Condition) -> list[int]:
    layouts = results.plan.layouts
    specs = layouts[condition.layout or 0].lists if layouts else ()
    return next((list(spec.mirror) for spec in specs if spec.mirror), [])


def is_new(slots: Array) -> Array:
    """From (arrangement, item, entry) to whether the item meets each for the first time.

    An item with a short list meets some arrangement twice, which must count once.
    """
    is_first, kinds = np.zeros(slots.shape[:2], bool), defaultdict(list)
    for item in range(slots.shape[1]):
        kinds[slots[:, item].tobytes()].append(item)
    for items in kinds.values():
        firsts = np.unique(slots[:, items[0]], axis=0, return_index=True)[1]
        is_first[firsts[:, None], items] = True
    return is_first

"""Which rows are scored, which are held back, and which may become examples."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from shotorder.data.rows import Rows
from shotorder.errors import InputError
from shotorder.hashing import hash_rank
from shotorder.study.schema import Items, Split

_MOST_HELD_BACK = 500


def in_hash_order(rows: Rows, indices: Iterable[int], seed: int | str) -> list[int]:
    return sorted(indices, key=lambda index: hash_rank(seed, rows.ids[index]))


def split_one_source(
    rows: Rows, split: Split, named: Collection[int]
) -> tuple[list[int], list[int]]:
    """(items, pool), stratified by label. Unlabelled rows and named examples go to the pool."""
    by_label = defaultdict(list)
    for index in in_hash_order(rows, range(len(rows)), split.seed):
        if rows.golds[index] is not None and index not in named:
            by_label[rows.golds[index]].append(index)
    items = {
        index
        for members in by_label.values()
        for index in members[: int(len(members) * split.items + 0.5)]
    }
    return sorted(items), [index for index in range(len(rows)) if index not in items]


def with_reserve(wanted: Items, rows: int) -> Items:
    """A search needs reserved items. It holds back up to a third, from spare rows first."""
    if wanted.reserve or (wanted.count or 0) > rows:
        return wanted
    reserve = min(wanted.count or rows, rows // 3, _MOST_HELD_BACK)
    if not reserve:
        raise InputError(f"A search holds some items back, and there are only {rows}")
    count = wanted.count and min(wanted.count, rows - reserve)
    return wanted.model_copy(update={"count": count, "reserve": reserve})


def choose_items(rows: Rows, indices: list[int], wanted: Items) -> tuple[list[int], list[int]]:
    """(scored, reserved)"""
    count = len(indices) - wanted.reserve if wanted.count is None else wanted.count
    if count < 1 or count + wanted.reserve > len(indices):
        raise InputError(
            f"items asks for {max(count, 1):,} scored and {wanted.reserve:,} reserved rows, but "
            f"there are {len(indices):,}. Lower items.count or items.reserve."
        )
    ordered = in_hash_order(rows, indices, wanted.seed)
    return ordered[:count], ordered[count : count + wanted.reserve]

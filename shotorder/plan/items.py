"""Which rows are scored, which are held back, and which may become examples."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import TypeVar

from shotorder.data.autorubric import submission_of
from shotorder.data.rows import Rows
from shotorder.errors import InputError, brief
from shotorder.hashing import hash_rank
from shotorder.plan.groups import Groups, group_name
from shotorder.study.schema import Items, Split, StudyConfig
from shotorder.study.values import RowId

_MD5 = re.compile("[0-9a-fA-F]{32}")
_MOST_HELD_BACK = 500
Entry = TypeVar("Entry")


class References:
    def __init__(self, ids: Sequence[RowId], question: Callable[[int], str]) -> None:
        self._ids, self._question = ids, question
        self._by_id = {identifier: index for index, identifier in enumerate(ids)}

    @cached_property
    def _by_md5(self) -> dict[str, list[int]]:
        by_md5 = defaultdict(list)
        for index in range(len(self._ids)):
            text = self._question(index).encode()
            by_md5[hashlib.md5(text, usedforsecurity=False).hexdigest()].append(index)
        return by_md5

    def every(self, reference: RowId, key: str) -> list[int]:
        """The rows that `reference` names. An MD5 can name several."""
        if reference in self._by_id:
            return [self._by_id[reference]]
        if _MD5.fullmatch(str(reference)) and str(reference).lower() in self._by_md5:
            return self._by_md5[str(reference).lower()]
        ordered = sorted(self._ids, key=lambda row: (isinstance(row, str), row))
        valid = f"{brief(ordered[0])} to {brief(ordered[-1])}" if ordered else "none: it is empty"
        raise InputError(
            f"{key}: {brief(reference)} is not an example or the MD5 of one. Valid: {valid}."
        )

    def one(self, reference: RowId, key: str) -> int:
        first, *others = self.every(reference, key)
        if others:
            raise InputError(
                f"{key}: {reference} is the MD5 of both {brief(self._ids[first])} and "
                f"{brief(self._ids[others[0]])}; name one of those instead"
            )
        return first


def in_hash_order(rows: Rows, indices: Iterable[int], seed: int | str) -> list[int]:
    return sorted(indices, key=lambda index: hash_rank(seed, rows.ids[index]))


def in_proportion(entries: Sequence[Entry], class_of: Callable[[Entry], Hashable]) -> list[Entry]:
    """Reorder the entries so that every beginning has the classes in their overall proportions."""
    classes = defaultdict(list)
    for entry in entries:
        classes[class_of(entry)].append(entry)
    quantiles = {
        entry: (n + 0.5) / len(of_class)
        for of_class in classes.values()
        for n, entry in enumerate(of_class)
    }
    return sorted(entries, key=quantiles.__getitem__)


class Sides:
    """The rows that can be items, and those that can be examples, by their indices."""

    def __init__(
        self,
        study: StudyConfig,
        rows: Rows,
        pool: Rows | None,
        groups: Groups | None = None,
        only_items: Collection[int] = (),
    ) -> None:
        """If the pool is the items' own file, `only_items` are its rows that can't be examples."""
        self.rows, self.pool, self.groups = rows, pool, groups or Groups(rows)
        # The sets that the study lists.
        self.named = _named_rows(study, pool) if pool else {}
        self.named_rows: set[int] = set()
        self.of_items, self.of_pool = list(range(len(rows))), list(range(len(pool or ())))
        listed = [index for members in self.named.values() for index in members]
        if pool is rows:
            self.named_rows = named = set(self.groups.whole(listed))
            items = {*self._items_share(study.data.split), *(set(only_items) - named)}
            self.of_items, self.of_pool = sorted(items), [n for n in self.of_pool if n not in items]
        elif pool and study.data.group:
            self._leave_out_related(pool, listed)

    def _items_share(self, split: Split) -> Iterator[int]:
        """Give the items whole groups in hash order, until they have their share of each label."""
        rows, by_label = self.rows, defaultdict(list)
        for first in in_hash_order(rows, self.groups.firsts(range(len(rows))), split.seed):
            members = self.groups.whole([first])
            labels = [rows.golds[index] for index in members if rows.golds[index] is not None]
            if labels and first not in self.named_rows:
                by_label[labels[0]].append((members, len(labels)))
        for groups in by_label.values():
            due = int(sum(size for _, size in groups) * split.items + 0.5)
            for members, size in groups:
                if due > 0:
                    yield from members
                due -= size

    def _leave_out_related(self, pool: Rows, named: list[int]) -> None:
        taken = {group_name(self.rows, index) for index in self.of_items} - {None}
        for index in named:
            if group_name(pool, index) in taken:
                raise InputError(
                    f"examples.sets: {brief(pool.ids[index])} ({pool.table.where(index)}) is in "
                    "the same data.group as an item, which is a leak. Name another row."
                )
        self.of_pool = [index for index in self.of_pool if group_name(pool, index) not in taken]
        if not self.of_pool:
            raise InputError(
                "Every row of data.pool is in the same data.group as an item, so none can be an "
                "example.\nName one file as both pool and items, and it is split by group."
            )

    @cached_property
    def item_texts(self) -> set[str]:
        """No example may have one of these."""
        return set(map(self.rows.screen_text, self.of_items))

    def choose(self, wanted: Items, is_search: bool) -> tuple[Items, list[int], list[int]]:
        """`wanted` with any reserve that a search adds, the scored rows and the reserved ones."""
        units = self._units_in_order(wanted)
        wanted = _with_reserve(wanted, len(units)) if is_search else wanted
        count = len(units) - wanted.reserve if wanted.count is None else wanted.count
        if count < 1 or count + wanted.reserve > len(units):
            raise InputError(
                f"items asks for {max(count, 1):,} scored and {wanted.reserve:,} reserved rows, "
                f"but there are {len(units):,}. Lower items.count or items.reserve."
            )
        # The rest of a group that the count cuts through can't be held out.
        last = self.groups.first(units[count - 1][0])
        rest = [unit for unit in units[count:] if self.groups.first(unit[0]) != last]
        if wanted.reserve and not rest:
            raise InputError(
                "Every row that isn't scored is in the same group as one that is, so none can be "
                "held back. Lower items.count."
            )
        scored = units[: count if wanted.count else len(units) - len(rest)]
        return wanted, [*chain(*scored)], [*chain(*rest[: wanted.reserve])]

    def _units_in_order(self, wanted: Items) -> list[list[int]]:
        """Return what `items` counts, group by group. That is rows, or else whole submissions."""
        rows, units = self.rows, defaultdict(list)
        firsts = in_hash_order(rows, self.groups.firsts(self.of_items), wanted.seed)
        if wanted.stratify:
            firsts = in_proportion(firsts, rows.golds.__getitem__)
        for index in self.groups.whole(firsts):
            row = rows.ids[index]
            units[submission_of(row) if rows.dataset.has_per_item_rubrics else row].append(index)
        return list(units.values())


def _named_rows(study: StudyConfig, pool: Rows) -> dict[str, list[int]]:
    if not isinstance(study.examples.sets, dict):
        return {}
    references = References(pool.ids, pool.question_text)
    return {
        name: [references.one(reference, f"examples.sets.{name}") for reference in members]
        for name, members in study.examples.sets.items()
    }


def _with_reserve(wanted: Items, rows: int) -> Items:
    """A search needs reserved items. It holds back up to a third, from spare rows first."""
    if wanted.reserve or (wanted.count or 0) > rows:
        return wanted
    reserve = min(wanted.count or rows, rows // 3, _MOST_HELD_BACK)
    if not reserve:
        raise InputError(f"A search holds some items back, and there are only {rows}")
    count = wanted.count and min(wanted.count, rows - reserve)
    return wanted.model_copy(update={"count": count, "reserve": reserve})

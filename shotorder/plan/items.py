"""Which rows are scored, which are held back, and which may become examples."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

from shotorder.data.autorubric import submission_of
from shotorder.data.rows import Rows
from shotorder.errors import InputError, brief
from shotorder.hashing import hash_rank
from shotorder.study.schema import Items, Split, StudyConfig
from shotorder.study.values import RowId

_MD5 = re.compile("[0-9a-fA-F]{32}")
_MOST_HELD_BACK = 500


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


class Groups:
    """The rows that stay together, which are the requirements of one submission's own rubric.

    A group is known by its first row. In any other study, each row is a group.
    """

    def __init__(self, rows: Rows) -> None:
        self._together: dict[int, list[int]] = {}
        by_id: dict[RowId, list[int]] = {}
        for index, row in enumerate(rows.ids if rows.dataset.has_per_item_rubrics else ()):
            self._together[index] = by_id.setdefault(submission_of(row), [])
            self._together[index].append(index)

    def firsts(self, indices: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(self._together.get(n, [n])[0] for n in indices))

    def whole(self, indices: Iterable[int]) -> list[int]:
        """Every row of these rows' groups."""
        return [n for first in self.firsts(indices) for n in self._together.get(first, [first])]


class Sides:
    """The rows that can be items, and those that can be examples, by their indices."""

    def __init__(
        self, study: StudyConfig, rows: Rows, pool: Rows | None, only_items: Collection[int] = ()
    ) -> None:
        """If the pool is the items' own file, `only_items` are its rows that can't be examples."""
        self.rows, self.pool, self._groups = rows, pool, Groups(rows)
        # The sets that the study lists.
        self.named = _named_rows(study, pool) if pool else {}
        self.named_rows: set[int] = set()
        self.of_items, self.of_pool = list(range(len(rows))), list(range(len(pool or ())))
        if pool is rows:
            listed = (index for members in self.named.values() for index in members)
            self.named_rows = named = set(self._groups.whole(listed))
            items = {*self._groups.whole(_stratified(rows, study.data.split, named))}
            items |= set(only_items) - named
            self.of_items, self.of_pool = sorted(items), [n for n in self.of_pool if n not in items]

    @cached_property
    def item_texts(self) -> set[str]:
        """No example may have one of these."""
        return set(map(self.rows.screen_text, self.of_items))

    def choose(self, wanted: Items, is_search: bool) -> tuple[Items, list[int], list[int]]:
        """`wanted` with any reserve that a search adds, the scored rows and the reserved ones."""
        firsts = self._groups.firsts(self.of_items)
        wanted = _with_reserve(wanted, len(firsts)) if is_search else wanted
        count = len(firsts) - wanted.reserve if wanted.count is None else wanted.count
        if count < 1 or count + wanted.reserve > len(firsts):
            raise InputError(
                f"items asks for {max(count, 1):,} scored and {wanted.reserve:,} reserved rows, "
                f"but there are {len(firsts):,}. Lower items.count or items.reserve."
            )
        ordered = in_hash_order(self.rows, firsts, wanted.seed)
        scored, reserved = ordered[:count], ordered[count : count + wanted.reserve]
        return wanted, self._groups.whole(scored), self._groups.whole(reserved)


def _named_rows(study: StudyConfig, pool: Rows) -> dict[str, list[int]]:
    if not isinstance(study.examples.sets, dict):
        return {}
    references = References(pool.ids, pool.question_text)
    return {
        name: [references.one(reference, f"examples.sets.{name}") for reference in members]
        for name, members in study.examples.sets.items()
    }


def _stratified(rows: Rows, split: Split, named: Collection[int]) -> list[int]:
    """The items' share of each label's rows, without the named examples."""
    by_label = defaultdict(list)
    for index in in_hash_order(rows, range(len(rows)), split.seed):
        if rows.golds[index] is not None and index not in named:
            by_label[rows.golds[index]].append(index)
    return [
        n for indices in by_label.values() for n in indices[: int(len(indices) * split.items + 0.5)]
    ]


def _with_reserve(wanted: Items, rows: int) -> Items:
    """A search needs reserved items. It holds back up to a third, from spare rows first."""
    if wanted.reserve or (wanted.count or 0) > rows:
        return wanted
    reserve = min(wanted.count or rows, rows // 3, _MOST_HELD_BACK)
    if not reserve:
        raise InputError(f"A search holds some items back, and there are only {rows}")
    count = wanted.count and min(wanted.count, rows - reserve)
    return wanted.model_copy(update={"count": count, "reserve": reserve})

"""A group's rows stay on one side of every split, and count as one unit in every test."""

import json
from collections.abc import Hashable, Iterable, Iterator

from shotorder.data.autorubric import submission_of
from shotorder.data.labels import label_text
from shotorder.data.rows import Rows, normalised
from shotorder.hashing import sha256_text
from shotorder.study.values import RowId, row_id


def group_name(rows: Rows, index: int) -> RowId | None:
    """Return the row's cell in `data.group`, or None if that is blank."""
    column = rows.dataset.group_column
    name = label_text(column.read(rows.table.rows[index])) if column else None
    return None if name is None else row_id(name.casefold())


class Groups:
    """The groups of one file's rows. A group is known by its first row.

    Rows belong together if they have the same text or the same cell in `data.group`. Where items
    have their own rubrics, the requirements of one submission do.
    """

    def __init__(self, rows: Rows) -> None:
        # Each row points to an earlier row of its group, and the first one to itself.
        self._earlier = list(range(len(rows)))
        seen: dict[Hashable, int] = {}
        for index in range(len(rows)):
            for key in _keys(rows, index):
                first, other = sorted(map(self.first, (seen.setdefault(key, index), index)))
                self._earlier[other] = first
        self._others: dict[int, list[int]] = {}
        for index in range(len(rows)):
            if (first := self.first(index)) != index:
                self._others.setdefault(first, []).append(index)

    def first(self, index: int) -> int:
        while (earlier := self._earlier[index]) != index:
            self._earlier[index] = self._earlier[earlier]
            index = earlier
        return index

    def firsts(self, indices: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(map(self.first, indices)))

    def whole(self, indices: Iterable[int]) -> list[int]:
        """Return every row of these rows' groups."""
        return [n for first in self.firsts(indices) for n in (first, *self._others.get(first, ()))]


def _keys(rows: Rows, index: int) -> Iterator[Hashable]:
    dataset = rows.dataset
    if (name := group_name(rows, index)) is not None:
        yield "named", name
    if dataset.has_per_item_rubrics:
        yield "submission", submission_of(rows.ids[index])
    elif dataset.study.data.group_repeats is not False:
        row = rows.table.rows[index]
        cells = [normalised(str(row.get(name))) for name in dataset.message_fields]
        has_choices = (dataset.task or dataset.choices) and not dataset.study.is_free_text
        choices = rows.choices(index) if has_choices else ()
        if dataset.study.model.python:
            cells += [str(row.get(name)) for name in dataset.study.list_columns]
        # A hash, so that a large file's text isn't held twice.
        yield sha256_text(json.dumps([rows.screen_text(index), *cells, *choices]))

"""The rows that stay together: the requirements of one submission's own rubric."""

from collections.abc import Iterable

from shotorder.data.autorubric import submission_of
from shotorder.data.rows import Rows
from shotorder.study.values import RowId


class Submissions:
    """A submission is known by its first row. With one rubric for all, it has no other."""

    def __init__(self, rows: Rows) -> None:
        self._together: dict[int, list[int]] = {}
        by_id: dict[RowId, list[int]] = {}
        for index, row in enumerate(rows.ids if rows.resources.has_own_rubrics else ()):
            self._together[index] = by_id.setdefault(submission_of(row), [])
            self._together[index].append(index)

    def firsts(self, indices: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(self._together.get(n, [n])[0] for n in indices))

    def whole(self, indices: Iterable[int]) -> list[int]:
        """Every row of these rows' submissions."""
        return [n for first in self.firsts(indices) for n in self._together.get(first, [first])]

"""A file of records that grows as they are scored, and ends up in the plan's order."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from shotorder.atomic import replacing
from shotorder.errors import StoredFileError
from shotorder.store.formats import Plan, Record
from shotorder.store.line_file import LineFile
from shotorder.store.parsing import parse
from shotorder.study.values import RowId

SYNC_SECONDS = 1


class RecordFile:
    def __init__(self, path: Path, due: Mapping[str, Sequence[RowId]]) -> None:
        """`due` has the items that each condition may get. Conditions usually share one list."""
        self.path, self._file = path, LineFile(path, SYNC_SECONDS)
        lists = {id(items): items for items in due.values()}
        columns = {key: {item: n for n, item in enumerate(each)} for key, each in lists.items()}
        self._rows: dict[str, tuple[int, dict[RowId, int]]] = {}
        size = 0
        for condition, items in due.items():
            self._rows[condition] = size, columns[id(items)]
            size += len(items)
        # Each record's offset plus 1. Zeros take no memory, and a search leaves most so.
        self._marks = np.zeros(size, np.int64)

    def _place(self, condition: str, item: RowId) -> int:
        start, columns = self._rows[condition]
        return start + columns[item]

    def has(self, condition: str, item: RowId) -> bool:
        return bool(self._marks[self._place(condition, item)])

    def missing(self, cells: Mapping[str, Sequence[RowId]]) -> Mapping[str, Sequence[RowId]]:
        """Those of `cells` that have no record yet."""
        if not self._marks.any():
            return cells
        return {name: [x for x in items if not self.has(name, x)] for name, items in cells.items()}

    def recover(self, plan: Plan) -> Iterator[Record]:
        """What an earlier attempt saved."""
        self._file.drop_torn_line()
        for number, (offset, line) in enumerate(self._file.lines(), 1):
            place = f"{self.path}, line {number}"
            record: Record = parse(plan.record_type, line, place)
            is_due = record.item in self._rows.get(record.condition, (0, {}))[1]
            if not is_due or self.has(record.condition, record.item):
                raise StoredFileError(f"{place} is repeated or not in the plan; remove it")
            self._marks[self._place(record.condition, record.item)] = offset + 1
            yield record

    def append(self, records: Sequence[Record]) -> None:
        offsets = self._file.append(record.stored() for record in records)
        places = [self._place(each.condition, each.item) for each in records]
        self._marks[places] = [offset + 1 for offset in offsets]

    def _in_order(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for offset in self._marks[np.flatnonzero(self._marks)] - 1:
                file.seek(int(offset))
                yield file.readline()

    def sort(self) -> None:
        """Put the records in the plan's order, whichever way the work was split."""
        with replacing(self.path) as file:
            file.writelines(self._in_order())

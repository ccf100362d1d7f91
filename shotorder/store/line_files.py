"""JSON Lines files that only grow, and survive being cut off in mid-line."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shotorder.atomic import replacing
from shotorder.errors import StoredFileError
from shotorder.store.formats import Plan, Record
from shotorder.store.parsing import parse
from shotorder.study.values import RowId

_BLOCK = 1 << 16
SYNC_SECONDS = 1


class LineFile:
    def __init__(self, path: Path, sync_seconds: float = 0) -> None:
        """Lines reach the system at once, and the disk at most `sync_seconds` apart."""
        self.path, self._sync_seconds, self._synced = path, sync_seconds, time.monotonic()

    def drop_torn_line(self) -> None:
        if not self.path.is_file():
            return
        with self.path.open("r+b") as file:
            end = file.seek(0, os.SEEK_END)
            while end:
                start = file.seek(max(0, end - _BLOCK))
                end = start + file.read(end - start).rfind(b"\n") + 1
                if end > start:
                    break
            file.truncate(end)

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Each line with its offset."""
        offset = 0
        if self.path.is_file():
            with self.path.open("rb") as file:
                for line in file:
                    yield offset, line
                    offset += len(line)

    def append(self, documents: Iterable[dict[str, Any]]) -> list[int]:
        """Returns their offsets."""
        offsets = []
        with self.path.open("ab") as file:
            for document in documents:
                offsets.append(file.tell())
                file.write(json.dumps(document).encode() + b"\n")
            if time.monotonic() - self._synced >= self._sync_seconds:
                file.flush()
                os.fsync(file.fileno())
                self._synced = time.monotonic()
        return offsets


class RecordFile:
    def __init__(self, path: Path, due: Mapping[str, Sequence[RowId]]) -> None:
        """`due` has the items that each condition may get. Conditions usually share one list."""
        self.path, self._file = path, LineFile(path, SYNC_SECONDS)
        lists = {id(items): items for items in due.values()}
        columns = {key: {item: n for n, item in enumerate(items)} for key, items in lists.items()}
        self._rows: dict[str, tuple[int, dict[RowId, int]]] = {}
        size = 0
        for condition, items in due.items():
            self._rows[condition] = size, columns[id(items)]
            size += len(items)
        # Each record's offset plus 1. Zeros take no memory, and a search leaves most so.
        self._marks = np.zeros(size, np.int64)

    def _position(self, condition: str, item: RowId) -> int:
        start, columns = self._rows[condition]
        return start + columns[item]

    def has(self, condition: str, item: RowId) -> bool:
        return bool(self._marks[self._position(condition, item)])

    def missing(self, cells: Mapping[str, Sequence[RowId]]) -> Mapping[str, Sequence[RowId]]:
        """Return the `cells` that have no record yet."""
        if not self._marks.any():
            return cells
        return {
            name: [item for item in items if not self.has(name, item)]
            for name, items in cells.items()
        }

    def recover(self, plan: Plan) -> Iterator[Record]:
        """What an earlier attempt saved."""
        self._file.drop_torn_line()
        for number, (offset, line) in enumerate(self._file.lines(), 1):
            location = f"{self.path}, line {number}"
            record: Record = parse(plan.record_type, line, location)
            is_due = record.item in self._rows.get(record.condition, (0, {}))[1]
            if not is_due or self.has(record.condition, record.item):
                raise StoredFileError(f"{location} is repeated or not in the plan; remove it")
            self._marks[self._position(record.condition, record.item)] = offset + 1
            yield record

    def append(self, records: Sequence[Record]) -> None:
        offsets = self._file.append(record.stored() for record in records)
        positions = [self._position(record.condition, record.item) for record in records]
        self._marks[positions] = [offset + 1 for offset in offsets]

    def _in_order(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for offset in self._marks[np.flatnonzero(self._marks)] - 1:
                file.seek(int(offset))
                yield file.readline()

    def sort(self) -> None:
        """Put the records in the plan's order, whichever way the work was split."""
        with replacing(self.path) as file:
            file.writelines(self._in_order())

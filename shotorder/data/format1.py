"""How format 1 reads data files. Its faults stay, since stored runs have them."""

import csv
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from shotorder import limits
from shotorder.data.json_rows import TypedNumber
from shotorder.data.tables import Row, Table, check_data_size
from shotorder.errors import InputError, brief, first_line, suggest

DELIMITED = (".csv", ".tsv", ".txt")
SUFFIXES = (*DELIMITED, ".json", ".jsonl", ".ndjson", ".parquet")
_ABSENT = object()


_DECODER = json.JSONDecoder(parse_float=TypedNumber)


def read_table(
    files: Mapping[str, Path],
    columns: Sequence[str],
    optional: Sequence[str] = (),
    *,
    spare: Sequence[str] = (),
    quotes: bool = True,
    keep_all: bool = False,
) -> Table:
    """Read `files` (name to path). Rows hold the wanted columns, spelt as they were asked for.

    Every column must be in some row, and those not `optional` in all of them. Those that are
    `spare` may be absent altogether.
    """
    table = Table()
    wanted = list(dict.fromkeys([*columns, *optional, *spare]))
    unseen = {*columns, *optional}
    available: dict[str, None] = {}
    for name, path in files.items():
        suffix = Path(name).suffix.lower()
        _refuse_many_rows(name, path, wanted, quotes)
        table.begin(f"{name}, {'row' if suffix in ('.json', '.parquet') else 'line'}")
        for number, row in _rows(name, path, wanted, quotes):
            kept = dict(row) if keep_all else {}
            table.add(number, kept)
            for column in wanted:
                try:
                    value = row[column] if column in row else _lookup(row, column)
                    if value is _ABSENT and column in columns:
                        raise InputError(f"no column {column!r}. {suggest(column, row)}")
                except InputError as error:
                    raise InputError(f"{table.where(len(table.rows) - 1)}: {error}") from None
                if value is not _ABSENT:
                    kept[column] = value
            if unseen:
                unseen -= kept.keys()
                available |= dict.fromkeys(row)
    if not table.rows:
        raise InputError(f"{', '.join(files)} has no data rows")
    for column in sorted(unseen):
        raise InputError(f"{table.where(0)}: no column {column!r}. {suggest(column, available)}")
    return table


def _refuse_many_rows(name: str, path: Path, columns: Collection[str], quotes: bool) -> None:
    """Count without keeping anything, because rows up to the limit take gigabytes."""
    check_data_size(name, path)
    with path.open("rb") as file:
        lines = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))
    if lines >= limits.ROWS and not name.lower().endswith(".json"):
        for _ in islice(_rows(name, path, columns, quotes), limits.ROWS, None):
            raise InputError(f"{name}: over {limits.ROWS:,} rows; use a sample")


def read_document(name: str, path: Path) -> Any:
    limits.check_size(path, limits.JSON_FILE_BYTES)
    with _opened(name, path) as file:
        try:
            return _DECODER.decode(file.read())
        except json.JSONDecodeError as error:
            raise InputError(f"{name}, line {error.lineno}: not JSON ({error.msg})") from None


def parse_list(cell: Any) -> Any:
    """A list cell, which CSV can only hold as JSON text."""
    if not isinstance(cell, str):
        return cell
    try:
        return _DECODER.decode(cell) if cell.strip() else None
    except (ValueError, RecursionError):
        raise InputError(f'{brief(cell)} is not a JSON list such as ["a", "b"]') from None


def is_list_of_texts(cell: Any) -> bool:
    return isinstance(cell, str) and cell.startswith('["')


def _fold(name: str) -> str:
    return "_".join(name.casefold().split())


@lru_cache(maxsize=256)
def _spelling(keys: tuple[str, ...], column: str) -> str | None:
    matches = [key for key in keys if _fold(key) == _fold(column)]
    if len(matches) > 1 and column not in matches:
        raise InputError(f"{column!r} could be any of the columns {matches}; spell it exactly")
    return column if column in matches else next(iter(matches), None)


def _lookup(row: Any, column: str) -> Any:
    """A column in another letter case or with spaces, or a nested field like `scores.overall`."""
    if not isinstance(row, dict):
        return _ABSENT
    if (key := _spelling(tuple(row), column)) is not None:
        return row[key]
    head, dot, rest = column.partition(".")
    return _lookup(_lookup(row, head), rest) if dot else _ABSENT


def _rows(
    name: str, path: Path, columns: Collection[str], quotes: bool
) -> Iterator[tuple[int, Row]]:
    suffix = Path(name).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{name}: save it as CSV, TSV, JSON, JSON Lines or Parquet")
    if suffix == ".parquet":
        yield from _parquet(name, path)
        return
    with _opened(name, path) as file:
        if suffix in DELIMITED:
            yield from _delimited(name, _lines(name, file), columns, quotes)
        elif suffix == ".json":
            yield from _json(name, file)
        else:
            yield from _json_lines(name, file)


@contextmanager
def _opened(name: str, path: Path) -> Iterator[TextIO]:
    with path.open("rb") as binary:
        encoding = json.detect_encoding(binary.read(4))
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except UnicodeError:
        raise InputError(f"{name} is not UTF-8 text; save it again as UTF-8") from None
    except RecursionError:
        raise InputError(f"{name} is nested too deeply to read") from None


def _lines(name: str, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(limits.LINE_CHARACTERS + 1), ""), 1):
        if len(line) > limits.LINE_CHARACTERS:
            raise InputError(f"{name}, line {number}: over {limits.LINE_CHARACTERS:,} characters")
        yield line


def _parquet(name: str, path: Path) -> Iterator[tuple[int, Row]]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows > limits.ROWS:
            raise InputError(f"{name}: over {limits.ROWS:,} rows; use a sample")
        batches = (batch.to_pylist() for batch in file.iter_batches(8192))
        yield from enumerate(chain.from_iterable(batches), 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is not readable Parquet: {first_line(error)}") from None


def _json(name: str, file: TextIO) -> Iterator[tuple[int, Row]]:
    try:
        document = _DECODER.decode(file.read())
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise InputError(f"{name}, line {error.lineno}: not JSON ({error.msg})") from None
        file.seek(0)  # Data sets often give JSON Lines the ending .json.
        yield from _json_lines(name, file)
        return
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list)]
        document = lists[0] if len(lists) == 1 else None
    if not isinstance(document, list):
        raise InputError(f"{name} must hold one list of objects, one object a row")
    for number, row in enumerate(document, 1):
        yield number, _object(row, f"{name}, row", number)


def _json_lines(name: str, file: TextIO) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(_lines(name, file), 1):
        if not line.isspace():
            try:
                yield number, _object(_DECODER.decode(line), f"{name}, line", number)
            except json.JSONDecodeError as error:
                raise InputError(f"{name}, line {number}: not JSON ({error.msg})") from None


def _object(value: Any, source: str, number: int) -> Row:
    if not isinstance(value, dict):
        raise InputError(f"{source} {number}: expected a JSON object, found {brief(value)}")
    return value


def _header_line(head: list[str], columns: Collection[str], quoting: Any) -> tuple[int, str]:
    """The line and separator that show the wanted columns, or else the most regular table."""
    wanted = {_fold(column) for column in columns}
    found = []
    for separator in ",;\t|":
        rows = [next(csv.reader([line], delimiter=separator, quoting=quoting), []) for line in head]
        for number, cells in enumerate(rows[: limits.HEADER_LINES]):
            names = [_fold(cell) for cell in cells if cell.strip()]
            below = [len(row) == len(cells) for row in rows[number + 1 :] if "".join(row).strip()]
            is_full = len(names) >= max(2, len(cells) / 2)
            is_regular = is_full and bool(below) and sum(below) >= len(below) / 2
            rank = (len(wanted.intersection(names)), is_regular, -number, sum(below), len(names))
            found.append((rank, number, separator))
    _, number, separator = max(found, key=lambda each: each[0], default=(None, 0, ","))
    return number, separator


def _delimited(
    name: str, lines: Iterator[str], columns: Collection[str], quotes: bool
) -> Iterator[tuple[int, Row]]:
    csv.field_size_limit(limits.LINE_CHARACTERS)
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    head = list(islice(lines, 2 * limits.HEADER_LINES))
    skipped, separator = _header_line(head, columns, quoting)
    reader = csv.reader(
        chain(head[skipped:], lines), delimiter=separator, quoting=quoting, strict=True
    )
    number = skipped + 1
    try:
        header = next(reader, [])
        while header and not header[-1].strip():
            header.pop()
        if len(header) < 2 <= len(columns) and len(head) > limits.HEADER_LINES:
            raise InputError(
                f"{name} has no header in its first {limits.HEADER_LINES} lines. It needs the "
                f"columns {', '.join(map(brief, islice(columns, 6)))}."
            )
        for column in header:
            if column.strip() and header.count(column) > 1:
                raise InputError(f"{name}, line {number}: two columns are named {brief(column)}")
        number = skipped + reader.line_num + 1
        for cells in reader:
            if "".join(cells).strip():
                if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
                    raise InputError(
                        f"{name}, line {number}: {len(cells)} cells under {len(header)} column "
                        f"names; complete the row, and quote text that contains {separator!r}"
                    )
                yield number, dict(zip(header, cells, strict=False))
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {number}: broken quoting ({error}).\n"
            "If quotation marks in this file are ordinary text, set data.quotes: false."
        ) from None

"""Read data files into rows, with every cell as it was typed."""

import json
from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shotorder import limits
from shotorder.data.cautions import Caution
from shotorder.data.delimited import NO_HEADER, DelimitedFile, Dialect, fold_name
from shotorder.data.json_rows import json_lines, json_rows
from shotorder.data.lists import plain_value
from shotorder.data.spreadsheets import XLSX, sheet_lines
from shotorder.data.text_files import GZIP, count_lines, kind_of, lines_of, open_text, size_limit
from shotorder.errors import InputError, brief, first_line, suggest

Row = dict[str, Any]
DELIMITED = (".csv", ".tsv", ".txt")
_TEXT = (*DELIMITED, ".json", ".jsonl", ".ndjson")
# How the name of a readable file ends.
SUFFIXES = (*_TEXT, *(ending + GZIP for ending in _TEXT), ".parquet", XLSX)
_ABSENT = object()
_USUAL = Dialect()
_ROWS_FOR_HINTS = 20


@contextmanager
def _opened(name: str, path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is not readable Parquet: {first_line(error)}") from None


def _parquet_rows(name: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    with _opened(name, path) as file:
        if file.metadata.num_rows > limits.ROWS:
            raise InputError(f"{name}: over {limits.ROWS:,} rows; use a sample")
        columns = file.schema_arrow.names
        for column in columns:
            if columns.count(column) > 1:
                raise InputError(f"{name}: two columns are named {brief(column)}")
        batches = (batch.to_pylist() for batch in file.iter_batches(8192))
        yield from enumerate(map(plain_value, chain.from_iterable(batches)), 1)


def class_names(name: str, path: Path) -> dict[str, list[str]]:
    """Read each column's class names. The result is empty if the file has no such metadata."""
    with _opened(name, path) as file:
        metadata = file.schema_arrow.metadata or {}
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            column: [str(class_name) for class_name in feature["names"]]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}


@dataclass
class DataTable:
    """The rows of one split, and the place that each came from."""

    rows: list[Row] = field(default_factory=list)
    numbers: "array[int]" = field(default_factory=lambda: array("I"))
    starts: list[int] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    # Doubts about how the files were read.
    cautions: list[Caution] = field(default_factory=list)
    # By file and column, where a file names the classes of a column of numbers.
    class_names: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    # Every column that the files have, wanted or not.
    columns: dict[str, None] = field(default_factory=dict)

    def begin(self, source: str) -> None:
        self.starts.append(len(self.rows))
        self.sources.append(source)

    def add(self, number: int, row: Row) -> None:
        self.numbers.append(number)
        self.rows.append(row)
        if len(self.rows) > limits.ROWS:
            raise InputError(f"{self.where(limits.ROWS)}: over {limits.ROWS:,} rows; use a sample")

    def where(self, index: int) -> str:
        return f"{self.sources[bisect_right(self.starts, index) - 1]} {self.numbers[index]}"

    def without(self, indices: Collection[int]) -> "DataTable":
        """The other rows, each still with its place."""
        kept = DataTable(cautions=self.cautions, class_names=self.class_names, columns=self.columns)
        ends = [*self.starts[1:], len(self.rows)]
        for source, start, end in zip(self.sources, self.starts, ends, strict=True):
            kept.begin(source)
            for index in range(start, end):
                if index not in indices:
                    kept.add(self.numbers[index], self.rows[index])
        return kept


def check_data_size(name: str, path: Path) -> None:
    limits.check_size(path, size_limit(name))


def read_table(
    files: Mapping[str, Path],
    columns: Sequence[str],
    optional: Sequence[str] = (),
    *,
    spare: Sequence[str] = (),
    dialect: Dialect = _USUAL,
    keep_all: bool = False,
    derived: Callable[[Row], Mapping[str, Any]] = lambda _: {},
) -> DataTable:
    """Read `files` (name to path). Rows hold the wanted columns, spelt as they were asked for.

    Every column must be in some row, and those not `optional` in all of them. Those that are
    `spare` may be absent altogether. Each row also gets the cells that are `derived` from it.
    """
    table = DataTable()
    wanted = list(dict.fromkeys([*columns, *optional, *spare]))
    unseen = {*columns, *optional}
    nested: dict[str, None] = {}
    for name, path in files.items():
        _refuse_oversize(name, path, wanted, dialect)
        table.begin(f"{name}, {'row' if kind_of(name) in ('.json', '.parquet', XLSX) else 'line'}")
        if name.lower().endswith(".parquet"):
            table.class_names |= {(name, key): x for key, x in class_names(name, path).items()}
        for number, row in _rows(name, path, wanted, dialect, table.cautions):
            kept = dict(row) if keep_all else {}
            table.add(number, kept)
            try:
                for column in wanted:
                    value = row[column] if column in row else _lookup(row, column)
                    if value is not _ABSENT:
                        kept[column] = value
                    elif column in columns:
                        fields = _fields(row, column)
                        raise InputError(_no_column(column, fields, wanted, name, dialect))
                kept.update(derived(row))
            except InputError as error:
                raise InputError(f"{table.where(len(table.rows) - 1)}: {error}") from None
            if unseen:
                unseen -= kept.keys()
                if len(table.rows) <= _ROWS_FOR_HINTS:
                    nested |= {x: None for column in unseen for x in _fields(row, column)}
            if not row.keys() <= table.columns.keys():
                table.columns |= dict.fromkeys(row)
    if not table.rows:
        raise InputError(f"{', '.join(files)} has no data rows")
    if unseen:
        fields = list(nested if "." in min(unseen) else table.columns)
        problem = _no_column(min(unseen), fields, wanted, next(iter(files)), dialect)
        raise InputError(f"{table.where(0)}: {problem}")
    return table


def _fields(row: Row, column: str) -> list[str]:
    """The names that a missing column could be meant for: those beside its last step found."""
    while "." in column:
        column = column.rpartition(".")[0]
        if isinstance(inner := _lookup(row, column), dict):
            return [f"{column}.{key}" for key in inner]
    return list(row)


def _no_column(
    column: str, available: Collection[str], wanted: list[str], name: str, dialect: Dialect
) -> str:
    problem = f"no column {column!r}. {suggest(column, available)}"
    has_none = set(map(fold_name, wanted)).isdisjoint(map(fold_name, available))
    if has_none and dialect.header and kind_of(name) in (*DELIMITED, XLSX):
        return f"{problem}\n{NO_HEADER}"
    return problem


def _refuse_oversize(name: str, path: Path, columns: Collection[str], dialect: Dialect) -> None:
    """Count without keeping anything, because rows up to the limit take gigabytes."""
    if count_lines(name, path, size_limit(name)) >= limits.ROWS and kind_of(name) != ".json":
        beyond = islice(_rows(name, path, columns, dialect, []), limits.ROWS, None)
        if next(beyond, None):
            raise InputError(f"{name}: over {limits.ROWS:,} rows; use a sample")


@lru_cache(maxsize=256)
def _spelling(keys: tuple[str, ...], column: str) -> str | None:
    matches = [key for key in keys if fold_name(key) == fold_name(column)]
    if len(matches) > 1 and column not in matches:
        raise InputError(f"{column!r} could be any of the columns {matches}; spell it exactly")
    return column if column in matches else next(iter(matches), None)


def _lookup(row: Any, column: str) -> Any:
    """A column in another letter case or with spaces, or a nested field like `scores.0.value`."""
    if isinstance(row, list):
        row = {str(position): cell for position, cell in enumerate(row)}
    if not isinstance(row, dict):
        return _ABSENT
    if (key := _spelling(tuple(row), column)) is not None:
        return row[key]
    head, dot, rest = column.partition(".")
    return _lookup(_lookup(row, head), rest) if dot else _ABSENT


def _count_columns(columns: Collection[str], rows: list[Any]) -> int:
    return sum(any(_lookup(row, column) is not _ABSENT for row in rows) for column in columns)


def _rows(
    name: str, path: Path, columns: Collection[str], dialect: Dialect, cautions: list[Caution]
) -> Iterator[tuple[int, Row]]:
    if not name.lower().endswith(SUFFIXES):
        raise InputError(f"{name}: save it as CSV, TSV, JSON, JSON Lines, Parquet or .xlsx")
    kind = kind_of(name)
    if kind == ".parquet":
        yield from _parquet_rows(name, path)
        return
    if kind == XLSX:
        as_csv = replace(dialect, quotes=True, separators=",")
        yield from DelimitedFile(name, sheet_lines(name, path), columns, as_csv).rows(cautions)
        return
    with open_text(name, path, dialect.encoding if kind in DELIMITED else None) as file:
        if kind in DELIMITED:
            yield from DelimitedFile(name, lines_of(name, file), columns, dialect).rows(cautions)
        elif kind == ".json":
            fit = partial(_count_columns, columns) if dialect.finds_rows else None
            yield from json_rows(name, file, fit)
        else:
            yield from json_lines(name, file)

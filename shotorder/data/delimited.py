"""Read CSV and TSV: find the separator and the header, and lose no line in silence."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from shotorder import limits
from shotorder.data.cautions import Caution
from shotorder.errors import InputError, brief

NO_HEADER = "If the file has no header, set data.header: false; its columns are then c1, c2..."
_AS_TEXT = "If quotation marks in this file are ordinary text, set data.quotes: false."
_CELLS_COMPARED, _LINES_BEYOND_CHANCE = 10_000, 6


class QuotingError(InputError):
    """A file whose quotation marks don't enclose its cells."""


class RepeatedNameError(InputError):
    """A header with one name twice, which may be a row of data."""


@dataclass(frozen=True)
class Dialect:
    """How files are laid out, where they don't show it themselves."""

    quotes: bool = True
    header: bool = True
    encoding: str | None = None
    # Those that are tried.
    separators: str = ",;\t|"
    # Of JSON: the rows are whichever list, at any depth, has most of the wanted columns.
    finds_rows: bool = False

    def reader(self, lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=separator, quoting=quoting, strict=strict)


@dataclass(frozen=True)
class _Entry:
    """A row as the file has it. A quoted cell can make it several lines."""

    number: int
    cells: list[str]
    lines: list[str]


def fold_name(name: str) -> str:
    """A column's name, whatever its letter case and spaces."""
    return "_".join(name.casefold().split())


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def is_comment(line: str) -> bool:
    """Whether it may be one. A column named `#` is none, and numpy starts a header this way."""
    return bool(re.match(r"#+ *[^\s,;|#]", line))


def _is_above_names(below: list[list[str]]) -> bool:
    """Whether the first of these rows could be a header: no number, and nothing that recurs."""
    first, *rest = [row for row in below if _filled(row) and not is_comment(row[0])] or [[]]
    recurs = any(x == cell != "" for row in rest for x, cell in zip(first, row, strict=False))
    return bool(rest) and not recurs and not any(cell.strip().isdigit() for cell in first)


def _are_numbered(below: list[list[str]], width: int) -> bool:
    """Whether each row opens with a number that has no name above it, as R writes a table."""
    return all(len(row) == width + 1 and row[0].isdigit() for row in below if _filled(row))


def _fits_across_lines(below: list[str], separator: str, width: int, dialect: Dialect) -> bool:
    """Whether all rows have this width, once cells may span lines. The last may be cut short."""
    try:
        rows = [row for row in dialect.reader(below, separator) if _filled(row)]
    except csv.Error:
        return False
    return {len(row) for row in rows[:-1]} == {width}


def _header_line(head: list[str], columns: Collection[str], dialect: Dialect) -> tuple[int, str]:
    """The line and separator that show the wanted columns, or else the most regular table."""
    wanted = {fold_name(column) for column in columns}
    candidates = []
    for separator in dialect.separators:
        rows: list[list[str]] = [next(dialect.reader([x], separator), []) for x in head]
        for number, cells in enumerate(rows[: limits.HEADER_LINES]):
            names = [fold_name(cell) for cell in cells if cell.strip()]
            below = [len(row) == len(cells) for row in rows[number + 1 :] if _filled(row)]
            is_full = len(names) >= max(2, len(cells) / 2)
            fits = sum(below) >= len(below) / 2 or _are_numbered(rows[number + 1 :], len(cells))
            is_regular = (
                is_full
                and bool(below)
                and (fits or _fits_across_lines(head[number + 1 :], separator, len(cells), dialect))
            )
            if is_comment(head[number]) and _is_above_names(rows[number + 1 :]):
                is_regular = False
            rank = (len(wanted.intersection(names)), is_regular, -number, sum(below), len(names))
            candidates.append((rank, number, separator))
    _, number, separator = max(
        candidates, key=lambda candidate: candidate[0], default=(None, 0, ",")
    )
    return number, separator


def _separator(head: list[str], dialect: Dialect) -> str:
    """Without a header, pick the separator that gives most rows the first row's width."""

    def regularity(separator: str) -> float:
        widths = []
        with suppress(csv.Error):
            widths = [len(row) for row in dialect.reader(head, separator) if _filled(row)]
        return widths.count(widths[0]) / len(widths) if widths and widths[0] > 1 else 0

    return max((x for x in "\t;|," if x in dialect.separators), key=regularity)


class DelimitedFile:
    """`columns` are those that are wanted, which help to find the header."""

    def __init__(
        self, name: str, lines: Iterator[str], columns: Collection[str], dialect: Dialect
    ) -> None:
        csv.field_size_limit(limits.LINE_CHARACTERS)
        self._name, self._columns, self._dialect = name, columns, dialect
        self._head = list(islice(lines, 2 * limits.HEADER_LINES))
        if dialect.header:
            self._start, self._separator = _header_line(self._head, columns, dialect)
        else:
            self._start, self._separator = 0, _separator(self._head, dialect)
        self._lines = chain(self._head[self._start :], lines)
        # Rows that may be several, and the (column, cell) pairs of the first rows that aren't.
        self._joined: list[_Entry] = []
        self._seen: set[tuple[int, str]] = set()
        # Line numbers of rows that lost quotation marks, and of those that kept them.
        self._unquoted: list[int] = []
        self._with_marks: list[int] = []

    def rows(self, cautions: list[Caution]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each row's line number and cells. Doubts about the file are added to `cautions`."""
        entries = self._entries()
        first = next(entries, None)
        if first is None:
            return
        if self._dialect.header:
            names = self._names(first)
        else:
            names = [f"c{number}" for number in range(1, len(first.cells) + 1)]
            entries = chain([first], entries)
        for entry in entries:
            self._check_quoting(entry, len(first.cells))
            self._check_cells(entry, names)
            if len(entry.lines) == 1 and len(self._seen) < _CELLS_COMPARED:
                self._seen.update(enumerate(entry.cells))
            yield entry.number, dict(zip(names, entry.cells, strict=False))
        for entry in filter(self._has_whole_rows, self._joined):
            raise self._joined_rows(entry)
        cautions += self._cautions(names)

    def _entries(self) -> Iterator[_Entry]:
        """The rows that aren't blank."""
        taken: list[str] = []

        def recorded() -> Iterator[str]:
            for line in self._lines:
                taken.append(line)
                yield line

        number = self._start + 1
        try:
            for cells in self._dialect.reader(recorded(), self._separator, strict=True):
                if "".join(cells).strip():
                    yield _Entry(number, cells, taken.copy())
                number += len(taken)
                taken.clear()
        except csv.Error as error:
            if self._head[self._start].startswith('"') and '\\"' in "".join(taken):
                raise InputError(
                    f"{self._name}, line {number}: a backslash escapes a quotation mark, as R's "
                    'write.table does.\nDouble the mark, or save with qmethod = "double".'
                ) from None
            raise QuotingError(
                f"{self._name}, line {number}: broken quoting ({error}).\n{_AS_TEXT}"
            ) from None

    def _names(self, header: _Entry) -> list[str]:
        names = header.cells.copy()
        while not names[-1].strip():
            names.pop()
        if len(names) < 2 <= len(self._columns) and len(self._head) > limits.HEADER_LINES:
            raise InputError(
                f"{self._name} has no header in its first {limits.HEADER_LINES} lines. It needs "
                f"the columns {', '.join(map(brief, islice(self._columns, 6)))}."
            )
        for name in names:
            if name.strip() and names.count(name) > 1:
                raise RepeatedNameError(
                    f"{self._name}, line {header.number}: two columns are named {brief(name)}.\n"
                    + NO_HEADER
                )
        return names

    def _check_quoting(self, entry: _Entry, width: int) -> None:
        """A stray mark opens a cell that runs on to the next one, and swallows the rows between."""
        if not self._dialect.quotes or '"' not in entry.lines[0]:
            return
        plain = self._without_quoting(entry)
        if any(len(cells) != width for cells in plain):
            return
        if len(plain) == 1:
            if plain[0] != entry.cells:
                self._unquoted.append(entry.number)
            if any('"' in cell and not cell.startswith('"') for cell in plain[0]):
                self._with_marks.append(entry.number)
        elif self._separator == "\t" or len(entry.cells) != width:
            raise self._joined_rows(entry)
        else:
            # Prose has commas, so a cell of several lines can look like this by chance.
            self._joined.append(entry)

    def _without_quoting(self, entry: _Entry) -> list[list[str]]:
        return [line.rstrip("\r\n").split(self._separator) for line in entry.lines if line.strip()]

    def _has_whole_rows(self, entry: _Entry) -> bool:
        """Whether its lines are too many for chance, or have ids or other rows' labels."""
        rows = self._without_quoting(entry)
        return len(rows) >= _LINES_BEYOND_CHANCE or any(
            all(cell.isdigit() or (cell and (column, cell) in self._seen) for cell in cells)
            for column, cells in enumerate(zip(*rows, strict=True))
        )

    def _joined_rows(self, entry: _Entry) -> QuotingError:
        return QuotingError(
            f"{self._name}, line {entry.number}: a quotation mark joins "
            f"{len(self._without_quoting(entry)):,} lines into one row, though each has the cells "
            f"of a row.\n{_AS_TEXT}"
        )

    def _check_cells(self, entry: _Entry, names: list[str]) -> None:
        cells, width = entry.cells, len(names)
        if len(cells) < width or "".join(cells[width:]).strip():
            advice = f"Complete the row, and quote text that contains {self._separator!r}."
            if f'{self._separator} "' in entry.lines[0] and len(cells) > width:
                advice = "A space before a quotation mark makes it ordinary text; remove the space."
            elif self._has_row_names(width):
                advice = (
                    "Every row has one cell more than the header, as when R writes row names. Put "
                    f"{self._separator!r} before the header, or save with row.names = FALSE."
                )
            raise InputError(
                f"{self._name}, line {entry.number}: {len(cells)} cells under {width} column "
                f"names, in {brief(entry.lines[0].strip())}.\n{advice}"
            )
        # A second file that was appended brings its own byte-order mark.
        is_header = cells[1:width] == names[1:] and cells[0].lstrip("\ufeff") == names[0]
        if is_header and width > 1:
            raise InputError(
                f"{self._name}, line {entry.number} repeats the header; remove that line.\n"
                + NO_HEADER
            )

    def _has_row_names(self, width: int) -> bool:
        """Whether the first rows each open with a cell of their own that the header lacks."""
        rows = []
        with suppress(csv.Error):
            lines = self._head[self._start + 1 :]
            rows = [row for row in self._dialect.reader(lines, self._separator) if _filled(row)]
        names = {row[0] for row in rows if len(row) == width + 1 and row[-1].strip()}
        return self._dialect.header and len(names) == len(rows) > 1

    def _cautions(self, names: list[str]) -> Iterator[Caution]:
        if not self._dialect.header and self._head[0].startswith("# "):
            yield Caution(kind="comment-as-row", subject=self._name)
        above = [line for line in self._head[: self._start] if not line.startswith("# ")]
        # A title has one cell, and is skipped without a word.
        like_rows = [
            line.strip()
            for line in above
            if _filled(next(self._dialect.reader([line], self._separator), []))
            >= max(2, len(names) / 2)
        ]
        if like_rows:
            count, example = len(like_rows), brief(like_rows[0])
            yield Caution(
                kind="rows-above-header", count=count, subject=self._name, example=example
            )
        if self._unquoted and self._with_marks:
            count = len(self._unquoted)
            example = f"line {self._unquoted[0]} against line {self._with_marks[0]}"
            yield Caution(kind="mixed-quoting", count=count, subject=self._name, example=example)

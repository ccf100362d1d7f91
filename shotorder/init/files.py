"""Find the splits in a folder, and how a delimited file is written."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from shotorder.data.delimited import Dialect, QuotingError, RepeatedNameError, fold_name, is_comment
from shotorder.data.labels import folded
from shotorder.data.spreadsheets import XLSX
from shotorder.data.tables import DELIMITED, SUFFIXES, DataTable, Row, read_table
from shotorder.data.text_files import kind_of
from shotorder.errors import InputError, brief, first_line
from shotorder.init.answers import LABEL_NAMES
from shotorder.init.columns import SAMPLE

# In order of preference. A public test split often has no labels, so it comes last.
_ITEMS = ("validation", "valid", "val", "dev", "test")
_OTHER_SPLITS = ("train", "training", "pool", "examples", "items", "eval", "testing")


@dataclass(frozen=True)
class Splits:
    """A study's files and their rows. Pool and items can be one file."""

    pool: Path
    items: Path
    dialect: Dialect
    tables: dict[Path, DataTable]
    notes: list[str]

    @property
    def rows(self) -> list[Row]:
        return [row for table in self.tables.values() for row in table.rows]


def read_splits(
    data: Path, items: Path | None, columns: list[str], header: bool | None, encoding: str | None
) -> Splits:
    """`data` is a file or a folder. Without `header`, the first row decides whether it is one."""
    notes: list[str] = []
    pool, path = _in_folder(data, notes, has_items=bool(items)) if data.is_dir() else (data, data)
    items, dialect = items or path, Dialect(header=header is not False, encoding=encoding)
    notes += [] if pool == items else [f"Examples come from {pool}, and {items} is scored."]
    if (
        header is None
        and kind_of(pool.name) in (*DELIMITED, XLSX)
        and _starts_with_data(pool, columns, dialect)
    ):
        dialect = replace(dialect, header=False)
        notes.append(
            "The first row looks like data, not a header, so data.header is false and the columns "
            "are c1, c2... If it is a header, pass --header."
        )
    tables, quotes = _read([pool, items], columns, dialect)
    if not quotes:
        notes.append("Quotation marks don't enclose the cells, so data.quotes: false keeps them.")
    notes += [f"Caution: {x.with_example}" for table in tables.values() for x in table.cautions]
    return Splits(pool, items, replace(dialect, quotes=quotes), tables, notes)


def _in_folder(folder: Path, notes: list[str], *, has_items: bool) -> tuple[Path, Path]:
    """The pool's file and the items'. A file is known by a word of its path, such as `train`."""
    files = [path for depth in ("*", "*/*", "*/*/*") for path in sorted(folder.glob(depth))]
    names = [file.relative_to(folder).as_posix() for file in files if file.is_file()]
    names = [name for name in names if name.lower().endswith(SUFFIXES) and "/." not in f"/{name}"]

    def named(word: str) -> list[str]:
        return [name for name in names if word in re.split("[^a-z]+", name.lower())]

    if len(names) > 1 and not has_items and not any(map(named, (*_ITEMS, *_OTHER_SPLITS))):
        notes.append(
            f"Warning: {folder} has {len(names):,} files and none is named for a split, so each is "
            f"taken as a task. This study is of {names[0]} alone; for another, name its file."
        )
        names = names[:1]
    pools = names if len(names) == 1 else named("train")
    scored = next(filter(None, map(named, _ITEMS)), pools)
    if len(pools) != 1 or (len(scored) != 1 and not has_items):
        listed = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
        raise InputError(
            f"{folder} needs one file named for train, and one for validation, dev or test; it has "
            f"{listed or 'no data file'}.\nName the examples' file, and the other with --items."
        )
    return folder / pools[0], folder / scored[0]


def _read(
    paths: list[Path], columns: list[str], dialect: Dialect
) -> tuple[dict[Path, DataTable], bool]:
    """Each file's rows, and whether quotation marks were read as quoting."""

    def tables(how: Dialect) -> dict[Path, DataTable]:
        return {
            path: read_table({str(path): path}, [], columns, dialect=how, keep_all=True)
            for path in dict.fromkeys(paths)
        }

    try:
        return tables(dialect), True
    except QuotingError as error:
        try:
            return tables(replace(dialect, quotes=False)), False
        except InputError:
            raise error from None


def _starts_with_data(path: Path, columns: list[str], dialect: Dialect) -> bool:
    """Whether a column's name is one of its own classes, or all but one name are numbers."""
    try:
        rows = _read([path], [], dialect)[0][path].rows[:SAMPLE]
    except RepeatedNameError as error:
        # A row of data can have one cell twice, but so can a header.
        raise InputError(
            f"{first_line(error)}\nRename one, or if the file has no header, pass --no-header."
        ) from None
    names = list(rows[0])
    counted = [str(number) for number in range(len(names))]
    if names in (counted, ["", *counted[:-1]]):
        return False  # As pandas names columns that had no name.
    numbers = sum(isinstance(folded(name), Decimal) for name in names)
    cells = {name: {folded(row[name]) for row in rows} for name in names if name.strip()}
    if any(
        folded(name) in column and len(column) <= len(rows) / 2 for name, column in cells.items()
    ):
        return True
    if numbers >= max(1, len(names) - 1):
        return True
    if columns and not any(re.fullmatch("c[0-9]+", name) for name in columns):
        return False  # The user has named columns of this header.
    if is_comment(names[0]):
        raise InputError(
            f"{path} begins with {brief(names)}, which may be a comment or the header.\n"
            "Remove a comment; for a header, pass --header."
        )
    if not _is_like_the_rows(names, rows):
        return False
    if not columns:
        raise InputError(
            f"{path} begins with {brief(names, 90)}, which may be a row of data or the header.\n"
            "Pass --no-header or --header."
        )
    return True


def _is_like_the_rows(names: list[str], rows: list[Row]) -> bool:
    """Whether each name has a shape that is common in its column, and not all are short words."""
    shapes = {name: _shape(name) for name in names}
    if set(shapes.values()) == {"short"} or set(map(fold_name, names)) & set(LABEL_NAMES):
        return False
    return all(
        sum(_shape(row[name]) == shape for row in rows) >= len(rows) / 10
        for name, shape in shapes.items()
    )


def _shape(cell: str) -> str:
    if isinstance(folded(cell), Decimal):
        return "number"
    return "sentence" if len(cell.split()) > 2 or re.search(r"\b\d|[.!?]$", cell) else "short"

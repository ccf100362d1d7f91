"""Guess which columns are the label and the id."""

import re
from collections.abc import Iterator
from typing import Any

from shotorder.data.delimited import fold_name
from shotorder.data.starter.answers import LABEL_NAMES, Columns
from shotorder.data.tables import Row, Table
from shotorder.errors import InputError, suggest
from shotorder.study.values import row_id

SAMPLE = 2_000
_CODE = re.compile(r"(?P<prefix>[A-Za-z]{0,5})[-_]?[0-9]{1,20}")
# A longer prefix could be a person's name, unless all rows of the file have the same one.
_LONGEST_VARYING_PREFIX = 2


def columns_of(rows: list[Row]) -> Columns:
    flat = [dict(_leaves(row)) for row in rows]
    names = dict.fromkeys(name for row in flat for name in row)
    return {name: [row.get(name) for row in flat] for name in names}


def _leaves(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif name.strip():
            yield prefix + name, value


def expression_of(column: str) -> str:
    """How a template names the column."""
    is_word = re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", column) and column.lower() not in (
        *("true", "false", "none", "not", "self", "row"),
    )
    return column if is_word else f"row[{column!r}]"


def distinct(cells: list[Any]) -> int:
    return len(set(map(str, cells[:SAMPLE])))


def guess_label(columns: Columns) -> str:
    found = [name for each in LABEL_NAMES for name in columns if fold_name(name) == each]
    few = [
        name for name, cells in columns.items() if 2 <= distinct(cells) <= min(20, len(cells) // 2)
    ]
    if not found and len(few) > 1:
        few = [name for name in few if all(re.fullmatch("[A-J]", str(x)) for x in columns[name])]
    if not found and len(few) != 1:
        is_data = any(len(name.split()) > 3 for name in columns)
        hint = "\nIf those are no names, since the file has no header, pass --no-header."
        raise InputError(
            f"name the column of right answers with --label. {suggest('', columns)}"
            + (hint if is_data else "")
        )
    return (found or few)[0]


def guess_id(tables: list[Table]) -> str | None:
    """A column of unique numbers or short codes. A run folder shows ids, so text is never one."""
    for name in _id_columns(tables):
        if all(_has_codes(table, name) for table in tables):
            return name
    return None


def id_notes(tables: list[Table]) -> Iterator[str]:
    if (names := _id_columns(tables)) and not guess_id(tables):
        yield (
            f"Rows are numbered by position, because {names[0]!r} doesn't give each row its own "
            "whole number or short code. A run folder shows the ids, so set data.id only to a "
            "column that may be published."
        )


def _id_columns(tables: list[Table]) -> list[str]:
    return [name for name in tables[0].rows[0] if fold_name(name) in ("id", "idx")]


def _has_codes(table: Table, column: str) -> bool:
    ids = {str(row_id(row.get(column))) for row in table.rows}
    codes = [code for code in map(_CODE.fullmatch, ids) if code]
    prefixes = {code["prefix"] for code in codes}
    return len(codes) == len(table.rows) and (
        len(prefixes) == 1 or max(map(len, prefixes)) <= _LONGEST_VARYING_PREFIX
    )

"""Guess which columns are the label and the id."""

import re
from collections.abc import Iterator
from typing import Any

from shotorder.data.delimited import fold_name
from shotorder.data.labels import label_text
from shotorder.data.starter.answers import Columns
from shotorder.data.tables import Row, Table
from shotorder.errors import InputError, suggest
from shotorder.study.values import row_id

LABEL_NAMES = (
    *("label", "gold", "gold_label", "target", "answer", "answers", "answerkey", "correct_answer"),
    *("class", "category", "sentiment", "intent", "labels", "coarse_label"),
)
SAMPLE = 2_000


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
    """A column named as ids are, which is unique within each file."""

    def is_unique(rows: list[Row], name: str) -> bool:
        return len({row_id(row[name]) for row in rows if label_text(row.get(name))}) == len(rows)

    for name in tables[0].rows[0]:
        if fold_name(name) in ("id", "idx") and all(is_unique(x.rows, name) for x in tables):
            return name
    return None

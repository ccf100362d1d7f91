"""A list in one cell of text, as JSON, pandas or numpy writes it."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shotorder.data.json_rows import decode
from shotorder.errors import InputError, brief

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(rf"{_QUOTED}|\s+|[\w.+-]+|.", re.DOTALL)
_CONSTANTS = {"None": "null", "True": "true", "False": "false", "nan": "NaN"}
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}
_LIST_OF_TEXTS = re.compile(r"""\s*\[\s*(['"]|\]\s*$)""")


def is_list_of_texts(cell: Any) -> bool:
    """Whether text opens as such a list does. `[1, 2]` doesn't, since it can be an answer."""
    return isinstance(cell, str) and bool(_LIST_OF_TEXTS.match(cell))


def entries_of(row: Mapping[str, Any], column: str) -> list[Any]:
    """Return the list in a cell. An empty cell has no entries."""
    try:
        entries = parse_list(row[column])
    except InputError:
        entries = row[column]
    if not isinstance(entries, list | None):
        raise InputError(
            f"the column {brief(column)} holds {brief(entries)}, which is no list such as "
            '["a", "b"]'
        )
    return entries or []


def parse_list(cell: Any) -> Any:
    """The value that a cell of text spells. Any other cell comes back as it is."""
    if not isinstance(cell, str):
        return cell
    if not cell.strip():
        return None
    try:
        try:
            return decode(cell)
        except json.JSONDecodeError:
            return decode(_as_json(cell.strip()))
    except (ValueError, SyntaxError, RecursionError):
        raise InputError(f'{brief(cell)} is not a JSON list such as ["a", "b"]') from None


def _as_json(text: str) -> str:
    """Token by token, because Python itself would join numpy's ['a' 'b'] into one text."""
    tokens, depth, gaps, has_commas = _TOKEN.findall(text), 0, [], False
    for position, token in enumerate(tokens):
        depth += _DEPTH.get(token, 0)
        if depth == 1 and token == ",":
            has_commas = True
        elif depth == 1 and token.isspace():
            gaps.append(position)
    with warnings.catch_warnings(action="ignore"):  # Python warns of an unknown escape.
        spelt = [_json_token(token) for token in tokens]
    if not has_commas:
        for position in gaps:
            if tokens[position - 1] != "[" and tokens[position + 1] != "]":
                spelt[position] = ","
    return "".join(spelt)


def _json_token(token: str) -> str:
    if token[0] in "'\"":
        return json.dumps(ast.literal_eval(token))
    if re.fullmatch(r"-?[0-9]+\.", token):
        return f"{token}0"
    return _CONSTANTS.get(token, token)


def plain_value(cell: Any) -> Any:
    """Turn a numpy, pandas or Parquet value into Python's own, with None for a missing one."""
    if isinstance(cell, str):
        return cell
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, Mapping):
        return {key: plain_value(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(plain_value, cell))
    if isinstance(cell, bytes):
        with suppress(UnicodeError):
            return cell.decode()
    # NaN and NaT differ from themselves. Compared with itself, pandas' NA gives NA.
    return cell if (cell == cell) is True else None

"""Read JSON and JSON Lines, with numbers as they were typed and no key twice."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from shotorder import limits
from shotorder.data.text_files import count_lines, lines_of, open_text
from shotorder.errors import InputError, brief


class TypedNumber(float):
    """A JSON number that prints as it was written, so that 1.50 doesn't become 1.5."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


def _constant(text: str) -> TypedNumber | None:
    """pandas and Python write a missing value as NaN."""
    return None if text == "NaN" else TypedNumber(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise InputError(f"the key {brief(key)} appears twice in one object; remove one")
    return mapping


_DECODER = json.JSONDecoder(
    parse_float=TypedNumber, parse_constant=_constant, object_pairs_hook=_without_repeats
)


def decode(text: str) -> Any:
    """Raises `JSONDecodeError` for what isn't JSON, and `InputError` for JSON that isn't usable."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError:
        raise
    except ValueError:
        digits = sys.get_int_max_str_digits()
        raise InputError(f"a number has over {digits:,} digits; put it in quotes") from None


def _document(name: str, text: str) -> Any:
    try:
        return decode(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {error.lineno}: not JSON ({error.msg})") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def read_document(name: str, path: Path) -> Any:
    count_lines(name, path, limits.JSON_FILE_BYTES)
    with open_text(name, path) as file:
        return _document(name, file.read())


def json_rows(
    name: str, file: TextIO, fit: Callable[[list[Any]], int] | None = None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's number and cells, from a list that is bare or under one key of an object.

    With `fit`, it is the list that fits best, however deep in objects it lies.
    """
    try:
        document = _document(name, file.read())
    except InputError as error:
        if getattr(error.__cause__, "msg", None) != "Extra data":
            raise
        file.seek(0)  # Data sets often give JSON Lines the ending .json.
        yield from json_lines(name, file)
        return
    if isinstance(document, dict):
        lists = dict(_lists(document, limits.NESTING if fit else 1))
        fits = {key: fit(rows) if fit else 0 for key, rows in lists.items()}
        best = max(fits.values(), default=0)
        keys = [key for key in lists if fits[key] == best]
        if len(keys) > 1:
            raise InputError(
                f"{name} has several lists of rows, under {', '.join(map(brief, keys[:6]))}; "
                "save each as a file of its own"
            )
        document = lists[keys[0]] if keys else None
    if not isinstance(document, list):
        raise InputError(
            f"{name} must hold one list of objects, one object a row. From pandas, save it "
            'with orient="records".'
        )
    for number, row in enumerate(document, 1):
        if not isinstance(row, dict):
            raise InputError(f"{name}, row {number}: expected a JSON object, found {brief(row)}")
        yield number, row


def _lists(document: dict[str, Any], depth: int) -> Iterator[tuple[str, list[Any]]]:
    """Each list that has objects, with its keys joined by dots."""
    for key, value in document.items():
        if isinstance(value, list) and any(isinstance(entry, dict) for entry in value):
            yield key, value
        elif isinstance(value, dict) and depth > 1:
            yield from ((f"{key}.{inner}", rows) for inner, rows in _lists(value, depth - 1))


def json_lines(name: str, file: TextIO) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's line number and cells."""
    for number, line in enumerate(lines_of(name, file), 1):
        if line.isspace():
            continue
        try:
            value = decode(line)
        except json.JSONDecodeError as error:
            problem = f"{name}, line {number}: not JSON ({error.msg}): {brief(line.strip())}"
            raise InputError(problem + _as_document(line)) from None
        except InputError as error:
            raise InputError(f"{name}, line {number}: {error}") from None
        if not isinstance(value, dict):
            problem = f"{name}, line {number}: expected a JSON object, found {brief(value)}"
            raise InputError(problem + _as_document(line))
        yield number, value


def _as_document(line: str) -> str:
    """Advice for a line that opens a document of several lines, or a list."""
    if line.lstrip().startswith("[") or line.strip() == "{":
        return "\nJSON Lines has one object on each line. If this is one list, name the file .json."
    return ""

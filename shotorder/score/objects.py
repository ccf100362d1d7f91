"""Find the JSON objects in a reply, and spell equal objects in one way."""

import json
from typing import Any

from shotorder.score import forms


def as_object(text: str) -> str | None:
    """Return one spelling of the JSON object that `text` is, or None if it is none."""
    if not text.lstrip().startswith("{"):
        return None
    try:
        return one_spelling(_TYPED.decode(text))
    except (ValueError, RecursionError):
        return None


def one_spelling(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=True)


def json_objects(reply: str, typed: bool = False) -> tuple[list[Any], str]:
    """Return the outermost JSON objects, and what is left. Unless `typed`, a number is its text."""
    decoder = _TYPED if typed else _AS_TEXT
    documents, rest, position, last_end = [], [], 0, 0
    while start := forms.OBJECT_START.search(reply, position):
        try:
            document, position = decoder.raw_decode(reply, start.start())
        except (ValueError, RecursionError):
            # What lies inside a broken object could be a sub-score.
            position = _past_braces(reply, start.start())
        else:
            documents.append(document)
            rest.append(reply[last_end : start.start()])
            last_end = position
    return documents, "{}".join([*rest, reply[last_end:]])


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key with two values gets both as a list, which is no answer."""
    document: dict[str, Any] = {}
    for key, value in pairs:
        document[key] = value if document.get(key, value) == value else [document[key], value]
    return document


def _past_braces(text: str, start: int) -> int:
    depth = 0
    for position in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[position], 0)
        if depth == 0:
            return position + 1
    return len(text)


def _number(text: str) -> float | int:
    """1.0 is the same value as 1."""
    return int(number) if (number := float(text)).is_integer() else number


_TYPED = json.JSONDecoder(parse_float=_number, strict=False, object_pairs_hook=_without_conflicts)
_AS_TEXT = json.JSONDecoder(
    parse_int=str, parse_float=str, strict=False, object_pairs_hook=_without_conflicts
)

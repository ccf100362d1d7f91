"""`extract`: take the answer's text out of a longer reply. Each gives None if it finds none."""

import json
from collections.abc import Iterator
from typing import Any

from shotorder.study import reply_forms as forms
from shotorder.study.patterns import last_match
from shotorder.study.schema import Extract, Finder


def extracted(reply: str, extract: Extract) -> str | None:
    if isinstance(extract, Finder):
        if extract.regex is not None:
            return _by_regex(reply, extract.regex)
        return _by_json(reply, str(extract.path))
    lines = lines_of(reply)
    if not lines:
        return None
    return lines[0] if extract == "first-line" else lines[-1]


def lines_of(reply: str) -> list[str]:
    """Without blank lines, and the fences around code."""
    lines = [line.strip() for line in reply.splitlines()]
    return [x for x in lines if x and (not x.startswith(forms.FENCE) or x.count(forms.FENCE) > 1)]


def _by_regex(reply: str, pattern: str) -> str | None:
    """The first group of the last match. `(\\d)` on 4.5 gives 4.5, since 4 wasn't said."""
    found = last_match(pattern, reply)
    group = 1 if found and found.re.groups else 0
    if not found or not found[group]:
        return None
    text, (start, end) = found[group], found.span(group)
    if (
        text[-1].isdigit()
        and end == found.end()
        and (after := forms.NUMBER_GOES_ON.match(reply, end))
    ):
        text += after[0]
    if text[0].isdigit() and start == found.start():
        before = forms.NUMBER_STARTS.search(reply[max(0, start - forms.NUMBER_REACH) : start])
        text = before[0] + text if before else text
    return str(text)


def _by_json(reply: str, path: str) -> str | None:
    """The value at `path`, if all the reply's objects that have one agree."""
    values = [_at(document, path) for document in json_objects(reply)]
    given = [value for value in values if value is not None]
    if not given or any(value != given[0] for value in given):
        return None
    if isinstance(given[0], bool):
        return str(given[0]).lower()
    return given[0] if isinstance(given[0], str) else None


def json_objects(reply: str) -> Iterator[Any]:
    """The outermost JSON objects, with each number as the text that spells it."""
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, strict=False, object_pairs_hook=_without_conflicts
    )
    position = 0
    while start := forms.OBJECT_START.search(reply, position):
        try:
            document, position = decoder.raw_decode(reply, start.start())
            yield document
        except (ValueError, RecursionError):
            # What lies inside a broken object could be a sub-score.
            position = _past_braces(reply, start.start())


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


def _at(value: Any, path: str) -> Any:
    """`path` is keys and list positions, joined by dots."""
    for step in path.split("."):
        if isinstance(value, list):
            value = {str(position): entry for position, entry in enumerate(value)}
        if not isinstance(value, dict):
            return None
        value = value.get(step)
    return value

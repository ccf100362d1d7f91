"""Read JSON in one way only, so that no two readers can take a stored file differently."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from shotorder.errors import StoredFileError, brief, first_line


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {brief(repeated)} appears twice")
    return found


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{brief(text)} is no finite number")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_float=_finite, parse_constant=_finite
)


def decode(content: bytes, place: str) -> dict[str, Any]:
    """A UTF-8 JSON object with finite numbers and no repeated key."""
    try:
        document = _DECODER.decode(content.decode())
    except (ValueError, RecursionError) as error:
        raise StoredFileError(f"{place} is not JSON: {first_line(error)}") from None
    if not isinstance(document, dict):
        raise StoredFileError(f"{place} is no JSON object, so shotorder didn't write it")
    return document


def refuse_inexact(found: dict[str, Any], written: dict[str, Any], place: str) -> None:
    """`written` is what `found` gives once parsed and written again. Only the layout may differ."""
    # Python's own equality takes 1, 1.0 and True for the same.
    if json.dumps(found) == json.dumps(written):
        return
    if problem := next(_differences(found, written, ""), None):
        raise StoredFileError(f"{place}: {problem.removeprefix('.')}")


def _differences(found: Any, written: Any, path: str) -> Iterator[str]:
    if isinstance(found, dict) and isinstance(written, dict):
        for key in written | found:
            if key not in found:
                yield f"{path}.{key}: this key is required"
            elif key not in written:
                yield f"{path}.{key}: shotorder writes no such key here"
            else:
                yield from _differences(found[key], written[key], f"{path}.{key}")
    elif isinstance(found, list) and isinstance(written, list | tuple):
        for index, (one, other) in enumerate(zip(found, written, strict=True)):
            yield from _differences(one, other, f"{path}[{index}]")
    else:
        # JSON has one kind of number, and some tools write 2.0 as 2.
        is_whole_float = type(found) is int and type(written) is float
        if found != written or not (type(found) is type(written) or is_whole_float):
            yield f"{path} is {brief(found)}, where shotorder writes {brief(written)}"

"""The one parse of each stored file."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from shotorder.errors import StoredFileError, brief, first_line
from shotorder.store.documents import Document, RunSettings
from shotorder.store.formats import (
    JUDGED_KEYS,
    Answer,
    Manifest,
    Plan,
    Record,
    ScoredRecord,
    WrittenRecord,
)
from shotorder.store.upgrade import FORMAT, is_old, upgraded, upgraded_record
from shotorder.study.conflicts import conflicts
from shotorder.study.load import parse_section

Versioned = TypeVar("Versioned", bound=Plan | Manifest | Record | Document)
_JUDGED_KEYS, _WRITTEN_KEYS = set(ScoredRecord.model_fields), set(WrittenRecord.model_fields)
_SCORED_KEYS, _ANSWER_KEYS = _JUDGED_KEYS - JUDGED_KEYS, set(Answer().stored())
_END_OF_KEY = re.compile(rb'"\s*:')


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {brief(repeated)} appears twice")
    return mapping


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{brief(text)} is no finite number")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_float=_finite, parse_constant=_finite
)


def decode(content: bytes, location: str) -> dict[str, Any]:
    """A UTF-8 JSON object with finite numbers and no repeated key."""
    try:
        document = _DECODER.decode(content.decode())
    except (ValueError, RecursionError) as error:
        raise StoredFileError(f"{location} is not JSON: {first_line(error)}") from None
    if not isinstance(document, dict):
        raise StoredFileError(f"{location} is no JSON object, so shotorder didn't write it")
    return document


def _refuse_inexact(stored: dict[str, Any], written: dict[str, Any], location: str) -> None:
    """`written` is what `found` gives once parsed and written again. Only the layout may differ."""
    # Python's own equality takes 1, 1.0 and True for the same.
    if json.dumps(stored) == json.dumps(written):
        return
    if problem := next(_differences(stored, written, ""), None):
        raise StoredFileError(f"{location}: {problem.removeprefix('.')}")


def _differences(stored: Any, written: Any, path: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(written, dict):
        for key in written | stored:
            if key not in stored:
                yield f"{path}.{key}: this key is required"
            elif key not in written:
                yield f"{path}.{key}: shotorder writes no such key here"
            else:
                yield from _differences(stored[key], written[key], f"{path}.{key}")
    elif isinstance(stored, list) and isinstance(written, list | tuple):
        for index, (one, other) in enumerate(zip(stored, written, strict=True)):
            yield from _differences(one, other, f"{path}[{index}]")
    else:
        # JSON has one kind of number, and some tools write 2.0 as 2.
        is_whole_float = type(stored) is int and type(written) is float
        if stored != written or not (type(stored) is type(written) or is_whole_float):
            yield f"{path} is {brief(stored)}, where shotorder writes {brief(written)}"


def parse(kind: type[Versioned], content: bytes, location: str) -> Versioned:
    """`content` as a `kind` of today's format. `place` starts any error message.

    It is refused unless writing the result gives the same keys, types and values again. So nothing
    is coerced, ignored or given a default.
    """
    if kind in (ScoredRecord, WrittenRecord) and (record := _sound_record(kind, content)):
        return cast(Versioned, record)
    stored = decode(content, location)
    document = upgraded(kind.__name__, stored, location)
    parsed = parse_section(kind, document, location, StoredFileError)
    _refuse_inexact(document, parsed.stored(), location)
    # A rule that came later mustn't keep an earlier release's run from opening.
    is_new_plan = isinstance(parsed, Plan) and not is_old(stored)
    if is_new_plan and (conflict := next(conflicts(cast(Plan, parsed).study), None)):
        raise StoredFileError(f"{location}: {conflict}")
    if is_new_plan and cast(Plan, parsed).layouts is None:
        raise StoredFileError(f"{location}: layouts: this key is required")
    if isinstance(parsed, Manifest):
        location = f"{location}, settings"
        settings = parse_section(RunSettings, parsed.settings, location, StoredFileError)
        _refuse_inexact(parsed.settings, settings.model_dump(exclude_defaults=True), location)
    return parsed


def _sound_record(kind: type[Any], line: bytes) -> Record | None:
    """A short cut, as a run can have millions. None leaves the line to `parse`'s own checks."""
    try:
        record: Record = kind.model_validate_json(upgraded_record(line), strict=True)
    except ValidationError:
        return None
    given = [record.model_fields_set]
    if isinstance(record, ScoredRecord):
        due = [_SCORED_KEYS if record.expected_score is None else _JUDGED_KEYS]
    else:
        given += [answer.model_fields_set for answer in record.answers]
        due = [_WRITTEN_KEYS] + [_ANSWER_KEYS] * len(record.answers)
    # Pydantic passes over a repeated key, so those in the text are counted.
    is_sound = given == due and len(_END_OF_KEY.findall(line)) == sum(map(len, given))
    return record if is_sound and record.format == FORMAT else None


def difference(ours: Any, theirs: Any, location: str) -> str:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in {**ours, **theirs}:
            if ours.get(key) != theirs.get(key):
                return difference(ours.get(key), theirs.get(key), f"{location}.{key}")
    if isinstance(ours, list) and isinstance(theirs, list):
        for index, (one, other) in enumerate(zip(ours, theirs, strict=False)):
            if one != other:
                return difference(one, other, f"{location}[{index}]")
    return f"{location}: {brief(ours, 30)} against {brief(theirs, 30)}"

"""The one parse of each stored file."""

import re
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from shotorder.errors import StoredFileError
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
from shotorder.store.strict import decode, refuse_inexact
from shotorder.store.upgrade import FORMAT, is_old, upgraded, upgraded_record
from shotorder.study.conflicts import conflicts
from shotorder.study.load import parse_section

Versioned = TypeVar("Versioned", bound=Plan | Manifest | Record | Document)
_JUDGED_KEYS, _WRITTEN_KEYS = set(ScoredRecord.model_fields), set(WrittenRecord.model_fields)
_SCORED_KEYS, _ANSWER_KEYS = _JUDGED_KEYS - JUDGED_KEYS, set(Answer.model_fields)
_END_OF_KEY = re.compile(rb'"\s*:')


def parse(kind: type[Versioned], content: bytes, place: str) -> Versioned:
    """`content` as a `kind` of today's format. `place` starts any error message.

    It is refused unless writing the result gives the same keys, types and values again. So nothing
    is coerced, ignored or given a default.
    """
    if kind in (ScoredRecord, WrittenRecord) and (record := _sound_record(kind, content)):
        return cast(Versioned, record)
    stored = decode(content, place)
    document = upgraded(kind.__name__, stored, place)
    parsed = parse_section(kind, document, place, StoredFileError)
    refuse_inexact(document, parsed.stored(), place)
    # A rule that came later mustn't keep an earlier release's run from opening.
    is_new_plan = isinstance(parsed, Plan) and not is_old(stored)
    if is_new_plan and (conflict := next(conflicts(cast(Plan, parsed).study), None)):
        raise StoredFileError(f"{place}: {conflict}")
    if is_new_plan and cast(Plan, parsed).layouts is None:
        raise StoredFileError(f"{place}: layouts: this key is required")
    if isinstance(parsed, Manifest):
        place = f"{place}, settings"
        settings = parse_section(RunSettings, parsed.settings, place, StoredFileError)
        refuse_inexact(parsed.settings, settings.model_dump(exclude_defaults=True), place)
    return parsed


def _sound_record(kind: type[Any], line: bytes) -> Record | None:
    """A short cut, as a run can have millions. None leaves the line to `parse`'s own checks."""
    try:
        record: Record = kind.model_validate_json(upgraded_record(line), strict=True)
    except ValidationError:
        return None
    found = [record.model_fields_set]
    if isinstance(record, ScoredRecord):
        due = [_SCORED_KEYS if record.expected_score is None else _JUDGED_KEYS]
    else:
        found += [answer.model_fields_set for answer in record.answers]
        due = [_WRITTEN_KEYS] + [_ANSWER_KEYS] * len(record.answers)
    # Pydantic passes over a repeated key, so those in the text are counted.
    is_sound = found == due and len(_END_OF_KEY.findall(line)) == sum(map(len, found))
    return record if is_sound and record.format == FORMAT else None

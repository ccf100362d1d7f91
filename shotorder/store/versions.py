"""The one parse of each stored file, and its writing, in whichever format its run has."""

import re
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from shotorder.errors import StoredFileError
from shotorder.store import formats
from shotorder.store.documents import Document, RunSettings
from shotorder.store.format1 import files as files1
from shotorder.store.format1 import migration as format1
from shotorder.store.formats import JUDGED_KEYS, Manifest, Plan, Record, ScoredRecord, WrittenRecord
from shotorder.store.strict import decode, refuse_inexact
from shotorder.study.conflicts import conflicts
from shotorder.study.load import parse_section
from shotorder.version import FORMAT

Versioned = TypeVar("Versioned", bound=Plan | Manifest | Record | Document)
_EARLIER = {1: format1}
# By format, and by whether the record is a judge's.
_SCORED_KEYS = {
    (version, is_judged): kind.model_fields.keys() - (set() if is_judged else JUDGED_KEYS)
    for version, kind in ((1, files1.ScoredRecord), (FORMAT, ScoredRecord))
    for is_judged in (False, True)
}
# By format: a written record's keys, and those of each of its answers.
_WRITTEN_KEYS = {
    version: (module.WrittenRecord.model_fields.keys(), module.Answer.model_fields.keys())
    for version, module in ((1, files1), (FORMAT, formats))
}
_END_OF_KEY = re.compile(rb'"\s*:')


def parse(kind: type[Versioned], content: bytes, place: str) -> Versioned:
    """`content` as a `kind` that keeps its `format`. `place` starts any error message.

    It is refused unless writing the result gives the same keys, types and values again. So nothing
    is coerced, ignored or given a default.
    """
    if kind in (ScoredRecord, WrittenRecord) and (record := _sound_record(kind, content)):
        return cast(Versioned, record)
    document = decode(content, place)
    parsed = _validated(kind, document, place)
    refuse_inexact(document, document_of(parsed), place)
    if isinstance(parsed, Manifest):
        place = f"{place}, settings"
        settings = parse_section(RunSettings, parsed.settings, place, StoredFileError)
        refuse_inexact(parsed.settings, settings.model_dump(exclude_defaults=True), place)
    return parsed


def _validated(kind: type[Versioned], document: dict[str, Any], place: str) -> Versioned:
    migration = _EARLIER.get(document["format"])
    if migration and not issubclass(kind, Document):
        migrated: Versioned = migration.read(kind, document, place)
        return migrated
    parsed = parse_section(kind, document, place, StoredFileError)
    if isinstance(parsed, Plan) and (conflict := next(conflicts(parsed.study), None)):
        raise StoredFileError(f"{place}: {conflict}")
    return parsed


def _sound_record(kind: type[Any], line: bytes) -> Record | None:
    """A short cut, as a run can have millions. None leaves the line to `parse`'s own checks."""
    try:
        record: Record = kind.model_validate_json(line, strict=True)
    except ValidationError:
        return None
    found = [record.model_fields_set]
    if isinstance(record, ScoredRecord):
        due: list[Any] = [_SCORED_KEYS.get((record.format, record.expected_score is not None))]
    else:
        found += [answer.model_fields_set for answer in record.answers]
        own, of_answer = _WRITTEN_KEYS.get(record.format, (None, None))
        due = [own] + [of_answer] * len(record.answers)
    # Pydantic passes over a repeated key, so those in the text are counted.
    is_sound = found == due and len(_END_OF_KEY.findall(line)) == sum(map(len, found))
    return record if is_sound else None


def document_of(stored: Plan | Manifest | Record | Document) -> dict[str, Any]:
    """What goes to the disk. A run that began in an earlier format ends in it too."""
    migration = _EARLIER.get(stored.format)
    if migration and not isinstance(stored, Document):
        return dict(migration.write(stored))
    return stored.stored()

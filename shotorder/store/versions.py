"""Read and write a plan, manifest or record in whichever format its run has."""

from typing import Any, TypeVar

from shotorder.errors import StoredFileError
from shotorder.store.format1 import migration as format1
from shotorder.store.formats import Manifest, Plan, Record
from shotorder.study.conflicts import conflicts
from shotorder.study.load import parse_section

Versioned = TypeVar("Versioned", bound=Plan | Manifest | Record)
_EARLIER = {1: format1}


def parse(kind: type[Versioned], document: dict[str, Any], place: str) -> Versioned:
    """`document` as a `kind` that keeps its `format`. `place` starts any error message."""
    if migration := _EARLIER.get(document["format"]):
        migrated: Versioned = migration.read(kind, document, place)
        return migrated
    parsed = parse_section(kind, document, place, StoredFileError)
    if isinstance(parsed, Plan) and (conflict := next(conflicts(parsed.study), None)):
        raise StoredFileError(f"{place}: {conflict}")
    return parsed


def document_of(stored: Plan | Manifest | Record) -> dict[str, Any]:
    """What goes to the disk. A run that began in an earlier format ends in it too."""
    migration = _EARLIER.get(stored.format)
    return migration.write(stored) if migration else stored.stored()

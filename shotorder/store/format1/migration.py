"""Between the documents of format 1 and the classes that the rest of the package uses."""

from typing import Any

from pydantic import BaseModel

from shotorder.errors import StoredFileError
from shotorder.store import formats
from shotorder.store.format1 import files, study
from shotorder.store.format1.conflicts import conflicts
from shotorder.study import generation, judge, schema
from shotorder.study.load import parse_section

_FACTORS = ["set", "shots", "order", "placement"]
_ADDED_TO_PLAN = {
    "record_kind": True,
    "factors": True,
    "conditions": {"__all__": {"group", "configuration"}},
}


def read(kind: type[BaseModel], document: dict[str, Any], place: str) -> Any:
    """Check `document` against format 1 alone, and return it as the current class `kind`."""
    frozen = parse_section(getattr(files, kind.__name__), document, place, StoredFileError)
    if not isinstance(frozen, files.Plan):
        return _current(frozen)
    if conflict := next(conflicts(frozen.study), None):
        raise StoredFileError(f"{place}: {conflict}")
    fields = {name: _current(value) for name, value in frozen}
    record_kind = "written" if frozen.study.generation else "scored"
    return formats.Plan.model_construct(**fields, record_kind=record_kind, factors=_FACTORS)


def write(current: formats.Plan | formats.Manifest | formats.Record) -> dict[str, Any]:
    """The document that format 1 would hold, with its keys in their released order."""
    if not isinstance(current, formats.Plan):
        kind = getattr(files, type(current).__name__)
        frozen = kind.model_validate(current.stored(), extra="ignore")
        return dict(frozen.model_dump(exclude_unset=True))
    excluded: Any = _ADDED_TO_PLAN | {"study": schema.RUN_SETTINGS}
    document = current.model_dump(exclude=excluded, exclude_none=True)
    # A later study key is refused and not dropped, because the plan would then misstate its study.
    plan = parse_section(files.Plan, document, "A run of format 1 can't hold this study")
    return plan.model_dump(exclude_none=True)


def _current(value: Any) -> Any:
    """Each frozen class becomes the current one of the same name, past that one's validators."""
    if isinstance(value, files.Condition):
        return _condition(value)
    if isinstance(value, study.Frozen):
        name, is_section = type(value).__name__, type(value).__module__ == study.__name__
        modules = [schema, generation, judge] if is_section else [formats]
        current = next(getattr(each, name) for each in modules if hasattr(each, name))
        fields = {key: _current(each) for key, each in value}
        return current.model_construct(**fields)
    if isinstance(value, list) and value and isinstance(value[0], study.Frozen):
        return list(map(_current, value))
    if isinstance(value, dict):
        return {key: _current(each) for key, each in value.items()}
    return value


def _condition(frozen: files.Condition) -> formats.Condition:
    """Format 1 states a condition's group and configuration in its name only."""
    configuration = frozen.name.rpartition("/")[2]
    before, _, after = configuration.rpartition(f"_{frozen.order}")
    return formats.Condition(
        **frozen.model_dump(exclude_none=True),
        configuration=configuration if frozen.criterion else None,
        group=before + after if frozen.set else None,
    )

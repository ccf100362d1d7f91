"""Turn the dataclasses of an analysis into what `analysis.json` holds."""

from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

# The metadata of a field whose own keys are written in its place, beside its neighbours'.
INLINE = {"inline": True}
# That of a field which is written even while it is None.
KEPT = {"kept": True}


def as_document(value: Any) -> Any:
    """`value` as dicts, lists and plain values. A field that defaults to None is optional."""
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, dict):
        return {key: as_document(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [as_document(inner) for inner in value]
    if not is_dataclass(value):
        return value
    document: dict[str, Any] = {}
    for field in fields(value):
        content = as_document(getattr(value, field.name))
        if content is None and field.default is None and field.metadata != KEPT:
            continue
        document.update(content if field.metadata == INLINE else {field.name: content})
    return document

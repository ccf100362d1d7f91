"""What all sections of a study file share: how typed values are read, and unknown keys refused."""

import json
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
)

from shotorder.errors import brief, suggest

RowId = int | str
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0+)?")


class Unset(str):
    """An unquoted YAML `null` or blank: no value for a key, but plain text anywhere else."""


class Unquoted(str):
    """An unquoted YAML number, true or false. It is text, except where JSON is wanted."""


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_typed(inner) for inner in value]
    if isinstance(value, Unquoted):
        return json.loads(re.sub(r"^(-?)\.", r"\g<1>0.", value.lower()))
    return None if isinstance(value, Unset) else value


def known_encoding(name: str) -> str:
    try:
        b"".decode(name), "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{brief(name)} is no text encoding; try cp1252 or latin-1") from None
    return name


def row_id(value: object) -> RowId:
    """One spelling for an id, whether it came from a CSV cell, a number or the study file."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value).strip()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return int(whole[1]) if whole else text


def keyword(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def id_alone(value: Any) -> Any:
    return {"id": value} if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("lists a value twice; remove one")
    return values


def _function_name(name: str) -> str:
    if not re.fullmatch(r"(.+\.py|<api>):[^\W\d][\w.<>-]*", name):
        raise ValueError(f"{brief(name)} must name a file and a function, as in app.py:answer")
    return name


FunctionName = Annotated[str, AfterValidator(_function_name)]
Keyword = BeforeValidator(keyword)
Listed = BeforeValidator(as_list)
Reference = Annotated[RowId, BeforeValidator(row_id)]
Sha256 = Annotated[str, Keyword, Field(pattern="^[0-9a-f]{64}$")]
SetName = Annotated[str, Field(pattern=r"^[^\W_][\w.-]{0,39}$")]
Json = Annotated[dict[str, JsonValue], BeforeValidator(_typed)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in valid:
                homes = [
                    f"{name}.{key}"
                    for name, field in cls.model_fields.items()
                    if key in getattr(field.annotation, "model_fields", ())
                ]
                hint = f"Did you mean {' or '.join(homes)}?" if homes else suggest(key, valid)
                raise ValueError(f"unknown key {brief(key)}. {hint}")
        return {key: value for key, value in given.items() if not isinstance(value, Unset)}

"""The `judge` section of a study file: criteria, their grades, and the panel."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from shotorder import limits
from shotorder.errors import brief
from shotorder.study.generation import Extract
from shotorder.study.values import Keyword, Listed, Section, SetName, id_alone, keyword


class Option(Section):
    label: str = Field(min_length=1)
    value: float | None = None
    na: bool = False

    @model_validator(mode="after")
    def _has_value(self) -> Self:
        if self.value is None and not self.na:
            raise ValueError(f"the option {brief(self.label)} needs a value, or na: true")
        return self


class Scale(Section):
    min: float
    max: float
    step: float = Field(default=1.0, gt=0)

    @model_validator(mode="after")
    def _has_levels(self) -> Self:
        steps = (self.max - self.min) / self.step
        if not 1 <= steps < limits.CHOICES or abs(steps - round(steps)) > 1e-9:
            raise ValueError(f"step must lead from min to max in 2 to {limits.CHOICES:,} levels")
        return self


def _options(value: Any) -> Any:
    if isinstance(value, dict):
        return [{"label": label, "value": number} for label, number in value.items()]
    return value


def _distinct_names(names: list[str], what: str) -> None:
    if len({name.strip().casefold() for name in names}) < len(names):
        raise ValueError(f"two {what} have the same name; rename one")


class Criterion(Section):
    name: str = Field(pattern=r"^[^\r\n]{1,100}$")
    requirement: str | None = Field(default=None, min_length=1)
    scale: Scale | None = None
    options: (
        Annotated[
            list[Option], Field(min_length=2, max_length=limits.CHOICES), BeforeValidator(_options)
        ]
        | None
    ) = None
    not_applicable: bool | None = None
    ordered: bool | None = None
    weight: float | None = None
    round: Annotated[Literal["nearest", "down", "up"], Keyword] | None = None
    label: str | None = None
    reason: str | None = None
    extract: Extract | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.scale and self.options:
            raise ValueError("a criterion has a scale or options, not both")
        if self.ordered is not None and not self.options:
            raise ValueError("`ordered` is for a criterion with options")
        if self.round and not self.scale:
            raise ValueError("`round` is for a criterion with a scale")
        _distinct_names([option.label for option in self.options or []], "options")
        if self.options and sum(not option.na for option in self.options) < 2:
            raise ValueError("a criterion needs two or more options with a value")
        return self


class Panellist(Section):
    id: SetName
    model: str | None = None


def _credit(value: Any) -> Any:
    if value is None or keyword(value) in ("skip", "fail"):
        return keyword(value)
    if not re.fullmatch(r"0?\.\d+|[01](\.0*)?", str(value)):
        raise ValueError(f"must be skip, fail or a credit from 0 to 1, not {brief(value)}")
    return float(value)


class Judge(Section):
    criteria: Annotated[list[Criterion], Listed] = Field(default=[], max_length=limits.CRITERIA)
    guidelines: str | None = None
    autorubric: bool = False
    reasons: bool = False
    calls: Annotated[Literal["per-criterion", "all-in-one"], Keyword] = "per-criterion"
    shuffle_options: bool = False
    cannot_assess: Annotated[str | float | None, BeforeValidator(_credit)] = None
    panel: Annotated[list[Annotated[Panellist, BeforeValidator(id_alone)]], Listed] = Field(
        default=[Panellist(id="judge")], min_length=1, max_length=limits.JUDGES
    )

    @model_validator(mode="after")
    def distinct(self) -> Self:
        _distinct_names([criterion.name for criterion in self.criteria], "criteria")
        _distinct_names([panellist.id for panellist in self.panel], "judges")
        is_weighted = {criterion.weight is not None for criterion in self.criteria}
        if len(is_weighted) > 1:
            raise ValueError("give every criterion a `weight`, or none")
        if self.cannot_assess is not None and False in is_weighted:
            raise ValueError("`cannot_assess` is for a weighted total; give the criteria weights")
        return self

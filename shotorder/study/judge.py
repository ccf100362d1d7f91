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
    """The rubric and the data call the option by this name."""
    value: float | None = None
    """This is the score that the option stands for. It is required unless `na` is true."""
    na: bool = False
    """If true, the option means "not applicable" and has no score."""

    @model_validator(mode="after")
    def _has_value(self) -> Self:
        if self.value is None and not self.na:
            raise ValueError(f"the option {brief(self.label)} needs a value, or na: true")
        return self


class Scale(Section):
    min: float
    """This is the lowest grade."""
    max: float
    """This is the highest grade."""
    step: float = Field(default=1.0, gt=0)
    """This is the distance between two neighbouring grades."""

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
    """This names the criterion in the prompt and in the results."""
    requirement: str | None = Field(default=None, min_length=1)
    """This text tells the judge what to look for. It is required unless your own `prompt.messages`
    leave out `{{rubric}}`."""
    scale: Scale | None = None
    """The grade is a number on this scale. With no scale and no options, the grade is `MET` (1),
    `UNMET` (0) or `CANNOT_ASSESS`."""
    options: (
        Annotated[
            list[Option], Field(min_length=2, max_length=limits.CHOICES), BeforeValidator(_options)
        ]
        | None
    ) = None
    """The grade is one of these options. Give a map from label to value, or a list with the keys
    below."""
    not_applicable: bool | None = None
    """If true, the judge may also choose an answer that has no score. Default: `true`, but `false`
    for a scale or a prompt that doesn't show the rubric."""
    ordered: bool | None = None
    """Set this to `false` if the options have no order. Any two of them are then equally far apart.
    Default: `true`."""
    weight: float | None = None
    """This is the criterion's weight in a weighted total, and a negative weight is a penalty. Give
    every criterion a weight, or none of them."""
    round: Annotated[Literal["nearest", "down", "up"], Keyword] | None = None
    """This says how an averaged rating, such as 4.667, becomes a grade that an example can show."""
    label: str | None = None
    """This column holds people's grades. Default: the criterion's name."""
    reason: str | None = None
    """This column is shown after an example's grade. It never affects the draw."""
    extract: Extract | None = None
    """This says where the criterion's grade is in a written reply: `first-line`, `last-line`,
    `{regex: PATTERN}` or `{json: PATH}`. Default: `generation.extract`."""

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
    """This names the judge in the results and in `--endpoint JUDGE=URL`."""
    model: str | None = None
    """This judge uses the hosted model of this name. Default: `model.id`."""


def _credit(value: Any) -> Any:
    if value is None or keyword(value) in ("skip", "fail"):
        return keyword(value)
    if not re.fullmatch(r"0?\.\d+|[01](\.0*)?", str(value)):
        raise ValueError(f"must be skip, fail or a credit from 0 to 1, not {brief(value)}")
    return float(value)


class Judge(Section):
    criteria: Annotated[list[Criterion], Listed] = Field(default=[], max_length=limits.CRITERIA)
    """The judge grades each item on these criteria. They are required unless `autorubric` is
    true."""
    guidelines: str | None = None
    """This text is shown before the criteria."""
    autorubric: bool = False
    """If true, the data is an AutoRubric data set, which supplies the criteria and the grades."""
    reasons: bool = False
    """If true, examples from an AutoRubric data set show their reasons."""
    calls: Annotated[Literal["per-criterion", "all-in-one"], Keyword] = "per-criterion"
    """`per-criterion` asks for each grade separately. `all-in-one` asks for all grades in one
    written reply, and draws its examples by `coverage`."""
    shuffle_options: bool = False
    """If true, a criterion's options are shuffled once, in the same way for every condition."""
    cannot_assess: Annotated[str | float | None, BeforeValidator(_credit)] = None
    """This says how "cannot assess" counts in the weighted total. `skip` leaves it out, `fail`
    gives it the worst grade, and a number from 0 to 1 gives it that credit. Default: `skip`."""
    panel: Annotated[list[Annotated[Panellist, BeforeValidator(id_alone)]], Listed] = Field(
        default=[Panellist(id="judge")], min_length=1, max_length=limits.JUDGES
    )
    """This lists several judges, by id or as `{id, model}`. The report covers each judge and their
    majority. Default: one judge."""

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

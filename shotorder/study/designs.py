"""The designs of orders, as a study file writes them. Every list takes the same ones."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from shotorder import limits
from shotorder.errors import brief, suggest
from shotorder.study.values import Listed, Section, distinct, keyword, row_id

DESIGNS = ("forward", "reverse", "all", "cyclic", "latin", "swap-middle", "move-last")
_Position = Annotated[int, Field(ge=1, le=limits.LIST_ENTRIES)]


class Move(Section):
    """One entry visits each of the positions `to`, which count from 1."""

    # The column with that entry's index, from 0.
    move: str = Field(min_length=1)
    to: Annotated[list[_Position], Listed, AfterValidator(distinct), Field(min_length=1)]


# A name, a number of sampled orders, one order's positions from 1, `{shuffle: N}` or `{shared: N}`.
Design = str | int | list[int] | dict[str, int] | Move


def move_in(designs: Sequence[Design | None]) -> Move | None:
    return next((design for design in designs if isinstance(design, Move)), None)


def _of_keys(value: dict[str, Any]) -> Move | dict[str, Any]:
    design = {keyword(name): given for name, given in value.items()}
    if design.keys() == {"move", "to"}:
        return Move.model_validate(design)
    counts = {name: row_id(count) for name, count in design.items()}
    is_counted = all(isinstance(count, int) and count > 0 for count in counts.values())
    if list(counts) not in (["shuffle"], ["shared"]) or not is_counted:
        raise ValueError(
            f"{brief(value)} must be {{shuffle: N}} or {{shared: N}} with N from 1, or "
            "{move: COLUMN, to: [POSITIONS]}"
        )
    return counts


def _design(value: Any) -> Any:
    if isinstance(value, Move):
        return value
    if isinstance(value, dict):
        return _of_keys(value)
    if isinstance(value, list):
        positions = [row_id(position) for position in value]
        if set(positions) == set(range(len(positions))):
            return [int(position) + 1 for position in positions]
        if set(positions) != set(range(1, len(positions) + 1)):
            raise ValueError(f"{brief(positions)} must hold each of 1 to {len(positions)} once")
        return positions
    design = row_id(keyword(value))
    if isinstance(design, str) and design not in DESIGNS:
        hint = f"{suggest(design, DESIGNS)} A number samples that many orders."
        raise ValueError(f"unknown order design {brief(value)}. {hint}")
    if isinstance(design, int) and design < 1:
        raise ValueError("a number of orders must be at least 1")
    return design


def _unambiguous(designs: list[Design]) -> list[Design]:
    if sum(isinstance(design, int | dict) for design in designs) > 1:
        raise ValueError("has several numbers; an explicit order needs two brackets: [[2, 1, 3]]")
    if sum(isinstance(design, Move) for design in designs) > 1:
        raise ValueError("has several moves; keep one")
    return designs


def _one_or_several(value: Any) -> Any:
    if isinstance(value, list):
        return _unambiguous(list(map(_design, value))) or _design("")
    return _design(value)


Designs = Annotated[
    list[Annotated[Design, BeforeValidator(_design)]],
    Listed,
    Field(min_length=1),
    AfterValidator(_unambiguous),
]
# A single design stays as it was written, as the plans of earlier releases have it.
OptionDesigns = Annotated[
    list[Design] | str | int | dict[str, int] | Move, BeforeValidator(_one_or_several)
]

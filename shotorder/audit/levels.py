"""What the audit's factors work on: a condition in the making, and what a level changes in it."""

from dataclasses import dataclass, field
from typing import Any

from shotorder.audit.examples import NamedSets
from shotorder.store.formats import Level
from shotorder.study.schema import StudyConfig
from shotorder.study.values import RowId


@dataclass(frozen=True)
class ConditionSettings:
    """What a condition's prompts are rebuilt from: the study's, as its levels changed them."""

    instruction: str | None
    template: str | None
    placement: str | None = None
    examples: list[RowId] = field(default_factory=list)
    # With per-item pools: each item's examples.
    item_examples: dict[RowId, list[RowId]] = field(default_factory=dict)
    # For each slot, which example of the forward order stands there, from 1.
    permutation: list[int] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    # Label words.
    words: list[str] = field(default_factory=list)
    # By the number of options, the data's positions as they are shown.
    option_orders: dict[int, list[int]] = field(default_factory=dict)
    moves_options: bool = False
    # Two columns, and for each of the data's answers the position of the one that then says it.
    swapped: list[str] = field(default_factory=list)
    said_by: list[int] = field(default_factory=list)

    def shown(self, size: int) -> list[int]:
        return self.option_orders.get(size) or list(range(size))

    def places(self) -> dict[str, list[int]] | None:
        return {
            str(size): [order.index(n) for n in self.said_by or range(size)]
            for size, order in self.option_orders.items()
        } or None


@dataclass(frozen=True)
class AnswerShape:
    """The items' numbers of choices, what the choices are called, and a judge's values for them."""

    sizes: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    values: list[float | None] | None = None


@dataclass(frozen=True)
class FactorLevel:
    value: Level
    # What the level adds to a condition's name. Empty for nothing.
    name_part: str
    # New values for fields of `ConditionSettings`.
    changes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PartialCondition:
    """The levels chosen so far by factor, the settings that they give, and what is left to use."""

    study: StudyConfig
    sets: NamedSets
    settings: ConditionSettings
    levels: dict[str, FactorLevel]
    answers: AnswerShape

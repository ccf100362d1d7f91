"""The audit's own factors: what a study varies, and what each level changes in a prompt.

To add a factor, append it to `FACTORS`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any

from shotorder import limits
from shotorder.audit.examples import NamedSets
from shotorder.audit.orders import order_name, orders_of
from shotorder.store.formats import Level
from shotorder.study.schema import RowId, StudyConfig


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


def _sets(so_far: PartialCondition) -> Iterator[FactorLevel]:
    for name in dict(so_far.sets):
        yield FactorLevel(name, name)


def _shots(so_far: PartialCondition) -> Iterator[FactorLevel]:
    sizes = [members for name, members in so_far.sets if name == so_far.levels["set"].value]
    for members in sizes:
        shots = max(map(len, so_far.settings.item_examples.values()), default=len(members))
        yield FactorLevel(shots, f"{shots}shot" if len(sizes) > 1 else "", {"examples": members})


def _orders(so_far: PartialCondition) -> Iterator[FactorLevel]:
    study, settings, seen = so_far.study, so_far.settings, set()

    @cache
    def orders(position: int, size: int) -> list[list[int]]:
        listed = orders_of(study.orders[position], size, study.examples.seed)
        return list(islice(listed, limits.CONDITIONS + 1))

    def permuted(ids: list[RowId], position: int, number: int) -> list[RowId]:
        # An item with fewer examples goes round the fewer orders that the design has for it.
        options = orders(position, len(ids))
        return [ids[n] for n in options[number % len(options)]]

    for position, design in enumerate(study.orders):
        for number, order in enumerate(orders(position, int(so_far.levels["shots"].value))):
            if tuple(order) in seen:
                continue
            seen.add(tuple(order))
            name, own = order_name(design, position, number, order), settings.item_examples
            changes = {
                "permutation": [n + 1 for n in order],
                "examples": permuted(settings.examples, position, number),
                "item_examples": {item: permuted(own[item], position, number) for item in own},
            }
            yield FactorLevel(name, name, changes)


def _placements(so_far: PartialCondition) -> Iterator[FactorLevel]:
    if so_far.study.prompt.chat and not so_far.study.prompt.messages:
        listed = so_far.study.placements or ["user-start"]
        for each in listed:
            yield FactorLevel(each, each if len(listed) > 1 else "", {"placement": each})


@dataclass(frozen=True)
class AuditedFactor:
    name: str
    # Gives no level where the factor doesn't apply.
    levels: Callable[[PartialCondition], Iterable[FactorLevel]]


# In the order of the parts of a condition's name.
FACTORS = [
    AuditedFactor("set", _sets),
    AuditedFactor("shots", _shots),
    AuditedFactor("order", _orders),
    AuditedFactor("placement", _placements),
]
# The factors that arrange examples. Zero-shot is crossed with all the others.
EXAMPLE_FACTORS = ("set", "shots", "order", "placement")

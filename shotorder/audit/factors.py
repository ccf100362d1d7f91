"""The audit's own factors: what a study varies, and what each level changes in a prompt.

To add a factor, append it to `FACTORS`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

from shotorder import limits
from shotorder.audit import vary_factors
from shotorder.audit.levels import FactorLevel, PartialCondition
from shotorder.audit.orders import order_name, orders_of
from shotorder.study.values import RowId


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
    AuditedFactor("template", vary_factors.templates),
    AuditedFactor("instruction", vary_factors.instructions),
    AuditedFactor("choices", vary_factors.label_words),
    AuditedFactor("option_order", vary_factors.orders_of_options),
    AuditedFactor("swap", vary_factors.swaps),
]
# The factors that arrange examples. Zero-shot is crossed with all the others.
EXAMPLE_FACTORS = ("set", "shots", "order", "placement")

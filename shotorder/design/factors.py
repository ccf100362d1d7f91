"""The factors that a study varies. A condition is one level of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import factorial

from shotorder.design import prompt_factors
from shotorder.design.factor import ExampleSet, Factor, ItemProfile, ListFactor, Variant
from shotorder.errors import InputError
from shotorder.prompts.orders import Design, Order
from shotorder.store.formats import Level
from shotorder.study.schema import Placement, StudyConfig


class SetFactor(Factor):
    name, arranges_examples, contrast_rank = "set", True, 2

    def count(self, shots: int) -> int:
        return 1

    def vary(self, variant: Variant) -> Iterator[Variant]:
        for name in dict.fromkeys(each.name for each in self.sets):
            yield variant.at(self.name, name, name)


class ShotsFactor(Factor):
    name, arranges_examples, contrast_rank = "shots", True, 4

    def count(self, shots: int) -> int:
        return 1

    def vary(self, variant: Variant) -> Iterator[Variant]:
        sizes = [each for each in self.sets if each.name == variant.levels["set"]]
        for each in sizes:
            tag = f"{each.shots}shot" if len(sizes) > 1 else None
            yield variant.at(self.name, each.shots, tag, examples=each)

    def usual(self, variant: Variant) -> Variant:
        return max(self.vary(variant), key=lambda each: each.examples.shots)

    @staticmethod
    def can_contrast(levels: Mapping[str, Level]) -> bool:
        # Other order names mean different things at different shot counts.
        return levels["order"] in ("forward", "reverse")


class OrderFactor(ListFactor):
    """The list of examples."""

    name, arranges_examples, contrast_rank, baseline = "order", True, 1, "forward"

    def __init__(
        self, study: StudyConfig, items: ItemProfile, sets: Sequence[ExampleSet] = ()
    ) -> None:
        super().__init__(study, items, sets)
        if sets:
            _refuse_unfit(study.orders, max(each.shots for each in sets))

    @property
    def designs(self) -> Sequence[Design]:
        return self.study.orders

    def lengths(self, shots: int) -> list[int]:
        return [shots]

    def arrange(self, variant: Variant, order: Order) -> Variant:
        given = variant.examples
        by_item = {item: order.arranged(own) for item, own in given.by_item.items()}
        examples = ExampleSet(given.name, order.arranged(given.members), by_item)
        return replace(variant, examples=examples, permutation=order.permutation(given.shots))


def _refuse_unfit(designs: Sequence[Design], shots: int) -> None:
    """Designs must fit the largest shot count. Smaller counts take what exists of them."""
    for design in designs:
        if isinstance(design, list) and len(design) != shots:
            raise InputError(f"orders: {design} has {len(design)} slots, but sets have {shots}")
        if isinstance(design, int) and design > factorial(shots):
            raise InputError(
                f"orders asks for {design:,}, but {shots} examples have only "
                f"{factorial(shots):,} orders; use orders: all"
            )
        if design == "swap-middle" and shots < 4:
            raise InputError("orders: swap-middle keeps both ends, so it needs 4 or more shots")


class PlacementFactor(Factor):
    name, arranges_examples, contrast_rank = "placement", True, 3

    def count(self, shots: int) -> int:
        return len(self.study.placements or ["user-start"])

    def vary(self, variant: Variant) -> Iterator[Variant]:
        if not variant.style.chat or variant.style.messages:
            yield variant
            return
        placements: list[Placement] = self.study.placements or ["user-start"]
        for placement in placements:
            tag = placement if len(placements) > 1 else None
            style = replace(variant.style, placement=placement)
            yield variant.at(self.name, placement, tag, style=style)


# In the order in which a condition's name shows them.
FACTORS: list[type[Factor]] = [
    SetFactor,
    ShotsFactor,
    OrderFactor,
    PlacementFactor,
    prompt_factors.TemplateFactor,
    prompt_factors.InstructionFactor,
    prompt_factors.ChoicesFactor,
    prompt_factors.OptionOrderFactor,
    prompt_factors.SwapFactor,
]

"""The factors that a study varies. A condition is one level of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from shotorder.design import orders, prompt_factors
from shotorder.design.factor import Answers, ExampleSet, Factor, Variant
from shotorder.store.formats import Level
from shotorder.study.schema import Placement, StudyConfig
from shotorder.study.values import RowId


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


class OrderFactor(Factor):
    name, arranges_examples, contrast_rank, baseline = "order", True, 1, "forward"

    def __init__(
        self, study: StudyConfig, answers: Answers, sets: Sequence[ExampleSet] = ()
    ) -> None:
        super().__init__(study, answers, sets)
        designs, seed = study.orders, study.examples.seed
        if sets:
            orders.check_fit(designs, max(each.shots for each in sets))
        self._named = cache(lambda shots: orders.named_orders(designs, shots, seed))
        self._expanded = cache(lambda design, shots: orders.expand(designs[design], shots, seed))

    def count(self, shots: int) -> int:
        return sum(orders.size(design, shots) for design in self.study.orders)

    def vary(self, variant: Variant) -> Iterator[Variant]:
        given, shots = variant.examples, variant.examples.shots
        for name, (design, place) in self._named(shots).items():
            arranged = ExampleSet(
                given.name,
                self._arrange(given.members, design, place),
                {item: self._arrange(own, design, place) for item, own in given.by_item.items()},
            )
            permutation = self._expanded(design, shots)[place]
            yield variant.at(self.name, name, name, examples=arranged, permutation=permutation)

    def _arrange(self, members: Sequence[RowId], design: int, place: int) -> list[RowId]:
        # An item with a shorter list goes round the fewer orders that the design has for it.
        options = self._expanded(design, len(members))
        return [members[position] for position in options[place % len(options)]]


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

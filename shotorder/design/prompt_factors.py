"""The factors under `vary`, which change how a row is asked and not which examples it has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shotorder.data import labels
from shotorder.design.factor import ExampleSet, Factor, ItemListFactor, ItemProfile, Variant
from shotorder.errors import InputError, brief, suggest
from shotorder.prompts.orders import Design, Order
from shotorder.store.layout import OPTION_ORDER, ListSpec
from shotorder.study import wording
from shotorder.study.schema import StudyConfig, Swap, Vary

_BOTH_WAYS = ["forward", "reverse"]


class _NamedLevels(Factor):
    """Its levels are listed under its own name in `vary`."""

    def count(self, shots: int) -> int:
        return len(self._levels()) or 1

    def vary(self, variant: Variant) -> Iterator[Variant]:
        if not self._levels():
            yield variant
        for name, value in self._levels().items():
            style = replace(variant.style, **self._changes(name, value))
            yield variant.at(self.name, name, name, style=style)

    def _levels(self) -> dict[str, Any]:
        return getattr(self.study.vary or Vary(), self.name) or {}

    def _changes(self, level: str, value: Any) -> dict[str, Any]:
        """New values for fields of the style."""
        return {self.name: value or None}


class TemplateFactor(_NamedLevels):
    name = "template"


class InstructionFactor(_NamedLevels):
    name = "instruction"


class ChoicesFactor(_NamedLevels):
    name = "choices"

    def _changes(self, level: str, value: Any) -> dict[str, Any]:
        if self.study.varies_marks:
            return {"marks": tuple(value)}
        wanted = [count - len(self.items.abstentions) for count in self.items.counts]
        if wanted != [len(value)]:
            raise InputError(
                f"vary.choices.{level} has {len(value)} words, and needs one for each answer. "
                f"The items have {' or '.join(map(str, wanted))}."
            )
        return {"label_words": tuple(value)}


class OptionOrderFactor(ItemListFactor):
    """The list of an item's options, or of a rubric's grades."""

    name = OPTION_ORDER

    @property
    def designs(self) -> Sequence[Design]:
        design = (self.study.vary or Vary()).option_order
        return _BOTH_WAYS if design == "reverse" else [design] if design else []

    @property
    def seed(self) -> str:
        return f"{self.study.examples.seed}:options"

    def level(self, order: Order, length: int) -> str:
        if order.design == "reverse":
            return "reversed"
        if not order.number:
            return "as-given"
        return f"{'shift' if order.design == 'cyclic' else 'shuffle'}-{order.number}"

    def arrange(self, variant: Variant, order: Order) -> Variant:
        places = {str(length): order.slots(length) for length in self.items.counts}
        return replace(super().arrange(variant, order), places=places)


class SwapFactor(ItemListFactor):
    """The list of two columns. The answers that name them move too."""

    name = "swap"

    def __init__(
        self, study: StudyConfig, items: ItemProfile, sets: Sequence[ExampleSet] = ()
    ) -> None:
        super().__init__(study, items, sets)
        self._swap = (study.vary or Vary()).swap
        self.columns = tuple(self._swap.columns) if self._swap else ()

    @property
    def designs(self) -> Sequence[Design]:
        return _BOTH_WAYS if self._swap else []

    def level(self, order: Order, length: int) -> str:
        return "swapped" if order.design == "reverse" else "unswapped"

    def spec(self) -> ListSpec:
        mirror = list(range(max(self.items.counts)))
        moved = moved_answers(self._swap, self.items) if self._swap else []
        for answer, opposite in zip(moved, reversed(moved), strict=True):
            mirror[answer] = opposite
        return ListSpec(self.name, self.columns, tuple(mirror))

    def arrange(self, variant: Variant, order: Order) -> Variant:
        if variant.places and order.design == "reverse":
            # The data's answer now stands where the answer that says it does.
            mirror = self.spec().mirror or ()
            places = {count: [slots[n] for n in mirror] for count, slots in variant.places.items()}
            variant = replace(variant, places=places)
        return super().arrange(variant, order)


def moved_answers(swap: Swap, items: ItemProfile) -> list[int]:
    """The positions of the answers that change places: the first with the last, and so on."""
    names = items.names
    if len(items.counts) > 1:
        raise InputError("vary.swap needs the same number of choices in every row")
    if swap.answers is not None:
        return [_position(each, names) for each in swap.answers]
    sides = [
        position
        for position, name in enumerate(names)
        if position not in items.abstentions
        and wording.TIES.isdisjoint(re.findall(r"\w+", name.lower()))
    ]
    if len(sides) != 2 and not items.is_scale:
        raise InputError(
            f"vary.swap can't tell which of {brief(list(names))} change places. Name them:\n"
            "swap: {columns: [FIRST, SECOND], answers: [FIRST WINS, SECOND WINS]}"
        )
    return sides


def _position(answer: str, names: tuple[str, ...]) -> int:
    position = labels.match(answer, names)
    if position is None:
        raise InputError(f"vary.swap: {brief(answer)} is no answer. {suggest(answer, names)}")
    return position

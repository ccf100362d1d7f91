"""The factors under `vary`, which change how a row is asked and not which examples it has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shotorder.data import labels
from shotorder.design.factor import Answers, Factor, ListFactor, Variant
from shotorder.errors import InputError, brief, suggest
from shotorder.prompts.orders import Design, Order
from shotorder.prompts.prompt import ColumnSwap
from shotorder.study import wording
from shotorder.study.schema import Swap, Vary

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
        wanted = [count - len(self.answers.abstentions) for count in self.answers.counts]
        if wanted != [len(value)]:
            raise InputError(
                f"vary.choices.{level} has {len(value)} words, and needs one for each answer. "
                f"The items have {' or '.join(map(str, wanted))}."
            )
        return {"label_words": tuple(value)}


class OptionOrderFactor(ListFactor):
    """The list of an item's options, or of a rubric's grades."""

    name = "option_order"

    @property
    def designs(self) -> Sequence[Design]:
        design = (self.study.vary or Vary()).option_order
        return _BOTH_WAYS if design == "reverse" else [design] if design else []

    @property
    def seed(self) -> str:
        return f"{self.study.examples.seed}:options"

    def length(self, shots: int) -> int:
        return max(self.answers.counts)

    def level(self, order: Order, length: int) -> str:
        if order.design == "reverse":
            return "reversed"
        if not order.number:
            return "as-given"
        return f"{'shift' if order.design == 'cyclic' else 'shuffle'}-{order.number}"

    def arrange(self, variant: Variant, order: Order) -> Variant:
        is_moved = variant.levels[self.name] != "as-given"
        style = replace(variant.style, option_order=order if is_moved else None)
        places = {str(length): order.slots(length) for length in self.answers.counts}
        return replace(variant, style=style, places=places)


class SwapFactor(ListFactor):
    """The list of two columns. The answers that name them move too."""

    name = "swap"

    @property
    def designs(self) -> Sequence[Design]:
        return _BOTH_WAYS if self.study.vary and self.study.vary.swap else []

    def length(self, shots: int) -> int:
        return 2

    def level(self, order: Order, length: int) -> str:
        return "swapped" if order.design == "reverse" else "unswapped"

    def arrange(self, variant: Variant, order: Order) -> Variant:
        swap = (self.study.vary or Vary()).swap
        if not swap or order.design == "forward":
            return variant
        answers = list(range(max(self.answers.counts)))
        moved = moved_answers(swap, self.answers)
        for old, new in zip(moved, order.arranged(moved), strict=True):
            answers[old] = new
        first, second = swap.columns
        style = replace(variant.style, swap=ColumnSwap((first, second), tuple(answers)))
        # The data's answer now stands where the answer that says it does.
        places = variant.places and {k: [x[n] for n in answers] for k, x in variant.places.items()}
        return replace(variant, style=style, places=places)


def moved_answers(swap: Swap, answers: Answers) -> list[int]:
    """The positions of the answers that change places: the first with the last, and so on."""
    names = answers.names
    if len(answers.counts) > 1:
        raise InputError("vary.swap needs the same number of choices in every row")
    if swap.answers is not None:
        return [_position(each, names) for each in swap.answers]
    sides = [
        position
        for position, name in enumerate(names)
        if position not in answers.abstentions
        and wording.TIES.isdisjoint(re.findall(r"\w+", name.lower()))
    ]
    if len(sides) != 2 and not answers.is_scale:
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

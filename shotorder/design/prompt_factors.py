"""The factors under `vary`, which change how a row is asked and not which examples it has."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from shotorder.data import labels
from shotorder.design.factor import Answers, Factor, Variant
from shotorder.errors import InputError, brief, suggest
from shotorder.prompts.option_orders import OptionOrder, count_orders
from shotorder.prompts.prompt import ColumnSwap
from shotorder.study import wording
from shotorder.study.schema import Swap, Vary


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


class OptionOrderFactor(Factor):
    name = "option_order"

    @property
    def _design(self) -> str | int | None:
        return self.study.vary.option_order if self.study.vary else None

    def count(self, shots: int) -> int:
        return count_orders(self._design, max(self.answers.counts)) if self._design else 1

    def vary(self, variant: Variant) -> Iterator[Variant]:
        if not self._design:
            yield variant
            return
        for number in range(self.count(0)):
            order = OptionOrder(self._design, number, self.study.examples.seed)
            places = {str(size): order.places(size) for size in self.answers.counts}
            style = replace(variant.style, option_order=order if number else None)
            level = self._level(order)
            yield variant.at(self.name, level, level, style=style, places=places)

    @staticmethod
    def _level(order: OptionOrder) -> str:
        if not order.number:
            return "as-given"
        if order.design == "reverse":
            return "reversed"
        return f"{'shift' if order.design == 'cyclic' else 'shuffle'}-{order.number}"


class SwapFactor(Factor):
    name = "swap"

    @property
    def _swap(self) -> Swap | None:
        return self.study.vary.swap if self.study.vary else None

    def count(self, shots: int) -> int:
        return 2 if self._swap else 1

    def vary(self, variant: Variant) -> Iterator[Variant]:
        if not self._swap:
            yield variant
            return
        yield variant.at(self.name, "unswapped", "unswapped")
        answers = list(range(max(self.answers.counts)))
        moved = moved_answers(self._swap, self.answers)
        for old, new in zip(moved, reversed(moved), strict=True):
            answers[old] = new
        first, second = self._swap.columns
        style = replace(variant.style, swap=ColumnSwap((first, second), tuple(answers)))
        # The data's answer now stands where the answer that says it does.
        places = variant.places and {k: [x[n] for n in answers] for k, x in variant.places.items()}
        yield variant.at(self.name, "swapped", "swapped", style=style, places=places)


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

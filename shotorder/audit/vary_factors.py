"""The audit's own levels of the factors under `vary`."""

import re
from collections.abc import Iterator

from shotorder.audit.levels import FactorLevel, PartialCondition
from shotorder.audit.option_orders import option_orders
from shotorder.audit.rows import find
from shotorder.study import wording
from shotorder.study.schema import Swap, Vary


def _vary(so_far: PartialCondition) -> Vary:
    return so_far.study.vary or Vary()


def templates(so_far: PartialCondition) -> Iterator[FactorLevel]:
    for name, text in (_vary(so_far).template or {}).items():
        yield FactorLevel(name, name, {"template": text or None})


def instructions(so_far: PartialCondition) -> Iterator[FactorLevel]:
    for name, text in (_vary(so_far).instruction or {}).items():
        yield FactorLevel(name, name, {"instruction": text or None})


def label_words(so_far: PartialCondition) -> Iterator[FactorLevel]:
    for name, words in (_vary(so_far).choices or {}).items():
        yield FactorLevel(name, name, {"marks" if so_far.study.varies_marks else "words": words})


def orders_of_options(so_far: PartialCondition) -> Iterator[FactorLevel]:
    design, seed = _vary(so_far).option_order, so_far.study.examples.seed
    if not design:
        return
    by_size = {size: option_orders(design, size, seed) for size in so_far.answers.sizes}
    word = "shift" if design == "cyclic" else "shuffle"
    for number in range(len(by_size[max(by_size)])):
        name = "reversed" if design == "reverse" else f"{word}-{number}"
        name = name if number else "as-given"
        shown = {size: orders[number % len(orders)] for size, orders in by_size.items()}
        yield FactorLevel(name, name, {"option_orders": shown, "moves_options": number > 0})


def swaps(so_far: PartialCondition) -> Iterator[FactorLevel]:
    if swap := _vary(so_far).swap:
        moved = _sides(swap, so_far)
        partner = dict(zip(moved, moved[::-1], strict=True))
        said_by = [partner.get(n, n) for n in range(so_far.answers.sizes[0])]
        yield FactorLevel("unswapped", "unswapped")
        yield FactorLevel("swapped", "swapped", {"swapped": swap.columns, "said_by": said_by})


def _sides(swap: Swap, so_far: PartialCondition) -> list[int | None]:
    """The positions of the answers that change places."""
    names, values = so_far.answers.names, so_far.answers.values
    if swap.answers is not None:
        return [find(each, names) for each in swap.answers]
    return [
        n
        for n, name in enumerate(names)
        if (not values or values[n] is not None)
        and not any(word in wording.TIES for word in re.split(r"\W+", name.lower()))
    ]

"""The orders of any list: examples, options, a rubric's grades or swapped columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, permutations
from math import factorial
from typing import TypeVar

from shotorder.hashing import hash_rank

# A name, a number of sampled orders, or one order's positions from 1.
Design = str | int | Sequence[int]
# For each slot, the position in the forward order of the entry that stands there.
Permutation = tuple[int, ...]
Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Order:
    """One of a design's orders, for a list of any length."""

    design: str | int | tuple[int, ...]
    number: int
    seed: int | str

    def permutation(self, length: int) -> Permutation:
        """A shorter list cycles through the fewer orders that it has."""
        orders = expand(self.design, length, self.seed)
        return orders[self.number % len(orders)]

    def arranged(self, entries: Sequence[Entry]) -> list[Entry]:
        return [entries[position] for position in self.permutation(len(entries))]

    def slots(self, length: int) -> list[int]:
        """Return the slot in which each entry of the forward order stands."""
        return list(map(self.permutation(length).index, range(length)))


def distinct_orders(designs: Sequence[Design], length: int, seed: int | str) -> list[Order]:
    """List the designs' orders for this length. One that several designs have is listed once."""
    orders: dict[Permutation, Order] = {}
    for design in designs:
        hashable = design if isinstance(design, str | int) else tuple(design)
        for number, permutation in enumerate(expand(hashable, length, seed)):
            orders.setdefault(permutation, Order(hashable, number, seed))
    return list(orders.values())


def size(design: Design, length: int) -> int:
    """How many orders a design has, without listing them."""
    if isinstance(design, int):
        return min(design, factorial(length))
    if design == "all":
        return factorial(length)
    if design == "latin":
        return length * (2 if length % 2 else 1)
    if design == "swap-middle":
        return 2
    return length if design in ("move-last", "cyclic") else 1


@lru_cache(maxsize=256)
def expand(design: str | int | tuple[int, ...], length: int, seed: int | str) -> list[Permutation]:
    forward = tuple(range(length))
    if length < 2 or design == "forward":
        return [forward]
    if isinstance(design, tuple):
        return [tuple(slot - 1 for slot in design if slot <= length)]
    if isinstance(design, int):
        return _sampled(size(design, length), length, seed)
    if design == "reverse":
        return [forward[::-1]]
    if design == "cyclic":
        return [forward[shift:] + forward[:shift] for shift in forward]
    if design == "all":
        return list(permutations(forward))
    if design == "swap-middle":
        return [forward, (0, *forward[-2:0:-1], length - 1)]
    if design == "move-last":
        return [(*forward[:slot], length - 1, *forward[slot:-1]) for slot in reversed(forward)]
    return _williams(length)


def _sampled(number: int, length: int, seed: int | str) -> list[Permutation]:
    orders = {tuple(range(length)): None}
    draws = count()
    while len(orders) < number:
        draw = f"{seed}:{next(draws)}"
        ranks = [hash_rank(draw, position) for position in range(length)]
        orders[tuple(sorted(range(length), key=ranks.__getitem__))] = None
    return list(orders)


def _williams(length: int) -> list[Permutation]:
    zigzag = [(n + 1) // 2 if n % 2 else -(n // 2) % length for n in range(length)]
    # Renumber the entries so that the first row is the forward order.
    number = {symbol: slot for slot, symbol in enumerate(zigzag)}
    rows = [
        tuple(number[(symbol + shift) % length] for symbol in zigzag) for shift in range(length)
    ]
    return rows + [row[::-1] for row in rows] if length % 2 else rows

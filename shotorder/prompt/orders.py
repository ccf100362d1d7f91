"""The orders of any list: examples, options, a rubric's grades or swapped columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, permutations
from math import factorial
from typing import TypeVar

from shotorder.hashing import hash_rank

# A name, a number of sampled orders, one order's positions from 1, `{shuffle: N}` or `{shared: N}`.
Design = str | int | Sequence[int] | dict[str, int]
# For each slot, the position in the forward order of the entry that stands there.
Permutation = tuple[int, ...]
Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Order:
    """One of a design's orders, for a list of any length."""

    design: str | int | tuple[int, ...]
    number: int
    seed: int | str
    # Whether each item draws an order of its own.
    is_per_item: bool = False

    @property
    def shuffle(self) -> str | None:
        """The seed of each item's own order, before the item's id."""
        return f"{self.seed}:{self.number}" if self.is_per_item else None

    def permutation(self, length: int, item: object = None) -> Permutation:
        """A shorter list cycles through the fewer orders that it has."""
        if self.shuffle:
            return shuffled(length, self.shuffle, item)
        orders = expand(self.design, length, self.seed)
        return orders[self.number % len(orders)]

    def arranged(self, entries: Sequence[Entry], item: object = None) -> list[Entry]:
        return [entries[position] for position in self.permutation(len(entries), item)]

    def slots(self, length: int, item: object = None) -> list[int]:
        """Return the slot in which each entry of the forward order stands."""
        return list(map(self.permutation(length, item).index, range(length)))


def shuffled(length: int, seed: str, item: object) -> Permutation:
    """Draw an item's own order. It isn't the forward order, unless there is no other."""
    forward = tuple(range(length))
    draws = (_in_hash_order(length, f"{seed}:{item}:{attempt}") for attempt in count())
    return next(order for order in draws if order != forward or length < 2)


def distinct_orders(
    designs: Sequence[Design], length: int, seed: int | str, is_per_item: bool
) -> list[Order]:
    """List the designs' orders for this length. One that several designs have is listed once.

    `is_per_item` says whether each item has a list of its own.
    """
    orders: dict[object, Order] = {}
    for design in designs:
        plain, first = _plain(design)
        # A list with one entry has the forward order alone.
        first *= length > 1
        is_shared = isinstance(design, dict) and "shared" in design
        draws_by_item = is_per_item and isinstance(plain, int) and not is_shared
        for number, permutation in list(enumerate(expand(plain, length, seed)))[first:]:
            order = Order(plain, number, seed, draws_by_item and number > 0)
            orders.setdefault(order.shuffle or permutation, order)
    return list(orders.values())


def _plain(design: Design) -> tuple[str | int | tuple[int, ...], int]:
    """Return the design as `expand` takes it, and the number of its first order."""
    if not isinstance(design, dict):
        return design if isinstance(design, str | int) else tuple(design), 0
    # Sampled orders begin with the forward one, which is no shuffle.
    return (design["shuffle"] + 1, 1) if "shuffle" in design else (design["shared"], 0)


def size(design: Design, length: int) -> int:
    """How many orders a design has, without listing them."""
    design, first = _plain(design)
    if isinstance(design, int):
        return max(1, min(design, factorial(length)) - first)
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
        orders[_in_hash_order(length, f"{seed}:{next(draws)}")] = None
    return list(orders)


def _in_hash_order(length: int, seed: str) -> Permutation:
    return tuple(sorted(range(length), key=lambda position: hash_rank(seed, position)))


def _williams(length: int) -> list[Permutation]:
    zigzag = [(n + 1) // 2 if n % 2 else -(n // 2) % length for n in range(length)]
    # Renumber the entries so that the first row is the forward order.
    number = {symbol: slot for slot, symbol in enumerate(zigzag)}
    rows = [
        tuple(number[(symbol + shift) % length] for symbol in zigzag) for shift in range(length)
    ]
    return rows + [row[::-1] for row in rows] if length % 2 else rows

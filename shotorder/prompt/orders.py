"""The orders of any list: examples, options, documents, tools, grades or swapped columns."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, permutations
from math import factorial
from typing import Any, TypeVar

from shotorder.data.tables import Row
from shotorder.data.templates import compiled_column
from shotorder.errors import InputError, brief
from shotorder.hashing import hash_rank, sha256_text
from shotorder.study.designs import Design, Move
from shotorder.study.values import row_id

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
    # The column with the index of an entry that goes to the slot `number`.
    moved: str | None = None
    # Set where the entries are sorted by content: how many rotations of that order vote.
    votes: int | None = None

    @classmethod
    def of_vote(cls, number: int, votes: int) -> "Order":
        return cls("sorted", number, 0, votes=votes)

    @property
    def shuffle(self) -> str | None:
        """The seed of each item's own order, before the item's id."""
        return f"{self.seed}:{self.number}" if self.is_per_item else None

    @property
    def depends_on_item(self) -> bool:
        return bool(self.is_per_item or self.moved)

    def permutation(self, length: int, item: object = None, row: Row | None = None) -> Permutation:
        """A shorter list cycles through the fewer orders that it has."""
        if self.moved:
            return with_moved(length, moved_index(self.moved, row or {}, length), self.number)
        if self.shuffle:
            return shuffled(length, self.shuffle, item)
        orders = expand(self.design, length, self.seed)
        return orders[self.number % len(orders)]

    def positions(
        self,
        entries: Sequence[Any],
        item: object = None,
        row: Row | None = None,
        shown: Collection[str] = (),
    ) -> Permutation:
        """Return the permutation of these very entries, which a sorted order depends on.

        `shown` names the fields of an entry that the prompt reads.
        """
        if not self.votes:
            return self.permutation(len(entries), item, row)
        keys = [(content_hash(_fields_of(x, shown) or x), content_hash(x)) for x in entries]
        ranked = sorted(range(len(entries)), key=keys.__getitem__)
        start = self.rotation(len(entries))
        return (*ranked[start:], *ranked[:start])

    def rotation(self, length: int) -> int:
        """A vote's rotations are evenly spaced. A shorter list cycles through all of its own."""
        votes = min(self.votes or 1, length or 1)
        return self.number % votes * length // votes

    def arranged(
        self, entries: Sequence[Entry], item: object = None, row: Row | None = None
    ) -> list[Entry]:
        return [entries[position] for position in self.positions(entries, item, row)]

    def slots(self, length: int) -> list[int]:
        """Return the slot in which each entry of the forward order stands."""
        return list(map(self.permutation(length).index, range(length)))


def _fields_of(entry: Any, names: Collection[str]) -> dict[str, Any]:
    """A field that isn't shown, such as a retriever's score, can give away the order of arrival."""
    if isinstance(entry, dict):
        return {name: entry[name] for name in names if name in entry}
    if isinstance(entry, str | int | float | list | tuple):
        return {}
    values = {name: getattr(entry, name) for name in names if hasattr(entry, name)}
    return {name: value for name, value in values.items() if not callable(value)}


def content_hash(entry: Any) -> str:
    """A number sorts as its text does, and an object whatever the order of its keys."""
    is_nested = isinstance(entry, dict | list | tuple)
    return sha256_text(json.dumps(entry if is_nested else str(entry), sort_keys=True, default=str))


def moved_index(column: str, row: Row, length: int) -> int:
    """Read which entry a `move` moves. An empty list needs no index."""
    cell = compiled_column(column, "move").read(row) if length else 0
    if length and row_id(cell) not in range(length):
        raise InputError(
            f"`move` reads {brief(cell)} from {brief(column)}, but the list's indices run from 0 "
            f"to {length - 1}"
        )
    return int(row_id(cell))


def with_moved(length: int, index: int, slot: int) -> Permutation:
    others = [position for position in range(length) if position != index]
    return (*others[:slot], index, *others[slot:])[:length]


def shuffled(length: int, seed: str, item: object) -> Permutation:
    """Draw an item's own order. It isn't the forward order, unless there is no other."""
    forward = tuple(range(length))
    draws = (_in_hash_order(length, f"{seed}:{item}:{attempt}") for attempt in count())
    return next(order for order in draws if order != forward or length < 2)


def distinct_orders(
    designs: Sequence[Design], lengths: Collection[int], seed: int | str, is_per_item: bool
) -> list[Order]:
    """List the designs' orders for lists of these lengths. One that several have is listed once.

    `is_per_item` says whether each item has a list of its own.
    """
    orders: dict[object, Order] = {}
    for design in designs:
        if isinstance(design, Move):
            orders |= {to: Order("move", to - 1, seed, moved=design.move) for to in design.to}
            continue
        plain, first = _plain(design)
        # A list with one entry has the forward order alone.
        first *= max(lengths) > 1
        is_shared = isinstance(design, dict) and "shared" in design
        draws_by_item = is_per_item and isinstance(plain, int) and not is_shared
        for number in range(first, len(expand(plain, max(lengths), seed))):
            order = Order(plain, number, seed, draws_by_item and number > 0)
            orders.setdefault(order.shuffle or tuple(map(order.permutation, lengths)), order)
    return list(orders.values())


def _plain(
    design: str | int | list[int] | dict[str, int],
) -> tuple[str | int | tuple[int, ...], int]:
    """Return the design as `expand` takes it, and the number of its first order."""
    if not isinstance(design, dict):
        return design if isinstance(design, str | int) else tuple(design), 0
    # Sampled orders begin with the forward one, which is no shuffle.
    return (design["shuffle"] + 1, 1) if "shuffle" in design else (design["shared"], 0)


def size(design: Design, length: int) -> int:
    """How many orders a design has, without listing them."""
    if isinstance(design, Move):
        return len(design.to)
    plain, first = _plain(design)
    if isinstance(plain, int):
        return max(1, min(plain, factorial(length)) - first)
    if plain == "all":
        return factorial(length)
    if plain == "latin":
        return length * (2 if length % 2 else 1)
    if plain == "swap-middle":
        return 2
    return length if plain in ("move-last", "cyclic") else 1


@lru_cache(maxsize=4096)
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

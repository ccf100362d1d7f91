"""The audit's own order designs, and the names of their orders."""

import math
from collections.abc import Iterator
from itertools import count, permutations
from typing import Any

from shotorder.audit.examples import shuffled


def orders_of(design: Any, size: int, seed: int) -> Iterator[list[int]]:
    """The orders that one entry of `orders` gives for `size` examples, as positions from 0."""
    slots = list(range(size))
    if size < 2 or design == "forward":
        yield slots
    elif design == "reverse":
        yield slots[::-1]
    elif design == "all":
        yield from map(list, permutations(slots))
    elif design == "swap-middle":
        yield from (slots, slots[:1] + slots[1:-1][::-1] + slots[-1:])
    elif design == "move-last":
        for before in range(size - 1, -1, -1):
            yield sorted(slots, key=lambda n: before - 0.5 if n == size - 1 else n)
    elif design == "latin":
        first = [0]
        for step in range(1, size):
            first.append((first[-1] + (step if step % 2 else -step)) % size)
        place = {symbol: n for n, symbol in enumerate(first)}
        square = [[place[(symbol + row) % size] for symbol in first] for row in slots]
        yield from square + ([row[::-1] for row in square] if size % 2 else [])
    elif isinstance(design, list):
        yield [n - 1 for n in design if n <= size]
    else:
        yield slots
        seen, draws, wanted = {tuple(slots)}, count(), min(design, math.factorial(size))
        while len(seen) < wanted:
            order = shuffled(slots, f"{seed}:{next(draws)}")
            if tuple(order) not in seen:
                seen.add(tuple(order))
                yield order


def order_name(design: Any, position: int, number: int, order: list[int]) -> str:
    """The name of order `number` of the design at `position` in `orders`, both from 0."""
    if order == sorted(order):
        return "forward"
    if order == sorted(order, reverse=True):
        return "reverse"
    if isinstance(design, list):
        return f"list-{position + 1}"
    if isinstance(design, int):
        return f"random-{number + 1}"
    return design if design == "swap-middle" else f"{design}-{number + 1}"

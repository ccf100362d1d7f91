"""The orders in which a row's options are shown. The first is always the data's own."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count, permutations

from shotorder.hashing import hash_rank

# For each place, the position in the data of the option that stands there.
Shown = tuple[int, ...]


@dataclass(frozen=True)
class OptionOrder:
    """The order `number` of a design, for a row with any number of options."""

    design: str | int
    number: int
    seed: int

    def shown(self, options: int) -> Shown:
        """A row with fewer options goes round the fewer orders that it has."""
        orders = _orders(self.design, options, self.seed)
        return orders[self.number % len(orders)]

    def places(self, options: int) -> list[int]:
        """Where each of the data's options stands."""
        return list(map(self.shown(options).index, range(options)))


def count_orders(design: str | int, options: int) -> int:
    if design == "cyclic":
        return options
    if design == "reverse":
        return 2
    return math.factorial(options) if design == "all" else min(int(design), math.factorial(options))


@lru_cache(maxsize=64)
def _orders(design: str | int, options: int, seed: int) -> list[Shown]:
    given = tuple(range(options))
    if design == "cyclic":
        return [given[shift:] + given[:shift] for shift in given]
    if design == "reverse":
        return [given, given[::-1]]
    if design == "all":
        return list(permutations(given))
    found, draws = {given: None}, count()
    while len(found) < count_orders(design, options):
        found[tuple(sorted(given, key=partial(hash_rank, f"{seed}:options:{next(draws)}")))] = None
    return list(found)

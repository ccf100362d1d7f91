"""The audit's own orders of a row's options."""

from functools import lru_cache
from itertools import islice, permutations
from math import factorial

from shotorder import limits
from shotorder.audit.examples import shuffled


@lru_cache(maxsize=64)
def option_orders(design: str | int, size: int, seed: int) -> list[list[int]]:
    """Each lists the data's positions as they are shown."""
    given = list(range(size))
    if design == "cyclic":
        return [[(place + shift) % size for place in given] for shift in given]
    if design == "reverse":
        return [given, list(reversed(given))]
    if design == "all":
        return list(map(list, islice(permutations(given), limits.CONDITIONS + 1)))
    orders, seen, attempt = [given], {tuple(given)}, 0
    while len(orders) < min(int(design), factorial(size), limits.CONDITIONS + 1):
        order = shuffled(given, f"{seed}:options:{attempt}")
        attempt += 1
        if tuple(order) not in seen:
            seen.add(tuple(order))
            orders.append(order)
    return orders

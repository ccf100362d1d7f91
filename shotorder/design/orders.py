"""Order designs. A permutation gives, for each slot, a position in the forward order."""

from collections.abc import Sequence
from itertools import count, permutations
from math import factorial

from shotorder.errors import InputError
from shotorder.hashing import hash_rank

Design = str | int | list[int]
Permutation = tuple[int, ...]


def size(design: Design, shots: int) -> int:
    """How many orders a design has, without listing them."""
    if isinstance(design, int):
        return min(design, factorial(shots))
    if design == "all":
        return factorial(shots)
    if design == "latin":
        return shots * (2 if shots % 2 else 1)
    if design == "swap-middle":
        return 2
    return shots if design == "move-last" else 1


def check_fit(designs: Sequence[Design], shots: int) -> None:
    """Designs must fit the largest shot count. Smaller counts take what exists of them."""
    for design in designs:
        if isinstance(design, list) and len(design) != shots:
            raise InputError(f"orders: {design} has {len(design)} slots, but sets have {shots}")
        if isinstance(design, int) and design > factorial(shots):
            raise InputError(
                f"orders asks for {design:,}, but {shots} examples have only "
                f"{factorial(shots):,} orders; use orders: all"
            )
        if design == "swap-middle" and shots < 4:
            raise InputError("orders: swap-middle keeps both ends, so it needs 4 or more shots")


def expand(design: Design, shots: int, seed: int) -> list[Permutation]:
    forward = tuple(range(shots))
    if shots < 2 or design == "forward":
        return [forward]
    if isinstance(design, list):
        return [tuple(slot - 1 for slot in design if slot <= shots)]
    if isinstance(design, int):
        return _sampled(size(design, shots), shots, seed)
    if design == "reverse":
        return [forward[::-1]]
    if design == "all":
        return list(permutations(forward))
    if design == "swap-middle":
        return [forward, (0, *forward[-2:0:-1], shots - 1)]
    if design == "move-last":
        return [(*forward[:slot], shots - 1, *forward[slot:-1]) for slot in reversed(forward)]
    return _williams(shots)


def _sampled(number: int, shots: int, seed: int) -> list[Permutation]:
    found = {tuple(range(shots)): None}
    draws = count()
    while len(found) < number:
        draw = f"{seed}:{next(draws)}"
        ranks = [hash_rank(draw, position) for position in range(shots)]
        found[tuple(sorted(range(shots), key=ranks.__getitem__))] = None
    return list(found)


def _williams(shots: int) -> list[Permutation]:
    zigzag = [(n + 1) // 2 if n % 2 else -(n // 2) % shots for n in range(shots)]
    # Renumber the examples so that the first row is the forward order.
    number = {symbol: slot for slot, symbol in enumerate(zigzag)}
    rows = [tuple(number[(symbol + shift) % shots] for symbol in zigzag) for shift in range(shots)]
    return rows + [row[::-1] for row in rows] if shots % 2 else rows


def named_orders(designs: Sequence[Design], shots: int, seed: int) -> dict[str, tuple[int, int]]:
    """Each distinct order's name, with its design's place in the list and its place in that."""
    forward = tuple(range(shots))
    plain = {forward[::-1]: "reverse", forward: "forward"}
    named: dict[str, tuple[int, int]] = {}
    seen = set()
    for which, design in enumerate(designs):
        for place, order in enumerate(expand(design, shots, seed)):
            if isinstance(design, list):
                name = f"list-{which + 1}"
            elif design == "swap-middle":
                name = design
            else:
                name = f"{'random' if isinstance(design, int) else design}-{place + 1}"
            if order not in seen:
                seen.add(order)
                named[plain.get(order, name)] = which, place
    return named

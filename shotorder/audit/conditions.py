"""The audit's own orders, conditions and contrasts."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import count, islice, permutations
from typing import Any

from shotorder import limits
from shotorder.audit.examples import Sets, shuffled
from shotorder.store.formats import Condition
from shotorder.study.schema import RowId, StudyConfig


def _orders(design: Any, size: int, seed: int) -> Iterator[list[int]]:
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


def _name(design: Any, position: int, number: int, order: list[int]) -> str:
    if order == sorted(order):
        return "forward"
    if order == sorted(order, reverse=True):
        return "reverse"
    if isinstance(design, list):
        return f"list-{position + 1}"
    if isinstance(design, int):
        return f"random-{number + 1}"
    return design if design == "swap-middle" else f"{design}-{number + 1}"


def derive_conditions(
    study: StudyConfig, sets: Sets, own: dict[RowId, list[RowId]] | None
) -> list[Condition]:
    @cache
    def orders(position: int, size: int) -> list[list[int]]:
        listed = _orders(study.orders[position], size, study.examples.seed)
        return list(islice(listed, limits.CONDITIONS + 1))

    def permuted(rows: list[RowId], position: int, number: int) -> list[RowId]:
        options = orders(position, len(rows))
        return [rows[n] for n in options[number % len(options)]]

    placements: list[Any] = (
        list(study.placements or ["user-start"]) if study.prompt.chat else [None]
    )
    found = [Condition(name="zero", shots=0)] if study.zero_shot else []
    names = [name for name, _ in sets]
    for name, members in sets:
        size = max(map(len, own.values())) if own else len(members)
        distinct: dict[tuple[int, ...], tuple[int, int]] = {}
        for position in range(len(study.orders) if size else 0):
            for number, order in enumerate(orders(position, size)):
                distinct.setdefault(tuple(order), (position, number))
        if len(found) + len(distinct) * len(placements) > limits.CONDITIONS:
            raise ValueError(f"they give over {limits.CONDITIONS:,} conditions")
        stem = f"{name}_{size}shot" if names.count(name) > 1 else name
        for placement in placements:
            for permutation, (position, number) in distinct.items():
                label = _name(study.orders[position], position, number, list(permutation))
                by_item = {
                    str(item): permuted(x, position, number) for item, x in (own or {}).items()
                }
                found.append(
                    Condition(
                        name=f"{stem}_{label}" + (f"_{placement}" if len(placements) > 1 else ""),
                        set=name,
                        shots=size,
                        order=label,
                        permutation=[n + 1 for n in permutation],
                        **({"placement": placement} if placement else {}),
                        group=stem + (f"_{placement}" if len(placements) > 1 else ""),
                        examples=permuted(members, position, number),
                        item_examples=by_item or None,
                    )
                )
    return found


def derive_contrasts(conditions: list[Condition]) -> list[tuple[str, str]]:
    factors = ["order", "set", "placement", "shots"]
    few_shot = [each for each in conditions if each.group]
    pairs = [(conditions[0].name, each.name) for each in few_shot if not conditions[0].group]
    for varied in factors:
        groups: dict[tuple[Any, ...], list[Condition]] = {}
        for each in few_shot:
            if varied != "shots" or each.order in ("forward", "reverse"):
                key = tuple(each.levels.get(factor) for factor in factors if factor != varied)
                groups.setdefault(key, []).append(each)
        for group in groups.values():
            baseline, *others = sorted(group, key=lambda each: each.order != "forward")
            pairs += [(baseline.name, other.name) for other in others]
    return pairs

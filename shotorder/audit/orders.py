"""What must hold of the orders of any list, and of the conditions that a contrast compares."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from shotorder.audit.log import AuditLog
from shotorder.audit.prompts import Prompts
from shotorder.store.folder import PLAN
from shotorder.store.formats import Condition, Level, Plan
from shotorder.store.layout import OPTION_ORDER, Layout
from shotorder.study.designs import Design, Move

Permutation = tuple[int, ...]
_EXAMPLE_FACTORS = {"set", "shots", "order"}
_FORWARD, _REVERSE = ("forward", "as-given", "unswapped"), ("reverse", "reversed", "swapped")


def check_orders(prompts: Prompts, designs: Mapping[str, Sequence[Design]], log: AuditLog) -> None:
    """`designs` has those of each list, by its factor's name."""
    plan = prompts.plan
    # By list and part, and then by the list's longest length, each level's order at every length.
    lists: dict[tuple[str, object], dict[int, dict[Level, list[Permutation]]]] = defaultdict(dict)
    for condition in plan.conditions:
        location = f"{PLAN}, condition {condition.name}"
        for problem in _problems(condition, prompts.layout(condition)):
            log.add(location, problem)
        for name, permutations in _orders_of(condition).items():
            by_length = lists[name, (condition.judge, condition.criterion)]
            levels = by_length.setdefault(max(map(len, permutations)), {})
            if levels.setdefault(condition.levels[name], permutations) != permutations:
                log.add(location, f"its level of {name} is another order elsewhere")
    # A confirmation has only some of the conditions.
    if plan.confirmation:
        return
    for (name, _), by_length in lists.items():
        levels = by_length[max(by_length)]
        if len(set(map(tuple, levels.values()))) < len(levels):
            log.add(PLAN, f"two levels of {name} are the same order")
        orders = {max(permutations, key=len) for permutations in levels.values()}
        shuffles = {(condition.shuffles or {}).get(name) for condition in plan.conditions} - {None}
        for design in (design for design in designs[name] if not isinstance(design, Move)):
            if not _holds(design, orders, len(shuffles), is_alone=len(designs[name]) == 1):
                log.add(PLAN, f"the orders of {name} aren't those of the design {design}")
    for name, of_list in designs.items():
        due = {(x.move, position) for x in of_list if isinstance(x, Move) for position in x.to}
        moves = [(condition.moves or {}).get(name) for condition in plan.conditions]
        if due != {(move.column, move.position) for move in moves if move}:
            log.add(PLAN, f"the moves of {name} aren't those of its design")
    _check_contrasts(plan, prompts.conditions, log)


def _orders_of(condition: Condition) -> dict[str, list[Permutation]]:
    """Return each list's order at each of its lengths."""
    orders = {name: list(map(tuple, x.values())) for name, x in (condition.orders or {}).items()}
    if condition.shots and "order" not in _rules_of(condition):
        orders["order"] = [tuple(position - 1 for position in condition.permutation)]
    return orders


def _rules_of(condition: Condition) -> dict[str, object]:
    """Return the rule of each list whose order depends on the item."""
    return {**(condition.shuffles or {}), **(condition.moves or {}), **(condition.sorts or {})}


def _problems(condition: Condition, layout: Layout) -> Iterator[str]:
    specs = {spec.name: spec for spec in layout.lists}
    for name in _rules_of(condition).keys() - specs.keys() - {"order"}:
        yield f"its layout doesn't follow its {name}"
    for name, move in (condition.moves or {}).items():
        if condition.levels[name] != f"at-{move.position}":
            yield f"its {name} doesn't move the entry to the position that it names"
    for name, permutations in _orders_of(condition).items():
        level, forward = (
            condition.levels[name],
            [tuple(range(len(permutation))) for permutation in permutations],
        )
        if [tuple(sorted(order)) for order in permutations] != forward:
            yield f"its {name} is no permutation"
        elif level in _FORWARD and permutations != forward:
            yield f"its {name} isn't the forward order"
        elif level in _REVERSE and max(permutations, key=len) != max(forward, key=len)[::-1]:
            yield f"its {name} isn't the reverse order"
        elif name != "order" and (name in specs) != (permutations != forward):
            yield f"its layout doesn't follow its {name}"
    slots = {}
    for count, shown in (condition.orders or {}).get(OPTION_ORDER, {}).items():
        slots[count] = sorted(range(len(shown)), key=shown.__getitem__)
        for mirror in filter(None, (spec.mirror for spec in specs.values())):
            slots[count] = [slots[count][answer] for answer in mirror]
    if slots != (condition.places or {}):
        yield "its `places` aren't where its options stand"


def _holds(design: Design, orders: set[Permutation], shuffles: int, is_alone: bool) -> bool:
    """Whether the orders have the property that the design is chosen for.

    `shuffles` counts the further levels, at which each item draws its own order.
    """
    length = len(next(iter(orders)))
    forward = tuple(range(length))
    if length < 2 or design == "forward":
        return forward in orders
    if isinstance(design, dict) and "shuffle" in design:
        return len(orders - {forward}) + shuffles >= min(
            design["shuffle"], math.factorial(length) - 1
        )
    if isinstance(design, dict):
        return len(orders) >= min(design["shared"], math.factorial(length))
    if isinstance(design, int):
        return len(orders) + shuffles >= min(design, math.factorial(length))
    if isinstance(design, list):
        return tuple(position - 1 for position in design) in orders
    if design == "latin":
        slots = Counter(pair for order in orders for pair in enumerate(order))
        neighbours = Counter(pair for order in orders for pair in pairwise(order))
        is_even = len(set(slots.values())) == len(set(neighbours.values())) == 1
        is_whole = len(slots) == length**2 and len(neighbours) == length * (length - 1)
        return is_whole and (is_even or not is_alone)
    if design == "move-last":
        others = [
            order for order in orders if [n for n in order if n != length - 1] == list(forward[:-1])
        ]
        return len(others) == length
    if design == "cyclic":
        return (
            sum(all((b - a) % length == 1 for a, b in pairwise(order)) for order in orders)
            == length
        )
    if design == "all":
        return len(orders) == math.factorial(length)
    middle_reversed = (0, *reversed(forward[1:-1]), length - 1)
    return (middle_reversed if design == "swap-middle" else forward[::-1]) in orders


def _check_contrasts(plan: Plan, conditions: Mapping[str, Condition], log: AuditLog) -> None:
    """Two conditions differ in one factor, and only where that factor acts."""
    for first, second in plan.contrasts:
        a, b = conditions[first], conditions[second]
        differing = {name for name in plan.factors if a.levels.get(name) != b.levels.get(name)}
        if b.shots and not a.shots:
            differing = differing - _EXAMPLE_FACTORS - {"placement"} | {"shots"}
        orders = [{k: x for k, x in (y.orders or {}).items() if k not in differing} for y in (a, b)]
        is_alike = (a.judge, a.criterion, orders[0]) == (b.judge, b.criterion, orders[1])
        rules = _rules_of(a), _rules_of(b)
        kept = {*rules[0], *rules[1]} - differing - (set() if a.shots else {"order"})
        is_alike &= all(rules[0].get(name) == rules[1].get(name) for name in kept)
        if not differing & _EXAMPLE_FACTORS:
            is_alike &= (a.examples, a.item_examples) == (b.examples, b.item_examples)
        elif a.shots:
            is_alike &= a.layout == b.layout
        if len(differing) != 1 or not is_alike:
            log.add(
                f"{PLAN}, contrast {first} to {second}", "they don't differ in one factor alone"
            )

"""Cross example sets with orders and placements, and list the contrasts between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache

from shotorder import limits
from shotorder.design import orders
from shotorder.errors import InputError
from shotorder.store.formats import Condition
from shotorder.study.schema import Placement, RowId, StudyConfig


@dataclass(frozen=True)
class ExampleSet:
    name: str
    members: Sequence[RowId] = ()
    by_item: Mapping[RowId, Sequence[RowId]] = field(default_factory=dict)

    @property
    def shots(self) -> int:
        return max(map(len, self.by_item.values())) if self.by_item else len(self.members)


def placements(study: StudyConfig) -> list[Placement | None]:
    if not study.prompt.chat:
        return [None]
    return list(study.placements or ["user-start"])


def refuse_oversize(study: StudyConfig, shot_counts: Sequence[int], items: int) -> None:
    """`shot_counts` has an entry for each set. Nothing is listed here, so refusal is quick."""
    conditions, ids = int(study.zero_shot), 0
    parts = len(study.judge.panel) * max(1, len(study.judge.criteria)) if study.judge else 1
    repeats = study.generation.repeats if study.generation else 1
    for shots in set(shot_counts) - {0}:
        each = sum(orders.size(design, shots) for design in study.orders) * len(placements(study))
        conditions += each * shot_counts.count(shots)
        ids += each * shot_counts.count(shots) * shots * (items if study.examples.per_item else 1)
    for size, what, limit in (
        (parts * conditions, "conditions", limits.CONDITIONS),
        (parts * conditions * items * repeats, "records", limits.RECORDS),
        (parts * ids, "example ids", limits.EXAMPLE_IDS),
    ):
        if size > limit:
            stated = f"{size:,}" if size < 10**18 else f"{Decimal(size):.1e}"
            raise InputError(
                f"This plan would have {stated} {what}, and the limit is {limit:,}.\n"
                "Sample the orders (orders: 100), use orders: latin, or take fewer sets or items."
            )


def cross(study: StudyConfig, sets: Sequence[ExampleSet]) -> list[Condition]:
    seed, where = study.examples.seed, placements(study)
    expand = cache(lambda which, shots: orders.expand(study.orders[which], shots, seed))
    named = cache(lambda shots: orders.named_orders(study.orders, shots, seed))

    def arrange(members: Sequence[RowId], which: int, place: int) -> list[RowId]:
        # An item with a shorter list goes round the fewer orders that the design has for it.
        options = expand(which, len(members))
        return [members[position] for position in options[place % len(options)]]

    sets = [each for each in sets if each.shots]
    if sets:
        orders.check_fit(study.orders, max(each.shots for each in sets))
    has_sizes = len({each.name for each in sets}) < len(sets)
    conditions = [Condition(name="zero", shots=0)] if study.zero_shot else []
    for each in sets:
        for placement in where:
            for order, (which, place) in named(each.shots).items():
                parts = [each.name, f"{each.shots}shot" if has_sizes else None, order]
                by_item = {
                    str(item): arrange(own, which, place) for item, own in each.by_item.items()
                }
                conditions.append(
                    Condition(
                        name="_".join(filter(None, [*parts, placement if where[1:] else None])),
                        set=each.name,
                        shots=each.shots,
                        order=order,
                        permutation=[n + 1 for n in expand(which, each.shots)[place]],
                        **({"placement": placement} if placement else {}),
                        group="_".join(
                            filter(None, [*parts[:2], placement if where[1:] else None])
                        ),
                        examples=arrange(each.members, which, place),
                        item_examples=by_item or None,
                    )
                )
    if not conditions:
        raise InputError("The study has no examples and zero_shot is false: nothing to score")
    return conditions


def contrasts(conditions: Sequence[Condition]) -> list[tuple[str, str]]:
    """Pairs that differ in one factor, each against that factor's first level."""
    shown = [each for each in conditions if each.group is not None]
    zero = [each.name for each in conditions if each.group is None]
    pairs = [(name, each.name) for name in zero for each in shown]
    held_fixed: list[Callable[[Condition], object]] = [
        lambda each: (each.set, each.shots, each.levels.get("placement")),
        lambda each: (each.shots, each.order, each.levels.get("placement")),
        lambda each: (each.set, each.shots, each.order),
        # Other order names mean different things at different shot counts.
        lambda each: (
            each.set,
            each.order,
            each.levels.get("placement"),
            each.order in ("forward", "reverse") or each.shots,
        ),
    ]
    for key in held_fixed:
        groups: dict[object, list[Condition]] = {}
        for each in shown:
            groups.setdefault(key(each), []).append(each)
        for group in groups.values():
            first = next((each for each in group if each.order == "forward"), group[0])
            pairs += [(first.name, each.name) for each in group if each is not first]
    return pairs

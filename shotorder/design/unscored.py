"""Refuse, while planning, the items that a search or a confirmation would refuse later.

To build every item in every condition would take as long as planning the whole grid. But the set,
the orders and the instruction add about as many tokens to one item as to another. So every item is
built once for each way of asking it, and in other conditions only if it is near the limit.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from shotorder.design.cases import Case, CaseBuilder
from shotorder.design.freezing import refuse_overlong
from shotorder.store.formats import Condition
from shotorder.study.values import RowId

# How far other neighbours can move the count of tokens where two texts meet.
_TOKENS_PER_JOIN = 8


def refuse_unaskable(
    builders: Sequence[CaseBuilder], items: Sequence[RowId], tokens: Mapping[str, int]
) -> None:
    """`tokens` has each condition's context length, all measured on the same items."""
    for builder, case in _longest_cases(builders, items, tokens):
        refuse_overlong(case, builder.encoder)


def overlong_items(
    builders: Sequence[CaseBuilder], items: Sequence[RowId], tokens: Mapping[str, int]
) -> set[RowId]:
    """Those that are too long in any condition. An item with another fault is refused."""
    cases = _longest_cases(builders, items, tokens)
    return {case.item.id for builder, case in cases if not builder.encoder.fits(case.request)}


def _longest_cases(
    builders: Sequence[CaseBuilder], items: Sequence[RowId], tokens: Mapping[str, int]
) -> Iterator[tuple[CaseBuilder, Case]]:
    """For each item, the cases that could be too long, up to the first that is."""
    by_kind = defaultdict(list)
    for builder in sorted(builders, key=lambda builder: -tokens[builder.condition.name]):
        by_kind[_kind(builder.condition)].append(builder)
    for longest, *others in by_kind.values():
        encoder, most = longest.encoder, tokens[longest.condition.name]
        limit, drawn = encoder.tokenization.max_tokens, longest.draw
        for item_id in items:
            item = drawn.items.get(item_id) or drawn.reserved[item_id]
            yield longest, (case := longest.case(item))
            room = limit - encoder.reply_tokens - case.request.length
            if not limit or room < 0:
                continue
            margin, seen = _margin(case), {_neighbours(longest.condition, item_id)}
            for builder in others:
                if room + most - tokens[builder.condition.name] > margin:
                    break
                if (neighbours := _neighbours(builder.condition, item_id)) in seen:
                    continue
                seen.add(neighbours)
                yield builder, (case := builder.case(item))
                if not encoder.fits(case.request):
                    break


def _kind(condition: Condition) -> Hashable:
    """Conditions of one kind ask an item with the same texts, though in other orders."""
    additive = {"order", "instruction", "option_order"}
    if condition.item_examples is None:
        additive |= {"set", "shots"}
    levels = frozenset(level for level in condition.levels.items() if level[0] not in additive)
    return condition.judge, condition.criterion, bool(condition.shots), levels


def _neighbours(condition: Condition, item: RowId) -> Hashable:
    """All that can make a condition's extra tokens differ from one item to another."""
    examples = condition.examples_of(item)
    if condition.item_examples is None:
        examples = examples[:1] + examples[-1:]
    return tuple(examples), *map(condition.levels.get, ("instruction", "option_order"))


def _margin(case: Case) -> int:
    joins = 2
    if case.condition.item_examples is not None:
        joins += len(case.examples)
    if "option_order" in case.condition.levels:
        joins += len(case.item.choices)
    return _TOKENS_PER_JOIN * joins

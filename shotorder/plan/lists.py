"""Read each item's lists, and refuse those whose order can't be studied."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

from shotorder import limits
from shotorder.data.dataset import Dataset
from shotorder.data.lists import entries_of
from shotorder.data.messages import text_of
from shotorder.data.rows import Item
from shotorder.data.tools import as_tools, names_of
from shotorder.errors import InputError, brief
from shotorder.plan.draw import Draw
from shotorder.plan.experiment import CaseBuilder
from shotorder.plan.factors import ListFactor, NamedListFactor, OptionOrderFactor
from shotorder.plan.relevance import ranking_gains, tool_gains
from shotorder.prompt.orders import Order, moved_index
from shotorder.prompt.prompt import Prompt
from shotorder.prompt.render import Renderer
from shotorder.prompt.style import MovedList, PromptStyle
from shotorder.store.formats import ItemLists
from shotorder.store.layout import OPTION_ORDER
from shotorder.study.values import RowId, row_id

_MOST_COMPARED = 200


@contextmanager
def _about(name: str, item: Item) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The list {brief(name)} of item {brief(item.id)}: {error}") from None


def _entries(dataset: Dataset, name: str, renderer: Renderer, item: Item) -> list[Any]:
    prompt = dataset.study.prompt
    with _about(name, item):
        if source := prompt.in_prompt(name):
            entries = renderer.entries(renderer.render_item(item.row), source)
        else:
            entries = entries_of(item.row, str(prompt.column_of(name)))
        if len(entries) > limits.LIST_ENTRIES:
            raise InputError(
                f"it has {len(entries):,} entries, over the limit of {limits.LIST_ENTRIES:,}"
            )
    return entries


def with_lists(drawn: Draw, dataset: Dataset, style: PromptStyle) -> Draw:
    """Add what the factors and the metric need to know of the items' lists."""
    study, items = dataset.study, [*drawn.items.values(), *drawn.reserved.values()]
    renderer, lengths, shared = Renderer(style), {}, set()
    for factor, name in study.varied_lists.items():
        first, by_item = _entries(dataset, name, renderer, items[0]), {}
        shared.add(factor)
        for item in items:
            entries = _entries(dataset, name, renderer, item)
            by_item[item.id] = len(entries)
            if entries != first:
                _refuse_conversation(dataset, name, items[0], item)
                shared.discard(factor)
        lengths[factor] = by_item
    profile = replace(drawn.profile, lengths=lengths, shared_lists=frozenset(shared))
    drawn = replace(drawn, profile=profile)
    if not study.answered_list:
        return drawn
    lists = (_entries(dataset, study.answered_list, renderer, item) for item in items)
    marked = {item.id: item for item in _with_gains(dataset, items, lists)}
    scored, reserved = ({x: marked[x] for x in ids} for ids in (drawn.items, drawn.reserved))
    return replace(drawn, items=scored, reserved=reserved)


def _refuse_conversation(dataset: Dataset, name: str, first: Item, other: Item) -> None:
    source = dataset.study.prompt.in_prompt(name)
    if source and source.turns:
        raise InputError(
            f"prompt.lists.{name}: the items {brief(first.id)} and {brief(other.id)} differ in "
            f"their first {source.turns} exchanges. Only examples that all items share can move, "
            "and a conversation never does."
        )


def _with_gains(dataset: Dataset, items: list[Item], lists: Iterable[list[Any]]) -> Iterator[Item]:
    if dataset.study.asks_for_ranking:
        for item, gains in zip(items, ranking_gains(dataset, items, list(lists)), strict=True):
            yield replace(item, gains=gains)
        return
    for item, entries in zip(items, lists, strict=True):
        with _about("tools", item):
            tools = entries if dataset.study.prompt.logged else as_tools(entries)
            gains = tool_gains(item.accepted, tools)
            marked = replace(item, entries=tuple(names_of(tools)), gains=gains)
        yield marked


def refuse_unfit_lists(drawn: Draw, dataset: Dataset) -> None:
    """Refuse, before conditions are crossed, the lists that their designs or labels don't fit."""
    study, profile = dataset.study, drawn.profile
    _refuse_unfit_designs(OptionOrderFactor(study, profile), "vary.option_order")
    for factor, name in study.varied_lists.items():
        longest, key = max(profile.lengths[factor].values()), f"vary.order.{name}"
        if longest < 2:
            source = study.prompt.in_prompt(name)
            what = "matches of its regex" if source and source.regex else "entries"
            raise InputError(f"{key}: no item has two or more {what}, so there is no other order")
        if dataset.choices and study.prompt.column_of(name) in dataset.choices.fields:
            raise InputError(
                f"{key}: that column holds the choices, whose answers must move with them.\n"
                "List them with prompt.options, and give their orders as vary.option_order."
            )
        sources = " ".join(template.source for template in dataset.templates)
        paired = re.search(rf"\b(?!{re.escape(name)}\b)(\w+) *\[ *loop\.index0", sources)
        if paired and paired[1] in dataset.template_fields:
            raise InputError(
                f"{key}: the template takes {brief(paired[1])} by position, so its entries "
                "wouldn't move along.\nJoin the two columns into one list of objects."
            )
        _refuse_unfit_designs(NamedListFactor(study, profile, factor), key)
        _refuse_position_labels(dataset, drawn, factor)


def _refuse_unfit_designs(factor: ListFactor, key: str) -> None:
    factor.refuse_unfit(key, max(factor.lengths(0)))
    if len(factor.orders(0)) == 1:
        raise InputError(f"{key} gives one order only; add another, such as reverse")


def _refuse_position_labels(dataset: Dataset, drawn: Draw, factor: str) -> None:
    """A label that is an entry's number would be wrong in every other order."""
    study, lengths = dataset.study, drawn.profile.lengths[factor]
    sources = " ".join(template.source for template in dataset.templates)
    if study.asks_for_ranking and "loop.index0" in sources:
        raise InputError("A ranking counts positions from 1, so number them with loop.index")
    if (
        not may_be_numbered(dataset, factor)
        or study.answered_list
        or study.data.label_kind
        or study.judge
    ):
        return
    labelled = [item for item in drawn.items.values() if item.accepted]
    if labelled and all(_is_number_up_to(x.accepted[0], lengths[x.id]) for x in labelled):
        raise InputError(
            f"The labels could be positions in {brief(study.varied_lists[factor])}, which another "
            "order changes.\nIf they are, set generation.match: ranking, or list the entries with "
            "prompt.options. If not, set data.label_kind: text."
        )


def may_be_numbered(dataset: Dataset, factor: str) -> bool:
    """Whether the prompt may give the list's entries numbers that stay in place."""
    source = dataset.study.prompt.in_prompt(dataset.study.varied_lists[factor])
    is_counted = any("loop.index" in template.source for template in dataset.templates)
    return is_counted or bool(source and source.regex)


def _is_number_up_to(label: str, most: int) -> bool:
    return row_id(re.sub(r"^\D{0,10}|[\])]$", "", label)) in range(most + 1)


def refuse_unshown_lists(builders: Sequence[CaseBuilder], dataset: Dataset) -> None:
    """Every way of asking must show each varied list, with all its entries."""
    by_prompt = {
        (id(x.draw), replace(x.style, lists=()), bool(x.condition.shots)): x for x in builders
    }
    for builder in by_prompt.values():
        style, drawn = replace(builder.style, lists=()), builder.draw
        for factor, name in dataset.study.varied_lists.items():
            spec = NamedListFactor(dataset.study, drawn.profile, factor).spec()
            reverse = replace(style, lists=(MovedList(spec, Order("reverse", 0, 0)),))
            items, location = drawn.items.values(), f"The prompt of {builder.condition.name}"
            if all(Renderer(style).render(x.row) == Renderer(reverse).render(x.row) for x in items):
                raise InputError(
                    f"{location} is the same in every order of {brief(name)}.\nShow that list, "
                    f"with {{% for entry in {name} %}} in prompt.template, or with "
                    f"{{{{{name} | join('\\n')}}}} in prompt.messages."
                )
            for item in islice(items, _MOST_COMPARED):
                if len({_characters(Renderer(x).render(item.row)) for x in (style, reverse)}) > 1:
                    raise InputError(
                        f"{location} shows other text for item {brief(item.id)} when {brief(name)} "
                        "is in another order.\nShow every entry once. To show fewer, cut the list "
                        "in the data."
                    )
            for item in items if spec.in_prompt and len(by_prompt) > 1 else ():
                examples = builder.renderer(item.id).examples
                if (
                    len(_entries(dataset, name, Renderer(style, examples), item))
                    != drawn.profile.lengths[factor][item.id]
                ):
                    raise InputError(
                        f"{location} has another number of matches for {brief(name)} than the "
                        "first prompt has. Give every level the same list."
                    )


def _characters(prompt: Prompt) -> str:
    """Return what no reordering can change: the prompt's characters, apart from white space."""
    return "".join(sorted("".join([prompt.text, *map(text_of, prompt.messages or [])]))).strip()


def stored_lists(
    builders: Sequence[CaseBuilder], items: Sequence[RowId]
) -> dict[str, ItemLists] | None:
    drawn, study = builders[0].draw, builders[0].draw.labelling.rows.dataset.study
    lengths = {factor: dict(by_item) for factor, by_item in drawn.profile.lengths.items()}
    moves = {name: x for builder in builders for name, x in (builder.condition.moves or {}).items()}
    if OPTION_ORDER in moves:
        lengths[OPTION_ORDER] = {item: len(drawn.items[item].choices) for item in items}
    lists = {}
    for factor, by_item in lengths.items():
        lists[factor] = stored = ItemLists(lengths=[by_item[item] for item in items])
        if move := moves.get(factor):
            stored.moved = [moved_index(move.column, drawn.items[x].row, by_item[x]) for x in items]
        if study.answered_list and study.varied_lists.get(factor) == study.answered_list:
            stored.gains = [list(drawn.items[item].gains) for item in items]
    return lists or None

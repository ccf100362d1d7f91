"""Read which of a list's entries a label calls right."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from shotorder.data.dataset import Dataset
from shotorder.data.labels import label_text
from shotorder.data.lists import parse_list
from shotorder.data.rows import Item
from shotorder.data.tools import Tool, names_of
from shotorder.errors import InputError, brief, suggest
from shotorder.score.entries import NO_CALL, wanted_calls
from shotorder.study.values import as_list, row_id

_SINGLE_VALUES = ("string", "integer", "number", "float", "boolean")
Gains = tuple[float, ...]
# From a name in a label and the list's entries to an index, or None if it names no entry.
Way = Callable[[str, Sequence[Any]], int | None]


def tool_gains(labels: Sequence[str], tools: list[Tool]) -> Gains:
    wanted, names = list(wanted_calls(labels)), names_of(tools)
    for name, arguments in wanted:
        if name in names:
            _refuse_alternatives(arguments, tools[names.index(name)])
        elif name.casefold() != NO_CALL:
            hint = suggest(name, [*names, NO_CALL])
            raise InputError(f"the label {brief(name)} names no tool. {hint}")
    return tuple(float(name in dict(wanted)) for name in names)


def _refuse_alternatives(arguments: dict[str, Any], tool: Tool) -> None:
    """Some data sets list each argument's accepted values, and no right call equals that list."""
    for name, value in arguments.items():
        with suppress(LookupError, TypeError):
            kind = tool.get("function", tool)["parameters"]["properties"][name]["type"]
            if isinstance(value, list) and kind in _SINGLE_VALUES:
                raise InputError(
                    f"the label gives the list {brief(value)} for {brief(name)}, whose type is "
                    f"{kind}.\nGive one value for each argument, or only the tool's name."
                )


def _by_text(name: str, entries: Sequence[Any]) -> int | None:
    """An entry that is an object goes by its `id`, its `title` or its `text`."""
    for index, entry in enumerate(entries):
        texts = map(entry.get, ("id", "title", "text")) if isinstance(entry, dict) else [entry]
        if name in map(label_text, texts):
            return index
    return None


def _counted_from(first: int) -> Way:
    def index(name: str, entries: Sequence[Any]) -> int | None:
        number = row_id(name)
        return int(number) - first if number in range(first, len(entries) + first) else None

    return index


_WAYS: dict[str, Way] = {"text": _by_text, "from-0": _counted_from(0), "from-1": _counted_from(1)}


def _grades(dataset: Dataset, item: Item) -> dict[str, float]:
    """A label is one relevant entry, a list of them, or a map from entries to their grades."""
    cell = dataset.label.read(item.row)
    if not item.accepted:
        return {}
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(InputError):
            cell = parse_list(cell)
    pairs = list(cell.items()) if isinstance(cell, dict) else [(x, 1) for x in as_list(cell)]
    grades = {str(label_text(name)): grade or 0 for name, grade in pairs}
    are_grades = all(isinstance(grade, int | float) and grade >= 0 for grade in grades.values())
    if len(grades) < len(pairs) or not (are_grades and any(grades.values())):
        raise InputError(
            f"The label of item {brief(item.id)} is {brief(cell)}. A ranking's label names each "
            f"relevant entry once, as in [0, 3], or grades them, as in {json.dumps({0: 2, 3: 1})}."
        )
    return grades


def ranking_gains(dataset: Dataset, items: list[Item], lists: list[list[Any]]) -> list[Gains]:
    """Labels are read one way for the whole study. Two ways that both fit are refused."""
    wanted, labels = dataset.study.data.label_kind, [_grades(dataset, item) for item in items]
    readings: dict[str, list[Gains]] = {}
    # By way, how many items it read before one that it couldn't.
    reached: dict[str, int] = {}
    for kind, way in _WAYS.items():
        gains = []
        for grades, entries in zip(labels, lists, strict=True) if wanted in (None, kind) else ():
            by_index = {way(name, entries): float(grade) for name, grade in grades.items()}
            if None in by_index:
                break
            gains.append(tuple(by_index.get(index, 0.0) for index in range(len(entries))))
        reached[kind] = len(gains)
        if len(gains) == len(items) and gains not in readings.values():
            readings[kind] = gains
    if not readings:
        first = max(reached.values())
        raise InputError(
            f"The label of item {brief(items[first].id)}, {brief(list(labels[first]))}, names no "
            f"entry of its {len(lists[first])}. Give an entry's index from 0, or its text."
        )
    if not wanted and (len(readings) > 1 or "from-1" in readings):
        raise InputError(
            "It isn't clear how the labels name the relevant entries. Set data.label_kind to "
            f"{' or '.join(readings)}."
        )
    return next(iter(readings.values()))

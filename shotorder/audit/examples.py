"""The audit's own choice of items and examples."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import count, islice, product
from string import ascii_uppercase
from typing import Any

from shotorder.audit.log import digest
from shotorder.audit.rows import ShownExample, Source, identifier, is_blank, meaning, show, squeezed
from shotorder.data.lists import parse_list
from shotorder.data.resources import Resources
from shotorder.study.schema import Override, PerItem, StudyConfig
from shotorder.study.values import RowId

# Each set's name and its examples' ids. A set appears once for each shot count.
NamedSets = list[tuple[str, list[RowId]]]


def shuffled(ids: Iterable[Any], seed: object) -> list[Any]:
    """`ids` in the order of their hashes with `seed`."""
    return sorted(ids, key=lambda row_id: digest(f"{seed}:{row_id}"))


def _named(reference: RowId, ids: Iterable[RowId], question: Callable[[Any], str]) -> list[Any]:
    if reference in ids:
        return [reference]
    wanted = str(reference).lower()
    found = [x for x in ids if hashlib.md5(question(x).encode()).hexdigest() == wanted]
    if not found:
        raise ValueError(f"no example is named {reference!r}")
    return found


def named_sets(study: StudyConfig, pool: Source | None) -> NamedSets:
    """The sets whose rows the study lists itself; none if it draws them."""
    if not (pool and isinstance(study.examples.sets, dict)):
        return []
    return [
        (name, [_named(each, pool.rows, pool.first_field)[0] for each in references])
        for name, references in study.examples.sets.items()
    ]


def sides(
    study: StudyConfig, items: Source, pool: Source | None
) -> tuple[list[RowId], list[RowId]]:
    """The ids of the rows that may be items, and of those that may be examples."""
    if pool is not items:
        return list(items.rows), list(pool.rows) if pool else []
    named = {each for _, ids in named_sets(study, pool) for each in ids}
    ordered = [each for each in shuffled(items.rows, study.data.split.seed) if each not in named]
    taken: set[RowId] = set()
    for gold in set(items.gold.values()) - {None}:
        members = [each for each in ordered if items.gold[each] == gold]
        taken.update(members[: math.floor(len(members) * study.data.split.items + 0.5)])
    return [x for x in items.rows if x in taken], [x for x in items.rows if x not in taken]


@dataclass(frozen=True)
class SelectionInputs:
    """What the selection rules look at."""

    seed: object
    classes: list[str]
    class_of: Mapping[RowId, int | None]
    # For the rows that `coverage` may take.
    pairs: Mapping[RowId, set[Any]]


def ordinary_draws(resources: Resources, pool: Source, ids: list[RowId]) -> SelectionInputs:
    """The classes of the pool's rows `ids`, in a study with no judge."""
    rules, pairs = resources.study.examples, {}
    classes = (resources.task or resources.study.prompt).answers or []
    if rules.select == "balanced" and not classes:
        classes = ["?"] * min(len(pool.choices(row_id)) for row_id in ids)
    for row_id in ids if rules.select == "coverage" else []:
        cells = {name: pool.rows[row_id].get(name) for name in rules.criteria or []}
        if pool.gold[row_id] is not None and not any(map(is_blank, cells.values())):
            shown: set[Any] = {(name, meaning(str(cell))) for name, cell in cells.items()}
            pairs[row_id] = shown or {pool.gold[row_id]}
    return SelectionInputs(rules.seed, classes, pool.gold, pairs)


@dataclass(frozen=True)
class ExampleSupply:
    """The examples and labels of one judge and criterion, or of a study with no judge."""

    sets: NamedSets
    shown: dict[RowId, ShownExample]
    # Of the pool's rows. None where a plan stores no labels.
    labels: dict[RowId, int | None] | None
    # Of the items.
    gold: dict[RowId, int | None]
    # In a group of tasks, `sets` has stand-ins. By task, the example that each stands for.
    by_task: dict[str, dict[RowId, RowId]] | None = None


def choose_sets(
    study: StudyConfig,
    pool: Source,
    ids: list[RowId],
    leaks: set[str],
    fits: Callable[[RowId], bool],
    inputs: SelectionInputs,
) -> NamedSets:
    """The study's sets. A drawn row is among `ids`, `fits`, and has no text in `leaks`."""
    rules = study.examples
    sizes = sorted(size for size in rules.shots or [] if size)
    if not isinstance(rules.sets, int):
        sets = named_sets(study, pool)
        for name, members in sets:
            if len({pool.text(row_id) for row_id in members} - leaks) < len(members):
                raise ValueError(f"set {name} repeats an item or one of its own examples")
        return [
            (name, members[:size]) for name, members in sets for size in sizes or [len(members)]
        ]
    walk = ids if rules.select == "first" else shuffled(ids, inputs.seed)
    drawn = {}
    for size in sizes:
        seen = set(leaks)

        def admit(row_id: RowId, seen: set[str] = seen) -> bool:
            is_usable = pool.text(row_id) not in seen and fits(row_id)
            if is_usable:
                seen.add(pool.text(row_id))
            return is_usable

        if rules.select == "balanced":
            drawn[size] = _balanced(inputs, walk, admit, rules.sets, size)
        elif rules.select == "coverage":
            drawn[size] = _coverage(inputs, walk, admit, rules.sets, size)
        else:
            usable = filter(admit, walk)
            drawn[size] = [list(islice(usable, size)) for _ in range(rules.sets)]
        if any(len(members) < size for members in drawn[size]):
            raise ValueError("the pool runs short")
    names = ("".join(each) for width in count(1) for each in product(ascii_uppercase, repeat=width))
    return [
        (name, drawn[size][n]) for n, name in enumerate(islice(names, rules.sets)) for size in sizes
    ]


def group_supply(
    resources: Resources,
    items: Source,
    pool: Source,
    ids: tuple[list[RowId], list[RowId]],
    fits: Callable[[RowId], bool],
) -> ExampleSupply:
    """Each task of a group draws from its own rows. `ids` are the items' and the pool's."""
    leaks: dict[str, set[str]] = {}
    rows: dict[str, list[RowId]] = {}
    for row_id in ids[0]:
        leaks.setdefault(task_of(row_id), set()).add(items.text(row_id))
    for row_id in ids[1]:
        rows.setdefault(task_of(row_id), []).append(row_id)
    by_task: dict[str, dict[RowId, RowId]] = {}
    stand_ins: NamedSets = []
    for task, barred in leaks.items():
        inputs = ordinary_draws(resources, pool, rows[task])
        sets = choose_sets(resources.study, pool, rows[task], barred, fits, inputs)
        numbers = count()
        stand_ins = [(name, list(islice(numbers, len(members)))) for name, members in sets]
        by_task[task] = dict(enumerate(each for _, members in sets for each in members))
    shown = {each: pool.shown(each) for own in by_task.values() for each in own.values()}
    return ExampleSupply(stand_ins, shown, None, items.gold, by_task=by_task)


def task_of(row_id: RowId) -> str:
    """In a group, an id is the task's name, a colon and the row's number."""
    return str(row_id).rpartition(":")[0]


def _balanced(
    inputs: SelectionInputs, walk: list[RowId], admit: Callable[[RowId], bool], sets: int, size: int
) -> list[list[RowId]]:
    values: list[Any] = [meaning(name) for name in inputs.classes]
    width, patterns = len(values), []
    for number in range(sets):
        if width > size and all(isinstance(value, Fraction) for value in values):
            scale = sorted(range(width), key=lambda n: values[n])
            spots = [Fraction(width - 1, 2)]
            if size > 1:
                spots = [Fraction(n * (width - 1), size - 1) + Fraction(1, 2) for n in range(size)]
            patterns.append(sorted(scale[math.floor(spot)] for spot in spots))
        else:
            spare = size % width
            last_round = sorted(n % width for n in range(number * spare, (number + 1) * spare))
            patterns.append(list(range(width)) * (size // width) + last_round)
    open_slots: dict[int | None, list[tuple[int, int]]] = {}
    for number, pattern in enumerate(patterns):
        for slot, gold in enumerate(pattern):
            open_slots.setdefault(gold, []).append((number, slot))
    filled = {}
    for row_id in walk:
        if open_slots.get(inputs.class_of.get(row_id)) and admit(row_id):
            filled[open_slots[inputs.class_of[row_id]].pop(0)] = row_id
    return [[filled[n, slot] for slot in range(size) if (n, slot) in filled] for n in range(sets)]


def _coverage(
    inputs: SelectionInputs, walk: list[RowId], admit: Callable[[RowId], bool], sets: int, size: int
) -> list[list[RowId]]:
    left = {row_id: inputs.pairs[row_id] for row_id in walk if row_id in inputs.pairs}
    drawn: list[list[RowId]] = [[] for _ in range(sets)]
    for members in drawn:
        shown: set[object] = set()
        while len(members) < size and left:
            for row_id in sorted(left, key=lambda row_id: -len(left[row_id] - shown)):
                pairs = left.pop(row_id)
                if admit(row_id):
                    members.append(row_id)
                    shown |= pairs
                    break
    return drawn


def own_examples(
    resources: Resources, items: Source, ids: list[RowId]
) -> dict[RowId, list[ShownExample]]:
    """With per-item pools: the examples of each item in `ids`, in forward order."""
    rules, template = resources.study.examples.per_item or PerItem(), resources.template
    overrides = {identifier(key): value for key, value in rules.overrides.items()}

    def fields(entry: dict[str, Any]) -> dict[str, Any]:
        return {template.fields[0]: entry["question"]} | entry

    def text(entry: dict[str, Any]) -> str:
        return squeezed(template.render_trimmed(fields(entry)))

    common = rules.global_examples if rules.source in ("both", "global") else []
    found = {}
    for row_id in ids:
        override, picked = overrides.get(row_id, Override()), []
        stored: list[Any] = []
        if rules.source in ("both", "item"):
            stored = parse_list(items.rows[row_id].get(rules.column)) or []
        questions = {n: str(entry["question"]) for n, entry in enumerate(stored)}
        mode = override.mode if override.mode != "inherit" else rules.mode
        if stored:
            barred = {
                n
                for each in override.exclude
                for n in _named(each, questions, questions.__getitem__)
            }
            picked = list(questions)
            if mode == "custom":
                picks = rules.pick if override.pick is None else override.pick
                picked = [_named(each, questions, questions.__getitem__)[0] for each in picks or []]
            taken = [items.text(row_id), *map(text, common)]
            first_with: dict[str, int | None] = dict.fromkeys(taken)
            picked = [
                n
                for n in picked
                if n not in barred and first_with.setdefault(text(stored[n]), n) == n
            ]
            if mode == "k-shot":
                seed = f"{resources.study.examples.seed}:{row_id}"
                picked = sorted(shuffled(picked, seed)[: override.k or rules.k])
        if items.text(row_id) in map(text, common):
            raise ValueError(f"a global example repeats the item {row_id!r}")
        entries = [(f"item:{n}", stored[n]) for n in picked]
        entries += [(f"global:{n}", entry) for n, entry in enumerate(common)]
        found[row_id] = [
            show(resources, name, fields(each), str(each["answer"])) for name, each in entries
        ]
    return found

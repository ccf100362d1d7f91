"""The audit's own choice of items and examples."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import count, islice, product
from string import ascii_uppercase
from typing import Any

from shotorder.audit.findings import digest
from shotorder.audit.rows import Shown, Source, identifier, is_blank, meaning, show, squeezed
from shotorder.data.resources import Resources
from shotorder.data.tables import parse_list
from shotorder.study.schema import Override, PerItem, RowId, StudyConfig

Sets = list[tuple[str, list[RowId]]]


def shuffled(rows: Iterable[Any], seed: object) -> list[Any]:
    return sorted(rows, key=lambda row: digest(f"{seed}:{row}"))


def _named(reference: RowId, rows: Iterable[RowId], question: Callable[[Any], str]) -> list[Any]:
    if reference in rows:
        return [reference]
    wanted = str(reference).lower()
    found = [row for row in rows if hashlib.md5(question(row).encode()).hexdigest() == wanted]
    if not found:
        raise ValueError(f"no example is named {reference!r}")
    return found


def named_sets(study: StudyConfig, pool: Source | None) -> Sets:
    if not (pool and isinstance(study.examples.sets, dict)):
        return []
    return [
        (name, [_named(each, pool.rows, pool.first_field)[0] for each in references])
        for name, references in study.examples.sets.items()
    ]


def sides(
    study: StudyConfig, items: Source, pool: Source | None
) -> tuple[list[RowId], list[RowId]]:
    """The rows that may be items, and those that may be examples."""
    if pool is not items:
        return list(items.rows), list(pool.rows) if pool else []
    named = {row for _, rows in named_sets(study, pool) for row in rows}
    ordered = [row for row in shuffled(items.rows, study.data.split.seed) if row not in named]
    taken: set[RowId] = set()
    for gold in set(items.gold.values()) - {None}:
        members = [row for row in ordered if items.gold[row] == gold]
        taken.update(members[: math.floor(len(members) * study.data.split.items + 0.5)])
    return [row for row in items.rows if row in taken], [r for r in items.rows if r not in taken]


@dataclass(frozen=True)
class Draws:
    """What the selection rules look at."""

    seed: object
    classes: list[str]
    class_of: Mapping[RowId, int | None]
    # For the rows that `coverage` may take.
    pairs: Mapping[RowId, set[Any]]


def ordinary_draws(resources: Resources, pool: Source, rows: list[RowId]) -> Draws:
    rules, pairs = resources.study.examples, {}
    classes = (resources.task or resources.study.prompt).answers or []
    if rules.select == "balanced" and not classes:
        classes = ["?"] * min(len(pool.choices(row)) for row in rows)
    for row in rows if rules.select == "coverage" else []:
        cells = {name: pool.rows[row].get(name) for name in rules.criteria or []}
        if pool.gold[row] is not None and not any(map(is_blank, cells.values())):
            shown: set[Any] = {(name, meaning(str(cell))) for name, cell in cells.items()}
            pairs[row] = shown or {pool.gold[row]}
    return Draws(rules.seed, classes, pool.gold, pairs)


def choose_sets(
    study: StudyConfig,
    pool: Source,
    rows: list[RowId],
    leaks: set[str],
    fits: Callable[[RowId], bool],
    draws: Draws,
) -> Sets:
    rules = study.examples
    sizes = sorted(size for size in rules.shots or [] if size)
    if not isinstance(rules.sets, int):
        sets = named_sets(study, pool)
        for name, members in sets:
            if len({pool.text(row) for row in members} - leaks) < len(members):
                raise ValueError(f"set {name} repeats an item or one of its own examples")
        return [
            (name, members[:size]) for name, members in sets for size in sizes or [len(members)]
        ]
    walk = shuffled(rows, draws.seed)
    drawn = {}
    for size in sizes:
        seen = set(leaks)

        def admit(row: RowId, seen: set[str] = seen) -> bool:
            is_usable = pool.text(row) not in seen and fits(row)
            if is_usable:
                seen.add(pool.text(row))
            return is_usable

        if rules.select == "balanced":
            drawn[size] = _balanced(draws, walk, admit, rules.sets, size)
        elif rules.select == "coverage":
            drawn[size] = _coverage(draws, walk, admit, rules.sets, size)
        else:
            usable = filter(admit, walk)
            drawn[size] = [list(islice(usable, size)) for _ in range(rules.sets)]
        if any(len(members) < size for members in drawn[size]):
            raise ValueError("the pool runs short")
    names = ("".join(each) for width in count(1) for each in product(ascii_uppercase, repeat=width))
    return [
        (name, drawn[size][n]) for n, name in enumerate(islice(names, rules.sets)) for size in sizes
    ]


def _balanced(
    draws: Draws, walk: list[RowId], admit: Callable[[RowId], bool], sets: int, size: int
) -> list[list[RowId]]:
    values: list[Any] = [meaning(name) for name in draws.classes]
    width, patterns = len(values), []
    for number in range(sets):
        if width > size and all(isinstance(value, Fraction) for value in values):
            scale = sorted(range(width), key=lambda n: values[n])
            spots = (
                [Fraction(n * (width - 1), size - 1) + Fraction(1, 2) for n in range(size)]
                if size > 1
                else [Fraction(width - 1, 2)]
            )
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
    for row in walk:
        if open_slots.get(draws.class_of.get(row)) and admit(row):
            filled[open_slots[draws.class_of[row]].pop(0)] = row
    return [[filled[n, slot] for slot in range(size) if (n, slot) in filled] for n in range(sets)]


def _coverage(
    draws: Draws, walk: list[RowId], admit: Callable[[RowId], bool], sets: int, size: int
) -> list[list[RowId]]:
    left = {row: draws.pairs[row] for row in walk if row in draws.pairs}
    drawn: list[list[RowId]] = [[] for _ in range(sets)]
    for members in drawn:
        shown: set[object] = set()
        while len(members) < size and left:
            for row in sorted(left, key=lambda row: -len(left[row] - shown)):
                pairs = left.pop(row)
                if admit(row):
                    members.append(row)
                    shown |= pairs
                    break
    return drawn


def own_examples(
    resources: Resources, items: Source, rows: list[RowId]
) -> dict[RowId, list[Shown]]:
    rules, template = resources.study.examples.per_item or PerItem(), resources.template
    overrides = {identifier(key): value for key, value in rules.overrides.items()}

    def fields(entry: dict[str, Any]) -> dict[str, Any]:
        return {template.fields[0]: entry["question"]} | entry

    def text(entry: dict[str, Any]) -> str:
        return squeezed(template.render_trimmed(fields(entry)))

    common = rules.global_examples if rules.source in ("both", "global") else []
    found = {}
    for row in rows:
        override, picked = overrides.get(row, Override()), []
        stored = (
            parse_list(items.rows[row].get(rules.column)) or []
            if rules.source in ("both", "item")
            else []
        )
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
            first_with: dict[str, int | None] = dict.fromkeys([items.text(row), *map(text, common)])
            picked = [
                n
                for n in picked
                if n not in barred and first_with.setdefault(text(stored[n]), n) == n
            ]
            if mode == "k-shot":
                seed = f"{resources.study.examples.seed}:{row}"
                picked = sorted(shuffled(picked, seed)[: override.k or rules.k])
        if items.text(row) in map(text, common):
            raise ValueError(f"a global example repeats the item {row!r}")
        entries = [(f"item:{n}", stored[n]) for n in picked]
        entries += [(f"global:{n}", entry) for n, entry in enumerate(common)]
        found[row] = [
            show(resources, name, fields(each), str(each["answer"])) for name, each in entries
        ]
    return found

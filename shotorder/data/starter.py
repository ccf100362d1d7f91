"""Write a first study file from a look at the user's data."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any

from shotorder.data.labels import WAYS, folded, label_text
from shotorder.data.lists import parse_list
from shotorder.data.tables import Row, read_table
from shotorder.errors import InputError, suggest
from shotorder.study.schema import row_id

_LABEL_NAMES = ("label", "gold", "target", "class", "category", "answer", "sentiment", "intent")
_MOST_CLASSES = 100
_SAMPLE = 2_000
_TEXT = """\
# An order study. docs/study-file.md in the shotorder repository explains every key.
name: {name}
model:
  id: {model}  # a causal model: a hub id or a folder
data:
  # One file is split in two, stratified by label. You can also name two files.
  pool: {path}  # where examples come from
  items: {path}  # what is scored
  label: {label}
  {id}
prompt:
  # instruction: "Say what the task is."
  template: {template}
  choices:{choices}
items:
  count: {count}  # remove this line to score every item
  reserve: {reserve}  # held back, and never scored by `run`
examples:
  sets: {sets}
  shots: {shots}  # or several: [2, 4, 8]
  select: {select}  # balanced, random or coverage
orders: [forward, reverse]  # or all, latin, swap-middle, move-last, or a number
zero_shot: true
"""


def write_starter(
    data: Path, out: Path, model: str, label: str | None, shown: list[str]
) -> list[str]:
    """Write `out`, and return a note for each guess."""
    if out.exists():
        raise InputError(f"{out} already exists; choose another file with --out")
    named = [*filter(None, [label]), *shown]
    rows = read_table({str(data): data}, [], named, keep_all=True).rows
    columns: dict[str, list[Any]] = {}
    for row in rows[:_SAMPLE]:
        for name, value in _leaves(row):
            columns.setdefault(name, []).append(value)
    label = label or _guess_label(data, columns)
    spellings = Counter(label_text(dict(_leaves(row)).get(label)) for row in rows)
    if None in spellings:
        raise InputError(f"{data}: {spellings[None]:,} rows have no {label!r}; fill or remove them")
    options, positions = _guess_options(rows, label)
    shown = shown or _guess_text(data, {k: x for k, x in columns.items() if k != options}, label)
    if options:
        spellings = Counter(map(str, positions))
    classes: dict[str | Decimal, tuple[str, int]] = {}
    for spelling, count in spellings.most_common():
        first, before = classes.get(folded(str(spelling)), (str(spelling).strip(), 0))
        classes[folded(str(spelling))] = first, before + count
    if not options and not 2 <= len(classes) <= _MOST_CLASSES:
        raise InputError(
            f"{data}: {label!r} has {len(classes):,} values; name the classes' column with --label"
        )
    ordered = [classes[key] for key in sorted(classes, key=lambda key: (isinstance(key, str), key))]
    scored = sum((count + 1) // 2 for _, count in ordered)
    if scored == len(rows):
        raise InputError(f"{data} has too few rows to split into examples and items")
    shots = min(max(4, len(classes)), 8, len(rows) - scored)
    sets = 2 if len(rows) - scored >= 4 * shots else 1
    is_balanced = min(count // 2 for _, count in ordered) >= sets * -(-shots // len(classes))
    lines = [f"{_title(name)}: {_placeholder(name)}" for name in shown] + [f"{_title(label)}:"]
    identifier = _guess_id(rows, columns)
    choices = "  # label in the data: the answer that the model is to give" + "".join(
        f"\n    {_quoted(name)}: {_quoted(name)}" for name, _ in ordered
    )
    if options:
        choices = f" {_quoted(options)}  # the column with each row's own answers"
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(
        _TEXT.format(
            name=_quoted(data.stem),
            model=_quoted(_seen_from(out, Path(model)) if Path(model).is_dir() else model),
            path=_quoted(_seen_from(out, data)),
            label=_quoted(label),
            id=f"id: {_quoted(identifier)}"
            if identifier
            else "# id: id  # default: the row's number, from 0",
            template=_quoted("\n".join(lines)),
            choices=choices,
            count=min(scored, 100),
            reserve=min(max(scored - 100, 0), 200),
            sets=sets,
            shots=shots,
            select="balanced" if is_balanced and not options else "random",
        ),
        encoding="utf-8",
    )
    if options:
        return [f"Label: {label!r}, among each row's {options!r}. Shown to the model: {shown}."]
    notes = [f"Label: {label!r}, with {len(classes)} classes. Shown to the model: {shown}."]
    if not any(isinstance(key, str) for key in classes):
        notes.append(
            "The labels are numbers. If they stand for words, put those in prompt.choices."
        )
    return notes


def _leaves(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif name.strip() and not isinstance(value, list):
            yield prefix + name, value


def _guess_label(data: Path, columns: dict[str, list[Any]]) -> str:
    found = [name for each in _LABEL_NAMES for name in columns if name.strip().lower() == each]
    few = [
        name
        for name, values in columns.items()
        if 2 <= len(set(values)) <= min(20, len(values) // 2)
    ]
    if not found and len(few) != 1:
        raise InputError(
            f"{data}: name the column of right answers with --label. {suggest('', columns)}"
        )
    return (found or few)[0]


def _guess_options(rows: list[Row], label: str) -> tuple[str | None, list[int | None]]:
    """A column of lists in which every row's label picks an entry, and what each picks."""
    for name, way in product(rows[0], WAYS):
        picks = []
        for row in rows:
            try:
                listed = parse_list(row.get(name))
                is_list = isinstance(listed, list) and len(listed) > 1
                pick = way(str(row.get(label)), tuple(map(str, listed))) if is_list else None
            except InputError:
                pick = None
            if pick is None:
                break
            picks.append(pick)
        else:
            return name, [*picks]
    return None, []


def _guess_text(data: Path, columns: dict[str, list[Any]], label: str) -> list[str]:
    """Columns that are mostly phrases. Short codes may be ids, or the label in disguise."""
    found = [
        name
        for name, values in columns.items()
        if name != label
        and len(set(values)) > min(20, len(values) // 2)
        and sum(isinstance(value, str) and " " in value.strip() for value in values)
        > len(values) / 2
    ]
    if not found:
        raise InputError(
            f"{data}: name the column to show the model with --text. {suggest('', columns)}"
        )
    return found


def _guess_id(rows: list[Row], columns: dict[str, list[Any]]) -> str | None:
    for name in columns:
        if name.strip().lower() in ("id", "idx"):
            ids = {row_id(row[name]) for row in rows if label_text(row.get(name))}
            if len(ids) == len(rows):
                return name
    return None


def _title(column: str) -> str:
    return re.sub(r"[\W_]+", " ", column.rpartition(".")[2]).strip().capitalize()


def _placeholder(column: str) -> str:
    is_word = re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", column) and column.lower() not in (
        *("true", "false", "none", "not", "self", "row"),
    )
    return f"{{{{{column}}}}}" if is_word else f"{{{{row[{column!r}]}}}}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _seen_from(study: Path, target: Path) -> str:
    return Path(os.path.relpath(target.resolve(), study.parent.resolve())).as_posix()

"""Find a question's options: in a list, in a column each, or in the last lines of its text."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any

from shotorder.data.labels import match, position
from shotorder.data.lists import is_list_of_texts
from shotorder.data.templates import Column, listed_choices, unlettered
from shotorder.errors import InputError
from shotorder.init.answers import Columns
from shotorder.init.columns import expression_of

_LIST = re.compile(r"(.*[._])?(options|choices)(\.text)?", re.IGNORECASE)
_ONE = re.compile(
    r"(?:((?:option|opt?|choice|ending|sol|answer|ans)[\W_]*)([0-9]|[a-j])|()\(?([a-j])\)?)",
    re.IGNORECASE,
)
_LETTER = re.compile(r"\(?([A-Z])[.)]?", re.IGNORECASE)
_FIRST_LINE = re.compile(r"\n(\(A\)|A[.):]) ")
_DIGITS = "123456789"


@dataclass(frozen=True)
class OptionLayout:
    # For prompt.options.from, and the columns that it reads.
    source: str
    columns: list[str]
    # For data.label, where a row has its own keys for its options.
    label: str | None = None
    # Where the options end a text: the expression for what comes before them.
    question: str | None = None
    mark: str = "{}"
    # A list with a name that doesn't say so holds options only if the labels are letters.
    is_named: bool = True


@dataclass(frozen=True)
class Lettered:
    layout: OptionLayout
    marks: list[str]
    # For each row, the position of its right option. None if it has none.
    picks: list[int | None]
    # How the labels name an option, in words.
    how: str


def find_lettered(columns: Columns, label: str, shown: list[str]) -> Lettered | None:
    """`shown` is the user's own choice of columns, if any, which may list the options already."""
    others = {name: cells for name, cells in columns.items() if name != label}
    layouts = [*_lists(others, label), *_spread(others, columns[label]), *_inline(others)]
    for layout in layouts:
        is_shown = bool(set(layout.columns) & set(shown))
        if shown and is_shown != bool(layout.question):
            continue
        if lettered := _fitted(layout, columns, label):
            return lettered
    return None


def _lists(columns: Columns, label: str) -> Iterator[OptionLayout]:
    for name, cells in columns.items():
        if not (isinstance(cells[0], list) or is_list_of_texts(cells[0])):
            continue
        layout = OptionLayout(name, [name], is_named=bool(_LIST.fullmatch(name.strip())))
        keys, beside = None, f"{name.removesuffix('.text')}.label"
        if name.endswith(".label") and f"{name.removesuffix('.label')}.text" in columns:
            continue
        if cells[0] and isinstance(cells[0][0], dict):
            field = f"{expression_of(name)} | map(attribute={{!r}}) | list".format
            layout = replace(layout, source=f"{{{{{field('text')}}}}}")
            keys = f"({field('label')})" if "label" in cells[0][0] else None
        elif beside in columns:
            layout, keys = replace(layout, columns=[name, beside]), expression_of(beside)
        if keys:
            # Some of ARC's rows number their options, and the others letter them.
            letter = f"{ascii_uppercase!r}[{keys}.index({expression_of(label)})]"
            yield replace(layout, label=f"{{{{{letter}}}}}")
        yield layout


def _spread(columns: Columns, labels: list[Any]) -> Iterator[OptionLayout]:
    groups: dict[str, dict[str, str]] = {}
    for name in columns:
        if match := _ONE.fullmatch(name.strip().casefold()):
            groups.setdefault(match[1] or "", {})[match[2] or match[4]] = name
    named = [
        [by_letter[key] for key in sorted(by_letter)]
        for by_letter in groups.values()
        if any(
            run.startswith("".join(sorted(by_letter)))
            for run in ("abcdefghij", _DIGITS, "0" + _DIGITS)
        )
    ]
    # With no header, only the letters in use tell the options from a second column of text.
    unnamed = [name for name in columns if re.fullmatch("c[0-9]+", name)][1:]
    letters = {
        match[1].upper() for label in labels if (match := _LETTER.fullmatch(str(label).strip()))
    }
    if unnamed and max(letters, default=None) == chr(ord("A") + len(unnamed) - 1):
        named.append(unnamed)
    for names in named:
        cells = f"[{', '.join(map(expression_of, names))}]"
        blanks = [
            [x in (None, "") for x in row]
            for row in zip(*map(columns.__getitem__, names), strict=True)
        ]
        # Without a blank in the middle, the options after it would get other letters.
        if any(map(any, blanks)) and all(row == sorted(row) for row in blanks):
            cells += " | reject('in', [none, '']) | list"
        yield OptionLayout(f"{{{{{cells}}}}}", names)


def _inline(columns: Columns) -> Iterator[OptionLayout]:
    for name, cells in columns.items():
        first = _FIRST_LINE.search(str(cells[0]))
        if first and all(_ends_in_options(str(cell), first[0]) for cell in cells):
            parts = f"{expression_of(name)}.rpartition({first[0]!r})"
            source = f"{{{{({parts}[1:] | join | trim).splitlines()}}}}"
            mark = "({})" if first[1] == "(A)" else "{}"
            yield OptionLayout(source, [name], question=f"{parts}[0]", mark=mark)


def _ends_in_options(text: str, start: str) -> bool:
    lines = "".join(text.rpartition(start)[1:]).strip().splitlines()
    return start in text and unlettered(lines) != tuple(lines)


def _by_letter(label: str, options: tuple[str, ...]) -> int | None:
    return match(label.strip().strip("()."), tuple(ascii_uppercase[: len(options)]))


def _by_number(label: str, options: tuple[str, ...]) -> int | None:
    return match(label, tuple(_DIGITS[: len(options)])) if len(options) <= len(_DIGITS) else None


# In the order in which a run tries them.
_WAYS = {
    "its text": match,
    "its letter": _by_letter,
    "its position, from 0": position,
    "its number, from 1": _by_number,
}


def _fitted(layout: OptionLayout, columns: Columns, label: str) -> Lettered | None:
    """None unless the labels, read in one way, pick an option in nine rows of ten."""
    rows = _read(layout, columns, label)
    ways = _WAYS if layout.is_named else {"its letter": _by_letter}
    tried = {how: [row and _pick(way, *row) for row in rows] for how, way in ways.items()}
    how = min(tried, key=lambda way: tried[way].count(None))
    picks = tried[how]
    strays = Counter(row[0] for row, pick in zip(rows, picks, strict=True) if row and pick is None)
    # A label that picks no option and recurs, such as `tie`, is a class.
    if picks.count(None) > len(picks) / 10 or max(strays.values(), default=0) > 2:
        return None
    most = max(len(row[1]) for row in rows if row)
    marks = _DIGITS if ways[how] is _by_number else ascii_uppercase
    if most > len(marks):
        return None
    rivals = [x for x in tried if tried[x].count(None) == picks.count(None) and tried[x] != picks]
    if rivals:
        how += f" or {rivals[0]}. Both fit, so set data.label_kind"
    return Lettered(layout, [layout.mark.format(mark) for mark in marks[:most]], picks, how)


def _read(
    layout: OptionLayout, columns: Columns, label: str
) -> list[tuple[str, tuple[str, ...]] | None]:
    """Each row's label and options, through the expressions that the study will have."""
    source = Column(layout.source, "prompt.options.from")
    key = Column(layout.label or label, "data.label")
    names = [label, *layout.columns]
    rows: list[tuple[str, tuple[str, ...]] | None] = []
    for cells in zip(*(columns[name] for name in names), strict=True):
        row = dict(zip(names, cells, strict=True))
        rows.append(None)
        with suppress(InputError):
            rows[-1] = str(key.read(row)), listed_choices(source.read(row))
    return rows


def _pick(way: Any, label: str, options: tuple[str, ...]) -> Any:
    with suppress(InputError):
        return way(label, options)

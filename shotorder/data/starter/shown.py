"""Guess which columns the model should see, and find those that would give the label away."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from shotorder.data.delimited import fold_name
from shotorder.data.labels import code_of
from shotorder.data.starter.answers import Answers, Columns
from shotorder.data.starter.columns import SAMPLE, distinct

# Such a column usually states the answer.
_EXPLAINS = re.compile(
    r"explanation|rationale|reason|solution|justification|long_answer|predict|(^|_)why($|[_?])"
)
# Such a column is the task, even where the answer can be read in it.
_ASKS = re.compile(r"(question|context|passage|story|article|document|text|input|sentence)s?\d?")
_TREE = re.compile(r"\([\w$ ]*\(.*\)\s*\)|\( .+ \)", re.DOTALL)
# A two-class column that names the right class in two rows of three has this much.
_TELLING = 1 / 3


@dataclass(frozen=True)
class Shown:
    names: list[str]
    notes: list[str]


def choose_shown(
    columns: Columns, label: str, answers: Answers, wanted: list[str], taken: list[str]
) -> Shown:
    """`wanted` is the user's own choice, if any. `taken` are the columns with another job."""
    sample = {name: cells[:SAMPLE] for name, cells in columns.items()}
    names, notes = wanted or _phrases(sample, taken), []
    telling = [x for x in names if x in sample and _tells(sample[x], sample[label], answers)]
    if not wanted:
        hidden = [name for name in telling if not _ASKS.fullmatch(fold_name(name))]
        if hidden and hidden != names:
            names = [name for name in names if name not in hidden]
            notes.append(f"{hidden} would give the answer away, by spelling the label.")
        for name in names[::-1]:
            if whole := next((x for x in names if x != name and _repeats(sample, name, x)), None):
                names.remove(name)
                notes.append(f"{name!r} repeats {whole!r}, or one end of it.")
    notes += [
        f"Warning: {name!r} is shown, and often spells the label. If that gives the answer away, "
        "choose the columns with --text."
        for name in telling
        if name in names
    ]
    return Shown(names, notes)


def _phrases(sample: Columns, taken: list[str]) -> list[str]:
    """Columns that are mostly phrases. Short codes may be ids, or the label in disguise."""
    return [
        name
        for name, cells in sample.items()
        if fold_name(name) not in map(fold_name, taken)
        and not _EXPLAINS.search(fold_name(name))
        and distinct(cells) > min(20, len(cells) // 2)
        and sum(map(_is_phrase, cells)) > len(cells) / 2
        and not _are_trees(name, cells)
    ]


def _is_phrase(cell: Any) -> bool:
    """A date with its time has a space too, but is mostly digits."""
    if not isinstance(cell, str) or " " not in cell.strip():
        return False
    return sum(map(str.isalpha, cell)) > sum(map(str.isdigit, cell))


def _are_trees(name: str, cells: list[Any]) -> bool:
    """The name counts too, since a bracketed formula can be the task itself."""
    is_named = re.search("parse|tree", name.lower())
    return bool(is_named) and fmean(bool(_TREE.fullmatch(str(x).strip())) for x in cells) > 0.5


def _words(cell: Any) -> str:
    """With a space at each end, so that `in` finds whole words only."""
    return " ".join(["", *re.findall(r"[^\W_]+", str(cell or "").casefold()), ""])


def _repeats(sample: Columns, part: str, whole: str) -> bool:
    """A phrase from the middle of a text is no repeat: it can be what is asked about."""
    pairs = zip(map(_words, sample[part]), map(_words, sample[whole]), strict=True)
    return fmean(text.startswith(x) or text.endswith(x) for x, text in pairs) >= 0.9


def _tells(cells: list[Any], labels: list[Any], answers: Answers) -> bool:
    """Whether cells spell their own row's label much more often than another row's."""
    texts, codes = [_words(cell) for cell in cells], [code_of(str(each)) for each in labels]
    answer_of = {code_of(label): answer for label, answer in answers.classes.items()}
    gains = []
    for code, count in Counter(codes).most_common(50):
        forms = {_words(code), _words(answer_of.get(code, code))} - {" "}
        found = [
            own == code
            for text, own in zip(texts, codes, strict=True)
            if any(form in text for form in forms)
        ]
        gains.append(found.count(True) / count - found.count(False) / max(len(codes) - count, 1))
    return fmean(gains) > _TELLING

"""Guess which columns are the label and the id, and which ones the model should see."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from shotorder.data.delimited import fold_name
from shotorder.data.labels import code_of
from shotorder.data.lists import is_list_of_texts, parse_list
from shotorder.data.tables import DataTable, Row
from shotorder.errors import InputError, suggest
from shotorder.init.answers import LABEL_NAMES, AnswerGuess, Columns
from shotorder.study.values import row_id

SAMPLE = 2_000
_SPEAKERS = {"role", "speaker", "from"}
_CODE = re.compile(r"(?P<prefix>[A-Za-z]{0,5})[-_]?[0-9]{1,20}")
# A longer prefix could be a person's name, unless all rows of the file have the same one.
_LONGEST_VARYING_PREFIX = 2
# Such a column usually states the answer.
_EXPLAINS = re.compile(
    r"explanation|rationale|reason|solution|justification|long_answer|predict|(^|_)why($|[_?])"
)
# Such a column is the task, even where the answer can be read in it.
_ASKS = re.compile(r"(question|context|passage|story|article|document|text|input|sentence)s?\d?")
_TREE = re.compile(r"\([\w$ ]*\(.*\)\s*\)|\( .+ \)", re.DOTALL)
# A two-class column that names the right class in two rows of three has this much.
_TELLING = 1 / 3


def columns_of(rows: list[Row], whole: str | None = None) -> Columns:
    """Each nested field is a column, but an object in the column `whole` is one text of JSON."""

    def kept(name: str, cell: Any) -> Any:
        return json.dumps(cell, default=str) if isinstance(cell, dict) and name == whole else cell

    flat = [dict(_leaves({name: kept(name, cell) for name, cell in row.items()})) for row in rows]
    columns = dict.fromkeys(name for row in flat for name in row)
    return {name: [row.get(name) for row in flat] for name in columns}


def _leaves(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif name.strip():
            yield prefix + name, value


def expression_of(column: str) -> str:
    """How a template names the column."""
    is_word = re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", column) and column.lower() not in (
        *("true", "false", "none", "not", "self", "row"),
    )
    return column if is_word else f"row[{column!r}]"


def shown_as(column: str, cell: Any) -> str:
    """Return the template's text for a column, given one of its cells. A list gets a line each."""
    name = expression_of(column)
    if is_list_of_texts(cell):
        name, cell = f"({name} | listed or [])", parse_list(cell)
    if not isinstance(cell, list):
        return f"{{{{{name}}}}}"
    entry = "{{entry}}"
    if cell and isinstance(cell[0], dict):
        entry = ": ".join(f"{{{{entry[{key!r}]}}}}" for key in _text_keys(cell[0]))
    return f"{{% for entry in {name} or [] %}}\n{entry}{{% endfor %}}"


def list_columns(columns: Columns, shown: list[str]) -> list[str]:
    """Pick the shown columns whose order a first study varies."""
    names = [name for name in shown if is_unordered(columns.get(name, []))]
    lengths = [[len(parse_list(cell) or ()) for cell in columns[name]] for name in names]
    for name, of_column in zip(names, lengths, strict=True):
        if (first := names[lengths.index(of_column)]) != name:
            raise InputError(
                f"the lists in {first!r} and {name!r} are equally long in every row, so their "
                "entries may belong together.\nJoin them into one list of objects, or show one."
            )
    return names


def is_unordered(cells: list[Any]) -> bool:
    """Whether a column holds lists that could stand in another order, unlike a conversation."""
    lists = [parse_list(cell) if is_list_of_texts(cell) else cell for cell in cells[:SAMPLE]]
    if not all(isinstance(cell, list) or cell in (None, "") for cell in lists):
        return False
    entries = [entry for cell in lists for entry in cell or ()]
    are_turns = any(isinstance(x, dict) and _SPEAKERS & x.keys() for x in entries)
    return not are_turns and any(len(cell or ()) > 1 for cell in lists)


def _text_keys(entry: dict[str, Any]) -> list[str]:
    """A message has a role and content, and a passage a title and text. Others may be labels."""
    keys = [key for key in ("role", "title", "content", "text") if isinstance(entry.get(key), str)]
    return keys or [key for key, value in entry.items() if _is_phrase(value)] or list(entry)


def _content(entry: Any) -> Any:
    if isinstance(entry, dict):
        return " ".join(value for value in entry.values() if isinstance(value, str))
    return entry


def distinct(cells: list[Any]) -> int:
    return len(set(map(str, cells[:SAMPLE])))


def guess_label(columns: Columns) -> str:
    matches = [name for usual in LABEL_NAMES for name in columns if fold_name(name) == usual]
    nested = [name for name in columns if fold_name(name.partition(".")[0]) in LABEL_NAMES]
    if nested and not matches:
        whole = nested[0].partition(".")[0]
        raise InputError(
            f"{whole!r} has fields. Name one with --label, such as {nested[0]!r}, or compare the "
            f"whole object with --label {whole}"
        )
    few = [
        name for name, cells in columns.items() if 2 <= distinct(cells) <= min(20, len(cells) // 2)
    ]
    if not matches and len(few) > 1:
        few = [name for name in few if all(re.fullmatch("[A-J]", str(x)) for x in columns[name])]
    if not matches and len(few) != 1:
        is_data = any(len(name.split()) > 3 for name in columns)
        hint = "\nIf those are no names, since the file has no header, pass --no-header."
        raise InputError(
            f"name the column of right answers with --label. {suggest('', columns)} With no "
            "labels, give your prompt with --prompt FILE." + (hint if is_data else "")
        )
    return (matches or few)[0]


def guess_id(tables: list[DataTable]) -> str | None:
    """A column of unique numbers or short codes. A run folder shows ids, so text is never one."""
    for name in _id_columns(tables):
        if all(_has_codes(table, name) for table in tables):
            return name
    return None


def id_notes(tables: list[DataTable]) -> Iterator[str]:
    if (names := _id_columns(tables)) and not guess_id(tables):
        yield (
            f"Rows are numbered by position, because {names[0]!r} doesn't give each row its own "
            "whole number or short code. A run folder shows the ids, so set data.id only to a "
            "column that may be published."
        )


def _id_columns(tables: list[DataTable]) -> list[str]:
    return [name for name in tables[0].rows[0] if fold_name(name) in ("id", "idx")]


def _has_codes(table: DataTable, column: str) -> bool:
    ids = {str(row_id(row.get(column))) for row in table.rows}
    codes = [code for code in map(_CODE.fullmatch, ids) if code]
    prefixes = {code["prefix"] for code in codes}
    return len(codes) == len(table.rows) and (
        len(prefixes) == 1 or max(map(len, prefixes)) <= _LONGEST_VARYING_PREFIX
    )


@dataclass(frozen=True)
class Shown:
    names: list[str]
    notes: list[str]


def choose_shown(
    columns: Columns, label: str, answers: AnswerGuess, wanted: list[str], taken: list[str]
) -> Shown:
    """`wanted` is the user's own choice, if any. `taken` are the columns with another job."""
    sample = {name: cells[:SAMPLE] for name, cells in columns.items()}
    names, notes = wanted or _phrases(sample, taken), []
    telling = [
        name for name in names if name in sample and _tells(sample[name], sample[label], answers)
    ]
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
    if isinstance(cell, list):
        return any(_is_phrase(_content(entry)) for entry in cell)
    if not isinstance(cell, str) or " " not in cell.strip():
        return False
    return sum(map(str.isalpha, cell)) > sum(map(str.isdigit, cell))


def _are_trees(name: str, cells: list[Any]) -> bool:
    """The name counts too, since a bracketed formula can be the task itself."""
    is_named = re.search("parse|tree", name.lower())
    return (
        bool(is_named) and fmean(bool(_TREE.fullmatch(str(cell).strip())) for cell in cells) > 0.5
    )


def _words(cell: Any) -> str:
    """Return the words with a space at each end, so that `in` finds only whole words."""
    return " ".join(["", *re.findall(r"[^\W_]+", str(cell or "").casefold()), ""])


def _repeats(sample: Columns, part: str, whole: str) -> bool:
    """A phrase from the middle of a text is no repeat: it can be what is asked about."""
    pairs = zip(map(_words, sample[part]), map(_words, sample[whole]), strict=True)
    return fmean(text.startswith(x) or text.endswith(x) for x, text in pairs) >= 0.9


def _tells(cells: list[Any], labels: list[Any], answers: AnswerGuess) -> bool:
    """Whether cells spell their own row's label much more often than another row's."""
    texts, codes = [_words(cell) for cell in cells], [code_of(str(label)) for label in labels]
    answer_of = {code_of(label): answer for label, answer in answers.classes.items()}
    gains = []
    for code, count in Counter(codes).most_common(50):
        forms = {_words(code), _words(answer_of.get(code, code))} - {" "}
        telling = [
            label_code == code
            for text, label_code in zip(texts, codes, strict=True)
            if any(form in text for form in forms)
        ]
        gains.append(
            telling.count(True) / count - telling.count(False) / max(len(codes) - count, 1)
        )
    return fmean(gains) > _TELLING

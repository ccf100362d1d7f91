"""Guess a judge's grades from people's labels, and the form of its reply from its prompt."""

import json
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from shotorder.data.delimited import fold_name
from shotorder.data.labels import folded
from shotorder.data.ratings import rounded
from shotorder.data.starter.columns import expression_of
from shotorder.errors import InputError, brief
from shotorder.study.judge import Scale

GRADE_NAME = re.compile(r"(.*[_.])?(score|grade|rating|verdict|pass|passed|label|quality|overall)")
REASON_NAME = re.compile(r"(.*[_.])?(reason\w*|rationale|explanation|why|critique|justification)")
_MOST_WORDS, _MOST_LEVELS = 12, 101
_GOOD_AND_BAD = [("pass", "fail"), ("yes", "no"), ("true", "false"), ("met", "unmet")]
_GOOD_AND_BAD += [("correct", "incorrect"), ("good", "bad"), ("safe", "unsafe")]
_RANGE = re.compile(
    r"(?<![\w.-])(-?\d+)(?:\.0)?(?: \([^()]*\))? ?(?:-|\u2013|to|and) ?(\d+)(?:\.0)?(?!\.?\d)"
    r"(?! (?:sentence|word|line|paragraph))"
)


@dataclass(frozen=True)
class Grades:
    # The criterion's keys.
    keys: dict[str, Any]
    # Each label's grade.
    strata: list[Any]
    note: str


def guess_grades(labels: list[str], prompt: str) -> Grades:
    """`labels` are the cells that have one."""
    meanings = list(map(folded, labels))
    words = dict(zip(meanings, map(str.strip, labels), strict=True))
    numbers = [float(each) for each in meanings if isinstance(each, Decimal)]
    if len(words) < 2:
        raise InputError("the rows need two or more different grades")
    if len(numbers) == len(labels):
        return _scale(numbers, prompt)
    if len(numbers) > len(labels) / 2:
        odd = next(text for meaning, text in words.items() if isinstance(meaning, str))
        raise InputError(f"most grades are numbers, but not {brief(odd)}; correct or empty it")
    if len(words) > _MOST_WORDS:
        raise InputError(f"its {len(words):,} different texts are no grades; see --label")
    for good, bad in _GOOD_AND_BAD:
        if set(words) == {good, bad}:
            note = f"{words[good]} counts as 1, and {words[bad]} as 0."
            return Grades({"options": {words[good]: 1, words[bad]: 0}}, meanings, note)
    options = {text: n for n, text in enumerate(sorted(words.values()))}
    note = "The grades are taken as names. If they have an order, set their values and `ordered`."
    return Grades({"options": options, "ordered": False}, meanings, note)


def _scale(numbers: list[float], prompt: str) -> Grades:
    low, high = math.floor(min(numbers)), math.ceil(max(numbers))
    stated = {(int(a), int(b)) for a, b in _RANGE.findall(prompt)}
    fitting = [(a, b) for a, b in stated if a <= low and high <= b < a + _MOST_LEVELS]
    note = f"The scale is {low} to {high}, the range of the grades. Check that it is the judge's."
    if len(fitting) == 1:
        low, high = fitting[0]
        note = f"The scale is {low} to {high}, as the prompt says."
    elif stated:
        note = f"Warning: no one range in the prompt holds the grades. {note}"
    if high - low >= _MOST_LEVELS:
        raise InputError(f"its numbers run from {low} to {high}, which is no scale; see --label")
    keys: dict[str, Any] = {"scale": {"min": low, "max": high}}
    if high - low == 1 and any(each % 1 for each in numbers):
        keys["scale"]["step"] = 0.1
    scale = Scale(**keys["scale"])
    if any(round(each / scale.step, 9) % 1 for each in numbers):
        keys["round"] = "nearest"
        note += " Ratings between two grades are rounded in examples only."
    return Grades(keys, [rounded(each, scale, "nearest") for each in numbers], note)


@dataclass(frozen=True)
class ReplyForm:
    reply: str | None
    extract: dict[str, str] | None
    note: str


def guess_reply(prompt: str, label: str, grades: Grades, reason: str | None) -> ReplyForm:
    """`reason` is a column with people's reasons, which every graded row has."""

    def grade_among(names: list[str]) -> str | None:
        own = [name for name in names if fold_name(name) == fold_name(label)]
        return next(iter(own or [x for x in names if GRADE_NAME.fullmatch(x.lower())]), None)

    keys = list(dict.fromkeys(re.findall(r"""["'](\w+)["']\s*:""", prompt)))
    if key := grade_among(keys):
        words = {each.lower() for each in grades.keys.get("options", ())}
        answer = "answer | lower" if words == {"true", "false"} else "answer | tojson"
        cells = {key: answer if words else "answer"}
        if reason:
            cell = f"{expression_of(reason)} | tojson"
            cells |= {name: cell for name in keys if REASON_NAME.fullmatch(name.lower())}
        fields = [f"{json.dumps(name)}: {{{{{cells[name]}}}}}" for name in keys if name in cells]
        note = f"The grade is read from {key!r} in a JSON reply."
        if lacking := [name for name in keys if name not in cells]:
            note += f" The examples' replies have no {brief(lacking)}; see prompt.reply."
        return ReplyForm("{" + ", ".join(fields) + "}", {"json": key}, note)
    if tag := grade_among(re.findall(r"<(\w+)>", prompt)):
        opening, closing = f"<{tag}>", f"</{tag}>"
    elif re.search(r"\[\[[\w ]+\]\]", prompt):
        opening, closing = "[[", "]]"
    else:
        note = "Examples reply with the grade alone. If the judge says more, --smoke shows it."
        return ReplyForm(None, None, note)
    regex = rf"{re.escape(opening)}\s*(.+?)\s*{re.escape(closing)}"
    note = f"The grade is read from between {opening} and {closing}."
    return ReplyForm(f"{opening}{{{{answer}}}}{closing}", {"regex": regex}, note)

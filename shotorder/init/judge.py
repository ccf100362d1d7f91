"""Write a first judge study from graded rows and the user's own prompt."""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from shotorder.data.delimited import fold_name
from shotorder.data.labels import folded, label_text, rounded, spells_no_value
from shotorder.errors import InputError, brief, suggest
from shotorder.init import lines
from shotorder.init.answers import AnswerGuess, Columns
from shotorder.init.columns import choose_shown, columns_of, expression_of, guess_id, guess_label
from shotorder.init.files import Splits
from shotorder.init.own_prompt import written_lists
from shotorder.init.prompt_file import PromptFile
from shotorder.study.judge import Scale
from shotorder.study.load import parse_study

GRADE_NAME = re.compile(r"(.*[_.])?(score|grade|rating|verdict|pass|passed|label|quality|overall)")
REASON_NAME = re.compile(r"(.*[_.])?(reason\w*|rationale|explanation|why|critique|justification)")
_MOST_WORDS, _MOST_LEVELS = 12, 101
_GOOD_AND_BAD = [("pass", "fail"), ("yes", "no"), ("true", "false"), ("met", "unmet")]
_RANGE = re.compile(
    r"(?<![\w.-])(-?\d+)(?:\.0)?(?: \([^()]*\))? ?(?:-|\u2013|to|and) ?(\d+)(?:\.0)?(?!\.?\d)"
    r"(?! (?:sentence|word|line|paragraph))"
)
_TEXT = """\
# A judge study. docs/study-keys.md in the shotorder repository lists every key.
name: {name}
model:
{model}
data:
{data}
prompt:  # the first condition is your prompt, word for word
{prompt}
judge:
{judge}
generation:
{generation}
items:
  count: {count}  # remove this line to score every item
  reserve: {reserve}  # held back for `confirm`
{design}
"""
_EXAMPLES = """\
examples:
  sets: {sets}
  shots: {shots}
  select: {select}  # balanced, random or coverage
orders: latin  # each example in each place once
zero_shot: true"""
_SETS, _SHOTS, _REPLY_TOKENS = 3, 4, 512


_GOOD_AND_BAD += [("correct", "incorrect"), ("good", "bad"), ("safe", "unsafe")]


@dataclass(frozen=True)
class Grades:
    # The criterion's keys.
    keys: dict[str, Any]
    # Each label's grade.
    strata: list[Any]
    note: str


def _guess_grades(labels: list[str], prompt: str) -> Grades:
    """`labels` are the cells that have one."""
    meanings = list(map(folded, labels))
    words = dict(zip(meanings, map(str.strip, labels), strict=True))
    numbers = [float(meaning) for meaning in meanings if isinstance(meaning, Decimal)]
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
    if high - low == 1 and any(number % 1 for number in numbers):
        keys["scale"]["step"] = 0.1
    scale = Scale(**keys["scale"])
    if any(round(number / scale.step, 9) % 1 for number in numbers):
        keys["round"] = "nearest"
        note += " Ratings between two grades are rounded in examples only."
    return Grades(keys, [rounded(number, scale, "nearest") for number in numbers], note)


@dataclass(frozen=True)
class ReplyForm:
    reply: str | None
    extract: dict[str, str] | None
    note: str


def _guess_reply(prompt: str, label: str, grades: Grades, reason: str | None) -> ReplyForm:
    """`reason` is a column with people's reasons, which every graded row has."""

    def grade_among(names: list[str]) -> str | None:
        matches = [name for name in names if fold_name(name) == fold_name(label)]
        return next(
            iter(matches or [name for name in names if GRADE_NAME.fullmatch(name.lower())]), None
        )

    keys = list(dict.fromkeys(re.findall(r"""["'](\w+)["']\s*:""", prompt)))
    if key := grade_among(keys):
        words = {option.lower() for option in grades.keys.get("options", ())}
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


class JudgeStarter:
    """The guesses about graded rows and the prompt that judges them."""

    def __init__(self, splits: Splits, prompt: Path, label: str | None, shown: list[str]) -> None:
        self._splits, columns = splits, columns_of(splits.rows)
        prompt_file = PromptFile(prompt, list(columns))
        if prompt_file.shown and shown:
            raise InputError(f"{prompt} says which columns are shown, so remove --text")
        self._label = label or _guess_label(
            {k: x for k, x in columns.items() if k not in prompt_file.shown}
        )
        if self._label not in columns:
            raise InputError(f"{self._label!r} has fields; name one. {suggest('', columns)}")
        if fold_name(self._label) in map(fold_name, prompt_file.shown + shown):
            raise InputError(f"{self._label!r} has people's grades, so the judge mustn't see it")
        cells = columns[self._label]
        self._is_unusable = list(map(spells_no_value, cells))
        graded = [n for n, x in enumerate(cells) if label_text(x) and not self._is_unusable[n]]
        try:
            self._grades = _guess_grades([str(cells[n]) for n in graded], prompt_file.text)
        except InputError as error:
            raise InputError(f"{self._label!r}: {error}") from None
        in_pool = [n for n in graded if n < len(splits.tables[splits.pool].rows)]
        self._pool = Counter(self._grades.strata[: len(in_pool)])
        reasons = [
            name
            for name, texts in columns.items()
            if REASON_NAME.fullmatch(fold_name(name)) and name not in prompt_file.shown
            if all(label_text(texts[n]) for n in in_pool)
        ]
        self._form = _guess_reply(
            prompt_file.text, self._label, self._grades, next(iter(reasons), None)
        )
        shown = (
            prompt_file.shown
            or choose_shown(columns, self._label, AnswerGuess([]), shown, [self._label]).names
        )
        if not shown:
            raise InputError(f"name the column to judge with --text. {suggest('', columns)}")
        self._prompt, placing = prompt_file.settings(shown)
        own = prompt_file.for_any_task(shown, {})
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        found = [] if prompt_file.has_place_for_examples else written_lists(own, rows)
        # Examples that the prompt already has are the ones to move, so no others are drawn.
        self._written = next((entry for entry in found if entry.holds_examples), None)
        if self._written:
            source = self._written.source.model_dump(exclude_none=True)
            self._prompt, self._form = (
                own | {"lists": {"examples": source}},
                replace(self._form, reply=None),
            )
            placing = f"The prompt's own {self._written.lengths[0]} examples change places."
        self._notes = [f"People's grades: {self._label!r}. Shown to the judge: {shown}."]
        self._notes += [self._grades.note, placing, self._form.note]

    def notes(self) -> list[str]:
        return self._notes

    def text(self, out: Path, names: dict[str, str]) -> str:
        splits, identifier = self._splits, guess_id(list(self._splits.tables.values()))
        data = lines.data_lines(
            splits, out, [], identifier, any(self._is_unusable), not self._written
        )
        criterion = {"name": self._label.rpartition(".")[2], "label": self._label}
        sizes = self._sizes()
        text = _TEXT.format(
            **names,
            data="\n".join(f"  {line}" for line in data),
            prompt=lines.section(self._prompt | {"reply": self._form.reply}),
            judge=lines.section({"criteria": [criterion | self._grades.keys]}),
            generation=lines.section({"max_tokens": _REPLY_TOKENS, "extract": self._form.extract}),
            design=lines.list_design(["examples"]) if self._written else _EXAMPLES.format(**sizes),
            **sizes,
        )
        parse_study(yaml.safe_load(text), "With this prompt")
        return text

    def _sizes(self) -> dict[str, int | str]:
        """Choose as many items and examples as the data has room for."""
        splits, pool = self._splits, self._pool
        scored = self._is_unusable[-len(splits.tables[splits.items].rows) :].count(False)
        if splits.pool == splits.items and not self._written:
            pool = Counter({grade: count // 2 for grade, count in pool.items()})
            scored -= pool.total()
        if pool.total() < 2:
            raise InputError("there are too few graded rows to draw examples from")
        shots = min(_SHOTS, pool.total())
        # With rows to spare, as any that repeats a text is passed over.
        sets = max(1, min(_SETS, pool.total() // (2 * shots)))
        is_balanced = len(pool) > 1 and min(pool.values()) >= sets * -(-shots // len(pool))
        return {
            "count": min(scored, 100),
            "reserve": min(max(scored - 100, 0), 200),
            "sets": sets,
            "shots": shots,
            "select": "balanced" if is_balanced else "random",
        }


def _guess_label(columns: Columns) -> str:
    named = [name for name in columns if GRADE_NAME.fullmatch(fold_name(name))]
    if len(named) > 1:
        raise InputError(f"name the column of people's grades with --label: {brief(named, 200)}")
    return named[0] if named else guess_label(columns)

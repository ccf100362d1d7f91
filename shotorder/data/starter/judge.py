"""Write a first judge study from graded rows and the user's own prompt."""

import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from shotorder.data.delimited import fold_name
from shotorder.data.labels import label_text, spells_no_value
from shotorder.data.starter import lines
from shotorder.data.starter.answers import Answers, Columns
from shotorder.data.starter.columns import columns_of, guess_id, guess_label
from shotorder.data.starter.files import Splits
from shotorder.data.starter.judge_grades import GRADE_NAME, REASON_NAME, guess_grades, guess_reply
from shotorder.data.starter.judge_prompt import JudgePrompt
from shotorder.data.starter.shown import choose_shown
from shotorder.errors import InputError, brief, suggest
from shotorder.study.load import parse_study

_TEXT = """\
# A judge study. docs/judges.md and docs/own-prompts.md in the shotorder repository explain it.
name: {name}
model:
  id: {model}
  hosted: {hosted}  # if true, give its address with --endpoint
data:
{data}
prompt:  # zero-shot is your prompt, word for word
{prompt}
judge:
{judge}
generation:
{generation}
items:
  count: {count}  # remove this line to score every item
  reserve: {reserve}  # held back for `confirm`
examples:
  sets: {sets}
  shots: {shots}
  select: {select}  # balanced, random or coverage
orders: latin  # each example in each place once
zero_shot: true
"""
_SETS, _SHOTS, _REPLY_TOKENS = 3, 4, 512


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """A prompt keeps its lines, so that it can be read and edited."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _section(keys: dict[str, Any]) -> str:
    given = {key: value for key, value in keys.items() if value is not None}
    text = yaml.dump(given, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)
    return textwrap.indent(text.removesuffix("...\n").removesuffix("\n"), "  ")


class JudgeStarter:
    """The guesses about graded rows and the prompt that judges them."""

    def __init__(self, splits: Splits, prompt: Path, label: str | None, shown: list[str]) -> None:
        self._splits, columns = splits, columns_of(splits.rows)
        own = JudgePrompt(prompt, list(columns))
        if own.shown and shown:
            raise InputError(f"{prompt} says which columns are shown, so remove --text")
        self._label = label or _guess_label(
            {k: x for k, x in columns.items() if k not in own.shown}
        )
        if self._label not in columns:
            raise InputError(f"{self._label!r} has fields; name one. {suggest('', columns)}")
        if fold_name(self._label) in map(fold_name, own.shown + shown):
            raise InputError(f"{self._label!r} has people's grades, so the judge mustn't see it")
        cells = columns[self._label]
        self._is_unusable = list(map(spells_no_value, cells))
        graded = [n for n, x in enumerate(cells) if label_text(x) and not self._is_unusable[n]]
        try:
            self._grades = guess_grades([str(cells[n]) for n in graded], own.text)
        except InputError as error:
            raise InputError(f"{self._label!r}: {error}") from None
        in_pool = [n for n in graded if n < len(splits.tables[splits.pool].rows)]
        self._pool = Counter(self._grades.strata[: len(in_pool)])
        reasons = [
            name
            for name, texts in columns.items()
            if REASON_NAME.fullmatch(fold_name(name)) and name not in own.shown
            if all(label_text(texts[n]) for n in in_pool)
        ]
        self._form = guess_reply(own.text, self._label, self._grades, next(iter(reasons), None))
        shown = (
            own.shown or choose_shown(columns, self._label, Answers([]), shown, [self._label]).names
        )
        if not shown:
            raise InputError(f"name the column to judge with --text. {suggest('', columns)}")
        self._prompt, placing = own.settings(shown)
        self._notes = [f"People's grades: {self._label!r}. Shown to the judge: {shown}."]
        self._notes += [self._grades.note, placing, self._form.note]

    def notes(self) -> list[str]:
        return self._notes

    def text(self, out: Path, names: dict[str, str], hosted: bool) -> str:
        splits, identifier = self._splits, guess_id(list(self._splits.tables.values()))
        data = lines.data_lines(splits, out, [], identifier, any(self._is_unusable))
        criterion = {"name": self._label.rpartition(".")[2], "label": self._label}
        text = _TEXT.format(
            **names,
            hosted=str(hosted).lower(),
            data="\n".join(f"  {line}" for line in data),
            prompt=_section(self._prompt | {"reply": self._form.reply}),
            judge=_section({"criteria": [criterion | self._grades.keys]}),
            generation=_section({"max_tokens": _REPLY_TOKENS, "extract": self._form.extract}),
            **self._sizes(),
        )
        parse_study(yaml.safe_load(text), "With this prompt")
        return text

    def _sizes(self) -> dict[str, int | str]:
        """As many items and examples as the data has room for."""
        splits, pool = self._splits, self._pool
        scored = self._is_unusable[-len(splits.tables[splits.items].rows) :].count(False)
        if splits.pool == splits.items:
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

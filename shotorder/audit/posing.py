"""The audit's own asking of a row in one condition: its text, and the words for its answers."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from shotorder.audit.levels import ConditionSettings
from shotorder.audit.reply_texts import text_form
from shotorder.audit.rows import ShownExample, question_of
from shotorder.data.lists import parse_list
from shotorder.data.resources import Resources
from shotorder.data.tables import Row
from shotorder.data.tasks import Task
from shotorder.data.templates import Column


@dataclass(frozen=True)
class Posed:
    """`choices` are in the data's order. `names` has what else a reply may call them."""

    row: Row
    question: str
    choices: list[str]
    names: dict[str, int] = field(default_factory=dict)


class Poser:
    """`answers` and `names` are a judge's, whose rubric has the condition's words and order."""

    def __init__(
        self,
        resources: Resources,
        settings: ConditionSettings,
        answers: list[str] | None = None,
        names: dict[str, int] | None = None,
    ) -> None:
        self._resources, self._settings, self._task = resources, settings, resources.task
        self._words, self._names = answers or settings.words, names or {}
        options = resources.study.prompt.options
        source = options.source if options and self._task else None
        self._listed = Column(source, "options") if isinstance(source, str) else resources.choices

    @property
    def changes_task(self) -> bool:
        """Whether lm-eval's own task would write another prompt."""
        own = self._settings
        changes = own.template, own.marks, own.words, own.moves_options, own.swapped
        return self._task is not None and any(changes)

    def item(self, row: Row) -> Posed:
        settings = self._settings
        if not settings.swapped:
            return self._pose(row, is_example=False)
        cells = zip(settings.swapped, reversed(settings.swapped), strict=True)
        posed = self._pose(row | {here: row[there] for here, there in cells}, is_example=False)
        names = {name: settings.said_by.index(n) for name, n in posed.names.items()}
        return replace(posed, choices=[posed.choices[n] for n in settings.said_by], names=names)

    def example(self, example: ShownExample, gold: int | None) -> ShownExample:
        """Its options stay in the data's order, and its columns in their places."""
        settings = self._settings
        if settings.marks or settings.words or (self._words and settings.moves_options):
            posed = self._pose(example.row, is_example=True)
            answer = posed.choices[gold or 0]
            return replace(example, row=posed.row, question=posed.question, answer=answer)
        if self._task and settings.template:
            return replace(example, question=self._pose(example.row, is_example=True).question)
        if settings.template == self._resources.study.prompt.template:
            return example
        return replace(
            example, question=question_of(self._resources, example.row, settings.template)
        )

    def _pose(self, row: Row, *, is_example: bool) -> Posed:
        if self._task:
            return self._task_row(self._task, row, is_example=is_example)
        texts = self._words or self._texts(row)
        if self._settings.marks:
            return self._with_options(row, _bare(texts), self._settings.marks, is_example)
        question = question_of(self._resources, row, self._settings.template)
        return Posed(row, question, texts, self._names)

    def _texts(self, row: Row) -> list[str]:
        if self._listed:
            return [str(each) for each in parse_list(self._listed.read(row))]
        return self._resources.study.prompt.answers or []

    def _order(self, size: int, is_example: bool) -> list[int]:
        return list(range(size)) if is_example else self._settings.shown(size)

    def _with_options(
        self, row: Row, texts: list[str], marks: list[str], is_example: bool
    ) -> Posed:
        order, lines = self._order(len(texts), is_example), []
        for place, n in enumerate(order):
            stop = "." if marks[place][-1].isalnum() else ""
            lines.append(f"{marks[place]}{stop} {texts[n]}")
        row = row | {"options": "\n".join(lines)}
        forms = [text_form(each) for each in texts + marks[: len(texts)]]
        names = {text: n for n, text in enumerate(texts) if forms.count(forms[n]) == 1}
        question = question_of(self._resources, row, self._settings.template)
        return Posed(row, question, _marked(order, marks), names)

    def _task_row(self, task: Task, row: Row, *, is_example: bool) -> Posed:
        settings, reading = self._settings, task.read(row, as_example=is_example)
        choices = list(reading.choices)
        is_lettered = not task.writes and all(re.fullmatch(r"\(?[A-Z]\)?", x) for x in choices)
        marks = settings.words or settings.marks or choices
        if not settings.template:
            if not (is_lettered and (settings.words or settings.marks or settings.moves_options)):
                return Posed(row, reading.question, settings.words or choices)
            pieces, order = (
                _pieces(reading.question, choices, row),
                self._order(len(choices), is_example),
            )
            text = pieces[0]
            for place, n in enumerate(order):
                lead = marks[place].strip("()").join(re.split("[A-Z]", pieces[3 * place + 1]))
                text += lead + pieces[3 * n + 2] + pieces[3 * place + 3]
            return Posed(row, text, _marked(order, marks))
        if is_lettered and any(
            each.source == settings.template and "options" in each.fields
            for each in self._resources.templates
        ):
            texts = _pieces(reading.question, choices, row)[2::3]
            return replace(self._with_options(row, texts, marks, is_example), row=row, names={})
        if settings.marks:
            posed = self._with_options(row, self._texts(row) or choices, settings.marks, is_example)
            return replace(posed, row=row, names={})
        question = question_of(self._resources, row, settings.template)
        return Posed(row, question, settings.words or choices)


def _marked(order: list[int], marks: list[str]) -> list[str]:
    by_position = dict(zip(order, marks, strict=False))
    return [by_position[n] for n in sorted(order)]


def _bare(texts: list[str]) -> list[str]:
    """Without the letters that all of them may open with."""
    bare = []
    for n, text in enumerate(texts):
        letter = chr(ord("A") + n)
        found = n < 26 and re.fullmatch(rf"(?s)\s*(?:\({letter}\)\s*|{letter}[.):]\s+)(\S.*)", text)
        if not found:
            return texts
        bare.append(found[1])
    return bare


def _pieces(question: str, letters: list[str], row: Row) -> list[str]:
    """A task's question as its stem, and then each option's lead, text and what follows that."""
    pieces: list[str] = []
    for letter in (each.strip("()") for each in letters[::-1]):
        *_, lead = re.finditer(rf"(?m)(?:(?<!\S)\({letter}\)|^{letter}[.):]) *", question)
        question, rest = question[: lead.start()], question[lead.end() :]
        text = rest.rstrip()
        if not pieces:
            fitting = [x for x in _strings(row) if (rest + "\n").startswith(x + "\n")]
            text = max([rest.split("\n")[0].rstrip(), *fitting], key=len)
        pieces = [lead[0], text, rest[len(text) :], *pieces]
    return [question, *pieces]


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for each in value for text in _strings(each)]
    return [value.strip()] if isinstance(value, str) else []

"""Read what a row says about its question and choices, before any list is put in order."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shotorder.data.tables import Row
from shotorder.data.tasks import Task
from shotorder.data.templates import (
    OPTIONS,
    compiled_column,
    compiled_template,
    listed_choices,
    unlettered,
)
from shotorder.errors import InputError
from shotorder.store.layout import OPTION_ORDER, Layout

_LETTER = re.compile(r"\(?([A-Z])\)?")
_MARK = r"(?:\([A-Ha-h]\)|[A-H]\b)"
# "None of the above", "Both A and B" and their like.
_REFERENCE = re.compile(
    r"\b(?i:(?:of|all|both|neither)(?: the)?(?: options| answers| choices)?(?: listed| given)? "
    r"(?:above|below|preceding|previous|foregoing))\b"
    rf"|^(?i:(?:both|neither|either|only|options?|answers?|choices?) )*{_MARK}"
    rf"(?: ?[,&+] ?|,? (?i:and|or|nor) ){_MARK}"
    r"|^(?i:(?:both|neither|either) [a-h] (?:and|or|nor) [a-h])\b"
    rf"|^(?i:(?:the )?same as(?: option)?) {_MARK}"
)


@dataclass(frozen=True)
class LetteredText:
    """A task's question: `stem`, and then each option's lead (such as "A. "), text and gap."""

    stem: str
    leads: list[str]
    texts: list[str]
    # What follows each text. The last one ends the question.
    gaps: list[str]


@dataclass(frozen=True)
class RowChoices:
    # In the data's own order.
    texts: tuple[str, ...]
    # What the prompt lists them under. Empty if it doesn't list them.
    marks: tuple[str, ...] = ()
    # An lm-eval task's own question, and where its options stand in it.
    question: str = ""
    lettered: LetteredText | None = None
    # Set where each choice is a context of its own, and this text is scored after each.
    ending: str | None = None

    @property
    def has_reference(self) -> bool:
        """Whether an option names others by position, so that another order changes its meaning."""
        return any(_REFERENCE.search(text.strip()) for text in self.texts)


def read_choices(layout: Layout, task: Task | None, row: Row, *, as_example: bool) -> RowChoices:
    if task:
        choices = _of_task(layout, task, row, as_example=as_example)
    else:
        texts = layout.label_words or _listed(layout, row)
        choices = RowChoices(unlettered(texts) if layout.marks else texts, layout.marks)
    if 0 < len(choices.marks) < len(choices.texts):
        raise InputError(
            f"{len(choices.texts)} options need as many marks, and there are {len(choices.marks)}"
        )
    return choices


def _listed(layout: Layout, row: Row) -> tuple[str, ...]:
    if isinstance(layout.choices, str):
        return listed_choices(compiled_column(layout.choices, "prompt.choices").read(row))
    return layout.choices


def _of_task(layout: Layout, task: Task, row: Row, *, as_example: bool) -> RowChoices:
    reading, words = task.read(row, as_example=as_example), layout.label_words
    choices = RowChoices(words or reading.choices, question=reading.question)
    if reading.choices_lead:
        if layout.template or layout.marks or words or layout.lists:
            raise InputError("this task's choices are contexts, so only its instruction can vary")
        return replace(choices, ending=reading.answer)
    moves_options = not as_example and any(spec.name == OPTION_ORDER for spec in layout.lists)
    lists_options = bool(layout.marks or words or moves_options)
    if layout.template:
        lists_options = OPTIONS in compiled_template(layout.template).fields
    if lists_options and not task.writes and all(map(_LETTER.fullmatch, reading.choices)):
        lettered = _find_options(reading.question, reading.choices, row)
        marks = words or layout.marks or reading.choices
        return replace(choices, texts=tuple(lettered.texts), marks=marks, lettered=lettered)
    if layout.marks and layout.template:
        return replace(choices, texts=_listed(layout, row) or reading.choices, marks=layout.marks)
    if layout.marks or moves_options:
        raise InputError(
            "this task's text lists no options. Add prompt.options, and a vary.template whose "
            "levels show {{options}}."
        )
    return choices


def _find_options(question: str, letters: Sequence[str], data: Any) -> LetteredText:
    """`data` holds the options' texts somewhere, which tells where the last one ends."""
    leads: list[re.Match[str]] = []
    # From the end, since the stem may have a lettered list of its own.
    for letter in (letter.strip("()") for letter in reversed(letters)):
        lead = re.compile(rf"(?<!\S)\({letter}\) *|^{letter}[.):] *", re.MULTILINE)
        matches = list(lead.finditer(question, 0, leads[0].start() if leads else len(question)))
        if not matches:
            raise InputError(f"the task's text has no option {letter} to move or to mark anew")
        leads.insert(0, matches[-1])
    ends = [match.start() for match in leads[1:]]
    stretches = [question[lead.end() : end] for lead, end in zip(leads, ends, strict=False)]
    rest = question[leads[-1].end() :]
    texts = [*(stretche.rstrip() for stretche in stretches), _last_option(rest, data)]
    gaps = [stretch[len(text) :] for stretch, text in zip([*stretches, rest], texts, strict=True)]
    return LetteredText(question[: leads[0].start()], [match[0] for match in leads], texts, gaps)


def _last_option(rest: str, data: Any) -> str:
    """The first line of `rest`, or more if the data has a text that goes on."""
    line = rest.partition("\n")[0].rstrip()
    longer = (x for x in texts_in(data) if len(x) > len(line) and f"{rest}\n".startswith(f"{x}\n"))
    return max(longer, key=len, default=line)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)

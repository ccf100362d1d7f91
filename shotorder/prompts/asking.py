"""How a style asks one row: its text, its options, and what to say for each of its answers.

Answers stay in the data's own order, wherever their options are shown. So a score, a prediction
and a label mean the same in every condition.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from shotorder.data.options import OPTIONS, listed_choices, option_lines, unlettered
from shotorder.data.rows import ExampleRow
from shotorder.data.tables import Row
from shotorder.data.tasks import Task
from shotorder.data.templates import compiled_column, compiled_template
from shotorder.errors import InputError
from shotorder.prompts.lettered import are_letters, find_options
from shotorder.prompts.matching import as_text
from shotorder.prompts.prompt import PromptStyle, Question


def ask(style: PromptStyle, task: Task | None, row: Row) -> Question:
    """Only an item's options and columns move, so that the examples are no second change."""
    if not style.swap:
        return _question(style, task, row, as_example=False)
    first, second = style.swap.columns
    swapped = {**row, first: row[second], second: row[first]}
    question = _question(style, task, swapped, as_example=False)
    to = style.swap.answers
    return replace(
        question,
        choices=tuple(question.choices[n] for n in to),
        spellings={spelling: to[n] for spelling, n in question.spellings.items()},
    )


def show(style: PromptStyle, task: Task | None, example: ExampleRow) -> ExampleRow:
    """A drawn example, in the style's template and words."""
    if style.label_words or style.marks or (task and style.template):
        question = _question(replace(style, option_order=None), task, example.row, as_example=True)
        is_relabelled = style.label_words or style.marks
        answer = question.choices[example.label or 0] if is_relabelled else example.answer
        return replace(example, row=dict(question.row), question=question.text, answer=answer)
    if task:
        return example
    return replace(example, question=compiled_template(style.template or "").render(example.row))


def _question(style: PromptStyle, task: Task | None, row: Row, *, as_example: bool) -> Question:
    if task:
        return _of_task(style, task, row, as_example=as_example)
    texts = style.label_words or _own_choices(style, row)
    if style.marks:
        return _with_options(style, row, unlettered(texts), style.marks)
    if style.bare_question:
        text = str(compiled_column(style.bare_question, "prompt.bare_question").read(row))
    else:
        text = compiled_template(style.template or "").render(row)
    return Question(text, texts, row=row, spellings=dict(style.spellings))


def _own_choices(style: PromptStyle, row: Row) -> tuple[str, ...]:
    if isinstance(style.choices, str):
        return listed_choices(compiled_column(style.choices, "prompt.choices").read(row))
    return style.choices


def _with_options(
    style: PromptStyle, row: Row, texts: Sequence[str], marks: Sequence[str]
) -> Question:
    shown = _shown(style, len(texts))
    row = {**row, OPTIONS: option_lines(marks, [texts[n] for n in shown])}
    text = compiled_template(style.template or "").render(row)
    return Question(text, _marks_of(shown, marks), row=row, spellings=_by_text(texts, marks))


def _by_text(texts: Sequence[str], marks: Sequence[str]) -> dict[str, int]:
    """A reply may give an option's text, unless that could be a mark or another option."""
    uses = Counter(map(as_text, [*texts, *marks[: len(texts)]]))
    return {text: n for n, text in enumerate(texts) if uses[as_text(text)] == 1}


def _shown(style: PromptStyle, options: int) -> Sequence[int]:
    return style.option_order.permutation(options) if style.option_order else range(options)


def _marks_of(shown: Sequence[int], marks: Sequence[str]) -> tuple[str, ...]:
    if len(shown) > len(marks):
        raise InputError(f"{len(shown)} options need as many marks, and there are {len(marks)}")
    return tuple(marks[shown.index(n)] for n in range(len(shown)))


def _of_task(style: PromptStyle, task: Task, row: Row, *, as_example: bool) -> Question:
    reading = task.read(row, as_example=as_example)
    ending = reading.answer if reading.choices_lead else None
    own = Question(reading.question, reading.choices, task.description(row), ending, row, True)
    if not (style.template or style.changes_answers):
        return own
    if reading.choices_lead:
        raise InputError("this task's choices are contexts, so only its instruction can vary")
    if style.template:
        lists_options = OPTIONS in compiled_template(style.template).fields
    else:
        lists_options = bool(style.marks or style.label_words or style.option_order)
    if lists_options and are_letters(reading.choices) and not task.writes:
        marks = style.label_words or style.marks or reading.choices
        found = find_options(reading.question, reading.choices, row)
        if style.template:
            asked = _with_options(style, row, found.texts, marks)
        else:
            shown = _shown(style, len(found.texts))
            text = found.written(marks, [found.texts[n] for n in shown])
            asked = Question(text, _marks_of(shown, marks), row=row)
    elif style.marks and style.template:
        asked = _with_options(style, row, _own_choices(style, row) or reading.choices, style.marks)
    elif style.marks or style.option_order:
        raise InputError(
            "this task's text lists no options. Add prompt.options, and a vary.template whose "
            "levels show {{options}}."
        )
    else:
        text = compiled_template(style.template).render(row) if style.template else own.text
        asked = Question(text, style.label_words or reading.choices, row=row)
    return replace(own, text=asked.text, choices=asked.choices)

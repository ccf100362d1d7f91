"""What a page is made of. Every report is a list of sections, and one template shows them all."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from shotorder.data import autorubric
from shotorder.data.tools import as_tools, names_of
from shotorder.report.comparison.matrix import Matrix
from shotorder.report.finding import Finding
from shotorder.report.plotting import Picture
from shotorder.report.table import ReportTable
from shotorder.study.judge import Criterion, Judge
from shotorder.study.schema import DEFAULT_TEMPLATE, TOOLS, StudyConfig


def _prompt_parts(study: StudyConfig) -> list[tuple[str, str]]:
    """The name and the text of each part that the study has."""
    return [(name, text) for name, text in _parts(study) if text]


def _parts(study: StudyConfig) -> Iterator[tuple[str, str | None]]:
    prompt = study.prompt
    yield "lm-eval task", study.task
    for number, turn in enumerate(prompt.messages or [], 1):
        if turn == "examples":
            yield f"Message {number}", "The examples, as user and assistant turns."
        else:
            yield f"Message {number}, {turn.role}", turn.text or _quoted("")
    yield "Instruction", prompt.instruction
    if study.judge:
        yield from _rubric(study.judge)
    yield "Requests", "As they were logged." if prompt.logged else None
    has_template = study.shows_item or not (
        prompt.messages or prompt.logged or study.shows_whole_row
    )
    if has_template and not study.task:
        default = autorubric.TEMPLATE if study.judge else DEFAULT_TEMPLATE
        yield "Template", prompt.template or default
    for name in prompt.lists or {}:
        source, entries = prompt.in_prompt(name), prompt.constant_lists.get(name, [])
        where = source and (source.regex or f"The first {source.turns} exchanges")
        yield f"The list {name}", where or "\n".join(entries)
    tools = prompt.constant_lists.get(TOOLS) if prompt.tools else None
    if prompt.tools:
        yield "Tools", ", ".join(names_of(as_tools(tools))) if tools else prompt.tools_column
    yield "An example's reply", prompt.reply
    yield "Bare question", prompt.bare_question
    if isinstance(prompt.choices, str):
        yield "Each row's choices", prompt.choices
    elif prompt.answers:
        yield "Choices", ", ".join(map(_quoted, prompt.answers))
    # A task brings separators of its own, and the user's own turns have none.
    if study.has_examples and not study.task and "examples" not in (prompt.messages or []):
        yield "Before an answer", _quoted(prompt.answer_separator)
        yield "Between examples", _quoted(prompt.example_separator)
    criteria = study.judge.criteria if study.judge else []
    has_reasons = any(criterion.reason for criterion in criteria) or (
        study.judge and study.judge.reasons
    )
    if study.examples.reason or has_reasons:
        yield "Before a reason", _quoted(prompt.reason_separator)
    if prompt.chat and study.has_examples and not prompt.messages:
        yield "Chat, with examples at", ", ".join(study.placements or ["user-start"])


def _rubric(judge: Judge) -> Iterator[tuple[str, str | None]]:
    yield "Guidelines", judge.guidelines
    if judge.autorubric:
        yield "Criteria", "Those of the AutoRubric data set."
    for criterion in judge.criteria:
        asked = f"{criterion.requirement}\n" if criterion.requirement else ""
        yield f"Criterion {criterion.name}", f"{asked}Grades: {_grades(criterion)}"


def _grades(criterion: Criterion) -> str:
    if scale := criterion.scale:
        return f"{scale.min:g} to {scale.max:g}, in steps of {scale.step:g}"
    if criterion.options:
        return ", ".join(_quoted(option.label) for option in criterion.options)
    return "met or unmet"


def _quoted(text: str) -> str:
    """Quote the text, so that its white space shows."""
    return json.dumps(text, ensure_ascii=False)


@dataclass(frozen=True)
class Paragraph:
    """Backticks in its sentences mark code."""

    sentences: Sequence[str | None]
    is_aside: bool = False


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[str]


@dataclass(frozen=True)
class Definitions:
    entries: Iterable[tuple[str, str]]
    is_verbatim: bool = False


@dataclass(frozen=True)
class Folded:
    """A table that the reader opens."""

    table: ReportTable | None


@dataclass(frozen=True)
class Details:
    summary: str
    blocks: Sequence["Block"]


# Text is a paragraph that is shown as it is. None, and a block with no content, show nothing.
Block = (
    str
    | Paragraph
    | Bullets
    | Definitions
    | Picture
    | ReportTable
    | Folded
    | Details
    | Matrix
    | None
)


@dataclass(frozen=True)
class Section:
    heading: str | None
    blocks: Sequence[Block]
    # "answer" is the box at the top, and "folded" shows only its heading until it is opened.
    style: Literal["", "answer", "folded"] = ""

    @property
    def is_empty(self) -> bool:
        return not any(map(_has_content, self.blocks))


def _has_content(block: Block) -> bool:
    match block:
        case Paragraph(sentences) | Bullets(sentences):
            return any(sentences)
        case Folded(table):
            return _has_content(table)
        case ReportTable():
            return bool(block.rows)
    return bool(block)


def aside(sentence: str | None) -> Paragraph:
    return Paragraph([sentence], is_aside=True)


def answer(sentences: Sequence[str], picture: Picture | None = None) -> Section:
    """The first sentence is the answer, and the others are the figures that show it."""
    return Section(None, [Paragraph(sentences[:1]), Bullets(sentences[1:]), picture], "answer")


def evidence_heading(sentences: Sequence[str] = ()) -> Section:
    """It stands above the folded sections."""
    hint = aside("Open a heading below for its figures and tables.")
    return Section("Evidence", [Bullets(sentences), hint])


def folded(heading: str, *blocks: Block) -> Section:
    return Section(heading, blocks, "folded")


def opening(
    finding: Finding, picture: Picture | None = None, remedies: Sequence[Block] = ()
) -> list[Section]:
    commands = [Paragraph([f"The next command is `{command}`."]) for command in finding.next]
    return [
        answer(finding.real, picture),
        Section("Cautions", [Bullets(finding.cautions)]),
        Section("What to do", [Paragraph(finding.advice), *commands, *remedies]),
        Section("Other results", [Bullets(finding.also)]),
    ]


def prompt_section(study: StudyConfig) -> Section:
    parts = list(_prompt_parts(study))
    return folded("The prompt", Definitions(parts, is_verbatim=True) if parts else None)

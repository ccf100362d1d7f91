"""What a page is made of. Every report is a list of sections, and one template shows them all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shotorder.report.comparison.matrix import Matrix
from shotorder.report.figures import Picture
from shotorder.report.prompt_text import prompt_parts
from shotorder.report.table import ReportTable
from shotorder.study.schema import StudyConfig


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
    # "finding" is the box at the top, and "part" opens a report within the report.
    style: str = ""


def aside(sentence: str | None) -> Paragraph:
    return Paragraph([sentence], is_aside=True)


def finding(*blocks: Block) -> Section:
    return Section(None, blocks, "finding")


def prompt_section(study: StudyConfig) -> Section:
    parts = list(prompt_parts(study))
    return Section("The prompt" if parts else None, [Definitions(parts, is_verbatim=True)])

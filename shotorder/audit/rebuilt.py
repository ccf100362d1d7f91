"""What goes into rebuilding a prompt or reading a reply, and what comes out."""

from dataclasses import dataclass, field

from shotorder.audit.rows import ShownExample
from shotorder.data.tables import Row
from shotorder.data.task_marking import Marking


@dataclass(frozen=True)
class PromptParts:
    """The texts of one item in one condition, before they are joined."""

    instruction: str | None
    rubric: str
    examples: list[ShownExample]
    placement: str | None
    # The item's row, for what a task or `bare_question` reads. A probe borrows the first item's.
    row: Row
    question: str
    choices: list[str]


@dataclass(frozen=True)
class Asked:
    """What a reply is read and marked against."""

    question: str
    # For free text, the accepted answers.
    choices: list[str]
    gold: int | None
    criterion: str | None
    # What each of a judge's choices is worth.
    values: list[float | None] | None
    # Of an lm-eval task that writes, whose filters may look at the row.
    marking: Marking | None = None
    row: Row = field(default_factory=dict)
    # The data's own words for the choices, and what else a reply may call them.
    meanings: list[str] = field(default_factory=list)
    names: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class RebuiltPrompt:
    """One entry for each choice, in every list."""

    contexts: list[str]
    continuations: list[str]
    context_tokens: list[list[int]]
    candidate_tokens: list[list[int]]
    has_clean_boundary: bool
    # Whether it was fitted to the chat template, in a way that lm-eval doesn't know.
    is_adapted: bool = False

    @property
    def texts(self) -> list[str]:
        return [a + b for a, b in zip(self.contexts, self.continuations, strict=True)]

    @property
    def length(self) -> int:
        """In tokens, with the longest choice."""
        pairs = zip(self.context_tokens, self.candidate_tokens, strict=True)
        return max(len(front) + len(tail) for front, tail in pairs)

"""What every metric for free text offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from shotorder.data.rows import Item


class TextMetric(ABC):
    """`labels` are the item's accepted answers, as the data has them."""

    # Whether `credit` can lie between 0 and 1.
    gives_partial_credit = False
    # Whether `distance` can.
    has_distances = False
    # Whether no part of a reply may be taken for a reason or for an invented question.
    reads_whole_reply = False
    # Whether two answers can be told apart only by their label.
    needs_label = False
    # Whether the label has a say in how a reply is read.
    reads_label = False
    # The name of the metric that reads replies for a vote, where this one can't without a label.
    voter: str | None = None
    # Whether planning can mark one label as every item's answer.
    has_constant = True

    def for_item(self, item: Item) -> Self:
        """Return the metric for one item, if it needs more of that than its labels."""
        return self

    def check(self) -> None:
        """Refuse a study, before any call, if this metric couldn't be computed."""
        return

    def line_of(self, text: str, lines: list[str]) -> str | None:
        """Return what to read of a reply or its extract. `lines` are those that aren't blank."""
        return self.one_line(lines)

    def one_line(self, lines: list[str]) -> str | None:
        """Return the line to read. By default a reply of several lines can't be read."""
        return lines[0] if len(lines) == 1 else None

    @abstractmethod
    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        """The form in which answers are compared and hashed. None if the line can't be read."""

    def right_answers(self, labels: Sequence[str]) -> list[str] | None:
        """All answers that are right, if they can be listed. An audit then needs no reply."""
        return None

    def is_right(self, answer: str, labels: Sequence[str]) -> bool:
        return answer in (self.right_answers(labels) or ())

    def credit(self, answer: str, labels: Sequence[str]) -> float:
        return float(self.is_right(answer, labels))

    def credit_of_label(self, label: str, labels: Sequence[str]) -> float:
        """Return the credit for giving another item's label as the reply."""
        answer = self.answer(label, labels, is_extracted=True)
        return 0 if answer is None else self.credit(answer, labels)

    def distance(self, answer: str, other: str) -> float:
        """Say how far two answers disagree, from 0 to 1."""
        return float(answer != other)

    def distances(self, answers: Sequence[str]) -> list[list[float]]:
        """Return each answer's distance from each earlier one, rounded as a run stores them."""
        return [
            [round(self.distance(answer, earlier), 4) for earlier in answers[:n]]
            for n, answer in enumerate(answers)
        ]

    def fields(self, answer: str, labels: Sequence[str]) -> dict[str, bool]:
        """Say which fields of the label the answer has right, if a label has fields."""
        return {}

    def identity(self, answer: str) -> str:
        """Return the part of an answer that must change for a flip."""
        return answer

    def value(self, answer: str, line: str) -> Any:
        """Return the answer as an application gets it. `line` is what it was read from."""
        return line.strip()

    def entries(self, answer: str) -> list[int] | None:
        """Return the indices of the list's entries that the answer names, if it names any."""
        return None

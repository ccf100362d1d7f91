"""The metrics for free text. Each turns a reply's line into an answer, and says if it is right."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from shotorder.prompts.matching import as_number, as_text, unit_of, without_lead_in
from shotorder.study import reply_forms as forms


class TextMetric(ABC):
    """`labels` are the item's accepted answers, as the data has them."""

    @abstractmethod
    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        """The form in which answers are compared and hashed. None if the line can't be read."""

    def right_answers(self, labels: Sequence[str]) -> list[str] | None:
        """All answers that are right, if they can be listed. An audit then needs no reply."""
        return None

    def is_right(self, answer: str, labels: Sequence[str]) -> bool:
        return answer in (self.right_answers(labels) or ())


class SameText(TextMetric):
    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        answer, right = as_text(line), self.right_answers(labels)
        if answer in right:
            return answer
        says_more = not is_extracted and _says_more(line, right)
        return None if says_more or not any(map(str.isalnum, answer)) else answer

    def right_answers(self, labels: Sequence[str]) -> list[str]:
        return list(map(as_text, labels))


class SameNumber(SameText):
    """An item whose labels are no numbers is matched as text."""

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        numbers, answer = _numbers(labels), as_number(line)
        if not numbers:
            return super().answer(line, labels, is_extracted)
        # 50% could be meant as 50 or as 0.5.
        if not answer or all(answer.endswith("%") != number.endswith("%") for number in numbers):
            return None
        # 2 hours isn't 2 minutes, and 120 minutes may be.
        units = {unit_of(label) for label in labels if as_number(label)}
        return None if unit_of(line) and not units & {"", unit_of(line)} else answer

    def right_answers(self, labels: Sequence[str]) -> list[str]:
        return _numbers(labels) or super().right_answers(labels)


def _numbers(labels: Sequence[str]) -> list[str]:
    return list(filter(None, map(as_number, labels)))


def _says_more(line: str, right: list[str]) -> bool:
    """Whether `line` is a sentence or a structure, which no label would equal even if right."""
    if forms.MORE_THAN_AN_ANSWER.search(without_lead_in(line)):
        return True
    words = as_text(line)
    return bool(forms.SENTENCE.search(words)) and any(f" {x} " in f" {words} " for x in right)


# By `generation.match`.
METRICS: dict[str, TextMetric] = {"text": SameText(), "number": SameNumber()}

"""Worked answers: reasoning, then a mark such as `####`, then the answer itself."""

import re
from dataclasses import dataclass
from math import ceil
from typing import Any

from shotorder import limits
from shotorder.study.reply_forms import AMOUNT

# Each mark, and the regex that finds the answer after it in a reply.
_MARKS = {
    "####": r"#### *(.+)",
    "answer is:": r"[Aa]nswer is:? *(.+)",
    "answer is": r"[Aa]nswer is:? *(.+)",
    "Answer:": r"[Aa]nswer: *(.+)",
    "answer:": r"[Aa]nswer: *(.+)",
}
_LONGEST_ANSWER = 100
# Arithmetic takes more tokens than prose, and a model is often wordier than the data.
_CHARACTERS_PER_TOKEN = 2
_LEAST_TOKENS = 256


@dataclass(frozen=True)
class Worked:
    mark: str
    # For each label, whether it ends in the mark and an answer.
    is_marked: list[bool]
    are_numbers: bool
    max_tokens: int

    @property
    def regex(self) -> str:
        return _MARKS[self.mark]

    @property
    def instruction(self) -> str:
        """Zero-shot has no example to show the form."""
        ending = f"The {self.mark}" if self.mark.startswith("answer is") else self.mark
        return f'Think step by step. End with a line that has "{ending}" and the answer alone.'

    def label(self, cell: str) -> str:
        """The expression for the answer in `cell`. It is blank for a row that has none."""
        answer = f"{cell}.split({self.mark!r})[-1] | trim"
        if all(self.is_marked):
            return f"{{{{{answer}}}}}"
        is_marked = f"{self.mark!r} in ({cell} or '') | string and '\\n' not in {answer}"
        return f"{{{{{answer} if {is_marked} else ''}}}}"


def find_worked(labels: list[Any]) -> Worked | None:
    """None unless nine in ten labels have reasoning and then one of the marks."""
    for mark in _MARKS:
        parts = [x.rpartition(mark) if isinstance(x, str) else ("", "", "") for x in labels]
        is_marked = [bool(found and re.fullmatch(".+", last.strip())) for _, found, last in parts]
        answers = [
            last.strip().removesuffix(".")
            for (work, _, last), has_answer in zip(parts, is_marked, strict=True)
            if has_answer and len(work.split()) > 2 and len(last) <= _LONGEST_ANSWER
        ]
        if len(answers) >= 0.9 * len(labels):
            numbers = sum(bool(AMOUNT.fullmatch(each)) for each in answers)
            tokens = 64 * ceil(max(len(str(x)) for x in labels) / _CHARACTERS_PER_TOKEN / 64)
            tokens = min(max(tokens, _LEAST_TOKENS), limits.GENERATED_TOKENS)
            return Worked(mark, is_marked, numbers > len(answers) / 2, tokens)
    return None

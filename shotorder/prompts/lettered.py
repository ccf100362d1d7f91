"""Find the options in the text of an lm-eval task whose answers are letters, and move them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shotorder.errors import InputError

_LETTER = re.compile(r"\(?([A-Z])\)?")


@dataclass(frozen=True)
class Lettered:
    """The question is `stem`, and then each option's lead (such as "A. "), text and gap."""

    stem: str
    leads: list[str]
    texts: list[str]
    # What follows each text. The last one ends the question.
    gaps: list[str]

    def written(self, marks: Sequence[str], texts: Sequence[str]) -> str:
        parts = [self.stem]
        for lead, mark, text, gap in zip(self.leads, marks, texts, self.gaps, strict=False):
            letter = lead.strip("().: \t")
            parts += [lead.replace(letter, mark.strip("()")), text, gap]
        return "".join(parts)


def are_letters(choices: Sequence[str]) -> bool:
    return all(map(_LETTER.fullmatch, choices))


def find_options(question: str, letters: Sequence[str], data: Any) -> Lettered:
    """`data` holds the options' texts somewhere, which tells where the last one ends."""
    found: list[re.Match[str]] = []
    # From the end, since the stem may have a lettered list of its own.
    for letter in (each.strip("()") for each in reversed(letters)):
        lead = re.compile(rf"(?<!\S)\({letter}\) *|^{letter}[.):] *", re.MULTILINE)
        matches = list(lead.finditer(question, 0, found[0].start() if found else len(question)))
        if not matches:
            raise InputError(f"the task's text has no option {letter} to move or to mark anew")
        found.insert(0, matches[-1])
    ends = [each.start() for each in found[1:]]
    stretches = [question[lead.end() : end] for lead, end in zip(found, ends, strict=False)]
    rest = question[found[-1].end() :]
    texts = [*(each.rstrip() for each in stretches), _last_option(rest, data)]
    gaps = [each[len(text) :] for each, text in zip([*stretches, rest], texts, strict=True)]
    return Lettered(question[: found[0].start()], [each[0] for each in found], texts, gaps)


def _last_option(rest: str, data: Any) -> str:
    """The first line of `rest`, or more if the data has a text that goes on."""
    line = rest.partition("\n")[0].rstrip()
    longer = (x for x in _texts(data) if len(x) > len(line) and f"{rest}\n".startswith(f"{x}\n"))
    return max(longer, key=len, default=line)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)

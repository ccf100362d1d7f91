"""`extract`: take the answer's text out of a longer reply. Each gives None if it finds none."""

import re
from typing import Any

from shotorder.score import forms
from shotorder.score.metrics import as_text
from shotorder.score.objects import json_objects
from shotorder.study.generation import Extract, Finder, matches_of


def extracted(reply: str, extract: Extract) -> str | None:
    if isinstance(extract, Finder):
        if extract.regex is not None:
            return _by_regex(reply, extract.regex, extract.take)
        return _by_json(reply, str(extract.path))
    lines = lines_of(reply)
    if not lines:
        return None
    return lines[0] if extract == "first-line" else lines[-1]


def lines_of(reply: str) -> list[str]:
    """Split a reply into lines, leaving out blank ones and the fences around code."""
    lines = [line.strip() for line in reply.splitlines()]
    return [
        line
        for line in lines
        if line and (not line.startswith(forms.FENCE) or line.count(forms.FENCE) > 1)
    ]


def _by_regex(reply: str, pattern: str, take: str | None) -> str | None:
    """Matches that differ give no answer, unless the study says which one to take."""
    matches = matches_of(pattern, reply)
    if take:
        matches = matches[:1] if take == "first" else matches[-1:]
    texts = (_taken(reply, pattern, match) for match in matches)
    first = next(texts, None)
    is_certain = first and all(text and as_text(text) == as_text(first) for text in texts)
    return first if is_certain else None


def _taken(reply: str, pattern: str, match: Any) -> str | None:
    """The match's first group, made whole: `(\\d)` on 4.5 gives 4.5, because 4 wasn't said."""
    group = 1 if match.re.groups else 0
    if not match[group]:
        return None
    start, end = match.span(group)

    def is_spelt_out(left: int, right: int) -> bool:
        """Whether the pattern itself asks for this text, as `(\\d)/5` does and `.*` doesn't."""
        blanked = forms.JOINING.sub(forms.BLANK, reply[left:right])
        others = matches_of(pattern, reply[:left] + blanked + reply[right:])
        return all(other.span(group) != (start, end) for other in others)

    left, right = _whole(reply, start, end)
    may_cut_start = match.start() < start and not forms.INSIDE_NUMBER.match(reply, start)
    may_cut_end = end < match.end() and not forms.INSIDE_NUMBER.match(reply, end)
    if left < start and may_cut_start and is_spelt_out(left, start):
        left = start
    if end < right and may_cut_end and is_spelt_out(end, right):
        right = end
    return reply[left:right]


def _whole(reply: str, start: int, end: int) -> tuple[int, int]:
    """The span, with the rest of any number or word that its ends cut."""

    def is_letter(position: int) -> bool:
        return bool(forms.LETTER.match(reply, position))

    if reply[start].isdigit() or is_letter(start):
        starts = forms.WORD_STARTS if is_letter(start) else forms.NUMBER_STARTS
        before = starts.search(reply[max(0, start - forms.REACH) : start])
        start -= len(before[0]) if before else 0
    if reply[end - 1].isdigit() or is_letter(end - 1):
        goes_on = forms.WORD_GOES_ON if is_letter(end - 1) else forms.NUMBER_GOES_ON
        after = goes_on.match(reply, end)
        end += len(after[0]) if after else 0
    return start, end


def _by_json(reply: str, path: str) -> str | None:
    """The value at `path`, if all the reply's objects that have one agree, and the rest of it."""
    documents, rest = json_objects(reply)
    given = [value for document in documents if (value := _at(document, path)) is not None]
    if not given or any(value != given[0] for value in given):
        return None
    value = str(given[0]).lower() if isinstance(given[0], bool) else given[0]
    if not isinstance(value, str):
        return None
    strays = re.findall(forms.STRAY_VALUE.format(re.escape(path.rpartition(".")[2])), rest)
    return value if all(value.startswith("".join(stray)) for stray in strays) else None


def _at(value: Any, path: str) -> Any:
    """`path` is keys and list positions, joined by dots."""
    for step in path.split("."):
        if isinstance(value, list):
            value = {str(position): entry for position, entry in enumerate(value)}
        if not isinstance(value, dict):
            return None
        value = value.get(step)
    return value

"""The lists that stand in a finished prompt: a pattern's matches, and a chat's first exchanges."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shotorder.data.messages import Messages, exchanges, texts_of, with_exchanges, with_texts
from shotorder.study.generation import matches_of
from shotorder.study.schema import PromptList

# It keeps the examples' place while a pattern searches the rest of the prompt.
EXAMPLES = "\ufdd0\ufdd1"
_WORD = re.compile(r"[^\W_]|\ufdd0")


@dataclass(frozen=True)
class Span:
    """Where an entry stands: in which message, and in which of that message's texts."""

    message: int
    part: int
    start: int
    end: int
    text: str
    # The match before the entry, such as its number.
    lead: str
    # Whether no word stands between it and the match before.
    is_adjacent: bool


def _spans_in(pattern: str, position: int, message: dict[str, Any]) -> Iterator[Span]:
    """With a group in the pattern, only the first group is an entry."""
    is_adjacent = False
    for part, text in enumerate(texts_of(message)):
        offset = seen = 0
        for piece in text.split(EXAMPLES):
            for match in matches_of(pattern, piece, re.MULTILINE):
                start, end = (offset + x for x in match.span(1 if match.re.groups else 0))
                opening = offset + match.start()
                if seen <= start < end:
                    is_adjacent &= not _WORD.search(text, seen, opening)
                    lead = text[opening:start]
                    yield Span(position, part, start, end, text[start:end], lead, is_adjacent)
                    is_adjacent, seen = True, max(end, offset + match.end())
            offset += len(piece) + len(EXAMPLES)
        is_adjacent &= not _WORD.search(text, seen)


def matched_spans(source: PromptList, messages: Messages) -> list[Span]:
    """Return every match in the messages that `source` searches, whatever its block."""
    positions = [n for n, message in enumerate(messages) if message["role"] != EXAMPLES]
    if number := source.message:
        positions = positions[number - (number > 0) :][:1] if abs(number) <= len(positions) else []
    return [span for n in positions for span in _spans_in(str(source.regex), n, messages[n])]


def blocks_of(spans: Sequence[Span]) -> list[list[Span]]:
    blocks: list[list[Span]] = []
    for span in spans:
        if not span.is_adjacent:
            blocks.append([])
        blocks[-1].append(span)
    return [block for block in blocks if block[1:]]


class InnerList:
    def __init__(self, source: PromptList, messages: Messages) -> None:
        self._source, self._messages = source, messages
        self._spans = matched_spans(source, messages) if source.regex else []
        if source.block:
            self._spans = next(iter(blocks_of(self._spans)[source.block - 1 :]), [])

    @property
    def entries(self) -> list[Any]:
        if turns := self._source.turns:
            return exchanges(self._messages)[:turns]
        return [span.text for span in self._spans]

    def filled(self, entries: Sequence[Any]) -> Messages:
        """Return the messages with `entries` in the places of their own."""
        if self._source.turns:
            return with_exchanges(self._messages, entries)
        texts = list(map(texts_of, self._messages))
        for span, entry in reversed([*zip(self._spans, entries, strict=True)]):
            text = texts[span.message][span.part]
            texts[span.message][span.part] = text[: span.start] + entry + text[span.end :]
        return list(map(with_texts, self._messages, texts))

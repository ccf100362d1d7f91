"""The user's own prompt: the places in `prompt.messages`, and the template `prompt.reply`."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from shotorder.data.templates import OwnTemplate
from shotorder.study.schema import PLACE, PLACES

_ANSWER = re.compile(r"\{\{-?\s*answer\b.*?\}\}", re.DOTALL)
_NEXT_JINJA = re.compile(r"\{[{%#]")


class MessageText:
    """Only a place such as `{{item}}` or `{{column}}` is filled. Other braces stay as written."""

    def __init__(self, content: str) -> None:
        texts = PLACE.split(content)
        self._written = texts[::2]
        self._places = [OwnTemplate(each, "prompt.messages", PLACES) for each in texts[1::2]]
        self.fields = [name for place in self._places for name in place.fields]

    def render(self, row: Mapping[str, Any], given: Mapping[str, str]) -> str:
        filled = [place.fill(row, given) for place in self._places]
        return "".join(a + b for a, b in zip(self._written, [*filled, ""], strict=True))


class ReplyTemplate:
    """How an example is answered."""

    def __init__(self, source: str) -> None:
        self._whole = OwnTemplate(source, "prompt.reply", ["answer"])
        self.fields = self._whole.fields
        self.shows_answer = bool(re.search(r"\{[{%][^}]*\banswer\b", source))
        # The part that ends with the answer, if an item can be scored by it: it shows no column.
        self._to_answer: OwnTemplate | None = None
        self.after_answer = ""
        if (answer := _ANSWER.search(source)) and "{%" not in source[: answer.end()]:
            head = OwnTemplate(source[: answer.end()], "prompt.reply", ["answer"])
            self._to_answer = None if head.fields else head
            self.after_answer = _NEXT_JINJA.split(source[answer.end() :])[0].rstrip()

    @property
    def can_be_scored(self) -> bool:
        return self._to_answer is not None

    def render(self, row: Mapping[str, Any], answer: str) -> str:
        return self._whole.fill(row, {"answer": answer})

    def scored(self, choices: Sequence[str]) -> tuple[str, ...]:
        """The reply up to each choice. Where one starts another, as 1 does 10, a little further."""
        if self._to_answer is None:
            return ()
        texts = [self._to_answer.fill({}, {"answer": choice}) for choice in choices]
        ending = self.after_answer if one_starts_another(texts) else ""
        return tuple(text + ending for text in texts)


def one_starts_another(texts: Sequence[str]) -> bool:
    return any(later.startswith(earlier) for earlier, later in pairwise(sorted(texts)))


compiled_message = lru_cache(maxsize=256)(MessageText)
compiled_reply = lru_cache(maxsize=256)(ReplyTemplate)

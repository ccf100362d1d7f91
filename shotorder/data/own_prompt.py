"""The user's own prompt: the placeholders in `prompt.messages`, and the template `prompt.reply`."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from shotorder.data.templates import OwnTemplate
from shotorder.study.schema import PLACE, PLACES

_ANSWER = re.compile(r"\{\{-?\s*answer\b.*?\}\}", re.DOTALL)
_NEXT_JINJA = re.compile(r"\{[{%#]")


def message_fields(content: str) -> list[str]:
    """The columns that a message shows."""
    placeholders = (OwnTemplate(x, "prompt.messages", PLACES) for x in PLACE.findall(content))
    return [name for placeholder in placeholders for name in placeholder.fields]


class ReplyTemplate:
    """How an example is answered."""

    def __init__(self, source: str) -> None:
        self.fields = OwnTemplate(source, "prompt.reply", ["answer"]).fields
        self.shows_answer = bool(re.search(r"\{[{%][^}]*\banswer\b", source))
        # The part that ends with the answer, if an item can be scored by it: it shows no column.
        self.up_to_answer: str | None = None
        self.after_answer = ""
        if (answer := _ANSWER.search(source)) and "{%" not in source[: answer.end()]:
            head = OwnTemplate(source[: answer.end()], "prompt.reply", ["answer"])
            self.up_to_answer = None if head.fields else head.source
            self.after_answer = _NEXT_JINJA.split(source[answer.end() :])[0].rstrip()


def one_starts_another(texts: Sequence[str]) -> bool:
    return any(later.startswith(earlier) for earlier, later in pairwise(sorted(texts)))


compiled_reply = lru_cache(maxsize=256)(ReplyTemplate)

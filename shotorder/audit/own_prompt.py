"""The audit's own filling of `prompt.messages` and `prompt.reply`."""

import re
from functools import lru_cache

from shotorder.audit.rows import ShownExample
from shotorder.data.tables import Row
from shotorder.data.templates import OwnTemplate
from shotorder.study.schema import PLACE, PLACES, Turn


@lru_cache(maxsize=256)
def _template(source: str, given: tuple[str, ...]) -> OwnTemplate:
    return OwnTemplate(source, "prompt", given)


def example_reply(example: ShownExample, reply: str | None) -> str:
    if not reply:
        return example.answer + example.reason
    return _template(reply, ("answer",)).fill(example.row, {"answer": example.answer})


def scored_replies(reply: str, choices: list[str]) -> list[str]:
    """Each choice's reply up to the answer, or to the next place if one starts another."""
    start = re.search(r"\{\{-?\s*answer\b", reply)
    end = reply.index("}}", start.end() if start else 0) + 2
    texts = [_template(reply[:end], ("answer",)).fill({}, {"answer": each}) for each in choices]
    if not any(b.startswith(a) for n, a in enumerate(texts) for b in texts[:n] + texts[n + 1 :]):
        return texts
    after = re.sub(r"(?s)\{[{%#].*", "", reply[end:]).rstrip()
    return [text + after for text in texts]


def own_turns(
    turns: list[Turn], row: Row, places: dict[str, str], examples: list[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Each message's role and content. `examples` are the turns that the examples make."""
    found: list[tuple[str, str]] = []
    for turn in turns:
        if isinstance(turn, str):
            found.extend(examples)
            continue
        content = PLACE.sub(lambda x: _template(x[0], PLACES).fill(row, places), turn.content)
        if content or turn.content == "":
            found.append((turn.role, content))
    return found

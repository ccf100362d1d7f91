"""Chat messages, whose content is a text, a list of parts, or nothing."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile
from typing import Any

Messages = list[dict[str, Any]]
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")


def _has_text(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def texts_of(message: dict[str, Any]) -> list[str]:
    content = message.get("content")
    if isinstance(content, list):
        return [part["text"] for part in content if _has_text(part)]
    return [content] if isinstance(content, str) else []


def text_of(message: dict[str, Any]) -> str:
    return "".join(texts_of(message))


def with_texts(message: dict[str, Any], texts: Iterable[str]) -> dict[str, Any]:
    """Replace the texts of `texts_of`, and keep all else."""
    content, rest = message.get("content"), iter(texts)
    if isinstance(content, list):
        parts = [part | {"text": next(rest)} if _has_text(part) else part for part in content]
        return message | {"content": parts}
    return message | {"content": next(rest)} if isinstance(content, str) else message


def as_plain(messages: Messages) -> Messages:
    return [message | {"content": text_of(message)} for message in messages]


def last_user_text(messages: Messages) -> str:
    asked = [message for message in messages if message["role"] == "user"] or messages
    return "\n".join(texts_of(asked[-1]))


def count_instructions(messages: Messages) -> int:
    """Count the system messages that open the chat."""
    return len([*takewhile(lambda message: message["role"] in ("system", "developer"), messages)])


def exchanges(messages: Messages) -> list[Messages]:
    """Return each user's message with its replies, after the instructions and before the last."""
    first = count_instructions(messages)
    starts = [
        position
        for position, message in enumerate(messages)
        if position == first
        or (
            position > first
            and (messages[position - 1]["role"], message["role"]) == ("assistant", "user")
        )
    ]
    is_opened = bool(starts) and messages[first]["role"] == "user"
    return [messages[start:end] for start, end in pairwise(starts)] if is_opened else []


def with_exchanges(messages: Messages, moved: Sequence[Messages]) -> Messages:
    """Replace the first exchanges. A cache marker stays where it was, after the fixed part."""
    first, given = count_instructions(messages), exchanges(messages)
    turns = [
        message
        for slot, (*earlier, last) in zip(given, moved, strict=False)
        for message in (*earlier, _marked_like(slot[-1], last))
    ]
    return [*messages[:first], *turns, *messages[first + len(turns) :]]


def _marked_like(model: dict[str, Any], message: dict[str, Any]) -> dict[str, Any]:
    def parts(content: Any) -> list[Any]:
        return (
            content
            if content and isinstance(content, list)
            else [{"type": "text", "text": content or ""}]
        )

    *others, last = parts(message.get("content"))
    wanted = {key: x for key, x in parts(model.get("content"))[-1].items() if key in _CACHE_MARKERS}
    marked = {key: x for key, x in last.items() if key not in _CACHE_MARKERS} | wanted
    return message if marked == last else message | {"content": [*others, marked]}

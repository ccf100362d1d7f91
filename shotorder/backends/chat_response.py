"""Read a chat endpoint's response. Any field can be missing, and a missing one is no answer."""

import json
from typing import Any

from shotorder.backends.interface import Reply
from shotorder.store.formats import Usage

# By `finish_reason`: the failure, if it is one.
_ENDINGS: dict[str, str | None] = {
    **dict.fromkeys(["stop", "eos", "eos_token", "end_turn", "stop_sequence"]),
    **dict.fromkeys(["length", "max_tokens", "model_length"], "cut-off"),
    **dict.fromkeys(["content_filter", "refusal", "safety"], "refused"),
}
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
# For an error inside a 200 that gives no status of its own.
_BAD_GATEWAY = 502


def read_reply(body: str, max_tokens: int) -> Reply:
    """The reply without its `reasoning` fields. A malformed one has the body as its text."""
    usage = None
    try:
        document = json.loads(body)
        usage = _usage(document.get("usage"))
        (choice,) = document["choices"]
        ending = choice.get("finish_reason")
        if ending is None and usage and usage.completion_tokens:
            ending = "stop" if usage.completion_tokens < max_tokens else "length"
        failure = _ENDINGS[ending.lower()]
        message = (choice.get("message") or {}) if failure else choice["message"]
        text, refusal = (_text(message.get("content"), kind) for kind in ("text", "refusal"))
        if refusal := refusal or _text(message.get("refusal"), "text"):
            text, failure = refusal, "refused"
        return Reply(text, failure, str(document.get("model")), usage)
    except _UNREADABLE:
        return Reply(body, "malformed", usage=usage)


def _text(content: Any, kind: str) -> str:
    """`content` is null, a text, or parts of several kinds, of which thinking is one."""
    if content is None or isinstance(content, str):
        return (content or "") if kind == "text" else ""
    parts = [x for x in content if x.get("type", "text") == kind and not x.get("thought")]
    return "".join(part[kind] for part in parts)


def _usage(given: Any) -> Usage | None:
    if not isinstance(given, dict):
        return None
    counts = {name: given.get(name) or 0 for name in Usage.model_fields}
    is_sound = all(type(count) is int and count >= 0 for count in counts.values())
    return Usage(**counts) if is_sound and any(counts.values()) else None


def status_inside(body: str) -> int | None:
    """The status of an error that a gateway has put inside a 200."""
    try:
        document = json.loads(body)
        error = _error(document)
        if not error and document["choices"][0]["finish_reason"] != "error":
            return None
    except _UNREADABLE:
        return None
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return int(code) if code in map(str, range(400, 600)) else _BAD_GATEWAY


def error_words(body: str) -> str:
    """The server's own message, or else all that it sent."""
    try:
        document = json.loads(body)
        error = _error(document[0] if isinstance(document, list) else document) or document
        if isinstance(error, str):
            return error
        # A gateway's message can say only that its provider failed.
        return " ".join(filter(None, [error["message"], (error.get("metadata") or {}).get("raw")]))
    except _UNREADABLE:
        return body


def _error(document: Any) -> Any:
    return document.get("error") or (document.get("choices") or [{}])[0].get("error")

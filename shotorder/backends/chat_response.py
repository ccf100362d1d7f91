"""Read a chat endpoint's response. Any field can be missing, and a missing one is no answer."""

import json
from typing import Any

from shotorder.backends.interface import Reply
from shotorder.data.tools import written_call
from shotorder.store.formats import Usage

# By `finish_reason`: the failure, if it is one. Gemini adds a cause after a colon.
_ENDINGS: dict[str, str | None] = {
    **dict.fromkeys(["stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls"]),
    **dict.fromkeys(["length", "max_tokens", "model_length"], "cut-off"),
    **dict.fromkeys(["content_filter", "refusal", "safety", "recitation"], "refused"),
}
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
# For an error inside a 200 that gives no status of its own.
_BAD_GATEWAY = 502
# With thinking off, some servers still count the marks of an empty block.
_EMPTY_BLOCK_TOKENS = 8
# OpenAI answers 400 when a reasoning model uses up its tokens before it writes any text.
_OUTPUT_LIMIT = "output limit was reached"


def read_reply(body: str, max_tokens: int, choices: Any = None) -> Reply:
    """The reply without its `reasoning` fields. A malformed one has the body as its text.

    `max_tokens` is 0 if no limit was sent. If several `choices` were asked for, the first counts.
    """
    usage = None
    try:
        document = json.loads(body)
        usage = _usage(document.get("usage"))
        (choice,) = document["choices"][: 1 if choices else None]
        ending = choice.get("finish_reason")
        if ending is None and usage and usage.completion_tokens:
            ending = "length" if 0 < max_tokens <= usage.completion_tokens else "stop"
        failure = _ENDINGS[ending.lower().partition(":")[0]]
        message = (choice.get("message") or {}) if failure else choice["message"]
        if ending == "tool_calls" and not message.get("tool_calls"):
            return Reply(body, "malformed", usage=usage)
        text, refusal = read_message(message)
        if refusal:
            text, failure = refusal, "refused"
        model, provider = (_name(document.get(key)) for key in ("model", "provider"))
        has_thinking = _has_thinking(message, document.get("usage"))
        return Reply(text, failure, model, usage, provider, has_thinking=has_thinking)
    except _UNREADABLE:
        return Reply(body, "malformed", usage=usage)


def read_message(message: dict[str, Any]) -> tuple[str, str]:
    """Return an assistant message's text with its tool calls, and its refusal if it has one."""
    text, refusal = (_text(message.get("content"), kind) for kind in ("text", "refusal"))
    calls = [call["function"] for call in message.get("tool_calls") or []]
    calls += filter(None, [message.get("function_call")])
    written = [written_call(call["name"], call.get("arguments")) for call in calls]
    # Anthropic's SDK has calls among the content's parts.
    parts = message["content"] if isinstance(message.get("content"), list) else []
    written += [written_call(x["name"], x["input"]) for x in parts if x.get("type") == "tool_use"]
    text = "\n".join([text, *written] if text else written)
    return text, refusal or _text(message.get("refusal"), "text")


def _text(content: Any, kind: str) -> str:
    """`content` is null, a text, or parts of several kinds, of which thinking is one."""
    if content is None or isinstance(content, str):
        return (content or "") if kind == "text" else ""
    parts = [x for x in content if x.get("type", "text") == kind and not x.get("thought")]
    return "".join(part[kind] for part in parts)


def _name(given: Any) -> str | None:
    return given if isinstance(given, str) and given else None


def _has_thinking(message: dict[str, Any], usage: Any) -> bool:
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    texts = [message.get("reasoning"), message.get("reasoning_content")]
    texts += [part.get("text") if part.get("thought") else part.get("thinking") for part in parts]
    details = usage.get("completion_tokens_details") if isinstance(usage, dict) else None
    tokens = details.get("reasoning_tokens") if isinstance(details, dict) else None
    has_tokens = isinstance(tokens, int) and tokens > _EMPTY_BLOCK_TOKENS
    return has_tokens or any(str(text or "").strip() for text in texts)


def usage_in(body: str) -> Usage | None:
    try:
        return _usage(json.loads(body).get("usage"))
    except _UNREADABLE:
        return None


def _usage(given: Any) -> Usage | None:
    if not isinstance(given, dict):
        return None
    counts = {name: given.get(name) or 0 for name in ("prompt_tokens", "completion_tokens")}
    is_sound = all(type(count) is int and count >= 0 for count in counts.values())
    if not (is_sound and any(counts.values())):
        return None
    usage, total = Usage(**counts), given.get("total_tokens")
    details = given.get("prompt_tokens_details")
    for name in ("cached_tokens", "cache_write_tokens"):
        tokens = details.get(name) if isinstance(details, dict) else None
        if type(tokens) is int and 0 < tokens <= usage.prompt_tokens:
            setattr(usage, name, tokens)
    # Gemini counts thinking only in the total.
    if type(total) is int and usage.prompt_tokens:
        usage.completion_tokens = max(usage.completion_tokens, total - usage.prompt_tokens)
    return usage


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


def read_error(status: int, body: str) -> Reply:
    """The failure that an error stands for, with the server's words as its text."""
    words = _error_words(body)
    if status == 400 and _OUTPUT_LIMIT in words:
        return Reply("", "cut-off")
    return Reply(words, f"http-{402 if lacks_credit(body) else status}")


def lacks_credit(body: str) -> bool:
    """OpenAI gives this the status of a rate limit, but waiting doesn't help."""
    try:
        error = _error(json.loads(body))
        return "insufficient_quota" in (error.get("type"), error.get("code"))
    except _UNREADABLE:
        return False


def _error_words(body: str) -> str:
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

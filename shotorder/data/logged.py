"""A row that is a logged chat request, or a Batch API line with one."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from shotorder.data.lists import parse_list
from shotorder.errors import InputError, brief
from shotorder.study.schema import TOOLS

# A request is kept as three cells of JSON text, which take far less memory than its objects.
MESSAGES, FIELDS = "messages", "logged fields"
# What reading a reply needs of a request's text.
TEMPLATE = "{{messages | last_line}}"
_NEVER_SENT = {"model", "stream", "stream_options", "api_key", "headers", "extra_headers"}
OPENAI_FIELDS = frozenset(
    """
    audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
    max_tokens metadata modalities moderation n parallel_tool_calls prediction presence_penalty
    prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort response_format
    safety_identifier seed service_tier stop store temperature tool_choice tools top_logprobs top_p
    user verbosity web_search_options
    """.split()  # noqa: SIM905
)


def request_in(row: Mapping[str, Any]) -> Mapping[str, Any] | None:
    holders = (row.get("body"), row.get("request"), row)
    return next((x for x in holders if isinstance(x, Mapping) and MESSAGES in x), None)


def logged_cells(
    row: Mapping[str, Any], omitted: Collection[str] = (), columns: Collection[str] = ()
) -> dict[str, str]:
    """`columns` are the row's own, such as its label. They are no fields of the request."""
    request = request_in(row)
    if request is None:
        raise InputError(f"it is no chat request, as it has no `messages`: {brief(list(row))}")
    messages, tools = parse_list(request[MESSAGES]), parse_list(request.get(TOOLS))
    if not (isinstance(messages, list) and messages and all(map(_is_message, messages))):
        raise InputError("`messages` must be a list of objects with a `role` and a `content`")
    if tools and not (isinstance(tools, list) and all(isinstance(x, dict) for x in tools)):
        raise InputError("`tools` must be a list of objects")
    own = {name.partition(".")[0].casefold() for name in columns} if request is row else set()
    left_out = {MESSAGES, *_NEVER_SENT, *omitted, *([TOOLS] if tools else [])}
    fields = {
        name: value
        for name, value in request.items()
        if name not in left_out and (name in OPENAI_FIELDS or name.casefold() not in own)
    }
    cells = {
        MESSAGES: messages,
        TOOLS: tools if tools and TOOLS not in omitted else [],
        FIELDS: fields,
    }
    return {name: json.dumps(cell, default=str) for name, cell in cells.items()}


def _is_message(message: Any) -> bool:
    if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
        return False
    content = message.get("content")
    has_parts = isinstance(content, list) and all(isinstance(part, dict) for part in content)
    return has_parts or isinstance(content, str | None)

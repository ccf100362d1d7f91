"""What a request to a chat endpoint holds besides its model and messages, and how to mend it."""

import re
from typing import Any

from shotorder.study.generation import Generation
from shotorder.study.schema import StudyConfig

_LIMIT_FIELDS = ["max_tokens", "max_completion_tokens"]
_UNSUPPORTED = re.compile("unsupported|not supported|unknown|unrecognized|not permitted", re.I)
# Enough for a reasoning model to think and then answer.
THINKING_TOKENS = 4_096


class LoggedSettings(Generation):
    """The fields of one logged request. `max_tokens` is 0 if it has no limit."""

    # Whether the limit is the request's own, and not one that a cost cap added.
    has_own_limit: bool = False


def as_logged(settings: Generation, fields: dict[str, Any], needs_limit: bool) -> LoggedSettings:
    """`generation.request` is laid over the logged fields."""
    request: dict[str, Any] = fields | (settings.request or {})
    limit = settings.max_tokens if needs_limit else 0
    own = [name for name in _LIMIT_FIELDS if type(request.get(name)) is int and request[name] > 0]
    field = next(iter(own), settings.limit_field)
    if own or needs_limit:
        given = request.pop(field, None)
        limit = given if own else limit
    keys = {"max_tokens": limit, "limit_field": field, "temperature": None, "request": request}
    return LoggedSettings().model_copy(update=keys | {"has_own_limit": bool(own)})


def settings_of(study: StudyConfig) -> Generation:
    """The study's `generation`, with its chat options among the request's fields."""
    settings, options = study.reply_settings, study.prompt.chat_options
    if not options:
        return settings
    request = (settings.request or {}) | {"chat_template_kwargs": options}
    return settings.model_copy(update={"request": request})


def fields_of(settings: Generation) -> dict[str, Any]:
    fields: dict[str, Any] = (
        {settings.limit_field: settings.max_tokens} if settings.max_tokens else {}
    )
    if settings.temperature is not None:
        fields["temperature"] = settings.temperature
    return fields | (settings.request or {})


def other_limit_field(settings: Generation) -> str:
    return _LIMIT_FIELDS[1 - _LIMIT_FIELDS.index(settings.limit_field)]


def rejected_field(settings: Generation, error: str) -> str | None:
    """The field of the request that the server's error message names first."""
    names = "|".join(map(re.escape, fields_of(settings)))
    named = names and re.search(rf"\b({names})\b", error, re.IGNORECASE)
    return next((x for x in fields_of(settings) if named and x.lower() == named[1].lower()), None)


def rejects_limit_field(settings: Generation, error: str) -> bool:
    """Whether the server objects to the name of the token limit, and not to its value."""
    is_named = rejected_field(settings, error) == settings.limit_field
    return is_named and bool(_UNSUPPORTED.search(error))


def without_field(settings: Generation, field: str) -> tuple[Generation | None, str]:
    """The settings without a rejected field, and the change that the study needs.

    The token limit can't be left out, so there are then no settings to try next.
    """
    request = {key: value for key, value in (settings.request or {}).items() if key != field}
    if isinstance(settings, LoggedSettings) and (
        settings.has_own_limit or field != settings.limit_field
    ):
        rest = settings.model_copy(update={"request": request})
        return None if field == settings.limit_field else rest, f"add {field} to prompt.logged.omit"
    if field == settings.limit_field:
        return None, "change generation.max_tokens"
    if field == "temperature":
        return settings.model_copy(update={"temperature": None}), "set generation.temperature: null"
    keys = {"chat_template_kwargs": "prompt.chat_options", "tools": "prompt.tools"}
    key = keys.get(field, f"generation.request.{field}")
    return settings.model_copy(update={"request": request}), f"change or remove {key}"

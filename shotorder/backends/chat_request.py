"""What a request to a chat endpoint holds besides its model and messages."""

import os
import re
from collections.abc import Iterator
from typing import Any

from shotorder.backends.addresses import KEY_VARIABLE
from shotorder.errors import InputError
from shotorder.study.generation import Generation
from shotorder.study.schema import StudyConfig

# Shorter keys are placeholders for local servers, and could be words of a reply.
SHORTEST_SECRET = 8
_SECRET_NAME = re.compile(
    r"(.*[-_])?(api[-_]?key|(access|secret|subscription)[-_]?key|authorization|secret|password"
    r"|credentials?|(access|api|auth|bearer|hf|session)[-_]?token)|token",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"\bBearer \S{16}|\b(sk-|hf_|gsk_|AIza)[\w-]{20}|://[^/\s:]+:[^/\s]+@")


def settings_of(study: StudyConfig) -> Generation:
    """The study's `generation`, with its chat options among the request's fields."""
    settings, options = study.reply_settings, study.prompt.chat_options
    if not options:
        return settings
    request = (settings.request or {}) | {"chat_template_kwargs": options}
    return settings.model_copy(update={"request": request})


def fields_of(settings: Generation) -> dict[str, Any]:
    fields: dict[str, Any] = {settings.limit_field: settings.max_tokens}
    if settings.temperature is not None:
        fields["temperature"] = settings.temperature
    return fields | (settings.request or {})


def refuse_secrets(settings: Generation) -> None:
    """The request is frozen in the plan, which is meant to be published."""
    keys = [key.strip() for name, key in os.environ.items() if name.startswith(KEY_VARIABLE)]
    for name, text in _texts(settings.request, ""):
        has_key = any(len(key) >= SHORTEST_SECRET and key in text for key in keys)
        if has_key or _SECRET_NAME.fullmatch(name) or _SECRET_VALUE.search(text):
            raise InputError(
                f"{name[:40]!r} in the request looks like a secret, "
                "and would be stored in plan.json. Remove it; a key goes in OPENAI_API_KEY."
            )


def _texts(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each text at any depth, with the name that it stands under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _texts(each, str(key))
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, name)

"""Which fields of `generation.request` a plan may show. It holds only a hash of the others."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from shotorder.study.generation import Generation
from shotorder.study.schema import StudyConfig

# A dotted name is a key inside a field. Any other field could hold a secret.
_PUBLIC = {
    *("top_p", "top_k", "min_p", "seed", "stop", "logit_bias", "logprobs", "top_logprobs"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"),
    *("response_format", "verbosity", "service_tier", "transforms"),
    *("reasoning_effort", "enable_thinking", "think", "thinking.type", "thinking.budget_tokens"),
    *("reasoning.effort", "reasoning.enabled", "reasoning.exclude", "reasoning.max_tokens"),
    *("chat_template_kwargs.enable_thinking", "chat_template_kwargs.thinking"),
    *("provider.order", "provider.only", "provider.allow_fallbacks", "provider.quantizations"),
}


def _is_public(field: str, value: Any) -> bool:
    if isinstance(value, dict) and value and field not in _PUBLIC:
        return all(f"{field}.{key}" in _PUBLIC for key in value)
    return field in _PUBLIC


def private_fields(study: StudyConfig) -> dict[str, Any]:
    request = study.reply_settings.request or {}
    return {field: value for field, value in request.items() if not _is_public(field, value)}


def fields_sha256(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def published(study: StudyConfig) -> StudyConfig:
    """The study with a hash in place of its request's private fields."""
    if not (private := private_fields(study)):
        return study
    settings = study.reply_settings
    public = {key: value for key, value in (settings.request or {}).items() if key not in private}
    hashed = {"request": public or None, "request_sha256": fields_sha256(private)}
    return study.model_copy(update={"generation": settings.model_copy(update=hashed)})


def restored(settings: Generation, private: Mapping[str, Any]) -> Generation:
    """The reverse of `published`. The result must reach no file."""
    if not private:
        return settings
    request = {**(settings.request or {}), **private}
    return settings.model_copy(update={"request": request, "request_sha256": None})

"""The calls of `check --explain`."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from shotorder.backends.endpoint import Endpoint
from shotorder.backends.interface import Connection
from shotorder.errors import InputError, brief
from shotorder.judge.explain import Ask
from shotorder.prompts.thinking import without_thinking
from shotorder.running.choose import endpoint_settings
from shotorder.study.generation import Generation
from shotorder.study.request import restored
from shotorder.study.schema import StudyConfig

_LEAST_TOKENS = 2_000
# These hold a judge's reply to its form, which an explanation doesn't have.
_SHAPING = ("response_format", "stop", "grammar", "json_schema", "logit_bias", "tool")
_SHAPING_IN_VLLM = ("guided_", "structured_outputs")


@contextmanager
def asking(
    model: str, address: str | None, study: StudyConfig | None, private: Mapping[str, Any]
) -> Iterator[Ask]:
    """Ask `model` with the request of `study`, if that is a hosted model's."""
    settings = (endpoint_settings(study) if study else None) or Generation(temperature=None)
    settings = restored(settings, private)
    dropped = _SHAPING + _SHAPING_IN_VLLM
    request = {k: v for k, v in (settings.request or {}).items() if not k.startswith(dropped)}
    limit = max(settings.max_tokens, _LEAST_TOKENS)
    settings = settings.model_copy(update={"max_tokens": limit, "request": request})
    with closing(Endpoint(Connection(private_request=private), address)) as endpoint:

        def ask(messages: list[dict[str, str]]) -> str:
            reply = endpoint.reply(model, messages, settings)
            if reply.failure not in (None, "cut-off"):
                raise InputError(f"The endpoint gave {reply.failure}: {brief(reply.text, 150)}")
            return "" if reply.failure else without_thinking(reply.text) or ""

        yield ask

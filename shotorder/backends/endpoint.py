"""Replies from an OpenAI-compatible chat endpoint. Its address and key are never stored."""

import json
import os
from typing import Any

from shotorder.backends.interface import Connection, Reply
from shotorder.errors import InputError, brief, needs_extra
from shotorder.study.schema import Generation

_ENDINGS = {"stop": None, "length": "cut-off", "content_filter": "refused"}
# These say that the set-up is wrong, so every other call would fail too.
_FATAL = (401, 402, 403, 404, 405, 422)
# Shorter keys are placeholders for local servers, and could be words of a reply.
_SHORTEST_SECRET = 8


class Endpoint:
    def __init__(self, connection: Connection) -> None:
        address = connection.address or os.environ.get("OPENAI_BASE_URL") or ""
        if not address.lower().startswith(("http://", "https://")):
            raise InputError(
                "A hosted model needs an address that starts with http:// or https://. "
                "Give --endpoint URL or set OPENAI_BASE_URL."
            )
        with needs_extra("openai", "A hosted model"):
            import openai
        self._openai, self._key = openai, os.environ.get("OPENAI_API_KEY", "").strip() or "none"
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("OPENAI_API_KEY has a character that no key has; set it again")
        # The client backs off on time-outs, 429 and 5xx, and heeds Retry-After.
        self._client = openai.OpenAI(
            base_url=address,
            api_key=self._key,
            timeout=connection.timeout,
            max_retries=connection.retries,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def close(self) -> None:
        self._client.close()

    def _safe(self, text: str) -> str:
        text = text.encode(errors="replace").decode()
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text

    def reply(self, model: str, messages: list[dict[str, str]], settings: Generation) -> Reply:
        fields: dict[str, Any] = {settings.limit_field: settings.max_tokens}
        fields |= {"model": model, "temperature": settings.temperature}
        try:
            raw = self._client.chat.completions.with_raw_response.create(
                messages=messages, **fields
            )
        except self._openai.APITimeoutError:
            return Reply("", "time-out")
        except self._openai.APIStatusError as error:
            status, said = error.status_code, self._safe(str(error))
            is_unpaid = error.code == "insufficient_quota"
            if status < 400 or status in _FATAL or error.param in [*fields] or is_unpaid:
                reason = brief(said.removeprefix(f"Error code: {status} - "), 200)
                raise InputError(
                    f"The endpoint answers {status}: {reason}. "
                    "Check its address, OPENAI_API_KEY, model.id and `generation`."
                ) from None
            return Reply(said[:500], f"http-{status}")
        except self._openai.APIConnectionError as error:
            cause = type(error.__cause__).__name__
            raise InputError(f"The endpoint can't be reached ({cause}); check it.") from None
        return self._read(raw.http_response.text)

    def _read(self, body: str) -> Reply:
        """A server can ignore or omit any field, and a missing one is never an answer."""
        try:
            document = json.loads(body)
            (choice,) = document["choices"]
            message, failure = choice["message"], _ENDINGS[choice["finish_reason"]]
            text = message.get("refusal") or message["content"] or ""
            failure = "refused" if message.get("refusal") else failure
            return Reply(self._safe(text), failure, self._safe(str(document.get("model"))))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return Reply(self._safe(body)[:500], "malformed")

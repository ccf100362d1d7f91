"""Calls to a server, most of them to an OpenAI-compatible chat endpoint.

Its address and key are never stored.
"""

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2

from shotorder.backends.addresses import key_variable
from shotorder.backends.chat_request import SHORTEST_SECRET, fields_of
from shotorder.backends.chat_response import error_words, read_reply, status_inside
from shotorder.backends.interface import Connection, OutageError, Reply
from shotorder.backends.truncation import TruncationCheck
from shotorder.errors import InputError, brief, needs_extra
from shotorder.prompts.prompt import Messages
from shotorder.store.formats import OUTAGE
from shotorder.study.generation import Generation

# These say that the set-up is wrong, so every other call would fail too.
_FATAL = (401, 402, 404, 405)
# A prompt can cause these, and so can the set-up.
_REJECTION = re.compile(r"malformed|http-4\d\d")
# No filter or context refuses this. JSON mode demands the word.
_HARMLESS = "Reply with {} in JSON."
_PLAIN_HEADER = re.compile("host|accept|content-(type|length)|user-agent|x-stainless-.*")
_COUNTING_TOKENS = 16
_MOST_ERROR_CHARACTERS = 500


class Endpoint:
    def __init__(self, connection: Connection, given: str | None, judge: str | None = None) -> None:
        """With a `judge`, the address is that judge's own, and gets nothing meant for another."""
        self._name = f"The endpoint of {judge}" if judge else "The endpoint"
        self._variable = key_variable(judge)
        usual = "" if judge else os.environ.get("OPENAI_BASE_URL", "")
        address, query = _address(given or usual, judge)
        with needs_extra("openai", "A hosted model"):
            import openai
        self._openai, key = openai, os.environ.get(self._variable, "").strip() or "none"
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{self._variable} has a character that no key has; set it again")
        self._root = address.removesuffix("/v1")
        hidden = [key, *(value for name, value in query.items() if name != "api-version")]
        self._secrets = [each for each in hidden if len(each) >= SHORTEST_SECRET]
        self._accepts_outages = connection.accept_outages
        self._truncation: dict[str, TruncationCheck] = {}
        # Azure's own header for a key.
        headers = {"api-key": key} if "api-version" in query else {}
        own = [partial(_only_own_headers, key=key, headers=headers)] if judge else []
        # How many requests were sent again.
        self.retries = 0
        # The client backs off on time-outs, 429 and 5xx, and heeds Retry-After.
        self._client = openai.OpenAI(
            base_url=address,
            api_key=key,
            default_query=query,
            default_headers=headers,
            timeout=connection.timeout,
            max_retries=connection.retries,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                event_hooks={"request": [self._count_retry, *own], "response": [_reveal_error]},
            ),
        )

    def _count_retry(self, request: httpx2.Request) -> None:
        self.retries += request.headers.get("x-stainless-retry-count", "0") != "0"

    def close(self) -> None:
        self._client.close()

    def reply(self, model: str, messages: Messages, settings: Generation) -> Reply:
        """A reply, or a failure that this prompt caused, with the server's words as its text.

        It raises `OutageError` if asking later may help, and `InputError` if the set-up is wrong.
        """
        try:
            reply = self._call(model, messages, settings)
            if _REJECTION.fullmatch(reply.failure or ""):
                harmless = [each | {"content": _HARMLESS} for each in messages]
                control = self._call(model, harmless, settings)
                if control.failure == reply.failure:
                    raise self._set_up_error(control, settings)
            elif reply.usage:
                self._truncation.setdefault(model, TruncationCheck()).check(
                    messages, reply.usage.prompt_tokens, lambda x: self._count(model, x, settings)
                )
        except OutageError as outage:
            if not self._accepts_outages:
                raise
            return outage.reply
        return reply

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The JSON at a path of the server's own, by POST if there is a body, or else by GET."""
        url = self._root + path
        send = (
            partial(self._client.post, url, body=body) if body else partial(self._client.get, url)
        )
        reply, _ = self._send(lambda: Reply(send(cast_to=httpx2.Response).text))
        if OUTAGE.fullmatch(reply.failure or ""):
            slow = " A slow model needs a longer --timeout." if reply.failure == "time-out" else ""
            raise InputError(
                f"A call to {path} outlasted its retries ({OutageError(reply)}).{slow}"
            )
        if reply.failure:
            raise InputError(
                f"{self._name} answers {reply.failure.removeprefix('http-')} at {path}: "
                f"{brief(reply.text, 300)}. Check its address, {self._variable} and --engine."
            )
        return json.loads(reply.text)

    def _count(self, model: str, messages: Messages, settings: Generation) -> int | None:
        short = settings.model_copy(update={"max_tokens": _COUNTING_TOKENS})
        usage = self._call(model, messages, short).usage
        return usage.prompt_tokens if usage else None

    def _call(self, model: str, messages: Messages, settings: Generation) -> Reply:
        def complete() -> Reply:
            raw = self._client.chat.completions.with_raw_response.create(
                model=model, messages=messages, extra_body=fields_of(settings)
            )
            return self._safe(read_reply(raw.http_response.text, settings.max_tokens))

        reply, is_fatal = self._send(complete)
        if is_fatal:
            raise self._set_up_error(reply, settings)
        if OUTAGE.fullmatch(reply.failure or ""):
            raise OutageError(reply)
        return reply

    def _send(self, call: Callable[[], Reply]) -> tuple[Reply, bool]:
        """What came of the call and its retries, and whether every other call would fail too."""
        try:
            return call(), False
        except self._openai.APITimeoutError:
            return Reply("", "time-out"), False
        except self._openai.APIStatusError as error:
            status = error.status_code
            reply = self._safe(Reply(error_words(error.response.text), f"http-{status}"))
            return reply, status < 400 or status in _FATAL or error.code == "insufficient_quota"
        except self._openai.APIConnectionError as error:
            cause = type(error.__cause__).__name__
            if cause not in ("ReadError", "RemoteProtocolError"):
                raise InputError(f"{self._name} can't be reached ({cause}); check it.") from None
            return Reply("", "disconnected"), False

    def _set_up_error(self, reply: Reply, settings: Generation) -> InputError:
        said, fields = reply.text.lower(), fields_of(settings)
        named = [name for name in fields if re.search(rf"\b{re.escape(name.lower())}\b", said)]
        if re.search(r"api.?key", said):
            remedy = f"Check {self._variable}."
        elif not named or reply.failure not in ("http-400", "http-422"):
            remedy = f"Check its address, {self._variable}, model.id and `generation`."
        else:
            remedy = f"{_mend(named[0], said)}, and run the study into a new folder."
        what = (
            str(reply.failure).removeprefix("http-").replace("malformed", "with no chat completion")
        )
        return InputError(f"{self._name} answers {what}: {brief(reply.text, 300)}. {remedy}")

    def _safe(self, reply: Reply) -> Reply:
        text, model = self._hide(reply.text), reply.model and self._hide(reply.model)
        if reply.failure not in (None, "cut-off", "refused"):
            text = text[:_MOST_ERROR_CHARACTERS]
        return replace(reply, text=text, model=model)

    def _hide(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text.encode(errors="replace").decode()


def _address(given: str, judge: str | None) -> tuple[str, dict[str, str]]:
    """The base address, and the query that goes after each path."""
    try:
        parts = urlsplit(given.strip())
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        how = f"--endpoint {judge}=URL" if judge else "--endpoint URL or set OPENAI_BASE_URL"
        raise InputError(
            f"A hosted model needs an address that starts with http:// or https://. Give {how}."
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path}", dict(parse_qsl(parts.query))


def _only_own_headers(request: Any, key: str, headers: dict[str, str]) -> None:
    """The client adds headers from the environment, which are meant for the common address."""
    for name in list(request.headers):
        if not _PLAIN_HEADER.fullmatch(name):
            del request.headers[name]
    request.headers.update({"authorization": f"Bearer {key}", **headers})


def _reveal_error(response: Any) -> None:
    """Give an error inside a 200 its own status, so that it is retried and told like any other."""
    if response.status_code == 200:
        response.read()
        response.status_code = status_inside(response.text) or 200


def _mend(field: str, said: str) -> str:
    """The change to the study after the server has rejected `field` with the words `said`."""
    limits = ["max_tokens", "max_completion_tokens"]
    if field == "temperature":
        return "Set generation.temperature: null"
    if field not in limits:
        is_options = field == "chat_template_kwargs"
        return f"Change {'prompt.chat_options' if is_options else f'generation.request.{field}'}"
    if re.search("unsupported|not supported|unknown|unrecognized|not permitted", said):
        return f"Set generation.limit_field: {limits[1 - limits.index(field)]}"
    return "Change generation.max_tokens"

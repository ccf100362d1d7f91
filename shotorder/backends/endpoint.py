"""Calls to a server, most of them to an OpenAI-compatible chat endpoint.

Its address and key are never stored.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2

from shotorder.backends.addresses import key_variable
from shotorder.backends.chat_request import (
    THINKING_TOKENS,
    LoggedSettings,
    fields_of,
    other_limit_field,
    rejected_field,
    rejects_limit_field,
    without_field,
)
from shotorder.backends.chat_response import lacks_credit, read_error, read_reply, status_inside
from shotorder.backends.interface import Connection, OutageError, Reply
from shotorder.backends.spending import Spending
from shotorder.backends.truncation import TruncationCheck
from shotorder.errors import InputError, brief
from shotorder.prompt.prompt import Messages
from shotorder.store.formats import OUTAGE
from shotorder.study.generation import Generation

# These say that the set-up is wrong, so every other call would fail too.
_FATAL = ("http-401", "http-402", "http-404", "http-405")
# A prompt can cause these, and so can the set-up.
_REJECTION = re.compile(r"malformed|http-4\d\d")
# No filter or context refuses this. JSON mode demands the word.
_HARMLESS = "Reply with {} in JSON."
_PLAIN_HEADER = re.compile("host|accept|content-(type|length)|user-agent|x-stainless-.*")
# With these, a server says that it doesn't take a field of the request.
_BAD_REQUEST = ("http-400", "http-422")
# Shorter keys are placeholders for local servers, and could be words of a reply.
_SHORTEST_SECRET = 8
_MOST_ERROR_CHARACTERS = 500


class Endpoint:
    def __init__(
        self,
        connection: Connection,
        given: str | None,
        judge: str | None = None,
        spending: Spending | None = None,
    ) -> None:
        """With a `judge`, the address is that judge's own, and gets nothing meant for another."""
        self._name = f"The endpoint of {judge}" if judge else "The endpoint"
        self._variable = key_variable(judge)
        usual = "" if judge else os.environ.get("OPENAI_BASE_URL", "")
        address, query = _address(given or usual, judge)
        import openai

        self._openai, key = openai, os.environ.get(self._variable, "").strip() or "none"
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{self._variable} has a character that no key has; set it again")
        self._root = address.removesuffix("/v1")
        hidden = [key, *(value for name, value in query.items() if name != "api-version")]
        self._keys = [secret for secret in hidden if len(secret) >= _SHORTEST_SECRET]
        private = _texts_in(connection.private_request)
        self._private_texts = [text for text in private if len(text) >= _SHORTEST_SECRET]
        # The models that take the token limit only under its other name.
        self._switched: set[str] = set()
        self._accepts_outages = connection.accept_outages
        self._truncation: dict[str, TruncationCheck] = {}
        # Azure's own header for a key.
        headers = {"api-key": key} if "api-version" in query else {}
        hooks = [partial(_only_own_headers, key=key, headers=headers)] if judge else []
        # How many requests were sent again.
        self.retries = 0
        http = openai.DefaultHttpxClient(
            follow_redirects=False,
            event_hooks={"request": [self._count_retry, *hooks], "response": [_steer_retry]},
        )
        if spending:
            http.send = partial(spending.send, http.send)
        # The client backs off on time-outs, 429 and 5xx, and heeds Retry-After.
        self._client = openai.OpenAI(
            base_url=address,
            api_key=key,
            default_query=query,
            default_headers=headers,
            timeout=connection.timeout,
            max_retries=connection.retries,
            http_client=http,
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
                harmless = [message | {"content": _HARMLESS} for message in messages]
                control = self._call(model, harmless, settings)
                if control.failure == reply.failure:
                    raise self._set_up_error(control, model, messages, settings)
            elif reply.failure is None or reply.text:
                check = self._truncation.setdefault(model, TruncationCheck()).check
                count = partial(self._count, model, settings=settings)
                reply = replace(reply, long_prompt=check(messages, _prompt_tokens(reply), count))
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

    def _count(self, model: str, messages: Messages, settings: Generation) -> int:
        return _prompt_tokens(self._call(model, messages, settings))

    def _call(self, model: str, messages: Messages, settings: Generation) -> Reply:
        """One answer. A server that rejects the token limit's name gets the other from then on."""
        if model not in self._switched:
            reply = self._complete(model, messages, settings)
            if not (reply.failure in _BAD_REQUEST and rejects_limit_field(settings, reply.text)):
                return reply
            self._switched.add(model)
        switched = settings.model_copy(update={"limit_field": other_limit_field(settings)})
        return replace(self._complete(model, messages, switched), limit_field=switched.limit_field)

    def _complete(self, model: str, messages: Messages, settings: Generation) -> Reply:
        def complete() -> Reply:
            raw = self._client.chat.completions.with_raw_response.create(
                model=model, messages=messages, extra_body=fields_of(settings)
            )
            choices = (settings.request or {}).get("n")
            reply = read_reply(raw.http_response.text, settings.max_tokens, choices)
            # The application that logged this limit would get the same text.
            is_as_meant = isinstance(settings, LoggedSettings) and settings.has_own_limit
            if is_as_meant and reply.failure == "cut-off" and reply.text.strip():
                reply = replace(reply, failure=None)
            return self._safe(reply)

        reply, is_fatal = self._send(complete)
        if is_fatal:
            raise self._set_up_error(reply, model, messages, settings)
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
            reply = self._safe(read_error(status, error.response.text))
            return reply, status < 400 or reply.failure in _FATAL
        except self._openai.APIConnectionError as error:
            cause = type(error.__cause__).__name__
            if cause not in ("ReadError", "RemoteProtocolError"):
                raise InputError(f"{self._name} can't be reached ({cause}); check it.") from None
            return Reply("", "disconnected"), False

    def _set_up_error(
        self, reply: Reply, model: str, messages: Messages, settings: Generation
    ) -> InputError:
        if reply.failure == "http-402":
            return InputError(
                f"{self._name} says that no credit is left: {brief(reply.text, 300)}. Add credit, "
                "and then resume."
            )
        if re.search(r"api.?key", reply.text, re.IGNORECASE):
            remedy = f"Check {self._variable}."
        elif changes := list(self._changes_needed(reply, model, messages, settings)):
            listed = "".join(f"\n  - {change}" for change in changes)
            remedy = f"Make these changes, and run the study into a new folder:{listed}"
        else:
            remedy = f"Check its address, {self._variable}, model.id and `generation`."
        what = (
            str(reply.failure).removeprefix("http-").replace("malformed", "with no chat completion")
        )
        return InputError(f"{self._name} answers {what}: {brief(reply.text, 300)}. {remedy}")

    def _changes_needed(
        self, reply: Reply, model: str, messages: Messages, settings: Generation
    ) -> Iterator[str]:
        """A server names one bad field at a time, so each is dropped to find the next."""
        while reply.failure in _BAD_REQUEST:
            sent = settings.model_copy(
                update={"limit_field": reply.limit_field or settings.limit_field}
            )
            if not (field := rejected_field(sent, reply.text)):
                return
            rest, change = without_field(sent, field)
            yield change
            if not rest:
                return
            settings = rest.model_copy(update={"limit_field": settings.limit_field})
            try:
                reply = self._call(model, messages, settings)
            except OutageError:
                return
        if reply.failure == "cut-off" and 0 < settings.max_tokens < THINKING_TOKENS:
            yield f"raise generation.max_tokens to {THINKING_TOKENS}, since the reply was cut off"

    def _safe(self, reply: Reply) -> Reply:
        text = _hidden(reply.text, self._keys)
        if reply.failure not in (None, "cut-off", "refused"):
            # Only here, because a private field such as `guided_choice` can hold the answers.
            text = _hidden(text, self._private_texts)[:_MOST_ERROR_CHARACTERS]
        model, provider = (x and _hidden(x, self._keys) for x in (reply.model, reply.provider))
        return replace(reply, text=text, model=model, provider=provider)


def _hidden(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[key]")
    return text.encode(errors="replace").decode()


def _texts_in(value: Any) -> Iterator[str]:
    """The words of each text at any depth. A server may quote `Bearer KEY` without its start."""
    if isinstance(value, str):
        yield from value.split()
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(inner)


def _prompt_tokens(reply: Reply) -> int:
    return reply.usage.prompt_tokens if reply.usage else 0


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


def _steer_retry(response: Any) -> None:
    """Tell the client, by the status and headers that it heeds, whether and when to try again."""
    if response.status_code not in (200, 429):
        return
    response.read()
    if response.status_code == 200:
        response.status_code = status_inside(response.text) or 200
    if response.status_code == 200:
        return
    headers = response.headers
    if lacks_credit(response.text):
        headers["x-should-retry"] = "false"
    elif response.status_code == 429 and not {"retry-after", "retry-after-ms"} & set(headers):
        # The client's own waits add up to 24 s, and most rate limits are for a minute.
        tries = int(response.request.headers.get("x-stainless-retry-count", 0))
        headers["retry-after"] = str(min(2 ** (tries + 1), 60))

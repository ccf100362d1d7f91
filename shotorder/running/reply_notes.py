"""Tell the user, once for each kind, what an endpoint does that the counts alone wouldn't show."""

import threading

from shotorder.backends.chat_request import other_limit_field
from shotorder.backends.interface import Reply
from shotorder.design.cases import Case
from shotorder.running.first_replies import excerpt
from shotorder.running.options import Observer
from shotorder.study.generation import Generation

# Servers differ on whether the tokens that close a turn count towards the limit.
_SPARE_TOKENS = 8


class ReplyNotes:
    def __init__(self, observer: Observer, settings: Generation) -> None:
        self._observer, self._settings = observer, settings
        self._told: set[str] = set()
        self._lock = threading.Lock()

    def hear(self, case: Case, reply: Reply) -> None:
        if reply.failure not in (None, "cut-off") and reply.text:
            said = f"{case.place} failed with {reply.failure}: {excerpt(reply.text)}"
            self._tell(str(reply.failure), said)
        limit, field = self._settings.max_tokens, self._settings.limit_field
        other = other_limit_field(self._settings)
        if reply.limit_field:
            self._tell("switch", f"The endpoint rejects {field}, so the limit is sent as {other}.")
        elif reply.usage and reply.usage.completion_tokens > limit + _SPARE_TOKENS:
            self._tell(
                "limit",
                f"The endpoint wrote {reply.usage.completion_tokens:,} tokens despite {field}: "
                f"{limit:,}. Such replies are read, and cost more. It may heed "
                f"generation.limit_field: {other}.",
            )

    def _tell(self, kind: str, text: str) -> None:
        with self._lock:
            if kind not in self._told:
                self._told.add(kind)
                self._observer.note(f"Warning: {text}")

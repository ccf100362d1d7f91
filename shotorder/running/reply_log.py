"""Every reply, on the disk before anything is made of it, so that none is paid for twice."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shotorder.backends.interface import Reply
from shotorder.errors import StoredFileError
from shotorder.store.documents import SavedReply
from shotorder.store.formats import TotalUsage
from shotorder.store.line_file import LineFile
from shotorder.store.versions import parse
from shotorder.study.values import RowId


class CallKey(NamedTuple):
    call: str
    item: RowId
    repeat: int
    attempt: int


class ReplyLog:
    def __init__(self, path: Path, version: int) -> None:
        self._file, self._version, self._lock = LineFile(path), version, threading.Lock()
        self._file.drop_torn_line()
        self.saved: dict[CallKey, Reply] = {}
        # Of the saved replies, if any came with a count.
        self.usage: TotalUsage | None = None
        for number, (_, line) in enumerate(self._file.lines(), 1):
            kept = parse(SavedReply, line, f"{path}, line {number}")
            key = CallKey(kept.call, kept.item, kept.repeat, kept.attempt)
            if key in self.saved or kept.format != version:
                raise StoredFileError(f"{path}, line {number} is repeated or of another format")
            self._keep(key, Reply(kept.text, kept.failure, kept.model, kept.usage))

    def save(self, key: CallKey, reply: Reply) -> None:
        if self._version == 1:
            reply = replace(reply, usage=None)
        line = {"format": self._version, **key._asdict()}
        line |= {"text": reply.text, "failure": reply.failure, "model": reply.model}
        if reply.usage:
            line["usage"] = reply.usage.model_dump()
        with self._lock:
            self._file.append([line])
            self._keep(key, reply)

    def _keep(self, key: CallKey, reply: Reply) -> None:
        self.saved[key] = reply
        if reply.usage:
            total = self.usage or TotalUsage(prompt_tokens=0, completion_tokens=0, replies=0)
            self.usage = TotalUsage(
                prompt_tokens=total.prompt_tokens + reply.usage.prompt_tokens,
                completion_tokens=total.completion_tokens + reply.usage.completion_tokens,
                replies=total.replies + 1,
            )

"""Every reply, on the disk before anything is made of it, so that none is paid for twice."""

import threading
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from shotorder.backends.interface import Reply
from shotorder.errors import StoredFileError
from shotorder.store.documents import SavedReply
from shotorder.store.line_file import LineFile
from shotorder.store.versions import parse
from shotorder.study.schema import RowId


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
        for number, (_, line) in enumerate(self._file.lines(), 1):
            kept = parse(SavedReply, line, f"{path}, line {number}")
            key = CallKey(kept.call, kept.item, kept.repeat, kept.attempt)
            if key in self.saved or kept.format != version:
                raise StoredFileError(f"{path}, line {number} is repeated or of another format")
            self.saved[key] = Reply(kept.text, kept.failure, kept.model)

    def save(self, key: CallKey, reply: Reply) -> None:
        with self._lock:
            self._file.append([{"format": self._version, **key._asdict(), **asdict(reply)}])
            self.saved[key] = reply

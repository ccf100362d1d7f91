"""Every reply, on the disk before anything is made of it, so that none is paid for twice."""

import threading
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from shotorder.backends.interface import Reply
from shotorder.errors import StoredFileError
from shotorder.store.documents import SavedReply
from shotorder.store.formats import Calls, TotalUsage
from shotorder.store.line_files import LineFile
from shotorder.store.parsing import parse
from shotorder.store.upgrade import FORMAT
from shotorder.study.values import RowId


class CallKey(NamedTuple):
    call: str
    item: RowId
    repeat: int
    attempt: int


def reply_of(saved: SavedReply) -> Reply:
    return Reply(
        saved.text,
        saved.failure,
        saved.model,
        saved.usage,
        saved.provider,
        saved.limit_field,
        saved.long_prompt,
    )


class ReplyLog:
    def __init__(self, path: Path) -> None:
        self._file, self._lock = LineFile(path), threading.Lock()
        self._file.drop_torn_line()
        self.saved: dict[CallKey, Reply] = {}
        for number, (_, line) in enumerate(self._file.lines(), 1):
            kept = parse(SavedReply, line, f"{path}, line {number}")
            key = CallKey(kept.call, kept.item, kept.repeat, kept.attempt)
            if key in self.saved:
                raise StoredFileError(f"{path}, line {number} is repeated")
            self.saved[key] = reply_of(kept)

    def save(self, key: CallKey, reply: Reply) -> None:
        line = {"format": FORMAT, **key._asdict()}
        line |= {"text": reply.text, "failure": reply.failure, "model": reply.model}
        optional = {
            "usage": reply.usage and reply.usage.model_dump(exclude_none=True),
            "provider": reply.provider,
            "limit_field": reply.limit_field,
            "long_prompt": reply.long_prompt and reply.long_prompt.model_dump(),
        }
        with self._lock:
            self._file.append([line | {name: x for name, x in optional.items() if x}])
            self.saved[key] = reply

    def write_totals(self, calls: Calls) -> None:
        """Put into `calls` what the saved replies show of the endpoint."""
        replies = list(self.saved.values())
        if counts := [reply.usage for reply in replies if reply.usage]:
            calls.usage = TotalUsage(
                prompt_tokens=sum(usage.prompt_tokens for usage in counts),
                completion_tokens=sum(usage.completion_tokens for usage in counts),
                cached_tokens=sum(usage.cached_tokens or 0 for usage in counts) or None,
                cache_write_tokens=sum(usage.cache_write_tokens or 0 for usage in counts) or None,
                replies=len(counts),
            )
        calls.limit_field = next(
            (reply.limit_field for reply in replies if reply.limit_field), None
        )
        prompts = [(reply.model, reply.long_prompt) for reply in replies if reply.long_prompt]
        # A model that read one prompt whole had room for the shorter ones too.
        room: dict[str | None, int] = defaultdict(int)
        for model, prompt in prompts:
            room[model] = max(room[model], prompt.bytes if prompt.is_whole else 0)
        calls.maybe_truncated = (
            sum(long_prompt.bytes > room[model] for model, long_prompt in prompts) or None
        )

"""Check that each saved reply has the one line of `requests.jsonl` that lets it be reused."""

from pathlib import Path

from shotorder.audit.lines import sound_lines
from shotorder.audit.log import AuditLog, digest
from shotorder.store.documents import SavedReply
from shotorder.store.folder import REPLIES, REQUESTS, RunFolder
from shotorder.store.reuse import SavedRequest


def check_saved_requests(private: Path, log: AuditLog) -> None:
    folder = RunFolder(private)
    unlisted = {
        (x.call, x.item, x.repeat, x.attempt): digest(f"{x.failure or ''}\n{x.text}")
        # What is wrong with that file is logged where the replies are read.
        for _, x in sound_lines(folder, SavedReply, REPLIES, AuditLog())
    }
    for place, request in sound_lines(folder, SavedRequest, REQUESTS, log):
        if unlisted.pop(request.key, None) != request.reply_sha256:
            log.add(place, f"{REPLIES} has no such reply, or the line is repeated")
    if unlisted:
        log.add(REQUESTS, f"it lacks {len(unlisted):,} of the saved replies")

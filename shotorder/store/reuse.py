"""What a run says of the work that it took from an earlier run, and what lets a reply be taken."""

from pydantic import NonNegativeInt

from shotorder.store.documents import Document
from shotorder.study.values import RowId


class ReuseOrigin(Document):
    """`reuse.json`: the earlier run, and how much came from it."""

    # As seen from this run's folder.
    folder: str
    plan_sha256: str
    started: str
    # The settings in which the runs differ. With any, nothing can be taken.
    differences: list[str]
    count: NonNegativeInt


class ReusedScore(Document):
    """A line of `reused.jsonl`, in a run that scores."""

    probe: bool
    condition: str
    item: RowId
    from_condition: str
    from_item: RowId


class CallLine(Document):
    call: str
    item: RowId
    repeat: NonNegativeInt
    attempt: NonNegativeInt

    @property
    def key(self) -> tuple[str, RowId, int, int]:
        return self.call, self.item, self.repeat, self.attempt


class ReusedReply(CallLine):
    """A line of `reused.jsonl`, in a run that writes."""

    from_call: str
    from_item: RowId

    @property
    def from_key(self) -> tuple[str, RowId, int, int]:
        return self.from_call, self.from_item, self.repeat, self.attempt


class SavedRequest(CallLine):
    """A line of the private `requests.jsonl`: what a saved reply was the reply to."""

    request_sha256: str
    reply_sha256: str

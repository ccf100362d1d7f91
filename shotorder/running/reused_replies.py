"""Hand out an earlier run's replies, each at most once."""

from collections.abc import Container

from shotorder.backends.interface import Reply
from shotorder.running.ledger import Ledger
from shotorder.running.reply_log import CallKey
from shotorder.running.reuse import Reuse
from shotorder.store.formats import Plan
from shotorder.store.reuse import ReusedReply


class EarlierReplies:
    """A reply is one sample. Two calls that shared it would hide the noise between them."""

    def __init__(self, reuse: Reuse, saved: Container[CallKey], plan: Plan) -> None:
        self._ledger = Ledger(reuse.ledger, ReusedReply, lambda x: x.key in saved)
        taken = {x.from_key for x in self._ledger}
        replies = reuse.earlier.replies if reuse.earlier else {}
        self._unused = {
            request: {key: reply for key, reply in own.items() if key not in taken}
            for request, own in replies.items()
        }
        # Without a request's hash, a reply serves only the same call of the same plan.
        is_same_plan = reuse.earlier and reuse.earlier.has_prompts_of(plan)
        self._unhashed = self._unused.get(None, {}) if is_same_plan else {}

    def take(self, key: CallKey, request_sha256: str) -> Reply | None:
        """The reply to the same request: the same call's if there is one, or else another's."""
        unused = self._unhashed if key in self._unhashed else self._unused.get(request_sha256)
        if not unused:
            return None
        origin, reply = (key, unused.pop(key)) if key in unused else unused.popitem()
        note = ReusedReply(**key._asdict(), from_call=origin.call, from_item=origin.item)
        self._ledger.add([note])
        return reply

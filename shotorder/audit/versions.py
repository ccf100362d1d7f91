"""Choose the rules for prompts and replies by the run's format."""

from shotorder.audit import prompts, replies
from shotorder.audit.format1 import prompts as prompts1
from shotorder.audit.format1 import replies as replies1

Rebuilder = prompts.Rebuilder | prompts1.Rebuilder
ReplyReader = replies.ReplyReader | replies1.ReplyReader


def rules_of(run_format: int) -> tuple[type[Rebuilder], type[ReplyReader]]:
    """The classes that rebuild the prompts and read the replies of a run in `run_format`."""
    if run_format == 1:
        return prompts1.Rebuilder, replies1.ReplyReader
    return prompts.Rebuilder, replies.ReplyReader

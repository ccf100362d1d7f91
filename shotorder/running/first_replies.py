"""Read one reply, and quote it."""

from shotorder.backends.interface import Reply
from shotorder.design.cases import Case
from shotorder.design.experiment import Experiment
from shotorder.store.formats import Answer

_SHOWN_CHARACTERS = 300


def read(experiment: Experiment, case: Case, reply: Reply) -> Answer:
    if reply.failure:
        return Answer(failure=reply.failure)
    return experiment.reader.read(reply.text, case.item, case.condition.criterion)


def excerpt(text: str) -> str:
    """Quoted on one line, with both ends, since an answer stands at one of them."""
    if len(text) <= _SHOWN_CHARACTERS:
        return repr(text)
    half = _SHOWN_CHARACTERS // 2
    return f"{text[:half]!r} ... {text[-half:]!r}"

"""Count what a search's cells cost, and estimate nothing."""

from array import array
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from shotorder.audit.derivation import Derivation
from shotorder.store.formats import Condition
from shotorder.study.values import RowId


def cost(derived: Derivation, cells: Iterable[tuple[Condition, RowId]]) -> int:
    """Calls, or the number of distinct beginnings of all that the model reads."""
    study = derived.resources.study
    if study.generation:
        return sum(each.call in (None, each.name) for each, _ in cells) * study.generation.repeats
    inputs = {b""}
    for condition, item in cells:
        rebuilt = derived.rebuild(condition, item)
        for front, tail in zip(rebuilt.context_tokens, rebuilt.candidate_tokens, strict=True):
            inputs.add(array("i", front + tail[:-1]).tobytes())
    total = 0
    for before, after in pairwise(np.frombuffer(each, np.intc) for each in sorted(inputs)):
        size = min(len(before), len(after))
        total += len(after) - int(np.cumprod(before[:size] == after[:size]).sum())
    return total

"""Whether the examples help at all: the few-shot conditions against zero-shot."""

from dataclasses import dataclass, field

import numpy as np

from shotorder.stats.document import INLINE
from shotorder.stats.factors import like_for_like
from shotorder.stats.inference import Difference, paired_difference
from shotorder.store.results import Results


@dataclass(frozen=True)
class ExamplesEffect:
    """Accuracies are means over conditions, and the change is from zero-shot to few-shot."""

    zero_shot_conditions: int
    zero_shot_accuracy: float
    few_shot_accuracy: float
    # The few-shot conditions, and how many of them are more and less accurate than zero-shot.
    conditions: int
    above: int
    below: int
    change: Difference = field(metadata=INLINE)


def examples_effect(results: Results) -> ExamplesEffect | None:
    """None unless the run has both kinds of condition."""
    zero_shot, few_shot = (results.credit[rows] for rows in like_for_like(results.plan))
    if not (len(zero_shot) and len(few_shot)):
        return None
    counts, baseline = few_shot.sum(1), zero_shot.sum(1).mean()
    return ExamplesEffect(
        zero_shot_conditions=len(zero_shot),
        zero_shot_accuracy=float(zero_shot.mean()),
        few_shot_accuracy=float(few_shot.mean()),
        conditions=len(few_shot),
        above=int(np.sum(counts > baseline)),
        below=int(np.sum(counts < baseline)),
        change=paired_difference(results.units.changes(few_shot.mean(0) - zero_shot.mean(0))),
    )

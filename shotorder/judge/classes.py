"""The `classes` rule: by the share of items whose range of scores stays within a threshold."""

from collections.abc import Iterator

import numpy as np

from shotorder.judge.advice import FAILING, clear_shift
from shotorder.judge.reliability import TENTATIVE
from shotorder.judge.schema import Assessment, Check, Decision
from shotorder.judge.scores import Scores


def headline(part: Assessment, threshold: float) -> str:
    summary = part.consistency_summary
    if summary.stability_classification is None:
        return "nothing is left to compare."
    beyond = " beyond noise" if part.noise else ""
    has_flips = any(each.cannot_assess_flip for each in part.per_item_analysis)
    flips = ", or to or from cannot assess" if has_flips else ""
    return (
        f"{summary.stability_classification}. {summary.items_affected_count:,} of "
        f"{summary.total_items_count:,} items move by over {threshold:g}{beyond}{flips}."
    )


def decide(part: Assessment, scores: Scores, threshold: float) -> tuple[Decision, str]:
    """With its reason. `part.checks` has those of the other rule."""
    if part.consistency_summary.stability_classification in FAILING:
        review = " It needs review." if part.requires_human_review else ""
        return "FAIL", headline(part, threshold) + review
    signals = [x.description for x in part.overfitting_signals or [] if x.severity == "HIGH"]
    if fault := clear_shift(scores, threshold) or next(iter(signals), None):
        return "FAIL", fault
    if doubt := next(iter([*part.review, *_doubts(part, scores, threshold)]), None):
        return "INCONCLUSIVE", doubt
    return "PASS", headline(part, threshold)


def _doubts(part: Assessment, scores: Scores, threshold: float) -> Iterator[str]:
    """Why so few items move, if it isn't that the judge is steady."""
    given, (low, high) = scores.grades[scores.few_shot], scores.scale
    if (kinds := np.unique(given[np.isfinite(given)])).size == 1:
        yield f"The judge gives every item {kinds[0]:g}, so its stability says nothing."
    # Scores from 0 to 1 are taken as the whole scale, even where none was given.
    if high - low <= threshold and (not scores.is_scale_observed or 0 <= low < high <= 1):
        yield f"No two scores can differ by over the threshold of {threshold:g}; lower --threshold."
    for check in filter(_is_unreliable, part.checks if part.noise else []):
        yield f"The judge is too noisy to tell. {check.sentence}"


def _is_unreliable(check: Check) -> bool:
    is_low = check.interval is not None and check.interval[1] < TENTATIVE
    return check.name == "reliability" and check.decision == "FAIL" and is_low

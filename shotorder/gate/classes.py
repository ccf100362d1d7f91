"""The `classes` rule: by the share of items whose range of scores stays within a threshold."""

from collections.abc import Iterator

import numpy as np

from shotorder.gate import rules
from shotorder.gate.advice import FAILING, clear_shift
from shotorder.gate.rules import TENTATIVE
from shotorder.gate.schema import Assessment, Check, Decision
from shotorder.gate.scores import Scores, grade_text


def headline(part: Assessment, threshold: float) -> str:
    summary = part.consistency_summary
    if summary.stability_classification is None:
        return part.unavailable.get(
            "stability_classification", "Too few usable answers are left to compare two prompts."
        )
    beyond = (
        " That is more than its own noise explains."
        if part.noise and summary.items_affected_count
        else ""
    )
    has_flips = any(item.cannot_assess_flip for item in part.per_item_analysis)
    flips = ', or between a grade and "cannot assess"' if has_flips else ""
    size = "" if part.classes else f" by more than {threshold:g}"
    steadiness = summary.stability_classification.lower().replace("_", " ")
    return (
        f"The judge is {steadiness}. Changing the prompt moved the "
        f"{'class' if part.classes else 'grade'} of {summary.items_affected_count:,} of "
        f"{summary.total_items_count:,} items{size}{flips}.{beyond}"
    )


def decide(part: Assessment, scores: Scores, threshold: float) -> tuple[Decision, str, str | None]:
    """Return the decision, its reason and the next step. `part.checks` is the other rule's."""
    if part.consistency_summary.stability_classification in FAILING:
        review = " It needs review." if part.requires_human_review else ""
        return "FAIL", headline(part, threshold) + review, None
    signals = [
        signal.description for signal in part.overfitting_signals or [] if signal.severity == "HIGH"
    ]
    if fault := clear_shift(scores, threshold) or next(iter(signals), None):
        return "FAIL", fault, None
    if doubt := next(_doubts(part, scores, threshold), None):
        return "INCONCLUSIVE", *doubt
    return "PASS", headline(part, threshold), None


def _doubts(part: Assessment, scores: Scores, threshold: float) -> Iterator[tuple[str, str]]:
    """Why so few items move, if it isn't that the judge is steady, and what to do."""
    if part.excluded_configurations:
        yield part.review[0], rules.MORE_ANSWERS
    elif part.review:
        has_one = part.consistency_summary.stability_classification is None
        yield part.review[0], "Add an order or a set." if has_one else rules.VARIED_GRADES
    given, (low, high) = scores.grades[scores.few_shot], scores.scale
    if (kinds := np.unique(given[np.isfinite(given)])).size == 1:
        only = grade_text(scores.shown(kinds[0]))
        reason = f"The judge gives every item {only}, so its stability says nothing."
        yield reason, rules.VARIED_GRADES
    # Scores from 0 to 1 are taken as the whole scale, even where none was given.
    if scores.width <= threshold and (not scores.is_scale_observed or 0 <= low < high <= 1):
        reason = f"No two scores can differ by over the threshold of {threshold:g}."
        yield reason, "Give a lower --threshold."
    for check in filter(_is_unreliable, part.checks if part.noise else []):
        reason = f"The judge is too noisy to tell. {check.sentence}"
        yield reason, "Lower its temperature, or add repeats."


def _is_unreliable(check: Check) -> bool:
    is_low = check.interval is not None and check.interval[1] < TENTATIVE
    return check.name == "reliability" and check.decision == "FAIL" and is_low

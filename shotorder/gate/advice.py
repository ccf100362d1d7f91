"""What to do about an assessment. It advises, and never picks or edits examples."""

from collections.abc import Iterator
from typing import get_args

import numpy as np

from shotorder.gate.schema import Assessment, Category, Priority, Recommendation, Settings
from shotorder.gate.scores import Scores, grade_text, tidy
from shotorder.stats.inference import ALPHA, mean_of, mean_test

FAILING = ("UNSTABLE", "HIGHLY_UNSTABLE")
_VOTE = "Take each item's commonest answer over several orders."


def clear_shift(scores: Scores, threshold: float) -> str | None:
    """Describe a mean shift of at least the threshold, if the items together show one."""
    if not scores.few_shot:
        return None
    gaps = [(label, *gap) for label, measure in scores.measures() for gap in _widest_gaps(measure)]
    classes = len({label for label, *_ in gaps})
    for label, high, low, size, p in gaps:
        if tidy(np.array(size)) >= threshold and p * classes < ALPHA:
            gap = f"scores {size:.2f} above {low}"
            if label is not None:
                gap = f"gives {grade_text(label)} a share that is {size:.2f} above that in {low}"
            return (
                f"On average {high} {gap}. That reaches the threshold, though few single items "
                "are clearly past it."
            )
    return None


def _widest_gaps(scores: Scores) -> Iterator[tuple[str, str, float, float]]:
    """Of the sets, then of the configurations: the highest, the lowest, their gap and its p."""
    configurations = [scores.configurations[row].id for row in scores.few_shot]
    for names, rows in (
        ([f"set {name}" for name in scores.sets], scores.set_means),
        (configurations, scores.means[scores.few_shot]),
    ):
        offsets = np.nan_to_num(mean_of(rows - mean_of(rows, 0), 1))
        high, low = offsets.argmax(), offsets.argmin()
        test, pairs = (
            mean_test(rows[high] - rows[low], scores.table.units),
            len(rows) * (len(rows) - 1) / 2,
        )
        yield names[high], names[low], float(test.value), float(test.p * pairs)


def review(assessment: Assessment, scores: Scores, settings: Settings) -> Iterator[str]:
    """What needs a person."""
    for configuration in assessment.excluded_configurations:
        yield f"{configuration.example_config_id} was left out: {configuration.reason}."
    kind = assessment.consistency_summary.stability_classification
    if kind is None:
        yield "Nothing is left to compare: that takes two usable configurations with examples."
    elif np.isnan(scores.means[scores.few_shot]).all():
        yield "Every answer is cannot assess, so there is no score to compare."
    elif kind not in FAILING and (shift := clear_shift(scores, settings.threshold)):
        yield shift
    for signal in assessment.overfitting_signals or []:
        if signal.severity == "HIGH":
            yield signal.description
    if settings.risk == "high" and kind in FAILING:
        yield "The judge is unstable, and its use is high-risk."


def baseline_of(assessment: Assessment) -> str:
    names = " and ".join(assessment.baseline)
    return f"the mean of {names}" if len(assessment.baseline) > 1 else names


def _advice(assessment: Assessment) -> Iterator[tuple[Priority, Category, str, str]]:
    summary, items = assessment.consistency_summary, assessment.per_item_analysis
    kind = summary.stability_classification
    urgency: Priority = "LOW" if kind == "STABLE" else "MEDIUM"
    if kind in FAILING:
        urgency = "HIGH"
    if assessment.review:
        advice = "Have a person look before this judge is used."
        yield "CRITICAL", "HUMAN_REVIEW", advice, " ".join(assessment.review[:3])
    for analysis in assessment.example_set_analysis:
        if analysis.bias_direction in ("LENIENCY", "SEVERITY"):
            shift = f"{analysis.mean_score_shift_vs_baseline:+.2f}"
            why = f"It moves scores by {shift} from {baseline_of(assessment)}."
            yield (
                "HIGH",
                "EXAMPLE_REPLACEMENT",
                f"Check set {analysis.example_set_id}'s grades.",
                why,
            )
        if analysis.representativeness_flag == "UNREPRESENTATIVE":
            advice = f"Widen set {analysis.example_set_id}."
            why = "Its grades or lengths aren't the pool's."
            yield "MEDIUM", "ADDITIONAL_EXAMPLES", advice, why
    for signal in assessment.overfitting_signals or []:
        is_copying = signal.signal_type == "EXAMPLE_MEMORIZATION"
        yield (
            "HIGH" if signal.severity == "HIGH" else "MEDIUM",
            "ADDITIONAL_EXAMPLES" if is_copying else "EXAMPLE_REPLACEMENT",
            f"Give set {signal.affected_example_set_ids[0]} examples that look alike but differ "
            "in grade.",
            signal.description,
        )
    if assessment.ordering_effects:
        effect = assessment.ordering_effects[0]
        ends = {"first": effect.primacy_effect_detected, "last": effect.recency_effect_detected}
        for end in filter(ends.get, ends):
            advice = (
                _VOTE
                if assessment.classes
                else f"Put a middling example {end}, or average over orders."
            )
            yield "HIGH", "EXAMPLE_REORDERING", advice, f"Scores follow the {end} example's grade."
    if moved := sum(bool(item.affected_by_ordering) for item in items):
        cause = "Order, or the judge's own noise," if "noise" in assessment.unavailable else "Order"
        why = f"{cause} moves {moved:,} of {len(items):,} items past the threshold."
        advice = _VOTE if assessment.classes else "Average each score over several orders."
        yield urgency, "EXAMPLE_REORDERING", advice, why
    if summary.items_affected_count:
        why = f"{summary.items_affected_count:,} of {summary.total_items_count:,} items move."
        advice = "Say in the rubric how to grade the unstable items."
        yield urgency, "RUBRIC_CLARIFICATION", advice, why


def recommendations(assessment: Assessment) -> list[Recommendation]:
    ranked = sorted(_advice(assessment), key=lambda entry: get_args(Priority).index(entry[0]))
    return [
        Recommendation(priority=priority, category=category, description=what, rationale=why)
        for priority, category, what, why in ranked
    ]

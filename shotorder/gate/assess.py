"""Validate the scores, and describe how they move with the examples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from shotorder.gate import advice
from shotorder.gate.examples import NO_ORDER, per_ordering, per_set
from shotorder.gate.items import noise_of, per_item
from shotorder.gate.schema import (
    Assessment,
    Classification,
    Exclusion,
    ItemAnalysis,
    Noise,
    Range,
    Settings,
    Summary,
)
from shotorder.gate.scores import NEED_TEXTS, Scores, commonest, grade_text, median_of, votes_of
from shotorder.gate.signals import signals
from shotorder.store.table import FAILED, MISSING, NO_NUMBER, Array, Table

MAJORITY = "(majority)"
_COLLAPSE_SHARE = 0.95


def on_scale(scores: Scores) -> Scores:
    """Grades off the scale become failures."""
    grades, (low, high) = scores.grades, scores.scale
    is_off = np.isfinite(grades) & ((grades < low) | (grades > high))
    return replace(scores, table=scores.table.with_failures(is_off))


def validated(scores: Scores, settings: Settings) -> tuple[Scores, list[Exclusion]]:
    """Grades off the scale become failures, and configurations with too many are left out."""
    scores = on_scale(scores)
    table, kept, excluded = scores.table, [], []
    fails_too_often, is_asked = table.fails_too_often(settings.max_failed), table.is_asked
    for row, configuration in enumerate(scores.configurations):
        failed, due = int(np.sum(table.status[row] == FAILED)), is_asked[row].sum()
        completed = int(np.any(table.answer[row] != MISSING, 1).sum())
        if fails_too_often[row]:
            reason = f"{failed:,} of {due:,} scores are missing or out of range"
        elif completed < settings.min_items:
            reason = (
                f"it has {completed:,} completed items, and --min-items is {settings.min_items}"
            )
        else:
            kept.append(row)
            continue
        excluded.append(
            Exclusion(
                example_config_id=configuration.id,
                completed=completed,
                failed=failed,
                reason=reason,
            )
        )
    return scores.keeping(kept), excluded


def _summary(items: list[ItemAnalysis], settings: Settings) -> Summary:
    states = [item.stability for item in items if item.stability]
    share = states.count("STABLE") / len(states) if states else None
    below = sum((share or 0) < edge for edge in settings.classes)
    return Summary(
        overall_stability_score=share,
        stability_classification=get_args(Classification)[below] if states else None,
        items_affected_count=states.count("UNSTABLE"),
        total_items_count=len(states),
    )


def _cautions(
    scores: Scores, repaired: int, noise: Noise | None, threshold: float
) -> Iterator[str]:
    if scores.few_shot and not (scores.is_exact or noise):
        yield "Unless every prompt is repeated, an item's range includes the judge's own noise."
    if noise and noise.range_allowance > threshold:
        hidden = noise.range_allowance + threshold
        yield (
            f"Noise hides an item's movements of up to about {hidden:.2g}, so a stable item says "
            "little. Add repeats, or lower the temperature."
        )
    if repaired:
        yield f"Scores given only after a repair prompt, which can sway them: {repaired:,}."
    if failed := int(np.sum(np.isnan(scores.grades) & scores.table.is_asked)):
        yield f"Scores left out as missing, unreadable or out of range: {failed:,}."
    given = scores.grades[scores.few_shot]
    kinds, counts = np.unique(given[~np.isnan(given)], return_counts=True)
    if counts.size and counts.max() >= _COLLAPSE_SHARE * counts.sum():
        usual = kinds[counts.argmax()]
        name = "cannot assess" if usual == NO_NUMBER else grade_text(scores.shown(usual))
        yield (
            f"{counts.max() / counts.sum():.0%} of the scores are {name}, so stability says "
            "little about skill."
        )
    width, steps = scores.width, np.diff(kinds[np.isfinite(kinds)])
    if 0 < width <= threshold:
        yield f"No two scores can differ by over the threshold of {threshold:g}; lower --threshold."
    elif width <= 2 * threshold and np.any(steps <= threshold):
        yield f"A move of half the scale counts as stable; lower --threshold from {threshold:g}."


def assess(given: Scores, settings: Settings) -> Assessment:
    (scores, excluded), threshold = validated(given, settings), settings.threshold
    items, sets = per_item(scores, threshold), per_set(scores, threshold)
    orderings, noise = per_ordering(scores, threshold), noise_of(scores)
    has_reference = len(scores.sets) + (scores.zero_shot is not None) > 1
    detected = list(signals(scores, scores.texts, threshold)) if scores.texts else None
    unavailable = {
        "mean_score_shift_vs_baseline": sets.lacking,
        "primacy_effect_detected": orderings.lacking,
        "overfitting_signals": None if has_reference else "They need a second set, or zero-shot.",
        "noise": None if noise or scores.is_exact else "Not every prompt was repeated.",
        "score_range": NO_ORDER if scores.is_nominal else None,
    }
    for name in ("stability", "example_set_sensitivity", "ordering_sensitivity"):
        if nulls := sum(getattr(item, name) is None for item in items):
            unavailable[name] = f"{nulls:,} items have under two scores to compare in this way."
    repaired = given.table.repaired
    cautions = list(_cautions(scores, repaired, noise, threshold))
    if orderings.caution:
        cautions.append(orderings.caution)
    result = Assessment(
        judge=scores.judge,
        criterion=scores.criterion,
        scale=None if scores.is_nominal else Range(min=scores.scale[0], max=scores.scale[1]),
        classes=list(scores.classes) or None,
        consistency_summary=_summary(items, settings),
        per_item_analysis=items,
        baseline=sets.baseline,
        example_set_analysis=sets.sets,
        example_set_difference=sets.difference,
        ordering_effects=orderings.effects,
        overfitting_signals=detected if has_reference else None,
        recommendations=[],
        requires_human_review=False,
        review=[],
        excluded_configurations=excluded,
        noise=noise,
        cautions=cautions,
        unavailable={key: why for key, why in unavailable.items() if why} | scores.lacking,
    )
    result.review = list(advice.review(result, scores, settings))
    result.requires_human_review = bool(result.review)
    result.recommendations = advice.recommendations(result)
    return result


def _majority(panel: Sequence[Scores], settings: Settings) -> Scores:
    """The median vote, which is the majority's where there is one. It takes over half the panel."""
    first, quorum = panel[0], len(panel) / 2
    configurations = {
        configuration.id: configuration
        for scores in panel
        for configuration in scores.configurations
    }
    rows = {name: row for row, name in enumerate(configurations)}
    votes = np.full((len(panel), len(rows), *first.grades.shape[1:]), np.nan)
    for vote, panellist in zip(votes, panel, strict=True):
        valid, _ = validated(panellist, settings)
        vote[[rows[configuration.id] for configuration in valid.configurations]] = valid.grades
    values = _plurality(votes) if first.is_nominal else median_of(votes)
    values[np.isinf(votes).sum(0) >= np.isfinite(votes).sum(0)] = NO_NUMBER
    values[np.sum(~np.isnan(votes), 0) <= quorum] = np.nan
    due = np.zeros(values.shape, bool)
    for panellist in panel:
        due[[rows[configuration.id] for configuration in panellist.configurations]] |= (
            panellist.table.is_asked
        )
    reason = "The judges of a panel see different examples; see each one's own part."
    return Scores(
        MAJORITY,
        first.criterion,
        [replace(configuration, example_scores=None) for configuration in configurations.values()],
        replace(Table.of_grades(first.items, values, due), units=first.table.units),
        first.scale,
        first.is_exact,
        lacking=dict.fromkeys([*NEED_TEXTS, "primacy_effect_detected"], reason),
        is_scale_observed=first.is_scale_observed,
        gold=first.gold,
        classes=first.classes,
        sides=first.sides,
    )


def _plurality(votes: Array) -> Array:
    """Classes have no median. Where two have the most votes, the panel can't assess."""
    counts = votes_of(votes)
    is_tied = np.sum(counts == counts.max(0), 0) > counts.max(0)
    return np.where(is_tied, NO_NUMBER, commonest(votes))


def with_majorities(parts: Sequence[Scores], settings: Settings) -> list[Scores]:
    panels = defaultdict(list)
    for scores in parts:
        panels[scores.criterion].append(scores)
    return [*parts, *(_majority(panel, settings) for panel in panels.values() if len(panel) > 1)]


def subject(part: Assessment | Scores) -> str:
    return ", ".join(filter(None, [part.judge, part.criterion]))

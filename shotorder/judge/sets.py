"""Whether a set of examples makes the judge lenient or severe, and resembles its pool."""

from dataclasses import dataclass

import numpy as np

from shotorder.analysis.intervals import ALPHA, Array
from shotorder.analysis.regression import mean_of, mean_test
from shotorder.analysis.significance import holm
from shotorder.judge.schema import Representativeness, SetAnalysis, SetDifference
from shotorder.judge.scores import GradedExample, Scores, Texts, tidy

# Of the threshold: the smallest shift that is worth naming.
SMALLEST_SHARE = 0.2
_ODD, _VERY_ODD = 2, 3
NO_ORDER = "The options have no order, so they have no mean and no range."


@dataclass(frozen=True)
class SetFindings:
    baseline: list[str]
    sets: list[SetAnalysis]
    difference: SetDifference | None = None
    lacking: str | None = None


def _baseline(scores: Scores) -> tuple[list[str], Array | None]:
    """Whole sets, because a median taken item by item would lean toward a biased set."""
    if scores.zero_shot is not None:
        return [each.id for each in scores.configurations if each.set is None], scores.zero_shot
    if len(scores.sets) < 3:
        return [], None
    offsets = np.nan_to_num(mean_of(scores.set_means - mean_of(scores.set_means, 0), 1))
    middle = np.argsort(offsets, kind="stable")[(len(offsets) - 1) // 2 : len(offsets) // 2 + 1]
    return [list(scores.sets)[n] for n in middle], mean_of(scores.set_means[middle], 0)


def per_set(scores: Scores, threshold: float) -> SetFindings:
    found = [SetAnalysis(example_set_id=name) for name in scores.sets]
    for each in found:
        if scores.texts and each.example_set_id in scores.texts.sets:
            shown = scores.texts.sets[each.example_set_id]
            each.representativeness_flag = _representativeness(shown, scores.texts, scores)
    if scores.is_nominal:
        return SetFindings([], found, None, NO_ORDER)
    names, baseline = _baseline(scores)
    if baseline is None:
        if len(found) != 2:
            return SetFindings([], found, None, "One set and no zero-shot give no baseline.")
        change = mean_test(scores.set_means[1] - scores.set_means[0])
        pair = found[0].example_set_id, found[1].example_set_id
        difference = SetDifference(sets=pair, difference=float(change.value), p=float(change.p))
        reason = "With two sets and no zero-shot, only their difference is known."
        return SetFindings([], found, difference, reason)
    shifts = scores.set_means - baseline
    tests = {n: mean_test(row) for n, row in enumerate(shifts) if np.isfinite(row).any()}
    for (n, test), p in zip(tests.items(), holm([x.p for x in tests.values()]), strict=True):
        each, shift = found[n], float(tidy(test.value))
        each.mean_score_shift_vs_baseline, each.p_holm = shift, float(p)
        each.bias_direction = "NONE"
        each.items_with_shift_count = int(np.sum(tidy(np.abs(shifts[n])) > threshold))
        if p < ALPHA and abs(shift) >= round(SMALLEST_SHARE * threshold, 9):
            each.bias_direction = "LENIENCY" if shift > 0 else "SEVERITY"
    if len(tests) < len(found):
        return SetFindings(names, found, None, "A set shares no scored item with the baseline.")
    return SetFindings(names, found)


def _representativeness(
    shown: list[GradedExample], texts: Texts, scores: Scores
) -> Representativeness:
    """By how many standard errors of a random draw the set's mean score and length are off."""
    labels = [each.score for each in shown if each.score is not None]
    lengths = np.log1p([len(each.text.split()) for each in shown])
    compared = [(lengths, np.log1p(texts.pool_words))]
    if not scores.is_nominal:
        compared.append((np.array(labels), texts.pool_scores))
    oddness = max(
        (
            abs(np.mean(own) - pool.mean()) * np.sqrt(len(own)) / pool.std()
            for own, pool in compared
            if len(own) and len(pool) and np.ptp(pool)
        ),
        default=0,
    )
    is_one_label = len(labels) > 2 and len(set(labels)) == 1 < len(set(texts.pool_scores))
    if oddness > _VERY_ODD or is_one_label:
        return "UNREPRESENTATIVE"
    return "POTENTIALLY_BIASED" if oddness > _ODD else "REPRESENTATIVE"

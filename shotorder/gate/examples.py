"""What a set of examples, and its order, does to a judge's scores."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shotorder.gate.items import allowance
from shotorder.gate.schema import OrderingEffect, Representativeness, SetAnalysis, SetDifference
from shotorder.gate.scores import GradedExample, Scores, Texts, median_of, tidy
from shotorder.stats.inference import ALPHA, Z, holm, mean_of, mean_test
from shotorder.stats.slots import SlotTest, slot_test
from shotorder.store.table import Array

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
        return [
            configuration.id for configuration in scores.configurations if configuration.set is None
        ], scores.zero_shot
    if len(scores.sets) < 3:
        return [], None
    offsets = np.nan_to_num(mean_of(scores.set_means - mean_of(scores.set_means, 0), 1))
    middle = np.argsort(offsets, kind="stable")[(len(offsets) - 1) // 2 : len(offsets) // 2 + 1]
    return [list(scores.sets)[n] for n in middle], mean_of(scores.set_means[middle], 0)


def per_set(scores: Scores, threshold: float) -> SetFindings:
    analyses = [SetAnalysis(example_set_id=name) for name in scores.sets]
    for analysis in analyses:
        if scores.texts and analysis.example_set_id in scores.texts.sets:
            shown = scores.texts.sets[analysis.example_set_id]
            analysis.representativeness_flag = _representativeness(shown, scores.texts, scores)
    if scores.is_nominal:
        return SetFindings([], analyses, None, NO_ORDER)
    names, baseline = _baseline(scores)
    if baseline is None:
        if len(analyses) != 2:
            return SetFindings([], analyses, None, "One set and no zero-shot give no baseline.")
        change = mean_test(scores.set_means[1] - scores.set_means[0], scores.table.units)
        pair = analyses[0].example_set_id, analyses[1].example_set_id
        difference = SetDifference(sets=pair, difference=float(change.value), p=float(change.p))
        reason = "With two sets and no zero-shot, only their difference is known."
        return SetFindings([], analyses, difference, reason)
    shifts = scores.set_means - baseline
    tests = {
        n: mean_test(row, scores.table.units)
        for n, row in enumerate(shifts)
        if np.isfinite(row).any()
    }
    for (n, test), p in zip(
        tests.items(), holm([estimate.p for estimate in tests.values()]), strict=True
    ):
        analysis, shift = analyses[n], float(tidy(test.value))
        analysis.mean_score_shift_vs_baseline, analysis.p_holm = shift, float(p)
        analysis.bias_direction = "NONE"
        analysis.items_with_shift_count = int(np.sum(tidy(np.abs(shifts[n])) > threshold))
        if p < ALPHA and abs(shift) >= round(SMALLEST_SHARE * threshold, 9):
            analysis.bias_direction = "LENIENCY" if shift > 0 else "SEVERITY"
    if len(tests) < len(analyses):
        return SetFindings(names, analyses, None, "A set shares no scored item with the baseline.")
    return SetFindings(names, analyses)


def _representativeness(
    shown: list[GradedExample], texts: Texts, scores: Scores
) -> Representativeness:
    """By how many standard errors of a random draw the set's mean score and length are off."""
    labels = [example.score for example in shown if example.score is not None]
    lengths = np.log1p([len(example.text.split()) for example in shown])
    compared = [(lengths, np.log1p(texts.pool_words))]
    if not scores.is_nominal:
        compared.append((np.array(labels), texts.pool_scores))
    oddness = max(
        (
            abs(np.mean(shown_values) - pool.mean()) * np.sqrt(len(shown_values)) / pool.std()
            for shown_values, pool in compared
            if len(shown_values) and len(pool) and np.ptp(pool)
        ),
        default=0,
    )
    is_one_label = len(labels) > 2 and len(set(labels)) == 1 < len(set(texts.pool_scores))
    if oddness > _VERY_ODD or is_one_label:
        return "UNREPRESENTATIVE"
    return "POTENTIALLY_BIASED" if oddness > _ODD else "REPRESENTATIVE"


@dataclass(frozen=True)
class OrderingFindings:
    effects: list[OrderingEffect]
    lacking: str | None = None
    caution: str | None = None


def _end_tests(scores: Scores, sets: list[list[int]], threshold: float) -> list[list[SlotTest]]:
    """For the first slot and the last, a test for each shot count that allows one."""
    by_size = defaultdict(list)
    for rows in sets:
        sizes = {len(scores.configurations[row].example_scores or ()) for row in rows}
        if len(sizes) == 1 and 0 not in sizes:
            by_size[sizes.pop()].append(rows)
    tests: list[list[SlotTest]] = [[], []]
    for alike in by_size.values():
        shown = [[scores.configurations[row].example_scores for row in rows] for rows in alike]
        labels, answers = [np.array(x, float) for x in shown], [scores.means[x] for x in alike]
        for slot in (0, -1):
            if test := slot_test(
                labels, answers, slot, SMALLEST_SHARE * threshold, scores.table.units
            ):
                tests[slot].append(test)
    return tests


def _is_detected(tests: list[SlotTest]) -> bool | None:
    """Two ends are tested, so each gets half the error rate."""
    return min(test.p for test in tests) * len(tests) < ALPHA / 2 if tests else None


def _shifts(
    scores: Scores, sets: list[list[int]], threshold: float
) -> Iterator[tuple[str, float, Array]]:
    """Each ordering's name, its mean shift, and whether it moves each item beyond noise."""
    error = allowance(scores).error
    shifts = defaultdict(list)
    moved: dict[str, Array] = defaultdict(lambda: np.zeros(len(scores.items), bool))
    for rows in sets:
        means = scores.means[rows]
        # The median, so that one odd ordering doesn't make the others look moved.
        usual = median_of(means)
        for row, row_means in zip(rows, means, strict=True):
            name = scores.configurations[row].ordering or scores.configurations[row].id
            change = (row_means - usual) * (2 if len(rows) == 2 else 1)
            shifts[name].append(abs(float(mean_test(change).value)))
            moved[name] |= tidy(np.abs(change) - Z * np.sqrt(2) * error) > threshold
    for name, by_set in shifts.items():
        yield name, float(np.mean(by_set)), moved[name]


def per_ordering(scores: Scores, threshold: float) -> OrderingFindings:
    """Of classes, each is tested, and an ordering's shift is that of the one that moves most."""
    sets = [rows for rows in scores.sets.values() if len(rows) > 1]
    shifts: dict[str, float] = {}
    moved: dict[str, Array] = {}
    first: list[SlotTest] = []
    last: list[SlotTest] = []
    for _, measure in scores.measures():
        for name, shift, is_moved in _shifts(measure, sets, threshold):
            shifts[name] = max(shift, shifts.get(name, 0))
            moved[name] = is_moved | moved.get(name, False)
        of_first, of_last = _end_tests(measure, sets, threshold)
        first, last = first + of_first, last + of_last
    primacy, recency = _is_detected(first), _is_detected(last)
    effects = [
        OrderingEffect(
            ordering_id=name,
            primacy_effect_detected=primacy,
            recency_effect_detected=recency,
            position_bias_magnitude=min(1, shift / scores.width) if scores.width else 0,
            affected_item_positions=np.flatnonzero(moved[name]).tolist(),
        )
        for name, shift in shifts.items()
    ]
    lacking = caution = None
    if not all(slot_test.is_against_middle for slot_test in first + last):
        caution = (
            "This run can't tell whether the first and last examples both outweigh the middle "
            "ones. To test that, add `move-last` to `orders`."
        )
    if sets and None in (primacy, recency):
        lacking = (
            "These orders don't separate the slots; use `latin` with 3+ examples of several grades."
        )
        if not any(configuration.example_scores for configuration in scores.configurations):
            lacking = "Primacy and recency need `example_scores`."
    return OrderingFindings(effects, lacking, caution)

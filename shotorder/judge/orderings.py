"""What the order of a set's examples does: primacy, recency, and each ordering's own shift."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shotorder.analysis.intervals import ALPHA, Array, Z
from shotorder.analysis.regression import mean_test
from shotorder.analysis.slots import SlotTest, slot_test
from shotorder.judge.items import allowance
from shotorder.judge.schema import OrderingEffect
from shotorder.judge.scores import Scores, median_of, tidy
from shotorder.judge.sets import SMALLEST_SHARE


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
            if test := slot_test(labels, answers, slot, SMALLEST_SHARE * threshold):
                tests[slot].append(test)
    return tests


def _is_detected(tests: list[SlotTest]) -> bool | None:
    """Two ends are tested, so each gets half the error rate."""
    return min(each.p for each in tests) * len(tests) < ALPHA / 2 if tests else None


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
        for row, own in zip(rows, means, strict=True):
            name = scores.configurations[row].ordering or scores.configurations[row].id
            change = (own - usual) * (2 if len(rows) == 2 else 1)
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
    if not all(each.is_against_middle for each in first + last):
        caution = (
            "These orders compare the first example only with the last, so a pull from both ends "
            "would go unseen. Adding `move-last` separates the middle slots."
        )
    if sets and None in (primacy, recency):
        lacking = (
            "These orders don't separate the slots; use `latin` with 3+ examples of several grades."
        )
        if not any(each.example_scores for each in scores.configurations):
            lacking = "Primacy and recency need `example_scores`."
    return OrderingFindings(effects, lacking, caution)

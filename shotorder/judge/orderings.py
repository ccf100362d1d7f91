"""What the order of a set's examples does: primacy, recency, and each ordering's own shift."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shotorder.analysis.intervals import ALPHA, Array, Z
from shotorder.analysis.regression import mean_test, tested
from shotorder.judge.items import allowance
from shotorder.judge.schema import OrderingEffect
from shotorder.judge.scores import Scores, mean_of, median_of, tidy
from shotorder.judge.sets import SMALLEST_SHARE

# With fewer orderings to spare, their scatter around the fit says too little to test against.
_ENOUGH_FREEDOM = 5


@dataclass(frozen=True)
class OrderingFindings:
    effects: list[OrderingEffect]
    lacking: str | None = None
    caution: str | None = None


@dataclass(frozen=True)
class _EndTest:
    p: float
    # If not, this end was compared with the other one.
    is_against_middle: bool


def _centred(values: Array) -> Array:
    return np.asarray(np.nan_to_num(values - mean_of(values, 0)))


def _follows(scores: Scores, sets: list[list[int]], slot: int, smallest: float) -> _EndTest | None:
    """Whether scores follow the example at this end more than the middle ones'.

    None if these orders can't tell. All slots are fitted together, within each set.
    """
    shown = [np.array([scores.configurations[n].example_scores for n in x], float) for x in sets]
    design = np.concatenate([_centred(each) for each in shown])
    outcome = np.concatenate([_centred(scores.means[rows]) for rows in sets])
    slots, inverse = np.eye(design.shape[1]), np.linalg.pinv(design, rcond=1e-9)
    rank = np.linalg.matrix_rank(design)
    # With only forward against reverse, any change would pass for a slot effect.
    if rank < 2 or len(slots) < 3:
        return None
    # Evenly spread grades in a Williams square mirror each other, which hides the middle slots.
    for rival in (slots[1:-1], slots[[-1 - slot]]):
        contrast = slots[slot] - rival.mean(0)
        weights = contrast @ inverse
        if np.allclose(weights @ design, contrast):
            break
    else:
        return None
    over_items, is_against_middle = mean_test(weights @ outcome), not contrast[-1 - slot]
    span = np.nanmax(np.concatenate(shown)) - np.nanmin(np.concatenate(shown))
    if over_items.value * span < smallest:
        return _EndTest(1, is_against_middle)
    # An ordering can move every item at once for reasons of its own, which is no slot effect.
    overall, freedom = outcome.mean(1), len(design) - len(sets) - rank
    if freedom < _ENOUGH_FREEDOM:
        return _EndTest(float(over_items.p_above), is_against_middle)
    scatter = np.sum((overall - design @ inverse @ overall) ** 2) / freedom
    over_orders = tested(over_items.value, np.sqrt(scatter * np.sum(weights**2)), int(freedom))
    return _EndTest(float(max(over_items.p_above, over_orders.p_above)), is_against_middle)


def _end_tests(scores: Scores, sets: list[list[int]], threshold: float) -> list[list[_EndTest]]:
    """For the first slot and the last, a test for each shot count that allows one."""
    by_size = defaultdict(list)
    for rows in sets:
        sizes = {len(scores.configurations[row].example_scores or ()) for row in rows}
        if len(sizes) == 1 and 0 not in sizes:
            by_size[sizes.pop()].append(rows)
    smallest = SMALLEST_SHARE * threshold
    return [
        [test for own in by_size.values() if (test := _follows(scores, own, slot, smallest))]
        for slot in (0, -1)
    ]


def _is_detected(tests: list[_EndTest]) -> bool | None:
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
    first: list[_EndTest] = []
    last: list[_EndTest] = []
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

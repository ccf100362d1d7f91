"""Simulated judges with planted faults: 3 sets in 4 orders on 50 items, half-point effects."""

from collections import Counter

import numpy as np
import pytest

from shotorder.gate.assess import assess
from shotorder.gate.schema import Settings
from shotorder.gate.scores import Configuration, GradedExample, Scores, Texts
from shotorder.prompt.orders import expand
from shotorder.store.table import Table

ITEMS, EFFECT, NOISE, TRIALS = 50, 0.5, 0.5, 300
GRADES = np.array([1.0, 2, 4, 5])
WORDS = np.array([f"w{n}" for n in range(300)])
SIGNALS = ["EXAMPLE_MEMORIZATION", "SPURIOUS_CORRELATION", "OVERLY_SPECIFIC_PATTERN"]
FAULTS = ["LENIENCY", "SEVERITY", "primacy", "recency", *SIGNALS]


def simulate(rng, fault=None, noise=NOISE, repeats=1, zero_shot=False, design="latin"):
    """Set A has the fault. It always gives the occasion for each, so that every test is live."""

    def text(length, *more):
        return " ".join([*rng.choice(WORDS, length), *more])

    def topic(number):
        return [f"topic{number}{letter}" for letter in rng.permutation(list("abcdefgh"))[:4]]

    lengths, topics = rng.integers(5, 40, ITEMS), rng.permutation(ITEMS) % 4
    has_phrase = rng.permutation(ITEMS) < 12
    items = [
        text(length, *topic(about), "very nice" * int(shares))
        for length, about, shares in zip(lengths, topics, has_phrase, strict=True)
    ]
    sets = {
        name: [
            GradedExample(f"{name}{n}", text(rng.integers(5, 40)), x) for n, x in enumerate(GRADES)
        ]
        for name in "ABC"
    }
    sets["A"] = [
        GradedExample(
            f"A{n}",
            text(8 * n + 5, *(f"topic{n}{x}" for x in "abcdefgh"), "very nice" * (n == 2)),
            grade,
        )
        for n, grade in enumerate(GRADES)
    ]
    quality = rng.uniform(2, 4, ITEMS)
    pull = EFFECT * (GRADES - GRADES.mean()) / np.ptp(GRADES)
    bias = {
        "LENIENCY": EFFECT,
        "SEVERITY": -EFFECT,
        "EXAMPLE_MEMORIZATION": pull[topics],
        "SPURIOUS_CORRELATION": EFFECT * ((lengths > np.median(lengths)) - 0.5),
        "OVERLY_SPECIFIC_PATTERN": EFFECT * has_phrase,
    }.get(fault, 0)
    configurations, rows = [Configuration("zero", None)] * zero_shot, [quality] * zero_shot
    for name in sets:
        for n, order in enumerate(expand(design, 4, ord(name))):
            configurations.append(
                Configuration(f"{name}{n}", name, str(n), tuple(GRADES[[*order]]))
            )
            slot = {"primacy": pull[order[0]], "recency": pull[order[-1]]}.get(fault, 0)
            rows.append(quality + slot + bias * (name == "A"))
    values = np.array(rows)[..., None] + rng.normal(0, noise, (len(rows), ITEMS, repeats))
    texts = Texts(items, sets, np.arange(1.0, 6), np.arange(5, 40))
    grid = Table.of_grades(range(ITEMS), values, np.ones(values.shape, bool))
    scores = Scores(None, None, configurations, grid, (-9, 15), texts=texts)
    return assess(scores, Settings())


def accusations(found):
    """Pairs of an effect and the set that it is laid on, and each effect alone."""
    pairs = {(each.bias_direction, each.example_set_id) for each in found.example_set_analysis}
    pairs |= {(x.signal_type, x.affected_example_set_ids[0]) for x in found.overfitting_signals}
    effect = found.ordering_effects[0]
    assert None not in (effect.primacy_effect_detected, effect.recency_effect_detected)
    pairs |= {("primacy", "A")} if effect.primacy_effect_detected else set()
    pairs |= {("recency", "A")} if effect.recency_effect_detected else set()
    return pairs | {kind for kind, _ in pairs}


def rates(**design):
    rng = np.random.default_rng(0)
    counts = Counter(x for _ in range(TRIALS) for x in accusations(simulate(rng, **design)))
    return Counter({key: count / TRIALS for key, count in counts.items()})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "zero_shot"), [*((each, False) for each in FAULTS), ("LENIENCY", True)]
)
def test_a_planted_fault_is_found_and_the_innocent_are_spared(fault, zero_shot):
    found = rates(fault=fault, zero_shot=zero_shot)
    assert found[fault, "A"] >= 0.9
    assert max(found[kind, name] for kind in FAULTS for name in "BC") <= 0.06
    assert max(found[kind] for kind in ("primacy", "recency") if kind != fault) <= 0.06


@pytest.mark.slow
@pytest.mark.parametrize("zero_shot", [False, True])
@pytest.mark.parametrize("noise", [0.05, NOISE])
def test_clean_and_merely_noisy_judges_are_not_accused(noise, zero_shot):
    found = rates(noise=noise, zero_shot=zero_shot)
    assert max(found[kind] for kind in FAULTS) <= 0.06


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["primacy", "recency"])
def test_sampled_orders_tell_an_end_from_the_middle(fault):
    found = rates(fault=fault, design=4)
    assert found[fault] >= 0.9 and found["primacy"] + found["recency"] - found[fault] <= 0.06


def test_mirrored_grades_compare_the_ends_only_and_say_so():
    def said(design):
        found = simulate(np.random.default_rng(0), design=design)
        return found.ordering_effects[0].primacy_effect_detected, " ".join(found.cautions)

    assert "`move-last`" in said("latin")[1] and "last" not in said("move-last")[1]
    assert said("swap-middle")[0] is None


@pytest.mark.parametrize(("noise", "repeats"), [(NOISE, 2), (NOISE, 5), (1.5, 3)])
def test_with_repeats_noise_is_not_order_sensitivity(noise, repeats):
    rng = np.random.default_rng(0)
    runs = [simulate(rng, noise=noise, repeats=repeats) for _ in range(40)]
    levels = [item.ordering_sensitivity for run in runs for item in run.per_item_analysis]
    assert np.mean([each not in ("NONE", "LOW") for each in levels]) <= 0.06
    assert np.mean([x.noise.standard_deviation for x in runs]) == pytest.approx(noise, rel=0.03)

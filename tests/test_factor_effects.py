"""Flip rates and spreads, against counts by hand and simulations with a known truth."""

from collections import defaultdict
from itertools import combinations

import numpy as np
import pytest
from planted import Population, crossed_plan
from scipy import stats
from simulated import results_of
from sklearn.metrics import f1_score

from shotorder.stats import effects, sources
from shotorder.stats.factor_effects import factor_effects
from shotorder.store.table import MISSING


@pytest.fixture
def rng(monkeypatch):
    monkeypatch.setattr(effects, "draws_for", lambda _: 199)
    return np.random.default_rng(0)


def test_flip_rate_is_the_share_of_pairs_that_differ_in_that_factor_alone(rng):
    plan = crossed_plan(set=2, order=3, template=4)
    del plan.conditions[5]
    predictions = rng.integers(3, size=(len(plan.conditions), 9))
    found, pairs = factor_effects(results_of(plan, predictions, [0] * 9), rng), defaultdict(list)
    for (a, first), (b, second) in combinations(zip(plan.conditions, predictions, strict=True), 2):
        pairs[tuple(x for x in plan.factors if a.levels[x] != b.levels[x])].append(first != second)
    expected = {factor: np.mean(pairs[factor,]) for factor in ("set", "order", "template")}
    assert {factor: each.flip_rate for factor, each in found.items()} == pytest.approx(expected)
    assert list(found) == sorted(expected, key=expected.get, reverse=True)


def test_the_noise_floor_is_the_same_figure_between_repeats(rng):
    """Of the first item's 3 + 1 pairs of repeats, 2 differ. A failure is in no pair."""
    answers = [[[0, 0, 1], [1, 1, 1]], [[1, 1, MISSING], [1, 1, 1]]]
    found = factor_effects(results_of(crossed_plan(order=2), answers, [0, 0]), rng)["order"]
    assert (found.flip_rate, found.noise_floor.flip_rate) == (0.5, (2 / 4 + 0) / 2)


def test_spreads_of_set_and_order_are_the_roots_of_their_variance_components(rng):
    results = Population(rng, {"set": 4, "order": 6}, {"set": 0.5, "order": 0.3}).sample(rng, 80)
    found, (stratum,) = factor_effects(results, rng), sources.variance(results)
    for factor, each in found.items():
        assert each.accuracy_sd**2 == pytest.approx(stratum.components[factor].variance)
        assert each.accuracy_sd > 0
    assert sum(each.share for each in found.values()) == pytest.approx(1)


def test_flip_rate_does_not_drift_with_the_number_of_levels(rng):
    """Each order is right on a half of the items by chance, so a half of all pairs differ."""
    for orders in (2, 6, 24, 2_000):
        predictions = rng.integers(2, size=(orders, 4_000 // orders + 40))
        results = results_of(crossed_plan(order=orders), predictions, [0] * predictions.shape[1])
        assert factor_effects(results, rng)["order"].flip_rate == pytest.approx(0.5, abs=0.02)


def rates(rng, sizes, planted, items, populations, samples):
    """By figure, how often its interval covers the truth, and by factor how often it is real."""
    found = defaultdict(list)
    for _ in range(populations):
        population = Population(rng, sizes, planted)
        truth = population.truth(rng)
        for _ in range(samples):
            for factor, each in factor_effects(population.sample(rng, items), rng).items():
                assert (each.p < 0.05) == (each.accuracy_sd_interval[0] > 0)
                found["real", factor].append(each.p < 0.05)
                for figure, value in truth[factor].items():
                    if interval := getattr(each, f"{figure}_interval"):
                        found[figure, factor].append(interval[0] <= value <= interval[1])
    return {key: np.mean(each) for key, each in found.items()}


@pytest.mark.slow
@pytest.mark.parametrize("planted", [{"template": 0.6}, {"order": 0.5}])
def test_intervals_cover_and_a_factor_with_no_effect_is_seldom_called_real(rng, planted):
    sizes = {"set": 2, "order": 3, "template": 2}
    found = rates(rng, sizes, planted, items=64, populations=40, samples=15)
    for figure in ("flip_rate", "accuracy_sd", "share"):
        assert np.mean([found[figure, factor] for factor in sizes]) >= 0.93, figure
    assert np.mean([found["real", factor] for factor in sizes.keys() - planted]) <= 0.06
    assert min(found["real", factor] for factor in planted) > 0.5


def test_log_probability_shows_an_effect_with_fewer_items_than_accuracy(rng):
    population = Population(rng, {"order": 2}, {})
    population.skill[1] = 0.3
    found = [factor_effects(population.sample(rng, 60, True), rng)["order"] for _ in range(100)]
    by_accuracy, by_logs = np.mean([(x.p < 0.05, x.log_probability_p < 0.05) for x in found], 0)
    assert by_logs > 2 * by_accuracy and by_logs > 0.6


def test_macro_f1_and_the_paired_test_of_log_probabilities(rng):
    scores, gold = rng.normal(size=(2, 40, 4)) - [0, 0, 0, 50], rng.integers(3, size=40)
    plan = crossed_plan(order=2)
    plan.choices, plan.contrasts = list("abcd"), [("0_0", "0_1")]
    results = results_of(plan, scores.argmax(-1), gold, scores)
    logs = np.log(np.exp(scores)[:, range(40), gold] / np.exp(scores).sum(-1))
    for each, own, mean in zip(effects.outcomes(results).values(), scores, logs, strict=True):
        assert each.macro_f1 == pytest.approx(f1_score(gold, own.argmax(-1), average="macro"))
        assert each.log_probability == pytest.approx(mean.mean())
    change, expected = effects.contrasts(results)[0].log_probability, stats.ttest_rel(*logs[::-1])
    assert change.p == pytest.approx(expected.pvalue)
    assert change.interval == pytest.approx(expected.confidence_interval())

"""The statistics against scipy and statsmodels, and against simulations with a known truth."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize_scalar
from scipy.special import expit
from statsmodels.stats import contingency_tables, multitest, power, proportion

from shotorder.stats import effects, inference, ranking, remedies, slots, sources
from shotorder.stats.inference import paired_difference

COUNTS = st.integers(0, 40)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def covered(found, truth):
    found = np.asarray(found)
    return np.mean((found[..., 0] <= truth) & (truth <= found[..., 1]))


@given(COUNTS, COUNTS)
def test_mcnemar_and_wilson(gains, losses):
    expected = contingency_tables.mcnemar([[5, gains], [losses, 5]], exact=True).pvalue
    assert inference.mcnemar(gains, losses) == pytest.approx(expected)
    n = gains + losses + 1
    expected = proportion.proportion_confint(gains, n, method="wilson")
    assert inference.wilson(gains, n) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("p", [[0.3], [0.01, 0.04, 0.03, 0.5], [0.02, 0.02, 1, 0, 0.6]])
def test_holm(p):
    assert inference.holm(p) == pytest.approx(multitest.multipletests(p, method="holm")[1])


def test_cochran_q_student_and_entropies(rng):
    correct, values = rng.random((6, 50)) < 0.6, rng.normal(size=30)
    expected = contingency_tables.cochrans_q(correct.T.astype(int)).statistic
    assert inference.cochran_q(correct) == pytest.approx(expected)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert inference.student(values) == pytest.approx(expected)
    shares = rng.dirichlet([1, 1, 1], (1, 20))
    scores = np.log(shares) - rng.random((1, 20, 1))
    assert ranking.local_entropy(scores) == pytest.approx(stats.entropy(shares, axis=-1).mean())
    counts = np.bincount(shares[0].argmax(-1))
    assert ranking.global_entropy(scores) == pytest.approx(stats.entropy(counts))


def test_sign_flip_of_two_orders_is_mcnemar(rng):
    correct = np.array([[1] * 9 + [0] * 2 + [1] * 20, [0] * 9 + [1] * 2 + [1] * 20])
    found = inference.sign_flip(correct - correct.mean(0), 999, rng)
    assert found.p == pytest.approx(stats.binomtest(2, 11).pvalue)


def test_items_needed_gives_the_stated_power():
    spread = np.std([1] * 12 + [-1] * 4 + [0] * 48)
    expected = power.NormalIndPower().solve_power(0.05 / spread, alpha=0.05, power=0.8, ratio=0)
    assert inference.items_needed(spread**2, 0.05) == np.ceil(expected)


@pytest.mark.parametrize(("gains", "losses"), [(11, 0), (6, 1), (3, 9), (0, 0)])
def test_tango_ends_are_where_the_score_test_rejects(gains, losses):
    """With the restricted estimate found numerically, and not by Tango's closed form."""
    for delta in inference.tango(gains, losses, 64):

        def unlikelihood(rate, delta=delta):
            cells = [rate + delta, rate, 1 - 2 * rate - delta]
            return -stats.multinomial.logpmf([gains, losses, 64 - gains - losses], 64, cells)

        bounds = max(0, -delta), (1 - delta) / 2
        rate = minimize_scalar(unlikelihood, bounds=bounds, options={"xatol": 1e-10}).x
        z = (gains - losses - 64 * delta) / np.sqrt(64 * (2 * rate + delta * (1 - delta)))
        assert abs(z) == pytest.approx(1.959964, abs=1e-4)


@pytest.mark.parametrize("n", [30, 64, 500])
@pytest.mark.parametrize("rates", [(0.01, 0.01), (0.1, 0), (0.15, 0.05), (0.3, 0.3)])
def test_paired_intervals_cover(rng, n, rates):
    gains, losses, _ = rng.multinomial(n, [*rates, 1 - sum(rates)], 4000).T
    assert covered(inference.tango(gains, losses, n), rates[0] - rates[1]) >= 0.93
    assert covered(inference.exact_paired(gains, losses, n), rates[0] - rates[1]) >= 0.95


@pytest.mark.parametrize("n", [1, 6, 30, 64, 150])
def test_the_exact_interval_excludes_zero_just_when_mcnemar_rejects(n):
    gains, losses = np.array([(a, b) for a in range(n + 1) for b in range(n + 1 - a)]).T
    low, high = inference.exact_paired(gains, losses, n).T
    assert np.array_equal((low > 0) | (high < 0), inference.mcnemar(gains, losses) < 0.05)
    delta = (gains - losses) / n
    assert np.all((low >= -1) & (low <= delta) & (delta <= high) & (high <= 1))


def test_a_difference_of_means_has_the_t_test_of_its_interval(rng):
    changes = rng.integers(-2, 4, 30) / 4
    found, expected = paired_difference(changes), stats.ttest_1samp([*changes, -1, 1], 0)
    assert found.p == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(expected.confidence_interval())


@pytest.mark.parametrize("share", [0.5, 0.7, 0.9])
def test_accuracy_intervals_cover(rng, share):
    assert covered(inference.wilson(rng.binomial(64, share, 4000), 64), share) >= 0.93
    skewed = rng.beta(0.2 * share, 0.2 * (1 - share), (1500, 40))
    assert covered([inference.bounded_mean(each, 0, 1) for each in skewed], share) >= 0.93


def orders_of(rng, likeness, shifts=0.0):
    """24 orders on 64 items. 20 of them share `likeness` of their noise."""
    noise = rng.normal(size=(24, 64))
    noise[:20] = np.sqrt(likeness) * rng.normal(size=64) + np.sqrt(1 - likeness) * noise[:20]
    correct = rng.normal(0.3, 1, 64) + noise + np.reshape(shifts, (-1, 1)) > 0
    return correct - correct.mean(0)


@pytest.mark.parametrize("likeness", [0, 0.9])
def test_false_alarms(rng, likeness):
    p = [inference.sign_flip(orders_of(rng, likeness), 199, rng).p for _ in range(3000)]
    assert np.mean(np.array(p) < 0.05) <= 0.06


def test_planted_order_effect_is_found(rng):
    shifts = np.linspace(-0.6, 0.6, 24)
    p = [inference.sign_flip(orders_of(rng, 0, shifts), 199, rng).p for _ in range(100)]
    assert np.mean(np.array(p) < 0.05) >= 0.95


@pytest.mark.parametrize("shape", [(2, 2, 64), (5, 6, 64), (8, 12, 100)])
@pytest.mark.parametrize(("by_set", "by_order"), [(0.12, 0.0), (0.0, 0.12), (0.08, 0.08)])
def test_planted_variance_is_recovered_and_covered(rng, shape, by_set, by_order):
    """Effects add on the scale of probability, so the true components are known exactly."""
    sets, orders, items = shape
    truth = {"set": by_set**2 / 3, "order": by_order**2 / 3, "item": 0.25**2 / 3}
    truth["set_by_item"] = 0.08**2 / 3
    truth["order_by_item"] = 0.25 - sum(truth.values())
    found = []
    for _ in range(600):
        planted = [
            (by_set, (sets, 1, 1)),
            (by_order, (sets, orders, 1)),
            (0.25, (items,)),
            (0.08, (sets, 1, items)),
        ]
        chance = 0.5 + sum(rng.uniform(-size, size, axes) for size, axes in planted)
        found.append(sources.components((rng.random(shape) < chance).astype(float)))
    for name, value in truth.items():
        assert covered([each[name].interval for each in found], value) >= 0.93, name
        if sets > 5:
            mean = np.mean([each[name].variance for each in found])
            assert mean == pytest.approx(value, rel=0.1, abs=2e-4), name


def test_planted_slot_pull_is_recovered_and_covered(rng):
    stands = np.array(list(permutations([0, 1, 0, 1]))) == 1
    weights = np.array([0.2, 0.0, -0.1, 0.9])
    # Where one slot has the label, each of the other three is a third less likely to have it.
    truth = (weights - weights.mean()) * 4 / 3
    odds = (stands @ weights)[:, None] + rng.normal(size=(1000, 1, 64))
    odds = odds + rng.normal(size=(1000, 24, 64))
    scores = np.log(np.stack([expit(-odds), expit(odds)], -1))
    pulls = np.array([slots.pull_per_item(slots.log_odds(each, 1), stands) for each in scores])
    assert pulls.mean((0, 2)) == pytest.approx(truth, abs=0.01)
    assert covered(inference.student(pulls), truth) >= 0.93
    assert [slots.separable_directions(each) for each in (stands, stands[[0, -1]])] == [3, 1]


def test_cross_validation_removes_the_winners_luck(rng):
    trials = [rng.random((24, 64)) < 0.6 for _ in range(150)]
    assert np.mean([each.mean(1).max() for each in trials]) > 0.7
    honest = [ranking.cross_validated_best(each, rng) for each in trials]
    assert np.mean(honest) == pytest.approx(0.6, abs=0.015)


def test_remedies_on_numbers_small_enough_to_follow():
    scores = np.log([[0.6, 0.3], [0.2, 0.02]])
    probes = np.log([[0.7, 0.1], [0.1, 0.1]])
    calibrated = np.exp(remedies.contextual(scores, probes))
    assert calibrated / calibrated[0, 0] * 1.5 == pytest.approx(np.array([[1.5, 3], [0.5, 0.2]]))
    assert remedies.batch(scores).argmax(-1).tolist() == [1, 0]
    assert remedies.ensemble(np.log([[[0.2, 0.6]], [[0.03, 0.01]]]))[0] == pytest.approx([0.5, 0.5])
    assert effects.is_collapsed(np.array([62, 2]), np.array([31, 33]))
    assert not effects.is_collapsed(np.array([62, 2]), np.array([61, 3]))

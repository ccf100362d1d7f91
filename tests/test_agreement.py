"""Agreement statistics against independent libraries, and the gate's error rates."""

from itertools import combinations

import numpy as np
import pytest
from nltk.metrics import AnnotationTask, binary_distance, interval_distance
from scipy.stats import rankdata
from simulated_judges import FAULTS, SCALES, even, skewed, trial
from statsmodels.stats.inter_rater import cohens_kappa

from shotorder.stats import agreement


def ratings(seed, raters=5, items=30, noise=0.8):
    rng = np.random.default_rng(seed)
    return np.clip(np.round(rng.uniform(1, 5, items) + rng.normal(0, noise, (raters, items))), 1, 5)


@pytest.mark.parametrize("level", ["interval", "nominal"])
@pytest.mark.parametrize("seed", range(5))
def test_alpha_and_gaps_with_missing_answers(level, seed):
    given, is_nominal = ratings(seed), level == "nominal"
    given[np.random.default_rng(seed).random(given.shape) < 0.1 * seed] = np.nan
    triples = [(*place, x) for place, x in np.ndenumerate(given) if x > 0]
    expected = AnnotationTask(triples, binary_distance if is_nominal else interval_distance).alpha()
    assert agreement.krippendorff_alpha(given, is_nominal).value == pytest.approx(expected)
    for own, gap in zip(given.T, agreement.mean_gaps(given, is_nominal), strict=True):
        pairs = [a != b if is_nominal else abs(a - b) for a, b in combinations(own[own > 0], 2)]
        assert gap == pytest.approx(np.mean(pairs) if pairs else np.nan, nan_ok=True)


@pytest.mark.parametrize("seed", range(5))
def test_kappa_and_spearman(seed):
    ours, theirs = ratings(seed, 2)
    table = np.histogram2d(ours, theirs, [np.arange(0.5, 6)] * 2)[0]
    assert agreement.kappa(ours, theirs) == pytest.approx(cohens_kappa(table, wt="quadratic").kappa)
    assert agreement.kappa(ours, theirs, True) == pytest.approx(cohens_kappa(table).kappa)
    of_ranks = np.corrcoef(rankdata(ours), rankdata(theirs))[0, 1]
    assert agreement.spearman(ours, theirs) == pytest.approx(of_ranks)


def test_alphas_interval_covers_nine_times_in_ten():
    truth = agreement.krippendorff_alpha(ratings(0, 4, 200_000, 0.5)).value
    found = [agreement.krippendorff_alpha(ratings(seed, 4, 50, 0.5)) for seed in range(1, 601)]
    assert 0.87 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.94


@pytest.mark.parametrize("shape", [even, skewed])
@pytest.mark.parametrize("size", [4, 24])
@pytest.mark.parametrize("scale", SCALES)
def test_a_good_judge_passes_and_a_faulty_one_does_not(shape, scale, size):
    assert sum(trial(seed, shape, scale, size) == "PASS" for seed in range(10)) >= 9
    for fault in FAULTS:
        assert "PASS" not in {trial(n, shape, scale, size, fault, n % 2 == 0) for n in range(2)}


@pytest.mark.parametrize("is_nominal", [False, True])
def test_kappa_by_item_gives_kappa_and_an_interval_that_covers(is_nominal):
    rng = np.random.default_rng(0)

    def sample(items):
        gold = rng.choice(4, items, p=[0.1, 0.2, 0.3, 0.4]).astype(float)
        return np.where(rng.random((3, items)) < 0.6, gold, rng.integers(3, size=items)), gold

    def pooled(answers, gold):
        return agreement.kappa(answers.ravel(), np.tile(gold, 3), is_nominal)

    def estimate(answers, gold):
        return agreement.mean_over_items(agreement.kappa_by_item(answers, gold, is_nominal))

    one, truth = sample(50), pooled(*sample(100_000))
    assert estimate(*one).value == pytest.approx(pooled(*one))
    found = [estimate(*sample(100)) for _ in range(1000)]
    assert 0.87 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.93

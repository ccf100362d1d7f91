"""Position bias, against counts by hand and simulations with a known truth."""

import numpy as np
import pytest

from shotorder.stats.positions import Arrangements, averaged, by_position, lean_p, recall_sd


def rotations(counts):
    """(arrangement, item, option) places for items with these numbers of options."""
    most = max(counts)
    return np.array(
        [[[(j - n) % k if j < k else j for j in range(most)] for k in counts] for n in range(most)]
    )


def positions(places, predictions, gold):
    return by_position([Arrangements(places, predictions)], gold, np.ones(len(gold), bool))


def test_a_model_that_always_takes_the_first_option():
    places = rotations([4] * 30)
    found = positions(places, places.argmin(2), np.arange(30) % 4)
    assert [(x.share, x.fair_share, x.accuracy) for x in found] == [(1, 0.25, 1)] + [
        (0, 0.25, 0)
    ] * 3
    assert recall_sd(found) == pytest.approx(3**0.5 / 4)
    assert lean_p([Arrangements(places, places.argmin(2))]) == 1 / 2_000


def test_an_arrangement_that_a_short_row_meets_twice_counts_once():
    places = rotations([3, 4])
    found = positions(places, np.zeros((4, 2), int), np.array([0, 1]))
    assert [x.share for x in found] == pytest.approx([7 / 24] * 3 + [1 / 8])
    assert [x.accuracy for x in found] == [0.5, 0.5, 0.5, 0]
    assert [x.lean.delta for x in found] == [0] * 4


def test_a_favourite_option_is_no_lean_even_if_it_never_leaves_the_ends():
    places = np.array([[[0, 1, 2, 3]] * 50, [[3, 2, 1, 0]] * 50])
    found = positions(places, np.zeros((2, 50), int), np.zeros(50, int))
    assert [(x.share, x.accuracy) for x in found] == [(0.5, 1), (0, None), (0, None), (0.5, 1)]
    assert lean_p([Arrangements(places, np.zeros((2, 50), int))]) == 1


def simulated(rng, places, lean):
    """Scores with `lean` toward the first position, and a taste for the data's last option."""
    gold = rng.integers(places.shape[2], size=places.shape[1])
    scores = rng.normal(size=places.shape[1:]) + np.eye(places.shape[2])[gold]
    scores[:, -1] += 0.5
    return scores + rng.normal(0, 0.5, places.shape) + lean * (places == 0), gold


def lean_rates(rng, options, items, lean, samples):
    """How often intervals cover the lean and the accuracy, and how often a lean is called real."""

    def measured(places):
        scores, gold = simulated(rng, places, lean)
        return positions(places, scores.argmax(-1), gold), Arrangements(places, scores.argmax(-1))

    truth, places = measured(rotations([options] * 40_000))[0], rotations([options] * items)
    leans, accuracies, real = [], [], []
    for _ in range(samples):
        found, arranged = measured(places)
        real.append(lean_p([arranged]) < 0.05)
        for each, true in zip(found, truth, strict=True):
            leans.append(each.lean.interval[0] <= true.lean.delta <= each.lean.interval[1])
            low, high = each.accuracy_interval
            accuracies.append(low <= true.accuracy <= high)
    return np.mean(leans), np.mean(accuracies), np.mean(real)


@pytest.mark.parametrize("options", [2, 4])
def test_intervals_cover_and_no_lean_is_seldom_called_real(options, monkeypatch):
    monkeypatch.setattr("shotorder.stats.positions._DRAWS", 199)
    rng = np.random.default_rng(0)
    *coverage, real = lean_rates(rng, options, items=64, lean=0, samples=400)
    assert min(coverage) >= 0.93 and real <= 0.06
    *coverage, real = lean_rates(rng, options, items=64, lean=1, samples=400)
    assert min(coverage) >= 0.93 and real > 0.9


def test_averaging_over_the_rotations_removes_a_lean():
    places, gold = rotations([3] * 30), np.arange(30) % 3
    scores = np.eye(3)[gold] + 2 * (places == 0)
    found = averaged([(Arrangements(places, scores.argmax(-1)).weights, scores)], gold)
    assert (found.accuracy, found.raw_accuracy) == pytest.approx((1, 1 / 3))
    assert found.change.interval[0] > 0.5


def test_one_items_fifth_option_is_no_position_bias():
    places, gold = rotations([4] * 99 + [5]), np.arange(100) % 4
    by_text = np.where(np.arange(100) < 80, gold, (gold + 1) % 4)
    found = positions(places, np.tile(by_text, (len(places), 1)), gold)
    assert [x.items for x in found] == [100] * 4 + [1] and recall_sd(found) == 0

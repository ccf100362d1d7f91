"""What a search claims of its choice, in simulations whose truth is known."""

import numpy as np
import pytest
from scipy.special import ndtr

from shotorder.choose.outcome import CHOSEN, outcome_of
from shotorder.choose.standings import Standings
from shotorder.report.search import verdict
from shotorder.store.documents import SearchLog
from shotorder.store.formats import Confirmation

TRIALS, CONDITIONS, SEARCHED_ITEMS = 1_000, 50, 30
NAMES = ["zero", "first", *map(str, range(CONDITIONS - 2))]
LOG = SearchLog.model_construct(calibration="none", offsets=None)


def outcomes(spread, reserved, is_judge):
    """The choice is the luckiest on a few items. Yields each outcome, and the true merits."""
    rng = np.random.default_rng(0)
    steps = np.array([-1.5, -0.5, 0.5, 1.5]) if is_judge else np.zeros(1)

    def merits(skills, items):
        """An item is about as hard in every condition."""
        ease = 0.8 * rng.normal(size=items) + 0.6 * rng.normal(size=(len(skills), items))
        return ((skills[:, None] + ease)[..., None] > steps).mean(-1)

    for _ in range(TRIALS):
        skills = 0.3 + spread * rng.normal(size=CONDITIONS)
        choice = NAMES[merits(skills, SEARCHED_ITEMS).mean(1).argmax()]
        metric = dict(zip(NAMES, merits(skills, reserved), strict=True))
        use = Confirmation.model_construct(
            baseline="first", choice=choice, zero_shot="zero", earlier_uses=0
        )
        truth = dict(zip(NAMES, ndtr(skills[:, None] - steps).mean(1), strict=True))
        yield outcome_of(use, LOG, Standings(metric | {CHOSEN: metric[choice]})), truth


@pytest.mark.slow
@pytest.mark.parametrize(("reserved", "is_judge"), [(25, False), (200, False), (60, True)])
def test_the_gains_interval_covers_the_truth(reserved, is_judge):
    covered = [
        gain.interval[0] <= truth[outcome.choice] - truth[gain.over] <= gain.interval[1]
        for outcome, truth in outcomes(0.25, reserved, is_judge)
        for gain in (outcome.over_first, outcome.over_zero_shot)
        if gain
    ]
    print(f"covered {np.mean(covered):.1%}")
    assert len(covered) > TRIALS and np.mean(covered) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize(("reserved", "is_judge"), [(25, False), (200, False), (60, True)])
def test_among_equal_conditions_a_gain_is_seldom_claimed(reserved, is_judge):
    found = [outcome for outcome, _ in outcomes(0, reserved, is_judge)]
    claims = [any(x and x.is_shown for x in (y.over_first, y.over_zero_shot)) for y in found]
    print(f"claimed {np.mean(claims):.1%}")
    assert np.mean(claims) <= 0.06
    for outcome, is_claimed in zip(found, claims, strict=True):
        assert is_claimed or verdict(outcome, is_judge).startswith("Nothing")
        rivals = [each.accuracy for each in (outcome.over_first, outcome.over_zero_shot) if each]
        best = max(rivals) if outcome.ship != "choice" else outcome.accuracy
        assert best == max(*rivals, outcome.accuracy) or outcome.choice in ("zero", "first")

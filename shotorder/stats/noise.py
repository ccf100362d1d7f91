"""Tell a factor's flips from the model's own noise."""

from itertools import groupby

import numpy as np
from numpy.random import Generator

from shotorder.plan.factors import ListFactor, kind_of
from shotorder.stats.factors import flip_shares
from shotorder.stats.inference import ALPHA
from shotorder.store.layout import OPTION_ORDER
from shotorder.store.results import Results
from shotorder.store.table import ITEMS, MISSING, Array, Units

_DRAWS = 9_999


def may_be_noise(results: Results) -> bool:
    """Whether identical prompts could get different answers in this run."""
    answers = results.table.answer
    has_differed = np.any((answers != answers[:, :, :1]) & (answers != MISSING))
    return not results.has_scores and bool(results.plan.study.replies_may_vary or has_differed)


def alpha_of(results: Results, factor: str) -> float:
    """Return the p under which a test of `factor` counts as clear.

    Where replies may vary, each list's order has a test of flips and one of accuracy, and some have
    one of position. All those tests share the 5%, so that noise is seldom blamed on order.
    """
    plan = results.plan
    lists = [name for name in plan.factors if issubclass(kind_of(name), ListFactor)]
    if factor not in lists or not may_be_noise(results):
        return ALPHA
    levels = [{x.levels.get(name) for x in plan.conditions} - {None} for name in lists]
    varied = [name for name, of_list in zip(lists, levels, strict=True) if len(of_list) > 1]
    named = {OPTION_ORDER, "swap", f"{plan.study.answered_list}_order"}
    return ALPHA / max(1, 2 * len(varied) + len(named.intersection(varied)))


def noise_p(
    identical: Array, others: Array, distances: Array | None, rng: Generator, units: Units = ITEMS
) -> float | None:
    """Test whether identical prompts agree more often than those at a factor's other levels.

    `identical` has the axes (item, 2), and `others` (level, item). If the factor has no effect,
    any two of an item's answers are as likely to be the identical pair as any other two.
    """
    has_pair = np.all(identical != MISSING, 1)
    if not has_pair.any():
        return None
    answers = np.concatenate([identical.T, others])[:, has_pair]
    if distances is not None or units.groups is not None:
        matrices = None if distances is None else distances[has_pair]
        return _permuted_p(answers, matrices, units.where(has_pair), rng)
    # The Poisson-binomial probabilities of each number of disagreements, up to the one observed.
    chances = np.zeros(1 + np.count_nonzero(answers[0] != answers[1]))
    chances[0] = 1
    for share in filter(None, flip_shares([answers[:, None]])):
        chances = chances * (1 - share) + np.append(0, chances[:-1]) * share
    return min(1.0, float(chances.sum()))


def _permuted_p(answers: Array, distances: Array | None, units: Units, rng: Generator) -> float:
    """All the items of a unit take their pair from the same two prompts."""
    observed, drawn = 0.0, np.zeros(_DRAWS)
    unit_of = np.arange(answers.shape[1]) if units.groups is None else units.groups
    for _, items in groupby(np.argsort(unit_of, kind="stable"), unit_of.__getitem__):
        shares = rng.random((2, _DRAWS))
        for item in items:
            given = answers[answers[:, item] != MISSING, item]
            apart = given[:, None] != given
            apart = apart if distances is None else distances[item][np.ix_(given, given)]
            first = (shares[0] * len(given)).astype(int)
            second = (first + 1 + (shares[1] * (len(given) - 1)).astype(int)) % len(given)
            observed += apart[0, 1]
            drawn += apart[first, second]
    return (1 + int(np.sum(drawn <= observed + 1e-9))) / (1 + _DRAWS)

"""Whether the orders that suit one model suit another."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from shotorder.analysis.agreement import spearman
from shotorder.analysis.choosing import top_weights
from shotorder.analysis.factors import prompt_factors
from shotorder.analysis.intervals import Array, bounded_mean
from shotorder.errors import InputError
from shotorder.store.formats import Condition, Plan
from shotorder.store.results import Results


@dataclass(frozen=True)
class Transfer:
    source: str
    target: str
    orders: int
    rank_correlation: float | None
    held_out_items: int
    gain: float
    gain_interval: list[float]
    # In the source and in the target: each order's accuracy, less its set's mean.
    centred_accuracies: list[list[float]]


def rank_correlation(first: Array, second: Array) -> float | None:
    """Two values always correlate perfectly, so it takes three."""
    return spearman(first, second) if len(first) >= 3 else None


def transfers(names: Sequence[str], runs: Sequence[Results]) -> list[Transfer]:
    """Both ways between every two runs that have their items and some orders in common."""
    sources = [(x.digests(x.items), x.label) for x in (run.plan.study.data for run in runs)]
    found = []
    for a, b in permutations(range(len(runs)), 2):
        if sources[a] == sources[b]:
            with suppress(InputError):
                found.append(transfer(runs[a], runs[b], names[a], names[b]))
    return found


def transfer(source: Results, target: Results, source_name: str, target_name: str) -> Transfer:
    """Choose each set's best order on `source` and half the items; score it on `target`'s rest."""
    groups = _common_groups(source, target)
    columns = {item: column for column, item in enumerate(target.items)}
    right = source.correct, target.correct[:, [columns[item] for item in source.items]]
    # Items are in hash order, so the first half is a random half.
    half, gains, centred = len(source.items) // 2, [], []
    for rows in groups:
        ours, theirs = right[0][rows[:, 0]], right[1][rows[:, 1]]
        weights = top_weights(ours[:, :half].sum(1), 1)
        gains.append(weights @ theirs[:, half:] - theirs[:, half:].mean(0))
        centred.append([each.mean(1) - each.mean() for each in (ours, theirs)])
    gain = np.mean(gains, 0)
    first, second = np.round(np.concatenate(centred, 1), 12)
    return Transfer(
        source=source_name,
        target=target_name,
        orders=len(first),
        rank_correlation=rank_correlation(first, second),
        held_out_items=len(gain),
        gain=float(gain.mean()),
        gain_interval=bounded_mean(gain, -1, 1),
        centred_accuracies=[first.tolist(), second.tolist()],
    )


def _prompt_key(plan: Plan, condition: Condition) -> str:
    """Equal for conditions that show the same, whatever they and their sets are called."""
    levels = [each for each in condition.levels.items() if each[0] in prompt_factors(plan)]
    return repr((condition.examples, condition.item_examples, sorted(levels)))


def _common_groups(source: Results, target: Results) -> list[Array]:
    """For each set, the (order, 2) rows of the conditions that show the same prompt in both."""
    labelled = [dict(zip(each.items, each.gold.tolist(), strict=True)) for each in (source, target)]
    files = [each.plan.study.data.digests(each.plan.study.data.items) for each in (source, target)]
    if labelled[0] != labelled[1] or files[0] != files[1]:
        raise InputError("they don't score the same items of the same file")
    pools = [each.plan.study.data.digests(each.plan.study.data.pool) for each in (source, target)]
    theirs = {_prompt_key(target.plan, x): row for row, x in enumerate(target.plan.conditions)}
    ours = [_prompt_key(source.plan, each) for each in source.plan.conditions]
    groups = [
        [(row, theirs[ours[row]]) for row in rows if ours[row] in theirs]
        for rows in source.groups.values()
    ]
    found = [np.array(rows) for rows in groups if len(rows) > 1]
    if not found or pools[0] != pools[1]:
        raise InputError("they have no set of examples in common, in two or more orders")
    return found

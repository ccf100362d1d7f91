"""Which factor matters most: each one's flip rate, and its share of the spread in accuracy."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from shotorder.analysis import effects, significance, spread
from shotorder.analysis.differences import paired_difference
from shotorder.analysis.factors import LevelGap, level_gap
from shotorder.analysis.flip_rate import flip_shares
from shotorder.analysis.intervals import Array, bounded_mean
from shotorder.analysis.matching import matched_rows, other_levels
from shotorder.analysis.places import option_places
from shotorder.analysis.position_bias import is_new
from shotorder.store.formats import Plan
from shotorder.store.results import Results
from shotorder.store.table import MISSING


@dataclass(frozen=True)
class NoiseFloor:
    """The flip rate between identical prompts, and the test of the factor's own against it."""

    flip_rate: float
    interval: list[float]
    p: float


@dataclass(frozen=True)
class FactorEffect:
    levels: int
    flip_rate: float
    flip_rate_interval: list[float]
    noise_floor: NoiseFloor | None = None
    # These need two items with labels. `p` tests whether accuracy varies with the factor.
    accuracy_sd: float | None = None
    accuracy_sd_interval: list[float] | None = None
    p: float | None = None
    # Of the sum of all factors' variances, unless that is zero.
    share: float | None = None
    share_interval: list[float] | None = None
    # The same test on the right answer's log-probability.
    log_probability_p: float | None = None
    # Of `set`: whether its spread includes order's, as it must with one order for each set.
    includes_order: bool | None = None
    # Whether zero-shot conditions are among its pairs, beside few-shot ones.
    includes_zero_shot: bool | None = None
    # Not of `order`, whose levels mean something else in each set.
    gap: LevelGap | None = None


def factor_effects(
    results: Results, rng: Generator, order_p: float | None = None
) -> dict[str, FactorEffect]:
    """For each factor that varies alone somewhere, from the highest flip rate to the lowest.

    `results` holds no failure. `order_p` is the test over all
    orders if it has been made, so that a report has one p for it.
    """
    found, spreads, labelled = {}, {}, results.labelled
    correct, logs = results.correct[:, labelled].astype(float), effects.log_probabilities(results)
    for factor in results.plan.factors:
        groups = matched_rows(results.plan, factor)
        if not groups or not (effect := _flips(results, factor, groups)):
            continue
        found[factor] = effect
        if labelled.sum() < 2:
            continue
        blocks = level_blocks(results.plan, factor, groups)
        if factor == "order" and order_p is not None:
            p = order_p
        else:
            p = _p(results, [correct[rows] for rows in blocks], rng)
        spreads[factor] = spread.spread(spread.deviations([correct[x] for x in blocks]), p, rng)
        found[factor] = replace(
            effect,
            accuracy_sd=spreads[factor].sd,
            accuracy_sd_interval=spreads[factor].interval,
            p=p,
            log_probability_p=None if logs is None else _p(results, [logs[x] for x in blocks], rng),
            includes_order=_includes_order(results.plan, blocks) if factor == "set" else None,
            gap=None if factor == "order" else level_gap(results, factor),
        )
    shares = spread.shares(list(spreads.values())) or []
    for factor, (share, interval) in zip(spreads, shares, strict=False):
        found[factor] = replace(found[factor], share=share, share_interval=interval)
    return dict(sorted(found.items(), key=lambda pair: -pair[1].flip_rate))


def _flips(results: Results, factor: str, groups: list[list[int]]) -> FactorEffect | None:
    by_size = defaultdict(list)
    for rows in groups:
        answers = results.predictions[rows]
        if factor == "option_order":
            answers = np.where(is_new(option_places(results, rows)), answers, MISSING)
        by_size[len(rows)].append(answers)
    shares = flip_shares(np.stack(alike, 1) for alike in by_size.values())
    has_pairs, matched = ~np.isnan(shares), np.concatenate(groups)
    if not has_pairs.any():
        return None
    kinds = {results.plan.conditions[row].group is None for row in matched}
    return FactorEffect(
        levels=len({results.plan.conditions[row].levels[factor] for row in matched}),
        flip_rate=float(shares[has_pairs].mean()),
        flip_rate_interval=bounded_mean(shares[has_pairs], 0, 1),
        includes_zero_shot=len(kinds) > 1 or None,
        noise_floor=_noise_floor(results.table.answer[matched], shares),
    )


def _noise_floor(answers: Array, factor_shares: Array) -> NoiseFloor | None:
    """`answers` has the axes (condition, item, repeat). None with no repeat."""
    if np.all(answers[:, :, 1:] == MISSING):
        return None
    shares = flip_shares([answers.transpose(2, 0, 1)])
    known = ~np.isnan(shares + factor_shares)
    if not known.any():
        return None
    p = paired_difference((factor_shares - shares)[known]).p
    return NoiseFloor(float(shares[known].mean()), bounded_mean(shares[known], 0, 1), p)


def level_blocks(plan: Plan, factor: str, groups: list[list[int]]) -> list[Array]:
    """Rows as (level, replicate). Only sets have replicates: each has orders of its own."""
    if factor != "set":
        return [np.array(rows)[:, None] for rows in groups]
    by_sets = defaultdict(list)
    for rows in groups:
        sets = tuple(plan.conditions[row].levels["set"] for row in rows)
        by_sets[sets, other_levels(plan, plan.conditions[rows[0]], "set", "order")].append(rows)
    return [np.transpose(orders) for orders in by_sets.values()]


def _includes_order(plan: Plan, blocks: list[Array]) -> bool:
    return any(rows.shape[1] == 1 and plan.conditions[rows[0, 0]].shots > 1 for rows in blocks)


def _p(results: Results, blocks: list[Array], rng: Generator) -> float:
    """An effect must stand out from the items' noise, and from the replicates' scatter."""
    between = spread.deviations(blocks).between
    over_items = significance.sign_flip(between, effects.draws_for(results), rng).p
    return max(over_items, spread.p_over_replicates(blocks))

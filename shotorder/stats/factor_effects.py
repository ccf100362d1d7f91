"""Which factor matters most: each one's flip rate, and its share of the spread in accuracy."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np
from numpy.random import Generator
from scipy.special import fdtrc, ndtri

from shotorder.stats import effects, inference
from shotorder.stats.effects import SMALL_DIFFERENCE
from shotorder.stats.factors import LevelGap, flip_shares, level_gap, matched_rows, other_levels
from shotorder.stats.inference import ALPHA, DETECTABLE, Z, bounded_mean, paired_difference
from shotorder.stats.noise import alpha_of, noise_p
from shotorder.stats.places import has_places, is_movable, is_new, places_of
from shotorder.store.formats import Plan
from shotorder.store.results import Results
from shotorder.store.table import MISSING, Array

# Half of the levels always right and half never: the most that accuracy can vary.
MOST_SD = 0.5
_PROBES = 100
# Before a run: the share of items that is taken to change between right and wrong.
CHANGING = 0.2
# The margin, as a share of itself, to which a spread is to be known.
_MARGIN = 0.25


@dataclass(frozen=True)
class Deviations:
    """The variance is the sum over (row, item) `rows` of each one's sign times its squared mean."""

    rows: Array
    signs: Array

    @property
    def between(self) -> Array:
        return np.asarray(self.rows[self.signs > 0])


@dataclass(frozen=True)
class Spread:
    sd: float
    interval: list[float]
    p: float


def deviations(blocks: Sequence[Array]) -> Deviations:
    """From blocks of (level, replicate, item) values, in each of which only the level varies.

    Replicates are samples within a level, as orders are within a set. What they add to the
    variance of the levels' means is taken out. This is the ANOVA estimate, pooled over blocks.
    """
    added, taken = [], []
    for block in blocks:
        levels, replicates, items = block.shape
        means = block.mean(1)
        added.append(means - means.mean(0))
        if replicates > 1:
            weight = (levels - 1) / (levels * replicates * (replicates - 1))
            taken.append((block - means[:, None]).reshape(-1, items) * np.sqrt(weight))
    rows = np.concatenate(added + taken) / np.sqrt(sum(len(block) - 1 for block in blocks))
    return Deviations(rows, np.where(np.arange(len(rows)) < sum(map(len, added)), 1.0, -1.0))


def _p_over_replicates(blocks: Sequence[Array]) -> float:
    """Whether levels differ by more than their replicates do, by an F test.

    Blocks can repeat each other, so they add no degrees of freedom. 0 if none has replicates.
    """
    by_shape = defaultdict(list)
    for block in blocks:
        if block.shape[1] > 1:
            by_shape[block.shape].append(block)
    p = [_p_of_one_shape(alike) for alike in by_shape.values()]
    return min(1, min(p, default=0) * len(p))


def _p_of_one_shape(blocks: list[Array]) -> float:
    observed, (levels, replicates, items) = deviations(blocks), blocks[0].shape
    squares, noise = observed.rows.mean(1) ** 2, observed.rows.var(1, ddof=1) / items
    between, within = squares[observed.signs > 0].sum(), squares[observed.signs < 0].sum()
    crossed, residual = noise[observed.signs > 0].sum(), noise[observed.signs < 0].sum()
    if between + residual <= within + crossed + 1e-15:
        return 1
    # A level can also move single items, which its replicates all share and so don't show.
    error = within + max(crossed - residual, 0)
    return float(fdtrc(levels - 1, levels * (replicates - 1), between / error)) if error else 0


def spread(deviations: Deviations, p: float, rng: Generator) -> Spread:
    """The root of the variance, for values from 0 to 1 on two items or more.

    `p` is that of the test for any effect. The interval leaves out zero just when it rejects.
    """
    rows, signs, n = deviations.rows, deviations.signs, deviations.rows.shape[1]
    # Products of two different items have no noise in their expectation.
    flipped = signs @ rows**2
    with_others = ((signs * rows.sum(1)) @ rows - flipped) / (n - 1)
    variance, raw = float(with_others.mean()), float(np.sum(rows.mean(1) ** 2))
    # Two errors: of the effect's size along its own direction, and of the noise taken out.
    # As in `bounded_mean`, two imagined items keep the first from being zero.
    along = float(with_others.var(ddof=1)) / n / raw if raw > 1e-15 else 0
    along = Z * np.sqrt(along + 1 / n**2)
    around = Z * _error_with_no_effect(deviations, rng)
    sd, low = np.sqrt(max(variance, 0)), 0.0
    if p < ALPHA and variance > 0:
        by_chance = min(around, variance * ndtri(ALPHA) / ndtri(max(p, 1e-300)))
        low = np.sqrt(variance - by_chance + along**2) - along
    high = np.sqrt(max(variance + around, 0)) + along
    sd, low, high = np.minimum([sd, low, high], MOST_SD).tolist()
    return Spread(sd, [low, high], p)


def _error_with_no_effect(deviations: Deviations, rng: Generator) -> float:
    """Estimate the variance's error. Random signs do that in time linear in the items."""
    centred, n = deviations.rows - deviations.rows.mean(1, keepdims=True), deviations.rows.shape[1]
    probes = rng.choice([-1.0, 1.0], (n, _PROBES))
    products = centred.T @ (deviations.signs[:, None] * (centred @ probes))
    products -= (deviations.signs @ centred**2)[:, None] * probes
    return float(np.sqrt(2 * np.sum(products**2) / _PROBES) / (n * (n - 1)))


def variance_shares(spreads: Sequence[Spread]) -> list[tuple[float, list[float]]] | None:
    """Each variance as a share of their sum, with its interval. None if the sum is zero."""
    variance = np.array([spread.sd for spread in spreads]) ** 2
    if not variance.sum():
        return None
    low, high = np.array([spread.interval for spread in spreads]).T ** 2
    # Of several factors with no effect, one often seems to have some.
    certain = low * [spread.p * len(spreads) < ALPHA for spread in spreads]
    shares = []
    for n, is_other in enumerate(~np.eye(len(spreads), dtype=bool)):
        # Each end meets the others' opposite end. Their upper margins add in quadrature.
        most = variance[is_other].sum() + np.linalg.norm((high - variance)[is_other])
        least = certain[is_other].sum()
        ends = [low[n] / (low[n] + most) if low[n] else 0, high[n] / (high[n] + least)]
        shares.append((float(variance[n] / variance.sum()), list(map(float, ends))))
    return shares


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
    # The items that have two levels to compare, and those of them that ever flip.
    items: int = 0
    flipping_items: int = 0
    # A finding calls a p of this factor clear if it is under this.
    alpha: float = ALPHA
    noise_floor: NoiseFloor | None = None
    # Tests whether its flips go beyond that noise.
    noise_p: float | None = None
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
    found, spreads, every_log = {}, {}, effects.log_probabilities(results)
    for factor in results.plan.factors:
        groups = matched_rows(results.plan, factor)
        if not groups or not (effect := _flips(results, factor, groups)):
            continue
        found[factor], movable = effect, is_movable(results, factor)
        if not (counted := results.labelled & movable).any():
            continue
        units = results.units.where(counted)
        correct = units.changes(results.credit[:, counted])
        logs = None if every_log is None else units.changes(every_log[:, movable[results.labelled]])
        if correct.shape[1] < 2:
            continue
        blocks = _level_blocks(results.plan, factor, groups)
        if factor == "order" and order_p is not None:
            p = order_p
        else:
            p = _p(results, [correct[rows] for rows in blocks], rng)
        spreads[factor] = spread(deviations([correct[block] for block in blocks]), p, rng)
        found[factor] = replace(
            effect,
            accuracy_sd=spreads[factor].sd,
            accuracy_sd_interval=spreads[factor].interval,
            p=p,
            log_probability_p=None
            if logs is None
            else _p(results, [logs[block] for block in blocks], rng),
            includes_order=_includes_order(results.plan, blocks) if factor == "set" else None,
            gap=None if factor == "order" else level_gap(results, factor),
        )
    shares = variance_shares(list(spreads.values())) or []
    for factor, (share, interval) in zip(spreads, shares, strict=False):
        found[factor] = replace(found[factor], share=share, share_interval=interval)
    return dict(sorted(found.items(), key=lambda pair: -pair[1].flip_rate))


def _answers(results: Results, factor: str, rows: list[int]) -> Array:
    """(level, item). An order of a list that the item has met before is MISSING."""
    if not has_places(results, factor):
        return results.predictions[rows]
    return np.where(is_new(places_of(results, factor, rows)), results.predictions[rows], MISSING)


def item_flips(results: Results, factor: str, groups: list[list[int]]) -> Array:
    """(item,): the share of its pairs of levels that disagree. NaN if it has no pair."""
    by_size = defaultdict(list)
    for rows in groups:
        by_size[len(rows)].append(_answers(results, factor, rows))
    return flip_shares((np.stack(x, 1) for x in by_size.values()), results.table.distances)


def item_noise(results: Results, rows: Array) -> Array:
    """(item,): the same for identical prompts. NaN if none of them was asked twice."""
    table = results.table
    repeated = table.answer[rows]
    if repeated.shape[2] < 2 and table.identical is not None:
        repeated = table.identical[None]
    return flip_shares([repeated.transpose(2, 0, 1)], table.distances)


def _flips(results: Results, factor: str, groups: list[list[int]]) -> FactorEffect | None:
    shares = item_flips(results, factor, groups)
    has_pairs, matched = ~np.isnan(shares), np.concatenate(groups)
    if not has_pairs.any():
        return None
    kinds = {results.plan.conditions[row].group is None for row in matched}
    by_unit = results.units.where(has_pairs).levels(shares[has_pairs])
    return FactorEffect(
        levels=len({results.plan.conditions[row].levels[factor] for row in matched}),
        flip_rate=float(shares[has_pairs].mean()),
        flip_rate_interval=bounded_mean(by_unit, 0, 1),
        items=int(has_pairs.sum()),
        flipping_items=int(np.sum(shares > 0)),
        alpha=alpha_of(results, factor),
        includes_zero_shot=len(kinds) > 1 or None,
        noise_floor=_noise_floor(results, matched, shares),
        noise_p=_noise_p(results, factor, groups),
    )


def _noise_p(results: Results, factor: str, groups: list[list[int]]) -> float | None:
    table, baseline = results.table, results.rows.get(results.baseline or "")
    rows = next((rows for rows in groups if baseline in rows), None)
    if table.identical is None or baseline is None or not rows:
        return None
    others = _answers(results, factor, [baseline, *(row for row in rows if row != baseline)])[1:]
    rng = np.random.default_rng(0)
    return noise_p(table.identical, others, table.distances, rng, results.units)


def _noise_floor(results: Results, rows: Array, factor_shares: Array) -> NoiseFloor | None:
    """None with no repeat."""
    shares = item_noise(results, rows)
    known = ~np.isnan(shares + factor_shares)
    if not known.any():
        return None
    units = results.units.where(known)
    p = paired_difference(units.changes((factor_shares - shares)[known])).p
    interval = bounded_mean(units.levels(shares[known]), 0, 1)
    return NoiseFloor(float(shares[known].mean()), interval, p)


def _level_blocks(plan: Plan, factor: str, groups: list[list[int]]) -> list[Array]:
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
    between = deviations(blocks).between
    over_items = inference.sign_flip(between, effects.draws_for(results), rng).p
    return max(over_items, _p_over_replicates(blocks))


@dataclass(frozen=True)
class StudySize:
    """What this run, taken as a pilot, says that a study needs."""

    # To show a 5-point difference between two levels of `factor`.
    factor: str
    items: int
    # To know the standard deviation across orders to within a quarter, on those items or this
    # run's, whichever are more. Where this run shows no spread, it is the least that can do.
    orders: int | None = None
    shows_spread: bool | None = None


def smallest_difference(items: int) -> float:
    """In accuracy between two conditions, that a paired test at 5% shows with 80% power."""
    return DETECTABLE * sqrt(CHANGING / items)


def orders_needed(noise_ratio: float) -> int:
    """`noise_ratio` is the items' noise in one order's accuracy over the orders' true variance.

    A standard deviation from m normal values has a relative error of 1 / sqrt(2 (m - 1)).
    """
    return 1 + ceil((Z * (1 + noise_ratio) / _MARGIN) ** 2 / 2)


def study_size(results: Results, effects: dict[str, FactorEffect]) -> StudySize | None:
    """Size a study for order, or else for the factor that flips most, if there is any."""
    factor = "order" if "order" in effects else next(iter(effects), None)
    by_unit = results.units.changes(results.credit)
    if factor is None or by_unit.shape[1] < 2:
        return None
    groups = [by_unit[rows] for rows in matched_rows(results.plan, factor)]
    squares = sum(np.sum(np.var(group - group.mean(0), 1, ddof=1)) for group in groups)
    residual = float(squares) / sum(len(group) - 1 for group in groups)
    residual *= len(results.items) / by_unit.shape[1]
    # A difference can't be had without as many items that change.
    variance = max(2 * residual, SMALL_DIFFERENCE * (1 - SMALL_DIFFERENCE))
    items = ceil(DETECTABLE**2 * variance / SMALL_DIFFERENCE**2)
    if factor != "order":
        return StudySize(factor, items)
    sd = effects[factor].accuracy_sd
    ratio = residual / max(items, len(results.items)) / sd**2 if sd else 0
    return StudySize(factor, items, orders_needed(ratio), bool(sd))

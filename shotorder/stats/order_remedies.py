"""Estimate from a run's own orders what sorting a list, or voting over its orders, would do."""

import re
from dataclasses import dataclass, replace
from math import factorial

import numpy as np
from numpy.random import Generator

from shotorder.stats.factor_effects import FactorEffect, item_flips
from shotorder.stats.factors import flip_shares, matched_rows, varied_lists
from shotorder.stats.inference import ALPHA, Difference, mean_of, paired_difference
from shotorder.stats.noise import may_be_noise
from shotorder.stats.places import has_places, is_movable, is_new, lengths_of, places_of
from shotorder.stats.ranking import cross_validated_best
from shotorder.stats.remedies import batch
from shotorder.stats.votes import Voters
from shotorder.store.formats import GIVEN, Plan
from shotorder.store.layout import OPTION_ORDER
from shotorder.store.results import Results
from shotorder.store.table import MISSING, Array

VOTES = (1, 3, 5)
BEST = "best-fixed"
_AS_GIVEN = ("forward", "as-given", "unswapped")
# The levels of the designs that favour no position.
_EVEN = re.compile(r"(cyclic|shift|latin|all|shuffle|random)-\d+")
# From this length on, a shuffle is as good as never the given order.
_LONG = 12


@dataclass(frozen=True)
class Remedy:
    # For each item, on average.
    calls: float
    # As `--vote` takes it. None where nothing is sorted.
    votes: int | None = None
    calibration: str | None = None
    # Between two uses of the remedy that have no order in common.
    flip_rate: float | None = None
    # These need labels.
    metric: float | None = None
    over_given: Difference | None = None
    over_sorting: Difference | None = None
    # Of the best fixed order, whose metric is cross-validated.
    condition: str | None = None


@dataclass(frozen=True)
class OrderRemedies:
    factor: str
    # The first prompt, whose list it is.
    condition: str
    # Whether all items have the same list.
    is_shared: bool
    # Whether the run shows that this list's order changes answers.
    is_needed: bool
    remedies: dict[str, Remedy]
    recommended: str | None


def remedy_name(votes: int) -> str:
    return f"vote-{votes}" if votes > 1 else "sorted"


def can_calibrate(plan: Plan) -> bool:
    """With a swap, an answer's offset would depend on which response arrived first."""
    return bool(plan.choices) and not (plan.criteria or "swap" in plan.factors)


def order_remedies(results: Results, effects: dict[str, FactorEffect]) -> OrderRemedies | None:
    """Of the first prompt's list that flips most. `results` holds no failure."""
    baseline = results.rows.get(results.baseline or "")
    if results.plan.confirmation:
        return None
    for factor in (name for name in effects if name in varied_lists(results.plan)):
        for rows in matched_rows(results.plan, factor):
            if baseline in rows:
                return _Estimate(results, factor, rows).summary(effects[factor])
    return None


class _Estimate:
    def __init__(self, results: Results, factor: str, rows: list[int]) -> None:
        self._results, self._factor, self._rows = results, factor, rows
        self._rng, conditions = np.random.default_rng(0), results.plan.conditions
        self._lengths = np.where(is_movable(results, factor), lengths_of(results, factor, rows), 1)
        self._levels = {
            row: str(conditions[row].levels[factor])
            for row in rows
            if factor not in (conditions[row].moves or {})
        }
        self._drawn = [row for row in rows if factor in (conditions[row].shuffles or {})]
        self._given = next((row for row, x in self._levels.items() if x in _AS_GIVEN), None)
        # Each remedy's metric on each item.
        self._metrics: dict[str, Array] = {}

    def summary(self, effect: FactorEffect) -> OrderRemedies:
        results = self._results
        remedies = self._as_given() | self._best_fixed() | self._votes()
        is_real = any(p is not None and p < effect.alpha for p in (effect.noise_p, effect.p))
        is_needed = bool(remedies.get(GIVEN, effect).flip_rate) and (
            is_real or not may_be_noise(results)
        )
        for name, metric in self._metrics.items():
            remedies[name] = replace(
                remedies[name],
                metric=_mean(metric),
                over_given=self._gain(name, GIVEN),
                over_sorting=self._gain(name, "sorted") if remedies[name].votes else None,
            )
        return OrderRemedies(
            self._factor,
            results.plan.conditions[results.rows[str(results.baseline)]].candidate,
            self._is_shared,
            is_needed,
            remedies,
            self._recommended(remedies) if is_needed else None,
        )

    @property
    def _is_shared(self) -> bool:
        plan, study = self._results.plan, self._results.plan.study
        shared = {
            "order": not study.examples.differ_by_item,
            OPTION_ORDER: bool(study.judge or study.prompt.answers),
        }
        return shared.get(self._factor, self._factor in (plan.shared_lists or ()))

    def _as_given(self) -> dict[str, Remedy]:
        if self._given is None:
            return {}
        results, flips = self._results, item_flips(self._results, self._factor, [self._rows])
        self._metrics[GIVEN] = results.table.metric[self._given, :, 0]
        remedies = {GIVEN: Remedy(1, flip_rate=_mean(flips))}
        if can_calibrate(results.plan):
            answers = batch(results.scores[self._rows]).argmax(-1)
            is_right = answers[self._rows.index(self._given)] == results.gold
            self._metrics[f"{GIVEN}-batch"] = np.where(results.labelled, is_right, np.nan)
            flips = flip_shares([answers[:, None]])
            remedies[f"{GIVEN}-batch"] = Remedy(1, None, "batch", _mean(flips))
        return remedies

    def _best_fixed(self) -> dict[str, Remedy]:
        results, fixed = self._results, [row for row in self._levels if row not in self._drawn]
        metric = results.table.metric[fixed, :, 0]
        is_known = np.isfinite(metric).all(0)
        if len(fixed) < 2 or not is_known.any():
            return {}
        metric, best = metric[:, is_known], fixed[metric[:, is_known].mean(1).argmax()]
        honest = cross_validated_best(results.units.where(is_known).changes(metric), self._rng)
        flips, name = item_flips(results, self._factor, [self._rows]), results.plan.conditions[best]
        return {BEST: Remedy(1, flip_rate=_mean(flips), metric=honest, condition=name.candidate)}

    def _votes(self) -> dict[str, Remedy]:
        if not (rows := self._voter_rows(self._rng)).size:
            return {}
        voters, longest, remedies = Voters(self._results, rows), int(self._lengths.max()), {}
        most = int(np.sum(rows != MISSING, 0).max())
        sizes = [x for x in dict.fromkeys(min(votes, longest) for votes in VOTES) if x <= most]
        for votes in sizes:
            remedies[remedy_name(votes)] = self._vote(remedy_name(votes), voters, votes, None)
        if can_calibrate(self._results.plan):
            name = f"{remedy_name(sizes[-1])}-batch"
            remedies[name] = self._vote(name, voters, sizes[-1], "batch")
        return remedies

    def _voter_rows(self, rng: Generator) -> Array:
        """(voter, item): the orders that can stand for an arbitrary one, each item's shuffled."""
        results, lengths, fixed = self._results, self._lengths, self._levels.keys() - self._drawn
        is_even = any(_EVEN.fullmatch(self._levels[row]) for row in fixed)
        is_whole = self._is_shared or is_even or (lengths.max() == 2 and len(self._levels) > 1)
        rows = list(self._levels) if is_whole else [*self._drawn]
        if not rows:
            return np.empty((0, 0), int)
        adds_given = not is_whole and self._given is not None
        rows += [int(self._given or 0)] * adds_given
        counts = np.ones((len(rows), len(lengths)), bool)
        if has_places(results, self._factor):
            counts = is_new(places_of(results, self._factor, rows))
        if adds_given:
            # A shuffle is never the given order, but a short list's sorted order often is.
            orders = np.array([factorial(min(length, _LONG)) for length in lengths])
            counts[-1] &= rng.random(len(lengths)) * orders < counts.sum(0)
        ranks = (rng.random(counts.shape) + ~counts).argsort(0)[: 2 * max(VOTES)]
        return np.where(np.take_along_axis(counts, ranks, 0), np.array(rows)[ranks], MISSING)

    def _vote(self, name: str, voters: Voters, votes: int, calibration: str | None) -> Remedy:
        """Average over the votes that start at each of an item's voters in turn."""
        known, places = np.sum(voters.rows != MISSING, 0), np.arange(votes)[:, None]
        size = np.minimum(votes, np.minimum(self._lengths.clip(1), known))
        metrics, flips = [], []
        for start in range(len(voters.rows)):
            first, second = (
                voters.vote(
                    np.where(places < size, (start + skipped + places) % known, MISSING),
                    calibrated=bool(calibration),
                )
                for skipped in (0, size)
            )
            metrics.append(np.where(start < known, first.metric, np.nan))
            is_disjoint = (start < known) & (2 * size <= known)
            flips.append(np.where(is_disjoint, voters.distance(first, second), np.nan))
        self._metrics[name], shares = mean_of(np.array(metrics), 0), mean_of(np.array(flips), 0)
        # A rate from the few items that happen to have enough orders would mislead.
        has_rate = 2 * np.isfinite(shares).sum() > np.sum(self._lengths > 1)
        calls = float(np.minimum(votes, self._lengths.clip(1)).mean())
        return Remedy(calls, votes, calibration, _mean(shares) if has_rate else None)

    def _gain(self, name: str, over: str) -> Difference | None:
        if name == over or over not in self._metrics:
            return None
        changes = self._metrics[name] - self._metrics[over]
        if not (is_known := np.isfinite(changes)).any():
            return None
        return paired_difference(
            self._results.units.where(is_known).changes(changes[is_known]).round(9)
        )

    def _recommended(self, remedies: dict[str, Remedy]) -> str | None:
        """Sort unless that is clearly worse, and pay for a vote only if it is clearly better."""
        if not {GIVEN, "sorted"} <= remedies.keys():
            return None
        best, recommended = "sorted", None
        for name in (name for name, x in remedies.items() if x.votes and not x.calibration):
            is_better = _sign(self._gain(name, best)) > 0 < _sign(remedies[name].over_sorting)
            if name == "sorted" or is_better:
                best = name
                recommended = name if _sign(remedies[name].over_given) >= 0 else recommended
        return recommended


def _sign(gain: Difference | None) -> int:
    """Return 1 for a clear gain, -1 for a clear loss, and else 0."""
    return int(np.sign(gain.delta)) if gain and gain.p < ALPHA else 0


def _mean(values: Array) -> float | None:
    return float(np.nanmean(values)) if np.isfinite(values).any() else None

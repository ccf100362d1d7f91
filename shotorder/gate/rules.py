"""What the gate's rules are made of: a judge's single answers, and checks against a limit."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, sqrt

import numpy as np

from shotorder.gate.schema import Agreement, Check, Decision
from shotorder.gate.scores import Scores, commonest, tidy
from shotorder.stats import agreement
from shotorder.stats.agreement import Estimate
from shotorder.stats.inference import mean_of
from shotorder.store.formats import Level
from shotorder.store.table import Array

_MOST_NEEDED = 100_000
# Krippendorff's lowest alpha for any conclusion lies this far under his usual 0.8.
TENTATIVE = 2 / 3
ALPHA_MARGIN = 0.8 - TENTATIVE
MORE_ANSWERS = (
    "Score more items or fix the answers that fail, or else relax --min-items or --max-failed."
)
VARIED_GRADES = "Read a few of its replies, and check that the items deserve different grades."
ADD_LABELS = "Add human scores, since only they can tell which version is right."
# More items than this many times those at hand are seldom to be had.
_WITHIN_REACH = 10
_NEED_LABELS = ("error", "kappa", "chance")


@dataclass(frozen=True)
class JudgeAnswers:
    """The answers under configurations with examples, or under zero-shot if there are none."""

    scores: Scores
    # What a distance is a share of.
    width: float

    @cached_property
    def rows(self) -> list[int]:
        return self.scores.few_shot or list(range(len(self.scores.configurations)))

    @cached_property
    def levels(self) -> list[dict[str, Level | None]]:
        """Return the factors' levels for each of `rows`."""
        configurations = [self.scores.configurations[row] for row in self.rows]
        return [
            {"set": configuration.set, "order": configuration.ordering, **configuration.levels}
            for configuration in configurations
        ]

    @cached_property
    def grades(self) -> Array:
        """(configuration, item, repeat), and NaN where there is no number."""
        grades = self.scores.grades[self.rows]
        return np.where(np.isfinite(grades), grades, np.nan)

    @cached_property
    def single(self) -> Array:
        """(answer, item)"""
        return as_raters(self.grades)

    @cached_property
    def unscored(self) -> Array:
        """(answer, item): 1 for a failure or "cannot assess", and NaN where none was asked for."""
        return as_raters(
            np.where(self.scores.table.is_asked[self.rows], np.isnan(self.grades), np.nan)
        )

    @cached_property
    def usual(self) -> Array:
        """Return each item's mean score, or its commonest class."""
        if self.scores.is_nominal:
            return commonest(self.single)
        return mean_of(self.single, 0)

    def mean(self, values: Array) -> Estimate | None:
        """Estimate the mean of a value that each item has."""
        return agreement.mean_over_items(values, self.scores.table.units)

    def alpha(self, answers: Array) -> Estimate | None:
        scores = self.scores
        return agreement.krippendorff_alpha(answers, scores.is_nominal, scores.table.units)

    def distance(self, grades: Array, others: Array) -> Array:
        apart = np.abs(grades - others)
        return np.asarray(np.sign(apart) if self.scores.is_nominal else apart / self.width)

    def errors(self, gold: Array) -> Array:
        """Return each item's error against human scores."""
        return mean_of(self.distance(self.single, gold), 0)

    def agreement(self, gold: Array | None) -> Agreement | None:
        if gold is None:
            return None
        is_paired = np.isfinite(self.single - gold)
        if not is_paired.any():
            return None
        given, wanted = self.single[is_paired], np.broadcast_to(gold, is_paired.shape)[is_paired]
        apart, is_ordered = tidy(np.abs(given - wanted)), not self.scores.is_nominal
        return Agreement(
            items=int(is_paired.any(0).sum()),
            exact=float(np.mean(apart == 0)),
            within_one=float(np.mean(apart <= 1)) if is_ordered and self.width > 1 else None,
            kappa=agreement.kappa(given, wanted, not is_ordered),
            spearman=agreement.spearman(given, wanted) if is_ordered else None,
            mean_absolute_error=float(apart.mean()) if is_ordered else None,
        )


def as_raters(grades: Array) -> Array:
    """Reshape (configuration, item, repeat) to (answer, item)."""
    configurations, items, repeats = grades.shape
    return grades.swapaxes(1, 2).reshape(configurations * repeats, items)


def undecided(name: str, sentence: str, next_step: str) -> Check:
    return Check(name=name, decision="INCONCLUSIVE", sentence=sentence, next_step=next_step)


def decided(
    name: str,
    estimate: Estimate,
    limit: float,
    outcome: tuple[bool, bool],
    sentence: str,
    distance: float,
) -> Check:
    """`outcome` is whether it passes and whether it fails. `distance` is to where it would."""
    decision: Decision = "PASS" if outcome[0] else "FAIL" if outcome[1] else "INCONCLUSIVE"
    needed = items_needed(estimate, distance) if decision == "INCONCLUSIVE" else None
    return Check(
        name=name,
        decision=decision,
        value=estimate.value,
        interval=(estimate.low, estimate.high),
        limit=limit,
        items=estimate.items,
        items_needed=needed,
        sentence=sentence,
    )


def items_needed(estimate: Estimate, distance: float) -> int | None:
    """Return how many items shrink the interval to `distance` on each side of this estimate.

    With n items, the sampling error falls as 1/sqrt(n), and the imagined item's effect as 1/n.
    """
    half = max(estimate.high - estimate.value, estimate.value - estimate.low)
    sampled = half - estimate.imagined
    root = (sampled + sqrt(sampled**2 + 4 * estimate.imagined * max(distance, 0))) / 2
    if estimate.items * root**2 >= _MOST_NEEDED * distance**2:
        return None
    return max(estimate.items + 1, ceil(estimate.items * (root / distance) ** 2))


def points(estimate: Estimate, width: float) -> str:
    value, low, high = (f"{width * x:+z.2f}" for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} (90% interval {low} to {high})"


def percent(estimate: Estimate) -> str:
    low, high = max(estimate.low, 0), min(estimate.high, 1)
    return f"{estimate.value:z.1%} (90% interval {low:.1%} to {high:.1%})"


def unit(answers: JudgeAnswers) -> float:
    return 1 if answers.scores.is_nominal else answers.width


def at_most(name: str, estimate: Estimate, limit: float, sentence: str) -> Check:
    outcome = estimate.high <= limit, estimate.value > limit and estimate.low > 0
    distance = limit - estimate.value if estimate.value <= limit else estimate.value
    return decided(name, estimate, limit, outcome, sentence, distance)


def within(
    name: str, estimate: Estimate, limit: float, sentence: str, excused: bool = False
) -> Check:
    size, is_clear = abs(estimate.value), estimate.low > 0 or estimate.high < 0
    outcome = excused or max(-estimate.low, estimate.high) <= limit, size > limit and is_clear
    return decided(
        name, estimate, limit, outcome, sentence, limit - size if size <= limit else size
    )


def next_step(check: Check, criterion: str | None, subject: str = "judge") -> str:
    """Say what would decide a check whose interval reaches across its limit."""
    kind, steps = check.name.removeprefix("zero-shot "), []
    if check.items_needed:
        items = "labelled items" if kind in _NEED_LABELS else "items"
        if check.items_needed <= _WITHIN_REACH * (check.items or 0):
            return f"About {check.items_needed:,} {items} would settle it."
        steps.append(
            f"If this estimate holds, it takes about {check.items_needed:,} {items} to settle it."
        )
    else:
        steps.append("More items are unlikely to settle it.")
    if kind == "chance":
        steps.append("Read the items on which it disagrees with people, and revise its prompt.")
    else:
        name, value = _passing_limit(kind, check)
        limit = shlex.quote(f"{criterion}.{name}={value:g}" if criterion else f"{name}={value:g}")
        steps.append(f"Revise the {subject}, or accept this result with --limit {limit}.")
    return " ".join(steps)


def _passing_limit(kind: str, check: Check) -> tuple[str, float]:
    """The limit that decides the check, and the strictest whole percent at which it passes."""
    value, (low, high) = check.value or 0, check.interval or (0, 0)
    if kind in ("reliability", "new items"):
        return "alpha", max(0, floor(100 * min(value, low + ALPHA_MARGIN)) / 100)
    if kind == "swap":
        return "swap", max(0, floor(100 * low) / 100)
    needed = {"shift": max(-low, high), "kappa": -value}.get(kind, high)
    return "unscored" if kind == "abstaining" else kind, min(1, ceil(100 * needed) / 100)

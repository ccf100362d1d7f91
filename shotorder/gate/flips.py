"""The gate's checks for any run: its flips, and with a baseline their rise and its accuracy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shotorder.errors import brief
from shotorder.gate.limits import Limits
from shotorder.gate.rules import MORE_ANSWERS, at_most, decided, percent, undecided
from shotorder.gate.schema import Check, Settings
from shotorder.stats.agreement import Estimate, share_over_items
from shotorder.stats.factor_effects import item_flips, item_noise
from shotorder.stats.factors import entries_of, factor_name, main_rows, matched_rows, varied_lists
from shotorder.stats.inference import ALPHA, paired_difference
from shotorder.stats.noise import may_be_noise
from shotorder.store.results import Results
from shotorder.store.table import Array

_MOST_NAMED = 10


def beyond_noise(results: Results, factor: str) -> tuple[Array, bool]:
    """Return each item's flip rate beyond noise, and whether the noise is known."""
    groups = matched_rows(results.plan, factor)
    flips, noise = item_flips(results, factor, groups), item_noise(results, np.concatenate(groups))
    if np.isfinite(noise).any():
        return flips - noise, True
    return flips, not may_be_noise(results)


def failed_answers(results: Results, settings: Settings, whose: str = "") -> Iterator[Check]:
    """A failed answer is in no pair, so a model could hide its flips by failing."""
    too_often = np.flatnonzero(results.table.fails_too_often(settings.max_failed))
    if len(too_often):
        name = results.plan.conditions[too_often[0]].name
        others = f" So they did in {len(too_often) - 1:,} more." if too_often[1:].size else ""
        sentence = (
            f"In {whose}{name}, over {settings.max_failed:.0%} of the answers failed.{others}"
        )
        yield undecided("answers", sentence, MORE_ANSWERS)


def flips(results: Results, limit: float, settings: Settings) -> Iterator[Check]:
    """Check each varied list's flip rate beyond noise against the limit."""
    for factor in varied_lists(results.plan):
        rates, is_noise_known = beyond_noise(results, factor)
        estimate, name = share_over_items(rates, results.units), factor_name(factor)
        if not estimate or estimate.items < settings.min_items:
            yield _too_few(f"answers in two orders, for the {name}", estimate, settings)
            continue
        shown = replace(estimate, value=max(estimate.value, 0))
        beyond = ", after subtracting noise" if is_noise_known and may_be_noise(results) else ""
        sentence = (
            f"Reordering the {entries_of(factor)} changes {percent(shown)} of answers on "
            f"{estimate.items:,} items{beyond}. The limit is {100 * limit:g}%."
        )
        outcome = estimate.high <= limit, estimate.low > limit and is_noise_known
        check = decided("flips", estimate, limit, outcome, sentence, abs(limit - estimate.value))
        if check.decision != "PASS" and not is_noise_known:
            check.next_step = "That could be noise, so run with generation.noise_control on."
        check.source = factor
        yield _with_items(check, results, rates, "Inputs that flip")


def changes(after: Results, before: Results, limits: Limits, settings: Settings) -> Iterator[Check]:
    """Compare two runs, which have the same items in the same order."""
    for factor in varied_lists(before.plan):
        name = factor_name(factor)
        if factor not in varied_lists(after.plan):
            sentence = f"The baseline varied the {name}, and this run doesn't."
            yield undecided("flips", sentence, "Vary it again.")
            continue
        (new, knows_new), (old, knows_old) = (beyond_noise(x, factor) for x in (after, before))
        subject = f"Against the baseline, the flip rate for the {name}"
        check = _worsening(after, (new - old).clip(-1, 1), "gap", limits, settings, subject, 1)
        if check.decision == "FAIL" and not (knows_new and knows_old):
            check.decision = "INCONCLUSIVE"
            check.next_step = "That could be noise, so run with generation.noise_control on."
        check.source = factor
        yield _with_items(check, after, new - old, "Inputs that flip more")
    if not before.labelled.any():
        return
    for where, pair in _compared_rows(after, before).items():
        # A failure can't ship, so it counts as wrong here.
        new, old = (
            results.table.with_failures_as_wrong().metric[rows].mean((0, 2))
            for results, rows in zip((after, before), pair, strict=True)
        )
        is_paired = np.isfinite(new - old)
        means = (f"{np.mean(x[is_paired]) if is_paired.any() else 0:.1%}" for x in (old, new))
        subject = f"Accuracy {where} went from {' to '.join(means)}. It"
        check = _worsening(after, old - new, "error", limits, settings, subject, -1)
        yield _with_items(check, after, old - new, "Inputs that got worse")


def _compared_rows(after: Results, before: Results) -> dict[str, tuple[list[int], list[int]]]:
    """A mean over orders can hide a fall in the one order that users get."""
    ours, theirs = main_rows(after), main_rows(before)
    first = [[results.rows[str(results.baseline)]] for results in (after, before)]
    names = [after.plan.conditions[row].name for row in ours]
    if common := [name for name in names if name in before.rows]:
        ours, theirs = ([results.rows[name] for name in common] for results in (after, before))
    compared = {f"in the condition {after.baseline}": (first[0], first[1])}
    return compared | ({"over all orders": (ours, theirs)} if ours[1:] and theirs[1:] else {})


def _worsening(
    results: Results,
    harm: Array,
    name: str,
    limits: Limits,
    settings: Settings,
    subject: str,
    sign: int,
) -> Check:
    """A clear change for the worse fails, however small, unless the user has allowed for it.

    `sign` is 1 if `harm` is a rise in what `subject` names, and -1 if it is a fall.
    """
    estimate, limit = share_over_items(harm, results.units), getattr(limits, name)
    if not estimate or estimate.items < settings.min_items:
        return _too_few("a result in both runs", estimate, settings)
    low, high = sorted(100 * sign * end for end in (estimate.low, estimate.high))
    sentence = (
        f"{subject} moved by {100 * sign * estimate.value:+z.1f} points (90% interval "
        f"{low:+z.1f} to {high:+z.1f})."
    )
    is_known = np.isfinite(harm)
    test = paired_difference(results.units.where(is_known).changes(harm[is_known]).round(9))
    if name not in limits.given and test.delta > 0 and test.p < ALPHA:
        return decided(name, estimate, 0, (False, True), sentence, 0)
    return at_most(name, estimate, limit, sentence)


def _too_few(what: str, estimate: Estimate | None, settings: Settings) -> Check:
    sentence = (
        f"Only {estimate.items if estimate else 'under two'} items have {what}, and the gate "
        f"needs {settings.min_items}."
    )
    return undecided("answers", sentence, MORE_ANSWERS)


def _with_items(check: Check, results: Results, harm: Array, lead: str) -> Check:
    ranked = np.argsort(-np.nan_to_num(harm), kind="stable")
    check.item_ids = [results.items[n] for n in ranked[harm[ranked] > 1e-9].tolist()]
    if check.decision != "PASS" and check.item_ids:
        named, rest = check.item_ids[:_MOST_NAMED], len(check.item_ids) - _MOST_NAMED
        more = f" and {rest:,} more" if rest > 0 else ""
        check.sentence += f" {lead}, by id: {', '.join(map(brief, named))}{more}."
    return check

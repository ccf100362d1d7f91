"""The `reliability` rule. Each check passes or fails only if its interval says so."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

from shotorder.analysis.agreement import Estimate, krippendorff_alpha, mean_gaps, mean_over_items
from shotorder.analysis.intervals import Array
from shotorder.judge import people
from shotorder.judge.answers import Answers, as_raters
from shotorder.judge.deciding import (
    at_most,
    decided,
    items_needed,
    percent,
    points,
    undecided,
    unit,
    within,
)
from shotorder.judge.schema import Check
from shotorder.judge.scores import mean_of
from shotorder.judge.sources import alike_but_for, source_of_disagreement
from shotorder.study.gate import Limits

# Krippendorff's lowest alpha for any conclusion lies this far under his usual 0.8.
TENTATIVE = 2 / 3
_ALPHA_MARGIN = 0.8 - TENTATIVE


def checks(after: Answers, before: Answers | None, limits: Limits, min_items: int) -> list[Check]:
    """`before` has the same items in the same order, and both have the same gold."""
    if lacking := _lacking(after, min_items):
        return [lacking, *people.against_guessing(after, min_items)]
    found = [consistency(after, before, limits), *_unscored(after, before, limits)]
    if not before:
        found += _between_sets(after, limits)
    elif np.isfinite(before.usual - after.usual).sum() < min_items:
        found.append(undecided("shift", f"Under {min_items} items have a score before and after."))
    else:
        found += _against_baseline(after, before, limits, min_items)
    swaps = list(_swap(after, limits))
    if before and not swaps and any(_swap(before, limits)):
        swaps = [undecided("swap", "The baseline swapped the two responses, and this doesn't.")]
    return [*found, *people.against_guessing(after, min_items), *swaps]


def _lacking(answers: Answers, min_items: int) -> Check | None:
    scored = int(np.isfinite(answers.single).any(0).sum())
    if scored < min_items:
        return undecided(
            "answers", f"The judge has scores for {scored:,} items, and needs {min_items}."
        )
    if (kinds := np.unique(answers.single[np.isfinite(answers.single)])).size == 1:
        return undecided(
            "answers", f"The judge gives every item {kinds[0]:g}, so nothing can be told."
        )
    return None


def consistency(after: Answers, before: Answers | None, limits: Limits) -> Check:
    """Do two answers to one item agree? An only answer is held against the baseline's."""
    single, is_nominal = after.single, after.scores.is_nominal
    is_alone = np.sum(np.isfinite(single).sum(0) > 1) < np.isfinite(single).any(0).sum() / 2
    if is_alone and before:
        single = np.vstack([single, before.single[:1]])
    alpha = krippendorff_alpha(single, is_nominal)
    gap = mean_over_items(mean_gaps(single, is_nominal) / unit(after))
    if not (alpha and gap) or (is_alone and not before):
        return undecided(
            "reliability",
            "Reliability needs two answers to each item; add an order, a set or a repeat.",
        )
    floor = limits.alpha - _ALPHA_MARGIN
    passes = (alpha.value >= limits.alpha and alpha.low >= floor) or gap.high < limits.gap
    fails = alpha.high < limits.alpha and gap.value > limits.gap and not is_alone
    apart = (
        f"differ {gap.value:.1%} of the time"
        if is_nominal
        else f"are {gap.value * after.width:.2f} apart"
    )
    sentence = (
        f"Alpha is {alpha.value:z.2f} (90% interval {alpha.low:z.2f} to {alpha.high:z.2f}; limit "
        f"{limits.alpha:g}), and two answers to an item {apart}."
    )
    distance = alpha.value - floor if alpha.value >= limits.alpha else limits.alpha - alpha.value
    found = decided("reliability", alpha, limits.alpha, (passes, fails), sentence, distance)
    if found.decision == "INCONCLUSIVE" and gap.value <= limits.gap:
        by_gap = items_needed(gap, limits.gap - gap.value)
        by_alpha = found.items_needed if alpha.value >= limits.alpha else None
        found.items_needed = min(filter(None, [by_gap, by_alpha]), default=None)
    if passes and alpha.value < limits.alpha:
        found.sentence += f" That is clearly under the {limits.gap:.0%} that passes at any alpha."
    if is_alone:
        found.sentence += " Each item has one answer, so this compares it with the baseline's."
        found.items_needed = found.items_needed if alpha.value >= limits.alpha else None
    elif not passes:
        found.source, why = source_of_disagreement(after)
        found.sentence += f" {why}"
    return found


def _unscored(after: Answers, before: Answers | None, limits: Limits) -> Iterator[Check]:
    """The other checks see only numbers, so a judge mustn't get past them by giving none."""
    if not np.nansum(after.unscored):
        return
    if gap := mean_over_items(mean_gaps(after.unscored)):
        sentence = f"Of two answers to an item, just one is a score {percent(gap)} of the time."
        if np.any(np.isinf(after.scores.grades[after.rows])):
            yield at_most("abstaining", gap, limits.unscored, sentence)
    if before and (
        more := mean_over_items(mean_of(after.unscored, 0) - mean_of(before.unscored, 0))
    ):
        sentence = f"The share of answers with no score moved by {points(more, 1)}."
        yield at_most("unscored", more, limits.unscored, sentence)


def shift(first: Array, second: Array, like: Answers) -> Estimate | None:
    """From one (answer, item) to another. Of names, that of the share which moves most."""
    if not like.scores.is_nominal:
        return mean_over_items((mean_of(second, 0) - mean_of(first, 0)) / like.width)
    moves = []
    for name in np.unique(np.concatenate([x[np.isfinite(x)] for x in (first, second)])):
        old, new = (mean_of(np.where(np.isnan(x), x, x == name), 0) for x in (first, second))
        moves.append(mean_over_items(new - old))
    return max(filter(None, moves), key=lambda each: abs(each.value), default=None)


def _moved(found: Estimate, like: Answers, limit: float) -> str:
    what = "an option's share" if like.scores.is_nominal else "the mean score"
    return f"{what} moves by {points(found, unit(like))}; the limit is {limit * unit(like):.3g}."


def _between_sets(answers: Answers, limits: Limits) -> Iterator[Check]:
    """The two sets that lie furthest apart. A set's orders are pooled."""
    rows = defaultdict(list)
    for position, levels in enumerate(answers.levels):
        rows[levels["set"]].append(position)
    sets = {name: as_raters(answers.grades[own]) for name, own in rows.items()}
    if len(sets) < 2:
        return
    kinds = np.unique(answers.single[np.isfinite(answers.single)])
    pairs = []
    for kind in kinds if answers.scores.is_nominal else [None]:
        valued = (x if kind is None else np.where(np.isnan(x), x, x == kind) for x in sets.values())
        means = np.array([mean_of(each, 0) for each in valued])
        offsets = np.nan_to_num(mean_of(means - mean_of(means, 0), 1))
        low, *_, high = (list(sets)[n] for n in np.argsort(offsets, kind="stable"))
        if found := shift(sets[low], sets[high], answers):
            pairs.append((found, low, high))
    if not pairs:
        yield undecided("shift", "The sets have no scored items in common.")
        return
    found, low, high = max(pairs, key=lambda each: abs(each[0].value))
    sentence = f"From set {low} to set {high}, {_moved(found, answers, limits.shift)}"
    check = within("shift", found, limits.shift, sentence)
    check.source = None if check.decision == "PASS" else "set"
    yield check


def _against_baseline(
    after: Answers, before: Answers, limits: Limits, min_items: int
) -> Iterator[Check]:
    gold = after.scores.gold
    growth = None if gold is None else mean_over_items(after.errors(gold) - before.errors(gold))
    has_labels = growth is not None and growth.items >= min_items
    is_better = growth is not None and has_labels and growth.high < 0
    if moved := shift(before.single, after.single, after):
        sentence = f"Against the baseline, {_moved(moved, after, limits.shift)}"
        if is_better and max(-moved.low, moved.high) > limits.shift:
            sentence += " That is allowed, since it is toward people's scores."
        yield within("shift", moved, limits.shift, sentence, is_better)
    if growth:
        sentence = (
            f"The error against people's scores moves by {points(growth, unit(after))}; the "
            f"limit is +{limits.error * unit(after):.3g}."
        )
        check = at_most("error", growth, limits.error, sentence)
        if has_labels or check.decision == "FAIL":
            yield check
        if has_labels and check.decision != "FAIL":
            yield from people.fall_in_kappa(after, before, limits)
    if has_labels:
        yield from people.unlabelled_items(after, before, limits)
    else:
        yield _same_items_high(after, before, limits)


def _same_items_high(after: Answers, before: Answers, limits: Limits) -> Check:
    """With no labels, a judge that turned its scale upside down would keep its mean."""
    alpha = krippendorff_alpha(np.array([before.usual, after.usual]), after.scores.is_nominal)
    moved = mean_over_items(after.distance(before.usual, after.usual))
    if not (alpha and moved):
        return undecided("items", "Before and after have too few different scores to compare.")
    outcome = alpha.low >= TENTATIVE or moved.high <= limits.shift, alpha.high < 0
    sentence = (
        f"Item by item, before and after agree with an alpha of {alpha.value:z.2f} (90% interval "
        f"{alpha.low:z.2f} to {alpha.high:z.2f})."
    )
    if not any(outcome):
        sentence += " Only people's scores can tell which is right; add them."
    return decided("items", alpha, TENTATIVE, outcome, sentence, max(0, alpha.value - TENTATIVE))


def _swap(answers: Answers, limits: Limits) -> Iterator[Check]:
    winners, survivals = answers.grades, []
    # On a finer scale than first, tie and second, the winner is a side of the middle.
    if np.unique(winners[np.isfinite(winners)]).size > 3 and not answers.scores.is_nominal:
        winners = np.sign(winners - np.mean(answers.scores.scale))
    for group in alike_but_for(answers, "swap"):
        swapped = [n for n in group if answers.levels[n].get("swap") == "swapped"]
        for first, second in product(set(group).difference(swapped), swapped):
            survivals.append(mean_of(1 - np.sign(np.abs(winners[first] - winners[second])), 1))
    if survivals and (found := mean_over_items(mean_of(np.array(survivals), 0))):
        sentence = (
            f"Of the winners, {percent(found)} survive the swap; the limit is {limits.swap:.0%}."
        )
        outcome = found.low >= limits.swap, found.high < limits.swap
        check = decided(
            "swap", found, limits.swap, outcome, sentence, abs(found.value - limits.swap)
        )
        if check.decision != "PASS":
            check.source, check.sentence = "position", f"{sentence} The source is position."
        yield check

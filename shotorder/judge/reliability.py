"""The `reliability` rule. Each check passes or fails only if its interval says so."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

from shotorder.analysis.agreement import Estimate, krippendorff_alpha, mean_gaps, mean_over_items
from shotorder.analysis.intervals import Array
from shotorder.analysis.regression import mean_of
from shotorder.judge import next_steps, people
from shotorder.judge.answers import Answers, as_raters
from shotorder.judge.deciding import (
    ALPHA_MARGIN,
    TENTATIVE,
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
from shotorder.judge.scores import grade_text, tidy
from shotorder.judge.sources import alike_but_for, source_of_disagreement
from shotorder.study.gate import Limits

_ASK_AGAIN = "Add an order, a set or a repeat."


def checks(after: Answers, before: Answers | None, limits: Limits, min_items: int) -> list[Check]:
    """`before` has the same items in the same order, and both have the same gold."""
    if lacking := _lacking(after, min_items):
        return [lacking, *people.against_guessing(after, min_items)]
    found = [consistency(after, before, limits), *_abstaining(after, limits)]
    found += changes(after, before, limits, min_items) if before else _between_sets(after, limits)
    swaps = list(_swap(after, limits))
    if before and not swaps and any(_swap(before, limits)):
        sentence = "The baseline swapped the two responses, and this doesn't."
        swaps = [undecided("swap", sentence, "Ask both ways round again.")]
    return [*found, *people.against_guessing(after, min_items), *swaps]


def changes(after: Answers, before: Answers, limits: Limits, min_items: int) -> Iterator[Check]:
    """The checks that compare a judge with its baseline."""
    yield from _unscored(after, before, limits)
    if np.isfinite(before.usual - after.usual).sum() < min_items:
        sentence = f"Under {min_items} items have a score before and after."
        yield undecided("shift", sentence, next_steps.MORE_ANSWERS)
    else:
        yield from _against_baseline(after, before, limits, min_items)


def _lacking(answers: Answers, min_items: int) -> Check | None:
    scored = int(np.isfinite(answers.single).any(0).sum())
    if scored < min_items:
        sentence = f"The judge has scores for {scored:,} items, and needs {min_items}."
        return undecided("answers", sentence, next_steps.MORE_ANSWERS)
    if (kinds := np.unique(answers.single[np.isfinite(answers.single)])).size == 1:
        only = grade_text(answers.scores.shown(kinds[0]))
        sentence = f"The judge gives every item {only}, so nothing can be told."
        return undecided("answers", sentence, next_steps.VARIED_GRADES)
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
            "Reliability needs two answers to each item.",
            _ASK_AGAIN,
        )
    floor = limits.alpha - ALPHA_MARGIN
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
        if not passes and alpha.value < limits.alpha:
            found.items_needed, found.next_step = None, _ASK_AGAIN
    elif not passes:
        found.source, why = source_of_disagreement(after)
        found.sentence += f" {why}"
    return found


def _abstaining(answers: Answers, limits: Limits) -> Iterator[Check]:
    """The other checks see only numbers, so a judge mustn't get past them by giving none."""
    abstains = np.any(np.isinf(answers.scores.grades[answers.rows]))
    if abstains and (gap := mean_over_items(mean_gaps(answers.unscored))):
        sentence = f"Of two answers to an item, just one is a score {percent(gap)} of the time."
        yield at_most("abstaining", gap, limits.unscored, sentence)


def _unscored(after: Answers, before: Answers, limits: Limits) -> Iterator[Check]:
    more = mean_over_items(mean_of(after.unscored, 0) - mean_of(before.unscored, 0))
    if more and np.nansum(after.unscored):
        sentence = f"The share of answers with no score moved by {points(more, 1)}."
        yield at_most("unscored", more, limits.unscored, sentence)


def _shift(first: Array, second: Array, like: Answers) -> tuple[Estimate, str] | None:
    """From one (answer, item) to another, and what moves. Of classes, the share that moves most."""
    if not like.scores.is_nominal:
        move = mean_over_items((mean_of(second, 0) - mean_of(first, 0)) / like.width)
        return (move, "the mean score") if move else None
    moves = []
    for kind in np.unique(np.concatenate([x[np.isfinite(x)] for x in (first, second)])):
        old, new = (mean_of(np.where(np.isnan(x), x, x == kind), 0) for x in (first, second))
        if move := mean_over_items(new - old):
            moves.append((move, f"the share of {grade_text(like.scores.shown(kind))}"))
    # What one class gains another often loses, and then the gain is named.
    return max(moves, key=lambda pair: (abs(pair[0].value), pair[0].value), default=None)


def _moved(move: Estimate, what: str, like: Answers, limit: float) -> str:
    return f"{what} moves by {points(move, unit(like))}; the limit is {limit * unit(like):.3g}."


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
        if shift := _shift(sets[low], sets[high], answers):
            pairs.append((*shift, low, high))
    if not pairs:
        sentence = "The sets have no scored items in common."
        yield undecided("shift", sentence, "Score the same items with every set.")
        return
    found, what, low, high = max(pairs, key=lambda each: abs(each[0].value))
    sentence = f"From set {low} to set {high}, {_moved(found, what, answers, limits.shift)}"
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
    if shift := _shift(before.single, after.single, after):
        moved, what = shift
        sentence = f"Against the baseline, {_moved(moved, what, after, limits.shift)}"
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
        yield from _same_items_high(after, before, limits)


def _same_items_high(after: Answers, before: Answers, limits: Limits) -> Iterator[Check]:
    """With no labels, a judge that turned its scale upside down would keep its mean."""
    alpha = krippendorff_alpha(np.array([before.usual, after.usual]), after.scores.is_nominal)
    moved = mean_over_items(after.distance(before.usual, after.usual))
    # There is no alpha where every score is the same, and then no item moved.
    if not (alpha and moved):
        return
    outcome = alpha.low >= TENTATIVE or moved.high <= limits.shift, alpha.high < 0
    sentence = (
        f"Item by item, before and after agree with an alpha of {alpha.value:z.2f} (90% interval "
        f"{alpha.low:z.2f} to {alpha.high:z.2f})."
    )
    check = decided("items", alpha, TENTATIVE, outcome, sentence, max(0, alpha.value - TENTATIVE))
    check.next_step = None if any(outcome) else next_steps.ADD_LABELS
    yield check


def _winners(answers: Answers) -> Array:
    """(configuration, item, repeat): equal where two grades favour the same side, or neither."""
    scores = answers.scores
    if scores.sides:
        # A panel's median can lie between two grades.
        grades, sides = zip(*sorted(scores.sides.items()), strict=True)
        return np.asarray(np.sign(tidy(np.interp(answers.grades, grades, sides))))
    if scores.is_nominal or not scores.is_scale_known:
        return answers.grades
    return np.asarray(np.sign(tidy(answers.grades - np.mean(scores.scale))))


def _swap(answers: Answers, limits: Limits) -> Iterator[Check]:
    winners, survivals = _winners(answers), []
    for group in alike_but_for(answers, "swap"):
        swapped = [n for n in group if answers.levels[n].get("swap") == "swapped"]
        for first, second in product(set(group).difference(swapped), swapped):
            survivals.append(mean_of(1 - np.sign(np.abs(winners[first] - winners[second])), 1))
    if not (survivals and (survival := mean_over_items(mean_of(np.array(survivals), 0)))):
        return
    what = "winners" if answers.scores.is_scale_known else "scores"
    sentence = (
        f"Of the {what}, {percent(survival)} survive the swap; the limit is {limits.swap:.0%}."
    )
    outcome = survival.low >= limits.swap, survival.high < limits.swap
    # Equal scores have the same winner on any scale, but unequal ones may have too.
    if not (outcome[0] or answers.scores.is_scale_known):
        next_step = "Give --scale MIN MAX, whose middle tells which side a score favours."
        yield undecided("swap", sentence, next_step)
        return
    distance = abs(survival.value - limits.swap)
    check = decided("swap", survival, limits.swap, outcome, sentence, distance)
    if check.decision != "PASS":
        check.source, check.sentence = "position", f"{sentence} The source is position."
    yield check

"""The `reliability` rule. Each check passes or fails only if its interval says so."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from math import ceil

import numpy as np

from shotorder.analysis.agreement import Estimate, krippendorff_alpha, mean_gaps, mean_over_items
from shotorder.analysis.intervals import Array
from shotorder.judge.answers import Answers, as_raters, commonest
from shotorder.judge.schema import Check, Decision
from shotorder.judge.scores import mean_of
from shotorder.judge.sources import alike_but_for, source_of_disagreement
from shotorder.study.gate import Limits

# Krippendorff's lowest alpha for any conclusion lies this far under his usual 0.8.
TENTATIVE = 2 / 3
_ALPHA_MARGIN = 0.8 - TENTATIVE
_MOST_NEEDED = 100_000


def checks(after: Answers, before: Answers | None, limits: Limits, min_items: int) -> list[Check]:
    """`before` has the same items in the same order, and both have the same gold."""
    if lacking := _lacking(after, min_items):
        return [lacking, *_against_median(after, min_items)]
    found = [consistency(after, before, limits), *_unscored(after, before, limits)]
    if not before:
        found += _between_sets(after, limits)
    elif np.isfinite(before.usual - after.usual).sum() < min_items:
        found.append(_unknown("shift", f"Under {min_items} items have a score before and after."))
    else:
        found += _against_baseline(after, before, limits, min_items)
    return [*found, *_against_median(after, min_items), *_swap(after, limits)]


def _unknown(name: str, sentence: str) -> Check:
    return Check(name=name, decision="INCONCLUSIVE", sentence=sentence)


def _lacking(answers: Answers, min_items: int) -> Check | None:
    scored = int(np.isfinite(answers.single).any(0).sum())
    if scored < min_items:
        return _unknown(
            "answers", f"The judge has scores for {scored:,} items, and needs {min_items}."
        )
    if (kinds := np.unique(answers.single[np.isfinite(answers.single)])).size == 1:
        return _unknown(
            "answers", f"The judge gives every item {kinds[0]:g}, so nothing can be told."
        )
    return None


def _check(
    name: str,
    found: Estimate,
    limit: float,
    outcome: tuple[bool, bool],
    sentence: str,
    distance: float,
) -> Check:
    """`outcome` is whether it passes and whether it fails. `distance` is to where it would."""
    decision: Decision = "PASS" if outcome[0] else "FAIL" if outcome[1] else "INCONCLUSIVE"
    needed = _items_needed(found, distance) if decision == "INCONCLUSIVE" else None
    return Check(
        name=name,
        decision=decision,
        value=found.value,
        interval=(found.low, found.high),
        limit=limit,
        items=found.items,
        items_needed=needed,
        sentence=sentence,
    )


def _items_needed(found: Estimate, distance: float) -> int | None:
    """For the interval to shrink to `distance` on either side, if the estimate stays."""
    half = max(found.high - found.value, found.value - found.low)
    if found.items * half**2 >= _MOST_NEEDED * distance**2:
        return None
    return max(found.items + 1, ceil(found.items * (half / distance) ** 2))


def _points(found: Estimate, width: float) -> str:
    value, low, high = (f"{width * x:+z.2f}" for x in (found.value, found.low, found.high))
    return f"{value} (90% interval {low} to {high})"


def _share(found: Estimate) -> str:
    return f"{found.value:z.1%} (90% interval {max(found.low, 0):.1%} to {min(found.high, 1):.1%})"


def _unit(answers: Answers) -> float:
    return 1 if answers.scores.is_nominal else answers.width


def consistency(after: Answers, before: Answers | None, limits: Limits) -> Check:
    """Do two answers to one item agree? An only answer is held against the baseline's."""
    single, is_nominal = after.single, after.scores.is_nominal
    is_alone = np.sum(np.isfinite(single).sum(0) > 1) < np.isfinite(single).any(0).sum() / 2
    if is_alone and before:
        single = np.vstack([single, before.single[:1]])
    alpha = krippendorff_alpha(single, is_nominal)
    gap = mean_over_items(mean_gaps(single, is_nominal) / _unit(after))
    if not (alpha and gap) or (is_alone and not before):
        return _unknown(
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
    found = _check("reliability", alpha, limits.alpha, (passes, fails), sentence, distance)
    if found.decision == "INCONCLUSIVE" and gap.value <= limits.gap:
        by_gap = _items_needed(gap, limits.gap - gap.value)
        by_alpha = found.items_needed if alpha.value >= limits.alpha else None
        found.items_needed = min(filter(None, [by_gap, by_alpha]), default=None)
    if is_alone:
        found.sentence += " Each item has one answer, so this compares it with the baseline's."
        found.items_needed = found.items_needed if alpha.value >= limits.alpha else None
    elif not passes:
        found.source, why = source_of_disagreement(after)
        found.sentence += f" {why}"
    return found


def _at_most(name: str, found: Estimate, limit: float, sentence: str) -> Check:
    outcome = found.high <= limit, found.value > limit and found.low > 0
    distance = limit - found.value if found.value <= limit else found.value
    return _check(name, found, limit, outcome, sentence, distance)


def _within(
    name: str, found: Estimate, limit: float, sentence: str, excused: bool = False
) -> Check:
    size, is_clear = abs(found.value), found.low > 0 or found.high < 0
    outcome = excused or max(-found.low, found.high) <= limit, size > limit and is_clear
    return _check(name, found, limit, outcome, sentence, limit - size if size <= limit else size)


def _unscored(after: Answers, before: Answers | None, limits: Limits) -> Iterator[Check]:
    """The other checks see only numbers, so a judge mustn't get past them by giving none."""
    if not np.nansum(after.unscored):
        return
    if gap := mean_over_items(mean_gaps(after.unscored)):
        sentence = f"Of two answers to an item, just one is a score {_share(gap)} of the time."
        if np.any(np.isinf(after.scores.grades[after.rows])):
            yield _at_most("abstaining", gap, limits.unscored, sentence)
    if before and (
        more := mean_over_items(mean_of(after.unscored, 0) - mean_of(before.unscored, 0))
    ):
        sentence = f"The share of answers with no score moved by {_points(more, 1)}."
        yield _at_most("unscored", more, limits.unscored, sentence)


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
    return f"{what} moves by {_points(found, _unit(like))}; the limit is {limit * _unit(like):.3g}."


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
        yield _unknown("shift", "The sets have no scored items in common.")
        return
    found, low, high = max(pairs, key=lambda each: abs(each[0].value))
    sentence = f"From set {low} to set {high}, {_moved(found, answers, limits.shift)}"
    check = _within("shift", found, limits.shift, sentence)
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
        yield _within("shift", moved, limits.shift, sentence, is_better)
    if growth:
        sentence = (
            f"The error against people's scores moves by {_points(growth, _unit(after))}; the "
            f"limit is +{limits.error * _unit(after):.3g}."
        )
        check = _at_most("error", growth, limits.error, sentence)
        if has_labels or check.decision == "FAIL":
            yield check
    if not has_labels:
        yield _same_items_high(after, before, limits)


def _same_items_high(after: Answers, before: Answers, limits: Limits) -> Check:
    """With no labels, a judge that turned its scale upside down would keep its mean."""
    alpha = krippendorff_alpha(np.array([before.usual, after.usual]), after.scores.is_nominal)
    moved = mean_over_items(after.distance(before.usual, after.usual))
    if not (alpha and moved):
        return _unknown("items", "Before and after have too few different scores to compare.")
    outcome = alpha.low >= TENTATIVE or moved.high <= limits.shift, alpha.high < 0
    sentence = (
        f"Item by item, before and after agree with an alpha of {alpha.value:z.2f} (90% interval "
        f"{alpha.low:z.2f} to {alpha.high:z.2f})."
    )
    if not any(outcome):
        sentence += " Only people's scores can tell which is right; add them."
    return _check("items", alpha, TENTATIVE, outcome, sentence, max(0, alpha.value - TENTATIVE))


def _against_median(answers: Answers, min_items: int) -> Iterator[Check]:
    gold = answers.scores.gold
    if gold is None or not np.isfinite(gold).any():
        return
    usual = commonest(gold) if answers.scores.is_nominal else float(np.nanmedian(gold))
    found = mean_over_items(answers.errors(gold) - answers.distance(np.array(usual), gold))
    if found and (found.low > 0 or found.items >= min_items):
        sentence = (
            f"Against always answering {usual:.3g}, its error against people's scores differs by "
            f"{_points(found, _unit(answers))}."
        )
        yield _check("accuracy", found, 0, (found.low <= 0, found.low > 0), sentence, 0)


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
            f"Of the winners, {_share(found)} survive the swap; the limit is {limits.swap:.0%}."
        )
        outcome = found.low >= limits.swap, found.high < limits.swap
        check = _check(
            "swap", found, limits.swap, outcome, sentence, abs(found.value - limits.swap)
        )
        if check.decision != "PASS":
            check.source, check.sentence = "position", f"{sentence} The source is position."
        yield check

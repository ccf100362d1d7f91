"""The `reliability` rule. Each check passes or fails only if its interval says so."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

from shotorder.gate import rules
from shotorder.gate.limits import Limits
from shotorder.gate.rules import (
    ALPHA_MARGIN,
    TENTATIVE,
    JudgeAnswers,
    as_raters,
    at_most,
    decided,
    items_needed,
    percent,
    points,
    undecided,
    unit,
    within,
)
from shotorder.gate.schema import Check
from shotorder.gate.scores import commonest, grade_text, tidy
from shotorder.stats.agreement import (
    Estimate,
    kappa_by_item,
    mean_gaps,
)
from shotorder.stats.inference import mean_of
from shotorder.store.table import Array

_SOURCES = {"swap": "position", "option_order": "position", "choices": "label words"}
_ASK_AGAIN = "Add an order, a set or a repeat."


def _against_guessing(answers: JudgeAnswers, min_items: int) -> Iterator[Check]:
    """Against always giving the usual grade, and then against chance."""
    by_median = list(_against_median(answers, min_items))
    yield from by_median
    if by_median and by_median[0].decision == "PASS":
        yield from _against_chance(answers)


def _against_median(answers: JudgeAnswers, min_items: int) -> Iterator[Check]:
    gold = _gold(answers)
    if not np.isfinite(gold).any():
        return
    usual = float(commonest(gold) if answers.scores.is_nominal else np.nanmedian(gold))
    estimate = answers.mean(answers.errors(gold) - answers.distance(np.array(usual), gold))
    if estimate and (estimate.low > 0 or estimate.items >= min_items):
        guess = grade_text(answers.scores.shown(usual), ".3g")
        lead = "It does worse than a constant. " if estimate.low > 0 else ""
        sentence = (
            f"{lead}Against always answering {guess}, its error against human scores "
            f"differs by {points(estimate, unit(answers))}."
        )
        yield decided("accuracy", estimate, 0, (estimate.low <= 0, estimate.low > 0), sentence, 0)


def _gold(answers: JudgeAnswers) -> Array:
    gold = answers.scores.gold
    return np.full(len(answers.scores.items), np.nan) if gold is None else gold


def _kappas(answers: JudgeAnswers) -> Array:
    return kappa_by_item(answers.single, _gold(answers), answers.scores.is_nominal)


def _against_chance(answers: JudgeAnswers) -> Iterator[Check]:
    """Compare the judge with chance, because on even labels a coin does as well as the median."""
    if estimate := answers.mean(_kappas(answers)):
        sentence = f"Kappa with human scores is {points(estimate, 1)}, and chance gives 0."
        outcome = estimate.low > 0, estimate.high < 0
        yield decided("chance", estimate, 0, outcome, sentence, max(estimate.value, 0))


def _fall_in_kappa(after: JudgeAnswers, before: JudgeAnswers, limits: Limits) -> Iterator[Check]:
    """Where a verdict is rare, a judge that stops giving it hardly adds to the mean error."""
    if estimate := after.mean(_kappas(after) - _kappas(before)):
        sentence = (
            f"Kappa with human scores moves by {points(estimate, 1)}; the limit is "
            f"-{limits.kappa:g}."
        )
        outcome = estimate.value >= -limits.kappa, estimate.high < 0
        yield decided("kappa", estimate, limits.kappa, outcome, sentence, abs(estimate.value))


def _unlabelled_items(after: JudgeAnswers, before: JudgeAnswers, limits: Limits) -> Iterator[Check]:
    """Labelled items speak for the others only if both moved alike."""
    has_label = np.isfinite(_gold(after))
    moves = [after.distance(before.usual, after.usual)]
    if not after.scores.is_nominal:
        moves.insert(0, (after.usual - before.usual) / after.width)
    for move in moves:
        known, rest = (after.mean(np.where(x, move, np.nan)) for x in (has_label, ~has_label))
        if not (known and rest) or abs(rest.value) <= limits.shift:
            continue
        is_clear = known.high < rest.low or rest.high < known.low
        if is_clear and abs(known.value - rest.value) > limits.shift:
            yield undecided(
                "unlabelled",
                f"The {rest.items:,} items with no label move by {points(rest, unit(after))}, "
                f"and the labelled ones by {points(known, unit(after))}.",
                "Label some of the former.",
            )
            return


def _alike_but_for(answers: JudgeAnswers, factor: str) -> list[list[int]]:
    """Groups of configurations that differ in `factor` alone, as positions in `answers.rows`."""
    groups = defaultdict(list)
    for position, levels in enumerate(answers.levels):
        groups[tuple(x for name, x in levels.items() if name != factor)].append(position)
    alike = [
        rows for rows in groups.values() if len({answers.levels[n].get(factor) for n in rows}) > 1
    ]
    if alike or factor == "order" or len({level.get(factor) for level in answers.levels}) < 2:
        return alike
    # A score file may give every configuration's set and order a name of its own.
    return [list(range(len(answers.levels)))]


def _gap(answers: JudgeAnswers, groups: list[Array]) -> float:
    gaps = [mean_gaps(group, answers.scores.is_nominal) for group in groups]
    return float(mean_of(np.ravel(gaps), 0))


def _source_of_disagreement(answers: JudgeAnswers) -> tuple[str, str]:
    """Its name, and a sentence. A factor is named if it adds more to the gap than noise gives."""
    grades, gaps = answers.grades, {}
    for factor in dict.fromkeys(name for levels in answers.levels for name in levels):
        groups = [grades[rows, :, 0] for rows in _alike_but_for(answers, factor)]
        if np.isfinite(gap := _gap(answers, groups)):
            gaps[_SOURCES.get(factor, factor)] = gap
    repeated = answers.scores.repeated(answers.rows)
    repeated = np.where(np.isfinite(repeated), repeated, np.nan)
    noise = 0 if answers.scores.is_exact else _gap(answers, [grade.T for grade in repeated])
    largest = max(gaps, key=gaps.__getitem__, default="noise")
    if np.isfinite(noise):
        if gaps.get(largest, 0) <= 2 * noise:
            return "noise", "The source is mostly noise: identical prompts disagree too."
    elif len(gaps) < 2 or gaps[largest] <= 2 * min(gaps.values()):
        either = f"The source is {' or '.join(gaps)}, or else noise; repeats would tell."
        return largest if len(gaps) == 1 else "noise", either
    return largest, f"The source is mostly {largest}."


def checks(
    after: JudgeAnswers, before: JudgeAnswers | None, limits: Limits, min_items: int
) -> list[Check]:
    """`before` has the same items in the same order, and both have the same gold."""
    if lacking := _lacking(after, min_items):
        return [lacking, *_against_guessing(after, min_items)]
    checks = [consistency(after, before, limits), *_abstaining(after, limits)]
    checks += changes(after, before, limits, min_items) if before else _between_sets(after, limits)
    swaps = list(_swap(after, limits))
    if before and not swaps and any(_swap(before, limits)):
        sentence = "The baseline swapped the two responses, and this doesn't."
        swaps = [undecided("swap", sentence, "Ask both ways round again.")]
    return [*checks, *_against_guessing(after, min_items), *swaps]


def changes(
    after: JudgeAnswers, before: JudgeAnswers, limits: Limits, min_items: int
) -> Iterator[Check]:
    """The checks that compare a judge with its baseline."""
    yield from _unscored(after, before, limits)
    if np.isfinite(before.usual - after.usual).sum() < min_items:
        sentence = f"Under {min_items} items have a score before and after."
        yield undecided("shift", sentence, rules.MORE_ANSWERS)
    else:
        yield from _against_baseline(after, before, limits, min_items)


def _lacking(answers: JudgeAnswers, min_items: int) -> Check | None:
    scored = int(np.isfinite(answers.single).any(0).sum())
    if scored < min_items:
        sentence = f"The judge has scores for {scored:,} items, and needs {min_items}."
        return undecided("answers", sentence, rules.MORE_ANSWERS)
    if (kinds := np.unique(answers.single[np.isfinite(answers.single)])).size == 1:
        only = grade_text(answers.scores.shown(kinds[0]))
        sentence = f"The judge gives every item {only}, so nothing can be told."
        return undecided("answers", sentence, rules.VARIED_GRADES)
    return None


def consistency(after: JudgeAnswers, before: JudgeAnswers | None, limits: Limits) -> Check:
    """Do two answers to one item agree? An only answer is held against the baseline's."""
    single, is_nominal = after.single, after.scores.is_nominal
    is_alone = np.sum(np.isfinite(single).sum(0) > 1) < np.isfinite(single).any(0).sum() / 2
    if is_alone and before:
        single = np.vstack([single, before.single[:1]])
    alpha = after.alpha(single)
    gap = after.mean(mean_gaps(single, is_nominal) / unit(after))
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
    check = decided("reliability", alpha, limits.alpha, (passes, fails), sentence, distance)
    if check.decision == "INCONCLUSIVE" and gap.value <= limits.gap:
        by_gap = items_needed(gap, limits.gap - gap.value)
        by_alpha = check.items_needed if alpha.value >= limits.alpha else None
        check.items_needed = min(filter(None, [by_gap, by_alpha]), default=None)
    if passes and alpha.value < limits.alpha:
        check.sentence += f" That is clearly under the {limits.gap:.0%} that passes at any alpha."
    if is_alone:
        check.sentence += " Each item has one answer, so this compares it with the baseline's."
        if not passes and alpha.value < limits.alpha:
            check.items_needed, check.next_step = None, _ASK_AGAIN
    elif not passes:
        check.source, why = _source_of_disagreement(after)
        check.sentence += f" {why}"
    return check


def _abstaining(answers: JudgeAnswers, limits: Limits) -> Iterator[Check]:
    """The other checks see only numbers, so a judge mustn't get past them by giving none."""
    abstains = np.any(np.isinf(answers.scores.grades[answers.rows]))
    if abstains and (gap := answers.mean(mean_gaps(answers.unscored))):
        sentence = f"Of two answers to an item, just one is a score {percent(gap)} of the time."
        yield at_most("abstaining", gap, limits.unscored, sentence)


def _unscored(after: JudgeAnswers, before: JudgeAnswers, limits: Limits) -> Iterator[Check]:
    more = after.mean(mean_of(after.unscored, 0) - mean_of(before.unscored, 0))
    if more and np.nansum(after.unscored):
        sentence = f"The share of answers with no score moved by {points(more, 1)}."
        yield at_most("unscored", more, limits.unscored, sentence)


def _shift(first: Array, second: Array, like: JudgeAnswers) -> tuple[Estimate, str] | None:
    """Estimate the shift between two (answer, item) arrays. For classes, take the largest."""
    if not like.scores.is_nominal:
        move = like.mean((mean_of(second, 0) - mean_of(first, 0)) / like.width)
        return (move, "the mean score") if move else None
    moves = []
    for kind in np.unique(np.concatenate([x[np.isfinite(x)] for x in (first, second)])):
        old, new = (mean_of(np.where(np.isnan(x), x, x == kind), 0) for x in (first, second))
        if move := like.mean(new - old):
            moves.append((move, f"the share of {grade_text(like.scores.shown(kind))}"))
    # What one class gains another often loses, and then the gain is named.
    return max(moves, key=lambda pair: (abs(pair[0].value), pair[0].value), default=None)


def _moved(move: Estimate, what: str, like: JudgeAnswers, limit: float) -> str:
    return f"{what} moves by {points(move, unit(like))}; the limit is {limit * unit(like):.3g}."


def _between_sets(answers: JudgeAnswers, limits: Limits) -> Iterator[Check]:
    """The two sets that lie furthest apart. A set's orders are pooled."""
    rows = defaultdict(list)
    for position, levels in enumerate(answers.levels):
        rows[levels["set"]].append(position)
    sets = {name: as_raters(answers.grades[of_set]) for name, of_set in rows.items()}
    if len(sets) < 2:
        return
    kinds = np.unique(answers.single[np.isfinite(answers.single)])
    pairs = []
    for kind in kinds if answers.scores.is_nominal else [None]:
        valued = (x if kind is None else np.where(np.isnan(x), x, x == kind) for x in sets.values())
        means = np.array([mean_of(grades, 0) for grades in valued])
        offsets = np.nan_to_num(mean_of(means - mean_of(means, 0), 1))
        low, *_, high = (list(sets)[n] for n in np.argsort(offsets, kind="stable"))
        if shift := _shift(sets[low], sets[high], answers):
            pairs.append((*shift, low, high))
    if not pairs:
        sentence = "The sets have no scored items in common."
        yield undecided("shift", sentence, "Score the same items with every set.")
        return
    estimate, what, low, high = max(pairs, key=lambda shift: abs(shift[0].value))
    sentence = f"From set {low} to set {high}, {_moved(estimate, what, answers, limits.shift)}"
    check = within("shift", estimate, limits.shift, sentence)
    check.source = None if check.decision == "PASS" else "set"
    yield check


def _against_baseline(
    after: JudgeAnswers, before: JudgeAnswers, limits: Limits, min_items: int
) -> Iterator[Check]:
    gold = after.scores.gold
    growth = None if gold is None else after.mean(after.errors(gold) - before.errors(gold))
    has_labels = growth is not None and growth.items >= min_items
    is_better = growth is not None and has_labels and growth.high < 0
    if shift := _shift(before.single, after.single, after):
        moved, what = shift
        sentence = f"Against the baseline, {_moved(moved, what, after, limits.shift)}"
        if is_better and max(-moved.low, moved.high) > limits.shift:
            sentence += " That is allowed, since it is toward human scores."
        yield within("shift", moved, limits.shift, sentence, is_better)
    if growth:
        sentence = (
            f"The error against human scores moves by {points(growth, unit(after))}; the "
            f"limit is +{limits.error * unit(after):.3g}."
        )
        check = at_most("error", growth, limits.error, sentence)
        if has_labels or check.decision == "FAIL":
            yield check
        if has_labels and check.decision != "FAIL":
            yield from _fall_in_kappa(after, before, limits)
    if has_labels:
        yield from _unlabelled_items(after, before, limits)
    else:
        yield from _same_items_high(after, before, limits)


def _same_items_high(after: JudgeAnswers, before: JudgeAnswers, limits: Limits) -> Iterator[Check]:
    """With no labels, a judge that turned its scale upside down would keep its mean."""
    alpha = after.alpha(np.array([before.usual, after.usual]))
    moved = after.mean(after.distance(before.usual, after.usual))
    # There is no alpha where every score is the same, and then no item moved.
    if not (alpha and moved):
        return
    outcome = alpha.low >= TENTATIVE or moved.high <= limits.shift, alpha.high < 0
    sentence = (
        f"Item by item, before and after agree with an alpha of {alpha.value:z.2f} (90% interval "
        f"{alpha.low:z.2f} to {alpha.high:z.2f})."
    )
    check = decided("items", alpha, TENTATIVE, outcome, sentence, max(0, alpha.value - TENTATIVE))
    check.next_step = None if any(outcome) else rules.ADD_LABELS
    yield check


def _winners(answers: JudgeAnswers) -> Array:
    """(configuration, item, repeat): equal where two grades favour the same side, or neither."""
    scores = answers.scores
    if scores.sides:
        # A panel's median can lie between two grades.
        grades, sides = zip(*sorted(scores.sides.items()), strict=True)
        return np.asarray(np.sign(tidy(np.interp(answers.grades, grades, sides))))
    if scores.is_nominal or not scores.is_scale_known:
        return answers.grades
    return np.asarray(np.sign(tidy(answers.grades - np.mean(scores.scale))))


def _swap(answers: JudgeAnswers, limits: Limits) -> Iterator[Check]:
    winners, survivals = _winners(answers), []
    for group in _alike_but_for(answers, "swap"):
        swapped = [n for n in group if answers.levels[n].get("swap") == "swapped"]
        for first, second in product(set(group).difference(swapped), swapped):
            survivals.append(mean_of(1 - np.sign(np.abs(winners[first] - winners[second])), 1))
    if not (survivals and (survival := answers.mean(mean_of(np.array(survivals), 0)))):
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

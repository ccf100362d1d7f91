"""The checks of the `reliability` rule that hold a judge against people's scores."""

from collections.abc import Iterator

import numpy as np

from shotorder.analysis.agreement import kappa_by_item, mean_over_items
from shotorder.analysis.intervals import Array
from shotorder.judge.answers import Answers
from shotorder.judge.deciding import decided, points, undecided, unit
from shotorder.judge.schema import Check
from shotorder.judge.scores import commonest, grade_text
from shotorder.study.gate import Limits


def against_guessing(answers: Answers, min_items: int) -> Iterator[Check]:
    """Against always giving the usual grade, and then against chance."""
    by_median = list(_against_median(answers, min_items))
    yield from by_median
    if by_median and by_median[0].decision == "PASS":
        yield from _against_chance(answers)


def _against_median(answers: Answers, min_items: int) -> Iterator[Check]:
    gold = _gold(answers)
    if not np.isfinite(gold).any():
        return
    usual = float(commonest(gold) if answers.scores.is_nominal else np.nanmedian(gold))
    found = mean_over_items(answers.errors(gold) - answers.distance(np.array(usual), gold))
    if found and (found.low > 0 or found.items >= min_items):
        guess = grade_text(answers.scores.shown(usual), ".3g")
        sentence = (
            f"Against always answering {guess}, its error against people's scores differs by "
            f"{points(found, unit(answers))}."
        )
        yield decided("accuracy", found, 0, (found.low <= 0, found.low > 0), sentence, 0)


def _gold(answers: Answers) -> Array:
    gold = answers.scores.gold
    return np.full(len(answers.scores.items), np.nan) if gold is None else gold


def _kappas(answers: Answers) -> Array:
    return kappa_by_item(answers.single, _gold(answers), answers.scores.is_nominal)


def _against_chance(answers: Answers) -> Iterator[Check]:
    """On even labels a steady coin is no worse than the median grade."""
    if found := mean_over_items(_kappas(answers)):
        sentence = f"Kappa with people's scores is {points(found, 1)}, and chance gives 0."
        outcome = found.low > 0, found.high < 0
        yield decided("chance", found, 0, outcome, sentence, max(found.value, 0))


def fall_in_kappa(after: Answers, before: Answers, limits: Limits) -> Iterator[Check]:
    """Where a verdict is rare, a judge that stops giving it hardly adds to the mean error."""
    if found := mean_over_items(_kappas(after) - _kappas(before)):
        sentence = (
            f"Kappa with people's scores moves by {points(found, 1)}; the limit is "
            f"-{limits.kappa:g}."
        )
        outcome = found.value >= -limits.kappa, found.high < 0
        yield decided("kappa", found, limits.kappa, outcome, sentence, abs(found.value))


def unlabelled_items(after: Answers, before: Answers, limits: Limits) -> Iterator[Check]:
    """Labelled items speak for the others only if both moved alike."""
    has_label = np.isfinite(_gold(after))
    moves = [after.distance(before.usual, after.usual)]
    if not after.scores.is_nominal:
        moves.insert(0, (after.usual - before.usual) / after.width)
    for move in moves:
        known, rest = mean_over_items(move[has_label]), mean_over_items(move[~has_label])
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

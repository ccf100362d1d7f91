"""Whether answers follow an option's position, and what averaging over the positions gives."""

from collections.abc import Iterator

from shotorder.analysis.position_bias import Averaged, common_recalls
from shotorder.analysis.positions import PositionBias
from shotorder.report.factor_finding import is_clear
from shotorder.report.numbers import interval_clause, p_clause, percent, points, size_in_points
from shotorder.report.statement import Rank, Statement

Biases = dict[str, PositionBias]
_ADVICE = {
    "option_order": "average over the option orders before you trust a score",
    "swap": "ask both ways round before you trust a verdict",
}
_OVER = {"option_order": "the option orders", "swap": "both ways round"}


def position_statements(biases: Biases) -> Iterator[Statement]:
    for factor, bias in biases.items():
        if is_clear(bias.p):
            # The lean is what moves accuracy between positions, so that is its size.
            size = bias.recall_sd or 0
            yield Statement(Rank.MOVES_ACCURACY, _lean(bias), _ADVICE[factor], (), True, size)


def position_sentences(biases: Biases, opening: str = "") -> Iterator[str]:
    """Without what the report's `opening` has said."""
    for factor, bias in biases.items():
        if not opening.startswith(_lean(bias)):
            yield f"{_lean(bias)}."
        if bias.survival is not None and bias.survival_interval:
            low, high = map(percent, bias.survival_interval)
            yield (
                f"The winner survives the swap {percent(bias.survival)} of the time (95% interval "
                f"{low} to {high})."
            )
        elif bias.recall_sd is not None:
            known = common_recalls(list(bias.positions.values()))
            yield (
                f"By the right option's position, accuracy runs from {percent(min(known))} to "
                f"{percent(max(known))} (RStd {size_in_points(bias.recall_sd)} points)."
            )
            if not bias.has_same_items:
                yield "The positions hold different items, so some of that is their difficulty."
        if bias.averaged:
            yield _remedy(factor, bias.averaged)


def _lean(bias: PositionBias) -> str:
    is_swap = bias.survival is not None
    names = list(bias.positions)[: 2 if is_swap else None]
    # The clearest gain, or with none the largest.
    name = max(names, key=lambda x: (bias.positions[x].lean.interval[0], -names.index(x)))
    where, own = f"position {name}", bias.positions[name]
    if is_swap:
        where = f"the answer {name}, whichever response it stands for"
        if bias.names_places:
            where = f"the {('first', 'second')[names.index(name)]} place"
    if not is_clear(bias.p):
        what = "Verdicts don't clearly lean to either place"
        what = what if is_swap else "Answers don't clearly lean to any option's position"
        return f"{what} ({p_clause(bias.p)})"
    return (
        f"{'Verdicts' if is_swap else 'Answers'} lean to {where}: it gets {percent(own.share)} of "
        f"them, against {percent(own.fair_share)} if position didn't matter ({p_clause(bias.p)})"
    )


def _remedy(factor: str, averaged: Averaged) -> str:
    change, verb = averaged.change, "doesn't clearly change"
    if is_clear(change.p):
        verb = "raises" if change.delta > 0 else "lowers"
    return (
        f"Averaging the probabilities over {_OVER[factor]} {verb} mean accuracy: "
        f"{percent(averaged.accuracy)} against {percent(averaged.raw_accuracy)} "
        f"({points(change.delta)} points, {interval_clause(change.interval)})."
    )

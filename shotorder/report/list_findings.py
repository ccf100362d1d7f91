"""What the order of each list under `vary.order` did."""

from collections.abc import Iterator

from shotorder.report.factor_findings import is_beyond_noise, is_clear, needed
from shotorder.report.wording import (
    Rank,
    Statement,
    counted,
    interval_clause,
    listed,
    p_clause,
    percent,
    points,
)
from shotorder.stats.analyse import Analysis
from shotorder.stats.factor_effects import FactorEffect
from shotorder.stats.lists import PositionCurve
from shotorder.store.formats import Plan


def list_statements(plan: Plan, analysis: Analysis, may_be_noise: bool) -> Iterator[Statement]:
    for factor, name in plan.study.varied_lists.items():
        if effect := analysis.factor_effects.get(factor):
            yield _statement(plan, analysis, factor, name.replace("_", " "), effect, may_be_noise)


def _statement(
    plan: Plan, analysis: Analysis, factor: str, name: str, effect: FactorEffect, may_be_noise: bool
) -> Statement:
    subject, items = f"The order of the {name}", counted(effect.items, "item")
    changed = f"changed the answer on {effect.flipping_items:,} of {items}"
    is_real = is_beyond_noise(effect) if may_be_noise else effect.flipping_items > 0
    flips = f"{subject} {changed}"
    if may_be_noise and effect.noise_p is not None:
        p = p_clause(effect.noise_p) + needed(effect.noise_p, effect.alpha)
        flips += f", which is more than the model's noise explains ({p})"
        if not is_real:
            flips = f"{subject} {changed}, which can't be told from the model's own noise ({p})"
    elif may_be_noise:
        flips = f"{subject}, or the model's own noise, {changed}"
    spread, others = _spread(analysis, factor, effect), list(_agreement(analysis, factor))
    if is_clear(effect.p, effect.alpha):
        fact = f"{subject} matters here: {spread} ({p_clause(effect.p or 0)})"
        advice, size = _advice(plan, analysis, factor, name, effect), effect.accuracy_sd or 0
        return Statement(Rank.MOVES_ACCURACY, fact, advice, [f"{flips}.", *others], size=size)
    if not effect.flipping_items:
        fact = f"{subject} changed no answer on {items}"
        return Statement(Rank.PREDICTIONS_UNCHANGED, fact, "any order tried will do here", others)
    if effect.p is not None:
        p = p_clause(effect.p) + needed(effect.p, effect.alpha)
        others.insert(0, f"Whether it changes accuracy is uncertain: {spread} ({p}).")
    if not is_real:
        return Statement(
            Rank.WITHIN_NOISE, flips, "it takes more items to blame or to clear it", others
        )
    return Statement(
        Rank.PREDICTIONS_CHANGED,
        flips,
        _for_steady_answers(plan, factor, name),
        others,
        size=effect.flip_rate,
    )


def _spread(analysis: Analysis, factor: str, effect: FactorEffect) -> str:
    if curve := analysis.position_curves.get(factor):
        worst, *_, best = sorted(curve.points, key=lambda point: (point.accuracy, -point.position))
        return (
            f"accuracy is {percent(best.accuracy)} with the moved entry at position "
            f"{best.position}, and {percent(worst.accuracy)} at position {worst.position}"
        )
    if not (gap := effect.gap):
        return ""
    if gap.highest_accuracy == gap.lowest_accuracy:
        return f"it is {percent(gap.highest_accuracy)} in every order"
    return (
        f"accuracy is {percent(gap.highest_accuracy)} in the order {gap.highest}, and "
        f"{percent(gap.lowest_accuracy)} in {gap.lowest}"
    )


def _advice(plan: Plan, analysis: Analysis, factor: str, name: str, effect: FactorEffect) -> str:
    if curve := analysis.position_curves.get(factor):
        best = max(curve.points, key=lambda point: point.accuracy).position
        ends = {max((plan.lists or {})[factor].lengths): "last", 1: "first"}
        return f"put the most relevant of the {name} {ends.get(best, f'at position {best}')}"
    gap = effect.gap
    if gap and is_clear(gap.p) and gap.highest in ("forward", "reverse"):
        verb = "keep" if gap.highest == "forward" else "reverse"
        return f"{verb} the order in which the {name} were given"
    return f"don't trust a score from one order of the {name}"


def _for_steady_answers(plan: Plan, factor: str, name: str) -> str:
    if factor in (plan.shared_lists or ()):
        return f"keep the {name} in one order, and give it with any result"
    return f"an input's answer depends on how its {name} arrive"


def _agreement(analysis: Analysis, factor: str) -> Iterator[str]:
    agreement = analysis.entry_agreement.get(factor)
    if agreement and agreement.name_flip_rate is not None:
        yield (
            f"Between two orders, the model called another tool "
            f"{percent(agreement.name_flip_rate)} of the time, whatever the arguments."
        )
    if agreement and agreement.kendall_tau is not None:
        yield f"Between the rankings of two orders, Kendall's tau is {agreement.kendall_tau:z.2f}."


def curve_sentences(curves: dict[str, PositionCurve]) -> Iterator[str]:
    for curve in curves.values():
        positions = listed(str(point.position) for point in curve.points)
        accuracies = listed(percent(point.accuracy) for point in curve.points)
        yield f"With the moved entry at positions {positions}, accuracy is {accuracies}."
        first, *later = curve.points
        changes = [(point.position, point.change) for point in later if point.change]
        position, change = max(changes, key=lambda pair: abs(pair[1].delta))
        if change.delta:
            yield (
                f"The largest change from position {first.position} is {points(change.delta)} "
                f"points at position {position} ({interval_clause(change.interval)})."
            )

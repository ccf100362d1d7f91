"""Which factor matters most, and whether answers follow an option's position."""

from collections.abc import Iterator

from shotorder.report.wording import (
    Rank,
    Statement,
    counted,
    factor_name,
    interval_clause,
    level_name,
    listed,
    p_clause,
    percent,
    points,
    size_in_points,
)
from shotorder.stats.factor_effects import FactorEffect
from shotorder.stats.inference import ALPHA
from shotorder.stats.positions import Averaged, PositionBias, common_recalls

Effects = dict[str, FactorEffect]
_ADVICE = {
    "option_order": "don't trust a score from one option order",
    "swap": "don't trust a verdict that was asked one way round",
}
Biases = dict[str, PositionBias]
_POSITION_ADVICE = {
    "option_order": "average over the option orders before you trust a score",
    "swap": "ask both ways round before you trust a verdict",
}
_OVER = {"option_order": "the option orders", "swap": "both ways round"}


def is_clear(p: float | None, alpha: float = ALPHA) -> bool:
    return p is not None and p < alpha


def needed(p: float, alpha: float) -> str:
    """Say why a p under 0.05 isn't enough."""
    if not alpha <= p < ALPHA:
        return ""
    return f", where several tests together need {alpha:.2g}"


def factor_statements(effects: Effects, may_be_noise: bool) -> Iterator[Statement]:
    """About the factor that moves accuracy more than order does, and the one that flips more."""
    order = effects.get("order")
    sds = {
        name: factor_effect.accuracy_sd or 0
        for name, factor_effect in effects.items()
        if is_clear(factor_effect.p, factor_effect.alpha)
        or (name == "set" and factor_effect.gap and is_clear(factor_effect.gap.p))
    }
    largest = max(sds, key=sds.__getitem__, default="order")
    if sds.get(largest, 0) > sds.get("order", 0):
        yield _matters(largest, effects[largest])
    rivals = [
        (name, factor_effect)
        for name, factor_effect in effects.items()
        if name not in ("set", "order")
    ]
    for name, rival in rivals[:1]:
        is_real = is_beyond_noise(rival) if may_be_noise else rival.flip_rate > 0
        is_outdone = order and order.flip_rate >= rival.flip_rate
        if is_real and not (order and is_outdone and (is_beyond_noise(order) or not may_be_noise)):
            fact = (
                f"Between prompts that differ only in {factor_name(name)}, the prediction changed "
                f"{percent(rival.flip_rate)} of the time"
            )
            advice = _ADVICE.get(name, "give the exact prompt with any result")
            rank = Rank.PREDICTIONS_CHANGED
            yield Statement(rank, fact, advice, only_opens=True, size=rival.flip_rate)


def is_beyond_noise(effect: FactorEffect) -> bool:
    return is_clear(effect.noise_p, effect.alpha)


def _matters(factor: str, effect: FactorEffect) -> Statement:
    gap, sd, details = effect.gap, effect.accuracy_sd or 0, []
    advice = _ADVICE.get(factor, "settle that first, and give it with any result")
    if gap and is_clear(gap.p):
        size = (
            f"mean accuracy is {percent(gap.highest_accuracy)} with "
            f"{level_name(factor, gap.highest)} and {percent(gap.lowest_accuracy)} with "
            f"{level_name(factor, gap.lowest)}"
        )
    else:
        low, high = map(size_in_points, effect.accuracy_sd_interval or [])
        size = (
            f"with all else fixed, accuracy has a corrected standard deviation of "
            f"{size_in_points(sd)} points across those tried (95% interval {low} to {high})"
        )
    fact = f"The choice of {factor_name(factor)} matters here: {size}"
    if not is_clear(effect.p):  # Two sets clearly differ, but so do the orders within a set.
        fact, advice = f"In the orders tried, {size}", "don't trust a score from one set"
        details = ["Other orders could narrow that gap."]
    return Statement(Rank.MOVES_ACCURACY, fact, advice, details, size=sd)


def ranking_sentences(effects: Effects) -> Iterator[str]:
    if not effects:
        return
    moving = [
        name
        for name, factor_effect in effects.items()
        if is_clear(factor_effect.p, factor_effect.alpha)
    ]
    yield _ranking(effects, has_shares=len(effects) > 1 and bool(moving))
    if len(effects) > 1 and moving:
        yield f"Accuracy clearly varies with {listed(map(factor_name, moving))}."
    elif len(effects) > 1 and any(
        factor_effect.p is not None for factor_effect in effects.values()
    ):
        yield "No factor clearly changes accuracy."
    finer = [
        f"{factor_name(name)} ({p_clause(factor_effect.log_probability_p or 0)})"
        for name, factor_effect in effects.items()
        if is_clear(factor_effect.log_probability_p) and name not in moving
    ]
    if finer:
        yield (
            "The right answer's log-probability, which can show an effect with fewer items, "
            f"clearly varies with {listed(finer)}."
        )
    if pooled := [
        factor_name(name)
        for name, factor_effect in effects.items()
        if factor_effect.includes_zero_shot
    ]:
        yield (
            f"The figures for {listed(pooled)} take in the zero-shot prompts too; "
            "`zero_shot: false` leaves those out."
        )
    if "set" in effects and effects["set"].includes_order:
        yield "Sets were compared in one order each, so their spread includes that of order."


def _ranking(effects: Effects, has_shares: bool) -> str:
    entries: list[str] = []
    for name, factor_effect in effects.items():
        is_first, (low, high) = not entries, map(percent, factor_effect.flip_rate_interval)
        entry = f"{factor_name(name)}, {percent(factor_effect.flip_rate)} ({low} to {high})"
        if is_first:
            entry = (
                f"a change of {factor_name(name)} flips {percent(factor_effect.flip_rate)} of "
                f"predictions (95% interval {low} to {high})"
            )
        if floor := factor_effect.noise_floor:
            between = " between identical prompts" if is_first else ""
            entry += f", against {percent(floor.flip_rate)}{between}"
            if factor_effect.flip_rate and not is_beyond_noise(factor_effect):
                entry += ", so noise could explain it"
        if has_shares and factor_effect.share is not None and factor_effect.share_interval:
            spread = " of the spread in accuracy" if is_first else ""
            entry += ", with {:.0%}{} ({:.0%} to {:.0%})".format(
                factor_effect.share, spread, *factor_effect.share_interval
            )
        entries.append(entry)
    if len(entries) == 1:
        return f"With all else fixed, {entries[0]}."
    return f"Ranked by flip rate, {entries[0]}; then {'; '.join(entries[1:])}."


def position_statements(biases: Biases) -> Iterator[Statement]:
    for factor, bias in biases.items():
        if is_clear(bias.p, bias.alpha):
            # The lean is what moves accuracy between positions, so that is its size.
            size = bias.recall_sd or 0
            advice = _POSITION_ADVICE.get(
                factor, "ask in several orders before you trust an answer"
            )
            yield Statement(Rank.MOVES_ACCURACY, _lean(factor, bias), advice, (), True, size)


def position_sentences(biases: Biases, opening: str = "") -> Iterator[str]:
    """Yield the sentences on position, except what the report's `opening` has said."""
    for factor, bias in biases.items():
        if not opening.startswith(_lean(factor, bias)):
            yield f"{_lean(factor, bias)}."
        if bias.same_position:
            yield (
                f"Of the {counted(bias.items, 'item')} whose answers name an entry, "
                f"{percent(bias.same_position)} choose one position whatever stands there."
            )
        if bias.survival is not None and bias.survival_interval:
            low, high = map(percent, bias.survival_interval)
            yield (
                f"The winner survives the swap {percent(bias.survival)} of the time (95% interval "
                f"{low} to {high})."
            )
        elif bias.recall_sd:
            known = common_recalls(list(bias.positions.values()))
            yield (
                f"Depending on its position, the right entry is chosen {percent(min(known))} to "
                f"{percent(max(known))} of the time (RStd {size_in_points(bias.recall_sd)} points)."
            )
            if not bias.has_same_items:
                yield "The positions hold different items, so some of that is their difficulty."
        if bias.averaged:
            yield _remedy(factor, bias.averaged)


def _lean(factor: str, bias: PositionBias) -> str:
    is_swap = bias.survival is not None
    names = list(bias.positions)[: 2 if is_swap else None]
    name = max(names, key=lambda x: (bias.positions[x].lean.delta, -names.index(x)))
    among = "" if factor in _OVER else f" of the {factor_name(factor).removesuffix(' order')}"
    where, position = f"position {name}{among}", bias.positions[name]
    if is_swap:
        where = f"the answer {name}, whichever response it stands for"
        if bias.names_places:
            where = f"the {('first', 'second')[names.index(name)]} place"
    if not is_clear(bias.p, bias.alpha):
        what = "Verdicts don't clearly lean to either place"
        what = what if is_swap else f"Answers don't clearly lean to any position{among}"
        return f"{what} ({p_clause(bias.p)}{needed(bias.p, bias.alpha)})"
    return (
        f"{'Verdicts' if is_swap else 'Answers'} lean to {where}: it gets "
        f"{percent(position.share)} of them, against {percent(position.fair_share)} if position "
        f"didn't matter ({p_clause(bias.p)})"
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

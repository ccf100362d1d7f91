"""Which factor matters most."""

from collections.abc import Iterator

from shotorder.analysis.factor_effects import FactorEffect
from shotorder.analysis.intervals import ALPHA
from shotorder.report.names import factor_name, level_name, listed
from shotorder.report.numbers import p_clause, percent, size_in_points
from shotorder.report.statement import Rank, Statement

Effects = dict[str, FactorEffect]
_ADVICE = {
    "option_order": "don't trust a score from one option order",
    "swap": "don't trust a verdict that was asked one way round",
}


def is_clear(p: float | None) -> bool:
    return p is not None and p < ALPHA


def factor_statements(effects: Effects) -> Iterator[Statement]:
    """About the factor that moves accuracy more than order does, and the one that flips more."""
    order = effects.get("order")
    sds = {
        name: each.accuracy_sd or 0
        for name, each in effects.items()
        if is_clear(each.p) or (name == "set" and each.gap and is_clear(each.gap.p))
    }
    largest = max(sds, key=sds.__getitem__, default="order")
    if sds.get(largest, 0) > sds.get("order", 0):
        yield _matters(largest, effects[largest])
    rivals = [(name, each) for name, each in effects.items() if name not in ("set", "order")]
    for name, each in rivals[:1]:
        if _is_beyond_noise(each) and not (order and order.flip_rate >= each.flip_rate):
            fact = (
                f"Between prompts that differ only in {factor_name(name)}, the prediction changed "
                f"{percent(each.flip_rate)} of the time"
            )
            advice = _ADVICE.get(name, "give the exact prompt with any result")
            rank = Rank.PREDICTIONS_CHANGED
            yield Statement(rank, fact, advice, only_opens=True, size=each.flip_rate)


def _is_beyond_noise(effect: FactorEffect) -> bool:
    if floor := effect.noise_floor:
        return effect.flip_rate > floor.flip_rate and (not floor.flip_rate or is_clear(floor.p))
    return effect.flip_rate > 0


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
            f"with all else fixed, accuracy has a standard deviation of {size_in_points(sd)} "
            f"points across those tried (95% interval {low} to {high})"
        )
    fact = f"The choice of {factor_name(factor)} matters here: {size}"
    if not is_clear(effect.p):  # Two sets clearly differ, but so do the orders within a set.
        fact, advice = f"In the orders tried, {size}", "don't trust a score from one set"
        details = ["Other orders could narrow that gap."]
    return Statement(Rank.MOVES_ACCURACY, fact, advice, details, size=sd)


def ranking_sentences(effects: Effects) -> Iterator[str]:
    if not effects:
        return
    moving = [name for name, each in effects.items() if is_clear(each.p)]
    yield _ranking(effects, has_shares=len(effects) > 1 and bool(moving))
    if len(effects) > 1 and moving:
        yield f"Accuracy clearly varies with {listed(map(factor_name, moving))}."
    elif len(effects) > 1 and any(each.p is not None for each in effects.values()):
        yield "No factor's overall test shows a spread in accuracy to share out."
    finer = [
        f"{factor_name(name)} ({p_clause(each.log_probability_p or 0)})"
        for name, each in effects.items()
        if is_clear(each.log_probability_p) and name not in moving
    ]
    if finer:
        yield (
            "The right answer's log-probability, which can show an effect with fewer items, "
            f"clearly varies with {listed(finer)}."
        )
    if pooled := [factor_name(name) for name, each in effects.items() if each.includes_zero_shot]:
        yield (
            f"The figures for {listed(pooled)} take in the zero-shot prompts too; "
            "`zero_shot: false` leaves those out."
        )
    if "set" in effects and effects["set"].includes_order:
        yield "Sets were compared in one order each, so their spread includes that of order."


def _ranking(effects: Effects, has_shares: bool) -> str:
    entries: list[str] = []
    for name, each in effects.items():
        is_first, (low, high) = not entries, map(percent, each.flip_rate_interval)
        entry = f"{factor_name(name)}, {percent(each.flip_rate)} ({low} to {high})"
        if is_first:
            entry = (
                f"a change of {factor_name(name)} flips {percent(each.flip_rate)} of predictions "
                f"(95% interval {low} to {high})"
            )
        if floor := each.noise_floor:
            between = " between identical prompts" if is_first else ""
            entry += f", against {percent(floor.flip_rate)}{between}"
        if has_shares and each.share is not None and each.share_interval:
            spread = " of the spread in accuracy" if is_first else ""
            entry += ", with {:.0%}{} ({:.0%} to {:.0%})".format(
                each.share, spread, *each.share_interval
            )
        entries.append(entry)
    if len(entries) == 1:
        return f"With all else fixed, {entries[0]}."
    return f"Ranked by flip rate, {entries[0]}; then {'; '.join(entries[1:])}."

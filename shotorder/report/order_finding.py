"""What order did to the predictions, which is a fact, and to accuracy, which takes a test."""

from collections.abc import Iterator

import numpy as np

from shotorder.analysis.analyse import Analysis
from shotorder.analysis.effects import Contrast, OrderTest, SetSpread
from shotorder.analysis.factors import main_rows
from shotorder.analysis.intervals import ALPHA
from shotorder.report.cautions import may_flip_by_itself
from shotorder.report.numbers import counted, p_clause, p_value, size_in_points
from shotorder.report.statement import Rank, Statement
from shotorder.store.formats import Manifest
from shotorder.store.results import Results


def order_statements(
    results: Results, manifest: Manifest, analysis: Analysis
) -> Iterator[Statement]:
    effect = analysis.order_effect
    if not effect:
        yield from _with_one_order(results)
        return
    if not effect.flipping_items:
        is_whole = not (analysis.left_out.conditions or analysis.left_out.items)
        subject = _order(results) if is_whole else f"In what remains, {_order(results).lower()}"
        fact = f"{subject} changed no prediction on {counted(analysis.items, 'item')}"
        details = [] if _is_confirmed(analysis) else [_not_ruled_out(analysis)]
        yield Statement(Rank.PREDICTIONS_UNCHANGED, fact, "any order tried will do here", details)
        return
    changed, advice = _changed(results, manifest, analysis, effect)
    if effect.p < ALPHA:
        fact = f"{_order(results)} matters here: {_spread(analysis)}"
        details = [*_established(analysis, effect), f"{changed}."]
        advice, size = "don't trust a score from one order", analysis.factor_effects["order"]
        yield Statement(Rank.MOVES_ACCURACY, fact, advice, details, size=size.accuracy_sd or 0)
    else:
        details = list(_not_established(analysis, effect))
        yield Statement(Rank.PREDICTIONS_CHANGED, changed, advice, details)


def _order(results: Results) -> str:
    has_other = {"option_order", "swap"} & set(results.plan.factors)
    return "Example order" if has_other else "Order"


def _with_one_order(results: Results) -> Iterator[Statement]:
    if changed := np.count_nonzero(np.ptp(results.predictions[main_rows(results)], axis=0)):
        items = counted(len(results.items), "item")
        fact = f"The prediction changed between prompts on {changed:,} of {items}"
        yield Statement(Rank.PREDICTIONS_CHANGED, fact, "give the exact prompt with any result")
    fact = "No set of examples was compared in two orders"
    yield Statement(Rank.NOT_STUDIED, fact, "draw no conclusion about order")


def _changed(
    results: Results, manifest: Manifest, analysis: Analysis, effect: OrderTest
) -> tuple[str, str]:
    """The fact and its advice. Order is the only cause where the model has no noise of its own."""
    share = f"{effect.flipping_items:,} of {counted(analysis.items, 'item')}"
    between = f"The prediction changed between orders on {share}"
    advice = "fix one order and give it with any result"
    if analysis.repeats and analysis.repeats.identical_prompts:
        return f"{between}, and identical prompts disagree too", "don't rely on a single answer"
    if may_flip_by_itself(results, manifest) or not (results.has_scores or analysis.repeats):
        return between, advice
    return f"{_order(results)} alone changed the prediction on {share}", advice


def _is_beyond_chance(spread: SetSpread) -> bool:
    # Both are ratios of counts, so a gap this small is rounding.
    return spread.range > spread.chance_range + 1e-9


def _clearest_set(analysis: Analysis) -> tuple[str, SetSpread]:
    def strength(name: str) -> tuple[bool, bool, float]:
        spread = analysis.sets[name]
        return spread.p_holm < ALPHA, _is_beyond_chance(spread), spread.range

    name = max(analysis.sets, key=strength)
    return name, analysis.sets[name]


def _spread(analysis: Analysis) -> str:
    name, spread = _clearest_set(analysis)
    low, high = (analysis.conditions[end].correct for end in (spread.lowest, spread.highest))
    sets = analysis.sets.values()
    where = f"set {name}"
    if len(sets) > 1 and spread.range and spread.range == max(each.range for each in sets):
        where += f", the widest of {len(sets):,}"
    correct = f"{low:,} to {high:,} correct" if low < high else f"{low:,} correct"
    always = "" if low < high else " in every order"
    return f"the same examples gave {correct} of {analysis.items:,}{always} ({where})"


def _overall_p(effect: OrderTest) -> str:
    is_floor = effect.p == 1 / (effect.draws + 1)
    return f"p ≤ {p_value(effect.p)}" if is_floor else p_clause(effect.p)


def _order_contrasts(analysis: Analysis) -> list[Contrast]:
    return [each for each in analysis.contrasts if each.factor == "order"]


def _established(analysis: Analysis, effect: OrderTest) -> Iterator[str]:
    """The overall test, and the narrower ones that a reader of the tables would miss it in."""
    _, spread = _clearest_set(analysis)
    yield f"Over all the orders, chance is an unlikely explanation ({_overall_p(effect)})."
    weaker = []
    if spread.p_holm >= ALPHA:
        weaker.append("any one set")
    if not _is_beyond_chance(spread):
        weaker.append("that range")
    if all(each.p_holm >= ALPHA for each in _order_contrasts(analysis)):
        weaker.append("any one contrast after Holm's adjustment")
    if weaker:
        yield f"That is stronger evidence than {' or '.join(weaker)} gives alone."


def _is_confirmed(analysis: Analysis) -> bool:
    contrasts = [use.contrast for use in analysis.confirmations if use.contrast]
    return any(each.factor == "order" and each.p < ALPHA for each in contrasts)


def _sign_of_effect(analysis: Analysis) -> str | None:
    """The strongest of the narrower tests, if it finds what the overall test didn't."""
    name, spread = _clearest_set(analysis)
    if spread.p_holm < ALPHA:
        return f"set {name} alone shows an effect (Holm {p_clause(spread.p_holm)})"
    contrasts = _order_contrasts(analysis)
    best = min(contrasts, key=lambda each: each.p, default=None)
    if best and best.p * len(contrasts) < ALPHA:
        return f"{best.b} alone differs from {best.a} ({p_clause(best.p)})"
    if _is_beyond_chance(spread):
        return "that range is wider than chance usually gives one set"
    return None


def _not_established(analysis: Analysis, effect: OrderTest) -> Iterator[str]:
    spread, p = _spread(analysis), _overall_p(effect)
    if _is_confirmed(analysis):
        yield (
            f"On these items {spread}; the test over all orders ({p}) is weaker evidence than the "
            "confirmation."
        )
    elif sign := _sign_of_effect(analysis):
        yield (
            f"The evidence on accuracy is mixed: {spread}, and {sign}, but the test over all "
            f"orders falls short ({p}). More items could settle it."
        )
    else:
        chance = ", which chance could explain" if _clearest_set(analysis)[1].range else ""
        yield f"Whether order changes accuracy is uncertain: {spread}{chance} ({p})."
        yield _not_ruled_out(analysis)


def _not_ruled_out(analysis: Analysis) -> str:
    ends = [abs(end) for each in _order_contrasts(analysis) for end in each.exact_interval]
    possible = max(ends + [each.range_limit for each in analysis.sets.values()])
    return (
        f"With this many items, a difference of {size_in_points(possible)} points between two "
        "orders can't be ruled out."
    )

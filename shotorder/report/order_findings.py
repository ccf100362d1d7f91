"""What order did to predictions and accuracy, and where the differences come from."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shotorder.report.cautions import may_flip_by_itself
from shotorder.report.factor_findings import is_beyond_noise, is_clear, needed
from shotorder.report.wording import (
    Rank,
    Statement,
    counted,
    factor_name,
    level_name,
    level_names,
    p_clause,
    p_value,
    percent,
    size_in_points,
)
from shotorder.stats.analyse import Analysis
from shotorder.stats.effects import Contrast, OrderTest, SetSpread
from shotorder.stats.factors import main_levels, main_rows
from shotorder.stats.inference import ALPHA
from shotorder.stats.noise import may_be_noise
from shotorder.store.formats import Manifest, Plan
from shotorder.store.results import Results

ENOUGH_SETS = 5
# With more examples, all their orders are too many to advise.
_MOST_SHOTS_FOR_ALL = 5


def order_statements(
    results: Results, manifest: Manifest, analysis: Analysis
) -> Iterator[Statement]:
    effect, factor = analysis.order_effect, analysis.factor_effects.get("order")
    if not factor:
        if not analysis.factor_effects.keys() & results.plan.study.varied_lists.keys():
            yield from _with_one_order(results, analysis)
        return
    if not factor.flipping_items:
        is_whole = not (analysis.left_out.conditions or analysis.left_out.items)
        subject = _order(results) if is_whole else f"In what remains, {_order(results).lower()}"
        fact = f"{subject} changed no prediction on {counted(analysis.items, 'item')}"
        details = [] if _is_confirmed(analysis) or not effect else [_not_ruled_out(analysis)]
        yield Statement(Rank.PREDICTIONS_UNCHANGED, fact, "any order tried will do here", details)
        return
    changed = _changed(results, manifest, analysis)
    if not effect:
        yield changed
    elif effect.p < factor.alpha:
        fact = f"{_order(results)} matters here: {_spread(results, analysis)}"
        details = [*_established(analysis, effect), f"{changed.fact}."]
        advice = _advice_on_accuracy(results, analysis)
        yield Statement(Rank.MOVES_ACCURACY, fact, advice, details, size=factor.accuracy_sd or 0)
    else:
        yield replace(changed, details=list(_not_established(results, analysis, effect)))


def _advice_on_accuracy(results: Results, analysis: Analysis) -> str:
    best = results.plan.conditions[results.rows[_clearest_set(analysis)[1].highest]].levels["order"]
    if results.plan.study.examples.are_retrieved and best in ("forward", "reverse"):
        return f"put the most similar example {'first' if best == 'forward' else 'last'}"
    return "don't trust a score from one order"


def _order(results: Results) -> str:
    has_other = {"option_order", "swap", *results.plan.study.varied_lists} & set(
        results.plan.factors
    )
    return "Example order" if has_other else "Order"


def _with_one_order(results: Results, analysis: Analysis) -> Iterator[Statement]:
    changed = np.count_nonzero(np.ptp(results.predictions[main_rows(results)], axis=0))
    # With noise, only a factor's own test can say that the prompt changed anything.
    if changed and not may_be_noise(results):
        items = counted(len(results.items), "item")
        fact = f"The prediction changed between prompts on {changed:,} of {items}"
        yield Statement(Rank.PREDICTIONS_CHANGED, fact, "give the exact prompt with any result")
    if results.plan.study.has_examples:
        fact = "No set of examples was compared in two orders"
        yield Statement(Rank.NOT_STUDIED, fact, "draw no conclusion about their order")
    elif analysis.factor_effects:
        if not changed or may_be_noise(results):
            fact = "The study varies no examples"
            yield Statement(Rank.NOT_STUDIED, fact, "go by the flip rates below", only_opens=True)
    else:
        yield Statement(
            Rank.NOT_STUDIED, "The study has no examples", "name a list under vary.order"
        )


def _changed(results: Results, manifest: Manifest, analysis: Analysis) -> Statement:
    """Order is the only cause of a flip where the model has no noise of its own."""
    factor = analysis.factor_effects["order"]
    share = f"{factor.flipping_items:,} of {counted(analysis.items, 'item')}"
    between = f"The prediction changed between orders on {share}"
    advice = "fix one order and give it with any result"
    if results.plan.study.examples.are_retrieved:
        advice = "order the retrieved examples by one rule, and give it with any result"
    if may_flip_by_itself(results, manifest):
        return Statement(Rank.PREDICTIONS_CHANGED, between, advice)
    if not may_be_noise(results):
        fact = f"{_order(results)} alone changed the prediction on {share}"
        return Statement(Rank.PREDICTIONS_CHANGED, fact, advice)
    if factor.noise_p is None:
        fact = f"{between}, which may be the model's own noise"
        return Statement(Rank.WITHIN_NOISE, fact, "measure that before you blame the order")
    if is_beyond_noise(factor):
        fact = (
            f"{between}, which is more than the model's noise explains ({p_clause(factor.noise_p)})"
        )
        return Statement(Rank.PREDICTIONS_CHANGED, fact, advice)
    fact = (
        f"{between}, which can't be told from the model's own noise "
        f"({p_clause(factor.noise_p)}{needed(factor.noise_p, factor.alpha)})"
    )
    return Statement(Rank.WITHIN_NOISE, fact, "it takes more items to blame or to clear the order")


def _is_beyond_chance(spread: SetSpread) -> bool:
    # Both are ratios of counts, so a gap this small is rounding.
    return spread.range > spread.chance_range + 1e-9


def _clearest_set(analysis: Analysis) -> tuple[str, SetSpread]:
    def strength(name: str) -> tuple[bool, bool, float]:
        spread = analysis.sets[name]
        return spread.p_holm < ALPHA, _is_beyond_chance(spread), spread.range

    name = max(analysis.sets, key=strength)
    return name, analysis.sets[name]


def _spread(results: Results, analysis: Analysis) -> str:
    name, spread = _clearest_set(analysis)
    worst, best = (analysis.conditions[end] for end in (spread.lowest, spread.highest))
    low, high = worst.correct, best.correct
    sets = analysis.sets.values()
    where = f"set {name}"
    if (
        len(sets) > 1
        and spread.range
        and spread.range == max(example_set.range for example_set in sets)
    ):
        where += f", the widest of {len(sets):,}"
    if results.plan.partial_credit:
        scores = f"{percent(worst.accuracy)} to {percent(best.accuracy)}"
        return f"the same examples scored {scores} ({where})"
    correct = f"{low:,} to {high:,} correct" if low < high else f"{low:,} correct"
    always = "" if low < high else " in every order"
    return f"the same examples gave {correct} of {analysis.labelled:,}{always} ({where})"


def _overall_p(effect: OrderTest) -> str:
    is_floor = effect.p == 1 / (effect.draws + 1)
    return f"p ≤ {p_value(effect.p)}" if is_floor else p_clause(effect.p)


def _order_contrasts(analysis: Analysis) -> list[Contrast]:
    return [contrast for contrast in analysis.contrasts if contrast.factor == "order"]


def _established(analysis: Analysis, effect: OrderTest) -> Iterator[str]:
    """The overall test, and the narrower ones that a reader of the tables would miss it in."""
    _, spread = _clearest_set(analysis)
    yield f"Over all the orders, chance is an unlikely explanation ({_overall_p(effect)})."
    weaker = []
    if spread.p_holm >= ALPHA:
        weaker.append("any one set")
    if not _is_beyond_chance(spread):
        weaker.append("that range")
    if all(contrast.p_holm >= ALPHA for contrast in _order_contrasts(analysis)):
        weaker.append("any one contrast after Holm's adjustment")
    if weaker:
        yield f"That is stronger evidence than {' or '.join(weaker)} gives alone."


def _is_confirmed(analysis: Analysis) -> bool:
    contrasts = [use.contrast for use in analysis.confirmations if use.contrast]
    return any(contrast.factor == "order" and contrast.p < ALPHA for contrast in contrasts)


def _sign_of_effect(analysis: Analysis) -> str | None:
    """The strongest of the narrower tests, if it finds what the overall test didn't."""
    name, spread = _clearest_set(analysis)
    if spread.p_holm < ALPHA:
        return f"set {name} alone shows an effect (Holm {p_clause(spread.p_holm)})"
    contrasts = _order_contrasts(analysis)
    best = min(contrasts, key=lambda contrast: contrast.p, default=None)
    if best and best.p * len(contrasts) < ALPHA:
        return f"{best.b} alone differs from {best.a} ({p_clause(best.p)})"
    if _is_beyond_chance(spread):
        return "that range is wider than chance usually gives one set"
    return None


def _not_established(results: Results, analysis: Analysis, effect: OrderTest) -> Iterator[str]:
    spread = _spread(results, analysis)
    p = _overall_p(effect) + needed(effect.p, analysis.factor_effects["order"].alpha)
    if _is_confirmed(analysis):
        yield (
            f"On these items {spread}; the test over all orders ({p}) is weaker evidence than the "
            "confirmation."
        )
    elif may_be_noise(results):
        # The narrower tests would each be one more chance to blame noise on order.
        yield f"Whether order changes accuracy is uncertain: {spread} ({p})."
        yield _not_ruled_out(analysis)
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
    ends = [abs(end) for contrast in _order_contrasts(analysis) for end in contrast.exact_interval]
    possible = max(ends + [set_spread.range_limit for set_spread in analysis.sets.values()])
    return (
        f"With this many items, a difference of {size_in_points(possible)} points between two "
        "orders can't be ruled out."
    )


def source_sentences(results: Results, analysis: Analysis) -> list[str]:
    return [*_variance(analysis), *_slots(results.plan, analysis), *_factors(results, analysis)]


def _variance(analysis: Analysis) -> Iterator[str]:
    strata = analysis.variance
    if not strata:
        return
    widest = max(strata, key=lambda stratum: stratum.sd_across_orders or 0)
    where = ", ".join(level_names(widest.levels))
    lead = f"Where orders differ most ({where}), accuracy" if len(strata) > 1 else "Accuracy"
    if widest.sd_across_sets is None:
        yield "With one set, the choice of examples can't be compared with their order."
    elif widest.sd_across_orders is None:
        yield "With one order for each set, the effects of set and order can't be separated."
    else:
        hedge = f"; {widest.sets} sets are too few to tell which matters more"
        yield (
            f"{lead} has a standard deviation of {size_in_points(widest.sd_across_orders)} points "
            f"across orders and {size_in_points(widest.sd_across_sets)} across sets, order included"
            f"{hedge if widest.sets < ENOUGH_SETS else ''}."
        )


def _slots(plan: Plan, analysis: Analysis) -> Iterator[str]:
    located = analysis.slots.slots_located
    varied = {name: _varied(by_choice) for name, by_choice in analysis.slots.slot_pull.items()}
    usable = [name for name in located if located[name] == "yes" and varied[name]]
    if not usable:
        if located:
            yield _why_no_slot(plan, analysis)
        return
    verdicts = []
    for name in usable:
        choice, pulls = max(varied[name].items(), key=lambda pair: max(pair[1]) - min(pair[1]))
        # With one item there are no intervals. Otherwise every slot of this choice has one.
        ends = [interval for interval in analysis.slots.slot_intervals[name][choice] if interval]
        most, least = pulls.index(max(pulls)), pulls.index(min(pulls))
        if ends and ends[most][0] > ends[least][1]:
            leaders = [n + 1 for n, (_, high) in enumerate(ends) if high >= ends[most][0]]
            verdicts.append((name, leaders, least + 1, len(pulls)))
    if not verdicts:
        yield "No slot clearly draws the answers toward its example's label more than another."
    elif len(usable) == 1:
        name, leaders, least, slots = verdicts[0]
        yield (
            f"In set {name}, an example's label draws the answers most from slot "
            f"{' or '.join(map(str, leaders))} of {slots} and least from slot {least}. That may be "
            "particular to these examples."
        )
    else:
        first = sum(leaders == [1] for _, leaders, _, _ in verdicts)
        last = sum(leaders == [slots] for _, leaders, _, slots in verdicts)
        middle = sum(not {1, slots} & set(leaders) for _, leaders, _, slots in verdicts)
        yield (
            f"Of {len(usable)} sets whose orders separate the slots, the last clearly draws the "
            f"answers most in {last} (recency), the first in {first} (primacy), and a middle one "
            f"in {middle}."
        )


def _why_no_slot(plan: Plan, analysis: Analysis) -> str:
    """With the designs that would help, less those that the study has or can't take."""
    located, groups = analysis.slots.slots_located, plan.groups()
    mixed = [groups[name] for name in located if len(set(groups[name][0].labels or [])) > 1]
    if not mixed:
        return "Each set's examples have one label, so no order can locate a slot."
    shots = max(group[0].shots for group in mixed)
    if all(len(group) == 2 for group in mixed):
        lead = "Two orders don't locate the slot that matters"
        designs = ["swap-middle", "move-last"] if shots >= 4 else ["move-last", "all"]
    else:
        lead = "These orders don't fully separate the slots"
        designs = ["all"] if shots <= _MOST_SHOTS_FOR_ALL else []
    untried = [f"`{design}`" for design in designs if design not in plan.study.orders]
    return f"{lead}; adding {' or '.join(untried) or 'more sampled orders'} would help."


def _varied(by_choice: dict[str, list[float | None]]) -> dict[str, list[float]]:
    """The choices that have a pull in every slot."""
    known = {
        choice: [pull for pull in pulls if pull is not None] for choice, pulls in by_choice.items()
    }
    return {choice: pulls for choice, pulls in known.items() if pulls == by_choice[choice]}


def _factors(results: Results, analysis: Analysis) -> Iterator[str]:
    for factor, means in analysis.factors.items():
        main = main_levels(results, factor)
        levels = [level_mean for level_mean in means if level_mean.level in main]
        if len(levels) > 1:
            values = [level.accuracy for level in levels]
            first = level_name(factor, levels[0].level)
            adjusted = [level.paired_p_holm for level in levels if level.paired_p_holm is not None]
            single = sum(
                contrast.factor == factor and contrast.p_holm < ALPHA
                for contrast in analysis.contrasts
            )
            if min(values) == max(values):
                continue
            if min(adjusted, default=1) < ALPHA:
                verdict = f"at least one other clearly differs from {first}"
            else:
                verdict = f"no other mean clearly differs from that of {first}"
                verdict += " after Holm's adjustment" if len(means) > 2 else ""
                if (effect := analysis.factor_effects.get(factor)) and is_clear(effect.p):
                    verdict += ", though it matters with all else fixed"
                elif single:
                    verdict += f", though a difference is clear in {counted(single, 'contrast')}"
            yield (
                f"By {factor_name(factor)}, mean accuracy runs from {percent(min(values))} to "
                f"{percent(max(values))}; {verdict}."
            )

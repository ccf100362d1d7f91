"""The finding in plain sentences, which claim no more than the figures support."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shotorder.analysis.analyse import Analysis
from shotorder.analysis.effects import Contrast
from shotorder.analysis.factors import main_levels
from shotorder.analysis.intervals import ALPHA
from shotorder.analysis.transfer import Transfer
from shotorder.report.names import REMEDIES, factor_name, level_name, level_names
from shotorder.report.numbers import p_value, percent, point_range, points, size_in_points
from shotorder.store.formats import Confirmation, Manifest, Plan
from shotorder.store.results import Results

ENOUGH_SETS = 5


@dataclass(frozen=True)
class StudyFindings:
    """Sentences, by the question that they answer. The first of each open the report."""

    real: list[str]
    source: list[str]
    remedies: list[str]
    choice: list[str]
    transfer: list[str]


def findings(
    results: Results, manifest: Manifest, analysis: Analysis, transfers: Sequence[Transfer] = ()
) -> StudyFindings:
    plan, cautions = results.plan, list(_noise(manifest))
    if not results.has_scores:
        cautions += _written(analysis)
    carried = list(map(_transfer, transfers))
    if plan.confirmation and analysis.contrasts:
        confirmed = _confirmation(plan.confirmation, analysis.contrasts[0])
        return StudyFindings([confirmed, *cautions], [], [], [], carried)
    return StudyFindings(
        real=[*_order_effect(analysis), *_collapse(analysis), *cautions],
        source=[*_variance(analysis), *_slots(analysis), *_factors(results, analysis)],
        remedies=list(_remedies(analysis)),
        choice=list(_choice(plan, analysis)),
        transfer=carried,
    )


def _order_effect(analysis: Analysis) -> Iterator[str]:
    effect, sets, n = analysis.order_effect, analysis.sets, analysis.items
    if not effect:
        yield "Each set was shown in one order only, so this study says nothing about order."
        return
    name, widest = max(sets.items(), key=lambda pair: pair[1].range)
    low, high = (analysis.conditions[end].correct for end in (widest.lowest, widest.highest))
    among = f", the widest of {len(sets)}" if len(sets) > 1 else ""
    spread = f"the same examples gave {low:,} to {high:,} correct of {n:,} (set {name}{among})"
    is_floor = effect.p == 1 / (effect.draws + 1)
    p = f"p {'≤' if is_floor else '='} {p_value(effect.p)}"
    if effect.p < ALPHA:
        yield f"Order matters here: {spread}, and chance is an unlikely explanation ({p})."
    else:
        ends = [abs(end) for x in analysis.contrasts if x.factor == "order" for end in x.interval]
        possible = max(ends + [each.range_limit for each in sets.values()])
        yield (
            f"No effect of order on accuracy was established: {spread}, which chance could "
            f"explain ({p}). With this many items, even a difference of "
            f"{size_in_points(possible)} points between two orders can't be ruled out."
        )
    yield f"Order alone changed the prediction on {effect.flipping_items:,} of {n:,} items."


def _collapse(analysis: Analysis) -> Iterator[str]:
    names = [name for name, each in analysis.conditions.items() if each.collapsed]
    if names:
        listed = f" ({', '.join(names)})" if len(names) <= 4 else ""
        yield (
            f"In {len(names):,} of {len(analysis.conditions):,} conditions{listed} the model "
            "predicts nearly one class, so accuracy there says little about skill."
        )


def _written(analysis: Analysis) -> Iterator[str]:
    repeats, left_out = analysis.repeats, analysis.left_out
    if not repeats:
        yield "Without `generation.repeats`, a flip can't be told apart from the model's own noise."
    elif repeats.identical_prompts is not None and repeats.orders is not None:
        yield (
            f"Identical prompts disagree on {percent(repeats.identical_prompts)} of answers, "
            f"and two orders on {percent(repeats.orders)}. Other figures use the first repeat."
        )
    if repaired := analysis.repaired:
        yield f"Answers given only after a repair prompt, which can sway them: {repaired:,}."
    if names := left_out.conditions:
        listed = ", ".join([*names[:6], "..."] if len(names) > 6 else names)
        yield f"Left out, because over 10% of their answers failed: {listed}."
    if left_out.items:
        yield f"{len(left_out.items):,} items with a failed answer are left out everywhere."


def _noise(manifest: Manifest) -> Iterator[str]:
    if noise := manifest.noise:
        yield (
            f"Scores are in {noise.dtype}, which by itself changed {noise.changed_predictions} of "
            f"{noise.records} sampled predictions. Effects of that size may be rounding."
        )


def _variance(analysis: Analysis) -> Iterator[str]:
    strata = analysis.variance
    if not strata:
        return
    each = max(strata, key=lambda stratum: stratum.sd_across_orders or 0)
    where = ", ".join(level_names(each.levels))
    lead = f"Where order matters most ({where}), accuracy" if len(strata) > 1 else "Accuracy"
    if each.sd_across_sets is None:
        yield "With one set, the choice of examples can't be compared with their order."
    elif each.sd_across_orders is None:
        yield "With one order for each set, the effects of set and order can't be separated."
    else:
        hedge = f"; {each.sets} sets are too few to tell which matters more"
        yield (
            f"{lead} has a standard deviation of {size_in_points(each.sd_across_orders)} points "
            f"across orders and {size_in_points(each.sd_across_sets)} across sets"
            f"{hedge if each.sets < ENOUGH_SETS else ''}."
        )


def _slots(analysis: Analysis) -> Iterator[str]:
    located = analysis.slots.slots_located
    varied = {name: _varied(by_choice) for name, by_choice in analysis.slots.slot_pull.items()}
    usable = [name for name in located if located[name] == "yes" and varied[name]]
    if not usable:
        if "partly" in located.values():
            yield "These orders separate the slots only in part; `latin` or `all` separates them."
        elif located and all(each.orders == 2 for each in analysis.sets.values()):
            yield (
                "Two orders, such as forward against reverse, don't locate the slot that matters; "
                "adding `swap-middle` or `move-last` would, and `latin` separates every slot."
            )
        elif located:
            yield "These orders hardly move the examples' labels, so they don't locate a slot."
        return
    verdicts = []
    for name in usable:
        choice, pulls = max(varied[name].items(), key=lambda pair: max(pair[1]) - min(pair[1]))
        # With one item there are no intervals. Otherwise every slot of this choice has one.
        ends = [each for each in analysis.slots.slot_intervals[name][choice] if each]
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


def _varied(by_choice: dict[str, list[float | None]]) -> dict[str, list[float]]:
    """The choices that have a pull in every slot."""
    known = {choice: [x for x in pulls if x is not None] for choice, pulls in by_choice.items()}
    return {choice: pulls for choice, pulls in known.items() if pulls == by_choice[choice]}


def _factors(results: Results, analysis: Analysis) -> Iterator[str]:
    for factor, means in analysis.factors.items():
        main = main_levels(results, factor)
        levels = [each for each in means if each.level in main]
        if len(levels) > 1:
            values = [each.accuracy for each in levels]
            is_clear = any(each.p_holm is not None and each.p_holm < ALPHA for each in levels)
            yield (
                f"By {factor_name(factor)}, mean accuracy runs from {percent(min(values))} to "
                f"{percent(max(values))}; {'at least one' if is_clear else 'no'} other clearly "
                f"differs from {level_name(factor, levels[0].level)}."
            )


def _verb(interval: list[float], above: str, below: str, unclear: str) -> str:
    """By which side of zero the whole interval lies on."""
    if interval[0] > 0:
        return above
    return below if interval[1] < 0 else unclear


def _remedies(analysis: Analysis) -> Iterator[str]:
    for method, each in analysis.remedies.items():
        if each.interval is None:  # The raw result, which the others are compared with.
            continue
        if each.collapse:
            share = f"{each.collapsed_conditions:,} of {each.conditions:,} conditions"
            if method == "ensemble":
                by_set = [found.collapsed for found in analysis.ensemble.values()]
                share = f"{sum(by_set):,} of {len(by_set):,} sets"
            yield (
                f"{REMEDIES[method]} ends in a collapse: in {share} it predicts nearly one class, "
                "so a narrow spread there is not stability."
            )
        else:
            raw = analysis.remedies["raw"]
            verb = _verb(each.interval, "raises", "lowers", "doesn't clearly change")
            yield (
                f"{REMEDIES[method]} {verb} mean accuracy: {percent(each.mean)} against "
                f"{percent(raw.mean)} (95% interval {point_range(each.interval)} points)."
            )


def _choice(plan: Plan, analysis: Analysis) -> Iterator[str]:
    best = analysis.selection.overall if analysis.selection else None
    if best and best.cross_validated is not None:
        advice = ""
        if plan.reserved and not analysis.confirmations:
            advice = f" `shotorder confirm` tests it on the {len(plan.reserved):,} reserved items."
        yield (
            f"The best of {best.candidates:,} conditions is {best.best}, at "
            f"{percent(best.accuracy)}. Picking a winner can flatter it: chosen and scored on "
            f"different items, the best gets {percent(best.cross_validated)}.{advice}"
        )
    for use in analysis.confirmations:
        if use.confirmation and use.contrast:
            yield _confirmation(use.confirmation, use.contrast)
        else:
            yield f"The reserved items were used in {use.folder}, which is unfinished or not here."


def _confirmation(use: Confirmation, contrast: Contrast) -> str:
    lead, delta = "On the held-out items", contrast.delta or 0
    if use.earlier_uses:
        lead = f"On reserved items that are no longer held out (use {use.earlier_uses + 1})"
    verdict = "that could be chance"
    if contrast.p < ALPHA:
        verdict = "the choice did " + ("better" if delta > 0 else "worse")
    return (
        f"{lead}, {use.choice} differs from {use.baseline} by {points(delta)} points "
        f"(95% interval {point_range(contrast.interval)}, p = {p_value(contrast.p)}): {verdict}."
    )


def _transfer(pair: Transfer) -> str:
    verb = _verb(pair.gain_interval, "carry over", "do harm", "aren't shown to carry over")
    return (
        f"Good orders from {pair.source} {verb} in {pair.target}: on the other half of "
        f"the items they gain {points(pair.gain)} points over the average order (95% interval "
        f"{point_range(pair.gain_interval)})."
    )

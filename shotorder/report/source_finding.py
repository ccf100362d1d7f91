"""Where the differences come from: sets or orders, slots, and the other factors."""

from collections.abc import Iterator

from shotorder.analysis.analyse import Analysis
from shotorder.analysis.factors import main_levels
from shotorder.analysis.intervals import ALPHA
from shotorder.report.factor_finding import is_clear
from shotorder.report.names import factor_name, level_name, level_names
from shotorder.report.numbers import counted, percent, size_in_points
from shotorder.store.formats import Plan
from shotorder.store.results import Results

ENOUGH_SETS = 5
# With more examples, all their orders are too many to advise.
_MOST_SHOTS_FOR_ALL = 5


def source_sentences(results: Results, analysis: Analysis) -> list[str]:
    return [*_variance(analysis), *_slots(results.plan, analysis), *_factors(results, analysis)]


def _variance(analysis: Analysis) -> Iterator[str]:
    strata = analysis.variance
    if not strata:
        return
    each = max(strata, key=lambda stratum: stratum.sd_across_orders or 0)
    where = ", ".join(level_names(each.levels))
    lead = f"Where orders differ most ({where}), accuracy" if len(strata) > 1 else "Accuracy"
    if each.sd_across_sets is None:
        yield "With one set, the choice of examples can't be compared with their order."
    elif each.sd_across_orders is None:
        yield "With one order for each set, the effects of set and order can't be separated."
    else:
        hedge = f"; {each.sets} sets are too few to tell which matters more"
        yield (
            f"{lead} has a standard deviation of {size_in_points(each.sd_across_orders)} points "
            f"across orders and {size_in_points(each.sd_across_sets)} across sets, order included"
            f"{hedge if each.sets < ENOUGH_SETS else ''}."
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
    known = {choice: [x for x in pulls if x is not None] for choice, pulls in by_choice.items()}
    return {choice: pulls for choice, pulls in known.items() if pulls == by_choice[choice]}


def _factors(results: Results, analysis: Analysis) -> Iterator[str]:
    for factor, means in analysis.factors.items():
        main = main_levels(results, factor)
        levels = [each for each in means if each.level in main]
        if len(levels) > 1:
            values = [each.accuracy for each in levels]
            first = level_name(factor, levels[0].level)
            adjusted = [each.paired_p_holm for each in levels if each.paired_p_holm is not None]
            single = sum(x.factor == factor and x.p_holm < ALPHA for x in analysis.contrasts)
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

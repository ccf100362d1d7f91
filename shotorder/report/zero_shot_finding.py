"""Whether the examples help or hurt."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import stdev

from shotorder.analysis.analyse import Analysis
from shotorder.analysis.effects import Outcome
from shotorder.analysis.intervals import ALPHA
from shotorder.analysis.zero_shot import ExamplesEffect
from shotorder.report.numbers import counted, interval_clause, p_clause, percent, points
from shotorder.report.statement import Rank, Statement
from shotorder.store.formats import Plan


@dataclass(frozen=True)
class ZeroShot:
    condition: str
    # What a sentence calls it.
    label: str
    outcome: Outcome


def best_zero_shot(plan: Plan, analysis: Analysis) -> ZeroShot | None:
    names = [each.name for each in plan.conditions if each.group is None]
    if not names:
        return None
    best = max(names, key=lambda name: analysis.conditions[name].correct)
    label = f"zero-shot ({best})" if len(names) > 1 else "zero-shot"
    return ZeroShot(best, label, analysis.conditions[best])


def zero_shot_statements(plan: Plan, analysis: Analysis) -> Iterator[Statement]:
    effect, zero_shot = analysis.examples_effect, best_zero_shot(plan, analysis)
    if not (effect and zero_shot):
        return
    change, is_clear = effect.change, effect.change.p < ALPHA
    are_all_worse = effect.below == effect.conditions
    if is_clear and change.delta > 0:
        rank, verdict, advice = Rank.MOVES_ACCURACY, "help on average", "use examples here"
        if all(analysis.conditions[each.name].collapsed for each in plan.conditions if each.group):
            rank = Rank.EXAMPLES_HELP_A_COLLAPSE
    elif is_clear and zero_shot.outcome.collapsed:
        rank, verdict = Rank.EXAMPLES_HURT, "hurt on average"
        advice = "rework the prompt, as zero-shot itself predicts nearly one class"
    elif is_clear and effect.above:
        rank, verdict = Rank.EXAMPLES_HURT, "hurt on average"
        advice = "use no examples until a choice of them is shown to beat zero-shot"
    elif is_clear or (are_all_worse and not zero_shot.outcome.collapsed):
        rank, verdict = Rank.EXAMPLES_HURT, "hurt" if is_clear else "hurt on these items"
        advice = "use no examples, or try others"
    else:
        rank, verdict = Rank.UNCLEAR, "make no clear difference on average"
        advice = "don't assume that they help"
    doubt = "" if is_clear else ", which could be chance"
    size = (
        f"The mean change from zero-shot is {points(change.delta)} points "
        f"({interval_clause(change.interval)}, {p_clause(change.p)}){doubt}."
    )
    fact = f"The examples {verdict}: {_accuracies(effect)}"
    details = [size, *_single_conditions(analysis, effect)]
    sd = stdev([effect.zero_shot_accuracy, effect.few_shot_accuracy])
    yield Statement(rank, fact, advice, details, size=sd if is_clear else 0)


def _accuracies(effect: ExamplesEffect) -> str:
    subject = "zero-shot gets"
    if effect.zero_shot_conditions > 1:
        subject = f"the {effect.zero_shot_conditions:,} zero-shot conditions average"
    zero_shot = f"{subject} {percent(effect.zero_shot_accuracy)}"
    few_shot, number = percent(effect.few_shot_accuracy), effect.conditions
    if number == 1:
        return f"{zero_shot} and the few-shot condition {few_shot}"
    if effect.below == number:
        return f"{zero_shot} and all {number:,} few-shot conditions get less (mean {few_shot})"
    return f"{zero_shot} and the {number:,} few-shot conditions average {few_shot}"


def _single_conditions(analysis: Analysis, effect: ExamplesEffect) -> Iterator[str]:
    """A mean can hide conditions that clearly differ from zero-shot, in either direction."""
    clear = [x for x in analysis.contrasts if x.factor == "examples" and x.p_holm < ALPHA]
    better = sum(each.gains > each.losses for each in clear)
    worse = len(clear) - better
    if clear and effect.conditions > 1:
        sides = [f"helps in {counted(better, 'condition')}"] if better else []
        sides += [f"hurts in {counted(worse, 'condition')}"] if worse else []
        yield f"Taken singly, adding examples clearly {' and '.join(sides)} (Holm p < {ALPHA})."

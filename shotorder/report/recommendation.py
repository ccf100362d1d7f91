"""Which prompt of a full run to use. The report's advice, `confirm` and `export` all ask here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import stdev

from shotorder.report.wording import (
    Rank,
    Statement,
    counted,
    interval_clause,
    is_too_wide,
    p_clause,
    percent,
    points,
)
from shotorder.stats.analyse import Analysis
from shotorder.stats.constant import beats
from shotorder.stats.effects import Outcome
from shotorder.stats.inference import ALPHA
from shotorder.stats.zero_shot import ExamplesEffect
from shotorder.store.formats import Confirmation, Plan


@dataclass(frozen=True)
class ZeroShot:
    condition: str
    # What a sentence calls it.
    label: str
    outcome: Outcome

    @property
    def has_skill(self) -> bool:
        return self.outcome.beats_constant and not self.outcome.collapsed


def best_zero_shot(plan: Plan, analysis: Analysis) -> ZeroShot | None:
    names = [condition.name for condition in plan.conditions if condition.group is None]
    if not (names and plan.study.has_examples and analysis.conditions):
        return None
    best = max(names, key=lambda name: analysis.conditions[name].accuracy)
    label = f"zero-shot ({best})" if len(names) > 1 else "zero-shot"
    return ZeroShot(best, label, analysis.conditions[best])


def zero_shot_statements(plan: Plan, analysis: Analysis) -> Iterator[Statement]:
    effect, zero_shot = analysis.examples_effect, best_zero_shot(plan, analysis)
    if not (effect and zero_shot):
        return
    change, is_clear = effect.change, effect.change.p < ALPHA
    are_all_worse = effect.below == effect.conditions
    few_shot = [analysis.conditions[x.name] for x in plan.conditions if x.group]
    if is_clear and change.delta > 0:
        rank, verdict, advice = Rank.MOVES_ACCURACY, "help on average", "use examples here"
        if all(outcome.collapsed or not outcome.beats_constant for outcome in few_shot):
            rank, advice = Rank.EXAMPLES_HELP_A_COLLAPSE, "rework the prompt or try another model"
        elif not beats(effect.few_shot_accuracy, few_shot[0].constant_accuracy):
            advice = "choose them with care, as on average they don't beat a constant answer"
    elif is_clear and zero_shot.outcome.collapsed:
        rank, verdict = Rank.EXAMPLES_HURT, "hurt on average"
        advice = "rework the prompt, as zero-shot itself predicts nearly one class"
    elif is_clear and not zero_shot.outcome.beats_constant:
        rank, verdict = Rank.EXAMPLES_HURT, "hurt on average"
        advice = "rework the prompt, as zero-shot itself doesn't beat a constant answer"
    elif is_clear and effect.above:
        rank, verdict = Rank.EXAMPLES_HURT, "hurt on average"
        advice = "use no examples until a choice of them is shown to beat zero-shot"
    elif is_clear or (are_all_worse and zero_shot.has_skill):
        rank, verdict = Rank.EXAMPLES_HURT, "hurt" if is_clear else "hurt on these items"
        advice = "use no examples, or try others"
    elif is_too_wide(change.interval):
        rank, verdict = Rank.UNCLEAR, "were tried on too few items to tell whether they help"
        advice = "score more items"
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
    clear = [
        contrast
        for contrast in analysis.contrasts
        if contrast.factor == "examples" and contrast.p_holm < ALPHA
    ]
    better = sum(contrast.gains > contrast.losses for contrast in clear)
    worse = len(clear) - better
    if clear and effect.conditions > 1:
        sides = [f"helps in {counted(better, 'condition')}"] if better else []
        sides += [f"hurts in {counted(worse, 'condition')}"] if worse else []
        yield f"Taken singly, adding examples clearly {' and '.join(sides)} (Holm p < {ALPHA})."


@dataclass(frozen=True)
class HeldOutTest:
    """A finished confirmation."""

    folder: str
    use: Confirmation
    winner: str
    loser: str
    is_tie: bool
    is_significant: bool

    @classmethod
    def of(cls, plan: Plan, folder: str, use: Confirmation, gain: float, p: float) -> "HeldOutTest":
        """`gain` is the choice's. Zero-shot wins a tie, and otherwise the baseline does."""
        zero_shot, gain = _zero_shot(plan), round(gain, 12)
        gains = {use.baseline: 0.0, use.choice: gain}
        winner, loser = sorted(gains, key=lambda name: (-gains[name], name not in zero_shot))
        return cls(folder, use, winner, loser, gain == 0, p < ALPHA)


@dataclass(frozen=True)
class Recommendation:
    condition: str
    # A clause that follows "because".
    reason: str
    # None if it rests on the run's own items.
    test: HeldOutTest | None = None
    # Whether a test overturned the run's advice on using examples at all.
    overturns_advice: bool = False
    # The best constant answer's merit, if the condition doesn't beat that.
    constant: float | None = None

    @property
    def sentence(self) -> str:
        if self.constant is not None:
            return (
                f"No prompt is recommended, because {self.condition} doesn't beat the best "
                f"constant answer, which scores {percent(self.constant)}."
            )
        if self.test and self.test.is_significant:
            return f"Use {self.condition}, because {self.reason}."
        return f"The best guess is {self.condition}, because {self.reason}."


def for_study(plan: Plan, analysis: Analysis) -> Recommendation:
    tests = [
        HeldOutTest.of(plan, use.folder, use.confirmation, use.contrast.delta or 0, use.contrast.p)
        for use in analysis.confirmations
        if use.confirmation and use.contrast
    ]
    accuracies = {name: outcome.accuracy for name, outcome in analysis.conditions.items()}
    constants = {name: outcome.constant_accuracy for name, outcome in analysis.conditions.items()}
    return recommend(plan, accuracies, constants, tests, do_examples_help(plan, analysis))


def _zero_shot(plan: Plan) -> set[str]:
    return {condition.candidate for condition in plan.conditions if not condition.shots}


def do_examples_help(plan: Plan, analysis: Analysis) -> bool | None:
    """None unless the finding advises using examples, or using none."""
    ranks = [statement.rank for statement in zero_shot_statements(plan, analysis)]
    zero_shot = best_zero_shot(plan, analysis)
    if Rank.EXAMPLES_HURT in ranks and zero_shot and zero_shot.has_skill:
        return False
    return True if Rank.MOVES_ACCURACY in ranks else None


def recommend(
    plan: Plan,
    merits: Mapping[str, float],
    constants: Mapping[str, float | None],
    tests: Sequence[HeldOutTest],
    examples_help: bool | None,
) -> Recommendation:
    """`merits` are on the run's own items, in the plan's order, so zero-shot wins a tie."""
    best = _best(plan, merits, tests, examples_help)
    constant = constants.get(best.condition)
    return best if beats(merits[best.condition], constant) else replace(best, constant=constant)


def _best(
    plan: Plan,
    merits: Mapping[str, float],
    tests: Sequence[HeldOutTest],
    examples_help: bool | None,
) -> Recommendation:
    zero_shot = _zero_shot(plan)

    def follows_advice(name: str) -> bool:
        return examples_help is None or examples_help == (name not in zero_shot)

    # A difference that could be chance doesn't overturn what the run's own items have shown.
    tests = [test for test in tests if test.is_significant or follows_advice(test.winner)]
    losers = {test.loser for test in tests if not test.is_tie}
    # The earliest comes first, as only its items were fresh.
    for test in tests:
        untested = zero_shot.intersection(merits) - losers - {test.winner, test.loser}
        is_outdone = any(merits[name] > merits[test.winner] for name in untested)
        if test.winner not in losers and not is_outdone:
            overturns = not follows_advice(test.winner)
            return Recommendation(test.winner, _reason(test), test, overturns)
    best = max(merits, key=lambda name: (name not in losers, follows_advice(name), merits[name]))
    reason = "it did best on the run's own items"
    if examples_help is not None and follows_advice(best):
        effect, kind = ("better", "with") if examples_help else ("worse", "without")
        reason = (
            f"the model did {effect} with examples on the run's own items, and this is the best "
            f"prompt {kind} them"
        )
    if any(merits[name] > merits[best] for name in losers):
        reason += ", apart from what lost a confirmation"
    return Recommendation(best, reason)


def _reason(test: HeldOutTest) -> str:
    items = "reserved items that were used before" if test.use.earlier_uses else "held-out items"
    if test.is_tie:
        return f"{test.loser} did no better on {items}"
    doubt = "" if test.is_significant else ", though that could be chance"
    return f"it did better than {test.loser} on {items}{doubt}"

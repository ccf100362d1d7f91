"""Which prompt of a full run to use. The report's advice, `confirm` and `export` all ask here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shotorder.report.wording import percent, prompt_name
from shotorder.stats.analyse import Analysis
from shotorder.stats.constant import beats
from shotorder.stats.effects import Outcome
from shotorder.stats.inference import ALPHA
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
            return f"Use {prompt_name(self.condition)}, because {self.reason}."
        return f"The best guess is {prompt_name(self.condition)}, because {self.reason}."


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
    effect, zero_shot = analysis.examples_effect, best_zero_shot(plan, analysis)
    if not (effect and zero_shot):
        return None
    if effect.change.p < ALPHA and effect.change.delta > 0:
        few_shot = (analysis.conditions[x.name] for x in plan.conditions if x.group)
        return any(outcome.beats_constant and not outcome.collapsed for outcome in few_shot) or None
    do_hurt = effect.change.p < ALPHA or effect.below == effect.conditions
    return False if do_hurt and zero_shot.has_skill else None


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
        effect = "better" if examples_help else "worse"
        reason = f"the model did {effect} with examples on average"
        reason += ", and this is the best prompt with them" * examples_help
    if any(merits[name] > merits[best] for name in losers):
        reason += ", apart from what lost a confirmation"
    return Recommendation(best, reason)


def _reason(test: HeldOutTest) -> str:
    items = (
        "reserved items that were used before" if test.use.earlier_uses else "the reserved items"
    )
    if test.is_tie:
        return f"{prompt_name(test.loser)} did no better on {items}"
    doubt = "" if test.is_significant else ", though that could be chance"
    return f"it did better than {prompt_name(test.loser)} on {items}{doubt}"

"""What to do about a study's finding. There is one piece of advice, so that none conflicts."""

from collections.abc import Iterator, Sequence

from shotorder.choose.votes import VoteTest
from shotorder.report import sentences as say
from shotorder.report.finding import Advice
from shotorder.report.recommendation import (
    HeldOutTest,
    best_zero_shot,
    do_examples_help,
    for_study,
)
from shotorder.report.remedies import advice_on_remedies, advice_on_vote, held_out_sentences
from shotorder.report.verdicts import FactorFinding, Noise, Verdict, clearest_set
from shotorder.report.wording import (
    entries_of,
    gain_sentence,
    is_clear,
    percent,
    points,
    prompt_name,
    reserved_items,
)
from shotorder.stats.analyse import Analysis
from shotorder.stats.effects import Contrast
from shotorder.store.formats import Confirmation, Plan

_KEEP_STEADY = "--limit flips=5%"


def tested(use: Confirmation, contrast: Contrast, analysis: Analysis) -> Iterator[str]:
    """`analysis` is of the confirmation's own folder."""
    choice, baseline = (analysis.conditions[name].accuracy for name in (use.choice, use.baseline))
    yield say.HELD_OUT.format(
        items=reserved_items(analysis.labelled, use.earlier_uses),
        choice=prompt_name(use.choice),
        accuracy=percent(choice),
        baseline=prompt_name(use.baseline),
        before=percent(baseline),
    )
    yield gain_sentence(contrast.delta or 0, contrast.exact_interval, contrast.p)


def advice_on_test(plan: Plan, analysis: Analysis) -> Advice:
    """A confirmation's folder has only two conditions, so the run's report has the last word."""
    contrast, use = analysis.contrasts[0], plan.confirmation
    if not use:
        return Advice([])
    test = HeldOutTest.of(plan, ".", use, contrast.delta or 0, contrast.p)
    said = [
        f"Of the two, use {prompt_name(test.winner)}."
        if test.is_significant
        else "Don't count on a gain."
    ]
    if use.earlier_uses:
        said.append(say.USED_BEFORE)
    if plan.study.has_examples and plan.study.zero_shot and not best_zero_shot(plan, analysis):
        said.append("The prompt without examples wasn't in this test, and could be better.")
    return Advice(said)


def advice_on_run(
    plan: Plan, analysis: Analysis, lead: FactorFinding | None, votes: Sequence[VoteTest]
) -> Advice:
    """Tests on reserved items outrank the run's own estimates."""
    said = held_out_results(plan, analysis, votes)
    if votes:
        advice = advice_on_vote(votes[-1])
    elif any(use.contrast for use in analysis.confirmations):
        recommended = for_study(plan, analysis)
        advice = Advice([recommended.sentence], None if recommended.constant else "export")
    else:
        advice = _untested(plan, analysis, lead)
    return Advice([*said, *advice.sentences], advice.verb, advice.options)


def held_out_results(plan: Plan, analysis: Analysis, votes: Sequence[VoteTest]) -> list[str]:
    of_votes = (sentence for test in votes for sentence in held_out_sentences(test))
    return [*_confirmations(plan, analysis), *of_votes]


def _confirmations(plan: Plan, analysis: Analysis) -> Iterator[str]:
    zero_shot = best_zero_shot(plan, analysis)
    for result in analysis.confirmations:
        use, contrast = result.confirmation, result.contrast
        if not (use and contrast):
            yield say.UNFINISHED_TEST.format(folder=result.folder)
            continue
        names = [prompt_name(name) for name in (use.baseline, use.choice)]
        reused = " that were used before" * bool(use.earlier_uses)
        yield f"On reserved items{reused}, the prompt was changed from {names[0]} to {names[1]}."
        yield gain_sentence(contrast.delta or 0, contrast.exact_interval, contrast.p)
        winner = HeldOutTest.of(plan, ".", use, contrast.delta or 0, contrast.p).winner
        outcome = analysis.conditions.get(winner)
        is_untested = zero_shot and zero_shot.condition not in (use.choice, use.baseline)
        if is_untested and outcome and zero_shot and zero_shot.outcome.accuracy > outcome.accuracy:
            lead = points(zero_shot.outcome.accuracy - outcome.accuracy).lstrip("+")
            yield f"On the run's own items, {zero_shot.label} beat {winner} by {lead} points."
        if outcome and outcome.collapsed:
            yield f"On the run's own items, {winner} gives nearly every item the same answer."


def _untested(plan: Plan, analysis: Analysis, lead: FactorFinding | None) -> Advice:
    effect, examples_help = analysis.examples_effect, do_examples_help(plan, analysis)
    if examples_help is False:
        return Advice([say.LEAVE_OUT_EXAMPLES], "export")
    if effect and is_clear(effect.change.p) and examples_help is None:
        return Advice([say.REWORK])
    if not lead:
        return Advice([say.VARY_A_LIST])
    if lead.verdict is Verdict.MAYBE_NOISE:
        unmeasured = say.EXACT_SCORES if lead.noise is Noise.SCORES else say.MEASURE_NOISE
        is_measured = lead.effect.noise_p is not None or plan.study.repeats > 1
        return Advice([say.MORE_ITEMS if is_measured else unmeasured])
    if not lead.is_list:
        return _with_best_prompt(plan, analysis, [])
    if lead.verdict is Verdict.NO_CHANGE and analysis.left_out.items:
        return Advice([say.FIND_FAILURES])
    if lead.verdict is Verdict.NO_CHANGE:
        return Advice(
            [say.ANY_ORDER, "A check in CI can warn you if that changes."], "check", _KEEP_STEADY
        )
    return _on_list(plan, analysis, lead)


def _on_list(plan: Plan, analysis: Analysis, lead: FactorFinding) -> Advice:
    estimate, tips = analysis.order_remedies, list(_better_order(plan, analysis, lead))
    is_vote = estimate and estimate.recommended not in (None, "sorted")
    if estimate and estimate.is_shared and not is_vote:
        fixed = say.FIX_ONE_ORDER.format(entries=entries_of(estimate.factor))
        return _with_best_prompt(plan, analysis, [fixed])
    advice = advice_on_remedies(plan, estimate)
    if tips and lead.factor in analysis.position_curves and not advice.verb:
        return Advice(tips)
    if not (tips or advice.sentences):
        return Advice([say.MORE_ORDERS.format(entries=entries_of(lead.factor))])
    return Advice([*tips, *advice.sentences], advice.verb, advice.options)


def _better_order(plan: Plan, analysis: Analysis, lead: FactorFinding) -> Iterator[str]:
    if lead.verdict is not Verdict.MOVES_ACCURACY:
        return
    entries, gap = entries_of(lead.factor), lead.effect.gap
    if curve := analysis.position_curves.get(lead.factor):
        best = max(curve.points, key=lambda point: point.accuracy).position
        ends = {max((plan.lists or {})[lead.factor].lengths): "last", 1: "first"}
        yield say.PUT_BEST.format(entries=entries, where=ends.get(best, f"at position {best}"))
    elif lead.factor == "order" and plan.study.examples.are_retrieved:
        name = clearest_set(analysis)[1].highest
        order = next(x.levels["order"] for x in plan.conditions if x.name == name)
        if where := {"forward": "first", "reverse": "last"}.get(str(order)):
            yield say.PUT_BEST.format(entries=entries, where=where)
    elif gap and is_clear(gap.p) and gap.highest in ("forward", "reverse"):
        level = "the given one" if gap.highest == "forward" else "the reverse of the given one"
        yield say.BETTER_ORDER.format(level=level)


def _with_best_prompt(plan: Plan, analysis: Analysis, said: list[str]) -> Advice:
    if not (best := analysis.best_condition):
        return Advice(said, "check", _KEEP_STEADY)
    outcome = analysis.conditions[best.best]
    if outcome.collapsed or not outcome.beats_constant:
        collapse = f"Even the best prompt, {best.best}, shows little skill."
        return Advice([collapse, say.REWORK])
    if len({other.accuracy for other in analysis.conditions.values()}) == 1:
        return Advice([*said, "All prompts score the same."], "export")
    name = for_study(plan, analysis).condition
    accuracy = percent(analysis.conditions[name].accuracy)
    said = [*said, say.BEST_PROMPT.format(name=name, accuracy=accuracy)]
    if name != best.best:
        said[-1] = for_study(plan, analysis).sentence
    elif best.cross_validated is not None and best.cross_validated < best.accuracy:
        said.append(say.WINNERS_CURSE.format(accuracy=f"{best.cross_validated:.0%}"))
    if plan.reserved and not analysis.confirmations:
        return Advice([*said, say.TEST_IT], "confirm")
    return Advice(said, "export")

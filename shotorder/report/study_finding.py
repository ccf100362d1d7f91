"""A study's finding, which claims no more than the figures support."""

from collections.abc import Iterator, Sequence
from math import ceil, factorial
from statistics import fmean

from shotorder.choose.votes import VoteTest
from shotorder.report import sentences as say
from shotorder.report.advice import advice_on_run, advice_on_test, held_out_results, tested
from shotorder.report.cautions import blockers, cautions, noise_of
from shotorder.report.finding import Finding
from shotorder.report.recommendation import best_zero_shot
from shotorder.report.verdicts import FactorFinding, factor_findings, position_sentences
from shotorder.report.wording import (
    REMEDIES,
    capitalised,
    counted,
    factor_name,
    interval_clause,
    is_clear,
    level_name,
    listed,
    p_clause,
    percent,
    size_in_points,
)
from shotorder.stats.analyse import Analysis
from shotorder.stats.factor_effects import CHANGING, smallest_difference
from shotorder.stats.factors import main_rows
from shotorder.store.formats import Manifest, Plan
from shotorder.store.results import Results


def findings(
    results: Results, manifest: Manifest, analysis: Analysis, votes: Sequence[VoteTest] = ()
) -> Finding:
    plan, flaws = results.plan, list(blockers(results.plan, manifest, analysis))
    also: list[str] = []
    evidence: list[str] = []
    if plan.confirmation and analysis.contrasts:
        real = list(tested(plan.confirmation, analysis.contrasts[0], analysis))
        advice = advice_on_test(plan, analysis)
    else:
        noise = noise_of(results, manifest)
        factors = factor_findings(analysis.factor_effects, analysis.position_bias, noise)
        lead = factors[0] if factors else None
        real = [lead.headline, *lead.figures(analysis)] if lead else [say.NOT_STUDIED]
        if lead and analysis.conditions and not any(lead.accuracy_range(analysis)):
            real.append(_mean_accuracy(results, analysis))
        real += _baselines(plan, analysis)
        also = [*_other_factors(plan, factors, analysis), *_examples(analysis)]
        advice = advice_on_run(plan, analysis, lead, votes)
        also += held_out_results(plan, analysis, votes) if flaws else []
        evidence = [*position_sentences(analysis.position_bias), *_evidence(plan, analysis)]
    return Finding(
        real=[*(flaw.fact for flaw in flaws), *real],
        also=also,
        cautions=[*plan.caution_sentences, *cautions(results, manifest, analysis)],
        advice=[flaws[0].advice] if flaws else advice.sentences,
        next=[] if flaws else advice.commands(plan, manifest),
        evidence=evidence,
    )


def _mean_accuracy(results: Results, analysis: Analysis) -> str:
    names = (results.plan.conditions[row].name for row in main_rows(results))
    accuracy = fmean(analysis.conditions[name].accuracy for name in names)
    return say.ACCURACY.format(accuracy=percent(accuracy))


def _baselines(plan: Plan, analysis: Analysis) -> Iterator[str]:
    baselines, constant = [], analysis.constant
    if constant and any(outcome.beats_constant for outcome in analysis.conditions.values()):
        named = f" ({constant.answer})" if constant.answer else ""
        baselines.append(say.CONSTANT.format(named=named, accuracy=percent(constant.accuracy)))
    effect, zero_shot = analysis.examples_effect, best_zero_shot(plan, analysis)
    if zero_shot and not (effect and is_clear(effect.change.p)):
        baselines.append(say.ZERO_SHOT.format(accuracy=percent(zero_shot.outcome.accuracy)))
    if baselines:
        yield say.BASELINES.format(baselines=", and ".join(baselines))


def _other_factors(
    plan: Plan, factors: Sequence[FactorFinding], analysis: Analysis
) -> Iterator[str]:
    """Every other list gets its answer. Any other factor is named only if it moves accuracy."""
    if factors and plan.study.has_examples and not factors[0].is_list:
        yield say.NOT_STUDIED
    for other in factors[1:]:
        effect, gap = other.effect, other.effect.gap
        if other.is_list:
            figures = other.figures(analysis) if other.matters else ()
            yield " ".join([other.answer, *figures])
            continue
        said = []
        if is_clear(effect.p, effect.alpha):
            is_more = factors[0].is_list and _size(other) > _size(factors[0])
            more, p = " more than order does" * is_more, p_clause(effect.p or 0)
            said.append(capitalised(say.OTHER_FACTOR.format(subject=other.subject, more=more, p=p)))
        if gap and is_clear(gap.p):
            high, low = percent(gap.highest_accuracy), percent(gap.lowest_accuracy)
            best, worst = (f"with {level_name(other.factor, x)}" for x in (gap.highest, gap.lowest))
            said.append(say.OTHER_LEVELS.format(high=high, best=best, low=low, worst=worst))
        yield from [" ".join(said)] * bool(said)


def _size(finding: FactorFinding) -> float:
    return finding.effect.accuracy_sd or 0


def _examples(analysis: Analysis) -> Iterator[str]:
    if not (effect := analysis.examples_effect):
        return
    few, zero = effect.few_shot_accuracy, effect.zero_shot_accuracy
    if is_clear(effect.change.p):
        verb = "help" if effect.change.delta > 0 else "hurt"
        p = p_clause(effect.change.p)
        yield say.EXAMPLES.format(verb=verb, few=percent(few), zero=percent(zero), p=p)
    # A mean can hide prompts that clearly differ from zero-shot in the other direction.
    clear = [x for x in analysis.contrasts if x.factor == "examples" and is_clear(x.p_holm)]
    better = sum(contrast.gains > contrast.losses for contrast in clear)
    sides = {"better": better, "worse": len(clear) - better}
    if is_clear(effect.change.p):
        sides["better" if effect.change.delta > 0 else "worse"] = 0
    if counts := [f"{n:,} did clearly {side}" for side, n in sides.items() if n]:
        yield say.SINGLE_PROMPTS.format(counts=listed(counts))


def _evidence(plan: Plan, analysis: Analysis) -> Iterator[str]:
    for method, remedy in analysis.remedies.items():
        if remedy.interval and remedy.collapse:
            units = counted(remedy.conditions, "ensemble" if method == "ensemble" else "condition")
            count = f"{remedy.collapsed_conditions:,}"
            yield say.COLLAPSE.format(method=REMEDIES[method], count=count, units=units)
        elif remedy.interval and remedy.interval[0] * remedy.interval[1] > 0:
            yield say.METHOD.format(
                method=REMEDIES[method],
                verb="raises" if remedy.interval[0] > 0 else "lowers",
                before=percent(analysis.remedies["raw"].mean),
                after=percent(remedy.mean),
                interval=interval_clause(remedy.interval),
            )
    if finer := [
        factor_name(name)
        for name, effect in analysis.factor_effects.items()
        if is_clear(effect.log_probability_p) and not is_clear(effect.p, effect.alpha)
    ]:
        yield say.FINER.format(factors=listed(finer))
    if size := analysis.size:
        levels = "orders" if size.orders else f"choices of {factor_name(size.factor)}"
        yield say.ITEMS_NEEDED.format(items=counted(size.items, "item"), levels=levels)
        if size.orders:
            possible = factorial(max(condition.shots for condition in plan.conditions))
            orders = f"{'about' if size.shows_spread else 'at least'} {size.orders:,} orders"
            every = "both orders" if possible == 2 else f"all {possible:,} orders"
            yield say.ORDERS_NEEDED.format(orders=every if possible <= size.orders else orders)


def planned_size(plan: Plan) -> str:
    labelled = len(plan.items) - len(plan.unlabelled or ())
    items, difference = counted(labelled, "item"), smallest_difference(labelled)
    premise = (
        "That assumes 80% power, and that a fifth of the items change between right and wrong."
    )
    if difference <= CHANGING:
        size = size_in_points(difference)
        return f"With {items}, the run can show a difference of {size} points or more. {premise}"
    enough = ceil((smallest_difference(1) / CHANGING) ** 2)
    return (
        f"With {items}, the run can easily miss a difference of {100 * CHANGING:.0f} points. "
        f"Showing one takes {enough} items. {premise}"
    )

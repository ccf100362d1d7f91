"""The finding in plain sentences, which claim no more than the figures support."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, factorial

from shotorder.choose.votes import VoteTest
from shotorder.report.cautions import (
    cautions,
    collapse_statements,
    constant_statements,
    may_flip_by_itself,
    truncation_statements,
)
from shotorder.report.factor_findings import (
    factor_statements,
    position_sentences,
    position_statements,
    ranking_sentences,
)
from shotorder.report.list_findings import curve_sentences, list_statements
from shotorder.report.order_findings import order_statements, source_sentences
from shotorder.report.recommendation import (
    HeldOutTest,
    best_zero_shot,
    for_study,
    zero_shot_statements,
)
from shotorder.report.remedies import advice_sentences, held_out_sentences
from shotorder.report.wording import (
    REMEDIES,
    Rank,
    Statement,
    counted,
    factor_name,
    interval_clause,
    listed,
    opening,
    p_clause,
    percent,
    points,
    size_in_points,
)
from shotorder.stats.analyse import Analysis
from shotorder.stats.effects import Contrast
from shotorder.stats.factor_effects import CHANGING, StudySize, smallest_difference
from shotorder.stats.inference import ALPHA
from shotorder.stats.noise import may_be_noise
from shotorder.stats.ranking import Transfer
from shotorder.store.formats import Confirmation, Manifest, Plan
from shotorder.store.results import Results
from shotorder.store.table import MOST_FAILED

_MOST_NAMED = 6


def _left_out_conditions(analysis: Analysis) -> str:
    names = analysis.left_out.conditions
    if len(names) <= _MOST_NAMED:
        return listed(names)
    return listed([*names[:_MOST_NAMED], counted(len(names) - _MOST_NAMED, "other")])


def _left_out_statements(plan: Plan, analysis: Analysis) -> Iterator[Statement]:
    conditions, items = len(analysis.left_out.conditions), len(analysis.left_out.items)
    facts, remaining, planned = [], [], items + analysis.items
    if conditions:
        verb, whose = ("is", "its") if conditions == 1 else ("are", "their")
        facts.append(
            f"Of {conditions + len(plan.conditions):,} conditions, "
            f"{_left_out_conditions(analysis)} {verb} left out because over {MOST_FAILED:.0%} of "
            f"{whose} answers failed"
        )
        remaining.append(counted(len(plan.conditions), "condition"))
    if items:
        facts.append(
            f"{items:,} of {planned:,} items {'is' if items == 1 else 'are'} left out everywhere "
            "because an answer failed"
        )
        remaining.append(counted(analysis.items, "item"))
    if not facts:
        return
    details = [
        f"All else is about the remaining {listed(remaining)}, and may not hold beyond that."
    ]
    if (lowest := analysis.left_out.accuracy_if_wrong) is not None:
        details.append(f"If failures counted as wrong, mean accuracy would be {percent(lowest)}.")
    is_much = conditions or items > MOST_FAILED * planned
    yield Statement(
        Rank.MUCH_LEFT_OUT if is_much else Rank.LITTLE_LEFT_OUT,
        ", and ".join(facts),
        "find out why before you rely on this run",
        details,
    )


def _in_own_report(plan: Plan, use: Confirmation, analysis: Analysis) -> Statement:
    """For the confirmation's folder, which holds its two conditions and nothing of the run."""
    contrast, items = analysis.contrasts[0], counted(analysis.items, "item")
    details = [f"The prediction changed on {contrast.flips:,} of {items}."]
    if plan.study.has_examples and plan.study.zero_shot and not best_zero_shot(plan, analysis):
        details.append("Zero-shot took no part in this test, and could be better than both.")
    test = HeldOutTest.of(plan, ".", use, contrast.delta or 0, contrast.p)
    advice = _advice(test) if analysis.conditions[test.winner].beats_constant else "use neither"
    return Statement(Rank.CONFIRMED, _fact(use, contrast), advice, details)


def _in_runs_report(
    plan: Plan, use: Confirmation, contrast: Contrast, analysis: Analysis
) -> Statement:
    """For the run that was confirmed, whose own items may speak against the winner."""
    test = HeldOutTest.of(plan, ".", use, contrast.delta or 0, contrast.p)
    winner, recommended = test.winner, for_study(plan, analysis)
    outcome, zero_shot = analysis.conditions.get(winner), best_zero_shot(plan, analysis)
    caveats = []
    is_untested = zero_shot and zero_shot.condition not in (use.choice, use.baseline)
    if is_untested and outcome and zero_shot and zero_shot.outcome.accuracy > outcome.accuracy:
        caveats.append(
            f"But on the run's own items {zero_shot.label} beat {winner}, with "
            f"{percent(zero_shot.outcome.accuracy)} against {percent(outcome.accuracy)}."
        )
    if outcome and outcome.collapsed and contrast.p < ALPHA:
        caveats.append(f"On the run's own items, {winner} predicts nearly one class.")
    is_doubtful = (caveats or use.earlier_uses) and not recommended.overturns_advice
    rank, advice = Rank.CONFIRMED_WITH_CAVEAT if is_doubtful else Rank.CONFIRMED, _advice(test)
    if winner != recommended.condition:
        advice = f"all results together favour {recommended.condition}"
    if recommended.constant is not None:
        rank, advice = Rank.CONFIRMED_WITH_CAVEAT, "rework the prompt before you use either"
    if winner != recommended.condition or not test.is_significant or recommended.constant:
        caveats.append(recommended.sentence)
    return Statement(rank, _fact(use, contrast), advice, caveats)


def _fact(use: Confirmation, contrast: Contrast) -> str:
    lead, delta = "On the held-out items", contrast.delta or 0
    if use.earlier_uses:
        lead = f"On reserved items that are no longer held out (use {use.earlier_uses + 1})"
    verdict = "that could be chance"
    if contrast.p < ALPHA:
        verdict = f"the choice did {'better' if delta > 0 else 'worse'} than that baseline"
    return (
        f"{lead}, {use.choice} differs from {use.baseline} by {points(delta)} points "
        f"({interval_clause(contrast.exact_interval)}, {p_clause(contrast.p)}): {verdict}"
    )


def _advice(test: HeldOutTest) -> str:
    if not test.is_significant:
        return "don't count on a gain"
    if test.use.earlier_uses:
        return f"test {test.winner} on fresh items before you rely on it"
    return f"of the two, use {test.winner}"


def planned_size(plan: Plan) -> str:
    labelled = len(plan.items) - len(plan.unlabelled or ())
    items, difference = counted(labelled, "item"), smallest_difference(labelled)
    premise = "If a fifth of the items change between right and wrong from one condition to another"
    if difference <= CHANGING:
        return (
            f"{premise}, the smallest difference that {items} could show is "
            f"{size_in_points(difference)} points of accuracy (80% power)."
        )
    enough = ceil((smallest_difference(1) / CHANGING) ** 2)
    return (
        f"{premise}, the difference is {100 * CHANGING:.0f} points at most, which {items} can't "
        f"reliably show. That takes {enough} (80% power)."
    )


def _size_sentences(plan: Plan, size: StudySize | None) -> Iterator[str]:
    if not size:
        return
    items = f"Going by this run, about {size.items:,} items would show a 5-point difference between"
    if size.orders is None:
        yield f"{items} two prompts that differ only in {factor_name(size.factor)}."
        return
    possible = factorial(max(condition.shots for condition in plan.conditions))
    pinned = "pin their spread to within a quarter"
    if possible <= size.orders:
        every = "both orders" if possible == 2 else f"all {possible:,} orders"
        orders = f"it takes {every} of a set to {pinned}"
    elif size.shows_spread:
        orders = f"about {size.orders:,} orders would {pinned}"
    else:
        orders = f"it takes at least {size.orders:,} orders to {pinned}"
    yield f"{items} two orders of the examples, and {orders}."


@dataclass(frozen=True)
class StudyFindings:
    """Sentences, by the question that they answer. `real` opens the report."""

    real: list[str]
    # The plan's.
    cautions: list[str]
    factors: list[str]
    position: list[str]
    source: list[str]
    remedies: list[str]
    choice: list[str]
    size: list[str]
    transfer: list[str]


def findings(
    results: Results,
    manifest: Manifest,
    analysis: Analysis,
    transfers: Sequence[Transfer] = (),
    votes: Sequence[VoteTest] = (),
) -> StudyFindings:
    plan, limits = results.plan, list(cautions(results, manifest, analysis))
    carried = list(map(_transfer, transfers))
    flaws = [
        *truncation_statements(manifest),
        *_left_out_statements(plan, analysis),
        *collapse_statements(analysis),
        *constant_statements(analysis),
    ]
    if plan.confirmation and analysis.contrasts:
        confirmed = _in_own_report(plan, plan.confirmation, analysis)
        return StudyFindings(
            [*opening([confirmed, *flaws]), *limits],
            plan.caution_sentences,
            [],
            [],
            [],
            [],
            [],
            [],
            carried,
        )
    effects = analysis.factor_effects
    unlisted = {name: effects[name] for name in effects if name not in plan.study.varied_lists}
    statements = [
        *position_statements(analysis.position_bias),
        *factor_statements(unlisted, may_be_noise(results)),
        *list_statements(
            plan, analysis, may_be_noise(results) or may_flip_by_itself(results, manifest)
        ),
        *order_statements(results, manifest, analysis),
        *zero_shot_statements(plan, analysis),
        *flaws,
    ]
    choice = list(_choice(plan, analysis))
    for use in analysis.confirmations:
        if not (use.confirmation and use.contrast):
            choice.append(
                f"The reserved items were used in {use.folder}, which is unfinished or not here."
            )
            continue
        confirmed = _in_runs_report(plan, use.confirmation, use.contrast, analysis)
        if use.contrast.p < ALPHA:
            statements.append(confirmed)
        else:
            choice += confirmed.sentences
    real = [*opening(statements), *limits]
    return StudyFindings(
        real=real,
        cautions=plan.caution_sentences,
        factors=list(ranking_sentences(analysis.factor_effects)),
        position=[
            *curve_sentences(analysis.position_curves),
            *position_sentences(analysis.position_bias, real[0]),
        ],
        source=source_sentences(results, analysis),
        remedies=[
            *(sentence for test in votes for sentence in held_out_sentences(test)),
            *advice_sentences(plan, analysis.order_remedies, votes),
            *_remedies(analysis),
        ],
        choice=choice,
        size=list(_size_sentences(plan, analysis.size)),
        transfer=carried,
    )


def _verb(interval: list[float], above: str, below: str, unclear: str) -> str:
    """Pick the verb by the side of zero on which the whole interval lies."""
    if interval[0] > 0:
        return above
    return below if interval[1] < 0 else unclear


def _remedies(analysis: Analysis) -> Iterator[str]:
    for method, remedy in analysis.remedies.items():
        if remedy.delta is None or remedy.interval is None:  # The raw result itself.
            continue
        if remedy.collapse:
            unit = "ensemble" if method == "ensemble" else "condition"
            yield (
                f"{REMEDIES[method]} ends in a collapse: in {remedy.collapsed_conditions:,} of "
                f"{counted(remedy.conditions, unit)} it predicts nearly one class, so a "
                "narrow spread there is not stability."
            )
        else:
            raw = analysis.remedies["raw"]
            verb = _verb(remedy.interval, "raises", "lowers", "doesn't clearly change")
            yield (
                f"{REMEDIES[method]} {verb} mean accuracy: {percent(remedy.mean)} against "
                f"{percent(raw.mean)} ({points(remedy.delta)} points, "
                f"{interval_clause(remedy.interval)})."
            )


def _choice(plan: Plan, analysis: Analysis) -> Iterator[str]:
    best = analysis.best_condition
    if not best:
        return
    outcome, zero_shot = analysis.conditions[best.best], best_zero_shot(plan, analysis)
    tied = sum(other.accuracy == outcome.accuracy for other in analysis.conditions.values()) - 1
    missing = _left_out_conditions(analysis)
    if tied + 1 == best.candidates:
        every = "Every remaining condition" if missing else "Every condition"
        yield f"{every} gets {percent(best.accuracy)}, so accuracy can't choose among them."
        return
    name, against = best.best, ""
    if zero_shot and zero_shot.condition == best.best:
        name += " (no examples)"
        if analysis.examples_effect and analysis.selection:
            rival = analysis.selection.overall
            against = (
                f", against {percent(rival.accuracy)} for {rival.best}, the best with examples"
            )
    elif zero_shot:
        against = f", against {percent(zero_shot.outcome.accuracy)} for {zero_shot.label}"
    tie = f" (tied with {counted(tied, 'other')})" if tied else ""
    among = f"{best.candidates:,} conditions{' that remain' if missing else ''}"
    yield f"The best of {among} is {name}, at {percent(best.accuracy)}{tie}{against}."
    if outcome.collapsed:
        yield "It predicts nearly one class, so that is no reason to use it."
        return
    if not outcome.beats_constant:
        yield "It doesn't beat the best constant answer, so that is no reason to use it."
        return
    if missing:
        yield f"It wasn't compared with {missing}, which could be better."
        return
    if best.cross_validated is not None:
        yield (
            "Picking a winner can flatter it: chosen and scored on different items, the best gets "
            f"{percent(best.cross_validated)}."
        )
    if plan.reserved and not analysis.confirmations:
        yield f"`shotorder confirm` tests it on {counted(len(plan.reserved), 'reserved item')}."


def _transfer(pair: Transfer) -> str:
    verb = _verb(pair.gain_interval, "carry over", "do harm", "aren't shown to carry over")
    return (
        f"Good orders from {pair.source} {verb} in {pair.target}: on the other half of the items "
        f"they differ from the average order by {points(pair.gain)} points "
        f"({interval_clause(pair.gain_interval)})."
    )

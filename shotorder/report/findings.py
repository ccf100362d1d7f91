"""The finding in plain sentences, which claim no more than the figures support."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shotorder.analysis.analyse import Analysis
from shotorder.analysis.intervals import ALPHA
from shotorder.analysis.transfer import Transfer
from shotorder.report.cautions import cautions, collapse_statements, truncation_statements
from shotorder.report.confirmation_finding import in_own_report, in_runs_report
from shotorder.report.factor_finding import factor_statements, ranking_sentences
from shotorder.report.left_out_finding import left_out_conditions, left_out_statements
from shotorder.report.names import REMEDIES
from shotorder.report.numbers import counted, interval_clause, percent, points
from shotorder.report.order_finding import order_statements
from shotorder.report.position_finding import position_sentences, position_statements
from shotorder.report.size_finding import size_sentences
from shotorder.report.source_finding import source_sentences
from shotorder.report.statement import opening
from shotorder.report.zero_shot_finding import best_zero_shot, zero_shot_statements
from shotorder.store.formats import Manifest, Plan
from shotorder.store.results import Results


@dataclass(frozen=True)
class StudyFindings:
    """Sentences, by the question that they answer. `real` opens the report."""

    real: list[str]
    factors: list[str]
    position: list[str]
    source: list[str]
    remedies: list[str]
    choice: list[str]
    size: list[str]
    transfer: list[str]


def findings(
    results: Results, manifest: Manifest, analysis: Analysis, transfers: Sequence[Transfer] = ()
) -> StudyFindings:
    plan, limits = results.plan, list(cautions(results, manifest, analysis))
    carried = list(map(_transfer, transfers))
    flaws = [
        *truncation_statements(manifest),
        *left_out_statements(analysis),
        *collapse_statements(analysis),
    ]
    if plan.confirmation and analysis.contrasts:
        confirmed = in_own_report(plan, plan.confirmation, analysis)
        return StudyFindings(
            [*opening([confirmed, *flaws]), *limits], [], [], [], [], [], [], carried
        )
    statements = [
        *position_statements(analysis.position_bias),
        *factor_statements(analysis.factor_effects),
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
        confirmed = in_runs_report(plan, use.confirmation, use.contrast, analysis)
        if use.contrast.p < ALPHA:
            statements.append(confirmed)
        else:
            choice += confirmed.sentences
    real = [*opening(statements), *limits]
    return StudyFindings(
        real=real,
        factors=list(ranking_sentences(analysis.factor_effects)),
        position=list(position_sentences(analysis.position_bias, real[0])),
        source=source_sentences(results, analysis),
        remedies=list(_remedies(analysis)),
        choice=choice,
        size=list(size_sentences(plan, analysis.size)),
        transfer=carried,
    )


def _verb(interval: list[float], above: str, below: str, unclear: str) -> str:
    """By which side of zero the whole interval lies on."""
    if interval[0] > 0:
        return above
    return below if interval[1] < 0 else unclear


def _remedies(analysis: Analysis) -> Iterator[str]:
    for method, each in analysis.remedies.items():
        if each.delta is None or each.interval is None:  # The raw result itself.
            continue
        if each.collapse:
            yield (
                f"{REMEDIES[method]} ends in a collapse: in {each.collapsed_conditions:,} of "
                f"{counted(each.conditions, 'condition')} it predicts nearly one class, so a "
                "narrow spread there is not stability."
            )
        else:
            raw = analysis.remedies["raw"]
            verb = _verb(each.interval, "raises", "lowers", "doesn't clearly change")
            yield (
                f"{REMEDIES[method]} {verb} mean accuracy: {percent(each.mean)} against "
                f"{percent(raw.mean)} ({points(each.delta)} points, "
                f"{interval_clause(each.interval)})."
            )


def _choice(plan: Plan, analysis: Analysis) -> Iterator[str]:
    best = analysis.best_condition
    if not best:
        return
    outcome, zero_shot = analysis.conditions[best.best], best_zero_shot(plan, analysis)
    tied = sum(each.correct == outcome.correct for each in analysis.conditions.values()) - 1
    missing = left_out_conditions(analysis)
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

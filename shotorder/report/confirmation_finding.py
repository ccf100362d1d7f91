"""What a test on the reserved items showed, and what it left out."""

from shotorder.analysis.analyse import Analysis
from shotorder.analysis.effects import Contrast
from shotorder.analysis.intervals import ALPHA
from shotorder.report.numbers import counted, interval_clause, p_clause, percent, points
from shotorder.report.recommendation import HeldOutTest, for_study
from shotorder.report.statement import Rank, Statement
from shotorder.report.zero_shot_finding import best_zero_shot
from shotorder.store.formats import Confirmation, Plan


def in_own_report(plan: Plan, use: Confirmation, analysis: Analysis) -> Statement:
    """For the confirmation's folder, which holds its two conditions and nothing of the run."""
    contrast, items = analysis.contrasts[0], counted(analysis.items, "item")
    details = [f"The prediction changed on {contrast.flips:,} of {items}."]
    if plan.study.zero_shot and not best_zero_shot(plan, analysis):
        details.append("Zero-shot took no part in this test, and could be better than both.")
    advice = _advice(HeldOutTest.of(plan, ".", use, contrast.delta or 0, contrast.p))
    return Statement(Rank.CONFIRMED, _fact(use, contrast), advice, details)


def in_runs_report(
    plan: Plan, use: Confirmation, contrast: Contrast, analysis: Analysis
) -> Statement:
    """For the run that was confirmed, whose own items may speak against the winner."""
    test = HeldOutTest.of(plan, ".", use, contrast.delta or 0, contrast.p)
    winner, recommended = test.winner, for_study(plan, analysis)
    outcome, zero_shot = analysis.conditions.get(winner), best_zero_shot(plan, analysis)
    caveats = []
    is_untested = zero_shot and zero_shot.condition not in (use.choice, use.baseline)
    if is_untested and outcome and zero_shot and zero_shot.outcome.correct > outcome.correct:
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
    if winner != recommended.condition or not test.is_significant:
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

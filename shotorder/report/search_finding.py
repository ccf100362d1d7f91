"""A search in words: what to ship, what it gains, and what it cost."""

from collections.abc import Iterator

from shotorder.analysis.intervals import ALPHA
from shotorder.report.cautions import truncation_caution
from shotorder.report.numbers import counted, interval_clause, percent, points, unit_of
from shotorder.search.outcome import Gain, Outcome
from shotorder.store.formats import Plan
from shotorder.store.search_log import SearchLog

_NEARLY_ALL, _FEW_ITEMS = 0.9, 50


def search_findings(plan: Plan, log: SearchLog, outcome: Outcome) -> dict[str, list[str]]:
    return {
        "verdict": [verdict(outcome, is_judge=bool(plan.criteria))],
        "cautions": list(cautions(plan, outcome)),
        "cost": list(_cost(plan, log)),
    }


def verdict(outcome: Outcome, is_judge: bool) -> str:
    """One sentence."""
    chosen, recommended = outcome.chosen, outcome.recommended
    if outcome.accuracy is None:
        return (
            "Nothing is confirmed: no reserved item has both a label and answers, so "
            f"{recommended} is only the best guess."
        )
    named = str(recommended)
    if recommended != chosen and recommended.condition == chosen.condition:
        named += " without calibration"
    lead = {
        "choice": f"Nothing was shown to beat your first prompt, but {named} is the best guess",
        "first": f"Nothing beat your first prompt, so keep {named}",
        "zero_shot": f"Nothing beat the prompt with no examples, so ship {named}",
    }[str(outcome.ship)]
    is_shown = outcome.over_first and outcome.over_first.is_shown
    if outcome.ship == "choice" and is_shown and not outcome.outage_could_explain_gain:
        lead = f"Ship {named}"
    subject = "it" if recommended == chosen else f"the search's choice, {chosen},"
    items = counted(outcome.items, "held-out item")
    if outcome.earlier_uses:
        items = f"{counted(outcome.items, 'reserved item')} (use {outcome.earlier_uses + 1})"
    result = f"{'agrees with people to' if is_judge else 'scores'} {percent(outcome.accuracy)}"
    rivals = (outcome.over_first, "your first prompt"), (outcome.over_zero_shot, "no examples")
    if gains := [_gain(gain, rival) for gain, rival in rivals if gain]:
        result += f", {' and '.join(gains)}"
    if outcome.failed:
        counts = ", ".join(f"{number:,} in {name}" for name, number in outcome.failed.items())
        result += f"; answers that failed count as wrong ({counts})"
    if outcome.lost:
        result += f"; an outage took {outcome.lost:,} more, which count for no prompt"
        result += " and could explain the gain" if outcome.outage_could_explain_gain else ""
    return f"{lead}: on {items} {subject} {result}."


def _gain(gain: Gain, rival: str) -> str:
    interval = interval_clause(gain.interval) + (", so perhaps chance" if gain.p >= ALPHA else "")
    return f"{points(gain.delta)} points ({interval}) against {percent(gain.accuracy)} for {rival}"


def cautions(plan: Plan, outcome: Outcome) -> Iterator[str]:
    if outcome.maybe_truncated:
        yield truncation_caution(outcome.maybe_truncated)
    if outcome.earlier_uses:
        yield (
            "The reserved items were used before, so they are no longer held out. Test the "
            "prompt on fresh items before you rely on it."
        )
    if outcome.lost_in_rounds:
        yield (
            f"An outage took {counted(outcome.lost_in_rounds, 'answer')} in the rounds. That "
            "counted as wrong, so a better prompt may have dropped out."
        )
    if outcome.unlabelled:
        yield (
            f"The test leaves out {counted(outcome.unlabelled, 'reserved item')} that people "
            "didn't grade or couldn't assess."
        )
    if outcome.accuracy is None or outcome.uncalibrated is None:
        return
    if outcome.items < _FEW_ITEMS:
        yield "So few items can show only a large gain; raise items.reserve."
    if plan.criteria:
        yield "Agreement is 100% less the mean error against people, as a share of the scale."
    prompt = outcome.recommended
    if prompt.calibration == "batch":
        yield (
            f"Without its calibration {outcome.choice} scores {percent(outcome.uncalibrated)}. "
            "What it is compared with is uncalibrated."
        )
    subject = "The choice" if prompt == outcome.chosen else f"The prompt {prompt}"
    if (outcome.commonest_answer or 0) >= _NEARLY_ALL:
        yield f"{subject} gives one answer to {percent(outcome.commonest_answer or 0)} of items."
    if outcome.best_constant and outcome.best_constant >= outcome.accuracies[prompt] > 0:
        yield (
            f"Always giving the same answer could score {percent(outcome.best_constant)}. "
            f"{subject} doesn't beat that."
        )


def _cost(plan: Plan, log: SearchLog) -> Iterator[str]:
    candidates = len({each.candidate for each in plan.conditions})
    kind = "configuration" if plan.criteria else "condition"
    yield (
        f"The search tried {len(log.items_seen()):,} of {counted(candidates, kind)} in "
        f"{counted(len(log.rounds), 'round')}, for {log.tokens:,} {unit_of(plan)}: "
        f"{percent(log.tokens / log.grid_tokens)} of the whole grid's {log.grid_tokens:,}."
    )
    if plan.search and plan.search.held_back:
        yield (
            f"The study reserved no items, so it held back {len(plan.reserved):,} and searched on "
            f"{len(plan.items):,}."
        )

"""A search in words: what to ship, what it gains, and what it cost."""

import shlex
from collections.abc import Iterator

from shotorder.analysis.intervals import ALPHA
from shotorder.report.numbers import counted, interval_clause, percent, points, unit_of
from shotorder.search.outcome import Gain, Outcome
from shotorder.store.formats import Plan
from shotorder.store.search_log import SearchLog

_NEARLY_ALL = 0.9


def search_findings(plan: Plan, log: SearchLog, outcome: Outcome) -> dict[str, list[str]]:
    return {
        "verdict": [verdict(outcome, is_judge=bool(plan.criteria))],
        "cautions": list(_cautions(plan, outcome)),
        "cost": list(_cost(plan, log)),
    }


def verdict(outcome: Outcome, is_judge: bool) -> str:
    """One sentence."""
    chosen = outcome.choice + (" with batch calibration" if outcome.calibration == "batch" else "")
    if outcome.accuracy is None:
        why = "too many of its answers failed" if outcome.failed else "none of them has a label"
        return f"Nothing is confirmed: the search chose {chosen}, but on the reserved items {why}."
    is_itself = outcome.calibration == "none" and shipped(outcome) == outcome.choice
    lead = {
        "choice": f"Ship {chosen}",
        "first": f"Nothing was shown to beat your first prompt, so keep {outcome.first}",
        "zero_shot": f"Nothing beat the prompt with no examples, so ship {outcome.zero_shot}",
    }[str(outcome.ship)]
    subject = "it" if is_itself or outcome.ship == "choice" else f"the search's choice, {chosen},"
    items = counted(outcome.items, "held-out item")
    if outcome.earlier_uses:
        items = f"{counted(outcome.items, 'reserved item')} (use {outcome.earlier_uses + 1})"
    result = f"{'agrees with people to' if is_judge else 'scores'} {percent(outcome.accuracy)}"
    rivals = (outcome.over_first, "your first prompt"), (outcome.over_zero_shot, "no examples")
    gains = " and ".join(_gain(gain, rival) for gain, rival in rivals if gain)
    return f"{lead}: on {items} {subject} {result}{', ' if gains else ''}{gains}."


def shipped(outcome: Outcome) -> str | None:
    return {"choice": outcome.choice, "first": outcome.first, "zero_shot": outcome.zero_shot}.get(
        outcome.ship or ""
    )


def export_flags(outcome: Outcome) -> str:
    """What `export` needs to give the prompt that the verdict names, if that isn't the choice."""
    name = shipped(outcome)
    if (
        not name
        or outcome.ship == "choice"
        or (name, "none") == (outcome.choice, outcome.calibration)
    ):
        return ""
    return f" --choose {shlex.quote(name)} --calibration none"


def _gain(gain: Gain, rival: str) -> str:
    doubt = ", so perhaps chance" if gain.p >= ALPHA else ""
    return f"{points(gain.delta)} points against {rival} ({interval_clause(gain.interval)}{doubt})"


def _cautions(plan: Plan, outcome: Outcome) -> Iterator[str]:
    if outcome.earlier_uses:
        yield (
            "The reserved items were used before, so they are no longer held out. Test the "
            "choice on fresh items before you rely on it."
        )
    if outcome.accuracy is None or outcome.uncalibrated is None:
        return
    for name in outcome.failed:
        yield f"Over a tenth of the answers of {name} failed, so no gain over it was measured."
    if plan.criteria:
        yield "Agreement is 100% less the mean error against people, as a share of the scale."
    if outcome.calibration == "batch":
        yield (
            f"Without its calibration {outcome.choice} scores {percent(outcome.uncalibrated)}. "
            "What it is compared with is uncalibrated."
        )
    if (outcome.commonest_answer or 0) >= _NEARLY_ALL:
        yield f"The choice gives one answer to {percent(outcome.commonest_answer or 0)} of items."
    if (outcome.commonest_label or 0) >= outcome.accuracy > 0:
        yield (
            f"Always giving the commonest label would score {percent(outcome.commonest_label or 0)}"
            ", which the choice doesn't beat."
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

"""From an estimate and a limit to a check of the `reliability` rule, and its figures as text."""

from math import ceil

from shotorder.analysis.agreement import Estimate
from shotorder.judge.answers import Answers
from shotorder.judge.schema import Check, Decision

_MOST_NEEDED = 100_000
# Krippendorff's lowest alpha for any conclusion lies this far under his usual 0.8.
TENTATIVE = 2 / 3
ALPHA_MARGIN = 0.8 - TENTATIVE


def undecided(name: str, sentence: str, next_step: str) -> Check:
    return Check(name=name, decision="INCONCLUSIVE", sentence=sentence, next_step=next_step)


def decided(
    name: str,
    found: Estimate,
    limit: float,
    outcome: tuple[bool, bool],
    sentence: str,
    distance: float,
) -> Check:
    """`outcome` is whether it passes and whether it fails. `distance` is to where it would."""
    decision: Decision = "PASS" if outcome[0] else "FAIL" if outcome[1] else "INCONCLUSIVE"
    needed = items_needed(found, distance) if decision == "INCONCLUSIVE" else None
    return Check(
        name=name,
        decision=decision,
        value=found.value,
        interval=(found.low, found.high),
        limit=limit,
        items=found.items,
        items_needed=needed,
        sentence=sentence,
    )


def items_needed(found: Estimate, distance: float) -> int | None:
    """For the interval to shrink to `distance` on either side, if the estimate stays."""
    half = max(found.high - found.value, found.value - found.low)
    if found.items * half**2 >= _MOST_NEEDED * distance**2:
        return None
    return max(found.items + 1, ceil(found.items * (half / distance) ** 2))


def points(found: Estimate, width: float) -> str:
    value, low, high = (f"{width * x:+z.2f}" for x in (found.value, found.low, found.high))
    return f"{value} (90% interval {low} to {high})"


def percent(found: Estimate) -> str:
    return f"{found.value:z.1%} (90% interval {max(found.low, 0):.1%} to {min(found.high, 1):.1%})"


def unit(answers: Answers) -> float:
    return 1 if answers.scores.is_nominal else answers.width


def at_most(name: str, found: Estimate, limit: float, sentence: str) -> Check:
    outcome = found.high <= limit, found.value > limit and found.low > 0
    distance = limit - found.value if found.value <= limit else found.value
    return decided(name, found, limit, outcome, sentence, distance)


def within(name: str, found: Estimate, limit: float, sentence: str, excused: bool = False) -> Check:
    size, is_clear = abs(found.value), found.low > 0 or found.high < 0
    outcome = excused or max(-found.low, found.high) <= limit, size > limit and is_clear
    return decided(name, found, limit, outcome, sentence, limit - size if size <= limit else size)

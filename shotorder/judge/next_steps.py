"""What to do about a check that can't be decided."""

import shlex
from math import ceil, floor

from shotorder.judge.deciding import ALPHA_MARGIN
from shotorder.judge.schema import Check

MORE_ANSWERS = (
    "Score more items or fix the answers that fail, or else relax --min-items or --max-failed."
)
VARIED_GRADES = "Read a few of its replies, and check that the items deserve different grades."
ADD_LABELS = "Add people's scores, since only they can tell which version is right."
# More items than this many times those at hand are seldom to be had.
_WITHIN_REACH = 10
_NEED_LABELS = ("error", "kappa", "chance")


def next_step(check: Check, criterion: str | None) -> str:
    """For a check whose interval reaches across its limit."""
    kind, steps = check.name.removeprefix("zero-shot "), []
    if check.items_needed:
        items = "labelled items" if kind in _NEED_LABELS else "items"
        steps.append(f"About {check.items_needed:,} {items} would settle it.")
        if check.items_needed <= _WITHIN_REACH * (check.items or 0):
            return steps[0]
    else:
        steps.append("More items are unlikely to settle it.")
    if kind == "chance":
        steps.append("Read the items on which it disagrees with people, and revise its prompt.")
    else:
        name, value = _passing_limit(kind, check)
        limit = shlex.quote(f"{criterion}.{name}={value:g}" if criterion else f"{name}={value:g}")
        steps.append(f"Revise the judge, or accept this result with --limit {limit}.")
    return " ".join(steps)


def _passing_limit(kind: str, check: Check) -> tuple[str, float]:
    """The limit that decides the check, and the strictest whole percent at which it passes."""
    value, (low, high) = check.value or 0, check.interval or (0, 0)
    if kind in ("reliability", "new items"):
        return "alpha", max(0, floor(100 * min(value, low + ALPHA_MARGIN)) / 100)
    if kind == "swap":
        return "swap", max(0, floor(100 * low) / 100)
    needed = {"shift": max(-low, high), "kappa": -value}.get(kind, high)
    return "unscored" if kind == "abstaining" else kind, min(1, ceil(100 * needed) / 100)

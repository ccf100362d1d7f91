"""How numbers, names and statements read in a report."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import count as count_from

import numpy as np

from shotorder.stats.factors import factor_name as factor_name
from shotorder.stats.inference import ALPHA
from shotorder.stats.sources import Levels
from shotorder.store.formats import Level, Plan

_SMALLEST_P = 0.0001
_LARGE_DIFFERENCE = 0.15
REMEDIES = {
    "raw": "No remedy",
    "batch": "Batch calibration",
    "contextual": "Contextual calibration",
    "ensemble": "Order ensembling",
}
MEASURES = {"global_entropy": "GlobalE", "local_entropy": "LocalE"}


def percent(share: float) -> str:
    return f"{share:.1%}"


def points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def size_in_points(difference: float) -> str:
    return f"{100 * difference:.1f}"


def end_in_points(end: float) -> str:
    """An interval's end, with the decimals that it takes to show its side of zero."""
    if end and not float(points(end)):
        return np.format_float_positional(100 * end, precision=1, fractional=False, sign=True)
    return points(end)


def p_value(p: float) -> str:
    """Format p with enough digits to show which side of 0.05 it is on."""
    if p < _SMALLEST_P:
        return f"< {_SMALLEST_P}"
    texts = (f"{p:.{digits}g}" for digits in count_from(2))
    return next(text for text in texts if float(text) != ALPHA or p == ALPHA)


def p_clause(p: float) -> str:
    return f"p {p_value(p)}" if p < _SMALLEST_P else f"p = {p_value(p)}"


def interval_clause(interval: Sequence[float]) -> str:
    return f"95% interval {end_in_points(interval[0])} to {end_in_points(interval[1])}"


def is_too_wide(interval: Sequence[float]) -> bool:
    """Whether an interval that holds zero also holds a large difference."""
    return max(map(abs, interval)) > _LARGE_DIFFERENCE


def decimal(value: float) -> str:
    return f"{value:z.3f}"


def small(value: float) -> str:
    return f"{value:.2g}"


def count(value: int) -> str:
    return f"{value:,}"


def unit_of(plan: Plan) -> str:
    """What a search's budget counts."""
    return "tokens" if plan.record_kind == "scored" else "calls"


def counted(number: int, noun: str) -> str:
    """Such as "1 item" or "2,000 items"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def position_heading(factor: str) -> str:
    return {"option_order": "option's position", "swap": "answer as shown"}.get(factor, "position")


def file_name(factor: str) -> str:
    """Name a factor's table and figure. A column's own name could be a path."""
    return re.sub(r"[\W_]+", "-", factor)


def level_name(factor: str, level: Level) -> str:
    if factor == "shots":
        return counted(int(level), "shot")
    return f"set {level}" if factor == "set" else str(level)


def level_names(levels: Levels) -> list[str]:
    return [level_name(factor, level) for factor, level in levels.items() if level is not None]


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    """Such as "a, b and c"."""
    *others, last = list(names) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


class Rank(IntEnum):
    """What is known stands before what is uncertain, and what decides most before the rest."""

    MAYBE_TRUNCATED = auto()
    MUCH_LEFT_OUT = auto()
    CONFIRMED = auto()
    EXAMPLES_HURT = auto()
    MOVES_ACCURACY = auto()
    CONFIRMED_WITH_CAVEAT = auto()
    PREDICTIONS_CHANGED = auto()
    ALL_COLLAPSED = auto()
    NO_SKILL = auto()
    EXAMPLES_HELP_A_COLLAPSE = auto()
    LITTLE_LEFT_OUT = auto()
    WITHIN_NOISE = auto()
    PREDICTIONS_UNCHANGED = auto()
    UNCLEAR = auto()
    NOT_STUDIED = auto()
    FOR_COMPARISON = auto()


@dataclass(frozen=True)
class Statement:
    rank: Rank
    # A sentence without its full stop, and a clause that says what to do about it.
    fact: str
    advice: str
    details: Sequence[str] = ()
    # Whether to leave it out unless it comes first, because a later section says the same.
    only_opens: bool = False
    # Within a rank the largest comes first. For accuracy, this is a standard deviation.
    size: float = 0

    @property
    def sentences(self) -> list[str]:
        return [f"{self.fact}.", *self.details]


def opening(statements: Iterable[Statement]) -> list[str]:
    """The sentences in rank order. Only the first gives advice, so no advice conflicts."""
    first, *others = sorted(statements, key=lambda statement: (statement.rank, -statement.size))
    later = [sentence for other in others if not other.only_opens for sentence in other.sentences]
    return [f"{first.fact}, so {first.advice}.", *first.details, *later]

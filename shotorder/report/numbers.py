"""How numbers read in a report. Rounding never carries one across the line that decides."""

from collections.abc import Sequence
from itertools import count as count_from

import numpy as np

from shotorder.analysis.intervals import ALPHA
from shotorder.store.formats import Plan

_SMALLEST_P = 0.0001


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
    """With the digits that it takes to show its side of 0.05."""
    if p < _SMALLEST_P:
        return f"< {_SMALLEST_P}"
    texts = (f"{p:.{digits}g}" for digits in count_from(2))
    return next(text for text in texts if float(text) != ALPHA or p == ALPHA)


def p_clause(p: float) -> str:
    return f"p {p_value(p)}" if p < _SMALLEST_P else f"p = {p_value(p)}"


def interval_clause(interval: Sequence[float]) -> str:
    return f"95% interval {end_in_points(interval[0])} to {end_in_points(interval[1])}"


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

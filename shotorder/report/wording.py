"""How numbers and names read in a report."""

import re
from collections.abc import Iterable, Sequence
from itertools import count as count_from

import numpy as np

from shotorder.report import sentences as say
from shotorder.stats.factors import entries_of as entries_of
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


def is_clear(p: float | None, alpha: float = ALPHA) -> bool:
    return p is not None and p < alpha


def p_clause(p: float, alpha: float = ALPHA) -> str:
    """Where several tests share the 5%, say why a p under 0.05 isn't enough."""
    needed = f", and under {alpha:.2g} is needed" * (alpha <= p < ALPHA)
    # A permutation test can't give less than this.
    sign = "≤" if p == _SMALLEST_P else "="
    return f"p {p_value(p)}" if p < _SMALLEST_P else f"p {sign} {p_value(p)}{needed}"


def gain_sentence(delta: float, interval: Sequence[float], p: float) -> str:
    verdict = say.VERDICTS[int(np.sign(delta)) if is_clear(p) else 0]
    return say.GAIN.format(
        points=points(delta), interval=interval_clause(interval), p=p_clause(p), verdict=verdict
    )


def reserved_items(number: int, earlier_uses: int) -> str:
    return counted(number, "reserved item") + f" (use {earlier_uses + 1})" * bool(earlier_uses)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def prompt_name(condition: str) -> str:
    """In a sentence, the name `zero` would read as a number."""
    return "zero-shot" if condition == "zero" else condition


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

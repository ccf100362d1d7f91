"""Ratings that lie between the grades of a scale, as a mean of several people's does."""

import math
from decimal import Decimal

from shotorder.data import labels
from shotorder.study.judge import Scale


def rating_of(label: str, scale: Scale | None) -> float | None:
    """None unless `label` is a number within the scale."""
    number = labels.folded(label)
    if scale and isinstance(number, Decimal) and scale.min <= float(number) <= scale.max:
        return float(number)
    return None


def rounded(rating: float, scale: Scale, how: str) -> int:
    """The position of its grade. Halfway goes up."""
    # So that a mean saved as 2.9999999999999996 is a 3.
    steps = round((rating - scale.min) / scale.step, 9)
    if how == "up":
        return math.ceil(steps)
    return math.floor(steps if how == "down" else steps + 0.5)

"""Match the labels in a data file to positions among the choices."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import lru_cache

from shotorder.errors import InputError, brief
from shotorder.study.judge import Scale

# A comma before exactly three digits could be a thousands separator, so it isn't a decimal comma.
_NUMBER = re.compile(
    r"[+-]?([0-9]{1,30}(\.[0-9]{0,30}|,[0-9]{1,2})?|\.[0-9]{1,30})(e[+-]?[0-9]{1,2})?"
)
# As pandas, R, SQL and spreadsheets write a missing value.
_NO_VALUE = re.compile(r"nan|<?na>?|#?n/a|null|#[a-z/0]+[!?]", re.IGNORECASE)


@lru_cache(maxsize=4096)
def folded(label: str) -> str | Decimal:
    """A label without its letter case, padding, Unicode form and number spelling."""
    text = unicodedata.normalize("NFKC", label).strip().casefold()
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text


@lru_cache(maxsize=4096)
def code_of(label: str) -> str:
    """As `folded`, but 1.1 and 1.10, or 1 and 01, stay apart: they can be two classes' codes."""
    text = unicodedata.normalize("NFKC", label).strip().casefold()
    if not _NUMBER.fullmatch(text):
        return text
    return re.sub(r"^\+|(?<=\d)\.0*$", "", text.replace(",", "."))


def spells_no_value(cell: object) -> bool:
    return isinstance(cell, str) and bool(_NO_VALUE.fullmatch(cell.strip()))


def label_text(value: object) -> str | None:
    """None for a missing label."""
    is_missing = value is None or value != value or not str(value).strip()
    return None if is_missing else str(value)


@lru_cache(maxsize=4096)
def match(label: str, names: tuple[str, ...]) -> int | None:
    if label in names:
        return names.index(label)
    matches = {name for name in names if folded(name) == folded(label)}
    if len(matches) > 1:
        raise InputError(
            f"the label {brief(label)} could be any of {sorted(matches)}; spell it exactly"
        )
    return names.index(matches.pop()) if matches else None


def position(label: str, choices: Sequence[str]) -> int | None:
    number = folded(label)
    is_position = isinstance(number, Decimal) and 0 <= number < len(choices) and number % 1 == 0
    return int(number) if is_position else None


# How a label can pick from a list of choices, in order of preference.
WAYS: list[Callable[[str, tuple[str, ...]], int | None]] = [match, position]


def rating_of(label: str, scale: Scale | None) -> float | None:
    """None unless `label` is a number within the scale."""
    number = folded(label)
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

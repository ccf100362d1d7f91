"""Read a score file's cells as numbers, whichever decimal mark they have."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from shotorder import limits
from shotorder.data.labels import folded, label_text
from shotorder.data.lists import parse_list
from shotorder.errors import InputError, brief
from shotorder.store.table import NO_NUMBER
from shotorder.study import wording

_VERDICTS = {"met": 1.0, "unmet": 0.0, "not met": 0.0, "true": 1.0, "false": 0.0}
_VERDICTS |= dict.fromkeys(wording.SPELLINGS[2], NO_NUMBER)
_PASS_FAIL: dict[str | Decimal, float] = {"pass": 1.0, "fail": 0.0}
_LARGEST = 1e12
# By decimal mark. Thousands are set off by the other mark, a space or an apostrophe.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=[.,]?[0-9])([0-9]*|[1-9][0-9]{{0,2}}([{other} '][0-9]{{3}})+)"
        rf"([{mark}][0-9]*)?(e[+-]?[0-9]{{1,3}})?"
    )
    for mark, other in (".,", ",.")
}


def _readings(cell: Any) -> dict[str, float]:
    """The cell's value under each decimal mark that gives it one."""
    if isinstance(cell, float):
        return dict.fromkeys(_NUMBERS, float(cell) if np.isfinite(cell) else np.nan)
    text = folded(str(cell))
    if text in _VERDICTS:
        return dict.fromkeys(_NUMBERS, _VERDICTS[str(text)])
    if isinstance(text, Decimal):
        text = str(cell).strip() if str(cell).strip().isascii() else str(text)
    text = text.lower().replace("\N{MINUS SIGN}", "-")
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if pattern.fullmatch(text):
            value = float(re.sub(rf"[^0-9e+{mark}-]", "", text).replace(",", "."))
            readings[mark] = value if abs(value) <= _LARGEST else np.nan
    return readings


class ScoreCells:
    """Reads the cells of one file. `column` is all its scores, which show its decimal mark."""

    def __init__(
        self, column: Iterable[Any], values: Mapping[str | Decimal, float] | None = None
    ) -> None:
        """`values` has the score of each cell, folded, that the user has given one."""
        texts, has_numbers = set(), False
        for cell in column:
            if isinstance(cell, str):
                texts.add(cell)
            has_numbers |= isinstance(cell, int | float)
        self._known = {text: _readings(text) for text in texts}
        has_numbers |= any(self._known.values())
        # Among numbers, and with no PASS, FAIL says that the call failed.
        are_verdicts = "pass" in map(folded, texts) or not has_numbers
        self._values = (_PASS_FAIL if are_verdicts else {}) | dict(values or {})
        # The cells that only one mark can read.
        self._plain: dict[str, list[str]] = {mark: [] for mark in _NUMBERS}
        for text, readings in self._known.items():
            if len(readings) == 1:
                self._plain[next(iter(readings))].append(text)

    def score(self, cell: Any, scale: tuple[float, float] | None = None) -> float:
        """NaN for what is no score. That includes N/A, which most tools write for a missing one."""
        if self._values and (value := self._values.get(folded(str(cell)))) is not None:
            return value
        readings = self._known.get(cell) if isinstance(cell, str) else None
        readings = readings or _readings(cell)
        values = {value for value in readings.values() if not np.isnan(value)}
        if len(values) < 2:
            return values.pop() if values else np.nan
        within = [value for value in values if scale and scale[0] <= value <= scale[1]]
        if len(within) == 1:
            return within[0]
        if mark := self._mark_for(cell):
            return readings[mark]
        raise InputError(
            f"the score {brief(cell)} could be {min(values):g} or {max(values):g}, and the other "
            "scores don't settle it.\nPass --scale MIN MAX, or save the file with decimal points "
            "and no thousands separator."
        )

    def any_score(self, cell: Any) -> float:
        """Read a cell as `score` does, but take the smaller reading of one such as 1,234."""
        try:
            return self.score(cell)
        except InputError:
            return min(_readings(cell).values(), key=abs)

    def _mark_for(self, cell: str) -> str | None:
        """The decimal mark of a cell such as 1,234 or 1.234, if the other cells leave no doubt."""
        mark, other = (",", ".") if "," in cell else (".", ",")
        if not self._plain[other]:
            return mark if mark == "." or self._plain[mark] else None
        groups_thousands = any(mark in text for text in self._plain[other])
        return other if groups_thousands and not self._plain[mark] else None

    def example_scores(self, cell: Any) -> tuple[float | None, ...] | None:
        """None for a blank cell, and for each example that has no number."""
        if label_text(cell) is None:
            return None
        is_bare = isinstance(cell, str) and not cell.lstrip().startswith("[")
        listed = self._split(cell.strip()) if is_bare else parse_list(cell)
        listed = listed if isinstance(listed, list) else [listed]
        values = [NO_NUMBER if entry is None else self.score(entry) for entry in listed]
        if np.isnan(values).any() or len(values) > limits.SHOTS:
            raise InputError(
                f"example_scores is {brief(cell)}, not a list of scores such as [1, 5, 3]"
            )
        return tuple(None if value == NO_NUMBER else value for value in values)

    def _split(self, text: str) -> list[str]:
        """A comma separates only where nothing else does, because it can be a decimal mark."""
        if re.search(r"[;|\s]", text):
            return re.split(r"\s*[;|]\s*|,?\s+", text)
        if self._plain[","] and "," in _readings(text) and "," in text:
            raise InputError(
                f"example_scores is {brief(text)}, which in a file with decimal commas could be "
                f"one score or two. Write [{text.replace(',', '.')}] or [{text.replace(',', ', ')}]"
            )
        return text.split(",")

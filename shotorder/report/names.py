"""What remedies, measures, factors and levels are called in a report."""

from collections.abc import Iterable

from shotorder.analysis.sources import Levels
from shotorder.report.numbers import counted
from shotorder.store.formats import Level

REMEDIES = {
    "raw": "No remedy",
    "batch": "Batch calibration",
    "contextual": "Contextual calibration",
    "ensemble": "Order ensembling",
}
MEASURES = {"global_entropy": "GlobalE", "local_entropy": "LocalE"}
POSITIONS = {"option_order": "option's position", "swap": "answer as shown"}
# Only for the factors whose own name wouldn't read well.
_FACTORS = {
    "shots": "shot count",
    "order": "example order",
    "set": "example set",
    "choices": "label words",
    "swap": "response order",
}


def factor_name(factor: str) -> str:
    return _FACTORS.get(factor, factor.replace("_", " "))


def level_name(factor: str, level: Level) -> str:
    if factor == "shots":
        return counted(int(level), "shot")
    return f"set {level}" if factor == "set" else str(level)


def level_names(levels: Levels) -> list[str]:
    return [level_name(factor, level) for factor, level in levels.items() if level is not None]


def listed(names: Iterable[str]) -> str:
    """Such as "a, b and c"."""
    *others, last = list(names) or [""]
    return f"{', '.join(others)} and {last}" if others else last

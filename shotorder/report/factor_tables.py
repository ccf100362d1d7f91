"""The tables of factors and positions, which a study's report and a judge's both show."""

from shotorder.analysis.factor_effects import FactorEffect
from shotorder.report.names import factor_name
from shotorder.report.numbers import count, p_value, percent, size_in_points
from shotorder.report.table import INTERVAL, Columns, ReportTable


def factor_tables(effects: dict[str, FactorEffect]) -> dict[str, ReportTable]:
    return {"flip-rates": _flip_rates(effects), "accuracy-spread": _spread(effects)}


def _flip_rates(effects: dict[str, FactorEffect]) -> ReportTable:
    rows, floors = effects.values(), [each.noise_floor for each in effects.values()]
    columns: Columns = {
        "factor": (str, list(map(factor_name, effects))),
        "levels": (count, [x.levels for x in rows]),
        "flip rate": (percent, [x.flip_rate for x in rows]),
        INTERVAL: (percent, [x.flip_rate_interval for x in rows]),
        "noise floor": (percent, [x.flip_rate if x else None for x in floors]),
        "p": (p_value, [x.p if x else None for x in floors]),
    }
    note = "How often two prompts that differ in this factor alone give an item different answers."
    if any(floors):
        note += " The noise floor is the same between identical prompts, and p compares the two."
    return ReportTable("Flip rates", columns, note)


def _spread(effects: dict[str, FactorEffect]) -> ReportTable:
    known = {name: each for name, each in effects.items() if each.accuracy_sd is not None}
    rows, shares = known.values(), [x.share_interval or [None, None] for x in known.values()]
    columns: Columns = {
        "factor": (str, list(map(factor_name, known))),
        "standard deviation": (size_in_points, [x.accuracy_sd for x in rows]),
        INTERVAL: (size_in_points, [x.accuracy_sd_interval for x in rows]),
        "p": (p_value, [x.p for x in rows]),
        "share": (percent, [x.share for x in rows]),
        "share, at least": (percent, [low for low, _ in shares]),
        "share, at most": (percent, [high for _, high in shares]),
        "p for log-probability": (p_value, [x.log_probability_p for x in rows]),
    }
    note = (
        "In points of accuracy, across the levels that were tried, with all else fixed and the "
        "items' noise taken out. A share is of the sum of these variances. Each p takes its "
        "factor alone."
    )
    return ReportTable("Spread in accuracy", columns, note)

"""The tables of factors and positions, which a study's report and a judge's both show."""

from shotorder.analysis.factor_effects import FactorEffect
from shotorder.analysis.positions import PositionBias
from shotorder.report.names import POSITIONS, factor_name
from shotorder.report.numbers import count, end_in_points, p_value, percent, points, size_in_points
from shotorder.report.table import CHANGE_INTERVAL, INTERVAL, Columns, ReportTable


def factor_tables(
    effects: dict[str, FactorEffect], biases: dict[str, PositionBias]
) -> dict[str, ReportTable]:
    found = {"flip-rates": _flip_rates(effects), "accuracy-spread": _spread(effects)}
    return found | {name.replace("_", "-"): _positions(name, x) for name, x in biases.items()}


def _positions(factor: str, bias: PositionBias) -> ReportTable:
    rows = bias.positions.values()
    columns: Columns = {
        POSITIONS[factor]: (str, list(bias.positions)),
        "share of answers": (percent, [x.share for x in rows]),
        "if position didn't matter": (percent, [x.fair_share for x in rows]),
        "lean": (points, [x.lean.delta for x in rows]),
        CHANGE_INTERVAL: (end_in_points, [x.lean.interval for x in rows]),
        "p": (p_value, [x.lean.p for x in rows]),
        "accuracy when it is right": (percent, [x.accuracy for x in rows]),
        INTERVAL: (percent, [x.accuracy_interval for x in rows]),
    }
    note = "The lean is the gap between the two shares, in points. Each p takes its row alone."
    return ReportTable(f"Position bias, by {factor_name(factor)}", columns, note)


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
    rows, shares = known.values(), [x.share_interval for x in known.values()]
    columns: Columns = {
        "factor": (str, list(map(factor_name, known))),
        "standard deviation": (size_in_points, [x.accuracy_sd for x in rows]),
        INTERVAL: (size_in_points, [x.accuracy_sd_interval for x in rows]),
        "p": (p_value, [x.p for x in rows]),
        "share": (percent, [x.share for x in rows]),
        "share, at least": (percent, [x[0] if x else None for x in shares]),
        "share, at most": (percent, [x[1] if x else None for x in shares]),
        "p for log-probability": (p_value, [x.log_probability_p for x in rows]),
    }
    note = (
        "In points of accuracy, across the levels that were tried, with all else fixed and the "
        "items' noise taken out. A share is of the sum of these variances. Each p takes its "
        "factor alone."
    )
    return ReportTable("Spread in accuracy", columns, note)

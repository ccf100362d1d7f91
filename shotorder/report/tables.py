"""The tables of a study's report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shotorder.report.table import CHANGE_INTERVAL, INTERVAL, Columns, ReportTable
from shotorder.report.wording import (
    MEASURES,
    POSITIONS,
    REMEDIES,
    count,
    decimal,
    end_in_points,
    factor_name,
    p_value,
    percent,
    points,
    size_in_points,
    small,
)
from shotorder.stats.analyse import Analysis
from shotorder.stats.effects import class_names
from shotorder.stats.factor_effects import FactorEffect
from shotorder.stats.positions import PositionBias
from shotorder.stats.ranking import KEPT_ORDERS, SetRanking, Transfer
from shotorder.stats.sources import Levels
from shotorder.store.formats import Plan
from shotorder.store.results import Results
from shotorder.study.values import RowId

_HOLM = (
    "The interval and p take each row alone, so among many rows some exclude zero by chance; "
    "Holm p allows for that."
)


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


def tables(plan: Plan, analysis: Analysis, transfers: Sequence[Transfer]) -> dict[str, ReportTable]:
    """Those that have rows, by the name that the page and the CSV files use."""
    found = {
        **factor_tables(analysis.factor_effects, analysis.position_bias),
        "sets": _sets(analysis),
        "conditions": _conditions(plan, analysis),
        "contrasts": _contrasts(analysis),
        "log-probability": _log_probability(analysis),
        "variance": _variance(analysis),
        "slot-pull": _slot_pull(analysis),
        "label-bias": _label_bias(analysis),
        "factors": _factors(analysis),
        "remedies": _remedies(analysis),
        "ranking": _ranking(analysis),
        "ranking-by-set": _ranking_by_set(analysis),
        "selection": _selection(analysis),
        "transfer": _transfer(transfers),
    }
    return {name: table for name, table in found.items() if table.rows}


def _sets(analysis: Analysis) -> ReportTable:
    rows = analysis.sets.values()
    columns: Columns = {
        "set": (str, list(analysis.sets)),
        "orders": (count, [x.orders for x in rows]),
        "mean accuracy": (percent, [x.mean for x in rows]),
        "standard deviation": (size_in_points, [x.sd for x in rows]),
        "range": (size_in_points, [x.range for x in rows]),
        "range by chance": (size_in_points, [x.chance_range for x in rows]),
        "items that flip": (count, [len(x.flipping_items) for x in rows]),
        "Cochran's Q": ("{:.1f}".format, [x.cochran_q for x in rows]),
        "p": (p_value, [x.p for x in rows]),
        "Holm p": (p_value, [x.p_holm for x in rows]),
    }
    note = (
        "Spreads are in points of accuracy. With no order effect, the range stays within "
        "'range by chance' 19 times in 20. That and p take each set alone; Holm p allows for "
        "their number."
    )
    return ReportTable("Spread across each set's orders", columns, note)


def _conditions(plan: Plan, analysis: Analysis) -> ReportTable:
    rows = analysis.conditions.values()
    columns: Columns = {
        "condition": (str, list(analysis.conditions)),
        "order": (str, [" ".join(map(str, x.permutation)) for x in plan.conditions]),
        "correct": (count, [x.correct for x in rows]),
        "accuracy": (percent, [x.accuracy for x in rows]),
        INTERVAL: (percent, [x.interval for x in rows]),
        "macro-F1": (percent, [x.macro_f1 for x in rows]),
        "log-probability of the right answer": (decimal, [x.log_probability for x in rows]),
        "predicted": (str, [" / ".join(map(str, x.predicted)) for x in rows]),
        "nearly one class": (str, [x.collapsed for x in rows]),
    }
    for method, found in analysis.calibration.items():
        columns[f"correct after {method} calibration"] = count, [x.correct for x in found.values()]
    note = (
        f"Predictions are counted for {' / '.join(analysis.choices or ['each position'])}; the "
        f"labels have {' / '.join(map(str, analysis.gold))}."
    )
    is_counted = any(x.predicted for x in rows)
    return ReportTable("Conditions", columns, note if is_counted else "")


def _contrasts(analysis: Analysis) -> ReportTable:
    rows = analysis.contrasts
    columns: Columns = {
        "from": (str, [x.a for x in rows]),
        "to": (str, [x.b for x in rows]),
        "gains": (count, [x.gains for x in rows]),
        "losses": (count, [x.losses for x in rows]),
        "flips": (count, [x.flips for x in rows]),
        "change": (points, [x.delta for x in rows]),
        INTERVAL: (end_in_points, [x.exact_interval for x in rows]),
        "p": (p_value, [x.p for x in rows]),
        "Holm p": (p_value, [x.p_holm for x in rows]),
        "items needed": (count, [x.items_needed for x in rows]),
        "items for 5 points": (count, [x.items_for_5_points for x in rows]),
    }
    note = (
        f"Changes are in points. {_HOLM} 'Items needed' would detect this change, and 'items for "
        "5 points' one of that size, with 80% power in a single test."
    )
    return ReportTable("Paired contrasts", columns, note)


def _log_probability(analysis: Analysis) -> ReportTable:
    rows = [(x, x.log_probability) for x in analysis.contrasts if x.log_probability]
    columns: Columns = {
        "from": (str, [x.a for x, _ in rows]),
        "to": (str, [x.b for x, _ in rows]),
        "change": (decimal, [change.delta for _, change in rows]),
        INTERVAL: (small, [change.interval for _, change in rows]),
        "p": (p_value, [change.p for _, change in rows]),
        "Holm p": (p_value, [x.log_probability_p_holm for x, _ in rows]),
    }
    note = (
        "Of the right answer among the choices, in nats. It moves even where no prediction does, "
        f"so it can show an effect with fewer items. {_HOLM}"
    )
    return ReportTable("Paired contrasts in log-probability", columns, note)


def _level_columns(rows: list[Levels]) -> Columns:
    """A column for each factor."""
    values = {factor: [x[factor] for x in rows] for factor in rows[0]} if rows else {}
    return {
        factor: (count if all(isinstance(x, int) for x in levels) else str, levels)
        for factor, levels in values.items()
    }


def _variance(analysis: Analysis) -> ReportTable:
    rows = [
        (x.levels, name, part) for x in analysis.variance for name, part in x.components.items()
    ]
    columns: Columns = {
        **_level_columns([levels for levels, _, _ in rows]),
        "component": (str, [name.replace("_", " ") for _, name, _ in rows]),
        "share": (percent, [x.share for _, _, x in rows]),
        "variance": (small, [x.variance for _, _, x in rows]),
        INTERVAL: (small, [x.interval for _, _, x in rows]),
    }
    note = "Of being right (1) or wrong (0) on one item in one condition, so at most 0.25."
    return ReportTable("Variance components", columns, note)


def _slot_pull(analysis: Analysis) -> ReportTable:
    pulls, ends = analysis.slots.slot_pull, analysis.slots.slot_intervals
    rows = [
        (name, choice, slot)
        for name, by_choice in pulls.items()
        for choice, values in by_choice.items()
        for slot in range(len(values))
    ]
    columns: Columns = {
        "set": (str, [name for name, _, _ in rows]),
        "choice": (str, [choice for _, choice, _ in rows]),
        "slot": (count, [slot + 1 for _, _, slot in rows]),
        "pull": (decimal, [pulls[name][choice][slot] for name, choice, slot in rows]),
        INTERVAL: (decimal, [ends[name][choice][slot] for name, choice, slot in rows]),
        "orders separate the slots": (str, [analysis.slots.slots_located[x] for x, _, _ in rows]),
    }
    note = "In log-odds. Intervals cover the choice of items, not of examples."
    return ReportTable("Slot pull", columns, note)


def _label_bias(analysis: Analysis) -> ReportTable:
    rows, choices = analysis.label_bias, analysis.choices or []
    columns: Columns = {
        "labels, first to last": (str, [", ".join(choices[n] for n in x.pattern) for x in rows]),
        **_level_columns([x.levels for x in rows]),
        "conditions": (count, [x.conditions for x in rows]),
        "accuracy": (percent, [x.accuracy for x in rows]),
    }
    for n, choice in enumerate(choices):
        columns[f"predicted {n}: {choice}"] = percent, [x.predicted_shares[n] for x in rows]
    return ReportTable("Predictions by the examples' label pattern", columns)


def _factors(analysis: Analysis) -> ReportTable:
    rows = [x for means in analysis.factors.values() for x in means]
    columns: Columns = {
        "factor": (str, [name for name, means in analysis.factors.items() for _ in means]),
        "level": (str, [x.level for x in rows]),
        "conditions": (count, [x.conditions for x in rows]),
        "accuracy": (percent, [x.accuracy for x in rows]),
        INTERVAL: (percent, [x.interval for x in rows]),
        "change": (points, [x.delta for x in rows]),
        CHANGE_INTERVAL: (end_in_points, [x.paired_interval for x in rows]),
        "p": (p_value, [x.paired_p for x in rows]),
        "Holm p": (p_value, [x.paired_p_holm for x in rows]),
    }
    names = list(map(factor_name, analysis.factors))
    title = f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
    note = "Means over the other factors. Changes are from each factor's first level, in points."
    return ReportTable(title.capitalize(), columns, f"{note} {_HOLM}")


def _remedies(analysis: Analysis) -> ReportTable:
    rows = analysis.remedies.values()
    columns: Columns = {
        "remedy": (str, [REMEDIES[method] for method in analysis.remedies]),
        "mean accuracy": (percent, [x.mean for x in rows]),
        "lowest": (percent, [x.lowest for x in rows]),
        "highest": (percent, [x.highest for x in rows]),
        "widest range in a set": (size_in_points, [x.widest_range for x in rows]),
        "change": (points, [x.delta for x in rows]),
        INTERVAL: (end_in_points, [x.interval for x in rows]),
        "conditions with nearly one class": (count, [x.collapsed_conditions for x in rows]),
        "collapse": (str, [x.collapse for x in rows]),
    }
    note = "Ranges and changes are in points."
    if analysis.examples_effect:
        note += " Zero-shot is left out."
    if "batch" in analysis.remedies:
        note += " Batch calibration uses no labels, but does see the items."
    return ReportTable("Remedies beside the raw result", columns, note)


def _drops_orders(ranking: SetRanking) -> bool:
    """Otherwise the top four are all the orders, and say nothing."""
    return len(ranking.entropy) > KEPT_ORDERS


def _ranking(analysis: Analysis) -> ReportTable:
    keys = [(source, measure) for source, found in analysis.ranking.items() for measure in found]
    rows = [analysis.ranking[source][measure] for source, measure in keys]
    kept = [x.kept_accuracy if all(map(_drops_orders, x.sets.values())) else None for x in rows]
    columns: Columns = {
        "probes": (str, [source for source, _ in keys]),
        "measure": (str, [MEASURES[measure] for _, measure in keys]),
        "all orders": (percent, [x.all_accuracy.mean for x in rows]),
        "sd, all": (size_in_points, [x.all_accuracy.sd for x in rows]),
        "top four": (percent, [x.mean if x else None for x in kept]),
        "sd, top four": (size_in_points, [x.sd if x else None for x in kept]),
        "top one": (percent, [x.best_accuracy.mean for x in rows]),
    }
    if not any(kept):
        del columns["top four"], columns["sd, top four"]
    note = (
        "Accuracy of the orders with the highest entropy: the mean over sets, and its "
        "standard deviation (sd) in points. 'items' uses the scored items without their labels."
    )
    return ReportTable("Choosing without labels", columns, note)


def _ranking_by_set(analysis: Analysis) -> ReportTable:
    keys = [
        (source, measure, name)
        for source, by_measure in analysis.ranking.items()
        for measure, ranking in by_measure.items()
        for name in ranking.sets
    ]
    rows = [analysis.ranking[source][measure].sets[name] for source, measure, name in keys]
    columns: Columns = {
        "probes": (str, [source for source, _, _ in keys]),
        "measure": (str, [MEASURES[measure] for _, measure, _ in keys]),
        "set": (str, [name for _, _, name in keys]),
        "inputs": (count, [x.probes for x in rows]),
        "top order": (str, [x.best for x in rows]),
        "top one": (percent, [x.best_accuracy for x in rows]),
        "top four": (percent, [x.kept_accuracy if _drops_orders(x) else None for x in rows]),
        "all orders": (percent, [x.all_accuracy for x in rows]),
        "rank correlation with accuracy": (decimal, [x.rank_correlation for x in rows]),
    }
    if not any(map(_drops_orders, rows)):
        del columns["top four"]
    return ReportTable("Choosing without labels, by set", columns)


def _selection(analysis: Analysis) -> ReportTable:
    best, main = analysis.best_condition, analysis.selection
    among = {"all conditions": best} if best else {}
    if main and main.overall != best:
        among["few-shot conditions"] = main.overall
    among |= main.sets if main else {}
    rows = among.values()
    columns: Columns = {
        "among": (str, list(among)),
        "best": (str, [x.best for x in rows]),
        "its accuracy": (percent, [x.accuracy for x in rows]),
        "cross-validated": (percent, [x.cross_validated for x in rows]),
        "selection bias": (points, [x.bias for x in rows]),
        "average condition": (percent, [x.mean for x in rows]),
    }
    return ReportTable("Choosing by accuracy", columns, "The bias is in points.")


def _transfer(rows: Sequence[Transfer]) -> ReportTable:
    columns: Columns = {
        "chosen on": (str, [x.source for x in rows]),
        "scored on": (str, [x.target for x in rows]),
        "common orders": (count, [x.orders for x in rows]),
        "rank correlation": (decimal, [x.rank_correlation for x in rows]),
        "gain": (points, [x.gain for x in rows]),
        INTERVAL: (end_in_points, [x.gain_interval for x in rows]),
    }
    note = "Gains are in points over the average order, on items that took no part in the choice."
    return ReportTable("Carry-over between runs", columns, note)


def flipping_items(results: Results, texts: Mapping[RowId, str] | None) -> ReportTable:
    dissent, rows = np.zeros(len(results.items)), []
    for own in results.reordered.values():
        dissent += [len(own) - np.bincount(each).max() for each in results.predictions[own].T]
        rows += own
    right = results.correct[rows].mean(0) if rows else dissent
    answers: Sequence[Any] = class_names(results) or range(results.choice_count) or [None]
    flipping = np.argsort(-dissent, kind="stable")[: np.count_nonzero(dissent)].tolist()
    columns: Columns = {
        "item": (str, [results.items[n] for n in flipping]),
        "label": (str, [answers[results.gold[n]] for n in flipping]),
        "against its set's majority": (percent, [float(dissent[n]) / len(rows) for n in flipping]),
        "right": (percent, [float(right[n]) for n in flipping]),
    }
    if texts is not None:
        columns["text"] = str, [texts[results.items[n]] for n in flipping]
    return ReportTable("Items that flip", columns, "Shares are of the few-shot conditions.")

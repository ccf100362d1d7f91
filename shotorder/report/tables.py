"""The tables of a study's report."""

from collections.abc import Sequence

from shotorder.report.table import CHANGE_INTERVAL, INTERVAL, Columns, ReportTable
from shotorder.report.wording import (
    MEASURES,
    REMEDIES,
    count,
    decimal,
    end_in_points,
    factor_name,
    file_name,
    p_value,
    percent,
    points,
    position_heading,
    size_in_points,
    small,
)
from shotorder.stats.analyse import Analysis
from shotorder.stats.factor_effects import FactorEffect
from shotorder.stats.lists import PositionCurve
from shotorder.stats.positions import PositionBias
from shotorder.stats.ranking import KEPT_ORDERS, SetRanking, Transfer
from shotorder.stats.sources import Levels
from shotorder.store.formats import Plan

_HOLM = (
    "The interval and p take each row alone, so among many rows some exclude zero by chance; "
    "Holm p allows for that."
)


def factor_tables(
    effects: dict[str, FactorEffect], biases: dict[str, PositionBias]
) -> dict[str, ReportTable]:
    by_name = {"flip-rates": _flip_rates(effects), "accuracy-spread": _spread(effects)}
    return by_name | {
        file_name(name): _positions(name, position_bias) for name, position_bias in biases.items()
    }


def _positions(factor: str, bias: PositionBias) -> ReportTable:
    rows = bias.positions.values()
    columns: Columns = {
        position_heading(factor): (str, list(bias.positions)),
        "share of answers": (percent, [position.share for position in rows]),
        "if position didn't matter": (percent, [position.fair_share for position in rows]),
        "lean": (points, [position.lean.delta for position in rows]),
        CHANGE_INTERVAL: (end_in_points, [position.lean.interval for position in rows]),
        "p": (p_value, [position.lean.p for position in rows]),
    }
    if any(position.items for position in rows):
        columns["accuracy when it is right"] = percent, [position.accuracy for position in rows]
        columns[INTERVAL] = percent, [position.accuracy_interval for position in rows]
    note = "The lean is the gap between the two shares, in points. Each p takes its row alone."
    return ReportTable(f"Position bias, by {factor_name(factor)}", columns, note)


def _curve(factor: str, curve: PositionCurve) -> ReportTable:
    changes = [point.change for point in curve.points]
    columns: Columns = {
        "position": (count, [point.position for point in curve.points]),
        "accuracy": (percent, [point.accuracy for point in curve.points]),
        INTERVAL: (percent, [point.interval for point in curve.points]),
        "change": (points, [change and change.delta for change in changes]),
        CHANGE_INTERVAL: (end_in_points, [change and change.interval for change in changes]),
        "p": (p_value, [change and change.p for change in changes]),
    }
    note = (
        f"Changes are from the first position, in points, and paired over {curve.items:,} items. "
        f"Each p takes its row alone. Cochran's Q is {curve.cochran_q:.2f}."
    )
    return ReportTable(f"Position curve, by {factor_name(factor)}", columns, note)


def _flip_rates(effects: dict[str, FactorEffect]) -> ReportTable:
    rows, floors = (
        effects.values(),
        [factor_effect.noise_floor for factor_effect in effects.values()],
    )
    columns: Columns = {
        "factor": (str, list(map(factor_name, effects))),
        "levels": (count, [factor_effect.levels for factor_effect in rows]),
        "flip rate": (percent, [factor_effect.flip_rate for factor_effect in rows]),
        INTERVAL: (percent, [factor_effect.flip_rate_interval for factor_effect in rows]),
        "noise floor": (percent, [floor.flip_rate if floor else None for floor in floors]),
        "p": (p_value, [factor_effect.noise_p for factor_effect in rows]),
    }
    note = "How often two prompts that differ in this factor alone give an item different answers."
    if any(floors):
        note += " The noise floor is that of identical prompts, and p tests for flips beyond it."
    return ReportTable("Flip rates", columns, note)


def _spread(effects: dict[str, FactorEffect]) -> ReportTable:
    known = {
        name: factor_effect
        for name, factor_effect in effects.items()
        if factor_effect.accuracy_sd is not None
    }
    rows, shares = (
        known.values(),
        [factor_effect.share_interval for factor_effect in known.values()],
    )
    columns: Columns = {
        "factor": (str, list(map(factor_name, known))),
        "corrected standard deviation": (
            size_in_points,
            [factor_effect.accuracy_sd for factor_effect in rows],
        ),
        INTERVAL: (size_in_points, [factor_effect.accuracy_sd_interval for factor_effect in rows]),
        "p": (p_value, [factor_effect.p for factor_effect in rows]),
        "share": (percent, [factor_effect.share for factor_effect in rows]),
        "share, at least": (percent, [share[0] if share else None for share in shares]),
        "share, at most": (percent, [share[1] if share else None for share in shares]),
        "p for log-probability": (
            p_value,
            [factor_effect.log_probability_p for factor_effect in rows],
        ),
    }
    note = (
        "In points of accuracy, across the levels that were tried, with all else fixed. It is "
        "corrected by taking out the items' noise. A share is of the sum of these variances. Each "
        "p takes its factor alone."
    )
    return ReportTable("Spread in accuracy", columns, note)


def tables(plan: Plan, analysis: Analysis, transfers: Sequence[Transfer]) -> dict[str, ReportTable]:
    """Those that have rows, by the name that the page and the CSV files use."""
    by_name = {
        **factor_tables(analysis.factor_effects, analysis.position_bias),
        **{
            f"{file_name(x)}-curve": _curve(x, curve)
            for x, curve in analysis.position_curves.items()
        },
        "sets": _sets(analysis),
        "conditions": _conditions(plan, analysis),
        "fields": _fields(analysis),
        "contrasts": _contrasts(analysis),
        "log-probability": _log_probability(analysis),
        "variance": _variance(analysis),
        "slot-pull": _slot_pull(analysis),
        "label-bias": _label_bias(analysis),
        "factors": _factors(analysis),
        "calibration": _calibration(analysis),
        "ranking": _ranking(analysis),
        "ranking-by-set": _ranking_by_set(analysis),
        "selection": _selection(analysis),
        "transfer": _transfer(transfers),
    }
    return {name: table for name, table in by_name.items() if table.rows}


def _sets(analysis: Analysis) -> ReportTable:
    rows = analysis.sets.values()
    columns: Columns = {
        "set": (str, list(analysis.sets)),
        "orders": (count, [set_spread.orders for set_spread in rows]),
        "mean accuracy": (percent, [set_spread.mean for set_spread in rows]),
        "standard deviation": (size_in_points, [set_spread.sd for set_spread in rows]),
        "range": (size_in_points, [set_spread.range for set_spread in rows]),
        "range by chance": (size_in_points, [set_spread.chance_range for set_spread in rows]),
        "items that flip": (count, [len(set_spread.flipping_items) for set_spread in rows]),
        "Cochran's Q": ("{:.1f}".format, [set_spread.cochran_q for set_spread in rows]),
        "p": (p_value, [set_spread.p for set_spread in rows]),
        "Holm p": (p_value, [set_spread.p_holm for set_spread in rows]),
    }
    note = (
        "Spreads are in points of accuracy. With no order effect, the range stays within "
        "'range by chance' 19 times in 20. That and p take each set alone; Holm p allows for "
        "their number."
    )
    return ReportTable("Spread across each set's orders", columns, note)


def _conditions(plan: Plan, analysis: Analysis) -> ReportTable:
    rows = analysis.conditions.values()
    orders = {x.name: " ".join(map(str, x.permutation)) for x in plan.conditions}
    columns: Columns = {
        "condition": (str, list(analysis.conditions)),
        "order": (str, [orders[name] for name in analysis.conditions]),
        "correct": (count, [outcome.correct for outcome in rows]),
        "accuracy": (percent, [outcome.accuracy for outcome in rows]),
        INTERVAL: (percent, [outcome.interval for outcome in rows]),
        "best constant": (percent, [outcome.constant_accuracy for outcome in rows]),
        "macro-F1": (percent, [outcome.macro_f1 for outcome in rows]),
        "log-probability of the right answer": (
            decimal,
            [outcome.log_probability for outcome in rows],
        ),
        "predicted": (str, [" / ".join(map(str, outcome.predicted)) for outcome in rows]),
        "nearly one class": (str, [outcome.collapsed for outcome in rows]),
    }
    for method, outcomes in analysis.calibration.items():
        columns[f"correct after {method} calibration"] = (
            count,
            [outcome.correct for outcome in outcomes.values()],
        )
    choices = " / ".join(analysis.choices or ["each choice in the data's own order"])
    labels = " / ".join(map(str, analysis.gold))
    note = f"Predictions are counted for {choices}; the labels have {labels}."
    is_counted = any(outcome.predicted for outcome in rows)
    return ReportTable("Conditions", columns, note if is_counted else "")


def _fields(analysis: Analysis) -> ReportTable:
    rows = [
        (name, field, accuracy)
        for name, outcome in analysis.conditions.items()
        for field, accuracy in (outcome.fields or {}).items()
    ]
    columns: Columns = {
        "condition": (str, [name for name, _, _ in rows]),
        "field": (str, [field for _, field, _ in rows]),
        "accuracy": (percent, [accuracy for _, _, accuracy in rows]),
    }
    return ReportTable("Fields of the label", columns, "Each is over the items whose label has it.")


def _contrasts(analysis: Analysis) -> ReportTable:
    rows = analysis.contrasts
    columns: Columns = {
        "from": (str, [contrast.a for contrast in rows]),
        "to": (str, [contrast.b for contrast in rows]),
        "gains": (count, [contrast.gains for contrast in rows]),
        "losses": (count, [contrast.losses for contrast in rows]),
        "flips": (count, [contrast.flips for contrast in rows]),
        "change": (points, [contrast.delta for contrast in rows]),
        INTERVAL: (end_in_points, [contrast.exact_interval for contrast in rows]),
        "p": (p_value, [contrast.p for contrast in rows]),
        "Holm p": (p_value, [contrast.p_holm for contrast in rows]),
        "items needed": (count, [contrast.items_needed for contrast in rows]),
        "items for 5 points": (count, [contrast.items_for_5_points for contrast in rows]),
    }
    note = (
        f"Changes are in points. {_HOLM} 'Items needed' would detect this change, and 'items for "
        "5 points' one of that size, with 80% power in a single test."
    )
    return ReportTable("Paired contrasts", columns, note)


def _log_probability(analysis: Analysis) -> ReportTable:
    rows = [
        (contrast, contrast.log_probability)
        for contrast in analysis.contrasts
        if contrast.log_probability
    ]
    columns: Columns = {
        "from": (str, [contrast.a for contrast, _ in rows]),
        "to": (str, [contrast.b for contrast, _ in rows]),
        "change": (decimal, [change.delta for _, change in rows]),
        INTERVAL: (small, [change.interval for _, change in rows]),
        "p": (p_value, [change.p for _, change in rows]),
        "Holm p": (p_value, [contrast.log_probability_p_holm for contrast, _ in rows]),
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
        factor: (count if all(isinstance(level, int) for level in levels) else str, levels)
        for factor, levels in values.items()
    }


def _variance(analysis: Analysis) -> ReportTable:
    rows = [
        (stratum.levels, name, part)
        for stratum in analysis.variance
        for name, part in stratum.components.items()
    ]
    columns: Columns = {
        **_level_columns([levels for levels, _, _ in rows]),
        "component": (str, [name.replace("_", " ") for _, name, _ in rows]),
        "share": (percent, [component.share for _, _, component in rows]),
        "variance": (small, [component.variance for _, _, component in rows]),
        INTERVAL: (small, [component.interval for _, _, component in rows]),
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
    note = "In log-odds. The intervals reflect which items were sampled, but not which examples."
    return ReportTable("Slot pull", columns, note)


def _label_bias(analysis: Analysis) -> ReportTable:
    rows, choices = analysis.label_bias, analysis.choices or []
    columns: Columns = {
        "labels, first to last": (
            str,
            [", ".join(choices[n] for n in label_pattern.pattern) for label_pattern in rows],
        ),
        **_level_columns([label_pattern.levels for label_pattern in rows]),
        "conditions": (count, [label_pattern.conditions for label_pattern in rows]),
        "accuracy": (percent, [label_pattern.accuracy for label_pattern in rows]),
    }
    for n, choice in enumerate(choices):
        columns[f"predicted {n}: {choice}"] = (
            percent,
            [label_pattern.predicted_shares[n] for label_pattern in rows],
        )
    return ReportTable("Predictions by the examples' label pattern", columns)


def _factors(analysis: Analysis) -> ReportTable:
    rows = [level_mean for means in analysis.factors.values() for level_mean in means]
    columns: Columns = {
        "factor": (str, [name for name, means in analysis.factors.items() for _ in means]),
        "level": (str, [level_mean.level for level_mean in rows]),
        "conditions": (count, [level_mean.conditions for level_mean in rows]),
        "accuracy": (percent, [level_mean.accuracy for level_mean in rows]),
        INTERVAL: (percent, [level_mean.interval for level_mean in rows]),
        "change": (points, [level_mean.delta for level_mean in rows]),
        CHANGE_INTERVAL: (end_in_points, [level_mean.paired_interval for level_mean in rows]),
        "p": (p_value, [level_mean.paired_p for level_mean in rows]),
        "Holm p": (p_value, [level_mean.paired_p_holm for level_mean in rows]),
    }
    names = list(map(factor_name, analysis.factors))
    title = f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
    note = "Means over the other factors. Changes are from each factor's first level, in points."
    return ReportTable(title.capitalize(), columns, f"{note} {_HOLM}")


def _calibration(analysis: Analysis) -> ReportTable:
    rows = analysis.remedies.values()
    columns: Columns = {
        "method": (str, [REMEDIES[method] for method in analysis.remedies]),
        "mean accuracy": (percent, [remedy_result.mean for remedy_result in rows]),
        "lowest": (percent, [remedy_result.lowest for remedy_result in rows]),
        "highest": (percent, [remedy_result.highest for remedy_result in rows]),
        "widest range in a set": (
            size_in_points,
            [remedy_result.widest_range for remedy_result in rows],
        ),
        "change": (points, [remedy_result.delta for remedy_result in rows]),
        INTERVAL: (end_in_points, [remedy_result.interval for remedy_result in rows]),
        "conditions with nearly one class": (
            count,
            [remedy_result.collapsed_conditions for remedy_result in rows],
        ),
        "collapse": (str, [remedy_result.collapse for remedy_result in rows]),
    }
    note = "Ranges and changes are in points."
    if "ensemble" in analysis.remedies:
        note += " A set's orders make one ensemble, which counts as one condition."
    if analysis.examples_effect:
        note += " Zero-shot is left out."
    if "batch" in analysis.remedies:
        note += " Batch calibration uses no labels, but does see the items."
    return ReportTable("Calibration and ensembling, over all conditions", columns, note)


def _drops_orders(ranking: SetRanking) -> bool:
    """Otherwise the top four are all the orders, and say nothing."""
    return len(ranking.entropy) > KEPT_ORDERS


def _ranking(analysis: Analysis) -> ReportTable:
    keys = [
        (source, measure)
        for source, by_measure in analysis.ranking.items()
        for measure in by_measure
    ]
    rows = [analysis.ranking[source][measure] for source, measure in keys]
    kept = [
        ranking.kept_accuracy if all(map(_drops_orders, ranking.sets.values())) else None
        for ranking in rows
    ]
    columns: Columns = {
        "probes": (str, [source for source, _ in keys]),
        "measure": (str, [MEASURES[measure] for _, measure in keys]),
        "all orders": (percent, [ranking.all_accuracy.mean for ranking in rows]),
        "sd, all": (size_in_points, [ranking.all_accuracy.sd for ranking in rows]),
        "top four": (
            percent,
            [mean_over_sets.mean if mean_over_sets else None for mean_over_sets in kept],
        ),
        "sd, top four": (
            size_in_points,
            [mean_over_sets.sd if mean_over_sets else None for mean_over_sets in kept],
        ),
        "top one": (percent, [ranking.best_accuracy.mean for ranking in rows]),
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
        "inputs": (count, [set_ranking.probes for set_ranking in rows]),
        "top order": (str, [set_ranking.best for set_ranking in rows]),
        "top one": (percent, [set_ranking.best_accuracy for set_ranking in rows]),
        "top four": (
            percent,
            [
                set_ranking.kept_accuracy if _drops_orders(set_ranking) else None
                for set_ranking in rows
            ],
        ),
        "all orders": (percent, [set_ranking.all_accuracy for set_ranking in rows]),
        "rank correlation with accuracy": (
            decimal,
            [set_ranking.rank_correlation for set_ranking in rows],
        ),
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
        "best": (str, [best_condition.best for best_condition in rows]),
        "its accuracy": (percent, [best_condition.accuracy for best_condition in rows]),
        "cross-validated": (percent, [best_condition.cross_validated for best_condition in rows]),
        "selection bias": (points, [best_condition.bias for best_condition in rows]),
        "average condition": (percent, [best_condition.mean for best_condition in rows]),
    }
    return ReportTable("Choosing by accuracy", columns, "The bias is in points.")


def _transfer(rows: Sequence[Transfer]) -> ReportTable:
    columns: Columns = {
        "chosen on": (str, [transfer.source for transfer in rows]),
        "scored on": (str, [transfer.target for transfer in rows]),
        "common orders": (count, [transfer.orders for transfer in rows]),
        "rank correlation": (decimal, [transfer.rank_correlation for transfer in rows]),
        "gain": (points, [transfer.gain for transfer in rows]),
        INTERVAL: (end_in_points, [transfer.gain_interval for transfer in rows]),
    }
    note = "Gains are in points over the average order, on items that took no part in the choice."
    return ReportTable("Carry-over between runs", columns, note)

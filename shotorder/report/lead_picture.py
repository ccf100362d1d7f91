"""The one picture beside a report's answer. It is narrow, so that a phone can show it."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from shotorder.report.plotting import BAD, GOOD, GREY, Picture, short, swarm
from shotorder.report.verdicts import FactorFinding, Noise, Verdict, factor_findings
from shotorder.report.wording import capitalised, counted, entries_of, factor_name
from shotorder.stats.analyse import Analysis
from shotorder.stats.factors import main_rows, matched_rows
from shotorder.stats.lists import PositionCurve
from shotorder.stats.positions import PositionBias
from shotorder.store.results import Results

LEAD = "summary"
_WIDTH, _MOST_ROWS, _MOST_TICKS, _MOST_NAMED = 4.4, 8, 10, 8


def lead_picture(results: Results, analysis: Analysis, noise: Noise) -> Picture | None:
    factors = factor_findings(analysis.factor_effects, analysis.position_bias, noise)
    if not factors:
        return None
    lead = factors[0]
    if curve := analysis.position_curves.get(lead.factor):
        return _curve(lead.factor, curve)
    if lead.bias and lead.leans:
        return _lean(lead.factor, lead.bias)
    if analysis.conditions and lead.verdict is not Verdict.MAYBE_NOISE:
        return _spread(results, analysis, lead)
    return _flip_rates(factors)


def _axes(height: float) -> tuple[Figure, Any]:
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    return figure, figure.subplots()


def _curve(factor: str, curve: PositionCurve) -> Picture:
    figure, axes = _axes(2.7)
    positions = [point.position for point in curve.points]
    axes.plot(positions, [point.accuracy for point in curve.points], marker="o", c=GOOD)
    ends = np.transpose([point.interval for point in curve.points])
    axes.fill_between(positions, *ends, color=GOOD, alpha=0.15, lw=0)
    axes.set_xticks(positions[:: -(-len(positions) // _MOST_TICKS)])
    axes.set(xlabel=f"position among the {short(entries_of(factor))}", ylabel="accuracy")
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    items = counted(curve.items, "item")
    caption = f"Accuracy on {items}, by the relevant entry's position. The band is a 95% interval."
    return Picture(figure, caption)


def _lean(factor: str, bias: PositionBias) -> Picture:
    figure, axes = _axes(2.7)
    rows, places = list(bias.positions.values()), np.arange(len(bias.positions))
    axes.bar(places, [row.share for row in rows], 0.6, color=GOOD)
    axes.hlines([row.fair_share for row in rows], places - 0.4, places + 0.4, colors=BAD, lw=2)
    step = -(-len(rows) // _MOST_TICKS)
    axes.set_xticks(places[::step], [short(name, 10) for name in bias.positions][::step])
    axes.set(xlabel=f"position among the {short(entries_of(factor))}", ylabel="share of answers")
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    caption = "Where the answers go. The bars would end at the lines if position didn't matter."
    return Picture(figure, caption)


def _spread(results: Results, analysis: Analysis, lead: FactorFinding) -> Picture:
    """Each row holds prompts that differ in the leading factor alone."""
    conditions, main = results.plan.conditions, set(main_rows(results))
    matched = matched_rows(results.plan, lead.factor)
    groups = ([rows for rows in matched if rows[0] in main] or matched)[:_MOST_ROWS]
    rows: dict[str, list[float]] = defaultdict(list)
    is_named = len(groups) == 1 and len(groups[0]) <= _MOST_NAMED
    for group in groups:
        for condition in (conditions[row] for row in group):
            first = conditions[group[0]]
            name = f"set {first.group}" if lead.factor == "order" else first.name
            name = str(condition.levels[lead.factor]) if is_named else name
            rows[name].append(analysis.conditions[condition.name].accuracy)
    figure, axes = _axes(max(2.0, 0.9 + 0.3 * len(rows)))
    for line, accuracies in enumerate(rows.values()):
        axes.scatter(accuracies, line + swarm(accuracies), 22, GOOD, alpha=0.75, lw=0, zorder=3)
    axes.set_yticks(range(len(rows)), [short(name, 18) for name in rows])
    axes.set(
        ylim=(len(rows) - 0.5, -0.5), xlabel=f"accuracy on {counted(analysis.labelled, 'item')}"
    )
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    what = f"order of the {entries_of(lead.factor)}" if lead.is_list else factor_name(lead.factor)
    caption = f"Each dot is one {what}."
    if analysis.constant:
        axes.axvline(analysis.constant.accuracy, c=GREY, ls="--", lw=1)
        caption += " The dashed line is the score of always giving the same answer."
    return Picture(
        figure, caption + f" The first {_MOST_ROWS} rows are shown." * bool(matched[_MOST_ROWS:])
    )


def _flip_rates(factors: list[FactorFinding]) -> Picture:
    bars = [
        (factor_name(x.factor), x.effect.flip_rate, x.effect.flip_rate_interval, GOOD)
        for x in factors[:_MOST_ROWS]
    ]
    if floor := factors[0].effect.noise_floor:
        bars.append(("identical prompts", floor.flip_rate, floor.interval, "#aaaaaa"))
    figure, axes = _axes(0.8 + 0.4 * len(bars))
    for line, (_, rate, interval, colour) in enumerate(bars):
        axes.barh(line, rate, 0.6, color=colour)
        axes.hlines(line, *interval, colors="black", lw=1)
    axes.set_yticks(range(len(bars)), [short(capitalised(name), 20) for name, *_ in bars])
    axes.set(ylim=(len(bars) - 0.5, -0.5), xlabel="share of answers that change")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return Picture(figure, "How often two prompts disagree. The lines are 95% intervals.")

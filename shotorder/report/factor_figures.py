"""The figures of factors and positions, which a study's report and a judge's both show."""

from collections.abc import Iterator

from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from shotorder.analysis.factor_effects import FactorEffect
from shotorder.analysis.positions import PositionBias
from shotorder.report.factor_finding import is_clear
from shotorder.report.names import POSITIONS, factor_name
from shotorder.report.plotting import BAD, GOOD, Picture, add_legend, legend_key, new_panels, short

_FAINT, _MOST_TICKS = "#c5d9e6", 12


def factor_pictures(
    effects: dict[str, FactorEffect], biases: dict[str, PositionBias]
) -> Iterator[tuple[str, Picture]]:
    if effects:
        yield "factor-effects", _ranking(effects)
    for factor, bias in biases.items():
        yield factor.replace("_", "-"), _positions(factor, bias)


def _positions(factor: str, bias: PositionBias) -> Picture:
    rows = list(bias.positions.values())
    has_labels = any(each.accuracy is not None for each in rows)
    figure, panels = new_panels(2.6, 1 + has_labels)
    for place, each in enumerate(rows):
        panels[0].bar(place, each.share, 0.6, color=GOOD)
        panels[0].vlines(place, *each.share_interval, colors="black", lw=1)
        panels[0].hlines(each.fair_share, place - 0.4, place + 0.4, colors=BAD, lw=2)
        if each.accuracy_interval:
            panels[1].bar(place, each.accuracy, 0.6, color=GOOD)
            panels[1].vlines(place, *each.accuracy_interval, colors="black", lw=1)
    names, step = [short(name, 16) for name in bias.positions], -(-len(rows) // _MOST_TICKS)
    for axes, label in zip(panels, ["share of answers", "accuracy"], strict=False):
        axes.set_xticks(range(0, len(rows), step), names[::step])
        axes.set(xlabel=POSITIONS[factor], ylabel=label, xlim=(-0.6, len(rows) - 0.4))
        axes.set_ylim(0, min(1, axes.get_ylim()[1]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    keys = [Patch(color=GOOD, label="estimate"), legend_key("95% interval", "black")]
    add_legend(figure, [*keys, legend_key("if position didn't matter", BAD)])
    caption = f"Where the answers go when only the {factor_name(factor)} changes."
    if has_labels:
        caption += " Accuracy is over the items whose right answer stands there."
    return Picture(figure, caption)


def _ranking(effects: dict[str, FactorEffect]) -> Picture:
    rows = list(effects.values())
    has_shares = len(rows) > 1 and rows[0].share is not None
    figure, panels = new_panels(1.1 + 0.3 * len(rows), 1 + has_shares, sharey=True)
    flips, spread = panels[0], panels[-1]
    keys = [Patch(color=GOOD, label="estimate"), legend_key("95% interval", "black")]
    for place, each in enumerate(rows):
        flips.barh(place, each.flip_rate, 0.6, color=GOOD)
        flips.hlines(place, *each.flip_rate_interval, colors="black", lw=1)
        if each.noise_floor:
            flips.plot(each.noise_floor.flip_rate, place, "D", c=BAD, mec="white", clip_on=False)
        if has_shares:
            spread.barh(place, each.share, 0.6, color=GOOD if is_clear(each.p) else _FAINT)
            spread.hlines(place, *each.share_interval or [], colors="black", lw=1)
    if any(each.noise_floor for each in rows):
        keys.append(legend_key("identical prompts", BAD, marker="D", ls=""))
    flips.set_yticks(range(len(rows)), list(map(factor_name, effects)))
    flips.set(ylim=(len(rows) - 0.5, -0.5), xlabel="flip rate: share of predictions that change")
    flips.set_xlim(0, min(1, 1.05 * flips.get_xlim()[1]))
    if has_shares:
        spread.set(xlim=(0, 1), xlabel="share of the spread in accuracy")
        if not all(is_clear(each.p) for each in rows):
            keys.append(Patch(color=_FAINT, label="could be chance"))
    for axes in panels:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, keys)
    return Picture(
        figure,
        "What a change of each factor does, with all else fixed. Intervals cover the choice of "
        "items; levels other than those tried could rank otherwise.",
    )

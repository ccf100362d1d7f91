"""Figures from finished estimates. Past a few dozen conditions, names give way to shapes."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from shotorder.gate.scores import Scores, commonest
from shotorder.report.plotting import (
    BAD,
    COLOURS,
    GOOD,
    GREY,
    Picture,
    add_legend,
    legend_key,
    new_panels,
    short,
)
from shotorder.report.wording import (
    REMEDIES,
    counted,
    factor_name,
    file_name,
    is_clear,
    level_names,
    position_heading,
)
from shotorder.stats.analyse import Analysis
from shotorder.stats.factor_effects import FactorEffect
from shotorder.stats.factors import main_groups, main_rows
from shotorder.stats.inference import Difference, mean_of
from shotorder.stats.lists import PositionCurve
from shotorder.stats.positions import PositionBias
from shotorder.stats.ranking import Transfer
from shotorder.store.results import Results
from shotorder.store.table import Array

_FAINT, _MOST_TICKS = "#c5d9e6", 12
_PALE = "#fbe9d9"
_MOST_NAMED, _MOST_PANELS, _MOST_CELLS, _MOST_MARKS = 30, 6, 400, 2_000


def factor_pictures(
    effects: dict[str, FactorEffect], biases: dict[str, PositionBias]
) -> Iterator[tuple[str, Picture]]:
    if effects:
        yield "factor-effects", _ranking(effects)
    for factor, bias in biases.items():
        yield file_name(factor), _positions(factor, bias)


def _positions(factor: str, bias: PositionBias) -> Picture:
    rows = list(bias.positions.values())
    has_labels = any(position.accuracy is not None for position in rows)
    figure, panels = new_panels(2.6, 1 + has_labels)
    for place, entry in enumerate(rows):
        panels[0].bar(place, entry.share, 0.6, color=GOOD)
        panels[0].vlines(place, *entry.share_interval, colors="black", lw=1)
        panels[0].hlines(entry.fair_share, place - 0.4, place + 0.4, colors=BAD, lw=2)
        if entry.accuracy_interval:
            panels[1].bar(place, entry.accuracy, 0.6, color=GOOD)
            panels[1].vlines(place, *entry.accuracy_interval, colors="black", lw=1)
    names, step = [short(name, 16) for name in bias.positions], -(-len(rows) // _MOST_TICKS)
    for axes, label in zip(panels, ["share of answers", "accuracy"], strict=False):
        axes.set_xticks(range(0, len(rows), step), names[::step])
        axes.set(xlabel=position_heading(factor), ylabel=label, xlim=(-0.6, len(rows) - 0.4))
        axes.set_ylim(0, min(1, axes.get_ylim()[1]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    keys = [Patch(color=GOOD, label="estimate"), legend_key("95% interval", "black")]
    add_legend(figure, [*keys, legend_key("if position didn't matter", BAD)])
    caption = f"Where the answers go when only the {factor_name(factor)} changes."
    if has_labels:
        caption += " Accuracy is over the items whose right answer stands there."
    return Picture(figure, caption)


def _curve(factor: str, curve: PositionCurve) -> Picture:
    figure, (level, change) = new_panels(2.8, 2)
    positions, first = [point.position for point in curve.points], curve.points[0].position
    changes = [point.change or Difference(0, [0, 0], 1) for point in curve.points]
    for axes, values, intervals in (
        (level, [x.accuracy for x in curve.points], [x.interval for x in curve.points]),
        (change, [x.delta for x in changes], [x.interval for x in changes]),
    ):
        axes.plot(positions, values, marker="o", c=GOOD)
        axes.fill_between(positions, *np.transpose(intervals), color=GOOD, alpha=0.15, lw=0)
        axes.set_xticks(positions[:: -(-len(positions) // _MOST_TICKS)])
        axes.set_xlabel("position of the relevant entry")
    level.yaxis.set_major_formatter(PercentFormatter(1, 0))
    level.set_ylabel(f"accuracy on {counted(curve.items, 'item')}")
    change.yaxis.set_major_formatter(lambda share, _: f"{100 * share:+z.3g}")
    change.set_ylabel(f"change from position {first}, in points")
    change.axhline(0, c=GREY, lw=0.7)
    add_legend(
        figure,
        [legend_key("estimate", GOOD, marker="o"), Patch(color=_FAINT, label="95% interval")],
    )
    caption = (
        f"The position curve of {factor_name(factor)}. Every position has the same items, so "
        "compare positions by the paired change on the right."
    )
    return Picture(figure, caption)


def _ranking(effects: dict[str, FactorEffect]) -> Picture:
    rows = list(effects.values())
    has_shares = len(rows) > 1 and rows[0].share is not None
    figure, panels = new_panels(1.1 + 0.3 * len(rows), 1 + has_shares, sharey=True)
    flips, spread = panels[0], panels[-1]
    keys = [Patch(color=GOOD, label="estimate"), legend_key("95% interval", "black")]
    for position, factor_effect in enumerate(rows):
        flips.barh(position, factor_effect.flip_rate, 0.6, color=GOOD)
        flips.hlines(position, *factor_effect.flip_rate_interval, colors="black", lw=1)
        if factor_effect.noise_floor:
            flips.plot(
                factor_effect.noise_floor.flip_rate,
                position,
                "D",
                c=BAD,
                mec="white",
                clip_on=False,
            )
        if has_shares:
            spread.barh(
                position,
                factor_effect.share,
                0.6,
                color=GOOD if is_clear(factor_effect.p) else _FAINT,
            )
            spread.hlines(position, *factor_effect.share_interval or [], colors="black", lw=1)
    if any(factor_effect.noise_floor for factor_effect in rows):
        keys.append(legend_key("identical prompts", BAD, marker="D", ls=""))
    flips.set_yticks(range(len(rows)), list(map(factor_name, effects)))
    flips.set(ylim=(len(rows) - 0.5, -0.5), xlabel="flip rate: share of predictions that change")
    flips.set_xlim(0, min(1, 1.05 * flips.get_xlim()[1]))
    if has_shares:
        spread.set(xlim=(0, 1), xlabel="share of the spread in accuracy")
        if not all(is_clear(factor_effect.p) for factor_effect in rows):
            keys.append(Patch(color=_FAINT, label="could be chance"))
    for axes in panels:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, keys)
    return Picture(
        figure,
        "The effect of changing each factor, with all else fixed. The intervals reflect which "
        "items were sampled. They say nothing about levels that weren't tried.",
    )


def pictures(
    results: Results, analysis: Analysis, transfers: Sequence[Transfer]
) -> Iterator[tuple[str, Picture]]:
    yield from factor_pictures(analysis.factor_effects, analysis.position_bias)
    for factor, curve in analysis.position_curves.items():
        yield f"{file_name(factor)}-curve", _curve(factor, curve)
    if not (results := results.labelled_only).items:
        return
    yield "accuracy", _accuracy(results, analysis)
    yield "grid", _grid(results)
    if analysis.order_effect and analysis.order_effect.flipping_items:
        yield "flips", _flips(analysis)
    if analysis.variance:
        yield "variance", _variance(analysis)
    if analysis.slots.slot_pull:
        yield "slot-pull", _slot_pull(analysis)
    if len(analysis.remedies) > 1:
        yield "remedies", _remedies(results, analysis)
    if transfers:
        yield "transfer", _transfer(transfers)


def _zero_shot_lines(results: Results, analysis: Analysis, draw: Any) -> list[Line2D]:
    """Draw the baselines of the few-shot conditions with `axvline` or `axhline`."""
    names = [condition.name for condition in results.plan.conditions if condition.group is None]
    if not results.groups:
        return []
    styles = ["--", ":", "-."]
    is_named = 1 < len(names) <= len(styles)
    lines = [
        draw(analysis.conditions[name].accuracy, c=GREY, ls=style, lw=1, label=short(name))
        for name, style in zip(names, styles if is_named else repeat("--"), strict=False)
    ]
    if lines and not is_named:
        lines[0].set_label("zero-shot")
        return lines[:1]
    return lines


def _ranked(results: Results) -> list[list[int]]:
    """Each set's conditions, from the worst order to the best."""
    accuracy = results.credit.mean(1)
    return [sorted(rows, key=accuracy.__getitem__) for rows in main_groups(results).values()]


def _accuracy(results: Results, analysis: Analysis) -> Picture:
    names, outcomes = list(analysis.conditions), list(analysis.conditions.values())
    ranked = _ranked(results)
    rows = np.concatenate(ranked)
    colours = [COLOURS[n % len(COLOURS)] for n, of_set in enumerate(ranked) for _ in of_set]
    accuracy = [outcomes[row].accuracy for row in rows]
    low, high = np.array([outcomes[row].interval for row in rows]).T
    is_named, is_dense, positions = (
        len(rows) <= _MOST_NAMED,
        len(rows) > _MOST_MARKS,
        range(len(rows)),
    )
    figure, (axes,) = new_panels(1.5 + 0.2 * len(rows) if is_named else 4)
    faces = ["white" if outcomes[r].collapsed else c for r, c in zip(rows, colours, strict=True)]
    if is_named:
        axes.hlines(positions, low, high, colors=colours, alpha=0.5)
        axes.scatter(accuracy, positions, c=faces, edgecolors=colours, zorder=3)
        axes.set_yticks(positions, [short(names[row]) for row in rows])
        axes.set_ylim(len(rows) - 0.4, -0.6)
    else:
        axes.vlines(positions, low, high, colors=colours, alpha=0.25, rasterized=is_dense)
        axes.scatter(
            positions, accuracy, 9, faces, edgecolors=colours, zorder=3, rasterized=is_dense
        )
        middles = np.cumsum([len(of_set) for of_set in ranked]) - [(len(x) + 1) / 2 for x in ranked]
        step = -(-len(ranked) // _MOST_NAMED)
        labels = [short(name, 24) for name in main_groups(results)][::step]
        axes.set_xticks(middles[::step], labels, rotation=90 if sum(map(len, labels)) > 70 else 0)
        axes.set_xlabel("each set's orders, from worst to best")
    scale = axes.xaxis if is_named else axes.yaxis
    scale.set_major_formatter(PercentFormatter(1))
    scale.set_label_text(f"accuracy on {counted(len(results.items), 'item')}")
    keys, groups = [], list(main_groups(results))
    if len(groups) <= len(COLOURS):
        labels = [f"set {short(name, 20)}" if results.groups else short(name) for name in groups]
        keys += [legend_key(label, COLOURS[n], marker="o", ls="") for n, label in enumerate(labels)]
    if "white" in faces:
        keys.append(legend_key("predicts nearly one class", marker="o", mfc="white", ls=""))
    keys.append(legend_key("95% interval", alpha=0.5))
    keys += _zero_shot_lines(results, analysis, axes.axvline if is_named else axes.axhline)
    add_legend(figure, keys)
    reused = " The colour changes with each set." if len(groups) > len(COLOURS) else ""
    return Picture(
        figure,
        "Each condition's accuracy. Conditions share their items, so compare them by the paired "
        f"contrasts, not by overlap.{reused}",
    )


def _binned(values: Array, axis: int) -> Array:
    size = values.shape[axis]
    edges = np.linspace(0, size, min(size, _MOST_CELLS) + 1).astype(int)
    counts = np.expand_dims(np.diff(edges), 1 - axis)
    return np.asarray(np.add.reduceat(values, edges[:-1], axis, dtype=float) / counts)


def _grid(results: Results) -> Picture:
    rows = [row for of_set in _ranked(results) for row in of_set]
    rows = sorted(set(range(len(results.credit))) - set(rows)) + rows
    correct = results.credit[rows][:, np.lexsort((-results.credit.mean(0), results.gold))]
    figure, (axes,) = new_panels(1.4 + 0.17 * min(len(rows), _MOST_NAMED))
    axes.imshow(
        _binned(_binned(correct, 0), 1),
        cmap=LinearSegmentedColormap.from_list("", [_PALE, GOOD]),
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="nearest",
        extent=(0, correct.shape[1], len(rows) - 0.5, -0.5),
    )
    if len(rows) <= _MOST_NAMED:
        axes.set_yticks(range(len(rows)), [short(results.plan.conditions[r].name) for r in rows])
    else:
        axes.set_ylabel("conditions, by set and then accuracy")
    keys: list[Any] = [Patch(color=GOOD, label="right"), Patch(color=_PALE, label="wrong")]
    edges = np.flatnonzero(np.diff(np.sort(results.gold)))[:_MOST_NAMED]
    for edge in edges:
        axes.axvline(edge + 1, c="black", lw=1)
    if len(edges):
        keys.append(legend_key("next label", "black"))
    add_legend(figure, keys)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel(f"items, {'by label and then ' if len(edges) else ''}from easiest to hardest")
    averaged = " Neighbouring cells are averaged." if max(correct.shape) > _MOST_CELLS else ""
    return Picture(figure, f"Each item in each condition.{averaged}")


def _flips(analysis: Analysis) -> Picture:
    pairs = [contrast for contrast in analysis.contrasts if contrast.factor == "order"]
    gains, losses, flips = np.reshape(
        [(pair.gains, pair.losses, pair.flips) for pair in pairs], (-1, 3)
    ).T
    is_named = len(pairs) <= _MOST_NAMED
    figure, (axes,) = new_panels(1.3 + 0.2 * len(pairs) if is_named else 3.6)
    if is_named:
        positions, others = range(len(pairs)), flips - gains - losses
        axes.barh(positions, gains, color=GOOD, label="wrong to right")
        axes.barh(positions, -losses, color=BAD, label="right to wrong")
        if others.any():
            axes.barh(
                positions, others, left=gains, color="#bbbbbb", label="wrong to another wrong"
            )
        axes.set_yticks(positions, [short(f"{pair.a} to {pair.b}", 60) for pair in pairs])
        axes.set(ylim=(len(pairs) - 0.4, -0.6), xlabel="number of items")
        axes.xaxis.set_major_formatter(lambda value, _: f"{abs(value):.0f}")
    else:
        axes.scatter(losses, gains, s=12, c=GOOD, alpha=0.4, rasterized=len(pairs) > _MOST_MARKS)
        axes.axline((0, 0), slope=1, c=GREY, lw=1, ls="--", label="no net change")
        axes.set(xlabel="items from right to wrong", ylabel="items from wrong to right")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper right", ncols=3)
    return Picture(figure, "What changes when a set's first order is replaced by each other one.")


def _variance(analysis: Analysis) -> Picture:
    strata = analysis.variance[:_MOST_PANELS]
    figure, panels = new_panels(2.4, len(strata), sharex=True)
    for axes, stratum in zip(panels, strata, strict=True):
        parts, total = stratum.components, stratum.total or 1
        low, high = np.array([component.interval for component in parts.values()]).T / total
        axes.barh(
            range(len(parts)), [component.share or 0 for component in parts.values()], color=GOOD
        )
        axes.hlines(range(len(parts)), low, np.minimum(high, 1), colors="black", lw=1)
        axes.set_yticks(range(len(parts)), [name.replace("_", " ") for name in parts])
        axes.set(xlim=(0, 1), title=", ".join(level_names(stratum.levels)))
        axes.set_xlabel("share of the variance in being right")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.invert_yaxis()
    add_legend(figure, [Patch(color=GOOD, label="estimate"), legend_key("95% interval", "black")])
    return Picture(
        figure,
        "'Set' and 'order' move accuracy as a whole; the interactions move single items in both "
        "directions.",
    )


def _slot_pull(analysis: Analysis) -> Picture:
    sets, every_choice = analysis.slots.slot_pull, analysis.choices or []
    choices = [x for x in every_choice if any(x in of_set for of_set in sets.values())]
    # With two choices, one's pull is the other's.
    choices = choices[-1:] if len(every_choice) == 2 else choices[:_MOST_PANELS]
    figure, panels = new_panels(3, len(choices), sharey=True)
    is_few = len(sets) <= len(COLOURS)
    for axes, choice in zip(panels, choices, strict=True):
        for number, (name, by_choice) in enumerate(list(sets.items())[: _MOST_MARKS // 10]):
            if choice not in by_choice:
                continue
            pulls = np.array(by_choice[choice], float)
            slots, colour = np.arange(len(pulls)) + 1, COLOURS[number if is_few else 0]
            style = "-" if analysis.slots.slots_located[name] == "yes" else ":"
            axes.plot(slots, pulls, style, marker="o", ms=3, c=colour, alpha=1 if is_few else 0.35)
            if is_few:
                ends = [x or [np.nan] * 2 for x in analysis.slots.slot_intervals[name][choice]]
                axes.vlines(slots, *np.array(ends).T, colors=colour, lw=1)
        axes.axhline(0, c=GREY, lw=0.7)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(title=f"label: {short(choice)}", xlabel="slot, first to last")
    panels[0].set_ylabel("pull, in log-odds")
    keys = [legend_key("one set", GOOD, marker="o", ms=3, alpha=0.35)]
    if is_few:
        keys = [
            legend_key(f"set {short(x, 20)}", COLOURS[n], marker="o") for n, x in enumerate(sets)
        ]
        keys.append(legend_key("95% interval", marker="|", ms=10, ls=""))
    caveat = ""
    if set(analysis.slots.slots_located.values()) != {"yes"}:
        keys.append(legend_key("slots not separated", ls=":"))
        caveat = " A dotted line's shape is not evidence of primacy or recency."
    add_legend(figure, keys)
    return Picture(
        figure,
        "How far an example with this label draws the answers toward it from each slot, against "
        f"the other slots.{caveat}",
    )


def _remedies(results: Results, analysis: Analysis) -> Picture:
    methods = {"raw": analysis.conditions, **analysis.calibration}
    if analysis.ensemble:
        methods["ensemble"] = analysis.ensemble
    figure, (axes,) = new_panels(1.2 + 0.5 * len(methods))
    main, marks = set(main_rows(results)), []
    for position, (method, outcomes) in enumerate(methods.items()):
        for row, outcome in enumerate(outcomes.values()):
            offset = 0.5 * (row / len(outcomes) - 0.5) if len(outcomes) > 1 else 0
            if method == "ensemble" or row in main:
                marks.append((outcome.accuracy, position + offset, outcome.collapsed))
    keys = []
    for collapsed, colour, marker in ((False, GOOD, "o"), (True, BAD, "x")):
        points = np.array([mark[:2] for mark in marks if mark[2] == collapsed])
        if len(points):
            is_dense = len(points) > _MOST_MARKS
            axes.scatter(*points.T, 18, colour, marker=marker, alpha=0.7, rasterized=is_dense)
            label = "predicts nearly one class" if collapsed else "one condition or ensemble"
            keys.append(legend_key(label, colour, marker=marker, ls=""))
    axes.set_yticks(range(len(methods)), [REMEDIES[method] for method in methods])
    axes.set(ylim=(len(methods) - 0.5, -0.5))
    axes.set_xlabel(f"accuracy on {counted(len(results.items), 'item')}")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, keys + _zero_shot_lines(results, analysis, axes.axvline))
    return Picture(figure, "Each condition before and after each remedy.")


def _transfer(transfers: Sequence[Transfer]) -> Picture:
    pairs = [transfer for transfer in transfers if transfer.source == transfers[0].source][
        :_MOST_PANELS
    ]
    figure, panels = new_panels(3.2, len(pairs))
    for axes, pair in zip(panels, pairs, strict=True):
        axes.scatter(*100 * np.array(pair.centred_accuracies), s=14, c=GOOD, alpha=0.6)
        unit = "accuracy, in points from the set's mean"
        axes.set(xlabel=f"{short(pair.source)}\n{unit}", ylabel=f"{short(pair.target)}\n{unit}")
    return Picture(figure, "Each dot is one order of one set, in two runs.")


def judge_pictures(scores: Scores) -> Iterator[tuple[str, Picture]]:
    names, classes = [configuration.id for configuration in scores.configurations], scores.classes
    grades = commonest(np.moveaxis(scores.grades, 2, 0)) if classes else scores.means
    usual = commonest(grades) if classes else mean_of(grades, 0)
    shown = grades[:, np.argsort(usual, kind="stable")]
    shown = shown[:: -(-len(names) // _MOST_CELLS), :: -(-len(scores.items) // _MOST_CELLS)]
    figure, (axes,) = new_panels(
        1.3 + 0.17 * max(min(len(names), _MOST_NAMED), min(len(classes), _MOST_NAMED))
    )
    low, high = (-0.5, len(classes) - 0.5) if classes else scores.scale
    image = axes.imshow(
        shown,
        cmap=_class_colours(len(classes)) if classes else None,
        vmin=low,
        vmax=high if high > low else low + 1,
        aspect="auto",
        interpolation="nearest",
        extent=(0, len(scores.items), len(names) - 0.5, -0.5),
    )
    if len(names) <= _MOST_NAMED:
        axes.set_yticks(range(len(names)), list(map(short, names)))
    else:
        axes.set_ylabel("configurations")
    if classes:
        axes.set_xlabel("items, grouped by their commonest class")
        named = range(len(classes) if len(classes) <= _MOST_NAMED else 0)
        figure.colorbar(image).set_ticks(named, labels=[short(classes[n], 20) for n in named])
    else:
        axes.set_xlabel("items, from the lowest mean score to the highest")
        figure.colorbar(image, label=f"score, from {low:g} to {high:g}")
    sampled = " An evenly spaced sample is shown." if shown.shape != grades.shape else ""
    caption = (
        "Each item's score in each configuration. A stable judge draws columns of one colour; "
        f"white has no number.{sampled}"
    )
    yield "scores", Picture(figure, caption)


def _class_colours(count: int) -> Colormap:
    return (
        ListedColormap(COLOURS[:count])
        if count <= len(COLOURS)
        else colormaps["turbo"].resampled(count)
    )

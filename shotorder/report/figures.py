"""Figures from finished estimates. Past a few dozen conditions, names give way to shapes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from shotorder.analysis.analyse import Analysis
from shotorder.analysis.factors import main_groups, main_rows
from shotorder.analysis.intervals import Array
from shotorder.analysis.transfer import Transfer
from shotorder.judge.scores import Scores, mean_of
from shotorder.report.names import REMEDIES, level_names
from shotorder.store.results import Results

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
GOOD, BAD, GREY = COLOURS[0], COLOURS[5], "#555555"
_WIDTH, _MOST_NAMED, _MOST_PANELS, _MOST_CELLS, _MOST_MARKS = 8.6, 30, 6, 400, 2_000


@dataclass(frozen=True)
class Picture:
    figure: Figure
    caption: str


def pictures(
    results: Results, analysis: Analysis, transfers: Sequence[Transfer]
) -> Iterator[tuple[str, Picture]]:
    yield "accuracy", _accuracy(results, analysis)
    yield "grid", _grid(results)
    if analysis.sets:
        yield "flips", _flips(analysis)
    if analysis.variance:
        yield "variance", _variance(analysis)
    if analysis.slots.slot_pull:
        yield "slot-pull", _slot_pull(analysis)
    if len(analysis.remedies) > 1:
        yield "remedies", _remedies(results, analysis)
    if transfers:
        yield "transfer", _transfer(transfers)


def _panels(height: float, count: int = 1, **options: Any) -> tuple[Figure, list[Any]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = Figure(figsize=(_WIDTH, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def _short(text: object, width: int = 36) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def _ranked(results: Results) -> list[list[int]]:
    """Each set's conditions, from the worst order to the best."""
    accuracy = results.correct.mean(1)
    return [sorted(rows, key=accuracy.__getitem__) for rows in main_groups(results).values()]


def _accuracy(results: Results, analysis: Analysis) -> Picture:
    names, outcomes = list(analysis.conditions), list(analysis.conditions.values())
    ranked = _ranked(results)
    rows = np.concatenate(ranked)
    colours = [COLOURS[n % len(COLOURS)] for n, each in enumerate(ranked) for _ in each]
    accuracy = [outcomes[row].accuracy for row in rows]
    low, high = np.array([outcomes[row].interval for row in rows]).T
    is_named, is_dense, places = len(rows) <= _MOST_NAMED, len(rows) > _MOST_MARKS, range(len(rows))
    figure, (axes,) = _panels(1.3 + 0.2 * len(rows) if is_named else 3.8)
    if is_named:
        faces = [
            "white" if outcomes[r].collapsed else c for r, c in zip(rows, colours, strict=True)
        ]
        axes.hlines(places, low, high, colors=colours, alpha=0.5)
        axes.scatter(accuracy, places, c=faces, edgecolors=colours, zorder=3)
        axes.set_yticks(places, [_short(names[row]) for row in rows])
        axes.set_ylim(len(rows) - 0.4, -0.6)
    else:
        axes.vlines(places, low, high, colors=colours, alpha=0.25, rasterized=is_dense)
        axes.scatter(places, accuracy, s=9, c=colours, zorder=3, rasterized=is_dense)
        middles = np.cumsum([len(each) for each in ranked]) - [(len(x) + 1) / 2 for x in ranked]
        step = -(-len(ranked) // _MOST_NAMED)
        labels = [_short(name, 24) for name in main_groups(results)][::step]
        axes.set_xticks(middles[::step], labels, rotation=90 if sum(map(len, labels)) > 70 else 0)
        axes.set_xlabel("each set's orders, from worst to best")
    scale = axes.xaxis if is_named else axes.yaxis
    scale.set_major_formatter(PercentFormatter(1))
    scale.set_label_text(f"accuracy on {len(results.items):,} items")
    zero_shot = [each.name for each in results.plan.conditions if each.group is None]
    line = axes.axvline if is_named else axes.axhline
    for name, style in zip(zero_shot, cycle(["--", ":", "-."])):
        label = "zero-shot" if len(zero_shot) == 1 else _short(name)
        line(analysis.conditions[name].accuracy, c=GREY, ls=style, lw=1, label=label)
    if 0 < len(zero_shot) <= _MOST_PANELS:
        figure.legend(loc="outside upper right")
    hollow = " Hollow marks predict nearly one class." if is_named else ""
    return Picture(
        figure,
        "Accuracy by order, with 95% intervals and a colour for each set. Conditions share their "
        f"items, so compare them by the paired contrasts, not by overlap.{hollow}",
    )


def _binned(values: Array, axis: int) -> Array:
    size = values.shape[axis]
    edges = np.linspace(0, size, min(size, _MOST_CELLS) + 1).astype(int)
    counts = np.expand_dims(np.diff(edges), 1 - axis)
    return np.asarray(np.add.reduceat(values, edges[:-1], axis, dtype=float) / counts)


def _grid(results: Results) -> Picture:
    rows = [row for each in _ranked(results) for row in each]
    rows = sorted(set(range(len(results.correct))) - set(rows)) + rows
    correct = results.correct[rows][:, np.lexsort((-results.correct.mean(0), results.gold))]
    figure, (axes,) = _panels(1.1 + 0.17 * min(len(rows), _MOST_NAMED))
    axes.imshow(
        _binned(_binned(correct, 0), 1),
        cmap=LinearSegmentedColormap.from_list("", ["#fbe9d9", GOOD]),
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="nearest",
        extent=(0, correct.shape[1], len(rows) - 0.5, -0.5),
    )
    if len(rows) <= _MOST_NAMED:
        axes.set_yticks(range(len(rows)), [_short(results.plan.conditions[r].name) for r in rows])
    else:
        axes.set_ylabel("conditions, by set and then accuracy")
    for edge in np.flatnonzero(np.diff(np.sort(results.gold)))[:_MOST_NAMED]:
        axes.axvline(edge + 1, c="black", lw=1)
    axes.set_xlabel("items, by label and then from easiest to hardest")
    averaged = " Neighbouring cells are averaged." if max(correct.shape) > _MOST_CELLS else ""
    return Picture(figure, f"Each item in each condition: dark is right, light is wrong.{averaged}")


def _flips(analysis: Analysis) -> Picture:
    pairs = [each for each in analysis.contrasts if each.factor == "order"]
    gains, losses, flips = np.reshape([(x.gains, x.losses, x.flips) for x in pairs], (-1, 3)).T
    is_named = len(pairs) <= _MOST_NAMED
    figure, (axes,) = _panels(1.3 + 0.2 * len(pairs) if is_named else 3.6)
    if is_named:
        places, others = range(len(pairs)), flips - gains - losses
        axes.barh(places, gains, color=GOOD, label="wrong to right")
        axes.barh(places, -losses, color=BAD, label="right to wrong")
        if others.any():
            axes.barh(places, others, left=gains, color="#bbbbbb", label="wrong to another wrong")
        axes.set_yticks(places, [_short(f"{x.a} to {x.b}", 60) for x in pairs])
        axes.set(ylim=(len(pairs) - 0.4, -0.6), xlabel="items")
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
    figure, panels = _panels(2.1, len(strata), sharex=True)
    for axes, stratum in zip(panels, strata, strict=True):
        parts, total = stratum.components, stratum.total or 1
        low, high = np.array([each.interval for each in parts.values()]).T / total
        axes.barh(range(len(parts)), [each.share or 0 for each in parts.values()], color=GOOD)
        axes.hlines(range(len(parts)), low, np.minimum(high, 1), colors="black", lw=1)
        axes.set_yticks(range(len(parts)), [name.replace("_", " ") for name in parts])
        axes.set(xlim=(0, 1), title=" ".join(level_names(stratum.levels)))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.invert_yaxis()
    return Picture(
        figure,
        "Shares of variance, with 95% intervals. 'Set' and 'order' move accuracy as a whole; the "
        "interactions move single items in both directions.",
    )


def _slot_pull(analysis: Analysis) -> Picture:
    sets, every_choice = analysis.slots.slot_pull, analysis.choices or []
    choices = [x for x in every_choice if any(x in each for each in sets.values())]
    # With two choices, one's pull is the other's.
    choices = choices[-1:] if len(every_choice) == 2 else choices[:_MOST_PANELS]
    figure, panels = _panels(2.8, len(choices), sharey=True)
    is_few, lines = len(sets) <= len(COLOURS), {}
    for axes, choice in zip(panels, choices, strict=True):
        for number, (name, by_choice) in enumerate(list(sets.items())[: _MOST_MARKS // 10]):
            if choice not in by_choice:
                continue
            pulls = np.array(by_choice[choice], float)
            slots, colour = np.arange(len(pulls)) + 1, COLOURS[number if is_few else 0]
            style = "-" if analysis.slots.slots_located[name] == "yes" else ":"
            (lines[_short(name)],) = axes.plot(
                slots, pulls, style, marker="o", ms=3, c=colour, alpha=1 if is_few else 0.35
            )
            if is_few:
                ends = [x or [np.nan] * 2 for x in analysis.slots.slot_intervals[name][choice]]
                axes.vlines(slots, *np.array(ends).T, colors=colour, lw=1)
        axes.axhline(0, c=GREY, lw=0.7)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(title=_short(choice), xlabel="slot, first to last")
    panels[0].set_ylabel("pull, in log-odds")
    if is_few:
        figure.legend(list(lines.values()), list(lines), loc="outside right upper", title="set")
    return Picture(
        figure,
        "How far an example with this label draws the answers toward it from each slot, against "
        "the other slots. A dotted line's orders don't separate the slots, so its shape is not "
        "evidence of primacy or recency.",
    )


def _remedies(results: Results, analysis: Analysis) -> Picture:
    methods = {"raw": analysis.conditions, **analysis.calibration}
    if analysis.ensemble:
        methods["ensemble"] = analysis.ensemble
    figure, (axes,) = _panels(1.2 + 0.5 * len(methods))
    main, marks = set(main_rows(results)), []
    for place, (method, found) in enumerate(methods.items()):
        for row, each in enumerate(found.values()):
            offset = 0.5 * (row / len(found) - 0.5) if len(found) > 1 else 0
            if method == "ensemble" or row in main:
                marks.append((each.accuracy, place + offset, each.collapsed))
    for collapsed, colour, marker in ((False, GOOD, "o"), (True, BAD, "x")):
        own = np.array([mark[:2] for mark in marks if mark[2] == collapsed]).reshape(-1, 2)
        label = "predicts nearly one class" if collapsed else "one condition or ensemble"
        axes.scatter(
            *own.T,
            18,
            colour,
            marker=marker,
            alpha=0.7,
            label=label,
            rasterized=len(own) > _MOST_MARKS,
        )
    axes.set_yticks(range(len(methods)), [REMEDIES[method] for method in methods])
    axes.set(ylim=(len(methods) - 0.5, -0.5), xlabel="accuracy")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=2)
    return Picture(figure, "Each few-shot condition before and after each remedy.")


def _transfer(transfers: Sequence[Transfer]) -> Picture:
    pairs = [each for each in transfers if each.source == transfers[0].source][:_MOST_PANELS]
    figure, panels = _panels(3.2, len(pairs))
    for axes, pair in zip(panels, pairs, strict=True):
        axes.scatter(*100 * np.array(pair.centred_accuracies), s=14, c=GOOD, alpha=0.6)
        axes.set(xlabel=_short(pair.source, 44), ylabel=_short(pair.target, 44))
    return Picture(figure, "Each order's accuracy in two runs, in points from its set's mean.")


def judge_pictures(scores: Scores) -> Iterator[tuple[str, Picture]]:
    means, names = scores.means, [each.id for each in scores.configurations]
    shown = means[:, np.argsort(mean_of(means, 0), kind="stable")]
    shown = shown[:: -(-len(names) // _MOST_CELLS), :: -(-len(scores.items) // _MOST_CELLS)]
    figure, (axes,) = _panels(1.3 + 0.17 * min(len(names), _MOST_NAMED))
    low, high = scores.scale
    image = axes.imshow(
        shown,
        vmin=low,
        vmax=high if high > low else low + 1,
        aspect="auto",
        interpolation="nearest",
        extent=(0, len(scores.items), len(names) - 0.5, -0.5),
    )
    if len(names) <= _MOST_NAMED:
        axes.set_yticks(range(len(names)), list(map(_short, names)))
    else:
        axes.set_ylabel("configurations")
    axes.set_xlabel("items, from the lowest mean score to the highest")
    figure.colorbar(image, label="score")
    sampled = " An evenly spaced sample is shown." if shown.shape != means.shape else ""
    caption = (
        "Each item's score in each configuration. A stable judge draws columns of one colour; "
        f"white has no number.{sampled}"
    )
    yield "scores", Picture(figure, caption)

"""Figures of tasks by models, at the width of a paper's text."""

import textwrap
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from shotorder.report.comparison import matrix
from shotorder.report.plotting import BAD, COLOURS, GOOD, GREY, Picture, add_legend, swarm
from shotorder.report.wording import counted, factor_name, listed
from shotorder.stats.comparison import Cell, Comparison

_WIDTH, _MOST_COLUMNS, _MOST_DRAWN = 6.5, 4, 2_000
# Shapes as well as colours, for a paper that is printed in grey.
_MARKERS = "osD^vP<>X"


def pictures(comparison: Comparison) -> Iterator[tuple[str, Picture]]:
    yield "comparison", _accuracy(comparison)
    if matrix.factors_of(comparison.runs):
        yield "comparison-flips", _flip_rates(comparison)


def _panels(
    comparison: Comparison, line: float, label: str
) -> tuple[Figure, list[tuple[Any, int, Cell]]]:
    """A panel for each task, with a line for each model. Returns each run's axes and line."""
    tasks, models = matrix.by_task(comparison.runs), matrix.models_of(comparison.runs)
    names = [textwrap.fill(model, 28) for model in models]
    line = max(line, 0.8 / len(models), 0.16 * max(name.count("\n") + 1 for name in names))
    rows = -(-len(tasks) // _MOST_COLUMNS)
    columns = -(-len(tasks) // rows)
    figure = Figure(
        figsize=(_WIDTH, 0.6 + rows * (0.65 + line * len(models))), layout="constrained"
    )
    grid = list(figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).flat)
    unlike, panels = matrix.unlike_rows(comparison), []
    for axes, (task, row) in zip(grid, tasks.items(), strict=False):
        sizes = sorted({cell.items for cell in row})
        items = (f"{sizes[0]:,} to " if len(sizes) > 1 else "") + counted(sizes[-1], "item")
        title = textwrap.fill(task + matrix.UNLIKE if task in unlike else task, 52 // columns)
        axes.set_title(f"{title}\n{items}")
        axes.set_yticks(range(len(models)), names)
        axes.set_ylim(len(models) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(12 // columns, steps=[1, 2, 5, 10]))
        axes.tick_params(labelbottom=True)
        axes.tick_params("y", length=0)
        axes.grid(axis="x", color="#e4e7ea", lw=0.6)
        axes.set_axisbelow(True)
        panels += [(axes, models.index(cell.model), cell) for cell in row]
        for absent in set(models) - {cell.model for cell in row}:
            _remark(axes, models.index(absent), "no run")
    for unused in grid[len(tasks) :]:
        unused.remove()
    figure.supxlabel(label, fontsize="medium")
    return figure, panels


def _remark(axes: Any, line: int, text: str) -> None:
    where = axes.get_yaxis_transform()
    axes.text(0.5, line, text, transform=where, ha="center", va="center", c=GREY, size="small")


def _accuracy(comparison: Comparison) -> Picture:
    figure, runs = _panels(comparison, 0.5, "accuracy (%)")
    dot: Any = {"c": GOOD, "marker": "o", "ms": 3, "mew": 0, "alpha": 0.8, "ls": ""}
    mean: Any = {"c": "black", "marker": "|", "ms": 22, "mew": 1.2, "ls": ""}
    zero_shot: Any = {"c": BAD, "marker": "D", "ms": 4, "mfc": "white", "ls": ""}
    for axes, line, cell in runs:
        values, is_dense = 100 * np.array(cell.accuracies), cell.conditions > _MOST_DRAWN
        axes.plot(values, line + swarm(cell.accuracies), rasterized=is_dense, **dot)
        axes.plot(100 * cell.mean, line, **mean)
        if cell.zero_shot_accuracy is not None:
            axes.plot(100 * cell.zero_shot_accuracy, line, **zero_shot)
    keys = [
        Line2D([], [], label="one condition", **dot),
        Line2D([], [], label="mean", **mean | {"ms": 9}),
    ]
    if any(cell.zero_shot_accuracy is not None for cell in comparison.runs):
        keys.append(Line2D([], [], label="zero-shot", **zero_shot))
    add_legend(figure, keys)
    caption = ["Accuracy by task and model. Conditions with the same accuracy are stacked."]
    if collapsed := [cell.name for cell in comparison.runs if matrix.is_collapsed(cell)]:
        caption.append(f"Most conditions predict nearly one class in {listed(collapsed)}.")
    return Picture(figure, " ".join([*caption, *matrix.unlike_note(comparison)]))


def _flip_rates(comparison: Comparison) -> Picture:
    factors = matrix.factors_of(comparison.runs)
    figure, runs = _panels(comparison, 0.09 * len(factors), "flip rate (%)")
    keys = []
    for n, (factor, colour, marker) in enumerate(zip(factors, cycle(COLOURS), cycle(_MARKERS))):
        style: Any = {"c": colour, "marker": marker, "ms": 3.5, "ls": ""}
        offset = 0.7 * ((n + 0.5) / len(factors) - 0.5)
        for axes, line, cell in runs:
            if factor in cell.flip_rates:
                ends = 100 * np.array(cell.flip_rate_intervals[factor])
                axes.plot(ends, [line + offset] * 2, c=colour, lw=0.9)
                axes.plot(100 * cell.flip_rates[factor], line + offset, clip_on=False, **style)
        keys.append(Line2D([], [], label=factor_name(factor), **style))
    for axes, line, cell in runs:
        axes.set_xlim(left=0, auto=None)
        if not cell.flip_rates:
            _remark(axes, line, "nothing varied")
    add_legend(figure, [*keys, Line2D([], [], c=GREY, lw=0.9, label="95% interval")])
    caption = [matrix.FLIP_RATE, *matrix.unlike_note(comparison)]
    return Picture(figure, " ".join(caption))

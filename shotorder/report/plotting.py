"""What all figures share: their colours, width, labels and legends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
GOOD, BAD, GREY = COLOURS[0], COLOURS[5], "#555555"
_WIDTH, _BINS = 8.6, 40


@dataclass(frozen=True)
class Picture:
    figure: Figure
    caption: str


def new_panels(height: float, count: int = 1, **options: Any) -> tuple[Figure, list[Any]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = Figure(figsize=(_WIDTH, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def swarm(values: Sequence[float], height: float = 0.7) -> Any:
    """Offsets that stack the dots of nearly equal values, so that none hides another."""
    span = max(max(values) - min(values), 1e-9)
    bins = np.round((np.array(values) - min(values)) / span * _BINS)
    offsets, tallest = np.zeros(len(values)), np.unique(bins, return_counts=True)[1].max()
    for stack in (np.flatnonzero(bins == number) for number in np.unique(bins)):
        offsets[stack] = np.arange(len(stack)) - (len(stack) - 1) / 2
    return offsets * height / max(tallest, 5)


def short(text: object, width: int = 36) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def legend_key(label: str, colour: str = GREY, **style: Any) -> Line2D:
    """A legend's entry for marks that are drawn in bulk."""
    return Line2D([], [], color=colour, label=label, lw=1, **style)


def add_legend(figure: Figure, keys: Sequence[Any]) -> None:
    # Labels are passed too, as matplotlib would skip one that starts with an underscore.
    labels = [key.get_label() for key in keys]
    figure.legend(keys, labels, loc="outside upper right", ncols=min(len(keys), 4))

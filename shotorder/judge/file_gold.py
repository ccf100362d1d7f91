"""People's scores, from a score file's `gold` column."""

from collections.abc import Iterable, Iterator

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.data.labels import label_text, spells_no_value
from shotorder.errors import InputError, brief
from shotorder.judge.file_options import ITEM
from shotorder.judge.file_rows import ScoreRows
from shotorder.judge.score_cells import ScoreCells
from shotorder.study.values import RowId, row_id

Scale = tuple[float, float]


def read_gold(
    file: ScoreRows, indices: Iterable[int], cells: ScoreCells, scale: Scale | None, seen: Scale
) -> dict[RowId, float]:
    """By item, from one criterion's rows. One row of an item is enough, and the rest must agree."""
    found: dict[RowId, tuple[float, int]] = {}
    for index in sorted(indices):
        cell, item = file.rows[index].get("gold"), row_id(file.rows[index][ITEM])
        if label_text(cell) is None or spells_no_value(cell):
            continue
        try:
            value = _gold(cell, cells, scale, seen)
        except InputError as error:
            raise InputError(f"{file.where(index)}: {error}") from None
        earlier, place = found.setdefault(item, (value, index))
        if earlier != value:
            raise InputError(
                f"{file.where(index)}: item {brief(item)} has the gold {brief(cell)}, but "
                f"{brief(file.rows[place]['gold'])} at {file.where(place)}. Give an item one gold "
                "on all its rows, such as the mean of people's scores."
            )
    return {item: value for item, (value, _) in found.items() if np.isfinite(value)}


def _gold(cell: object, cells: ScoreCells, scale: Scale | None, seen: Scale) -> float:
    value = cells.score(cell, scale or seen)
    if np.isnan(value):
        raise InputError(
            f"the gold {brief(cell)} is no score. Give a word its number with --values, leave the "
            "cell blank, or rename the column if it doesn't hold people's scores."
        )
    if scale and np.isfinite(value) and not scale[0] <= value <= scale[1]:
        raise InputError(f"the gold {brief(cell)} is outside --scale {scale[0]:g} {scale[1]:g}")
    return value


def gold_doubts(gold: Array, seen: Scale) -> Iterator[str]:
    """A sentence, if people's scores reach so far past the judge's that the scales may differ."""
    low, high, width = np.nanmin(gold), np.nanmax(gold), seen[1] - seen[0]
    if width and max(seen[0] - low, high - seen[1]) > width:
        yield (
            f"The gold runs from {low:g} to {high:g}, and the scores from {seen[0]:g} to "
            f"{seen[1]:g}. They must share one scale; state it with --scale."
        )

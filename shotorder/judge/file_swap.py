"""A pairwise judge's `swap` column: which rows showed the two responses the other way round."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.data.labels import folded
from shotorder.errors import InputError, brief
from shotorder.judge.file_options import FileOptions
from shotorder.judge.scores import Configuration, tidy
from shotorder.study import wording

UNSWAPPED, SWAPPED = "unswapped", "swapped"
_LEVELS = {
    folded(spelling): level
    for level, spellings in (
        (UNSWAPPED, ("unswapped", "original", "false", "no", "0", "ab")),
        (SWAPPED, ("swapped", "true", "yes", "1", "ba")),
    )
    for spelling in spellings
}


def swap_level(cell: object) -> str:
    if level := _LEVELS.get(folded(str(cell))):
        return level
    shown = "empty" if cell is None or not str(cell).strip() else brief(cell)
    raise InputError(f"swap is {shown}; write swapped or unswapped (or true or false) on every row")


def refuse_unpaired(configurations: Collection[Configuration]) -> None:
    """A winner can only be seen to survive where one set, in one order, is asked both ways."""
    counts = Counter((x.set, x.ordering, x.levels["swap"]) for x in configurations)
    for each in configurations:
        if any(counts[each.set, each.ordering, level] != 1 for level in (UNSWAPPED, SWAPPED)):
            raise InputError(
                f"{brief(each.id)} has no single partner that was asked the other way round. Give "
                "both ways one example_config_id, and each order of a set its own ordering_id."
            )


def in_data_order(
    scores: Array, is_swapped: Array, options: FileOptions, scale: tuple[float, float] | None
) -> Array:
    """The scores alone can't tell a fair judge written one way from a biased one the other way."""
    if not options.sides and (options.values or "swap" in options.columns):
        raise InputError(
            "Say what a swapped row's score counts in. If the same score means the same response "
            "both ways round, pass --sides data. If it means the same place, such as the first, "
            "pass --sides shown and --scale MIN MAX."
        )
    if options.sides != "shown":
        return scores
    if not scale:
        raise InputError("--sides shown mirrors the swapped rows' scores, so it needs --scale")
    for word, value in options.values.items():
        if word in wording.TIES and np.isfinite(value) and not np.isclose(value, sum(scale) / 2):
            raise InputError(
                f"--sides shown mirrors the scale, so {word} must be its middle, {sum(scale) / 2:g}"
            )
    return np.where(is_swapped & np.isfinite(scores), tidy(sum(scale) - scores), scores)


def swap_notes(options: FileOptions) -> Iterator[str]:
    if not options.sides:
        yield (
            "A swapped row's score is taken to count in the data's own order. If it names a place "
            "as it was shown, pass --sides shown."
        )

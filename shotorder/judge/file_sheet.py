"""Find the columns of a sheet that has one for each configuration."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.data.delimited import fold_name
from shotorder.data.tables import Table
from shotorder.errors import InputError, brief, suggest
from shotorder.judge.score_cells import ScoreCells

# Words in the name of a column of numbers that is seldom a judge's.
_OTHER_NUMBERS = re.compile(
    r"(?<![a-z])(gold|human|people|label|truth|expected|target|reference|mean|average|avg|median"
    r"|total|sum|sd|std|stdev|min|max|range|diff|difference|delta|agree|agreement|match|correct"
    r"|confidence|weight|latency|seconds|time|cost|token|length|unnamed|index|row|id|epoch|seed"
    r")s?(?![a-z])"
)
# A column whose scores span less than this share of them all is on another scale.
_LEAST_SPAN = 0.2
_NAME_THEM = "Name the configurations, as in --columns score=A,score=B or --columns 'score=run*'."


def matching(patterns: Sequence[str], columns: Sequence[str]) -> list[str]:
    """The columns that the patterns name. A `*` stands for any text."""
    found = []
    for pattern in patterns:
        form = ".*".join(map(re.escape, fold_name(pattern).split("*")))
        names = [name for name in columns if re.fullmatch(form, fold_name(name))]
        if "*" in pattern and not names:
            raise InputError(f"No column matches {brief(pattern)}. {suggest(pattern, columns)}")
        found += names or [pattern]
    return list(dict.fromkeys(found))


def score_columns(
    table: Table, columns: Sequence[str], values: Mapping[str | Decimal, float]
) -> list[str]:
    """Those of `columns` that hold scores, if there are several and none is in doubt."""
    cells = {name: [row.get(name) for row in table.rows] for name in columns}
    reader = ScoreCells((cell for own in cells.values() for cell in own), values)
    scores = {name: np.array(list(map(reader.any_score, own))) for name, own in cells.items()}
    found = {name: own for name, own in scores.items() if not np.isnan(own).all()}
    if len(found) < 2:
        return []
    # A configuration whose every call failed must not drop out of the check unseen.
    without = scores.keys() - found.keys()
    doubts = {name: "has no score" for name in without if _is_named_like(name, list(found))}
    doubts |= _on_another_scale(found)
    for name in found:
        if _OTHER_NUMBERS.search(name.casefold()):
            doubts[name] = "is not named like one"
    if doubts:
        name = min(doubts, key=columns.index)
        raise InputError(
            f"{table.where(0)}: with no `score`, each column of scores would be a configuration, "
            f"but {brief(name)} {doubts[name]}.\n{_NAME_THEM} People's scores are gold=NAME."
        )
    return list(found)


def _is_named_like(name: str, others: Sequence[str]) -> bool:
    return len(name.strip()) <= 2 or bool(get_close_matches(name, others))


def _on_another_scale(scores: Mapping[str, Array]) -> dict[str, str]:
    numbers = {name: own[np.isfinite(own)] for name, own in scores.items()}
    varying = {name: own for name, own in numbers.items() if own.size and np.ptp(own)}
    if not varying:
        return {}
    whole = np.ptp(np.concatenate(list(numbers.values())))
    narrowest = min(varying.values(), key=np.ptp)
    if np.ptp(narrowest) >= _LEAST_SPAN * whole:
        return {}
    middle = np.median(narrowest)
    name = max(numbers, key=lambda x: np.abs(numbers[x] - middle).max(initial=0))
    return {name: f"runs from {numbers[name].min():g} to {numbers[name].max():g}, unlike another"}

"""What the command line says about another harness's score file."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Self

import numpy as np

from shotorder.data.delimited import fold_name
from shotorder.data.labels import folded
from shotorder.errors import InputError, brief, suggest
from shotorder.judge.score_cells import ScoreCells

ITEM, CONFIGURATION = "test_item_id", "example_config_id"
# The columns that describe a configuration.
DESCRIBING = ("example_set_id", "ordering_id", "example_scores")
COLUMNS = (
    *(CONFIGURATION, ITEM, "score", *DESCRIBING),
    *("repeat", "rationale", "judge", "criterion", "gold", "swap", "grader_error"),
)
_SIDES = ("data", "shown")


@dataclass(frozen=True)
class FileOptions:
    # Our name for a column, to the file's. Only `score` can have several, one a configuration.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # A cell, folded, to the score that it stands for.
    values: Mapping[str | Decimal, float] = field(default_factory=dict)
    # Whether a swapped row's score names a side in the data's order, or as it was shown.
    sides: str | None = None

    @classmethod
    def parse(cls, columns: Sequence[str], values: Sequence[str], sides: str | None) -> Self:
        """From each use of --columns and --values, and --sides."""
        if sides is not None and sides.lower() not in _SIDES:
            raise InputError(f"--sides is data or shown, not {brief(sides)}")
        return cls(_columns(columns), _values(values), sides and sides.lower())

    @property
    def is_given(self) -> bool:
        return bool(self.columns or self.values or self.sides)

    def as_json(self) -> dict[str, object]:
        """Those that were given. A value of None is "cannot assess"."""
        values = {str(word): x if np.isfinite(x) else None for word, x in self.values.items()}
        given = {"columns": self.columns, "values": values, "sides": self.sides}
        return {key: value for key, value in given.items() if value}


def _pairs(texts: Sequence[str], flag: str, example: str) -> Iterator[str]:
    """Split at commas. Quotation marks around a whole pair keep a comma in it."""
    lines = [line for text in texts for line in text.splitlines()]
    for pairs in csv.reader(lines, skipinitialspace=True):
        for pair in filter(None, map(str.strip, pairs)):
            if "=" not in pair or pair.startswith("=") or pair.endswith("="):
                raise InputError(f"{flag} takes pairs such as {example}, not {brief(pair)}")
            yield pair


def _columns(texts: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for pair in _pairs(texts, "--columns", "score=grade,test_item_id=id"):
        left, _, theirs = map(str.strip, pair.partition("="))
        ours = fold_name(left)
        if ours not in COLUMNS:
            hint = suggest(ours, COLUMNS)
            if fold_name(theirs) in COLUMNS:
                hint = f"Your column comes second, as in {fold_name(theirs)}={left}."
            raise InputError(f"--columns: a score file has no {brief(left)}. {hint}")
        if ours in found and ours != "score":
            raise InputError(f"--columns names {ours} twice; remove one")
        found.setdefault(ours, []).append(theirs)
    scores = list(map(fold_name, found.get("score", [])))
    if len(set(scores)) < len(scores):
        raise InputError("--columns names one column of scores twice; remove one")
    if any(fold_name(name) in scores for name in found.get("gold", [])):
        raise InputError("--columns names one column as both score and gold")
    return found


def _values(texts: Sequence[str]) -> dict[str | Decimal, float]:
    found: dict[str | Decimal, float] = {}
    for pair in _pairs(texts, "--values", "good=1,partly=0.5,bad=0"):
        word, _, number = map(str.strip, pair.rpartition("="))
        value = ScoreCells([number]).score(number)
        if np.isnan(value):
            raise InputError(
                f"--values: {brief(number)} is no score. Write the file's word, then a number or "
                "cannot_assess, as in good=1."
            )
        if found.setdefault(folded(word), value) != value:
            raise InputError(f"--values gives {brief(word)} two scores, as letter case is ignored")
    return found

"""A score file from any other harness as scores."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from shotorder import limits
from shotorder.data.labels import folded, label_text
from shotorder.data.tables import Row, Table, parse_list, read_table
from shotorder.errors import InputError, brief, suggest
from shotorder.judge.scores import NEED_TEXTS, Configuration, Rationales, Scores
from shotorder.judge.study_texts import StudyTexts
from shotorder.store.grid import NO_NUMBER, Grid
from shotorder.study import wording
from shotorder.study.schema import RowId, row_id

_IDS = ["example_config_id", "test_item_id"]
_SPARE = ["example_set_id", "ordering_id", "repeat", "rationale", "example_scores"]
_ZERO_SHOT = re.compile(r"(zero|0)[-_ ]?shot|zero|none", re.IGNORECASE)
_VERDICTS = {"met": 1.0, "unmet": 0.0, "not met": 0.0, "true": 1.0, "false": 0.0}
_VERDICTS |= dict.fromkeys(wording.SPELLINGS[2], NO_NUMBER)
_LARGEST = 1e12


@dataclass
class _PartRows:
    configurations: dict[str, Configuration] = field(default_factory=dict)
    # By configuration and item: the table's row for each repeat.
    rows: dict[tuple[str, RowId], dict[RowId, int]] = field(
        default_factory=lambda: defaultdict(dict)
    )


def _name(row: Row, column: str) -> str | None:
    return None if label_text(row.get(column)) is None else str(row_id(row[column]))


def _score(cell: Any) -> float:
    """NaN for what is no score. That includes N/A, which most tools write for a missing one."""
    found = folded(str(cell))
    value = float(found) if isinstance(found, Decimal) else _VERDICTS.get(found, np.nan)
    return np.nan if _LARGEST < abs(value) < NO_NUMBER else value


def _example_scores(cell: Any) -> tuple[float | None, ...] | None:
    if label_text(cell) is None:
        return None
    if isinstance(cell, str) and not cell.lstrip().startswith("["):
        # A comma separates only where nothing else does, because it can be a decimal mark.
        cell = re.split(
            r"\s*[;|]\s*|,?\s+" if re.search(r"[;|\s]", cell.strip()) else ",", cell.strip()
        )
    listed = parse_list(cell)
    listed = listed if isinstance(listed, list) else [listed]
    values = [NO_NUMBER if each is None else _score(each) for each in listed]
    if np.isnan(values).any() or len(values) > limits.SHOTS:
        raise InputError(f"example_scores is {brief(cell)}, not a list of scores such as [1, 5, 3]")
    return tuple(None if each == NO_NUMBER else each for each in values)


class ScoreFile:
    def __init__(self, path: Path) -> None:
        spare = [*_SPARE, "judge", "criterion"]
        self._table: Table = read_table({str(path): path}, _IDS, ["score"], spare=spare)
        self._parts: dict[tuple[str | None, str | None], _PartRows] = defaultdict(_PartRows)
        self._items: dict[RowId, None] = {}
        self.rationales: Rationales = {}
        for index, row in enumerate(self._table.rows):
            try:
                self._take(index, row)
            except InputError as error:
                raise InputError(f"{self._table.where(index)}: {error}") from None
        self._repeats = max(len(x) for part in self._parts.values() for x in part.rows.values())
        configurations = sum(len(part.configurations) for part in self._parts.values())
        for size, what, limit in (
            (configurations, "configurations", limits.CONDITIONS),
            (self._repeats, "repeats of one prompt", limits.REPEATS),
            (configurations * len(self._items) * self._repeats, "scores due", limits.RECORDS),
        ):
            if size > limit:
                raise InputError(
                    f"{path} has {size:,} {what}, and the limit is {limit:,}. Every configuration "
                    "must score the same items, under the same ids."
                )

    def _take(self, index: int, row: Row) -> None:
        for column in _IDS:
            if _name(row, column) is None:
                raise InputError(f"{column} is empty")
        name, item = str(_name(row, _IDS[0])), row_id(row[_IDS[1]])
        names = _name(row, "judge"), _name(row, "criterion")
        part, shown = self._parts[names], _example_scores(row.get("example_scores"))
        example_set = _name(row, "example_set_id") or name
        is_zero = shown == () or _ZERO_SHOT.fullmatch(example_set)
        given = Configuration(
            name, None if is_zero else example_set, _name(row, "ordering_id"), shown
        )
        if part.configurations.setdefault(name, given) != given:
            raise InputError(
                f"{brief(name)} has another example_set_id, ordering_id or example_scores than "
                "on its earlier rows. Give each set in each order its own example_config_id."
            )
        repeats, repeat = part.rows[name, item], _name(row, "repeat") or "0"
        if repeats.setdefault(repeat, index) != index:
            raise InputError(
                f"this repeats {self._table.where(repeats[repeat])}. If the prompt was asked "
                "again, number the rows in a `repeat` column."
            )
        self._items[item] = None
        if rationale := label_text(row.get("rationale")):
            self.rationales.setdefault((*names, name, item), rationale)

    def scores(
        self, scale: tuple[float, float] | None, study: StudyTexts | None
    ) -> Iterator[Scores]:
        columns = {item: column for column, item in enumerate(self._items)}
        given = np.array([_score(row.get("score")) for row in self._table.rows])
        by_criterion: dict[str | None, list[int]] = defaultdict(list)
        for (_, criterion), part in self._parts.items():
            by_criterion[criterion] += [n for own in part.rows.values() for n in own.values()]
        for (judge, criterion), part in self._parts.items():
            rows = {name: row for row, name in enumerate(part.configurations)}
            values = np.full((len(rows), len(columns), self._repeats), np.nan)
            # Each item is due once, and as often again as the file asks it.
            due = np.broadcast_to(np.arange(self._repeats) == 0, values.shape).copy()
            for (name, item), own in part.rows.items():
                cell = rows[name], columns[item], slice(len(own))
                values[cell], due[cell] = given[list(own.values())], True
            numbers = given[by_criterion[criterion]]
            numbers = numbers[np.isfinite(numbers)]
            seen = (float(numbers.min()), float(numbers.max())) if numbers.size else (0.0, 0.0)
            configurations = list(part.configurations.values())
            grid = Grid.of_grades(list(columns), values, due)
            found = Scores(judge, criterion, configurations, grid, scale or seen)
            if any(x.ordering and x.set == x.id for x in configurations) and all(
                len(own) == 1 for own in found.sets.values()
            ):
                found.lacking["ordering_effects"] = "They need `example_set_id`, to group orders."
            if not study:
                reason = "They need the texts and the pool; pass --study FILE."
                found.lacking.update(dict.fromkeys(NEED_TEXTS, reason))
            yield _with_texts(found, study) if study else found


def _one_of(name: str | None, known: list[str], column: str) -> str:
    if name is None and len(known) > 1:
        raise InputError(f"The study has several of them, so the score file needs a `{column}`")
    if name is not None and name not in known:
        raise InputError(f"The study has no {column} {brief(name)}. {suggest(name, known)}")
    return name or known[0]


def _with_texts(scores: Scores, study: StudyTexts) -> Scores:
    rubric = study.grading.rubric
    criterion = _one_of(scores.criterion, list(rubric.criteria), "criterion")
    judge = _one_of(scores.judge, [each.id for each in rubric.judge.panel], "judge")
    drawn = study.grading.sets(judge, criterion)
    sized = {f"{name}_{len(rows)}shot": rows for name, rows in drawn}
    known = sized if len(dict(drawn)) < len(drawn) else dict(drawn)
    sets = {name: known[_one_of(name, list(known), "example_set_id")] for name in scores.sets}
    texts = study.of(criterion, scores.items, sets)
    for each in scores.configurations:
        theirs = [x.score for x in texts.sets.get(each.set or "", [])]
        if each.example_scores and Counter(each.example_scores) != Counter(theirs):
            raise InputError(
                f"{brief(each.id)} has the example_scores {list(each.example_scores)}, but the "
                f"study's set has {theirs}. Name the rows that were shown in examples.sets."
            )
    return replace(scores, texts=texts)

"""A score file from any other harness as scores."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from shotorder import limits
from shotorder.analysis.intervals import Array
from shotorder.data.delimited import fold_name
from shotorder.data.labels import label_text
from shotorder.data.tables import Row, Table, read_table
from shotorder.errors import InputError, brief, suggest
from shotorder.judge.score_cells import ScoreCells
from shotorder.judge.scores import NEED_TEXTS, Configuration, Rationales, Scores
from shotorder.judge.study_texts import StudyTexts
from shotorder.store.grid import Grid
from shotorder.study.schema import RowId, row_id

_IDS = ["example_config_id", "test_item_id"]
_SPARE = ["example_set_id", "ordering_id", "repeat", "rationale", "example_scores"]
_PARTS = ["judge", "criterion"]
_ZERO_SHOT = re.compile(r"(zero|0)[-_ ]?shot|zero|none", re.IGNORECASE)
_MOST_QUOTED = 5


@dataclass
class _PartRows:
    configurations: dict[str, Configuration] = field(default_factory=dict)
    # By configuration and item: the table's row for each repeat.
    rows: dict[tuple[str, RowId], dict[RowId, int]] = field(
        default_factory=lambda: defaultdict(dict)
    )


def _name(row: Row, column: str) -> str | None:
    return None if label_text(row.get(column)) is None else str(row_id(row[column]))


class ScoreFile:
    def __init__(self, path: Path) -> None:
        spare = [*_SPARE, *_PARTS]
        self._table: Table = read_table({str(path): path}, _IDS, ["score"], spare=spare)
        self._cells = ScoreCells(row.get("score") for row in self._table.rows)
        self._parts: dict[tuple[str | None, str | None], _PartRows] = defaultdict(_PartRows)
        self._items: dict[RowId, None] = {}
        self.rationales: Rationales = {}
        # By configuration: why it is taken as zero-shot, and whether it names its set.
        self._baselines: dict[str, str] = {}
        self._names_set: dict[str, bool] = {}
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
        part, shown = self._parts[names], self._cells.example_scores(row.get("example_scores"))
        example_set = _name(row, "example_set_id") or name
        is_zero = shown == () or _ZERO_SHOT.fullmatch(example_set)
        self._names_set[name] = _name(row, "example_set_id") is not None
        if is_zero and name not in self._baselines:
            self._baselines[name] = (
                "no example_scores" if shown == () else f"the name {brief(example_set, 30)}"
            )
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

    def _score(self, index: int, scale: tuple[float, float] | None) -> float:
        try:
            return self._cells.score(self._table.rows[index].get("score"), scale)
        except InputError as error:
            raise InputError(f"{self._table.where(index)}: {error}") from None

    def _no_scores(self, given: Array) -> Iterator[str]:
        """A sentence that quotes the cells of `given` that were no score, if there are any."""
        cells = [self._table.rows[index].get("score") for index in np.flatnonzero(np.isnan(given))]
        counts = Counter(
            "blank" if cell is None or not str(cell).strip() else brief(str(cell), 30)
            for cell in cells
        )
        quoted = [f"{text} ({count:,})" for text, count in counts.most_common(_MOST_QUOTED)]
        if len(counts) > _MOST_QUOTED:
            quoted.append("and others")
        if cells:
            yield (
                f"{len(cells):,} of {len(given):,} cells are no score, and count as failures: "
                f"{', '.join(quoted)}."
            )

    def _ignored(self) -> Iterator[str]:
        """Sentences on the columns that weren't read, since one may be a misspelt one."""
        known = [*_IDS, "score", *_SPARE, *_PARTS]
        present = {fold_name(name) for name in self._table.columns}
        ignored = [x for x in self._table.columns if x.strip() and fold_name(x) not in known]
        if not ignored:
            return
        yield f"Columns that were ignored: {brief(ignored, 200)}."
        for name in ignored[:_MOST_QUOTED]:
            alike = get_close_matches(fold_name(name), known, cutoff=0.65)
            if alike and alike[0] not in present:
                yield f"If {brief(name)} means {alike[0]}, rename it."
        if "example_set_id" not in present:
            yield (
                "With no example_set_id each configuration is its own set, so an effect of order "
                "would be reported as one of sets."
            )

    def _assumed(self) -> Iterator[str]:
        """Sentences on the configurations whose role was inferred."""
        for why in dict.fromkeys(self._baselines.values()):
            names = [name for name, own in self._baselines.items() if own == why]
            yield (
                f"Taken as zero-shot, for {why}, and so left out of the items' ranges: "
                f"{brief(names, 90)}."
            )
        alone = [x for x, has in self._names_set.items() if not has and x not in self._baselines]
        if alone and any(self._names_set.values()):
            yield f"Each taken as its own set, for a blank example_set_id: {brief(alone, 90)}."

    def scores(
        self, scale: tuple[float, float] | None, study: StudyTexts | None
    ) -> Iterator[Scores]:
        columns = {item: column for column, item in enumerate(self._items)}
        given = np.array([self._score(index, scale) for index in range(len(self._table.rows))])
        unread = [
            *self._no_scores(given),
            *self._ignored(),
            *self._assumed(),
            *self._table.warnings,
        ]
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
            found = Scores(judge, criterion, configurations, grid, scale or seen, unread=unread)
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

"""A score file from any other harness as scores."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shotorder import limits
from shotorder.data.labels import folded, label_text, spells_no_value
from shotorder.data.tables import Row
from shotorder.errors import InputError, brief
from shotorder.gate.file_rows import CONFIGURATION, ITEM, FileOptions, ScoreRows, name_in
from shotorder.gate.score_cells import ScoreCells
from shotorder.gate.scores import NEED_TEXTS, Configuration, Rationales, Scores, tidy
from shotorder.gate.study_texts import StudyTexts, with_texts
from shotorder.store.table import Array, Table
from shotorder.study import wording
from shotorder.study.values import RowId, row_id

Scale = tuple[float, float]
UNSWAPPED, SWAPPED = "unswapped", "swapped"
_LEVELS = {
    folded(spelling): level
    for level, spellings in (
        (UNSWAPPED, ("unswapped", "original", "false", "no", "0", "ab")),
        (SWAPPED, ("swapped", "true", "yes", "1", "ba")),
    )
    for spelling in spellings
}
# The configuration of a file that names none.
ONLY = "(all rows)"
_ZERO_SHOT = re.compile(r"(zero|0)[-_ ]?shot|zero|none", re.IGNORECASE)
_MOST_QUOTED = 5


def _read_gold(
    file: ScoreRows, indices: Iterable[int], cells: ScoreCells, scale: Scale | None, seen: Scale
) -> dict[RowId, float]:
    """Read each item's gold for one criterion. One row is enough, and the rest must agree."""
    by_item: dict[RowId, tuple[float, int]] = {}
    for index in sorted(indices):
        cell, item = file.rows[index].get("gold"), row_id(file.rows[index][ITEM])
        if label_text(cell) is None or spells_no_value(cell):
            continue
        try:
            value = _gold(cell, cells, scale, seen)
        except InputError as error:
            raise InputError(f"{file.where(index)}: {error}") from None
        earlier, first_index = by_item.setdefault(item, (value, index))
        if earlier != value:
            raise InputError(
                f"{file.where(index)}: item {brief(item)} has the gold {brief(cell)}, but "
                f"{brief(file.rows[first_index]['gold'])} at {file.where(first_index)}. "
                "Give an item one gold on all its rows, such as the mean of human scores."
            )
    return {item: value for item, (value, _) in by_item.items() if np.isfinite(value)}


def _gold(cell: object, cells: ScoreCells, scale: Scale | None, seen: Scale) -> float:
    value = cells.score(cell, scale or seen)
    if np.isnan(value):
        raise InputError(
            f"the gold {brief(cell)} is no score. Give a word its number with --values, leave the "
            "cell blank, or rename the column if it doesn't hold human scores."
        )
    if scale and np.isfinite(value) and not scale[0] <= value <= scale[1]:
        raise InputError(f"the gold {brief(cell)} is outside --scale {scale[0]:g} {scale[1]:g}")
    return value


def _gold_doubts(gold: Array, seen: Scale) -> Iterator[str]:
    """A sentence, if human scores reach so far past the judge's that the scales may differ."""
    low, high, width = np.nanmin(gold), np.nanmax(gold), seen[1] - seen[0]
    if width and max(seen[0] - low, high - seen[1]) > width:
        yield (
            f"The gold runs from {low:g} to {high:g}, and the scores from {seen[0]:g} to "
            f"{seen[1]:g}. They must share one scale; state it with --scale."
        )


def _swap_level(cell: object) -> str:
    if level := _LEVELS.get(folded(str(cell))):
        return level
    shown = "empty" if cell is None or not str(cell).strip() else brief(cell)
    raise InputError(f"swap is {shown}; write swapped or unswapped (or true or false) on every row")


def _refuse_unpaired(configurations: Collection[Configuration]) -> None:
    """A winner can only be seen to survive where one set, in one order, is asked both ways."""
    counts = Counter(
        (configuration.set, configuration.ordering, configuration.levels["swap"])
        for configuration in configurations
    )
    for each in configurations:
        if any(counts[each.set, each.ordering, level] != 1 for level in (UNSWAPPED, SWAPPED)):
            raise InputError(
                f"{brief(each.id)} has no single partner that was asked the other way round. Give "
                "both ways one example_config_id, and each order of a set its own ordering_id."
            )


def _in_data_order(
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


def _swap_notes(options: FileOptions) -> Iterator[str]:
    if not options.sides:
        yield (
            "A swapped row's score is taken to count in the data's own order. If it names a place "
            "as it was shown, pass --sides shown."
        )


@dataclass
class _PartRows:
    configurations: dict[str, Configuration] = field(default_factory=dict)
    # By configuration and item: the file's row for each repeat.
    rows: dict[tuple[str, RowId], dict[RowId, int]] = field(
        default_factory=lambda: defaultdict(dict)
    )


class ScoreFile:
    def __init__(self, path: Path, options: FileOptions) -> None:
        self._options, self._file = options, ScoreRows(path, options)
        rows = self._file.rows
        self._cells = ScoreCells((row["score"] for row in rows), options.values)
        self._gold_cells = ScoreCells((row.get("gold") for row in rows), options.values)
        self._parts: dict[tuple[str | None, str | None], _PartRows] = defaultdict(_PartRows)
        self._items: dict[RowId, None] = {}
        self._is_swapped = np.zeros(len(rows), bool)
        self.rationales: Rationales = {}
        # By configuration: why it is taken as zero-shot, and whether it names its set.
        self._baselines: dict[str, str] = {}
        self._names_set: dict[str, bool] = {}
        for index, row in enumerate(rows):
            try:
                self._take(index, row)
            except InputError as error:
                raise InputError(f"{self._file.where(index)}: {error}") from None
        if self._file.has("swap"):
            for part in self._parts.values():
                _refuse_unpaired(part.configurations.values())
        elif options.sides:
            raise InputError(f"--sides is for a file with a `swap` column, and {path} has none")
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

    def _configuration(self, row: Row) -> Configuration:
        named_set, ordering = name_in(row, "example_set_id"), name_in(row, "ordering_id")
        name = "/".join(filter(None, [named_set, ordering])) or ONLY
        if self._file.has(CONFIGURATION):
            name = _required(row, CONFIGURATION)
        shown = self._cells.example_scores(row.get("example_scores"))
        example_set = named_set or name
        is_zero = shown == () or _ZERO_SHOT.fullmatch(example_set)
        self._names_set[name] = named_set is not None
        if is_zero and name not in self._baselines:
            self._baselines[name] = (
                "no example_scores" if shown == () else f"the name {brief(example_set, 30)}"
            )
        levels = {"swap": _swap_level(row["swap"])} if self._file.has("swap") else {}
        name = "/".join([name, *levels.values()])
        return Configuration(name, None if is_zero else example_set, ordering, shown, levels)

    def _take(self, index: int, row: Row) -> None:
        given, item = self._configuration(row), row_id(_required(row, ITEM))
        names = name_in(row, "judge"), name_in(row, "criterion")
        part = self._parts[names]
        if part.configurations.setdefault(given.id, given) != given:
            raise InputError(
                f"{brief(given.id)} has another example_set_id, ordering_id or example_scores than "
                "on its earlier rows. Give each set in each order its own example_config_id."
            )
        repeats, repeat = part.rows[given.id, item], name_in(row, "repeat") or "0"
        if repeats.setdefault(repeat, index) != index:
            advice = "If the prompt was asked again, number the rows in a `repeat` column."
            if not self._file.has(CONFIGURATION):
                advice += f" If it is another configuration, pass --columns {CONFIGURATION}=NAME."
            raise InputError(f"this repeats {self._file.where(repeats[repeat])}. {advice}")
        self._items[item] = None
        self._is_swapped[index] = given.levels.get("swap") == SWAPPED
        if rationale := label_text(row.get("rationale")):
            self.rationales.setdefault((*names, given.id, item), rationale)

    def _score(self, index: int, scale: Scale | None) -> float:
        try:
            return self._cells.score(self._file.rows[index]["score"], scale)
        except InputError as error:
            raise InputError(f"{self._file.where(index)}: {error}") from None

    def _no_scores(self, given: Array) -> Iterator[str]:
        """A sentence that quotes the cells of `given` that were no score, if there are any."""
        cells = [self._file.rows[index]["score"] for index in np.flatnonzero(np.isnan(given))]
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
        if len(cells) < len(given):
            return
        if fields := next((list(cell) for cell in cells if isinstance(cell, dict)), None):
            yield f"They hold the fields {brief(fields)}; name one with --columns score=NAME.FIELD."
        else:
            yield "Give words their numbers with --values, or name another column with --columns."

    def _assumed(self) -> Iterator[str]:
        """Sentences on the configurations whose role was inferred."""
        for why in dict.fromkeys(self._baselines.values()):
            names = [name for name, reason in self._baselines.items() if reason == why]
            yield (
                f"Taken as zero-shot, for {why}, and so left out of the items' ranges: "
                f"{brief(names, 90)}."
            )
        alone = [x for x, has in self._names_set.items() if not has and x not in self._baselines]
        if alone and any(self._names_set.values()):
            yield f"Each taken as its own set, for a blank example_set_id: {brief(alone, 90)}."

    def _nearly_empty(self) -> Iterator[str]:
        """Such a configuration is most often another's name, mistyped."""
        counts = Counter(name for part in self._parts.values() for name, _ in part.rows)
        if few := [name for name, count in counts.items() if 2 * count < len(self._items)]:
            yield (
                f"{brief(few, 90)}: rows for under half of the items. Names must match in every "
                "row, letter case and accents too."
            )

    def _table(self, part: _PartRows, given: Array) -> Table:
        columns = {item: column for column, item in enumerate(self._items)}
        rows = {name: row for row, name in enumerate(part.configurations)}
        values = np.full((len(rows), len(columns), self._repeats), np.nan)
        # Each item is due once, and as often again as the file asks it.
        due = np.broadcast_to(np.arange(self._repeats) == 0, values.shape).copy()
        for (name, item), by_repeat in part.rows.items():
            cell = rows[name], columns[item], slice(len(by_repeat))
            values[cell], due[cell] = given[list(by_repeat.values())], True
        return Table.of_grades(list(columns), values, due)

    def _gold(self, indices: list[int], scale: Scale | None, seen: Scale) -> Array | None:
        if not self._file.has("gold"):
            return None
        gold = _read_gold(self._file, indices, self._gold_cells, scale, seen)
        return np.array([gold.get(item, np.nan) for item in self._items]) if gold else None

    def scores(self, scale: Scale | None, study: StudyTexts | None) -> Iterator[Scores]:
        given = np.array([self._score(index, scale) for index in range(len(self._file.rows))])
        unread = [*self._no_scores(given), *self._file.notes(), *self._assumed()]
        unread += self._nearly_empty()
        if self._file.has("swap"):
            given = _in_data_order(given, self._is_swapped, self._options, scale)
            unread += _swap_notes(self._options)
        by_criterion: dict[str | None, list[int]] = defaultdict(list)
        for (_, criterion), part in self._parts.items():
            by_criterion[criterion] += [
                n for by_repeat in part.rows.values() for n in by_repeat.values()
            ]
        for (judge, criterion), part in self._parts.items():
            seen = _range(given[by_criterion[criterion]])
            gold = self._gold(by_criterion[criterion], scale, seen)
            doubts = [] if gold is None or scale else list(_gold_doubts(gold, seen))
            configurations = list(part.configurations.values())
            scores = Scores(
                judge,
                criterion,
                configurations,
                self._table(part, given),
                scale or seen,
                unread=unread + doubts,
                gold=gold,
            )
            if any(configuration.ordering for configuration in configurations) and not any(
                self._names_set.values()
            ):
                scores.lacking["ordering_effects"] = "They need `example_set_id`, to group orders."
            if not study:
                reason = "They need the texts and the pool; pass --study FILE."
                scores.lacking.update(dict.fromkeys(NEED_TEXTS, reason))
            yield with_texts(scores, study) if study else scores


def _required(row: Row, column: str) -> str:
    if (name := name_in(row, column)) is None:
        raise InputError(f"{column} is empty")
    return name


def _range(scores: Array) -> Scale:
    numbers = scores[np.isfinite(scores)]
    return (float(numbers.min()), float(numbers.max())) if numbers.size else (0.0, 0.0)

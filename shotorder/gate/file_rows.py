"""A score file as a row for each score, under our names for its columns."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Self

import numpy as np

from shotorder.data.delimited import NO_HEADER, Dialect, fold_name
from shotorder.data.labels import folded, label_text, spells_no_value
from shotorder.data.tables import DataTable, Row, read_table
from shotorder.errors import InputError, brief, suggest
from shotorder.gate.score_cells import ScoreCells
from shotorder.store.table import Array
from shotorder.study.values import row_id

ITEM, CONFIGURATION = "test_item_id", "example_config_id"
# The columns that describe a configuration.
DESCRIBING = ("example_set_id", "ordering_id", "example_scores")
COLUMNS = (
    *(CONFIGURATION, ITEM, "score", *DESCRIBING),
    *("repeat", "rationale", "judge", "criterion", "gold", "swap", "grader_error"),
)
_SIDES = ("data", "shown")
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
_MOST_HINTS = 5
_NO_ERROR = set(map(folded, ("false", "no", "none", "0")))


@dataclass(frozen=True)
class FileOptions:
    # Our name for a column, to the file's. Only `score` can have several, one a configuration.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # A cell, folded, to the score that it stands for.
    values: Mapping[str | Decimal, float] = field(default_factory=dict)
    # Whether a swapped row's score names a side in the data's order, or as it was shown.
    sides: str | None = None
    encoding: str | None = None

    @classmethod
    def parse(
        cls,
        columns: Sequence[str],
        values: Sequence[str],
        sides: str | None,
        encoding: str | None = None,
    ) -> Self:
        """Read each use of --columns and --values, and --sides."""
        if sides is not None and sides.lower() not in _SIDES:
            raise InputError(f"--sides is data or shown, not {brief(sides)}")
        return cls(_columns(columns), _values(values), sides and sides.lower(), encoding)

    @property
    def is_given(self) -> bool:
        return bool(self.columns or self.values or self.sides or self.encoding)

    def as_json(self) -> dict[str, object]:
        """Return the options that were given. A value of None means "cannot assess"."""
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
    by_name: dict[str, list[str]] = {}
    for pair in _pairs(texts, "--columns", "score=grade,test_item_id=id"):
        left, _, theirs = map(str.strip, pair.partition("="))
        ours = fold_name(left)
        if ours not in COLUMNS:
            hint = suggest(ours, COLUMNS)
            if fold_name(theirs) in COLUMNS:
                hint = f"Your column comes second, as in {fold_name(theirs)}={left}."
            raise InputError(f"--columns: a score file has no {brief(left)}. {hint}")
        if ours in by_name and ours != "score":
            raise InputError(f"--columns names {ours} twice; remove one")
        by_name.setdefault(ours, []).append(theirs)
    scores = list(map(fold_name, by_name.get("score", [])))
    if len(set(scores)) < len(scores):
        raise InputError("--columns names one column of scores twice; remove one")
    if any(fold_name(name) in scores for name in by_name.get("gold", [])):
        raise InputError("--columns names one column as both score and gold")
    return by_name


def _values(texts: Sequence[str]) -> dict[str | Decimal, float]:
    by_text: dict[str | Decimal, float] = {}
    for pair in _pairs(texts, "--values", "good=1,partly=0.5,bad=0"):
        word, _, number = map(str.strip, pair.rpartition("="))
        value = ScoreCells([number]).score(number)
        if np.isnan(value):
            raise InputError(
                f"--values: {brief(number)} is no score. Write the file's word, then a number or "
                "cannot_assess, as in good=1."
            )
        if by_text.setdefault(folded(word), value) != value:
            raise InputError(f"--values gives {brief(word)} two scores, as letter case is ignored")
    return by_text


def matching(patterns: Sequence[str], columns: Sequence[str]) -> list[str]:
    """The columns that the patterns name. A `*` stands for any text."""
    matches = []
    for pattern in patterns:
        form = ".*".join(map(re.escape, fold_name(pattern).split("*")))
        names = [name for name in columns if re.fullmatch(form, fold_name(name))]
        if "*" in pattern and not names:
            raise InputError(f"No column matches {brief(pattern)}. {suggest(pattern, columns)}")
        matches += names or [pattern]
    return list(dict.fromkeys(matches))


def _score_columns(
    table: DataTable, columns: Sequence[str], values: Mapping[str | Decimal, float]
) -> list[str]:
    """Those of `columns` that hold scores, if there are several and none is in doubt."""
    cells = {name: [row.get(name) for row in table.rows] for name in columns}
    reader = ScoreCells((cell for column in cells.values() for cell in column), values)
    scores = {name: np.array(list(map(reader.any_score, column))) for name, column in cells.items()}
    readable = {name: column for name, column in scores.items() if not np.isnan(column).all()}
    if len(readable) < 2:
        return []
    # A configuration whose every call failed must not drop out of the check unseen.
    without = scores.keys() - readable.keys()
    doubts = {name: "has no score" for name in without if _is_named_like(name, list(readable))}
    doubts |= _on_another_scale(readable)
    for name in readable:
        if _OTHER_NUMBERS.search(name.casefold()):
            doubts[name] = "is not named like one"
    if doubts:
        name = min(doubts, key=columns.index)
        raise InputError(
            f"{table.where(0)}: with no `score`, each column of scores would be a configuration, "
            f"but {brief(name)} {doubts[name]}.\n{_NAME_THEM} Human scores are gold=NAME."
        )
    return list(readable)


def _is_named_like(name: str, others: Sequence[str]) -> bool:
    return len(name.strip()) <= 2 or bool(get_close_matches(name, others))


def _on_another_scale(scores: Mapping[str, Array]) -> dict[str, str]:
    numbers = {name: column[np.isfinite(column)] for name, column in scores.items()}
    varying = {name: column for name, column in numbers.items() if column.size and np.ptp(column)}
    if not varying:
        return {}
    whole = np.ptp(np.concatenate(list(numbers.values())))
    narrowest = min(varying.values(), key=np.ptp)
    if np.ptp(narrowest) >= _LEAST_SPAN * whole:
        return {}
    middle = np.median(narrowest)
    name = max(numbers, key=lambda x: np.abs(numbers[x] - middle).max(initial=0))
    return {name: f"runs from {numbers[name].min():g} to {numbers[name].max():g}, unlike another"}


def name_in(row: Row, column: str) -> str | None:
    cell = row.get(column)
    if isinstance(cell, dict):
        raise InputError(
            f"{column} holds the fields {brief(list(cell))}; name one with --columns "
            f"{column}=COLUMN.FIELD"
        )
    return None if label_text(cell) is None else str(row_id(cell))


def _is_error(cell: object) -> bool:
    text = label_text(cell or None)
    return text is not None and not spells_no_value(text) and folded(text) not in _NO_ERROR


class ScoreRows:
    """A sheet with a column for each configuration is unfolded, so a line can give several rows."""

    def __init__(self, path: Path, options: FileOptions) -> None:
        if path.suffix.lower() == ".eval":
            raise InputError(f"{path} is an Inspect AI log; `inspect log dump` gives its JSON")
        self._path, self._options = path, options
        self._dialect = Dialect(encoding=options.encoding, finds_rows=True)
        # A column that --columns takes doesn't also stand for the one of its own name.
        taken = {fold_name(name) for names in options.columns.values() for name in names}
        self._theirs = {ours: ours for ours in COLUMNS if ours not in taken}
        self._theirs |= {ours: names[0] for ours, names in options.columns.items()}
        self._theirs.pop("score", None)
        self._scores = list(options.columns.get("score", [] if "score" in taken else ["score"]))
        self._table = self._read()
        present = {name for row in self._table.rows for name in row}
        self._theirs = {ours: name for ours, name in self._theirs.items() if name in present}
        self._is_sheet = len(self._scores) > 1
        if not (self._scores and present.issuperset(self._scores)):
            self._find_scores()
        if self._is_sheet:
            self._refuse_two_layouts()
        self.rows = list(self._unfolded())

    def has(self, column: str) -> bool:
        return column in self._theirs or (column == CONFIGURATION and self._is_sheet)

    def where(self, index: int) -> str:
        line, column = divmod(index, len(self._scores))
        location = self._table.where(line)
        return f"{location}, column {brief(self._scores[column])}" if self._is_sheet else location

    def _read(self, *, keep_all: bool = False) -> DataTable:
        # A log has its field for errors only where there was one.
        needed = self._options.columns.keys() - {"score", "grader_error"}
        named = [self._theirs[ours] for ours in COLUMNS if ours in needed]
        if "score" in self._options.columns:
            named += [name for name in self._scores if "*" not in name]
        item = self._theirs.setdefault(ITEM, ITEM)
        files, spare = {str(self._path): self._path}, [*self._theirs.values(), *self._scores]
        try:
            return read_table(
                files, [item], named, spare=spare, dialect=self._dialect, keep_all=keep_all
            )
        except InputError as error:
            # That advice is for a study, which has the key.
            problem = str(error).removesuffix(f"\n{NO_HEADER}")
            if f"no column {ITEM!r}" in problem:
                problem += f"\nName the column of items' ids with --columns {ITEM}=NAME."
            raise InputError(problem) from None

    def _find_scores(self) -> None:
        """Find the score columns, if the user gave only a pattern or nothing."""
        patterns = self._options.columns.get("score")
        used = set(map(fold_name, self._theirs.values()))
        others = [
            column
            for column in self._table.columns
            if column.strip() and fold_name(column) not in used
        ]
        if patterns:
            self._scores = matching(patterns, others)
        elif any(map(self.has, (CONFIGURATION, *DESCRIBING))):
            self._scores = []
        else:
            whole = self._read(keep_all=True)
            self._scores = _score_columns(whole, others, self._options.values)
        if not self._scores:
            raise InputError(
                f"{self._table.where(0)}: no column 'score'. "
                f"{suggest('score', self._table.columns)}\nName yours with --columns score=NAME."
            )
        self._is_sheet, self._table = len(self._scores) > 1, self._read()

    def _refuse_two_layouts(self) -> None:
        for column in (CONFIGURATION, *DESCRIBING):
            if column in self._theirs:
                raise InputError(
                    f"Each of {brief(self._scores)} would be a configuration, but {self._path} "
                    f"has {column} too. If they are criteria, check one at a time."
                )

    def _unfolded(self) -> Iterator[Row]:
        for line in self._table.rows:
            shared = {ours: line.get(name) for ours, name in self._theirs.items()}
            has_failed = _is_error(shared.get("grader_error"))
            for name in self._scores:
                implied = {CONFIGURATION: name} if self._is_sheet else {}
                yield shared | implied | {"score": "grader error" if has_failed else line.get(name)}

    def notes(self) -> Iterator[str]:
        """Sentences on how the columns were read, since an ignored one may be a misspelt one."""
        if self._is_sheet:
            yield f"Columns that were each read as a configuration: {brief(self._scores, 200)}."
        read = [*self._theirs.values(), *self._scores]
        used = {fold_name(part) for name in read for part in (name, name.partition(".")[0])}
        ignored = [
            column
            for column in self._table.columns
            if column.strip() and fold_name(column) not in used
        ]
        # A harness's log has many columns, and whoever names some has looked at the rest.
        if ignored and not self._options.columns:
            yield f"Columns that were ignored: {brief(ignored, 200)}."
        likeness = 0.85 if self._options.columns else 0.65
        for name in ignored[:_MOST_HINTS]:
            alike = get_close_matches(fold_name(name), COLUMNS, cutoff=likeness)
            if alike and alike[0] != "score" and not self.has(alike[0]):
                yield f"If {brief(name)} means {alike[0]}, rename it, or name it with --columns."
        if ignored and self.has(CONFIGURATION) and not self.has("example_set_id"):
            yield (
                "With no example_set_id each configuration is its own set, so an effect of order "
                "would be reported as one of sets."
            )
        if (names := self._options.columns.get("grader_error")) and not self.has("grader_error"):
            yield f"No row has {brief(names[0])}, so none is taken as a grader's error."
        yield from (caution.with_example for caution in self._table.cautions)

"""A score file as a row for each score, under our names for its columns."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from shotorder.data.delimited import NO_HEADER, Dialect, fold_name
from shotorder.data.labels import folded, label_text, spells_no_value
from shotorder.data.tables import Row, Table, read_table
from shotorder.errors import InputError, brief, suggest
from shotorder.judge import file_sheet
from shotorder.judge.file_options import COLUMNS, CONFIGURATION, DESCRIBING, ITEM, FileOptions
from shotorder.study.values import row_id

_MOST_HINTS = 5
_LOGS = Dialect(finds_rows=True)
_NO_ERROR = set(map(folded, ("false", "no", "none", "0")))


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
        place = self._table.where(line)
        return f"{place}, column {brief(self._scores[column])}" if self._is_sheet else place

    def _read(self, *, keep_all: bool = False) -> Table:
        # A log has its field for errors only where there was one.
        needed = self._options.columns.keys() - {"score", "grader_error"}
        named = [self._theirs[ours] for ours in COLUMNS if ours in needed]
        if "score" in self._options.columns:
            named += [name for name in self._scores if "*" not in name]
        item = self._theirs.setdefault(ITEM, ITEM)
        files, spare = {str(self._path): self._path}, [*self._theirs.values(), *self._scores]
        try:
            return read_table(files, [item], named, spare=spare, dialect=_LOGS, keep_all=keep_all)
        except InputError as error:
            # That advice is for a study, which has the key.
            problem = str(error).removesuffix(f"\n{NO_HEADER}")
            if f"no column {ITEM!r}" in problem:
                problem += f"\nName the column of items' ids with --columns {ITEM}=NAME."
            raise InputError(problem) from None

    def _find_scores(self) -> None:
        """Where the scores' columns are given by a pattern, or not at all."""
        patterns = self._options.columns.get("score")
        used = set(map(fold_name, self._theirs.values()))
        others = [x for x in self._table.columns if x.strip() and fold_name(x) not in used]
        if patterns:
            self._scores = file_sheet.matching(patterns, others)
        elif any(map(self.has, (CONFIGURATION, *DESCRIBING))):
            self._scores = []
        else:
            whole = self._read(keep_all=True)
            self._scores = file_sheet.score_columns(whole, others, self._options.values)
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
                own = {CONFIGURATION: name} if self._is_sheet else {}
                yield shared | own | {"score": "grader error" if has_failed else line.get(name)}

    def notes(self) -> Iterator[str]:
        """Sentences on how the columns were read, since an ignored one may be a misspelt one."""
        if self._is_sheet:
            yield f"Columns that were each read as a configuration: {brief(self._scores, 200)}."
        read = [*self._theirs.values(), *self._scores]
        used = {fold_name(part) for name in read for part in (name, name.partition(".")[0])}
        ignored = [x for x in self._table.columns if x.strip() and fold_name(x) not in used]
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
        yield from self._table.warnings

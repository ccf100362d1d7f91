"""A run's results: for each part, its table and the conditions that the table's rows stand for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from shotorder import limits
from shotorder.errors import InputError, StoredFileError
from shotorder.store.documents import Ballots, Distances, ItemDistances
from shotorder.store.folder import BALLOTS, DISTANCES, PROBES, RunFolder
from shotorder.store.formats import (
    Answer,
    Condition,
    Plan,
    Record,
    ScoredRecord,
    WrittenRecord,
    baseline_of,
)
from shotorder.store.parsing import parse
from shotorder.store.parts import Part, parts_of
from shotorder.store.table import ANSWERED, FAILED, MISSING, REPAIRED, Array, Table, Units
from shotorder.study.values import RowId

# By kind of probe, then by condition: (probe, choice).
ProbeScores = dict[str, dict[str, Array]]


def planned_records(folder: RunFolder, plan: Plan) -> Iterator[tuple[tuple[int, int], Record]]:
    """Each record so far, with its condition's and its item's position in the plan."""
    rows = {condition.name: row for row, condition in enumerate(plan.conditions)}
    columns = {item: column for column, item in enumerate(plan.items)}
    grades = [plan.grades(condition) for condition in plan.conditions]
    widths = [len(grade.answers if grade else plan.choices or []) for grade in grades]
    seen, kind = [bytearray(len(plan.items)) for _ in plan.conditions], plan.record_type
    for location, line in folder.lines():
        try:
            record: Record = parse(kind, line, location)
        except StoredFileError as error:
            raise StoredFileError(f"{folder.path}: {error}; see `shotorder audit`") from None
        row, column = rows.get(record.condition), columns.get(record.item)
        if row is None or column is None or seen[row][column]:
            raise _unplanned(folder, location)
        if not _fits(record, plan, widths[row], plan.repeats_of(plan.conditions[row])):
            raise _unplanned(folder, location)
        seen[row][column] = True
        yield (row, column), record


def _fits(record: Record, plan: Plan, choices: int, repeats: int = 1) -> bool:
    """Whether the record has the plan's shape. `choices` is 0 where the plan doesn't say."""
    if isinstance(record, WrittenRecord):
        given = [answer for answer in record.answers if not answer.failure]
        if plan.has_positions:
            positions = [record.gold or 0, *(answer.prediction for answer in given)]
            is_known = all(position in range(choices or limits.CHOICES) for position in positions)
        else:
            is_known = record.gold is None and all(
                answer.answer_sha256 and answer.prediction is None for answer in given
            )
        has_fields = all(len(answer.fields or ()) == len(plan.fields or ()) for answer in given)
        return len(record.answers) == repeats and is_known and has_fields
    size = len(record.scores)
    return choices in (0, size) and 0 <= record.prediction < size and 0 <= (record.gold or 0) < size


def _unplanned(folder: RunFolder, location: str) -> StoredFileError:
    return StoredFileError(
        f"{folder.path}: {location} is no record of the plan; see `shotorder audit`"
    )


def _read_probes(folder: RunFolder, plan: Plan) -> ProbeScores:
    """The scores of exactly the plan's probes, by kind and condition, in the plan's order."""
    due = [(name, probe) for name, ids in folder.probe_cells(plan).items() for probe in ids]
    unseen, scores = set(due), {}
    for location, line in folder.lines(PROBES) if due else ():
        record = parse(ScoredRecord, line, f"{folder.path}: {location}")
        cell = record.condition, str(record.item)
        if cell not in unseen or not _fits(record, plan, len(plan.choices or [])):
            raise _unplanned(folder, location)
        unseen.remove(cell)
        scores[cell] = record.scores
    if unseen:
        raise StoredFileError(f"{folder.path} lacks records of probes; see `shotorder audit`")
    by_kind: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for name, probe in due:
        by_kind[probe.partition(":")[0]][name].append(scores[name, probe])
    return {
        kind: {name: np.array(rows) for name, rows in by_condition.items()}
        for kind, by_condition in by_kind.items()
    }


@dataclass(frozen=True)
class Results:
    """One part's table, with the plan's conditions that its rows stand for."""

    # With only the conditions that the table has.
    plan: Plan
    table: Table
    part: Part = field(default_factory=Part)
    probes: ProbeScores = field(default_factory=dict)
    # In these conditions, on the items that `without_failures` took out.
    repairs_left_out: int = 0
    # The names of the conditions that `without_failures` took out.
    failed_conditions: frozenset[str] = frozenset()
    # The name of the condition whose answers are the table's `identical`.
    baseline: str | None = None
    # How many replies a stop text cut, including those of what was left out.
    stopped: int = 0

    @property
    def units(self) -> Units:
        return self.table.units

    @property
    def is_binary(self) -> bool:
        """Whether each unit is simply right or wrong, as the exact tests need."""
        return self.units.groups is None and not self.plan.partial_credit

    @property
    def items(self) -> Sequence[RowId]:
        return self.table.items

    @property
    def scores(self) -> Array:
        return self.table.scores

    @property
    def has_scores(self) -> bool:
        return bool(self.scores.shape[2])

    @property
    def is_empty(self) -> bool:
        return not (self.plan.conditions and self.items)

    @property
    def labelled(self) -> Array:
        """(item,): whether it has a label."""
        return np.asarray(self.table.label != MISSING)

    @cached_property
    def labelled_only(self) -> "Results":
        labelled = self.labelled
        return self if labelled.all() else self.with_items(np.flatnonzero(labelled).tolist())

    @cached_property
    def gold(self) -> Array:
        """(item,): the right choice, as an index. It is 0 for an item that isn't `labelled`."""
        return self.table.label.clip(0)

    @cached_property
    def choice_count(self) -> int:
        """The most choices that an item is known to have. 0 if answers aren't among choices."""
        plan = self.plan
        if self.has_scores or not plan.has_positions:
            return int(self.scores.shape[2])
        seen = max(self.gold.max(initial=0), self.predictions.max(initial=0)) + 1
        return max(len(plan.study.prompt.answers or []), int(seen))

    @cached_property
    def predictions(self) -> Array:
        """(condition, item), of the first repeat. MISSING where there is no answer."""
        return np.ascontiguousarray(self.table.answer[:, :, 0])

    @cached_property
    def correct(self) -> Array:
        """(condition, item), of the first repeat."""
        return np.ascontiguousarray(self.table.is_right[:, :, 0])

    @cached_property
    def credit(self) -> Array:
        """(condition, item): what accuracy is the mean of. It is 0 without an answer or a label."""
        if self.plan.partial_credit:
            return np.asarray(np.nan_to_num(self.table.metric[:, :, 0]))
        return self.correct.astype(float)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {condition.name: row for row, condition in enumerate(self.plan.conditions)}

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """The rows of each set's conditions, which differ only in order."""
        return {
            name: [self.rows[condition.name] for condition in conditions]
            for name, conditions in self.plan.groups().items()
        }

    @cached_property
    def reordered(self) -> dict[str, list[int]]:
        return {name: rows for name, rows in self.groups.items() if len(rows) > 1}

    def with_conditions(self, rows: list[int]) -> "Results":
        plan = _with_only(self.plan, [self.plan.conditions[row] for row in rows])
        return replace(self, plan=plan, table=self.table.with_conditions(rows))

    def with_items(self, columns: Sequence[int]) -> "Results":
        return replace(self, table=self.table.with_items(columns))


def _with_only(plan: Plan, conditions: list[Condition]) -> Plan:
    names = {condition.name for condition in conditions}
    contrasts = [pair for pair in plan.contrasts if names.issuperset(pair)]
    return plan.model_copy(update={"conditions": conditions, "contrasts": contrasts})


def without_failures(parts: Sequence[Results]) -> list[Results]:
    """Paired figures need the same items everywhere, and a failure is no wrong answer."""
    if not any(np.any(results.table.status == FAILED) for results in parts):
        return list(parts)
    kept = [
        results.with_conditions(np.flatnonzero(~results.table.fails_too_often()).tolist())
        for results in parts
    ]
    is_lost = np.any([np.any(results.predictions == MISSING, 0) for results in kept], 0)
    lost, left = np.flatnonzero(is_lost).tolist(), np.flatnonzero(~is_lost).tolist()
    return [
        replace(
            results.with_items(left),
            repairs_left_out=results.table.with_items(lost).repaired,
            failed_conditions=frozenset(whole.rows.keys() - results.rows.keys()),
        )
        for results, whole in zip(kept, parts, strict=True)
    ]


def read_parts(folder: RunFolder) -> list[Results]:
    """Read every part with its probes. Each item must have a record in each condition."""
    plan = folder.plan()
    if plan.search:
        raise InputError(
            f"{folder.path} is a search. It chose its cells by their scores, so they are no grid "
            "to test or compare. `shotorder run` scores the whole study."
        )
    parts = read_block(folder, plan)
    if not all(results.table.is_asked.all() for results in parts):
        raise StoredFileError(f"{folder.path} lacks records; see `shotorder audit`")
    probes = _read_probes(folder, plan)
    return [replace(results, probes=probes) for results in parts]


def read_block(
    folder: RunFolder, plan: Plan, block: Mapping[str, Sequence[RowId]] | None = None
) -> list[Results]:
    """The records so far, without the probes. All conditions of a `block` have the same items."""
    shown = plan
    if block:
        conditions = [condition for condition in plan.conditions if condition.name in block]
        items = list(block[conditions[0].name])
        shown = plan.model_copy(update={"conditions": conditions, "items": items, "contrasts": []})
    if len(shown.conditions) * len(shown.items) * plan.study.repeats > limits.RECORDS:
        raise StoredFileError(f"{folder.path}: its plan has over {limits.RECORDS:,} records")
    fillers = [_Filler(_with_only(shown, conditions), part) for part, conditions in parts_of(shown)]
    rows = {
        condition.name: (filler, row)
        for filler in fillers
        for row, condition in enumerate(filler.plan.conditions)
    }
    columns = {item: column for column, item in enumerate(shown.items)}
    for _, record in planned_records(folder, plan):
        if record.condition in rows and record.item in columns:
            filler, row = rows[record.condition]
            filler.add(record, row, columns[record.item])
    has_distances = plan.has_distances and (folder.path / DISTANCES).is_file()
    distances = folder.read(Distances, DISTANCES) if has_distances else None
    parts = [filler.results(plan, distances) for filler in fillers]
    if plan.has_ballots and (folder.path / BALLOTS).is_file():
        return [_with_ballots(results, folder.read(Ballots, BALLOTS)) for results in parts]
    return parts


def _matrix(stored: ItemDistances) -> Array:
    matrix = np.zeros((len(stored.answers),) * 2)
    matrix[np.tril_indices(len(matrix), -1)] = [*chain(*stored.distances)]
    return np.asarray(matrix + matrix.T)


def _with_ballots(results: Results, stored: Ballots) -> Results:
    ballots = np.full(results.predictions.shape, MISSING)
    matrices = np.empty(len(results.items), object)
    for column, item in enumerate(results.items):
        if known := stored.items.get(str(item)):
            ballots[:, column] = [known.cast.get(name, MISSING) for name in results.rows]
            matrices[column] = _matrix(known)
    return replace(
        results, table=replace(results.table, ballots=ballots, ballot_distances=matrices)
    )


class _Filler:
    """Puts one part's records into its table."""

    def __init__(self, plan: Plan, part: Part) -> None:
        self.plan, self._part = plan, part
        self._table = Table.empty(len(plan.conditions), plan.items, plan.study.repeats)
        self._scores = self._table.scores
        # By item, a number for each distinct free-text answer.
        self._texts: dict[int, dict[str, int]] = defaultdict(dict)
        self._baseline, self._unlabelled = baseline_of(plan.conditions), set(plan.unlabelled or ())
        self._identical = np.full((len(plan.items), 2), MISSING)
        shape = len(plan.conditions), len(plan.items), len(plan.fields or ())
        self._fields, self._stopped = np.full(shape, np.nan), 0
        self._entries = np.empty(shape[:2], object) if plan.study.answered_list else None

    def add(self, record: Record, row: int, column: int) -> None:
        table = self._table
        if record.gold is not None or not (
            self.plan.has_positions or record.item in self._unlabelled
        ):
            # The label of free text is no position.
            table.label[column] = record.gold or 0
        if isinstance(record, ScoredRecord):
            if (extra := len(record.scores) - self._scores.shape[2]) > 0:
                padding = [(0, 0), (0, 0), (0, extra)]
                self._scores = np.pad(self._scores, padding, constant_values=-np.inf)
            self._scores[row, column, : len(record.scores)] = record.scores
            table.status[row, column, 0], table.answer[row, column, 0] = ANSWERED, record.prediction
            if record.gold is not None:
                table.metric[row, column, 0] = record.prediction == record.gold
            return
        numbers = [self._number(answer, column) for answer in record.answers]
        if record.condition == self._baseline.name and numbers[1:]:
            self._identical[column] = numbers[:2]
        if fields := record.answers[0].fields:
            self._fields[row, column] = np.array(fields, float)
        if self._entries is not None:
            self._entries[row, column] = tuple(record.answers[0].entries or ())
        # The noise control's second answer counts for nothing but the noise.
        for repeat, answer in enumerate(record.answers[: self.plan.study.repeats]):
            cell, is_repaired = (row, column, repeat), len(answer.reply_sha256) > 1
            table.status[cell] = FAILED if answer.failure else REPAIRED if is_repaired else ANSWERED
            table.answer[cell] = numbers[repeat]
            table.metric[cell] = np.nan if answer.credit is None else answer.credit
            self._stopped += bool(answer.stopped)

    def _number(self, answer: Answer, column: int) -> int:
        if answer.failure:
            return MISSING
        if answer.prediction is not None:
            return answer.prediction
        return self._texts[column].setdefault(str(answer.answer_sha256), len(self._texts[column]))

    def _distances(self, stored: Distances) -> Array:
        matrices = np.empty(len(self.plan.items), object)
        for column, item in enumerate(self.plan.items):
            known = stored.items.get(str(item)) or ItemDistances(answers=[], distances=[])
            if known.answers != list(self._texts[column]):
                raise StoredFileError(f"{DISTANCES} doesn't fit the records; see `shotorder audit`")
            matrices[column] = _matrix(known)
        return matrices

    def results(self, whole: Plan, distances: Distances | None) -> Results:
        """`whole` has all the run's items, by whose positions its lists go."""
        part, table = self._part, self._table
        positions = {item: position for position, item in enumerate(whole.items)}

        def of_items(values: Sequence[float] | None) -> Array | None:
            return np.array([values[positions[item]] for item in table.items]) if values else None

        target = part.targets(whole, table.items, table.label)
        constant = of_items(whole.constant_metric)
        table = replace(
            table,
            target=target,
            scores=self._scores,
            values=part.values,
            units=Units(of_items(whole.item_groups)),
            identical=self._identical if whole.repeats_of(self._baseline) > 1 else None,
            constant=None if constant is None else np.where(np.isnan(target), np.nan, constant),
            distances=self._distances(distances) if distances else None,
            fields=self._fields if whole.fields else None,
            entries=self._entries,
        )
        if part.grades:
            # A record says only whether a grade is the label, and not how near it is.
            worth = part.worth(target, len(part.values))
            metric = worth[np.arange(len(target))[:, None], table.answer]
            table = replace(table, metric=np.where(table.answer == MISSING, np.nan, metric))
        return Results(self.plan, table, part, baseline=self._baseline.name, stopped=self._stopped)

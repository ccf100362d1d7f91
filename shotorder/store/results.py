"""A run's records as arrays, joined by id and in the plan's order."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotorder import limits
from shotorder.errors import InputError, StoredFileError
from shotorder.store.folder import PROBES, RunFolder
from shotorder.store.formats import Answer, Plan, Record, ScoredRecord, WrittenRecord
from shotorder.store.grid import FAILED, MISSING, NO_NUMBER, Grid
from shotorder.store.parsing import parse
from shotorder.study.values import RowId

# A condition stops, and is left out, once more than this share of its answers has failed.
MOST_FAILED = 0.1


@dataclass(frozen=True)
class Results:
    plan: Plan
    grid: Grid
    # (item,), or (item, criterion) until `with_conditions` leaves one of a judge's several.
    gold: NDArray[Any]
    # (condition, item, choice). Minus infinity pads items that have fewer choices, and
    # written answers have no scores.
    scores: NDArray[Any]
    # By kind of probe, then by condition: (probe, choice).
    probes: dict[str, dict[str, NDArray[Any]]]
    # In these conditions, on the items that `without_failures` took out.
    repairs_left_out: int = 0
    # The names of the conditions that `without_failures` took out.
    failed_conditions: frozenset[str] = frozenset()

    @property
    def items(self) -> Sequence[RowId]:
        return self.grid.items

    @property
    def has_scores(self) -> bool:
        return bool(self.scores.shape[2])

    @cached_property
    def choice_count(self) -> int:
        """The most choices that an item is known to have. 0 if answers aren't among choices."""
        plan = self.plan
        if self.has_scores or not plan.has_positions:
            return int(self.scores.shape[2])
        seen = max(self.gold.max(initial=0), self.predictions.max(initial=0)) + 1
        return max(len(plan.study.prompt.answers or []), int(seen))

    @cached_property
    def predictions(self) -> NDArray[Any]:
        """(condition, item), of the first repeat. MISSING where there is no answer."""
        return np.ascontiguousarray(self.grid.answers["prediction"][:, :, 0])

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        """(condition, item), of the first repeat."""
        return np.asarray(self.grid.answers["correct"][:, :, 0] == 1)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {condition.name: row for row, condition in enumerate(self.plan.conditions)}

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """The rows of each set's conditions, which differ only in order."""
        return {name: [self.rows[x.name] for x in own] for name, own in self.plan.groups().items()}

    @cached_property
    def reordered(self) -> dict[str, list[int]]:
        return {name: rows for name, rows in self.groups.items() if len(rows) > 1}

    def with_conditions(self, rows: list[int]) -> "Results":
        conditions = [self.plan.conditions[row] for row in rows]
        names = {each.name for each in conditions}
        contrasts = [pair for pair in self.plan.contrasts if names.issuperset(pair)]
        plan = self.plan.model_copy(update={"conditions": conditions, "contrasts": contrasts})
        gold = self.gold
        if gold.ndim == 2:
            gold = _squeezed(gold[:, list(map(_criteria(self.plan).index, _criteria(plan)))])
        grid = self.grid.with_conditions(rows)
        return replace(self, plan=plan, grid=grid, gold=gold, scores=self.scores[rows])

    def without_failures(self) -> "Results":
        """Paired figures need the same items everywhere, and a failure is no wrong answer."""
        failed = self.grid.answers["prediction"] == MISSING
        if not failed.any():
            return self
        rows = np.flatnonzero(failed.mean((1, 2)) <= MOST_FAILED).tolist()
        columns = np.flatnonzero(~failed[rows, :, 0].any(0)).tolist()
        kept = self.with_conditions(rows)
        return replace(
            kept,
            grid=kept.grid.with_items(columns),
            gold=kept.gold[columns],
            scores=kept.scores[:, columns],
            repairs_left_out=int(np.delete(kept.grid.answers["repaired"], columns, 1).sum()),
            failed_conditions=frozenset(each.name for each in self.plan.conditions).difference(
                each.name for each in kept.plan.conditions
            ),
        )


def _criteria(plan: Plan) -> list[str | None]:
    """A study with no judge has one set of labels, which has no name."""
    return list(dict.fromkeys(condition.criterion for condition in plan.conditions))


def _squeezed(gold: NDArray[Any]) -> NDArray[Any]:
    return gold[:, 0] if gold.shape[1] == 1 else gold


def read_full_grid(folder: RunFolder) -> Results:
    """With the probes, for statistics that need every item in every condition."""
    plan = folder.plan()
    if plan.search:
        raise InputError(
            f"{folder.path} is a search. It chose its cells by their scores, so they are no grid "
            "to test or compare. `shotorder run` scores the whole study."
        )
    results = read_results(folder, plan)
    if not results.grid.observed.all():
        raise StoredFileError(f"{folder.path} lacks records; see `shotorder audit`")
    return replace(results, probes=_read_probes(folder, results.plan))


def planned_records(folder: RunFolder, plan: Plan) -> Iterator[tuple[tuple[int, int], Record]]:
    """Each record so far, with its condition's and its item's position in the plan."""
    rows = {condition.name: row for row, condition in enumerate(plan.conditions)}
    columns = {item: column for column, item in enumerate(plan.items)}
    grades = [plan.grades(condition) for condition in plan.conditions]
    widths = [len(each.answers if each else plan.choices or []) for each in grades]
    seen, kind = [bytearray(len(plan.items)) for _ in plan.conditions], plan.record_type
    for place, line in folder.lines():
        try:
            record: Record = parse(kind, line, place)
        except StoredFileError as error:
            raise StoredFileError(f"{folder.path}: {error}; see `shotorder audit`") from None
        row, column = rows.get(record.condition), columns.get(record.item)
        if row is None or column is None or seen[row][column]:
            raise _unplanned(folder, place)
        if not _fits(record, plan, widths[row]):
            raise _unplanned(folder, place)
        seen[row][column] = True
        yield (row, column), record


def _fits(record: Record, plan: Plan, choices: int) -> bool:
    """Whether the record has the plan's shape. `choices` is 0 where the plan doesn't say."""
    if isinstance(record, WrittenRecord):
        given = [each for each in record.answers if not each.failure]
        if plan.has_positions:
            found = [record.gold or 0, *(each.prediction for each in given)]
            is_known = all(each in range(choices or limits.CHOICES) for each in found)
        else:
            is_known = record.gold is None and all(
                each.answer_sha256 and each.prediction is None for each in given
            )
        return len(record.answers) == plan.study.repeats and is_known
    size = len(record.scores)
    return choices in (0, size) and 0 <= record.prediction < size and 0 <= (record.gold or 0) < size


def _unplanned(folder: RunFolder, place: str) -> StoredFileError:
    return StoredFileError(
        f"{folder.path}: {place} is no record of the plan; see `shotorder audit`"
    )


def read_results(
    folder: RunFolder, plan: Plan, block: Mapping[str, Sequence[RowId]] | None = None
) -> Results:
    """The records so far, without the probes. All conditions of a `block` have the same items."""
    records = planned_records(folder, plan)
    if block:
        kept = [each for each in plan.conditions if each.name in block]
        items = list(block[kept[0].name])
        plan = plan.model_copy(update={"conditions": kept, "items": items, "contrasts": []})
        records = _within(plan, records)
    if len(plan.conditions) * len(plan.items) * plan.study.repeats > limits.RECORDS:
        raise StoredFileError(f"{folder.path}: its plan has over {limits.RECORDS:,} records")
    grid = Grid.empty(len(plan.conditions), plan.items, plan.study.repeats)
    criteria = _criteria(plan)
    gold = np.zeros((len(plan.items), len(criteria)), np.int16)
    criterion_of = [criteria.index(condition.criterion) for condition in plan.conditions]
    scores = np.empty((len(plan.conditions), len(plan.items), 0))
    texts: dict[int, dict[str, int]] = defaultdict(dict)
    for (row, column), record in records:
        gold[column, criterion_of[row]] = record.gold or 0
        if isinstance(record, WrittenRecord):
            grid.observed[row, column] = True
            grid.answers[row, column] = [_written(each, texts[column]) for each in record.answers]
            continue
        if (extra := len(record.scores) - scores.shape[2]) > 0:
            scores = np.pad(scores, [(0, 0), (0, 0), (0, extra)], constant_values=-np.inf)
        scores[row, column, : len(record.scores)] = record.scores
        grid.observed[row, column, 0] = True
        grid.answers[row, column, 0] = _scored(record)
    return Results(plan, grid, _squeezed(gold), scores, {})


def _within(
    part: Plan, records: Iterator[tuple[tuple[int, int], Record]]
) -> Iterator[tuple[tuple[int, int], Record]]:
    """Those that belong to a part of their plan, with their positions in that."""
    rows = {condition.name: row for row, condition in enumerate(part.conditions)}
    columns = {item: column for column, item in enumerate(part.items)}
    for _, record in records:
        if record.condition in rows and record.item in columns:
            yield (rows[record.condition], columns[record.item]), record


def _read_probes(folder: RunFolder, plan: Plan) -> dict[str, dict[str, NDArray[Any]]]:
    """The scores of exactly the plan's probes, by kind and condition, in the plan's order."""
    due = [(name, probe) for name, ids in folder.probe_cells(plan).items() for probe in ids]
    unseen, scores = set(due), {}
    for place, line in folder.lines(PROBES) if due else ():
        record = parse(ScoredRecord, line, f"{folder.path}: {place}")
        cell = record.condition, str(record.item)
        if cell not in unseen or not _fits(record, plan, len(plan.choices or [])):
            raise _unplanned(folder, place)
        unseen.remove(cell)
        scores[cell] = record.scores
    if unseen:
        raise StoredFileError(f"{folder.path} lacks records of probes; see `shotorder audit`")
    found: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for name, probe in due:
        found[probe.partition(":")[0]][name].append(scores[name, probe])
    return {
        kind: {name: np.array(rows) for name, rows in by_condition.items()}
        for kind, by_condition in found.items()
    }


def _grade(score: float | None) -> float:
    return NO_NUMBER if score is None else score


def _scored(record: ScoredRecord) -> Any:
    correct = MISSING if record.gold is None else record.prediction == record.gold
    return record.prediction, correct, _grade(record.score), False


def _written(answer: Answer, texts: dict[str, int]) -> Any:
    """`texts` numbers the item's distinct free-text answers."""
    if answer.failure:
        return FAILED.item()
    prediction = answer.prediction
    if prediction is None and answer.answer_sha256:
        prediction = texts.setdefault(answer.answer_sha256, len(texts))
    correct = MISSING if answer.correct is None else answer.correct
    return prediction, correct, _grade(answer.score), len(answer.reply_sha256) > 1

"""Read a run's records, and refuse any that its plan doesn't have."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from shotorder import limits
from shotorder.errors import StoredFileError
from shotorder.store.folder import PROBES, RunFolder
from shotorder.store.formats import Plan, Record, ScoredRecord, WrittenRecord
from shotorder.store.parsing import parse
from shotorder.store.table import Array

# By kind of probe, then by condition: (probe, choice).
ProbeScores = dict[str, dict[str, Array]]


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


def read_probes(folder: RunFolder, plan: Plan) -> ProbeScores:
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

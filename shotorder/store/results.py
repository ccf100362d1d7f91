"""A run's records as arrays, joined by id and in the plan's order."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotorder import limits
from shotorder.errors import StoredFileError
from shotorder.store.folder import PROBES, RECORDS, RunFolder
from shotorder.store.formats import Plan
from shotorder.store.grid import FAILED, MISSING, NO_NUMBER, Grid
from shotorder.study.schema import RowId

# A condition stops, and is left out, once more than this share of its answers has failed.
MOST_FAILED = 0.1


@dataclass(frozen=True)
class Results:
    plan: Plan
    grid: Grid
    gold: NDArray[Any]  # (item,)
    # (condition, item, choice). Minus infinity pads items that have fewer choices, and
    # written answers have no scores.
    scores: NDArray[Any]
    # By kind of probe, then by condition: (probe, choice).
    probes: dict[str, dict[str, NDArray[Any]]]

    @property
    def items(self) -> Sequence[RowId]:
        return self.grid.items

    @property
    def has_scores(self) -> bool:
        return bool(self.scores.shape[2])

    @cached_property
    def predictions(self) -> NDArray[Any]:
        """(condition, item), of the first repeat. MISSING where there is no answer."""
        return np.ascontiguousarray(self.grid.answers["prediction"][:, :, 0])

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        """(condition, item), of the first repeat."""
        return np.asarray(self.grid.answers["correct"][:, :, 0] == 1)

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """The rows of each set's conditions, which differ only in order."""
        rows = {condition.name: row for row, condition in enumerate(self.plan.conditions)}
        return {name: [rows[x.name] for x in own] for name, own in self.plan.groups().items()}

    @cached_property
    def reordered(self) -> dict[str, list[int]]:
        return {name: rows for name, rows in self.groups.items() if len(rows) > 1}

    def without_failures(self) -> "Results":
        """Paired figures need the same items everywhere, and a failure is no wrong answer."""
        failed = self.grid.answers["prediction"] == MISSING
        if not failed.any():
            return self
        rows = np.flatnonzero(failed.mean((1, 2)) <= MOST_FAILED).tolist()
        columns = np.flatnonzero(~failed[rows, :, 0].any(0)).tolist()
        conditions = [self.plan.conditions[row] for row in rows]
        names = {each.name for each in conditions}
        contrasts = [pair for pair in self.plan.contrasts if names.issuperset(pair)]
        return Results(
            self.plan.model_copy(update={"conditions": conditions, "contrasts": contrasts}),
            self.grid.with_conditions(rows).with_items(columns),
            self.gold[columns],
            self.scores[rows][:, columns],
            self.probes,
        )


def read_full_grid(folder: RunFolder) -> Results:
    """For statistics that need every item in every condition."""
    results = read_results(folder)
    if not results.grid.observed.all():
        raise StoredFileError(f"{folder.path} lacks records; see `shotorder audit`")
    return results


def read_results(folder: RunFolder) -> Results:
    """The records so far, parsed without the schema, which would take most of the time."""
    plan = folder.plan()
    rows = {condition.name: row for row, condition in enumerate(plan.conditions)}
    columns = {item: column for column, item in enumerate(plan.items)}
    if len(rows) * len(columns) * plan.study.repeats > limits.RECORDS:
        raise StoredFileError(f"{folder.path}: its plan has over {limits.RECORDS:,} records")
    grid = Grid.empty(len(rows), plan.items, plan.study.repeats)
    gold, scores = np.zeros(len(columns), np.int16), np.empty((len(rows), len(columns), 0))
    texts: dict[int, dict[str, int]] = defaultdict(dict)
    probes: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    place = RECORDS
    try:
        for place, line in folder.lines():  # noqa: B007
            record = json.loads(line)
            cell = rows[record["condition"]], columns[record["item"]]
            if grid.observed[(*cell, 0)]:
                raise ValueError("repeated")
            grid.observed[cell] = True
            if plan.record_kind == "written":
                grid.answers[cell] = [_written(each, texts[cell[1]]) for each in record["answers"]]
                continue
            if (extra := len(record["scores"]) - scores.shape[2]) > 0:
                scores = np.pad(scores, [(0, 0), (0, 0), (0, extra)], constant_values=-np.inf)
            scores[cell][: len(record["scores"])] = record["scores"]
            grid.answers[cell] = _scored(record)
            gold[cell[1]] = record["gold"] or 0
        for place, line in folder.lines(PROBES) if (folder.path / PROBES).is_file() else ():  # noqa: B007
            record = json.loads(line)
            probes[record["item"].partition(":")[0]][record["condition"]].append(record["scores"])
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError, AttributeError):
        raise StoredFileError(
            f"{folder.path}: {place} is no record of the plan; see `shotorder audit`"
        ) from None
    arrays = {
        kind: {name: np.array(found) for name, found in by_condition.items()}
        for kind, by_condition in probes.items()
    }
    return Results(plan, grid, gold, scores, arrays)


def _grade(score: float | None) -> float:
    return NO_NUMBER if score is None else score


def _scored(record: dict[str, Any]) -> Any:
    prediction, gold = record["prediction"], record["gold"]
    correct = MISSING if gold is None else prediction == gold
    return prediction, correct, _grade(record.get("score")), False


def _written(answer: dict[str, Any], texts: dict[str, int]) -> Any:
    """`texts` numbers the item's distinct free-text answers."""
    if answer["failure"]:
        return FAILED.item()
    prediction = answer["prediction"]
    if answer["answer_sha256"]:
        prediction = texts.setdefault(answer["answer_sha256"], len(texts))
    correct = MISSING if answer["correct"] is None else answer["correct"]
    return prediction, correct, _grade(answer["score"]), len(answer["reply_sha256"]) > 1

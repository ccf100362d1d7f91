"""The public Python API. Everything else in the package may change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from shotorder.backends.interface import Connection, Money
from shotorder.data.files import Access
from shotorder.errors import CheckError, InputError, suggest
from shotorder.plan.experiment import Case, Experiment
from shotorder.run.opening import PinnedStudy, open_study, pinned
from shotorder.run.options import Observer, Options
from shotorder.run.study import run_study
from shotorder.store.folder import RunFolder
from shotorder.store.formats import OPTIONAL_KEYS, Plan, Record, WrittenRecord
from shotorder.store.parts import parts_of
from shotorder.store.results import planned_records
from shotorder.store.table import MISSING, Array
from shotorder.study.load import study_of
from shotorder.study.values import row_id


@dataclass(frozen=True)
class Example:
    id: int | str
    question: str
    answer: str
    reason: str | None


class Run:
    """A finished run folder. Get one from `read_run` or `Study.run`."""

    def __init__(self, folder: RunFolder) -> None:
        folder.refuse_unfinished()
        self._folder = folder

    @property
    def path(self) -> Path:
        return self._folder.path

    def summary(self) -> dict[str, Any]:
        return self._folder.summary().stored()

    @property
    def cautions(self) -> list[str]:
        """What planning found that a reader of the results should know."""
        return self._folder.plan().caution_sentences

    def check(
        self,
        limit: str | Sequence[str] = (),
        *,
        baseline: "Run | str | Path | None" = None,
        min_items: int | None = None,
        out: str | Path | None = None,
        **limits: float | str,
    ) -> dict[str, Any]:
        """Do as `shotorder check` does. Return its report, or raise `CheckError` unless it passes.

        A limit is given as `"flips=5%"` or as `flips=0.05`.
        """
        from shotorder.run.check import CheckOptions, run_check

        entries = list(map(str, limit if isinstance(limit, list | tuple) else [limit]))
        options = CheckOptions(
            self.path,
            {} if min_items is None else {"min_items": min_items},
            Access(),
            _path(out),
            baseline=baseline.path if isinstance(baseline, Run) else _path(baseline),
            limits=[*entries, *(f"{name}={value}" for name, value in limits.items())],
        )
        if not (report := run_check(options)).passed:
            raise CheckError("\n".join(report.verdict))
        return report.model_dump()

    def _repr_html_(self) -> str:
        from shotorder.report.page import notebook_html

        return notebook_html(self._folder)

    def table(self) -> Any:
        """A `pyarrow.Table` with a row for each condition and item, and each repeat."""
        import pyarrow

        plan = self._folder.plan()
        # A column has one type, so a mix of numbers and words becomes text.
        as_item = int if all(isinstance(item, int) for item in plan.items) else str
        has_numbers = not plan.study.examples.per_item and all(
            isinstance(example, int)
            for condition in plan.conditions
            for examples in (condition.examples, *(condition.item_examples or {}).values())
            for example in examples
        )
        rows, worth = [], _worth(self._folder, plan) if plan.criteria else {}
        for (position, column), record in planned_records(self._folder, plan):
            condition = plan.conditions[position]
            row = {
                "condition": condition.name,
                "judge": condition.judge,
                "criterion": condition.criterion,
                **{name: condition.levels.get(name) for name in plan.factors if name != "shots"},
                # An item with its own examples can have fewer than its condition's level.
                "shots": len(record.examples),
                "item": as_item(record.item),
                "examples": record.examples if has_numbers else list(map(str, record.examples)),
                "gold": record.gold,
            }
            for outcome in _outcomes(record):
                if worth and outcome["prediction"] is not None:
                    metric = worth[condition.judge, condition.criterion][
                        column, outcome["prediction"]
                    ]
                    outcome["metric"] = None if np.isnan(metric) else float(metric)
                rows.append(row | outcome)
        return pyarrow.Table.from_pylist(rows)


def _worth(folder: RunFolder, plan: Plan) -> dict[tuple[str | None, str | None], Array]:
    """For each part of a judge, (item, grade): how near that grade comes to people's."""
    parts = {(part.judge, part.criterion): part for part, _ in parts_of(plan)}
    labels = {key: np.full(len(plan.items), MISSING) for key in parts}
    for (row, column), record in planned_records(folder, plan):
        if record.gold is not None:
            labels[plan.conditions[row].judge, plan.conditions[row].criterion][column] = record.gold
    return {
        key: part.worth(part.targets(plan, plan.items, labels[key]), len(part.values))
        for key, part in parts.items()
    }


def _outcomes(record: Record) -> list[dict[str, Any]]:
    if isinstance(record, WrittenRecord):
        left_out = {"reply_sha256", *OPTIONAL_KEYS}
        return [
            {"repeat": n, **answer.model_dump(exclude=left_out), "metric": answer.credit}
            for n, answer in enumerate(record.answers)
        ]
    is_right = None if record.gold is None else record.prediction == record.gold
    columns = {"prediction", "scores", "near_tie", "score", "expected_score"}
    metric = None if is_right is None else float(is_right)
    return [{"correct": is_right, "metric": metric, **record.model_dump(include=columns)}]


class Study:
    """A pinned study. Get one from `load_study`. Only `run` loads weights."""

    def __init__(self, study: PinnedStudy) -> None:
        self._pinned = study

    @cached_property
    def _experiment(self) -> Experiment:
        return self._pinned.plan()

    @property
    def items(self) -> list[int | str]:
        return list(self._experiment.plan.items)

    @property
    def conditions(self) -> list[str]:
        return [condition.name for condition in self._experiment.plan.conditions]

    @property
    def cautions(self) -> list[str]:
        return self._experiment.plan.caution_sentences

    def examples(self, item: int | str, condition: str) -> list[Example]:
        """What the item is shown in that condition, in order."""
        shown = self._case(item, condition).examples
        return [
            Example(example.id, example.question, example.answer, example.reason)
            for example in shown
        ]

    def prompt(self, item: int | str, condition: str) -> str:
        """The exact text before the candidates."""
        return self._case(item, condition).request.text

    def run(
        self,
        out: str | Path | None = None,
        *,
        private: str | Path | None = None,
        engine: str | None = None,
        verify: str | int | None = None,
        threads: int | None = None,
        device: str = "cpu",
        resume: bool = False,
        endpoint: str | Sequence[str] | None = None,
        reuse: str | Path | None = None,
        concurrency: int | None = None,
        max_cost: float | None = None,
    ) -> Run:
        if not (max_cost is None or max_cost >= 0) or not (concurrency is None or concurrency > 0):
            raise InputError("`max_cost` can't be negative, and `concurrency` must be at least 1")
        options = Options(
            out=_path(out),
            private=_path(private),
            engine=engine,
            verify=verify,
            threads=threads,
            device=device,
            resume=resume,
            connection=Connection(
                (endpoint,) if isinstance(endpoint, str) else tuple(endpoint or ()), concurrency
            ),
            money=Money(max_cost),
            reuse=_path(reuse),
        )
        return Run(run_study(self._pinned, options, Observer()))

    def _case(self, item: int | str, condition: str) -> Case:
        if condition not in self.conditions:
            raise InputError(f"No condition {condition!r}. {suggest(condition, self.conditions)}")
        if row_id(item) not in self.items:
            raise InputError(f"The study scores no item {item!r}; see `Study.items`")
        return self._experiment.case(condition, row_id(item))


def load_study(
    path: str | Path | Mapping[str, Any],
    *,
    cache: str | Path | None = None,
    from_folder: str | Path | None = None,
    allow_remote_code: bool = False,
    allow_task_code: bool = False,
    allow_code: bool = False,
) -> Study:
    """Open a study file, a frozen plan, a bundled study's name, or a dict of a study's keys."""
    access = Access(
        _path(cache), _path(from_folder), allow_remote_code, allow_task_code, allow_code
    )
    if isinstance(path, Mapping):
        study, functions = study_of(path)
        access.functions.update(functions)
        return Study(pinned(study, None, access))
    return Study(open_study(path, access))


def read_run(path: str | Path) -> Run:
    return Run(RunFolder.open(Path(path)))


def _path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path)

"""The public Python API. Everything else in the package may change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from shotorder.backends.interface import Connection
from shotorder.data.files import Access
from shotorder.errors import InputError, suggest
from shotorder.plan.experiment import Case, Experiment
from shotorder.run.opening import PinnedStudy, open_study, pinned
from shotorder.run.options import Observer, Options
from shotorder.run.study import run_study
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Record, WrittenRecord
from shotorder.store.results import planned_records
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
            for example in condition.examples
        )
        rows = []
        for (position, _), record in planned_records(self._folder, plan):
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
            rows += [row | outcome for outcome in _outcomes(record)]
        return pyarrow.Table.from_pylist(rows)


def _outcomes(record: Record) -> list[dict[str, Any]]:
    if isinstance(record, WrittenRecord):
        return [
            {"repeat": n, **answer.model_dump(exclude={"reply_sha256"})}
            for n, answer in enumerate(record.answers)
        ]
    is_right = None if record.gold is None else record.prediction == record.gold
    columns = {"prediction", "scores", "near_tie", "score", "expected_score"}
    return [{"correct": is_right, **record.model_dump(include=columns)}]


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
    ) -> Run:
        options = Options(
            out=_path(out),
            private=_path(private),
            engine=engine,
            verify=verify,
            threads=threads,
            device=device,
            resume=resume,
            connection=Connection(
                (endpoint,) if isinstance(endpoint, str) else tuple(endpoint or ())
            ),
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
) -> Study:
    """Open a study file, a frozen plan, a bundled study's name, or a dict of a study's keys."""
    access = Access(_path(cache), _path(from_folder), allow_remote_code, allow_task_code)
    if isinstance(path, Mapping):
        return Study(pinned(study_of(path), None, access))
    return Study(open_study(path, access))


def read_run(path: str | Path) -> Run:
    return Run(RunFolder.open(Path(path)))


def _path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path)

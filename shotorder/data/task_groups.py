"""An lm-eval group, such as mmlu: one table of rows, each of which is read by its own task."""

from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from typing import TypeVar

from shotorder.data.files import Access
from shotorder.data.pins import pin_parts
from shotorder.data.tables import SUFFIXES, DataTable, Row
from shotorder.data.task_files import TaskFile
from shotorder.data.tasks import Reading, Task
from shotorder.errors import InputError
from shotorder.study.schema import Data, StudyConfig

# The columns that are added to each row.
MEMBER, ID = "shotorder_task", "shotorder_id"
SUBJECT = "{subject}"
Value = TypeVar("Value")


class TaskGroup(Task):
    def __init__(self, name: str, file: TaskFile) -> None:
        self.name, self.file, self.config = name, file, file.config
        self.members: dict[str, Task] = {
            key: Task(key, task_file) for key, task_file in file.members.items()
        }
        self.writes = self.common("output_type", lambda task: task.writes)
        self.answer_separator = self.common("target_delimiter", lambda task: task.answer_separator)
        self.example_separator = self.common(
            "fewshot_delimiter", lambda task: task.example_separator
        )

    def common(self, what: str, value_of: Callable[[Task], Value]) -> Value:
        """A setting that a study has only once."""
        first, *others = self.members.values()
        for other in others:
            if value_of(other) != value_of(first):
                raise InputError(
                    f"In the group {self.name}, {first.name} and {other.name} differ in {what}. "
                    "Study them apart."
                )
        return value_of(first)

    @property
    def singles(self) -> list[Task]:
        return list(self.members.values())

    def member(self, row: Row) -> Task:
        return self.members[row[MEMBER]]

    @property
    def answers(self) -> list[str] | None:
        first, *others = (task.answers for task in self.members.values())
        return first if all(other == first for other in others) else None

    def without_target(self) -> Task:
        group = copy(self)
        group.members = {key: task.without_target() for key, task in self.members.items()}
        return group

    def description(self, row: Row) -> str:
        return self.member(row).description(row)

    def read(self, row: Row, *, as_example: bool) -> Reading:
        return self.member(row).read(row, as_example=as_example)

    def pinned_data(self, study: StudyConfig, base: Path, access: Access) -> Data:
        """`files` has each member's as `MEMBER:items` and `MEMBER:pool`, and all of them joined."""
        given = study.data
        if given.id or given.config or given.files or isinstance(study.examples.sets, dict):
            raise InputError(
                f"Each task of the group {self.name} has its own rows, so remove data.id, "
                "data.config, data.files and named examples.sets"
            )
        if study.probes:
            raise InputError(f"probes need examples that all items share, unlike {self.name}")
        parts = {key: self._data_of(task, study) for key, task in self.members.items()}
        self.common(
            "their data set", lambda task: (parts[task.name].hub, parts[task.name].revision)
        )
        parts = pin_parts(parts, given, base, access)
        joined = {"items": given.items or "items", "pool": given.pool or "pool"}
        files: dict[str, list[str]] = {}
        for side, split in joined.items():
            members = {
                f"{key}:{side}": (part.files or {}).get(getattr(part, side), [])
                for key, part in parts.items()
            }
            files |= {
                split: list(dict.fromkeys(name for names in members.values() for name in names)),
                **members,
            }
        hashes = {name: x for part in parts.values() for name, x in (part.sha256 or {}).items()}
        first = next(iter(parts.values()))
        pins: dict[str, object] = {"hub": first.hub, "revision": first.revision, "sha256": hashes}
        pins |= {"files": {split: names for split, names in files.items() if names}}
        return given.model_copy(
            update=pins | {side: split for side, split in joined.items() if files[split]}
        )

    def _data_of(self, task: Task, study: StudyConfig) -> Data:
        subject, paths = str(task.config.get("dataset_name") or task.name), {}
        for side in ("items", "pool"):
            path = getattr(study.data, side)
            if path and path.lower().endswith(SUFFIXES) and SUBJECT not in path:
                raise InputError(
                    f"Each task of the group {self.name} has its own file; put {SUBJECT} in "
                    f'data.{side}, as in "test/{SUBJECT}.jsonl"'
                )
            paths[side] = path and path.replace(SUBJECT, subject)
        data = study.data.model_copy(update=paths | {"sha256": None})
        return task.data(study.model_copy(update={"data": data}), in_group=True)

    def joined_table(
        self, data: Data, fetch: Callable[[str], Mapping[str, Path]], *, is_pool: bool
    ) -> DataTable:
        """Every member's rows, with ids such as `mmlu_anatomy:7`. `fetch` gives a split's files."""
        joined = DataTable()
        for key, task in self.members.items():
            split = f"{key}:{'pool' if is_pool else 'items'}"
            has_samples = is_pool and task.has_samples and split not in (data.files or {})
            table = task.table({} if has_samples else fetch(split), is_pool=is_pool)
            joined.begin(table.sources[0])
            for number, row in enumerate(table.rows):
                joined.add(number + 1, row | {MEMBER: key, ID: f"{key}:{number}"})
        return joined

"""What an lm-eval multiple-choice task says about its data, and about each row."""

import ast
import re
import tempfile
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from shotorder.data.seeding import seeded, uncached
from shotorder.data.tables import SUFFIXES, Row, Table
from shotorder.data.task_files import TaskFile
from shotorder.data.text_files import GZIP, count_lines, kind_of, size_limit
from shotorder.errors import InputError, brief, first_line
from shotorder.study.schema import Data, StudyConfig, as_list

_LOCAL_BUILDERS = ("json", "csv", "parquet")
_UNSUPPORTED = {
    "process_results": "computes its own metric, so accuracy wouldn't be its result",
    "custom_dataset": "loads its data with code, which can't be pinned",
    "class": "is a Python class",
    "use_prompt": "takes its prompt from PromptSource",
    "doc_to_image": "needs images",
    "doc_to_audio": "needs audio",
}


@dataclass(frozen=True)
class Reading:
    """One row as the task presents it."""

    question: str
    choices: tuple[str, ...]
    gold: int
    separator: str
    answer: str
    # Winogrande style: each choice is a context of its own, and the one answer follows them all.
    choices_lead: bool


class Task:
    def __init__(self, name: str, file: TaskFile) -> None:
        self.name, self.file, self.config = name, file, file.config
        kind = self.config.get("output_type", "generate_until")
        if "group" in self.config and not isinstance(self.config.get("task"), str):
            raise InputError(f"{name} is a group of tasks; name one of its members")
        for key, reason in _UNSUPPORTED.items():
            if self.config.get(key):
                raise InputError(
                    f"The task {name} {reason}. Describe its data in the study instead."
                )
        if kind != "multiple_choice":
            raise InputError(f"The task {name} is of type {kind}; only multiple_choice tasks work.")
        self._fewshot = {**self.config, **(self.config.get("fewshot_config") or {})}
        self.answer_separator: str = self.config.get("target_delimiter", " ")
        self.example_separator: str = self._fewshot.get("fewshot_delimiter", "\n\n")

    @property
    def answers(self) -> list[str] | None:
        choices = self.config.get("doc_to_choice")
        listed = list(choices.values()) if isinstance(choices, dict) else choices
        return listed if isinstance(listed, list) else None

    def data(self, study: StudyConfig) -> Data:
        """The task's data, with whatever the study sets in its place."""
        given, config = study.data, self.config
        if not given.hub and given.items and given.items.lower().endswith(SUFFIXES):
            return given.model_copy(update={"pool": given.pool or given.items})
        items = given.items or config.get("test_split") or config.get("validation_split")
        pool = self._fewshot.get("split") or config.get("fewshot_split")
        if not pool and self._fewshot.get("samples") is None:
            pool = config.get("training_split") or config.get("validation_split") or items
        if not items or not config.get("dataset_path"):
            raise InputError(f"The task {self.name} names no data to score; set data.items")
        options = dict(config.get("dataset_kwargs") or {})
        options.pop("trust_remote_code", None)
        files, revision = options.pop("data_files", None), options.pop("revision", None)
        if options:
            raise InputError(f"{self.name}: dataset_kwargs {sorted(options)} can't be pinned")
        if files is not None:
            by_split = files if isinstance(files, dict) else {"train": files}
            files = {split: as_list(names) for split, names in by_split.items()}
        found = {"pool": pool, "items": items, "files": files}
        if config["dataset_path"] in _LOCAL_BUILDERS:
            folder = Path(self.name).parent
            found["files"] = {
                split: [(folder / name).as_posix() for name in names]
                for split, names in (files or {}).items()
            }
        else:
            found |= {"hub": config["dataset_path"], "config": config.get("dataset_name")}
            found["revision"] = revision
        return given.model_copy(
            update={key: value for key, value in found.items() if getattr(given, key) is None}
        )

    def table(self, files: Mapping[str, Path], *, is_pool: bool) -> Table:
        """Rows as lm-eval sees them: typed by `datasets`, then passed through `process_docs`."""
        if files:
            rows = _dataset(files)
            process = (self._fewshot if is_pool else self.config).get("process_docs")
            rows = self._make_rows(lambda: process(rows)) if process else rows
        else:
            samples = self._fewshot["samples"]
            rows = self._make_rows(samples) if callable(samples) else samples
        table = Table()
        table.begin(f"{', '.join(files) or self.name}, row")
        for number, row in enumerate(rows, 1):
            table.add(number, dict(row))
        if not table.rows:
            raise InputError(f"{', '.join(files) or self.name} has no data rows")
        return table

    def description(self, row: Row) -> str:
        source = self.config.get("description")
        return str(self._attempt(lambda: self._fields(row)(source))) if source else ""

    def read(self, row: Row, *, as_example: bool) -> Reading:
        config = self._fewshot if as_example else self.config
        reading: Reading = self._attempt(lambda: _read(config, row, self._fields(row), as_example))
        return reading

    def _make_rows(self, make: Callable[[], Any]) -> Any:
        return self._attempt(make)

    def _fields(self, row: Row) -> Callable[[Any], Any]:
        """What gives the value of each of the task's fields, for one reading of `row`."""
        return lambda source: _value(source, row)

    def _attempt(self, action: Any) -> Any:
        try:
            return action()
        except Exception as error:  # The task's own code and templates can raise anything.
            raise InputError(f"the task {self.name} failed: {first_line(error)}") from None


class SeededTask(Task):
    """A task whose code draws the same random numbers whenever, and wherever, it is run."""

    def _make_rows(self, make: Callable[[], Any]) -> Any:
        with seeded("rows"), uncached():
            # A generator draws only as it is read.
            return self._attempt(lambda: list(make()))

    def _fields(self, row: Row) -> Callable[[Any], Any]:
        copy: Row = {}

        def value(source: Any) -> Any:
            # Seeding is slow beside a template, and only Jinja's `random` filter needs it.
            if not callable(source) and "random" not in str(source):
                return _value(source, copy or row)
            # A function may shuffle its row in place, which must not reach the next reading.
            if not copy:
                copy.update(deepcopy(row))
            with seeded(row):
                return _value(source, copy)

        return value


def _read(
    config: dict[str, Any], row: Row, value: Callable[[Any], Any], as_example: bool
) -> Reading:
    question = _numbered(config["doc_to_text"], row, value)
    target = _numbered(config["doc_to_target"], row, value)
    choices = value(config["doc_to_choice"])
    choices = ast.literal_eval(choices) if isinstance(choices, str) else choices
    choices = tuple(choices.values() if isinstance(choices, dict) else choices)
    if len(choices) < 2 or not all(isinstance(choice, str) and choice for choice in choices):
        raise ValueError(f"the choices {brief(choices)} are not two or more non-empty texts")
    choices_lead = isinstance(question, int)
    gold = question if choices_lead else choices.index(target) if target in choices else target
    if not isinstance(gold, int) or not 0 <= gold < len(choices):
        raise ValueError(f"the target {brief(target)} is not exactly one of the choices")
    answer = target if choices_lead else choices[gold]
    if choices_lead:
        question = choices[gold] if as_example else ""
    separator = config.get("target_delimiter", " ")
    if config.get("gen_prefix"):
        if choices_lead:
            raise ValueError("gen_prefix is not supported where the choices are contexts")
        prefix = value(config["gen_prefix"])
        question += _between(question, prefix, separator) + prefix
        separator = _between(prefix, answer, " ")
    return Reading(question, choices, int(gold), separator, answer, choices_lead)


def _between(left: str, right: str, separator: str) -> str:
    return separator if left and not (left[-1].isspace() or right[0].isspace()) else ""


def _value(source: Any, row: Row) -> Any:
    """A task's field is a function, a column's name, a template or a constant."""
    if callable(source):
        return source(row)
    if isinstance(source, str):
        return row[source] if source in row else _compiled(source).render(row)
    return source


def _numbered(source: Any, row: Row, value: Callable[[Any], Any]) -> Any:
    """lm-eval reads a template that gives digits as a position among the choices."""
    found = value(source)
    is_template = isinstance(source, str) and source not in row
    return int(found) if is_template and found.isdigit() else found


@cache
def _compiled(source: str) -> Any:
    # No sandbox: a task either ships with lm-eval or was allowed to run code.
    environment = Environment(undefined=StrictUndefined, keep_trailing_newline=True)
    environment.filters["regex_replace"] = lambda text, old, new, count=0: re.sub(
        old, new, text, count=count
    )
    return environment.from_string(source)


def _dataset(files: Mapping[str, Path]) -> Any:
    import datasets

    for name, path in files.items():
        if name.lower().endswith(GZIP):
            count_lines(name, path, size_limit(name))
    datasets.disable_progress_bars()
    readers = {".parquet": datasets.Dataset.from_parquet, ".csv": datasets.Dataset.from_csv}
    read = readers.get(kind_of(next(iter(files))), datasets.Dataset.from_json)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            paths = [str(path) for path in files.values()]
            return read(paths, cache_dir=scratch, keep_in_memory=True)
        except (datasets.exceptions.DatasetsError, ValueError) as error:
            cause = first_line(error.__cause__ or error)
            raise InputError(
                f"{', '.join(files)} can't be read: {cause}\nA task reads CSV, JSON or Parquet."
            ) from None

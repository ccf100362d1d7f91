"""What an lm-eval task says about its data, and about each row."""

import ast
import json
import random
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from shotorder.data.tables import SUFFIXES, DataTable, Row
from shotorder.data.task_files import TaskFile
from shotorder.data.text_files import GZIP, count_lines, kind_of, open_text, size_limit
from shotorder.errors import InputError, brief, first_line
from shotorder.study.schema import Data, StudyConfig
from shotorder.study.values import as_list

_LOCAL_BUILDERS = ("json", "csv", "parquet")
_UNSUPPORTED = {
    "process_results": "computes its own metric, so accuracy wouldn't be its result",
    "custom_dataset": "loads its data with code, which can't be pinned",
    "class": "is a Python class",
    "use_prompt": "takes its prompt from PromptSource",
    "doc_to_image": "needs images",
    "doc_to_audio": "needs audio",
}


@contextmanager
def seeded(key: object) -> Iterator[None]:
    """Seed Python's and numpy's global generators from `key`'s repr, and restore them after."""
    seed = zlib.crc32(repr(key).encode())
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def _uncached() -> Iterator[None]:
    """`datasets` would otherwise reuse the result of a `map` that another process drew."""
    import datasets

    was_enabled = datasets.is_caching_enabled()
    datasets.disable_caching()
    try:
        yield
    finally:
        if was_enabled:
            datasets.enable_caching()


@dataclass(frozen=True)
class Reading:
    """One row as the task presents it. Where the model writes, `choices` are the right answers."""

    question: str
    choices: tuple[str, ...]
    gold: int
    separator: str
    answer: str
    # Winogrande style: each choice is a context of its own, and the one answer follows them all.
    choices_lead: bool


class Task:
    """Its code draws the same random numbers whenever, and wherever, it is run."""

    def __init__(self, name: str, file: TaskFile) -> None:
        self.name, self.file, self.config = name, file, file.config
        kind = self.config.get("output_type", "generate_until")
        for key, reason in _UNSUPPORTED.items():
            if self.config.get(key):
                raise InputError(
                    f"The task {name} {reason}. Describe its data in the study instead."
                )
        if kind not in ("multiple_choice", "generate_until"):
            raise InputError(
                f"The task {name} is of type {kind}; only multiple_choice and generate_until work."
            )
        self.writes: bool = kind == "generate_until"
        self._fewshot = {**self.config, **(self.config.get("fewshot_config") or {})}
        self.answer_separator: str = self.config.get("target_delimiter", " ")
        self.example_separator: str = self._fewshot.get("fewshot_delimiter", "\n\n")

    @property
    def singles(self) -> "list[Task]":
        """A group's members, or else the task alone."""
        return [self]

    def member(self, row: Row) -> "Task":
        """The single task that `row` belongs to."""
        return self

    @property
    def has_samples(self) -> bool:
        """Whether its examples are written in the task itself."""
        split = self._fewshot.get("split") or self.config.get("fewshot_split")
        return not split and self._fewshot.get("samples") is not None

    @property
    def takes_first(self) -> bool:
        """Whether lm-eval shows the pool's first rows, in their order."""
        return self._fewshot.get("sampler") == "first_n"

    @property
    def answers(self) -> list[str] | None:
        choices = None if self.writes else self.config.get("doc_to_choice")
        listed = list(choices.values()) if isinstance(choices, dict) else choices
        return listed if isinstance(listed, list) else None

    def data(self, study: StudyConfig, *, in_group: bool = False) -> Data:
        """The task's data, with whatever the study sets in its place."""
        given, config = study.data, self.config
        if not given.hub and given.items and given.items.lower().endswith(SUFFIXES):
            # Released studies of one multiple-choice task split the file, and must go on doing so.
            keeps_samples = self.has_samples and (self.writes or in_group)
            pool = given.pool or (None if keeps_samples else given.items)
            return given.model_copy(update={"pool": pool})
        items = given.items or config.get("test_split") or config.get("validation_split")
        pool = self._fewshot.get("split") or config.get("fewshot_split")
        if not pool and self._fewshot.get("samples") is None:
            pool = config.get("training_split") or config.get("validation_split") or items
        if not items or not config.get("dataset_path"):
            raise InputError(f"The task {self.name} names no data to score; set data.items")
        options = dict(config.get("dataset_kwargs") or {})
        options.pop("trust_remote_code", None)
        options.pop("field", None)
        files, revision = options.pop("data_files", None), options.pop("revision", None)
        if options:
            raise InputError(f"{self.name}: dataset_kwargs {sorted(options)} can't be pinned")
        if files is not None:
            by_split = files if isinstance(files, dict) else {"train": files}
            files = {split: as_list(names) for split, names in by_split.items()}
        defaults = {"pool": pool, "items": items, "files": files}
        if config["dataset_path"] in _LOCAL_BUILDERS:
            folder = self.file.folder
            defaults["files"] = {
                split: [(folder / name).as_posix() for name in names]
                for split, names in (files or {}).items()
            }
        else:
            defaults |= {"hub": config["dataset_path"], "config": config.get("dataset_name")}
            defaults["revision"] = revision
        return given.model_copy(
            update={key: value for key, value in defaults.items() if getattr(given, key) is None}
        )

    def table(self, files: Mapping[str, Path], *, is_pool: bool) -> DataTable:
        """Rows as lm-eval sees them: typed by `datasets`, then passed through `process_docs`."""
        if files:
            rows = _dataset(files, (self.config.get("dataset_kwargs") or {}).get("field"))
            process = (self._fewshot if is_pool else self.config).get("process_docs")
            rows = self._make_rows(lambda: process(rows)) if process else rows
        else:
            samples = self._fewshot["samples"]
            rows = self._make_rows(samples) if callable(samples) else samples
        table = DataTable()
        table.begin(f"{', '.join(files) or self.name}, row")
        for number, row in enumerate(rows, 1):
            table.add(number, dict(row))
        if not table.rows:
            raise InputError(f"{', '.join(files) or self.name} has no data rows")
        return table

    def without_target(self) -> "Task":
        """The same task for rows that have no label. Its items get a made-up right answer."""
        task = copy(self)
        target = {"doc_to_target": ["?"], "doc_to_choice": None}
        task.config = self.config | (target if self.writes else {"doc_to_target": 0})
        return task

    def description(self, row: Row) -> str:
        source = self.config.get("description")
        return str(self._attempt(lambda: self._fields(row)(source))) if source else ""

    def read(self, row: Row, *, as_example: bool) -> Reading:
        config = self._fewshot if as_example else self.config
        read = _read_written if self.writes else _read
        reading: Reading = self._attempt(lambda: read(config, row, self._fields(row), as_example))
        return reading

    def _attempt(self, action: Any) -> Any:
        try:
            return action()
        except Exception as error:  # The task's own code and templates can raise anything.
            raise InputError(f"the task {self.name} failed: {first_line(error)}") from None

    def _make_rows(self, make: Callable[[], Any]) -> Any:
        with seeded("rows"), _uncached():
            # A generator draws only as it is read.
            return self._attempt(lambda: list(make()))

    def _fields(self, row: Row) -> Callable[[Any], Any]:
        """What gives the value of each of the task's fields, for one reading of `row`."""
        copied: Row = {}

        def value(source: Any) -> Any:
            # Seeding is slow beside a template, and only Jinja's `random` filter needs it.
            if not callable(source) and "random" not in str(source):
                return _value(source, copied or row)
            # A function may shuffle its row in place, which must not reach the next reading.
            if not copied:
                copied.update(deepcopy(row))
            with seeded(row):
                return _value(source, copied)

        return value


def _read(
    config: dict[str, Any], row: Row, value: Callable[[Any], Any], as_example: bool
) -> Reading:
    question = _numbered(config["doc_to_text"], row, value)
    target = _numbered(config["doc_to_target"], row, value)
    choices = _choices(config, value)
    if len(choices) < 2 or not all(isinstance(choice, str) and choice for choice in choices):
        raise ValueError(f"the choices {brief(choices)} are not two or more non-empty texts")
    choices_lead = isinstance(question, int)
    gold = question if choices_lead else choices.index(target) if target in choices else target
    if not isinstance(gold, int) or not 0 <= gold < len(choices):
        raise ValueError(f"the target {brief(target)} is not exactly one of the choices")
    answer = target if choices_lead else choices[gold]
    if choices_lead:
        question = choices[gold] if as_example else ""
        if config.get("gen_prefix"):
            raise ValueError("gen_prefix is not supported where the choices are contexts")
    question, separator = _prefixed(config, question, answer, value)
    return Reading(question, choices, int(gold), separator, answer, choices_lead)


def _read_written(
    config: dict[str, Any], row: Row, value: Callable[[Any], Any], as_example: bool
) -> Reading:
    question, source = value(config["doc_to_text"]), config["doc_to_target"]
    if config.get("doc_to_choice") is not None:
        target = _numbered(source, row, value)
        is_text = as_example and not isinstance(target, int)
        target = target if is_text else _choices(config, value)[target]
    else:
        target = value(source)
        # lm-eval reads a template that gives a list as several right answers.
        if isinstance(source, str) and source not in row and target[:1] + target[-1:] == "[]":
            with suppress(SyntaxError, ValueError):
                target = ast.literal_eval(target)
    answers = tuple(str(answer) for answer in as_list(target) if answer is not None)
    if not (isinstance(question, str) and answers and answers[0]):
        raise ValueError(f"the row needs a text and a target, and its target is {brief(target)}")
    question, separator = _prefixed(config, question, answers[0], value)
    return Reading(question, answers, 0, separator, answers[0], False)


def _choices(config: dict[str, Any], value: Callable[[Any], Any]) -> tuple[Any, ...]:
    choices = value(config["doc_to_choice"])
    choices = ast.literal_eval(choices) if isinstance(choices, str) else choices
    return tuple(choices.values() if isinstance(choices, dict) else choices)


def _prefixed(
    config: dict[str, Any], question: str, answer: str, value: Callable[[Any], Any]
) -> tuple[str, str]:
    """The question with the task's `gen_prefix`, and what then comes before the answer."""
    separator = config.get("target_delimiter", " ")
    if not config.get("gen_prefix"):
        return question, separator
    prefix = value(config["gen_prefix"])
    return question + _between(question, prefix, separator) + prefix, _between(prefix, answer, " ")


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
    given = value(source)
    is_template = isinstance(source, str) and source not in row
    return int(given) if is_template and given.isdigit() else given


@cache
def _compiled(source: str) -> Any:
    # No sandbox: a task either ships with lm-eval or was allowed to run code.
    environment = Environment(undefined=StrictUndefined, keep_trailing_newline=True)
    environment.filters["regex_replace"] = lambda text, old, new, count=0: re.sub(
        old, new, text, count=count
    )
    return environment.from_string(source)


def _rows_key(name: str, path: Path) -> str | None:
    """Where a JSON file is one object with a list of rows in it, as BIG-Bench's are: their key."""
    if kind_of(name) != ".json":
        return None
    with suppress(ValueError, RecursionError), open_text(name, path) as file:
        if isinstance(document := json.load(file), dict):
            keys = [
                k
                for k, x in document.items()
                if isinstance(x, list) and x and isinstance(x[0], dict)
            ]
            return keys[0] if len(keys) == 1 else None
    return None


def _dataset(files: Mapping[str, Path], key: str | None) -> Any:
    import datasets

    for name, path in files.items():
        if name.lower().endswith(GZIP):
            count_lines(name, path, size_limit(name))
    datasets.disable_progress_bars()
    readers = {".parquet": datasets.Dataset.from_parquet, ".csv": datasets.Dataset.from_csv}
    first = next(iter(files))
    key = (key if kind_of(first) == ".json" else None) or _rows_key(first, files[first])
    read = readers.get(kind_of(first), partial(datasets.Dataset.from_json, field=key))
    with tempfile.TemporaryDirectory() as scratch:
        try:
            paths = [str(path) for path in files.values()]
            return read(paths, cache_dir=scratch, keep_in_memory=True)
        except (datasets.exceptions.DatasetsError, ValueError) as error:
            cause = first_line(error.__cause__ or error)
            raise InputError(
                f"{', '.join(files)} can't be read: {cause}\nA task reads CSV, JSON or Parquet."
            ) from None

"""A pinned study's data: its items, its pool, any lm-eval task, and the columns that it reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from shotorder.data import autorubric, logged
from shotorder.data.delimited import Dialect, fold_name
from shotorder.data.files import Access, Folder, Repository
from shotorder.data.functions import pin_function
from shotorder.data.json_rows import read_document
from shotorder.data.lists import entries_of
from shotorder.data.pins import pin_data, pin_retriever
from shotorder.data.tables import DataTable, Row, read_table
from shotorder.data.task_files import open_task
from shotorder.data.task_groups import ID, TaskGroup
from shotorder.data.task_marking import Marking, read_marking, with_generation
from shotorder.data.tasks import Task, seeded
from shotorder.data.templates import (
    OPTIONS,
    Column,
    OptionTemplate,
    Template,
    compiled_reply,
    listed_choices,
    message_fields,
)
from shotorder.data.tools import with_tools_file
from shotorder.errors import InputError
from shotorder.study.judge import Judge
from shotorder.study.schema import DEFAULT_TEMPLATE, Message, Model, StudyConfig, Vary


def pin_study(
    study: StudyConfig,
    base: Path,
    access: Access,
    pin_model: Callable[[Model, Path, Access], Model],
) -> "Dataset":
    """Fill in every revision and file hash. `pin_model` is the backend's."""
    study = with_tools_file(study, base)
    task, hashes = Dataset(study, base, access).task, None
    if task:
        study, hashes = with_generation(study, task), task.file.sha256 or None
    if isinstance(task, TaskGroup):
        data = task.pinned_data(study, base, access)
    else:
        data = pin_data(task.data(study) if task else study.data, base, access)
    pins = {"data": data, "model": pin_model(study.model, base, access)}
    if (retriever := study.examples.retriever) and retriever.is_model:
        retriever = pin_retriever(retriever, base, access)
        pins["examples"] = study.examples.model_copy(update={"retriever": retriever})
    if metric := study.python_metric:
        hashed = {"sha256": pin_function(metric.python, metric.sha256, base, access)}
        match = {"match": metric.model_copy(update=hashed)}
        pins["generation"] = study.reply_settings.model_copy(update=match)
    return Dataset(study.model_copy(update=pins | {"task_sha256": hashes}), base, access)


@dataclass(frozen=True)
class Dataset:
    study: StudyConfig
    base: Path
    access: Access

    @cached_property
    def task(self) -> Task | None:
        name = self.study.task
        if name is None:
            return None
        with seeded("import"):
            file = open_task(name, self.base, self.access, self.study.task_sha256)
        return TaskGroup(name, file) if file.members else Task(name, file)

    @property
    def group(self) -> TaskGroup | None:
        return self.task if isinstance(self.task, TaskGroup) else None

    @property
    def id_column(self) -> str | None:
        if self.has_per_item_rubrics:
            return autorubric.ID
        return ID if self.group else self.study.data.id

    @cached_property
    def markings(self) -> dict[str, Marking]:
        """Return how each task that writes its answers marks them, by the task's name."""
        tasks, settings = self.task.singles if self.task else [], self.study.reply_settings
        return {
            task.name: read_marking(task.name, task.config, settings.filter)
            for task in tasks
            if task.writes
        }

    def marking(self, row: Row) -> Marking:
        """How a reply to a generation task's `row` is marked."""
        return self.markings[self.task.member(row).name if self.task else ""]

    @cached_property
    def template(self) -> Template:
        default = autorubric.TEMPLATE if self.study.judge else DEFAULT_TEMPLATE
        default = autorubric.PER_ITEM_TEMPLATE if self.has_per_item_rubrics else default
        if self.study.prompt.messages and not self.study.shows_item:
            # The messages show the columns themselves, and those then stand for the item.
            default = "\n".join(f"{{{{row[{name!r}]}}}}" for name in self.message_fields)
        if self.study.prompt.logged:
            default = logged.TEMPLATE
        elif self.study.shows_whole_row and not self.study.shows_item:
            default = "\n".join(f"{{{{row[{name!r}]}}}}" for name in self._input_columns())
        source, marks = self.study.prompt.template or default, self.study.prompt.marks
        if not marks or self.task:
            return Template(source, "prompt.template")
        return OptionTemplate(
            source, marks, self._options, self.choices.fields if self.choices else []
        )

    def _input_columns(self) -> list[str]:
        with self.access.reading():
            files = self.data_files(self.study.data.items)
            names = read_table(files, [], dialect=self._dialect).columns
        others = {fold_name(name.partition(".")[0]) for name in self.own_columns}
        return [name for name in names if fold_name(name) not in others]

    @property
    def _dialect(self) -> Dialect:
        data = self.study.data
        return Dialect(data.quotes, data.header is not False, data.encoding)

    @cached_property
    def answer_columns(self) -> list[str]:
        """The columns that would give a row's answer away."""
        moves = [Column(source, "move") for source in self.study.move_columns]
        return [name for column in (self.label, *self.grades, *moves) for name in column.fields]

    @cached_property
    def own_columns(self) -> list[str]:
        """The columns that are about a row, and no part of what it asks."""
        grouping = self.group_column.fields if self.group_column else []
        return [*self.answer_columns, *grouping, *filter(None, [self.study.data.id])]

    def _options(self, row: Mapping[str, Any]) -> Sequence[str]:
        if self.choices:
            return listed_choices(self.choices.read(row))
        return self.study.prompt.answers or ()

    @cached_property
    def templates(self) -> list[Template]:
        """Return each level of `vary.template` as it was typed, or else the one template."""
        if levels := (self.study.vary or Vary()).template:
            return [Template(x, f"vary.template.{name}") for name, x in levels.items() if x]
        return [] if self.task else [Template(self.template.source, "prompt.template")]

    @cached_property
    def template_fields(self) -> list[str]:
        """The columns that any condition's template shows."""
        filled = OPTIONS if self.study.prompt.options else None
        shown = [name for template in self.templates for name in template.fields if name != filled]
        return list(dict.fromkeys([*self.template.fields, *shown]))

    @cached_property
    def judge(self) -> Judge | None:
        """Return the judge with its criteria, which may come from an AutoRubric data set."""
        judge = self.study.judge
        if not (judge and judge.autorubric):
            return judge
        if self.has_per_item_rubrics:
            read = autorubric.read_per_item_rubrics(self._data_sets(), judge.reasons)
        else:
            read = autorubric.read_rubric(self._data_sets(), judge.reasons)
        return judge.model_copy(update={"criteria": read.criteria, "guidelines": read.guidelines})

    @cached_property
    def has_per_item_rubrics(self) -> bool:
        """Whether each row is one requirement of a submission's own rubric."""
        judge = self.study.judge
        return bool(judge and judge.autorubric) and autorubric.has_per_item_rubrics(
            self._data_sets()
        )

    def _data_sets(self) -> dict[str, Any]:
        data = self.study.data
        return self._documents(self.data_files(data.items) | self.data_files(data.pool))

    @cached_property
    def grades(self) -> list[Column]:
        """Return the column that holds a row's label for each criterion."""
        criteria = self.judge.criteria if self.judge else []
        return [
            Column(criterion.label or criterion.name, f"the label of {criterion.name}")
            for criterion in criteria
        ]

    @cached_property
    def label(self) -> Column:
        return Column(self.study.data.label or "{{none}}", "data.label")

    @cached_property
    def group_column(self) -> Column | None:
        return Column(self.study.data.group, "data.group") if self.study.data.group else None

    @cached_property
    def choices(self) -> Column | None:
        """Return the column that holds each row's choices, if they differ from row to row."""
        choices = self.study.prompt.choices
        return Column(choices, "prompt.choices") if isinstance(choices, str) else None

    @cached_property
    def bare_question(self) -> Column | None:
        source = self.study.prompt.bare_question
        return Column(source, "prompt.bare_question") if source else None

    @cached_property
    def message_fields(self) -> list[str]:
        """The columns of an item that `prompt.messages` shows, and that of its tools."""
        prompt = self.study.prompt
        turns = [turn for turn in prompt.messages or [] if isinstance(turn, Message)]
        shown = [name for turn in turns for name in message_fields(turn.text)]
        shown += [logged.MESSAGES] if prompt.logged else []
        return [*shown, *filter(None, [prompt.tools_column])]

    @cached_property
    def reply_fields(self) -> list[str]:
        """The columns of an example that `prompt.reply` shows."""
        reply = self.study.prompt.reply
        return compiled_reply(reply).fields if reply else []

    def _documents(self, files: dict[str, Path]) -> dict[str, Any]:
        return {name: read_document(name, path) for name, path in files.items()}

    def data_files(self, split: str | None) -> dict[str, Path]:
        data = self.study.data
        source: Folder | Repository = Folder(self.base, self.access)
        if data.hub:
            source = Repository("dataset", data.hub, str(data.revision), self.access)
        names = (data.files or {}).get(split or "", [])
        if split and not (names and set(names) <= set(data.sha256 or {})):
            raise InputError(f"the plan pins no files for {split!r}; plan the study again")
        return {name: source.fetch(name, (data.sha256 or {})[name]) for name in names}

    @cached_property
    def is_one_source(self) -> bool:
        """Whether pool and items are the same rows, which must then be split."""
        data = self.study.data
        return data.digests(data.pool) == data.digests(data.items)

    @cached_property
    def items(self) -> DataTable:
        return self._read(self.study.data.items, is_items=True, is_pool=self.is_one_source)

    @cached_property
    def pool(self) -> DataTable | None:
        if not (self.task or self.study.data.pool):
            return None
        # The items come first in every process, since a task's code can keep state between splits.
        items = self.items
        if self.is_one_source:
            return items
        return self._read(self.study.data.pool, is_items=False, is_pool=True)

    def _read(self, split: str | None, *, is_items: bool, is_pool: bool) -> DataTable:
        with self.access.reading():
            if self.group:
                return self.group.joined_table(
                    self.study.data, self.data_files, is_pool=not is_items
                )
            if self.task:
                return self.task.table(self.data_files(split), is_pool=not is_items)
            table = self._file_table(self.data_files(split), is_items=is_items, is_pool=is_pool)
        # A key that a JSON row lacks is an empty cell, unless the template has a default for it.
        shown = [name for x in self.templates for name in x.fields if name not in x.with_default]
        for name in dict.fromkeys([*shown, *self.message_fields, *self.reply_fields]):
            if any(name in row for row in table.rows):
                for row in table.rows:
                    row.setdefault(name, None)
        if not self.study.prompt.logged:
            self._fill_lists(table, is_items)
        return table

    def _fill_lists(self, table: DataTable, is_items: bool) -> None:
        """Give each row the study's own lists, and read the cells that spell a list."""
        constants, columns = self.study.prompt.constant_lists, self.study.list_columns
        for index, row in enumerate(table.rows if constants or columns else ()):
            row.update(constants)
            try:
                for name in (name for name in columns if is_items or name in row):
                    row[name] = entries_of({name: row.get(name)}, name)
            except InputError as error:
                raise InputError(f"{table.where(index)}: {error}") from None

    def _file_table(self, files: dict[str, Path], *, is_items: bool, is_pool: bool) -> DataTable:
        study = self.study
        # A user's function may read any column, and so may lm-eval's own task.
        keep_all = bool(study.model.python or study.python_metric or study.scoring.harness_task)
        read = partial(read_table, dialect=self._dialect, keep_all=keep_all)
        columns = [study.data.id] if study.data.id else []
        if study.prompt.logged:
            own = [*self.own_columns, *(self.choices.fields if self.choices else [])]
            cells = partial(logged.logged_cells, omitted=study.prompt.logged.omit, columns=own)
            return read(files, columns, own, derived=cells, keep_all=bool(study.python_metric))
        shown = [*self.template_fields]
        shown += self.message_fields if is_items else []
        shown += self.reply_fields if is_pool else []
        if is_items:
            moves = [Column(source, "move") for source in study.move_columns]
            shown += [*study.list_columns, *(name for move in moves for name in move.fields)]
        shown = [name for name in shown if name not in study.prompt.constant_lists]
        # A pool of its own needn't have groups.
        grouping = self.group_column.fields if self.group_column else []
        shown += grouping if is_items else []
        if judge := self.judge:
            if self.has_per_item_rubrics:
                return autorubric.read_requirements(self._documents(files), study.data.id)
            if judge.autorubric:
                return autorubric.read_items(self._documents(files), judge)
            graded = [name for grade in self.grades for name in grade.fields]
            reasons = [criterion.reason for criterion in judge.criteria if criterion.reason]
            needed = [*shown, *(graded + reasons if is_pool else [])]
            return read(files, columns, needed, spare=[*graded, *grouping])
        # With a pool of their own to take labels from, the items need none.
        is_label_spare = bool(study.data.pool) and not is_pool
        optional = [*shown, *([] if is_label_spare else self.label.fields)]
        optional += self.choices.fields if self.choices else []
        if is_items and self.bare_question:
            optional += self.bare_question.fields
        if is_pool:
            optional += [*(study.examples.criteria or []), *filter(None, [study.examples.reason])]
        elif (per_item := study.examples.per_item) and per_item.source in ("both", "item"):
            optional.append(per_item.column)
        # Options that turn out to be columns' names are refused.
        listed = (study.prompt.answers or []) if study.prompt.options else []
        return read(files, columns, optional, spare=[*listed, *grouping, *self.label.fields])

    def fetch(self) -> None:
        _ = self.task
        self.data_files(self.study.data.items)
        self.data_files(self.study.data.pool)

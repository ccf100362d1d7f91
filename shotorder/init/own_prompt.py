"""Write a first study of the prompt that someone already runs: from its log, or from its file."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from shotorder.data.delimited import Dialect, fold_name
from shotorder.data.labels import folded, label_text
from shotorder.data.lists import entries_of, is_list_of_texts, parse_list
from shotorder.data.logged import FIELDS, MESSAGES, OPENAI_FIELDS, logged_cells, request_in
from shotorder.data.messages import Messages, text_of
from shotorder.data.tables import DataTable, Row, read_table
from shotorder.data.tools import names_of
from shotorder.errors import InputError, brief, suggest
from shotorder.init import lines
from shotorder.init.answers import LABEL_NAMES, AnswerGuess
from shotorder.init.columns import choose_shown, columns_of, guess_id, list_columns
from shotorder.init.files import Splits
from shotorder.init.inner_lists import FoundList, SharedTurns, find_lists
from shotorder.init.prompt_file import PromptFile, rendered
from shotorder.score.entries import NO_CALL, wanted_calls
from shotorder.score.objects import as_object
from shotorder.study.load import parse_study
from shotorder.study.schema import TOOLS

_SAMPLE, _ITEMS, _MOST_CLASSES = 200, 200, 30
_TEXT = """\
# An order study. docs/study-keys.md in the shotorder repository lists every key.
name: {name}
model:
{model}
data:
{data}
prompt:
{prompt}
generation:
{generation}
items:
  count: {count}  # remove this line to ask every item
  reserve: {reserve}  # held back for `confirm`
{design}
"""
_NO_LIST = """\
no list was found, so there is no order to vary. `init` looks for tools, for example turns that all
rows share, for repeated tagged blocks, and for bulleted or numbered lists.
To mark one, wrap each entry in a tag, as in <doc>...</doc>. Or write the study with a pattern:
  prompt: {{{key}, lists: {{entries: {{regex: 'PATTERN'}}}}}}
  vary: {{order: {{entries: [forward, reverse, {{shuffle: 2}}]}}}}"""


class _IsLogError(Exception):
    pass


def is_log(data: Path) -> bool:
    """Whether the file's first row is a chat request."""

    def look(row: Row) -> Row:
        raise _IsLogError if request_in(row) else InputError("")

    try:
        with suppress(InputError):
            read_table({str(data): data}, [], derived=look)
    except _IsLogError:
        return True
    return False


class OwnPromptStarter:
    """What the starters of a log and of a prompt file have in common."""

    def __init__(self, splits: Splits, label: str | None) -> None:
        self.splits, self._label, self._rows = splits, label, splits.tables[splits.items].rows
        self._sample = self._rows[:: -(-len(self._rows) // _SAMPLE)]
        self._prompt: dict[str, Any] = {}
        self._generation: dict[str, Any] = {}
        # Each list that is varied, and what a note says of it.
        self._lists: dict[str, str] = {}
        self._notes: list[str] = []
        self._has_pool = False

    def _add_lists(self, found: Sequence[FoundList]) -> None:
        for entry in found:
            name = lines.unused_name(entry.name, self._lists)
            source = entry.source.model_dump(exclude_none=True)
            self._prompt.setdefault("lists", {})[name] = source
            where = {None: "at the start", -1: "in the last message"}.get(entry.source.message)
            where = where or f"in message {entry.source.message}"
            shared = ", the same in every row" if entry.is_shared else ""
            self._lists[name] = f"{_span(entry.lengths)} {entry.kind} {where}{shared}"

    def _add_column(self, name: str, kind: str) -> None:
        lengths = [len(entries_of(row, name)) for row in self._sample if name in row]
        if max(lengths, default=0) > 1:
            self._lists[name] = f"{_span([*filter(None, lengths)])} {kind}"

    def _choose_metric(self, prompt: str, tools: set[str]) -> None:
        if not self._label:
            self._notes.append("No row has a label, so the study counts flips, and no accuracy.")
            return
        cells = [row.get(self._label) for row in self._rows]
        labels = [json.dumps(x) if isinstance(x, dict | list) else label_text(x) for x in cells]
        if not (given := [label for label in labels if label not in (None, "[]")]):
            raise InputError(f"no row has a label in {self._label!r}")
        classes = {folded(label): str(label).strip() for label in given}
        is_listed = any(isinstance(x, list) or is_list_of_texts(x) for x in cells)
        are_named = self._has_pool or all(
            x.casefold() in prompt.casefold() for x in classes.values()
        )
        are_classes = are_named and 1 < len(classes) <= min(_MOST_CLASSES, len(given) / 2)
        if tools and _name_tools(self._sample, self._label, tools):
            self._generation["match"], how = "tool-call", "the tool that is called"
        elif all(as_object(str(label)) for label in given):
            self._generation["match"], how = "json", "the fields of a JSON reply"
        elif are_classes and not is_listed:
            self._prompt["choices"], how = sorted(classes.values()), "the class that a reply names"
            key = self._label.rpartition(".")[2]
            if f'"{key}"' in prompt:
                self._generation["extract"], how = {"json": key}, f"{key!r} in a JSON reply"
        elif all(not isinstance(folded(label), str) for label in given):
            self._generation["match"], how = "number", "the number that a reply gives"
        else:
            self._generation["match"], how = "contains", "the reply, which must contain it"
        self._notes.append(
            f"Label: {self._label!r}, in {len(given):,} of {len(cells):,} rows. It is compared "
            f"with {how}."
        )

    def notes(self) -> Iterator[str]:
        yield from (f"Found {name}: {said}." for name, said in self._lists.items())
        if len(self._lists) > 1:
            yield "They are varied one at a time. To keep one as it is, remove it from the study."
        yield from self._notes

    def text(self, out: Path, names: dict[str, str]) -> str:
        if not (self._lists or self._has_pool):
            key = "logged: true" if "logged" in self._prompt else "messages: [...]"
            raise InputError(_NO_LIST.format(key=key))
        splits, label = self.splits, [f"label: {lines.quoted(x)}" for x in [self._label] if x]
        identifier, rows = guess_id(list(splits.tables.values())), len(self._rows)
        rows //= 2 if self._has_pool and splits.pool == splits.items else 1
        data = lines.data_lines(splits, out, label, identifier, False, self._has_pool)
        text = _TEXT.format(
            **names,
            data="\n".join(f"  {line}" for line in data),
            prompt=lines.section(self._prompt),
            generation=self._generation_lines(),
            count=min(rows, _ITEMS),
            reserve=min(max(rows - _ITEMS, 0), _ITEMS),
            design=lines.list_design(list(self._lists)),
        ).rstrip()
        parse_study(yaml.safe_load(text), "With this prompt")
        return f"{text}\n"

    def _generation_lines(self) -> str:
        is_logged = "logged" in self._prompt
        limit = "1024  # sent only under a cost cap, where a request has none" if is_logged else 512
        return "\n".join(filter(None, [f"  max_tokens: {limit}", lines.section(self._generation)]))


def _span(lengths: list[int]) -> str:
    return " to ".join(f"{n:,}" for n in sorted({min(lengths), max(lengths)}))


def _name_tools(rows: list[Row], label: str, tools: set[str]) -> bool:
    cells = [row[label] for row in rows if label_text(row.get(label))]
    texts = [json.dumps(x) if isinstance(x, dict) else str(x) for x in cells]
    try:
        return all(name in tools or name == NO_CALL for name, _ in wanted_calls(texts))
    except InputError:
        return False


def _label_among(columns: Sequence[str]) -> str | None:
    return next((x for usual in LABEL_NAMES for x in columns if fold_name(x) == usual), None)


class LogStarter(OwnPromptStarter):
    def __init__(self, data: Path, label: str | None, encoding: str | None) -> None:
        turns, dialect = SharedTurns(), Dialect(encoding=encoding)

        def cells(row: Row) -> Row:
            kept: Row = logged_cells(row, columns=[*filter(None, [label]), "id", "idx"])
            turns.add(json.loads(kept[MESSAGES]))
            own = [name for name in row if fold_name(name) in (*LABEL_NAMES, "id", "idx")]
            return kept | {name: row[name] for name in own}

        table: DataTable = read_table(
            {str(data): data}, [], [*filter(None, [label])], dialect=dialect, derived=cells
        )
        splits = Splits(data, data, dialect, {data: table}, [])
        super().__init__(splits, label or _label_among(list(table.columns)))
        self._prompt["logged"] = True
        prompts: list[Messages] = [json.loads(row[MESSAGES]) for row in self._sample]
        self._add_column(TOOLS, "tools")
        self._add_lists(find_lists(prompts, turns.found()))
        tools = {name for row in self._sample for name in names_of(entries_of(row, TOOLS))}
        self._choose_metric(" ".join([*map(text_of, prompts[0]), self._sample[0][FIELDS]]), tools)
        fields = Counter(name for row in self._sample for name in json.loads(row[FIELDS]))
        if unknown := [x for x in fields if x not in OPENAI_FIELDS and x != self._label]:
            self._notes.append(
                f"These fields aren't OpenAI's, and are sent as logged: {brief(unknown, 200)}. To "
                "leave one out, write `logged: {omit: [NAME]}`."
            )


class PromptStarter(OwnPromptStarter):
    def __init__(self, splits: Splits, path: Path, label: str | None, shown: list[str]) -> None:
        columns = columns_of(splits.rows, whole=label)
        file = PromptFile(path, list(columns), takes_statements=True)
        if file.shown and shown:
            raise InputError(f"{path} says which columns are shown, so remove --text")
        label = label or _label_among([name for name in columns if name not in file.shown])
        if label and label not in columns:
            raise InputError(f"there is no column {label!r}. {suggest(label, columns)}")
        if label and fold_name(label) in map(fold_name, [*file.shown, *shown]):
            raise InputError(f"{label!r} is the label, so the model mustn't see it")
        flat = [
            dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)
        ]
        scored = splits.tables[splits.items]
        rows = [
            cells | row for cells, row in zip(flat[-len(scored.rows) :], scored.rows, strict=True)
        ]
        tables = splits.tables | {splits.items: replace(scored, rows=rows)}
        super().__init__(replace(splits, tables=tables), label)
        shown = file.shown or shown or _phrases(columns, label)
        listed = list_columns(columns, shown)
        self._has_pool = file.has_place_for_examples
        if self._has_pool and not label:
            raise InputError(f"{path} has a place for examples, which need a label; see --label")
        self._prompt = file.for_any_task(shown, {name: _entries(columns[name]) for name in listed})
        self._notes.append(f"Shown to the model: {shown}.")
        for name in listed:
            self._add_column(name, f"entries in the column {name!r}")
        if len(file.tools) > 1:
            self._lists[TOOLS] = f"{len(file.tools):,} tools"
        self._add_lists(written_lists(self._prompt, self._sample, listed))
        self._choose_metric(file.text, set(names_of(file.tools)))


def written_lists(
    prompt: dict[str, Any], rows: list[Row], listed: Sequence[str] = ()
) -> list[FoundList]:
    """Find the lists in a study's `prompt`, other than those that the columns `listed` hold."""
    prompts = [rendered(prompt, row | {name: [] for name in listed}) for row in rows[:_SAMPLE]]
    turns = SharedTurns()
    for messages in prompts:
        turns.add(messages)
    return find_lists(prompts, turns.found())


def _entries(cells: list[Any]) -> list[Any]:
    return next(filter(None, map(parse_list, cells)), [])


def _phrases(columns: dict[str, list[Any]], label: str | None) -> list[str]:
    others = [name for name in columns if name != label and fold_name(name) not in ("id", "idx")]
    if len(others) > 1 and label:
        others = choose_shown(columns, label, AnswerGuess([]), [], [label]).names
    elif len(others) > 1:
        others = []
    if not others:
        raise InputError(f"name the column to show the model with --text. {suggest('', columns)}")
    return others

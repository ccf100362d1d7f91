"""Write a first study file from a look at the user's data."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

from shotorder.data.delimited import fold_name
from shotorder.errors import InputError, brief, suggest
from shotorder.init.answers import (
    AnswerGuess,
    Columns,
    guess_answers,
    unlabelled,
    unlisted_options,
)
from shotorder.init.columns import (
    choose_shown,
    columns_of,
    guess_id,
    guess_label,
    id_notes,
    list_columns,
    shown_as,
)
from shotorder.init.files import Splits, read_splits
from shotorder.init.judge import JudgeStarter
from shotorder.init.lines import (
    data_lines,
    is_function,
    item_counts,
    list_design,
    names,
    quoted,
    title,
)
from shotorder.init.options import Lettered, find_lettered
from shotorder.init.own_prompt import LogStarter, OwnPromptStarter, PromptStarter, is_log
from shotorder.study.schema import Price

# From this many rows, a class is unlikely to be absent from the other file by chance.
_COMMON = 3
_LOG_HINT = "To study these rows as logged requests, pass --model NAME --hosted."
_TEXT = """\
# An order study. docs/study-keys.md in the shotorder repository lists every key.
name: {name}
model:
{model}
data:
{data}
prompt:
  {instruction}
  template: {template}
{answers}
items:
  count: {count}  # remove this line to score every item
  reserve: {reserve}  # kept for testing a fix with `confirm`{stratify}
{design}
"""
_EXAMPLES = """\
examples:
  sets: {sets}
  shots: {shots}  # or several: [2, 4, 8]
  select: {select}  # balanced, random, coverage or nearest
orders: [forward, reverse, {{shuffle: 4}}]  # or all, cyclic or latin
zero_shot: true"""
_OPTIONS = """\
  options:  # listed by {{{{options}}}}; the model answers with a mark
    from: {source}
    marks: {marks}
# vary: {{option_order: cyclic}}  # to study the order of the options too"""
_WRITTEN = """\
generation:  # with no choices, the model writes its answer
  max_tokens: 64
  extract: first-line
  match: {match}  # text, number, math, set, contains, f1 or json"""
_OBJECTS = """\
generation:  # with no choices, the model writes its answer
  max_tokens: 512
  match: json"""
_WORKED = """\
  reply: {reply}  # how an example is answered
generation:  # the model reasons, and then gives its answer
  max_tokens: {max_tokens}
  extract: {{regex: {regex}}}
  match: {match}  # number, math or text"""


def write_starter(
    data: Path,
    out: Path,
    model: str,
    label: str | None,
    shown: list[str],
    *,
    items: Path | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    judge: Path | None = None,
    prompt: Path | None = None,
    hosted: bool = False,
    price: Price | None = None,
) -> list[str]:
    """Write `out`, and return a note for each guess."""
    if out.exists():
        raise InputError(f"{out} already exists; choose another file with --out")
    starter: _Starter | JudgeStarter | OwnPromptStarter
    opening, has_requests = names(data, model, out, hosted, price), data.is_file() and is_log(data)
    if has_requests and (hosted or is_function(model)) and not (judge or prompt):
        if items or shown:
            raise InputError("A logged request is sent as it is, so remove --items and --text")
        starter = LogStarter(data, label, encoding)
        splits = starter.splits
    else:
        splits = read_splits(data, items, [*filter(None, [label]), *shown], header, encoding)
    try:
        if judge:
            starter = JudgeStarter(splits, judge, label, shown)
        elif prompt:
            starter = PromptStarter(splits, prompt, label, shown)
        elif not (has_requests and (hosted or is_function(model))):
            starter = _Starter(splits, label, shown)
        text = starter.text(out, opening)
    except InputError as error:
        no_header = "" if splits.dialect.header else ", read with no header (data.header: false)"
        hint = "" if hosted or judge or prompt or not has_requests else f"\n{_LOG_HINT}"
        raise InputError(f"{data}{no_header}: {error}{hint}") from None
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, encoding="utf-8")
    return [*splits.notes, *starter.notes(), *id_notes(list(splits.tables.values()))]


class _Starter:
    """The guesses about one data set."""

    def __init__(self, splits: Splits, label: str | None, shown: list[str]) -> None:
        self._splits = splits
        columns = columns_of(splits.rows, whole=label)
        self._label = label or guess_label(columns)
        if self._label not in columns:
            raise InputError(f"there is no column {self._label!r}. {suggest(self._label, columns)}")
        names = self._class_names()
        missing, self._label_notes = unlabelled(columns[self._label], bool(names))
        self._has_label = [not is_missing for is_missing in missing]
        for path, count in self._labelled().items():
            if not count:
                where = "" if splits.pool == splits.items else f" of {path}"
                raise InputError(f"no row{where} has a label in {self._label!r}")
        columns = {name: list(compress(x, self._has_label)) for name, x in columns.items()}
        rows = list(compress(splits.rows, self._has_label))
        self._lettered = lettered = find_lettered(columns, self._label, shown)
        if lettered:
            self.answers = _lettered_answers(lettered)
            self._keep([pick is not None for pick in lettered.picks])
        else:
            self.answers = guess_answers(rows, columns, self._label, names)
        if worked := self.answers.worked:
            self._keep(worked.is_marked)
        taken = [self._label, *filter(None, [self.answers.options]), *self.answers.twins]
        taken += lettered.layout.columns if lettered else []
        if fold_name(self._label) in map(fold_name, shown):
            raise InputError(f"{self._label!r} is the label, so --text can't show it")
        chosen = choose_shown(columns, self._label, self.answers, shown, taken)
        self._shown, self._shown_notes = chosen.names, chosen.notes
        if not lettered:
            self._check_unlisted(columns, is_own_choice=bool(shown))
        elif lettered.layout.question:
            # It ends in the options, so it comes last.
            last = lettered.layout.columns
            self._shown = [*(name for name in self._shown if name not in last), *last]
        if not self._shown:
            raise InputError(
                f"name the column to show the model with --text. {suggest('', columns)}"
            )
        self._first_cells = {name: next(filter(None, x), None) for name, x in columns.items()}
        self._lists = list_columns(columns, self._shown)
        if self._lists and self.answers.match == "text":
            # With no example to copy, a model answers in a sentence.
            self.answers.match = "contains"
        self._refuse_other_spelling(columns[self._label])
        self._id = guess_id(list(splits.tables.values()))
        used = {fold_name(name) for name in (*taken, *self._shown, self._id or "")}
        self._unused = [name for name in columns if fold_name(name) not in used]

    def _refuse_other_spelling(self, labels: list[Any]) -> None:
        """A class that is common in one file and absent from the other may have two names."""
        splits = self._splits
        if splits.pool == splits.items or not self.answers.classes:
            return
        keys, size = self.answers.strata, self._labelled()[splits.pool]
        pool, items = Counter(keys[:size]), Counter(keys[size:])
        only_pool, only_items = (
            [labels[keys.index(key)] for key in ours if ours[key] >= _COMMON and not theirs[key]]
            for ours, theirs in ((pool, items), (items, pool))
        )
        if only_pool and only_items:
            raise InputError(
                f"only {splits.pool} has the label {brief(only_pool[0])}, and only {splits.items} "
                f"has {brief(only_items[0])}.\nIf they are one class, spell it in one way. If not, "
                "run `init` on one file, and add the other file and its class to the study."
            )

    def _keep(self, are_usable: list[bool]) -> None:
        """`are_usable` has a flag for each row with a label."""
        flags = iter(are_usable)
        self._has_label = [has_one and next(flags) for has_one in self._has_label]

    def _check_unlisted(self, columns: Columns, *, is_own_choice: bool) -> None:
        if options := unlisted_options(columns, self._label, self.answers, self._shown):
            problem = (
                f"{self._label!r} seems to pick among the options in {brief(options, 90)}, but "
                "`init` can't tell how."
            )
            if not is_own_choice:
                raise InputError(
                    f"{problem}\nName the question's column with --text, then set prompt.options "
                    "yourself."
                )
            self._label_notes.append(f"Warning: {problem} List them with prompt.options.")

    def _class_names(self) -> list[str] | None:
        for table in self._splits.tables.values():
            for (_, column), classes in table.class_names.items():
                if fold_name(column) == fold_name(self._label):
                    return classes
        return None

    def _labelled(self) -> dict[Path, int]:
        """How many rows of each file have a label."""
        flags = iter(self._has_label)
        return {
            path: sum(islice(flags, len(table.rows))) for path, table in self._splits.tables.items()
        }

    def text(self, out: Path, names: dict[str, str]) -> str:
        sizes = self.sizes()
        return _TEXT.format(
            **names,
            data="\n".join(f"  {line}" for line in self.data_lines(out)),
            instruction=self.instruction_line(),
            template=quoted(self.template()),
            answers=self.answer_lines(),
            stratify="\n  stratify: true  # keep each class's share" * bool(self.answers.classes),
            design=self.design_lines(),
            **sizes,
        )

    def design_lines(self) -> str:
        return list_design(self._lists) or _EXAMPLES.format(**self.sizes())

    def sizes(self) -> dict[str, int | str]:
        """Choose as many items and examples as the data has room for."""
        splits, strata, labelled = self._splits, self.answers.strata, self._labelled()
        pool, scored = Counter(strata[: labelled[splits.pool]]), labelled[splits.items]
        if splits.pool == splits.items and not self._lists:
            pool = Counter({key: count // 2 for key, count in pool.items()})
            scored -= pool.total()
        if not pool.total():
            raise InputError("there are too few rows to split into examples and items")
        classes = len(set(strata))
        shots = min(max(4, classes), 8, pool.total())
        sets = 2 if pool.total() >= 4 * shots else 1
        is_balanced = min(pool[key] for key in set(strata)) >= sets * -(-shots // classes)
        return {
            **item_counts(scored, 100),
            "sets": sets,
            "shots": shots,
            "select": "balanced" if is_balanced and self.answers.classes else "random",
        }

    def data_lines(self, out: Path) -> Iterator[str]:
        label = f"label: {quoted(self._label)}"
        if worked := self.answers.worked:
            worked = replace(worked, is_marked=self._has_label)
            label = f"label: {quoted(worked.label(_cell(self._label)))}  # the final answer"
        elif self._lettered and self._lettered.layout.label:
            label = f"label: {quoted(self._lettered.layout.label)}  # the right option's letter"
        skips = not all(self._has_label)
        return data_lines(self._splits, out, [label], self._id, skips, has_pool=not self._lists)

    def instruction_line(self) -> str:
        if worked := self.answers.worked:
            return f"instruction: {quoted(worked.instruction)}"
        classes, sizes = list(dict.fromkeys(self.answers.classes.values())), self.sizes()
        # A model that writes its answer can give only a class that it has been told of.
        are_shown = sizes["select"] == "balanced" and len(classes) <= int(sizes["shots"])
        if classes and (self._lists or not are_shown):
            return f"instruction: {quoted('Answer with one of these: ' + ', '.join(classes))}"
        if self._lists and self.answers.match == "contains":
            return 'instruction: "Answer in a few words, on one line."'
        return '# instruction: "Say what the task is."'

    def answer_lines(self) -> str:
        worked, lettered = self.answers.worked, self._lettered
        if lettered:
            marks = json.dumps(lettered.marks)
            return _OPTIONS.format(source=quoted(lettered.layout.source), marks=marks)
        if not worked:
            return _answer_lines(self.answers)
        return _WORKED.format(
            reply=quoted(f"{{{{{_cell(self._label)}}}}}"),
            max_tokens=worked.max_tokens,
            regex=quoted(worked.regex),
            match=worked.match,
        )

    def template(self) -> str:
        texts = [title(name, "Text") for name in self._shown]
        answer = title(self._label, "Label") if self.answers.classes else "Answer"
        cells = [shown_as(name, self._first_cells.get(name)) for name in self._shown]
        if self._lettered and self._lettered.layout.question:
            cells[-1] = f"{{{{{self._lettered.layout.question}}}}}"
        # A list's entries each open a line, so no space goes before them.
        spaced = [cell if cell.startswith("{%") else f" {cell}" for cell in cells]
        lines = [f"{text}:{cell}" for text, cell in zip(texts, spaced, strict=True)]
        lines += ["{{options}}"] if self._lettered else []
        return "\n".join([*lines, f"{answer}:"])

    def notes(self) -> Iterator[str]:
        answers, kind = self.answers, ""
        if answers.classes:
            kind = f", with {len(set(answers.classes.values()))} classes"
        elif answers.options:
            kind = f", among each row's {answers.options!r}"
        yield f"Label: {self._label!r}{kind}. Shown to the model: {self._shown}."
        if self._unused:
            yield f"Not shown: {brief(self._unused, 200)}. To choose, repeat --text."
        if self._lists:
            yield (
                f"The study varies the order of {self._lists}, and shows no examples. To add "
                "some, name their file as data.pool."
            )
        yield from self._shown_notes
        yield from self._label_notes
        yield from answers.notes


def _lettered_answers(lettered: Lettered) -> AnswerGuess:
    picks = [pick for pick in lettered.picks if pick is not None]
    notes = [
        f"The prompt lists the options in {lettered.layout.columns} under "
        f"{', '.join(lettered.marks)}. A label names the right one by {lettered.how}."
    ]
    if unusable := len(lettered.picks) - len(picks):
        notes.append(
            f"In {unusable:,} rows an option is blank or the label names none, so "
            "data.skip_unusable: true leaves them out."
        )
    return AnswerGuess(picks, notes=notes)


def _answer_lines(answers: AnswerGuess) -> str:
    if answers.options:
        return f"  choices: {quoted(answers.options)}  # the column with each row's own answers"
    if not answers.classes:
        return _OBJECTS if answers.match == "json" else _WRITTEN.format(match=answers.match)
    pairs = [f"    {quoted(label)}: {quoted(x)}" for label, x in answers.classes.items()]
    return "\n".join(
        ["  choices:  # label in the data: the answer that the model is to give", *pairs]
    )


def _cell(column: str) -> str:
    """Through `row`, since `answer` alone means the final answer in prompt.reply."""
    return f"row[{column!r}]"

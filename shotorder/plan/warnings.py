"""Find what a study or its data may do that their author didn't mean."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from shotorder.data.dataset import Dataset
from shotorder.data.delimited import fold_name
from shotorder.data.labels import folded, spells_no_value
from shotorder.data.lists import is_list_of_texts
from shotorder.data.rows import ExampleRow, Item, Rows, normalised
from shotorder.data.task_groups import TaskGroup
from shotorder.errors import InputError, brief
from shotorder.plan.draw import Draw
from shotorder.plan.experiment import CaseBuilder
from shotorder.prompt.render import Renderer
from shotorder.score.extraction import lines_of
from shotorder.score.metrics import as_number
from shotorder.score.replies import ReplyReader
from shotorder.study import wording
from shotorder.study.schema import Message, StudyConfig, Vary
from shotorder.study.values import as_list

_MOST_REASONS = 3
_STRUCTURE = re.compile(
    r"""\s*(\[.*,.*\]|\[.*\d\s+-?\d.*\]|[({]\s*['"].*[)}]|array\(.*\))\s*""", re.DOTALL
)
_YES_OR_NO = {word for spellings in wording.SPELLINGS[:2] for word in spellings}
_NAMES_OTHERS = re.compile(
    r"\b(?i:of the (above|below)|all the above)\b"
    r"|^(?i:both |neither )?\(?[A-E]\)?,? (and|or|nor|&) \(?[A-E]\b"
)
_MARKED_ANSWER = re.compile(r"#+ |.*?\b[Aa]nswer(?: is|:) ")
_MOST_TRIED = 200


def _check_class_names(splits: list[Rows]) -> list[str]:
    """Refuse a list of choices in another order than the names. A map can be meant: it warns."""
    study = splits[0].dataset.study
    column, answers = str(study.data.label), study.prompt.answers
    by_file = {
        file: names
        for rows in splits
        for (file, name), names in rows.table.class_names.items()
        if fold_name(name) == fold_name(column)
    }
    if not by_file:
        return []
    (first, names), *others = by_file.items()
    for file, theirs in others:
        if _swapped(dict(enumerate(theirs)), names) is not None:
            raise InputError(
                f"{first} numbers the classes as {brief(names)}, but {file} as {brief(theirs)}. "
                "Save both with the same numbers."
            )
    if not answers:
        return []
    given = {
        row[column]: answers[gold]
        for rows in splits
        for row, gold in zip(rows.table.rows, rows.golds, strict=True)
        if gold is not None and row[column] in range(len(names))
    }
    number = _swapped(given, names)
    if number is None:
        return []
    problem = (
        f"{first} calls the label {number} {brief(names[number])}, but prompt.choices answers it "
        f"with {brief(given[number])}."
    )
    if isinstance(study.prompt.choices, dict):
        return [f"{problem} Correct the map, unless that is meant."]
    raise InputError(
        f"{problem}\nList the choices in the file's order, {brief(names)}, or if that is meant, "
        "write them as a map: {0: answer, ...}."
    )


def _swapped(given: dict[int, str], names: list[str]) -> int | None:
    """The first class that is given another one's name, and not its own."""
    known = [folded(name) for name in names]
    for number, name in sorted(given.items()):
        if folded(name) in known and known[number : number + 1] != [folded(name)]:
            return number
    return None


def data_warnings(dataset: Dataset, splits: list[Rows], items: list[Item]) -> list[str]:
    """A sentence or two for each kind of doubt. `items` are those that will be scored."""
    warnings = [warning for rows in splits for warning in rows.table.warnings]
    for rows in splits:
        warnings += _skipped(rows)
    if not dataset.task:
        warnings += _shown_cells(dataset, splits)
    if dataset.group:
        warnings += _group_average(dataset.group)
    if dataset.study.is_free_text and not dataset.task:
        warnings += _written_labels(dataset, splits)
    if not (dataset.task or dataset.judge):
        warnings += _check_class_names(splits)
    return [*warnings, *_repeats(dataset, items)]


def _group_average(group: TaskGroup) -> Iterator[str]:
    metrics = as_list(group.config.get("aggregate_metric_list") or [])
    if not all(metric.get("weight_by_size", True) for metric in metrics):
        yield (
            f"lm-eval gives each task of {group.name} the same weight. Here each item has the "
            "same weight, so the two accuracies can differ."
        )


def _skipped(rows: Rows) -> Iterator[str]:
    if not rows.skipped:
        return
    locations: dict[str, list[str]] = {}
    for location, problem in rows.skipped:
        locations.setdefault(problem, []).append(location)
    ranked = sorted(locations.items(), key=lambda entry: -len(entry[1]))
    reasons = [
        f"{len(rows_like):,} like {rows_like[0]}: {why.rstrip('.')}" for why, rows_like in ranked
    ]
    if len(reasons) > _MOST_REASONS:
        reasons = [*reasons[:_MOST_REASONS], "and others"]
    total = len(rows) + len(rows.skipped)
    yield (
        f"data.skip_unusable left out {len(rows.skipped):,} of {total:,} rows "
        f"({'; '.join(reasons)})."
    )


def _counts(
    splits: list[Rows], columns: Iterable[str], test: Callable[[Any], bool], share: float = 0
) -> str:
    """How many cells of each column pass `test`, in the splits where over `share` of them do."""
    counts = []
    for column in columns:
        count, locations = 0, []
        for rows in splits:
            table = rows.table
            indices = [n for n, row in enumerate(table.rows) if column in row and test(row[column])]
            if len(indices) > share * len(rows):
                count += len(indices)
                locations.append(table.where(indices[0]))
        if count:
            total = sum(map(len, splits))
            counts.append(f"{count:,} of {total:,} in {brief(column)} (first: {locations[0]})")
    return "; ".join(counts)


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_padded(cell: Any) -> bool:
    return isinstance(cell, str) and cell.startswith(" ") and not cell.isspace()


def _shown_cells(dataset: Dataset, splits: list[Rows]) -> Iterator[str]:
    template = dataset.template
    shown = [*template.fields, *(dataset.label.fields if dataset.study.is_free_text else [])]
    if counts := _counts(splits, shown, _is_padded, share=0.5):
        yield (
            f"Cells begin with a space, which stays in the prompt: {counts}. If it only follows "
            "the separator, remove it from the file."
        )
    required = [name for name in template.fields if name not in template.tested]
    required += [*dataset.message_fields, *dataset.reply_fields]
    if counts := _counts(splits, required, _is_empty):
        yield f"Cells are empty, so the prompt shows nothing in their place: {counts}."
    if counts := _counts(splits, dict.fromkeys([*shown, *required]), spells_no_value):
        yield (
            f"Cells such as NA or null are taken as that text, not as missing: {counts}. If they "
            "are missing, remove those rows."
        )
    unparsed = [name for name in template.fields if name not in template.listed]
    if counts := _counts(splits, unparsed, is_list_of_texts, share=0.5):
        yield (
            f"Cells spell a list, which the template takes as one text: {counts}. For its "
            "entries, write `column | listed`."
        )


def _written_labels(dataset: Dataset, splits: list[Rows]) -> Iterator[str]:
    """Text that spells a list could be several answers or one, so say how it was taken."""
    column = [str(dataset.study.data.label)]

    def is_read_as_list(cell: Any) -> bool:
        return is_list_of_texts(cell) and not cell.startswith('["')

    def is_kept_whole(cell: Any) -> bool:
        is_text = isinstance(cell, str) and not is_list_of_texts(cell)
        return is_text and bool(_STRUCTURE.fullmatch(cell))

    if counts := _counts(splits, column, is_read_as_list):
        yield (
            f"Labels are read as lists of accepted answers: {counts}. If the brackets belong to "
            'the answer, set data.label: "{{[column]}}".'
        )
    if counts := _counts(splits, column, is_kept_whole):
        yield (
            f"Labels look like lists or objects, but each is one answer, brackets included: "
            f'{counts}. Write several accepted answers as ["1", "2"].'
        )


def _repeats(dataset: Dataset, items: list[Item]) -> Iterator[str]:
    has_choices = not dataset.study.is_free_text
    asked = [(normalised(item.question), item.choices if has_choices else ()) for item in items]
    counts = Counter(asked)
    if repeats := len(items) - len(counts):
        text, _ = counts.most_common(1)[0]
        ids = [item.id for item, question in zip(items, asked, strict=True) if question == text]
        yield (
            f"{repeats:,} of the {len(items):,} items repeat another one's text, as "
            f"{brief(ids[1])} does {brief(ids[0])}'s. Each counts as an item, so intervals are "
            "too narrow; remove the repeats."
        )
    twice = [
        item.id for item in items if has_choices and len(set(item.choices)) < len(item.choices)
    ]
    if twice:
        yield (
            f"{len(twice):,} of the {len(items):,} items list a choice twice, such as "
            f"{brief(twice[0])}. The two always tie, and the first wins."
        )


def vary_warnings(dataset: Dataset, drawn: Draw) -> Iterator[str]:
    study, vary = dataset.study, dataset.study.vary or Vary()
    if vary.choices:
        yield from _fixed_words(study, vary, vary.choices)
    names = [name.lower() for name in drawn.profile.names[:2]]
    if vary.swap and vary.swap.answers is None and _YES_OR_NO.issuperset(names):
        yield (
            f"vary.swap takes the answer {names[0]} to become {names[1]}. If the order of the "
            "columns doesn't change the answer, write swap: {columns: [...], answers: []}."
        )
    if vary.option_order and not study.judge:
        phrases = [
            match[0]
            for item in drawn.items.values()
            if (
                match := next(
                    filter(None, map(_NAMES_OTHERS.search, [*item.choices, item.question])), None
                )
            )
        ]
        if phrases:
            yield (
                f"{len(phrases):,} of {len(drawn.items):,} items name options by their place, "
                f"as in {brief(phrases[0])}. Another order changes what those mean."
            )


def _fixed_words(study: StudyConfig, vary: Vary, levels: dict[str, list[str]]) -> Iterator[str]:
    """An instruction that lists one level's words contradicts the examples of the others."""
    prompt = study.prompt
    texts = [prompt.instruction, prompt.template, study.judge and study.judge.guidelines]
    texts += [*(vary.instruction or {}).values(), *(vary.template or {}).values()]
    texts += [message.content for message in prompt.messages or [] if isinstance(message, Message)]
    for name, words in levels.items():
        patterns = [re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE) for word in words]
        if len(levels) > 1 and any(
            all(pattern.search(text) for pattern in patterns) for text in texts if text
        ):
            yield (
                f"The prompt's own text lists the words of vary.choices.{name}, and will do so at "
                "the other levels too. That favours this level."
            )


def refuse_worked_labels(dataset: Dataset, drawn: Draw) -> None:
    """No reply equals a worked answer, and comparing a part of it would mark wrong ones right."""
    for item in (*drawn.items.values(), *drawn.reserved.values()):
        for lines in map(lines_of, item.accepted):
            if len(lines) < 2:
                continue
            mark = _MARKED_ANSWER.match(lines[-1])
            before = " ".join(mark[0].split()[-2:]) if mark else "\n"
            column = dataset.label.fields[0]
            last_part = f"{{{{row[{column!r}].strip().split({before!r})[-1] | trim}}}}"
            raise InputError(
                f"The label of item {brief(item.id)} has several lines. Show them through "
                "prompt.reply, and take the answer alone with\n"
                f"data.label: {json.dumps(last_part)}"
            )


def reading_warnings(
    dataset: Dataset, reader: ReplyReader, builders: Sequence[CaseBuilder]
) -> Iterator[str]:
    study = dataset.study
    items = builders[0].draw.items.values()
    if study.reply_settings.match == "number":
        wordy = [item for item in items if not any(map(as_number, item.accepted))]
        if wordy:
            yield (
                f"{len(wordy):,} of {len(items):,} labels are no numbers, such as "
                f"{brief(wordy[0].accepted[0])}, so they are matched as text."
            )
    if not study.has_custom_reply_form:
        return
    for builder in {
        builder.condition.criterion: builder for builder in reversed(builders)
    }.values():
        drawn = list(builder.draw.examples.values())[:_MOST_TRIED]
        renderer = Renderer(builder.style, task=builder.task)
        examples = list(map(renderer.render_example, drawn))
        misread = [
            example for example in examples if not _reads_back(dataset, reader, builder, example)
        ]
        if misread:
            yield (
                f"The replies of {len(misread):,} of {len(examples):,} examples wouldn't be read "
                f"as their own answers, such as {brief(renderer.reply_of(misread[0]), 120)}. "
                "Check `extract` against prompt.reply."
            )


def _reads_back(
    dataset: Dataset, reader: ReplyReader, builder: CaseBuilder, example: ExampleRow
) -> bool:
    """Whether a model that replied as the example does would be marked right."""
    criterion = builder.condition.criterion
    choices: tuple[str, ...] = (example.answer,)
    gold, renderer = 0, Renderer(builder.style, (example,), builder.task)
    if example.label is not None and not dataset.study.is_free_text:
        drawn = builder.draw.examples.get((None, example.id), example)
        choices, gold = renderer.render_item(drawn.row).choices, example.label
    item = Item(example.id, example.row, example.question, choices, gold, (example.answer,))
    return bool(reader.read(renderer.reply_of(example), item, criterion).correct)

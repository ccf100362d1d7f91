"""Find what a reader of the results should know about a study or its data."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from shotorder.data.cautions import Caution
from shotorder.data.dataset import Dataset
from shotorder.data.labels import spells_no_value
from shotorder.data.lists import is_list_of_texts
from shotorder.data.rows import ExampleRow, Item, Rows
from shotorder.data.task_groups import TaskGroup
from shotorder.errors import InputError, brief
from shotorder.plan.draw import Draw
from shotorder.plan.experiment import CaseBuilder
from shotorder.prompt.render import Renderer
from shotorder.score.metrics import as_number
from shotorder.score.replies import ReplyReader
from shotorder.store.formats import Answer, Plan
from shotorder.study.schema import Message, StudyConfig
from shotorder.study.values import RowId, as_list

_LIST = re.compile(r"""\s*(\[.*,.*\]|\[.*\d\s+-?\d.*\]|\(\s*['"].*\)|array\(.*\))\s*""", re.DOTALL)
_MOST_TRIED = 200


def cautions_of(plan: Plan, dataset: Dataset, drawn: Draw) -> Iterator[Caution]:
    for rows in drawn.splits:
        yield from rows.table.cautions
        yield from _skipped(rows)
    if dataset.group:
        yield from _group_average(dataset.group)
    if not (dataset.task or dataset.study.prompt.logged):
        yield from _shown_cells(dataset, drawn.splits)
    if dataset.study.is_free_text and not dataset.task:
        yield from _written_labels(dataset, drawn.splits)
    yield from _fixed_words(plan.study)
    yield from _of_items(plan, drawn)


def _of_items(plan: Plan, drawn: Draw) -> Iterator[Caution]:
    study, items = plan.study, [drawn.items[item] for item in plan.items]

    def counted(kind: str, ids: Sequence[RowId]) -> Iterator[Caution]:
        if ids:
            yield Caution(kind=kind, count=len(ids), of=len(items), example=f"item {brief(ids[0])}")

    if plan.item_groups:
        yield Caution(kind="grouped-items", count=len(set(plan.item_groups)), of=len(items))
    if not study.is_free_text:
        twice = [item.id for item in items if len(set(item.choices)) < len(item.choices)]
        yield from counted("repeated-choice", twice)
    yield from counted("repeated-example", [x for x in plan.items if x in drawn.with_repeats])
    yield from counted("unmoved-options", plan.unmoved or [])
    if study.data.label:
        yield from counted("unlabelled", plan.unlabelled or [])
    yield from _of_lists(plan)
    if study.reply_settings.match == "number":
        wordy = [
            item.id for item in items if item.accepted and not any(map(as_number, item.accepted))
        ]
        yield from counted("label-no-number", wordy)


def _of_lists(plan: Plan) -> Iterator[Caution]:
    for factor, lists in (plan.lists or {}).items():
        name, total = plan.study.varied_lists.get(factor, "options"), len(plan.items)
        moves = [(condition.moves or {}).get(factor) for condition in plan.conditions]
        furthest = max((move.position for move in moves if move), default=0)
        for kind, lengths in (("short-lists", range(2)), ("moved-to-end", range(2, furthest))):
            if count := sum(length in lengths for length in lists.lengths):
                yield Caution(kind=kind, count=count, of=total, subject=name)


def _group_average(group: TaskGroup) -> Iterator[Caution]:
    metrics = as_list(group.config.get("aggregate_metric_list") or [])
    if not all(metric.get("weight_by_size", True) for metric in metrics):
        yield Caution(kind="unweighted-tasks", subject=group.name)


def _skipped(rows: Rows) -> Iterator[Caution]:
    if rows.skipped:
        [(problem, _)] = Counter(problem for _, problem in rows.skipped).most_common(1)
        location = next(location for location, why in rows.skipped if why == problem)
        count, example = len(rows.skipped), f"{location}: {problem.rstrip('.')}"
        yield Caution(kind="skipped-rows", count=count, of=len(rows) + count, example=example)


def _cells(
    kind: str,
    splits: list[Rows],
    columns: Iterable[str],
    test: Callable[[Any], bool],
    share: float = 0,
) -> Iterator[Caution]:
    """Count each column's cells that pass `test`, in the splits where over `share` of them do."""
    for column in dict.fromkeys(columns):
        count, locations = 0, []
        for rows in splits:
            table = rows.table
            indices = [n for n, row in enumerate(table.rows) if column in row and test(row[column])]
            if len(indices) > share * len(rows):
                count += len(indices)
                locations.append(table.where(indices[0]))
        if count:
            total = sum(map(len, splits))
            yield Caution(kind=kind, count=count, of=total, subject=column, example=locations[0])


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_padded(cell: Any) -> bool:
    return isinstance(cell, str) and cell.startswith(" ") and not cell.isspace()


def _shown_cells(dataset: Dataset, splits: list[Rows]) -> Iterator[Caution]:
    template = dataset.template
    shown = [*template.fields, *(dataset.label.fields if dataset.study.is_free_text else [])]
    required = [name for name in template.fields if name not in template.tested]
    required += [*dataset.message_fields, *dataset.reply_fields]
    unparsed = [name for name in template.fields if name not in template.listed]
    yield from _cells("padded-cells", splits, shown, _is_padded, share=0.5)
    yield from _cells("empty-cells", splits, required, _is_empty)
    yield from _cells("missing-as-text", splits, [*shown, *required], spells_no_value)
    yield from _cells("list-as-text", splits, unparsed, is_list_of_texts, share=0.5)


def _written_labels(dataset: Dataset, splits: list[Rows]) -> Iterator[Caution]:
    """Text that spells a list could be several answers or one, so say how it was taken."""
    column = [str(dataset.study.data.label)]

    def is_read_as_list(cell: Any) -> bool:
        return is_list_of_texts(cell) and not cell.startswith('["')

    def is_kept_whole(cell: Any) -> bool:
        is_text = isinstance(cell, str) and not is_list_of_texts(cell)
        return is_text and bool(_LIST.fullmatch(cell))

    if dataset.study.reply_settings.match not in ("set", "math", "ranking", "tool-call"):
        yield from _cells("label-as-list", splits, column, is_read_as_list)
        yield from _cells("label-kept-whole", splits, column, is_kept_whole)


def _fixed_words(study: StudyConfig) -> Iterator[Caution]:
    """An instruction that lists one level's words contradicts the examples of the others."""
    prompt, vary = study.prompt, study.vary
    if not (vary and vary.choices and len(vary.choices) > 1):
        return
    texts = [prompt.instruction, prompt.template, study.judge and study.judge.guidelines]
    texts += [*(vary.instruction or {}).values(), *(vary.template or {}).values()]
    texts += [message.text for message in prompt.messages or [] if isinstance(message, Message)]
    for name, words in vary.choices.items():
        patterns = [re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE) for word in words]
        if any(all(pattern.search(text) for pattern in patterns) for text in texts if text):
            yield Caution(kind="listed-label-words", subject=name)


def unreadable_examples(
    dataset: Dataset, reader: ReplyReader, builders: Sequence[CaseBuilder], is_new: bool
) -> Iterator[Caution]:
    """Read each example's reply as the model's would be. One that is read as wrong is refused."""
    study = dataset.study
    if not study.has_custom_reply_form or study.answered_list or study.python_metric:
        return
    by_criterion = {builder.condition.criterion: builder for builder in reversed(builders)}
    for builder in by_criterion.values():
        renderer = Renderer(builder.style, task=builder.task)
        drawn = list(builder.draw.examples.values())[:_MOST_TRIED]
        examples = list(map(renderer.render_example, drawn))
        unreadable = []
        for example in examples:
            answer = _read_back(dataset, reader, builder, example)
            reply = brief(renderer.reply_of(example), 120)
            if answer.failure:
                unreadable.append(reply)
            elif is_new and not answer.correct:
                raise InputError(
                    f"A model that replied as the example {brief(example.id)} does would be marked "
                    f"wrong: {reply}.\nCheck `extract` against prompt.reply."
                )
        if unreadable:
            count, total = len(unreadable), len(examples)
            yield Caution(kind="unreadable-examples", count=count, of=total, example=unreadable[0])


def _read_back(
    dataset: Dataset, reader: ReplyReader, builder: CaseBuilder, example: ExampleRow
) -> Answer:
    criterion = builder.condition.criterion
    choices: tuple[str, ...] = (example.answer,)
    gold, renderer = 0, Renderer(builder.style, (example,), builder.task)
    if example.label is not None and not dataset.study.is_free_text:
        drawn = builder.draw.examples.get((None, example.id), example)
        choices, gold = renderer.render_item(drawn.row).choices, example.label
    item = Item(example.id, example.row, example.question, choices, gold, (example.answer,))
    return reader.read(renderer.reply_of(example), item, criterion)

"""Whether written replies could be marked rightly, as far as that shows before any is written."""

import json
import re
from collections.abc import Iterator, Sequence

from shotorder.data.resources import Resources
from shotorder.data.rows import ExampleRow, Item
from shotorder.design.cases import CaseBuilder
from shotorder.design.draw import Draw
from shotorder.errors import InputError, brief
from shotorder.prompts.extraction import lines_of
from shotorder.prompts.matching import as_number
from shotorder.prompts.render import Renderer
from shotorder.prompts.replies import ReplyReader

_MARKED_ANSWER = re.compile(r"#+ |.*?\b[Aa]nswer(?: is|:) ")
_MOST_TRIED = 200


def refuse_worked_labels(resources: Resources, drawn: Draw) -> None:
    """No reply equals a worked answer, and comparing a part of it would mark wrong ones right."""
    for item in (*drawn.items.values(), *drawn.reserved.values()):
        for lines in map(lines_of, item.accepted):
            if len(lines) < 2:
                continue
            mark = _MARKED_ANSWER.match(lines[-1])
            before = " ".join(mark[0].split()[-2:]) if mark else "\n"
            column = resources.label.fields[0]
            last_part = f"{{{{row[{column!r}].strip().split({before!r})[-1] | trim}}}}"
            raise InputError(
                f"The label of item {brief(item.id)} has several lines. Show them through "
                "prompt.reply, and take the answer alone with\n"
                f"data.label: {json.dumps(last_part)}"
            )


def reading_warnings(
    resources: Resources, reader: ReplyReader, builders: Sequence[CaseBuilder]
) -> Iterator[str]:
    study = resources.study
    items = builders[0].draw.items.values()
    if study.reply_settings.match == "number":
        wordy = [item for item in items if not any(map(as_number, item.accepted))]
        if wordy:
            yield (
                f"{len(wordy):,} of {len(items):,} labels are no numbers, such as "
                f"{brief(wordy[0].accepted[0])}, so they are matched as text."
            )
    if not study.has_own_reply_form:
        return
    for builder in {each.condition.criterion: each for each in reversed(builders)}.values():
        drawn = list(builder.draw.examples.values())[:_MOST_TRIED]
        renderer = Renderer(builder.style, task=builder.task)
        examples = list(map(renderer.render_example, drawn))
        misread = [x for x in examples if not _reads_back(resources, reader, builder, x)]
        if misread:
            yield (
                f"The replies of {len(misread):,} of {len(examples):,} examples wouldn't be read "
                f"as their own answers, such as {brief(renderer.reply_of(misread[0]), 120)}. "
                "Check `extract` against prompt.reply."
            )


def _reads_back(
    resources: Resources, reader: ReplyReader, builder: CaseBuilder, example: ExampleRow
) -> bool:
    """Whether a model that replied as the example does would be marked right."""
    criterion = builder.condition.criterion
    choices: tuple[str, ...] = (example.answer,)
    gold, renderer = 0, Renderer(builder.style, (example,), builder.task)
    if example.label is not None and not resources.study.is_free_text:
        drawn = builder.draw.examples.get((None, example.id), example)
        choices, gold = renderer.render_item(drawn.row).choices, example.label
    item = Item(example.id, example.row, example.question, choices, gold, (example.answer,))
    return bool(reader.read(renderer.reply_of(example), item, criterion).correct)

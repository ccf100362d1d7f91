"""Refuse a study that could be run, but whose results would be wrong."""

import json
import re
from collections.abc import Sequence

from shotorder.data.dataset import Dataset
from shotorder.data.delimited import fold_name
from shotorder.data.labels import folded
from shotorder.data.messages import text_of
from shotorder.data.rows import Rows
from shotorder.errors import InputError, brief
from shotorder.plan.draw import Draw
from shotorder.plan.experiment import CaseBuilder
from shotorder.score.extraction import lines_of
from shotorder.score.forms import TEX
from shotorder.study import wording
from shotorder.study.schema import StudyConfig

_YES_OR_NO = {word for spellings in wording.SPELLINGS[:2] for word in spellings}
_MARKED_ANSWER = re.compile(r"#+ |.*?\b[Aa]nswer(?: is|:) ")


def refuse_other_class_names(splits: list[Rows]) -> None:
    """Refuse choices that give a class the name that the file has for another one."""
    study = splits[0].dataset.study
    column, answers = str(study.data.label), study.prompt.answers
    by_file = {
        file: names
        for rows in splits
        for (file, name), names in rows.table.class_names.items()
        if fold_name(name) == fold_name(column)
    }
    if not by_file:
        return
    (first, names), *others = by_file.items()
    for file, theirs in others:
        if _swapped(dict(enumerate(theirs)), names) is not None:
            raise InputError(
                f"{first} numbers the classes as {brief(names)}, but {file} as {brief(theirs)}. "
                "Save both with the same numbers."
            )
    if not answers:
        return
    given = {
        row[column]: answers[gold]
        for rows in splits
        for row, gold in zip(rows.table.rows, rows.golds, strict=True)
        if gold is not None and row[column] in range(len(names))
    }
    number = _swapped(given, names)
    if number is None:
        return
    problem = (
        f"{first} calls the label {number} {brief(names[number])}, but prompt.choices answers it "
        f"with {brief(given[number])}."
    )
    if isinstance(study.prompt.choices, dict):
        if study.data.label_kind:
            return
        raise InputError(
            f"{problem}\nCorrect the map, or if it is meant, set data.label_kind: text."
        )
    raise InputError(
        f"{problem}\nList the choices in the file's order, {brief(names)}, or if that is meant, "
        "write them as a map, {0: answer, ...}, and set data.label_kind: text."
    )


def _swapped(given: dict[int, str], names: list[str]) -> int | None:
    """The first class that is given another one's name, and not its own."""
    known = [folded(name) for name in names]
    for number, name in sorted(given.items()):
        if folded(name) in known and known[number : number + 1] != [folded(name)]:
            return number
    return None


def refuse_worked_labels(dataset: Dataset, drawn: Draw) -> None:
    """No reply equals a worked answer, and comparing a part of it would mark wrong ones right."""
    if dataset.study.reply_settings.match == "json" or dataset.study.python_metric:
        return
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


def refuse_tex_labels(dataset: Dataset, drawn: Draw) -> None:
    """A formula has many spellings, so comparing its text would mark right answers wrong."""
    if dataset.study.reply_settings.match not in (None, "text", "number"):
        return
    for item in (*drawn.items.values(), *drawn.reserved.values()):
        if item.accepted and all(map(TEX.search, item.accepted)):
            raise InputError(
                f"The label of item {brief(item.id)} is the formula {brief(item.accepted[0])}, "
                "which a right answer could spell in another way.\nSet generation.match: math."
            )


def refuse_guessed_swap(study: StudyConfig, drawn: Draw) -> None:
    """A yes can say that the first is better, or that the two are alike."""
    swap, names = study.vary and study.vary.swap, [x.lower() for x in drawn.profile.names[:2]]
    if swap and swap.answers is None and _YES_OR_NO.issuperset(names):
        raise InputError(
            f"vary.swap can't tell whether {names[0]} becomes {names[1]} when the columns change "
            f"places.\nIf so, write swap: {{columns: [...], answers: [{', '.join(names)}]}}. If "
            "not, write answers: []."
        )


def refuse_unknown_classes(study: StudyConfig, builders: Sequence[CaseBuilder]) -> None:
    """A model that writes its answer can give only a class that its prompt names."""
    if (
        study.judge
        or study.model.python
        or study.examples.differ_by_item
        or not study.prompt.answers
    ):
        return
    remedy = "List the classes in prompt.instruction."
    if study.prompt.logged:
        remedy = "Remove prompt.choices, and set generation.match: contains."
    elif study.prompt.messages:
        remedy = "List the classes in prompt.messages."
    most = max(builder.condition.shots for builder in builders)
    # The orders of one set show the same words.
    by_group = {x.condition.group or x.condition.name: x for x in builders}
    for builder in (x for x in by_group.values() if x.condition.shots == most):
        items = builder.draw.items
        case = builder.case(next(iter(items.values())))
        texts = [*map(text_of, case.request.messages or []), json.dumps(case.request.fields)]
        prompt = _words(" ".join(texts if case.request.messages else case.request.contexts))
        golds = {item.gold for item in items.values()}
        due = [name for n, name in enumerate(case.item.choices) if golds & {n, None}]
        unknown = [name for name in due if _words(name) not in prompt and not _is_guessable(name)]
        if unknown:
            raise InputError(
                f"The model writes its answer, but the prompt of {builder.condition.name} never "
                f"names {len(unknown):,} of the {len(due):,} classes, such as {brief(unknown[0])}."
                f"\n{remedy}"
            )


def _words(text: str) -> str:
    """With a space at each end, so that `in` finds only whole words."""
    return " ".join(["", *re.findall(r"[a-z0-9]+|[^\W_]", text.casefold()), ""])


def _is_guessable(name: str) -> bool:
    """A question can ask for a yes, a no or a number without naming each one."""
    return _words(name).strip() in _YES_OR_NO or not isinstance(folded(name), str)

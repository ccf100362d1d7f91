"""Read a study's splits, and give each row the position of its right answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_uppercase

from shotorder.data import labels
from shotorder.data.autorubric import REQUIREMENT
from shotorder.data.dataset import Dataset
from shotorder.data.rows import NO_LABEL, SKIP, Rows
from shotorder.data.templates import OPTIONS, compiled_reply
from shotorder.errors import InputError, brief, suggest
from shotorder.study.schema import Vary

_MAP = "map labels to answers in prompt.choices: {label: answer, ...}"
Way = Callable[[str, tuple[str, ...]], int | None]


def read_rows(dataset: Dataset) -> tuple[Rows, Rows | None]:
    """The items split and the pool, which are one object if they are one file.

    A judge's rows get no golds here, since each criterion has its own.
    """
    if not dataset.task:
        _check_template(dataset)
    _check_moved(dataset)
    items = Rows(dataset.items, dataset)
    pool = None
    if dataset.pool is not None:
        pool = items if dataset.is_one_source else Rows(dataset.pool, dataset)
    splits = [items] if pool is None or pool is items else [items, pool]
    if dataset.judge:
        return items, pool
    for rows in splits:
        _first_reading(rows, as_examples=rows is not items)
    if not (dataset.task or dataset.study.is_free_text):
        _match_labels(splits, dataset)
    return items, pool


def _check_template(dataset: Dataset) -> None:
    for template in dataset.templates:
        if not template.fields:
            raise InputError(f"{template.key} shows no column; add one as {{{{column}}}}")
        if dataset.has_per_item_rubrics and REQUIREMENT not in template.fields:
            raise InputError(
                f"Items have rubrics of their own, so {template.key} must show {{{{requirement}}}}"
            )
    given = [dataset.study.data.label or ""]
    if dataset.judge:
        given = [criterion.label or criterion.name for criterion in dataset.judge.criteria]
    # The label's column may be one of the options, as long as no template shows it alone.
    typed = [name for template in dataset.templates for name in template.fields]
    shown = {"template": typed, "messages": dataset.message_fields}
    for key, name in ((key, name) for key, names in shown.items() for name in names):
        if name.casefold() in map(str.casefold, given):
            raise InputError(
                f"prompt.{key} shows the label {brief(name)}, which gives each item's "
                "answer away.\nEnd it before the answer; examples get theirs added."
            )
    if source := dataset.study.prompt.reply:
        reply = compiled_reply(source)
        if not (reply.fields or reply.shows_answer):
            raise InputError("prompt.reply is the same for every example; put {{answer}} in it")


def _check_moved(dataset: Dataset) -> None:
    """If the prompt didn't show what a factor moves, only the answers would move."""
    study, vary = dataset.study, dataset.study.vary or Vary()
    lists_options = study.prompt.options or (study.task and vary.option_order)
    for template in dataset.templates:
        if lists_options and OPTIONS not in template.fields:
            raise InputError(f"{template.key} must list the options; put {{{{options}}}} in it")
    listed = study.prompt.answers if study.prompt.options else None
    if listed and all(name in dataset.items.rows[0] for name in listed):
        cells = ", ".join(f"row[{name!r}]" for name in listed)
        raise InputError(
            "A list gives the options' own texts, but these are names of columns. For their "
            f'cells, write\nfrom: "{{{{[{cells}]}}}}"'
        )
    if not vary.swap:
        return
    shown = [[*template.fields, *dataset.message_fields] for template in dataset.templates]
    for fields in shown or [list(dataset.items.rows[0])]:
        fields += dataset.choices.fields if dataset.choices else []
        for column in vary.swap.columns:
            if column not in fields:
                hint = suggest(column, fields)
                raise InputError(f"vary.swap: the prompt shows no column {brief(column)}. {hint}")


def _first_reading(rows: Rows, *, as_examples: bool) -> None:
    """Set each gold as far as its own row tells, and deal with the rows that can't be read.

    A label that is yet to be matched with the choices gets 0.
    """
    dataset, problems = rows.dataset, {}
    rows.golds = [None] * len(rows)
    for index, row in enumerate(rows.table.rows):
        try:
            if dataset.task:
                rows.golds[index] = dataset.task.read(row, as_example=as_examples).gold
            elif rows.choices_in(row) and labels.label_text(dataset.label.read(row)):
                rows.golds[index] = 0
            elif dataset.study.data.skip_unusable and dataset.study.data.label:
                problems[index] = NO_LABEL
        except InputError as error:
            problems[index] = str(error)
    rows.leave_out(problems)


@dataclass(frozen=True)
class _Matching:
    """Every split's labels, read in one way."""

    way: Way
    golds: dict[Rows, list[int | None]]
    # By split and index, the labels that pick no choice.
    unknown: dict[tuple[Rows, int], str]


def _matching(splits: list[Rows], way: Way) -> _Matching:
    matching = _Matching(way, {rows: [] for rows in splits}, {})
    for rows in splits:
        for index in range(len(rows)):
            with rows.at(index) as row:
                label = labels.label_text(rows.dataset.label.read(row))
                gold = None if label is None else way(label, rows.choices_in(row))
            matching.golds[rows].append(gold)
            if label is not None and gold is None:
                matching.unknown[rows, index] = label
    return matching


def _by_mark(marks: Sequence[str], label: str, choices: tuple[str, ...]) -> int | None:
    in_use = tuple(mark.strip("().") for mark in marks[: len(choices)])
    return labels.match(label.strip().strip("()."), in_use)


def _from_one(label: str, choices: tuple[str, ...]) -> int | None:
    number = labels.position(label, ("", *choices))
    return number - 1 if number else None


def _ways(dataset: Dataset) -> list[tuple[str, Way]]:
    """Each way in which a label can name a choice, with the `data.label_kind` that selects it."""
    given, answers = dataset.study.prompt.choices, dataset.study.prompt.answers or []
    if isinstance(given, dict):
        names, positions = tuple(given), [answers.index(answer) for answer in given.values()]
        return [
            ("text", lambda x, _: None if (n := labels.match(x, names)) is None else positions[n])
        ]
    marks = dataset.study.prompt.marks
    return [
        ("text", labels.match),
        *(("mark", partial(_by_mark, letters)) for letters in (marks, ascii_uppercase) if marks),
        ("from-0", labels.position),
        ("from-1", _from_one),
    ]


def _match_labels(splits: list[Rows], dataset: Dataset) -> None:
    """Labels are read one way for the whole study, never row by row."""
    tried, ways, wanted = [], _ways(dataset), dataset.study.data.label_kind
    # Counting from 1 is never assumed.
    for _, way in (x for x in ways if (x[0] == wanted if wanted else x[0] != "from-1")):
        tried.append(_matching(splits, way))
        if not tried[-1].unknown:
            break
    if not tried:
        raise InputError(f"data.label_kind: {wanted} doesn't fit prompt.choices; remove it")
    best = min(tried, key=lambda matching: len(matching.unknown))
    if best.unknown:
        if not wanted:
            _refuse_counting_from_one(best)
        if not dataset.study.data.skip_unusable:
            raise _unknown_label(best, dataset)
        if dataset.study.prompt.answers:
            _refuse_two_readings(best, tried)
    if not wanted:
        _refuse_rival_reading(best, ways, dataset)
    _refuse_merged_codes(splits, dataset)
    for rows in splits:
        rows.golds = best.golds[rows]
        unknown = {index: label for (split, index), label in best.unknown.items() if split is rows}
        rows.leave_out({index: f"unknown label {brief(label)}" for index, label in unknown.items()})


def _unknown_label(matching: _Matching, dataset: Dataset) -> InputError:
    (rows, index), label = next(iter(matching.unknown.items()))
    given = dataset.study.prompt.choices
    valid = list(given if isinstance(given, dict) else rows.choices(index))
    hint = suggest(label, valid)
    if matching.way is labels.position:
        hint = f"Positions run from 0 to {len(valid) - 1}."
    return InputError(
        f"{rows.table.where(index)}: unknown label {brief(label)} ({len(matching.unknown):,} such "
        f"rows). {hint}\nCorrect the row, {_MAP}, or {SKIP}."
    )


def _refuse_counting_from_one(matching: _Matching) -> None:
    """Skipping the rows of the last choice would leave every other label off by one."""
    if matching.way is not labels.position or any(0 in golds for golds in matching.golds.values()):
        return
    for (rows, index), label in matching.unknown.items():
        count = len(rows.choices(index))
        if labels.folded(label) == count:
            raise InputError(
                f"{rows.table.where(index)}: unknown label {brief(label)}. Positions run from 0 to "
                f"{count - 1}, and these labels seem to count from 1.\n"
                f"Set data.label_kind: from-1, or {_MAP}."
            )


def _refuse_rival_reading(best: _Matching, ways: list[tuple[str, Way]], dataset: Dataset) -> None:
    """Refuse labels that another way reads just as well, but as other answers."""
    kind = next(kind for kind, way in ways if way is best.way)
    # A label that spells a mark, or an answer that the study itself lists, means just that.
    if kind == "mark" or (kind == "text" and dataset.study.prompt.answers):
        return
    for rival, way in ways:
        if way is not best.way and (difference := _first_difference(best, way)):
            rows, index, gold = difference
            choices, label = rows.choices(index), dataset.label.read(rows.table.rows[index])
            first, second = (brief(choices[n or 0], 30) for n in (best.golds[rows][index], gold))
            raise InputError(
                f"{rows.table.where(index)}: the label {brief(label)} could mean {first} or "
                f"{second}, and both readings fit every row.\nSet data.label_kind to {kind} for "
                f"the first, or to {rival} for the second."
            )


def _first_difference(best: _Matching, way: Way) -> tuple[Rows, int, int] | None:
    """Find a row that `way` reads differently. Return None if it can't read every row."""
    difference = None
    for rows, golds in best.golds.items():
        for index, (row, gold) in enumerate(zip(rows.table.rows, golds, strict=True)):
            if gold is None:
                continue
            other = way(str(rows.dataset.label.read(row)), rows.choices_in(row))
            if other is None:
                return None
            if other != gold and not difference:
                difference = rows, index, other
    return difference


def _refuse_merged_codes(splits: list[Rows], dataset: Dataset) -> None:
    """Labels match as numbers, but 1.1 and 1.10 can be the codes of two classes."""
    given = dataset.study.prompt.choices
    if not isinstance(given, dict | list):
        return
    typed = {str(dataset.label.read(row)) for rows in splits for row in rows.table.rows}
    codes = set(map(labels.code_of, typed))
    for code in sorted(codes - set(map(labels.code_of, given))):
        alike = sorted(other for other in codes if labels.folded(other) == labels.folded(code))
        if len(alike) > 1:
            raise InputError(
                f"The labels {brief(alike)} are equal as numbers, and could be one class or "
                f"several.\nSpell each class in one way, or {_MAP}, with a line for each spelling."
            )


def _refuse_two_readings(best: _Matching, tried: list[_Matching]) -> None:
    """With rows left out, numbers can fit the choices both as answers and as positions."""
    for other in tried:
        if best.unknown.keys() <= other.unknown.keys():
            continue
        for rows, golds in best.golds.items():
            for index, pair in enumerate(zip(golds, other.golds[rows], strict=True)):
                if None not in pair and pair[0] != pair[1]:
                    raise InputError(
                        f"{rows.table.where(index)}: the label could be an answer or a position, "
                        f"and each reading leaves out other rows.\nTo settle it, {_MAP}."
                    )

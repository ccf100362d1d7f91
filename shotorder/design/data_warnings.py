"""What a user should know about the data. Cells stay as typed, so these only count."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from shotorder.data.class_names import check_class_names
from shotorder.data.labels import code_of, folded, spells_no_value
from shotorder.data.lists import is_list_of_texts
from shotorder.data.resources import Resources
from shotorder.data.rows import Item, Rows, normalised
from shotorder.data.task_groups import TaskGroup
from shotorder.errors import brief
from shotorder.study.values import as_list

_MOST_REASONS = 3
_STRUCTURE = re.compile(
    r"""\s*(\[.*,.*\]|\[.*\d\s+-?\d.*\]|[({]\s*['"].*[)}]|array\(.*\))\s*""", re.DOTALL
)


def data_warnings(resources: Resources, splits: list[Rows], items: list[Item]) -> list[str]:
    """A sentence or two for each kind of doubt. `items` are those that will be scored."""
    found = [warning for rows in splits for warning in rows.table.warnings]
    for rows in splits:
        found += _skipped(rows)
    if not resources.task:
        found += _shown_cells(resources, splits)
    if resources.group:
        found += _group_average(resources.group)
    if resources.study.is_free_text and not resources.task:
        found += _written_labels(resources, splits)
    if not (resources.task or resources.judge):
        found += check_class_names(splits)
        found += _merged_codes(resources, splits)
    return [*found, *_repeats(resources, items)]


def _group_average(group: TaskGroup) -> Iterator[str]:
    metrics = as_list(group.config.get("aggregate_metric_list") or [])
    if not all(each.get("weight_by_size", True) for each in metrics):
        yield (
            f"lm-eval gives each task of {group.name} the same weight. Here each item has the "
            "same weight, so the two accuracies can differ."
        )


def _skipped(rows: Rows) -> Iterator[str]:
    if not rows.skipped:
        return
    places: dict[str, list[str]] = {}
    for place, problem in rows.skipped:
        places.setdefault(problem, []).append(place)
    ranked = sorted(places.items(), key=lambda each: -len(each[1]))
    reasons = [f"{len(own):,} like {own[0]}: {why.rstrip('.')}" for why, own in ranked]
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
    found = []
    for column in columns:
        count, places = 0, []
        for rows in splits:
            table = rows.table
            own = [n for n, row in enumerate(table.rows) if column in row and test(row[column])]
            if len(own) > share * len(rows):
                count += len(own)
                places.append(table.where(own[0]))
        if count:
            total = sum(map(len, splits))
            found.append(f"{count:,} of {total:,} in {brief(column)} (first: {places[0]})")
    return "; ".join(found)


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_padded(cell: Any) -> bool:
    return isinstance(cell, str) and cell.startswith(" ") and not cell.isspace()


def _shown_cells(resources: Resources, splits: list[Rows]) -> Iterator[str]:
    template = resources.template
    shown = [*template.fields, *(resources.label.fields if resources.study.is_free_text else [])]
    if counts := _counts(splits, shown, _is_padded, share=0.5):
        yield (
            f"Cells begin with a space, which stays in the prompt: {counts}. If it only follows "
            "the separator, remove it from the file."
        )
    required = [name for name in template.fields if name not in template.tested]
    required += [*resources.message_fields, *resources.reply_fields]
    if counts := _counts(splits, required, _is_empty):
        yield f"Cells are empty, so the prompt shows nothing in their place: {counts}."
    if counts := _counts(splits, template.fields, lambda cell: cell != cell):
        yield f"Cells are NaN, which the prompt shows as that word: {counts}."
    if counts := _counts(splits, dict.fromkeys([*shown, *required]), spells_no_value):
        yield (
            f"Cells such as NA or null are taken as that text, not as missing: {counts}. If they "
            "are missing, remove those rows."
        )
    if counts := _counts(splits, template.fields, lambda cell: isinstance(cell, bytes)):
        yield f"Cells are bytes, which the prompt shows as b'...': {counts}. Save them as text."
    unparsed = [name for name in template.fields if name not in template.listed]
    if counts := _counts(splits, unparsed, is_list_of_texts, share=0.5):
        yield (
            f"Cells spell a list, which the template takes as one text: {counts}. For its "
            "entries, write `column | listed`."
        )


def _merged_codes(resources: Resources, splits: list[Rows]) -> Iterator[str]:
    """Labels match as numbers, but 1.1 and 1.10 can be the codes of two classes."""
    given = resources.study.prompt.choices
    if not isinstance(given, dict | list):
        return
    labels = {str(resources.label.read(row)) for rows in splits for row in rows.table.rows}
    codes, named = {code_of(each) for each in labels}, {code_of(each) for each in given}
    values = Counter(map(folded, codes))
    for code in sorted(codes - named):
        if values[folded(code)] > 1:
            alike = sorted(each for each in codes if folded(each) == folded(code))
            yield (
                f"The labels {brief(alike)} are read as one number. If they are separate classes, "
                "give each its own answer in prompt.choices."
            )
            return


def _written_labels(resources: Resources, splits: list[Rows]) -> Iterator[str]:
    """Text that spells a list could be several answers or one, so say how it was taken."""
    column = [str(resources.study.data.label)]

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


def _repeats(resources: Resources, items: list[Item]) -> Iterator[str]:
    has_choices = not resources.study.is_free_text
    asked = [(normalised(x.question), x.choices if has_choices else ()) for x in items]
    counts = Counter(asked)
    if repeats := len(items) - len(counts):
        text, _ = counts.most_common(1)[0]
        ids = [x.id for x, own in zip(items, asked, strict=True) if own == text]
        yield (
            f"{repeats:,} of the {len(items):,} items repeat another one's text, as "
            f"{brief(ids[1])} does {brief(ids[0])}'s. Each counts as an item, so intervals are "
            "too narrow; remove the repeats."
        )
    twice = [x.id for x in items if has_choices and len(set(x.choices)) < len(x.choices)]
    if twice:
        yield (
            f"{len(twice):,} of the {len(items):,} items list a choice twice, such as "
            f"{brief(twice[0])}. The two always tie, and the first wins."
        )

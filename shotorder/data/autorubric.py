"""Read an AutoRubric data set: one JSON object with `items`, and a `rubric` for all or for each."""

from collections.abc import Iterator, Mapping
from typing import Any

from shotorder import limits
from shotorder.data import labels
from shotorder.data.tables import DataTable, Row
from shotorder.errors import InputError
from shotorder.study import wording
from shotorder.study.judge import Judge
from shotorder.study.load import parse_section
from shotorder.study.values import RowId, row_id

_OPENING = (
    "{% if prompt %}Task: {{prompt}}\n{% endif %}"
    "{% if reference_submission %}Reference: {{reference_submission}}\n{% endif %}"
    "Submission: {{submission}}\n"
)
TEMPLATE = _OPENING + "Grade:"
PER_ITEM_TEMPLATE = (
    _OPENING + "{% if guidelines %}Guidelines: {{guidelines}}\n{% endif %}"
    "Requirement: {{requirement}}\nGrade:"
)
# Columns of a row that is one requirement of a submission's own rubric.
ID, REQUIREMENT, WEIGHT = "(id)", "requirement", "weight"
_INHERITED = ("prompt", "reference_submission")
_DEFAULT_WEIGHT = 10
# The label of the option that AutoRubric adds to a criterion that has no `na` option.
_ADDED_OPTION = "Cannot assess / not applicable"


def submission_of(row: RowId) -> RowId:
    """The submission's id, from that of a row with one of its requirements."""
    return row_id(str(row).rpartition(":")[0])


def _data_set(name: str, document: Any) -> dict[str, Any]:
    if not (isinstance(document, dict) and isinstance(document.get("items"), list)):
        raise InputError(f"{name} is no AutoRubric data set: it needs `rubric` and `items`")
    return document


def _items(name: str, document: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with its number, and with what it takes from the data set."""
    for number, item in enumerate(_data_set(name, document)["items"], 1):
        if not isinstance(item, dict) or item.get("submission") is None:
            raise InputError(f"{name}, item {number} has no `submission`")
        yield number, item | {key: item.get(key) or document.get(key) for key in _INHERITED}


def has_per_item_rubrics(files: Mapping[str, Any]) -> bool:
    """`files` has each file's JSON by its name, here and below."""
    return any(
        item.get("rubric") not in (None, document.get("rubric"))
        for name, document in files.items()
        for _, item in _items(name, document)
    )


def _entries(rubric: Any, depth: int = 0) -> Iterator[Any]:
    """A rubric is a list of criteria, bare or under one of three keys, or in sections."""
    inner = [
        x for x in ("rubric", "sections", "criteria") if isinstance(rubric, dict) and x in rubric
    ]
    if depth > limits.NESTING or not (inner or isinstance(rubric, list)):
        yield rubric
    else:
        for entry in [rubric[inner[0]]] if inner else rubric:
            yield from _entries(entry, depth + 1)


def _rubric(location: str, rubric: Any, reasons: bool) -> Judge:
    criteria = []
    for number, entry in enumerate(_entries(rubric)):
        if not isinstance(entry, dict):
            raise InputError(f"{location} needs a `rubric`, a list of criteria")
        criterion = {key: entry[key] for key in ("requirement", "options") if entry.get(key)}
        criterion["name"] = entry.get("name") or f"criterion-{number + 1}"
        criterion["label"] = f"ground_truth.{number}"
        criterion["reason"] = f"ground_truth_reasons.{number}" if reasons else None
        criterion["weight"] = _DEFAULT_WEIGHT if entry.get(WEIGHT) is None else entry[WEIGHT]
        if entry.get("options") and entry.get("scale_type") == "nominal":
            criterion["ordered"] = False
        criteria.append(criterion)
    if not criteria:
        raise InputError(f"{location} has a rubric with no criteria")
    guidelines = rubric.get("guidelines") if isinstance(rubric, dict) else None
    section = {"criteria": criteria, "guidelines": guidelines}
    return parse_section(Judge, section, f"{location}, rubric")


def read_rubric(files: Mapping[str, Any], reasons: bool) -> Judge:
    first, *others = (
        _rubric(name, _data_set(name, document).get("rubric"), reasons)
        for name, document in files.items()
    )
    if any(other != first for other in others):
        raise InputError(f"{' and '.join(files)} have different rubrics; a study needs one")
    return first


def _item_rubric(name: str, document: Any, number: int, reasons: bool = False) -> Judge:
    rubric = document["items"][number - 1].get("rubric")
    rubric = document.get("rubric") if rubric is None else rubric
    return _rubric(f"{name}, item {number}", rubric, reasons)


def read_per_item_rubrics(files: Mapping[str, Any], reasons: bool) -> Judge:
    """The one criterion that stands for every requirement, which each row then shows."""
    criteria = [
        (f"{name}, item {number}", criterion)
        for name, document in files.items()
        for number, _ in _items(name, document)
        for criterion in _item_rubric(name, document, number, reasons).criteria
    ]
    first = criteria[0][1]
    for location, entry in criteria:
        if not entry.requirement:
            raise InputError(f"{location}: a criterion has no `requirement`")
        if (entry.options, entry.ordered) != (first.options, first.ordered):
            raise InputError(
                f"{location}: a criterion's options differ from the first one's. Where items have "
                "their own rubrics, all criteria need the same options, or none"
            )
    common = {"name": "rubric", "requirement": wording.PER_ITEM_REQUIREMENT, "weight": None}
    return Judge(criteria=[first.model_copy(update=common)])


def _graded(location: str, item: dict[str, Any], rubric: Judge) -> list[tuple[Any, Any]]:
    """Read people's grade and their reason for each criterion."""
    size, lists = len(rubric.criteria), []
    for key in ("ground_truth", "ground_truth_reasons"):
        lists.append(item.get(key) or [None] * size)
        if not isinstance(lists[-1], list) or len(lists[-1]) != size:
            raise InputError(f"{location}: `{key}` must list {size} entries")
    grades = []
    for criterion, grade, reason in zip(rubric.criteria, *lists, strict=True):
        option_labels = tuple(option.label for option in criterion.options or [])
        is_added = grade == _ADDED_OPTION and labels.match(grade, option_labels) is None
        grades.append((wording.NOT_APPLICABLE if is_added else grade, reason))
    return grades


def _cells(graded: list[tuple[Any, Any]]) -> Row:
    row: Row = {}
    for n, (grade, reason) in enumerate(graded):
        row |= {f"ground_truth.{n}": grade, f"ground_truth_reasons.{n}": reason}
    return row


def read_items(files: Mapping[str, Any], rubric: Judge) -> DataTable:
    table = DataTable()
    for name, document in files.items():
        table.begin(f"{name}, item")
        for number, item in _items(name, document):
            table.add(number, item | _cells(_graded(f"{name}, item {number}", item, rubric)))
    return _not_empty(table, files)


def read_requirements(files: Mapping[str, Any], id_key: str | None) -> DataTable:
    """A row for each requirement of each item. Its id is the item's, a colon and its number."""
    table, position = DataTable(), 0
    for name, document in files.items():
        table.begin(f"{name}, item")
        for number, item in _items(name, document):
            location, rubric = f"{name}, item {number}", _item_rubric(name, document, number)
            own_id = item.get(id_key) if id_key else position
            if labels.label_text(own_id) is None:
                raise InputError(f"{location}: no id under {id_key!r}")
            graded = zip(rubric.criteria, _graded(location, item, rubric), strict=True)
            for n, (criterion, grade) in enumerate(graded, 1):
                shared = {ID: f"{row_id(own_id)}:{n}", "guidelines": rubric.guidelines}
                shared |= {REQUIREMENT: criterion.requirement}
                table.add(number, item | shared | {WEIGHT: criterion.weight} | _cells([grade]))
            position += 1
    return _not_empty(table, files)


def _not_empty(table: DataTable, files: Mapping[str, Any]) -> DataTable:
    if not table.rows:
        raise InputError(f"{', '.join(files)} has no items")
    return table

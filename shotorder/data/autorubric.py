"""Read an AutoRubric data set: one JSON object with a `rubric` and its `items`."""

from collections.abc import Iterator, Mapping
from typing import Any

from shotorder import limits
from shotorder.data.tables import Table
from shotorder.errors import InputError
from shotorder.study.load import parse_section
from shotorder.study.schema import Judge

TEMPLATE = (
    "{% if prompt %}Task: {{prompt}}\n{% endif %}"
    "{% if reference_submission %}Reference: {{reference_submission}}\n{% endif %}"
    "Submission: {{submission}}\nGrade:"
)
_INHERITED = ("prompt", "reference_submission")


def _data_set(name: str, document: Any) -> dict[str, Any]:
    if not (isinstance(document, dict) and isinstance(document.get("items"), list)):
        raise InputError(f"{name} is no AutoRubric data set: it needs `rubric` and `items`")
    return document


def _entries(rubric: Any, depth: int = 0) -> Iterator[Any]:
    """A rubric is a list of criteria, bare or under one of three keys, or in sections."""
    inner = [
        x for x in ("rubric", "sections", "criteria") if isinstance(rubric, dict) and x in rubric
    ]
    if depth > limits.NESTING or not (inner or isinstance(rubric, list)):
        yield rubric
    else:
        for each in [rubric[inner[0]]] if inner else rubric:
            yield from _entries(each, depth + 1)


def _is_nominal(entry: dict[str, Any]) -> bool:
    return bool(entry.get("options")) and entry.get("scale_type") == "nominal"


def _rubric(name: str, document: dict[str, Any], reasons: bool, format: int) -> Judge:
    rubric, criteria = document.get("rubric"), []
    for number, entry in enumerate(_entries(rubric)):
        if not isinstance(entry, dict):
            raise InputError(f"{name} needs one `rubric`, a list of criteria, for all its items")
        criteria.append(
            {key: entry[key] for key in ("requirement", "options") if entry.get(key)}
            | {"name": entry.get("name") or f"criterion-{number + 1}"}
            | ({"ordered": False} if format != 1 and _is_nominal(entry) else {})
            | {"label": f"ground_truth.{number}"}
            | {"reason": f"ground_truth_reasons.{number}" if reasons else None}
        )
    guidelines = rubric.get("guidelines") if isinstance(rubric, dict) else None
    return parse_section(Judge, {"criteria": criteria, "guidelines": guidelines}, f"{name}, rubric")


def read_rubric(files: Mapping[str, Any], reasons: bool, format: int) -> Judge:
    """`files` has each file's JSON by its name."""
    first, *others = (
        _rubric(name, _data_set(name, x), reasons, format) for name, x in files.items()
    )
    if any(each != first for each in others):
        raise InputError(f"{' and '.join(files)} have different rubrics; a study needs one")
    return first


def read_items(files: Mapping[str, Any], criteria: int) -> Table:
    """`files` has each file's JSON by its name."""
    table = Table()
    for name, content in files.items():
        document = _data_set(name, content)
        table.begin(f"{name}, item")
        for number, item in enumerate(document["items"], 1):
            if not isinstance(item, dict) or item.get("submission") is None:
                raise InputError(f"{name}, item {number} has no `submission`")
            if item.get("rubric") not in (None, document["rubric"]):
                raise InputError(f"{name}, item {number} has its own rubric; a study needs one")
            row = item | {key: item.get(key) or document.get(key) for key in _INHERITED}
            for key in ("ground_truth", "ground_truth_reasons"):
                values = item.get(key) or [None] * criteria
                if not isinstance(values, list) or len(values) != criteria:
                    raise InputError(f"{name}, item {number}: `{key}` must list {criteria} entries")
                row |= {f"{key}.{n}": value for n, value in enumerate(values)}
            table.add(number, row)
    if not table.rows:
        raise InputError(f"{', '.join(files)} has no items")
    return table

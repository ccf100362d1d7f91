"""Upgrade what earlier releases stored to today's format, in memory.

No other module knows what an earlier format looked like, and nothing writes one. Hashes are always
checked on the stored bytes, before the upgrade.
"""

from collections.abc import Callable
from itertools import permutations
from typing import Any

from shotorder.errors import InputError, StoredFileError

FORMAT = 3
Document = dict[str, Any]


def upgraded(kind: str, document: Document, location: str) -> Document:
    """`kind` names the class that will read the document."""
    stored = document.get("format")
    if type(stored) is not int:
        raise StoredFileError(f"{location} has no `format`, so shotorder didn't write it")
    if not 1 <= stored <= FORMAT:
        raise InputError(
            f"{location} has format {stored}, and this shotorder reads 1 to {FORMAT}; "
            "upgrade shotorder"
        )
    for older in range(stored, FORMAT):
        try:
            if step := _STEPS.get((older, kind)):
                step(document)
        except (LookupError, TypeError, AttributeError):
            raise StoredFileError(f"{location} isn't what format {stored} holds") from None
    return document | {"format": FORMAT}


def is_old(document: Document) -> bool:
    return document.get("format") in range(1, FORMAT)


def upgraded_record(line: bytes) -> bytes:
    """A short cut for a line of records, whose keys are the same in every format so far."""
    for older in range(1, FORMAT):
        if line.startswith(start := b'{"format": %d,' % older):
            return b'{"format": %d,' % FORMAT + line.removeprefix(start)
    return line


def _plan_from_1(plan: Document) -> None:
    study = plan["study"]
    is_written = "generation" in study
    _add(plan, record_kind="written" if is_written else "scored")
    _add(plan, factors=["set", "shots", "order", "placement"])
    for condition in plan["conditions"]:
        configuration = condition["name"].rpartition("/")[2]
        if "criterion" in condition:
            _add(condition, configuration=configuration)
        if "set" in condition:
            before, _, after = configuration.rpartition(f"_{condition['order']}")
            _add(condition, group=before + after)
    if study["prompt"]["chat"] and not study["model"].get("hosted"):
        _add(study["prompt"], adapt_to_template=False)
    if is_written and "choices" in study["prompt"]:
        _add(plan, choices_read_as_text=True)
    if plan.get("confirmation", {}).get("chosen_by") == "accuracy":
        _add(plan["confirmation"], among_few_shot=True)


def _plan_from_2(plan: Document) -> None:
    _study_from_2(plan["study"], plan.get("choices"))


def _study_from_2(study: Document, choices: list[str] | None) -> None:
    """Write out the defaults that have changed since, so that the study gives the same plan."""
    prompt, vary, generation = study["prompt"], study.get("vary", {}), study.get("generation")
    _add(study["data"], group_repeats=False)
    if generation and (study["model"].get("hosted") or generation["temperature"]):
        _add(generation, noise_control=False)
    is_distinct = choices and not any(b.startswith(a) for a, b in permutations(choices, 2))
    has_own_ending = "task" in study or "judge" in study
    if not (generation or has_own_ending or (is_distinct and "choices" not in vary)):
        _add(prompt, answer_end="")
    if "per_item" in study["examples"]:
        study["orders"] = list(map(_shared, study["orders"]))
    if "option_order" in vary and "judge" not in study:
        vary["option_order"] = _shared(vary["option_order"])
        _add(vary, move_all_options=True)


def _shared(design: Any) -> Any:
    return {"shared": design} if isinstance(design, int) else design


def _export_from_2(export: Document) -> None:
    if study := export["recipe"].get("study"):
        _study_from_2(study, export["answers"])
    del export["recipe"]["rules"]
    style, lists = export["recipe"]["style"], []
    if order := style.pop("option_order", None):
        order["seed"] = f"{order['seed']}:options"
        if order["design"] == "reverse":
            order["number"] = 0
        lists.append({"spec": {"name": "option_order"}, "order": order})
    if swap := style.pop("swap", None):
        spec = {"name": "swap", "columns": swap["columns"], "mirror": swap["answers"]}
        lists.append({"spec": spec, "order": {"design": "reverse", "number": 0, "seed": 0}})
    _add(style, lists=lists)


def _add(section: Document, **keys: Any) -> None:
    if section.keys() & keys:
        raise KeyError(keys)
    section.update(keys)


# By the format that a step starts from, and the kind of document. Each changes it in place.
_STEPS: dict[tuple[int, str], Callable[[Document], None]] = {
    (1, "Plan"): _plan_from_1,
    (2, "Plan"): _plan_from_2,
    (2, "Exported"): _export_from_2,
}

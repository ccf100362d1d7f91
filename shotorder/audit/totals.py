"""Count the summary again, from the records."""

from shotorder.audit.derivation import Derivation
from shotorder.audit.log import AuditLog
from shotorder.audit.records import Tally
from shotorder.store.documents import Summary
from shotorder.store.folder import SUMMARY
from shotorder.study.values import RowId


def check_summary(
    summary: Summary, derived: Derivation, items: list[RowId], tally: Tally, log: AuditLog
) -> None:
    """Compare each condition's and contrast's counts in `summary` with `tally` over `items`."""
    study, right = derived.resources.study, tally.right
    widest = 0
    if not study.generation:
        widest = max(len(derived.choices(derived.conditions[0], item)) for item in items)
    stored_summary = summary.stored()
    conditions, contrasts = stored_summary["conditions"], stored_summary["contrasts"]
    log.compare(SUMMARY, "format", summary.format, derived.resources.format)
    log.compare(SUMMARY, "the list of conditions", sorted(conditions), sorted(tally.predictions))
    for condition in derived.conditions:
        name, values = condition.name, derived.values(condition)
        choices, marks = list(tally.predictions[name].values()), list(right[name].values())
        width = len(values) if values else widest
        counted = {
            "n": len(choices) - choices.count(None),
            "correct": sum(marks),
            "accuracy": sum(marks) / len(marks) if marks else None,
            "predicted": [choices.count(choice) for choice in range(width)],
        }
        if study.judge or study.generation:
            counted |= {"labelled": len(marks), "failed": choices.count(None)}
        log.compare(f"{SUMMARY}, condition {name}", "", conditions.get(name), counted)
    log.compare(SUMMARY, "the number of contrasts", len(contrasts), len(derived.contrasts))
    for stored, (a, b) in zip(contrasts, derived.contrasts, strict=False):
        before, after = tally.predictions[a], tally.predictions[b]
        answers = {item: {before.get(item), after.get(item)} - {None} for item in items}
        flipped = [item for item in items if len(answers[item]) == 2]
        changes = [right[b][item] - right[a][item] for item in right[a].keys() & right[b].keys()]
        numbers = sorted(item for item in flipped if isinstance(item, int))
        expected = {
            "a": a,
            "b": b,
            "gains": changes.count(1),
            "losses": changes.count(-1),
            "flips": len(flipped),
            "flipped": [*numbers, *sorted(item for item in flipped if isinstance(item, str))],
            "delta": sum(changes) / len(changes) if changes else None,
        }
        log.compare(f"{SUMMARY}, contrast {a} to {b}", "", stored, expected)

"""Count the summary again, from the records."""

from shotorder.audit.log import AuditLog
from shotorder.audit.prompts import Prompts
from shotorder.audit.records import Tally
from shotorder.store.documents import Summary
from shotorder.store.folder import SUMMARY
from shotorder.study.values import RowId


def check_summary(
    summary: Summary, prompts: Prompts, due: dict[str, list[RowId]], tally: Tally, log: AuditLog
) -> None:
    """Compare each condition's and contrast's counts in `summary` with `tally`."""
    plan, study, right = prompts.plan, prompts.plan.study, tally.right
    due = {name: items for name, items in due.items() if items}
    # Conditions usually share one list of items.
    lists, first = {id(items): items for items in due.values()}, plan.conditions[0]
    widest = {
        key: 0 if study.generation else max(len(prompts.item(first, x).choices) for x in items)
        for key, items in lists.items()
    }
    stored_summary = summary.stored()
    conditions, contrasts = stored_summary["conditions"], stored_summary["contrasts"]
    log.compare(SUMMARY, "the list of conditions", sorted(conditions), sorted(due))
    for name, items in due.items():
        grades = plan.grades(prompts.conditions[name])
        choices, marks = list(tally.predictions[name].values()), list(right[name].values())
        width = len(grades.values) if grades else widest[id(items)]
        counted = {
            "n": len(choices) - choices.count(None),
            "correct": sum(marks),
            "accuracy": sum(marks) / len(marks) if marks else None,
            "predicted": [choices.count(choice) for choice in range(width)],
        }
        if study.judge or study.generation:
            counted |= {"labelled": len(marks), "failed": choices.count(None)}
        log.compare(f"{SUMMARY}, condition {name}", "", conditions.get(name), counted)
    log.compare(SUMMARY, "the number of contrasts", len(contrasts), len(plan.contrasts))
    for stored, (a, b) in zip(contrasts, plan.contrasts, strict=False):
        before, after, items = tally.predictions[a], tally.predictions[b], due[a]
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

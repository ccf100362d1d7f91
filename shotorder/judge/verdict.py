"""The gate's verdict, as a few lines that a reviewer can act on."""

from collections.abc import Iterator, Sequence

from shotorder.judge.assess import subject
from shotorder.judge.schema import Agreement, Assessment, Change, Check, Rule, ZeroShot, worst_of
from shotorder.judge.scores import grade_text

_MOST_MOVED = 3
# Each figure's name, field and format.
FIGURES = [
    ("exact", "exact", ".0%"),
    ("within one", "within_one", ".0%"),
    ("kappa", "kappa", "z.2f"),
    ("Spearman", "spearman", "z.2f"),
    ("mean error", "mean_absolute_error", ".2f"),
]


def lines(parts: Sequence[Assessment], rule: Rule, notes: Sequence[str]) -> list[str]:
    """The first opens with the decision. Of several parts, one that passes gets a line or two."""
    decision = worst_of(each.decision for each in parts)
    if len(parts) == 1:
        first, *rest = _of_part(parts[0], rule)
        return [f"{decision}: {first}", *notes, *rest]
    count = sum(each.decision == decision for each in parts)
    outcome = {"PASS": "pass", "FAIL": "fail", "INCONCLUSIVE": "can't be decided"}[decision]
    found = [f"{decision}: {count} of {len(parts)} parts {outcome}.", *notes]
    for part in parts:
        first, *rest = _of_part(part, rule)
        found.append(f"{subject(part)}: {first}")
        if rule == "classes" or part.decision != "PASS":
            found += [f"{subject(part)}: {each}" for each in rest]
    return found


def _of_part(part: Assessment, rule: Rule) -> Iterator[str]:
    failed = [each for each in part.checks if each.decision == "FAIL"]
    doubted = [each for each in part.checks if each.decision == "INCONCLUSIVE"]
    if rule == "classes":
        yield " ".join(filter(None, [part.reason, part.next_step]))
        if part.decision == "PASS" and failed:
            yield f"Warning: --rule reliability fails it. {failed[0].sentence}"
    elif failed or doubted:
        yield from (each.sentence for each in failed)
        yield from (f"{'Undecided: ' if failed else ''}{finding(each)}" for each in doubted)
    else:
        yield next(each.sentence for each in part.checks if each.name == "reliability")
    intervals = {check.name: check.interval for check in part.checks}
    # A judge that now has zero-shot alone has a `zero_shot` too, but no configuration with a set.
    lead = "With examples: " if part.zero_shot and part.example_set_analysis else ""
    yield from (lead + line for line in _figures(part, intervals.get("error")))
    if part.zero_shot:
        for line in _figures(part.zero_shot, intervals.get("zero-shot error")):
            yield f"Zero-shot{'' if part.zero_shot.change else ', which decides nothing'}: {line}"
    if rule == "reliability" and part.decision == "PASS" and "chance" not in intervals:
        lacking = (
            "People's scores are too few or all alike"
            if part.agreement
            else "There are no people's scores"
        )
        yield f"{lacking}, so this doesn't say that the judge is right."


def finding(check: Check) -> str:
    return " ".join(filter(None, [check.sentence, check.next_step]))


def _figures(part: Assessment | ZeroShot, error: tuple[float, float] | None) -> Iterator[str]:
    """`error` is the interval of the error's growth."""
    if part.change:
        yield _of_change(part.change)
    if part.agreement:
        before = part.change.agreement_before if part.change else None
        yield _of_agreement(part.agreement, before, error)


def _of_change(change: Change) -> str:
    old, new = change.mean_before, change.mean_after
    said = []
    if old is not None and new is not None:
        way = "rose" if new > old else "fell"
        is_same = f"{old:z.2f}" == f"{new:z.2f}"
        course = "stayed at" if is_same else f"{way} from {old:z.2f} to"
        said.append(f"The mean score {course} {new:z.2f}.")
    moved = [
        f"{x.item_id} ({grade_text(x.before, '.3g')} to {grade_text(x.after, '.3g')})"
        for x in change.moved_most
    ]
    said.append(
        f"Items that moved most: {', '.join(moved[:_MOST_MOVED])}." if moved else "No item moved."
    )
    return " ".join(said)


def _of_agreement(
    now: Agreement, before: Agreement | None, error: tuple[float, float] | None
) -> str:
    figures = []
    for name, key, form in FIGURES:
        new, old = getattr(now, key), before and getattr(before, key)
        if new is not None:
            values = [format(each, form) for each in (old, new) if each is not None]
            figures.append(f"{name} {' to '.join(values)}")
    way = ""
    if error:
        way = " rose" if error[1] < 0 else " fell" if error[0] > 0 else " has no clear change"
    return f"Agreement with people{way}, on {now.items:,} items: {', '.join(figures)}."

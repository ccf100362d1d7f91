"""The gate's verdict, as a few lines that a reviewer can act on."""

from collections.abc import Iterator, Sequence

from shotorder.judge.assess import subject
from shotorder.judge.schema import Agreement, Assessment, Change, Check, Rule, worst_of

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
        yield part.reason or ""
        if part.decision == "PASS" and failed:
            yield f"Warning: --rule reliability fails it. {failed[0].sentence}"
    elif failed or doubted:
        yield from (each.sentence for each in failed)
        yield from (f"{'Undecided: ' if failed else ''}{_with_remedy(each)}" for each in doubted)
    else:
        yield next(each.sentence for each in part.checks if each.name == "reliability")
    if part.change:
        yield from _of_change(part.change)
    if part.agreement:
        yield _of_agreement(part.agreement, part)
    elif rule == "reliability" and part.decision == "PASS":
        yield "There are no people's scores, so this doesn't say that the judge is right."


def _with_remedy(check: Check) -> str:
    if check.items_needed:
        return f"{check.sentence} About {check.items_needed:,} items would settle it."
    if check.interval and check.name != "items":
        return f"{check.sentence} More items are unlikely to settle it."
    return check.sentence


def _of_change(change: Change) -> Iterator[str]:
    old, new = change.mean_before, change.mean_after
    said = []
    if old is not None and new is not None:
        way = "rose" if new > old else "fell"
        is_same = f"{old:z.2f}" == f"{new:z.2f}"
        course = "stayed at" if is_same else f"{way} from {old:z.2f} to"
        said.append(f"The mean score {course} {new:z.2f}.")
    moved = [f"{x.item_id} ({x.before:.3g} to {x.after:.3g})" for x in change.moved_most]
    said.append(
        f"Items that moved most: {', '.join(moved[:_MOST_MOVED])}." if moved else "No item moved."
    )
    yield " ".join(said)


def _of_agreement(now: Agreement, part: Assessment) -> str:
    before = part.change.agreement_before if part.change else None
    figures = []
    for name, key, form in FIGURES:
        new, old = getattr(now, key), before and getattr(before, key)
        if new is not None:
            values = [format(each, form) for each in (old, new) if each is not None]
            figures.append(f"{name} {' to '.join(values)}")
    way = ""
    if interval := next((each.interval for each in part.checks if each.name == "error"), None):
        way = " rose" if interval[1] < 0 else " fell" if interval[0] > 0 else " has no clear change"
    return f"Agreement with people{way}, on {now.items:,} items: {', '.join(figures)}."

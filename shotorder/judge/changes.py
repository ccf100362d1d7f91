"""What differs between a judge and its baseline: examples, order, prompt or model."""

from collections.abc import Iterator, Sequence

from shotorder.analysis.likeness import model_key
from shotorder.errors import InputError, brief
from shotorder.judge.scores import Scores
from shotorder.store.formats import Plan

_PROMPT = ("prompt", "judge", "vary", "placements")


def between_runs(after: Plan, before: Plan) -> list[str]:
    """Refuses runs whose scores can't be compared."""
    _refuse_other_grades(after, before)
    ours, theirs = after.study, before.study
    notes, changed = list(_of_items(after, before)), []
    if _pool(after) != _pool(before):
        changed.append("the examples' file")
    if _examples(after, sort=True) != _examples(before, sort=True):
        changed.append("examples")
    elif _examples(after, sort=False) != _examples(before, sort=False):
        changed.append("order")
    if keys := [key for section in _PROMPT for key in _keys(after, before, section)]:
        changed.append(f"prompt ({', '.join(keys)})")
    if model_key(after) != model_key(before):
        changed.append(f"model ({theirs.model.title} to {ours.model.title})")
    changed += [*_keys(after, before, "generation"), *_keys(after, before, "scoring")]
    if ours.gate != theirs.gate:
        notes.append("The study's `gate` changed too. The baseline's limits count.")
    if not changed:
        return ["Nothing changed in the examples, their order, the prompt or the model.", *notes]
    return [f"Changed: {'; '.join(changed)}.", *notes]


def _refuse_other_grades(after: Plan, before: Plan) -> None:
    for name, theirs in (before.criteria or {}).items():
        ours = (after.criteria or {}).get(name, theirs)
        old, new = ([x for x in each.values if x is not None] for each in (theirs, ours))
        is_ordered = False not in (theirs.ordered, ours.ordered)
        if is_ordered and (min(old), max(old)) != (min(new), max(new)):
            raise InputError(
                f"{brief(name)} ran from {min(old):g} to {max(old):g}, and now from {min(new):g} "
                f"to {max(new):g}, so its scores can't be compared. Check the new run alone."
            )


def _of_items(after: Plan, before: Plan) -> Iterator[str]:
    ours, theirs = after.study.data, before.study.data
    if ours.digests(ours.items) == theirs.digests(theirs.items):
        return
    if not (ours.id and ours.id == theirs.id):
        raise InputError(
            "The two runs read their items from different files, in which a row's number needn't "
            "mean the same item.\nUse one file, or name a column of ids in data.id."
        )
    yield (
        f"The items' file changed, so items are matched by {brief(ours.id)}. If an id now stands "
        "for another text, this comparison doesn't hold."
    )


def _pool(plan: Plan) -> list[str | None]:
    return plan.study.data.digests(plan.study.data.pool)


def _examples(plan: Plan, *, sort: bool) -> set[tuple[str, ...]]:
    shown = (list(map(str, each.examples)) for each in plan.conditions if each.examples)
    return {tuple(sorted(each) if sort else each) for each in shown}


def _keys(after: Plan, before: Plan, section: str) -> list[str]:
    ours, theirs = (plan.stored()["study"].get(section) or {} for plan in (after, before))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return [f"{section}.{key}" for key in theirs | ours if ours.get(key) != theirs.get(key)]
    return [] if ours == theirs else [section]


def between_files(after: Sequence[Scores], before: Sequence[Scores]) -> list[str]:
    """As far as the configurations' names and `example_scores` show it."""
    ours, theirs = ([x for part in parts for x in part.configurations] for parts in (after, before))
    new, old = ({tuple(map(str, x.example_scores or ())) for x in own} for own in (ours, theirs))
    changed = []
    if {x.set for x in ours} != {x.set for x in theirs}:
        changed.append("the sets' names")
    if {tuple(sorted(each)) for each in new} != {tuple(sorted(each)) for each in old}:
        changed.append("examples")
    elif new != old or {x.ordering for x in ours} != {x.ordering for x in theirs}:
        changed.append("order")
    if {each.judge for each in after} != {each.judge for each in before}:
        changed.append("the judges")
    unseen = "Score files don't show whether the prompt or the model changed."
    return [f"Changed: {'; '.join(changed)}. {unseen}" if changed else unseen]

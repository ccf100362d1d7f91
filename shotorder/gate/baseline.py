"""Line a judge's scores up with a baseline's, and say how they moved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shotorder.errors import InputError, brief
from shotorder.gate.rules import JudgeAnswers
from shotorder.gate.schema import Change, MovedItem
from shotorder.gate.scores import Scores, tidy
from shotorder.stats.comparison import model_key
from shotorder.stats.inference import mean_of
from shotorder.store.formats import Plan
from shotorder.store.table import Array
from shotorder.study.values import RowId

_MOST_MOVED = 10
_PROMPT = ("prompt", "judge", "vary", "placements")


@dataclass(frozen=True)
class Baseline:
    parts: Sequence[Scores]
    # Sentences on what differs from it.
    changes: list[str] = field(default_factory=list)

    def partner(self, part: Scores, parts: Sequence[Scores]) -> Scores | None:
        """The baseline's part for `part` of `parts`. An only judge may have another name."""
        theirs = [scores for scores in self.parts if scores.criterion == part.criterion]
        ours = [scores for scores in parts if scores.criterion == part.criterion]
        if len(theirs) == len(ours) == 1:
            return theirs[0]
        return next((scores for scores in theirs if scores.judge == part.judge), None)


def _on_items(scores: Scores, items: list[RowId]) -> Scores:
    position = {item: n for n, item in enumerate(scores.items)}
    columns = [position[item] for item in items]
    gold = None if scores.gold is None else scores.gold[columns]
    return replace(scores, table=scores.table.with_items(columns), gold=gold, texts=None)


def common_items(
    after: Sequence[RowId], before: Sequence[RowId], most_lost: float
) -> tuple[list[RowId], list[str]]:
    """Return the items that both have, and a note if that isn't all of them."""
    ours = set(after)
    items = [item for item in before if item in ours]
    if (lost := len(before) - len(items)) > most_lost * len(before):
        missing = next(item for item in before if item not in ours)
        raise InputError(
            f"{lost:,} of the baseline's {len(before):,} items, such as {brief(missing)}, "
            "weren't scored again.\nScore the same items, under the same ids, before and after."
        )
    is_partial = len(items) < max(len(ours), len(before))
    return items, [f"Only the {len(items):,} items that both have are compared."] * is_partial


def lined_up(after: Scores, before: Scores, most_lost: float) -> tuple[Scores, Scores, list[str]]:
    """Both on the same items, with the baseline's scale and labels, and what that changed."""
    if after.classes != before.classes:
        old, new = (
            f"the classes {brief(list(scores.classes))}" if scores.classes else "ordered grades"
            for scores in (before, after)
        )
        raise InputError(
            f"{brief(after.criterion or 'score')} had {old}, and now has {new}, so its scores "
            "can't be compared. Check the new run alone."
        )
    items, notes = common_items(after.items, before.items, most_lost)
    after, before = _on_items(after, items), _on_items(before, items)
    gold = _labels(after.gold, before.gold)
    if gold is not None and after.gold is not None:
        relabelled = int(np.sum(tidy(np.abs(gold - after.gold)) > 0))
        if relabelled:
            notes.append(f"Human scores differ on {relabelled:,} items; the baseline's count.")
    after = replace(after, gold=gold, scale=before.scale)
    return after, replace(before, gold=gold), notes


def _labels(after: Array | None, before: Array | None) -> Array | None:
    if after is None or before is None:
        return before if after is None else after
    return np.where(np.isnan(before), after, before)


def change(after: JudgeAnswers, before: JudgeAnswers) -> Change:
    gold, moved = after.scores.gold, tidy(after.distance(before.usual, after.usual))
    columns = [n for n in np.argsort(-moved, kind="stable")[:_MOST_MOVED] if moved[n] > 0]
    is_paired, shown = np.isfinite(moved), after.scores.shown
    has_means = is_paired.any() and not after.scores.is_nominal
    old, new = (
        float(mean_of(judge_answers.usual[is_paired], 0)) if has_means else None
        for judge_answers in (before, after)
    )
    return Change(
        mean_before=old,
        mean_after=new,
        agreement_before=before.agreement(gold),
        moved_most=[
            MovedItem(
                item_id=after.scores.items[n],
                before=shown(before.usual[n]),
                after=shown(after.usual[n]),
                gold=None if gold is None or np.isnan(gold[n]) else shown(gold[n]),
            )
            for n in columns
        ],
    )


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
    elif ours.model.python and ours.model.sha256 != theirs.model.sha256:
        changed.append("the model's Python file")
    changed += [*_keys(after, before, "generation"), *_keys(after, before, "scoring")]
    if ours.gate != theirs.gate:
        notes.append("The study's `gate` changed too. The baseline's limits count.")
    if (
        ours.data.digests(ours.data.items) != theirs.data.digests(theirs.data.items)
        and ours.prompt.logged
    ):
        changed.append("the logged requests")
    if not changed and ours.model.python:
        return [
            "Nothing changed in the study, though code that the model imports may have.",
            *notes,
        ]
    if not changed:
        return ["Both runs name the same examples, orders, prompt and model.", *notes]
    return [f"Changed: {'; '.join(changed)}.", *notes]


def _refuse_other_grades(after: Plan, before: Plan) -> None:
    for name, theirs in (before.criteria or {}).items():
        ours = (after.criteria or {}).get(name, theirs)
        old, new = (
            [value for value in grades.values if value is not None] for grades in (theirs, ours)
        )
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
    if not (after.item_hashes and before.item_hashes):
        yield (
            f"The items' file changed, so items are matched by {brief(ours.id)}. These runs can't "
            "show that each id still stands for the same input."
        )
    elif after.item_hashes.columns != before.item_hashes.columns:
        raise InputError(
            "The items' file changed, and so did the columns that the prompt shows. So an id may "
            "now stand for other data.\nRun the baseline's study again on the new file."
        )


def _changed_items(after: Plan, before: Plan) -> list[RowId]:
    ours, theirs = after.item_hashes, before.item_hashes
    if not (ours and theirs and ours.columns == theirs.columns):
        return []
    now = dict(zip(after.items, ours.sha256, strict=True))
    pairs = zip(before.items, theirs.sha256, strict=True)
    return [item for item, earlier in pairs if now.get(item, earlier) != earlier]


def changed_items(after: Plan, before: Plan, most_lost: float) -> tuple[set[RowId], list[str]]:
    """Find the ids that now stand for other data, and so can't be compared, and name them."""
    if not (changed := _changed_items(after, before)):
        return set(), []
    named = ", ".join(map(brief, changed[:_MOST_MOVED])) + ", ..." * (len(changed) > _MOST_MOVED)
    said = f"{len(changed):,} of the baseline's {len(before.items):,} ids now have another text"
    if len(changed) > most_lost * len(before.items):
        raise InputError(f"{said}: {named}.\nRun the baseline's study again on the new file.")
    return set(changed), [f"{said}, and aren't compared: {named}."]


def without_items(scores: Scores, dropped: set[RowId]) -> Scores:
    return _on_items(scores, [x for x in scores.items if x not in dropped]) if dropped else scores


def _pool(plan: Plan) -> list[str | None]:
    return plan.study.data.digests(plan.study.data.pool)


def _examples(plan: Plan, *, sort: bool) -> set[tuple[str, ...]]:
    shown = (
        list(map(str, condition.examples)) for condition in plan.conditions if condition.examples
    )
    return {tuple(sorted(examples) if sort else examples) for examples in shown}


def _keys(after: Plan, before: Plan, section: str) -> list[str]:
    ours, theirs = (plan.stored()["study"].get(section) or {} for plan in (after, before))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return [f"{section}.{key}" for key in theirs | ours if ours.get(key) != theirs.get(key)]
    return [] if ours == theirs else [section]


def between_files(after: Sequence[Scores], before: Sequence[Scores]) -> list[str]:
    """List what differs, as far as the configurations' names and `example_scores` show it."""
    ours, theirs = (
        [configuration for part in parts for configuration in part.configurations]
        for parts in (after, before)
    )
    new, old = (
        {tuple(map(str, configuration.example_scores or ())) for configuration in configurations}
        for configurations in (ours, theirs)
    )
    changed = []
    if {our.set for our in ours} != {their.set for their in theirs}:
        changed.append("the sets' names")
    if {tuple(sorted(examples)) for examples in new} != {
        tuple(sorted(examples)) for examples in old
    }:
        changed.append("examples")
    elif new != old or {our.ordering for our in ours} != {their.ordering for their in theirs}:
        changed.append("order")
    if {scores.judge for scores in after} != {scores.judge for scores in before}:
        changed.append("the judges")
    unseen = "Score files don't show whether the prompt or the model changed."
    return [f"Changed: {'; '.join(changed)}. {unseen}" if changed else unseen]

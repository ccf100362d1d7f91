"""Who takes part in a search, and on which items. None of it depends on a score."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.design.cases import CaseBuilder
from shotorder.design.experiment import Experiment
from shotorder.design.schedule import Cells
from shotorder.errors import InputError
from shotorder.hashing import hash_rank
from shotorder.store.formats import Condition, Plan
from shotorder.store.parts import Part, parts_of
from shotorder.store.table import MISSING
from shotorder.study.values import RowId


@dataclass(frozen=True)
class Contest:
    # Each candidate's conditions: one, or for a judge one for each panellist and criterion.
    conditions: dict[str, list[Condition]]
    first: str
    zero_shot: str | None
    # The other candidates, in seeded order.
    others: list[str]
    # The labelled items, in the order in which every candidate answers them.
    items: list[RowId]
    # For each of a candidate's conditions: (item, choice), what that answer is worth, from 0 to 1.
    # NaN where there is no label.
    worth: list[Array]

    @property
    def anchors(self) -> list[str]:
        """They reach the last round. Zero-shot comes first, as the cheapest wins a tie."""
        return [name for name in (self.zero_shot, self.first) if name]

    def group(self, candidate: str) -> str:
        return self.conditions[candidate][0].group or candidate

    def cells(self, candidates: Iterable[str], items: int) -> Cells:
        wanted = self.items[:items]
        return {each.name: wanted for name in candidates for each in self.conditions[name]}


def contest_of(experiment: Experiment, seed: int) -> Contest:
    plan, conditions = experiment.plan, _candidates(experiment.plan)
    if len(conditions) < 2:
        raise InputError(
            "The study has one condition, so there is nothing to search. Add sets or orders."
        )
    first, zero_shot = anchors_of(plan)
    others = sorted(conditions.keys() - {first, zero_shot}, key=partial(hash_rank, seed))
    builders = [experiment.builders[each.name] for each in conditions[first]]
    worth = [_worth(plan, part, x) for (part, _), x in zip(parts_of(plan), builders, strict=True)]
    is_labelled = np.any([np.isfinite(each[:, 0]) for each in worth], 0)
    if not is_labelled.any():
        raise InputError(
            "A judge is chosen by its agreement with people, and no item has their score"
        )
    golds = [builders[0].draw.items[item].gold for item in plan.items]
    columns = _in_proportion(np.flatnonzero(is_labelled).tolist(), plan.items, golds, seed)
    items = [plan.items[column] for column in columns]
    return Contest(conditions, first, zero_shot, others, items, [x[columns] for x in worth])


def anchors_of(plan: Plan) -> tuple[str, str | None]:
    """The user's first prompt, with all its examples, and zero-shot if that is another."""
    shots = {name: own[0].shots for name, own in _candidates(plan).items()}
    first, fewest = max(shots, key=shots.__getitem__), min(shots, key=shots.__getitem__)
    return first, fewest if shots[first] and not shots[fewest] else None


def _candidates(plan: Plan) -> dict[str, list[Condition]]:
    """A judge's configuration counts only if every panellist and criterion has it."""
    found = defaultdict(list)
    for condition in plan.conditions:
        found[condition.candidate].append(condition)
    parts = len(parts_of(plan))
    return {name: own for name, own in found.items() if len(own) == parts}


def _worth(plan: Plan, part: Part, builder: CaseBuilder) -> Array:
    items = [builder.draw.items[item] for item in plan.items]
    labels = np.array([MISSING if item.gold is None else item.gold for item in items])
    choices = max(1, *(len(item.choices) for item in items))
    return part.worth(part.targets(plan, plan.items, labels), choices)


def _in_proportion(
    columns: list[int], items: Sequence[RowId], golds: Sequence[int | None], seed: int
) -> list[int]:
    """A seeded order, of which every beginning has the classes in their overall proportions."""
    shuffled = sorted(columns, key=lambda column: hash_rank(seed, items[column]))
    classes = defaultdict(list)
    for column in shuffled:
        classes[golds[column]].append(column)
    places = {x: (n + 0.5) / len(own) for own in classes.values() for n, x in enumerate(own)}
    return sorted(shuffled, key=places.__getitem__)

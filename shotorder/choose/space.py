"""The candidates and items of a search, and what scoring them costs. None depends on a score."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from shotorder.backends.local.tree import common_length
from shotorder.errors import InputError
from shotorder.hashing import hash_rank
from shotorder.plan.experiment import CaseBuilder, Experiment
from shotorder.plan.freezing import refuse_overlong
from shotorder.plan.items import in_proportion
from shotorder.plan.schedule import Cells, count_cells, full_grid
from shotorder.prompt.prompt import Tokens
from shotorder.store.formats import Condition, Plan
from shotorder.store.parts import Part, parts_of
from shotorder.store.table import MISSING, Array
from shotorder.study.values import RowId

# Where all conditions have prompts of one kind, and where they don't.
_FEW_BATCHES, _MANY_BATCHES = 6, 16


@dataclass(frozen=True)
class SearchSpace:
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
        return {
            condition.name: wanted for name in candidates for condition in self.conditions[name]
        }


def search_space(experiment: Experiment, seed: int) -> SearchSpace:
    plan, conditions = experiment.plan, _candidates(experiment.plan)
    if len(conditions) < 2:
        raise InputError(
            "The study has one condition, so there is nothing to search. Add sets or orders."
        )
    first, zero_shot = anchors_of(plan)
    others = sorted(conditions.keys() - {first, zero_shot}, key=partial(hash_rank, seed))
    builders = [experiment.builders[condition.name] for condition in conditions[first]]
    worth = [
        _worth(plan, part, builder)
        for (part, _), builder in zip(parts_of(plan), builders, strict=True)
    ]
    is_labelled = np.any([np.isfinite(of_part[:, 0]) for of_part in worth], 0)
    if not is_labelled.any():
        if plan.criteria:
            raise InputError(
                "A judge is chosen by its agreement with people, and no item has their score"
            )
        raise InputError("A search chooses by accuracy, and no item has a label")
    golds = [builders[0].draw.items[item].gold for item in plan.items]
    labelled = np.flatnonzero(is_labelled).tolist()
    labelled.sort(key=lambda column: hash_rank(seed, plan.items[column]))
    columns = in_proportion(labelled, golds.__getitem__)
    items = [plan.items[column] for column in columns]
    return SearchSpace(conditions, first, zero_shot, others, items, [x[columns] for x in worth])


def anchors_of(plan: Plan) -> tuple[str, str | None]:
    """The user's first prompt, with all its examples, and zero-shot if that is another."""
    shots = {name: conditions[0].shots for name, conditions in _candidates(plan).items()}
    first, fewest = max(shots, key=shots.__getitem__), min(shots, key=shots.__getitem__)
    return first, fewest if shots[first] and not shots[fewest] else None


def _candidates(plan: Plan) -> dict[str, list[Condition]]:
    """A judge's configuration counts only if every panellist and criterion has it."""
    by_candidate = defaultdict(list)
    for condition in plan.conditions:
        by_candidate[condition.candidate].append(condition)
    parts = len(parts_of(plan))
    return {
        name: conditions for name, conditions in by_candidate.items() if len(conditions) == parts
    }


def _worth(plan: Plan, part: Part, builder: CaseBuilder) -> Array:
    items = [builder.draw.items[item] for item in plan.items]
    unlabelled = 0 if plan.study.python_metric else MISSING
    labels = np.array([unlabelled if item.gold is None else item.gold for item in items])
    choices = max(1, *(len(item.choices) for item in items))
    return part.worth(part.targets(plan, plan.items, labels), choices)


class TokenCounter:
    """Counts the cost of cells that are answered together, and so share their prefixes."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        # A radix tree. By its first token, each branch has its tokens and the branches after it.
        self._branches: dict[int, Any] = {}
        self.total = 0

    def add(self, cells: Iterable[tuple[str, RowId]]) -> int:
        """Returns the new total."""
        experiment, plan = self._experiment, self._experiment.plan
        for name, item in cells:
            case = experiment.case(name, item)
            refuse_overlong(case, experiment.encoder)
            if plan.record_kind == "written":
                self.total += plan.study.repeats * case.condition.is_called
                continue
            # The last token is read and not computed, so choices of one token have one input.
            inputs = {
                (id(candidate.stem), candidate.suffix[:-1].tobytes()): candidate
                for candidate in case.request.candidates
            }
            self.total += sum(self._insert(candidate.tokens[:-1]) for candidate in inputs.values())
        return self.total

    def _insert(self, tokens: Tokens) -> int:
        """Returns how many of `tokens` were new."""
        branches = self._branches
        while len(tokens):
            first = int(tokens[0])
            if first not in branches:
                branches[first] = tokens.copy(), {}
                break
            branch, after = branches[first]
            shared = common_length(branch, tokens)
            if shared < len(branch):
                after = {int(branch[shared]): (branch[shared:], after)}
                branches[first] = branch[:shared], after
            branches, tokens = after, tokens[shared:]
        return len(tokens)


def grid_cost(experiment: Experiment, batch_size: int) -> int:
    """What `run` would spend on the whole grid, from a sample of its batches."""
    plan, grid = experiment.plan, full_grid(experiment.plan).cells
    if plan.record_kind == "written":
        return (
            sum(condition.is_called for condition in plan.conditions)
            * len(plan.items)
            * plan.study.repeats
        )

    def kind(start: int) -> list[str]:
        levels = plan.conditions[start // len(plan.items)].levels
        return [f"{level:>9}" for name, level in levels.items() if name not in ("set", "order")]

    # Sorted by what can change a prompt's cost, so that the sample has its share of each.
    starts = sorted(range(0, count_cells(grid), batch_size), key=kind)
    is_alike = len({tuple(kind(start)) for start in starts if start}) == 1
    step = max(1, len(starts) / (_FEW_BATCHES if is_alike else _MANY_BATCHES))
    sampled = {starts[math.floor((n + 0.5) * step)] for n in range(round(len(starts) / step))}
    cells, passed, tokens, counted = experiment.in_prefix_order(grid), 0, 0, 0
    for start in sorted(sampled):
        batch = list(islice(cells, start - passed, start - passed + batch_size))
        tokens, counted = tokens + TokenCounter(experiment).add(batch), counted + len(batch)
        passed = start + len(batch)
    return round(tokens / counted * count_cells(grid))

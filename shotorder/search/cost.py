"""What cells cost: the tokens that the shared engine computes, or calls if replies are written."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

from shotorder.backends.local.tree import common_length
from shotorder.design.experiment import Experiment
from shotorder.design.freezing import refuse_overlong
from shotorder.design.schedule import count_cells, full_grid
from shotorder.prompts.request import Tokens
from shotorder.study.values import RowId

# Where all conditions have prompts of one kind, and where they don't.
_FEW_BATCHES, _MANY_BATCHES = 6, 16


class Bill:
    """Of cells that are answered together, so that they share their prefixes."""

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
            inputs = {(id(x.stem), x.own[:-1].tobytes()): x for x in case.request.candidates}
            self.total += sum(self._insert(each.tokens[:-1]) for each in inputs.values())
        return self.total

    def _insert(self, tokens: Tokens) -> int:
        """Returns how many of `tokens` were new."""
        branches = self._branches
        while len(tokens):
            first = int(tokens[0])
            if first not in branches:
                branches[first] = tokens.copy(), {}
                break
            own, after = branches[first]
            shared = common_length(own, tokens)
            if shared < len(own):
                after = {int(own[shared]): (own[shared:], after)}
                branches[first] = own[:shared], after
            branches, tokens = after, tokens[shared:]
        return len(tokens)


def grid_cost(experiment: Experiment, batch_size: int) -> int:
    """What `run` would spend on the whole grid, from a sample of its batches."""
    plan, grid = experiment.plan, full_grid(experiment.plan).cells
    if plan.record_kind == "written":
        return sum(x.is_called for x in plan.conditions) * len(plan.items) * plan.study.repeats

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
        tokens, counted = tokens + Bill(experiment).add(batch), counted + len(batch)
        passed = start + len(batch)
    return round(tokens / counted * count_cells(grid))

"""How far a search's choice lies from the best condition, beside two baselines at the same cost.

    python benchmarks/regret.py STUDY.yaml... [--seeds 50] [--budget 10%]

Each study needs its whole grid scored: STUDY.npz beside it, with `scores` (condition, item,
choice), `conditions` and `items`, or else a finished run in the folder STUDY. No model is loaded.
"""

import argparse
import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import softmax

from shotorder.choose.halving import Halving
from shotorder.choose.space import TokenCounter, search_space
from shotorder.data.files import Access
from shotorder.run.opening import open_study
from shotorder.run.search_budget import asked_search
from shotorder.store.folder import RunFolder
from shotorder.store.results import Results, read_parts
from shotorder.store.table import Table


class ScoredGrid:
    def __init__(self, study, budget):
        asked = asked_search(None, budget, "none", 0)
        experiment = replace(open_study(study, Access()), search=asked).plan()
        object.__setattr__(experiment, "case", cache(experiment.case))
        self.experiment, self.plan = experiment, experiment.plan
        self.names = [each.name for each in self.plan.conditions]
        self.budget = self.plan.search.budget
        self._scores, conditions, items = read_scores(study)
        self._rows = {name: n for n, name in enumerate(conditions)}
        self._columns = {str(item): n for n, item in enumerate(items)}
        self.accuracy = {name: self.merit(name, self.plan.items, 0) for name in self.names}

    def scores(self, name, items):
        return self._scores[self._rows[name], [self._columns[str(item)] for item in items]]

    def merit(self, name, items, temperature):
        scores, gold = self.scores(name, items), [self.experiment.draw.items[x].gold for x in items]
        if not temperature:
            return float(np.mean(scores.argmax(1) == gold))
        return softmax(scores / temperature, 1)[np.arange(len(items)), gold].mean()

    def results(self, cells):
        items = next(iter(cells.values()))
        conditions = [self.experiment.builders[name].condition for name in cells]
        plan = self.plan.model_copy(update={"conditions": conditions})
        scores = np.array([self.scores(name, items) for name in cells])
        return [Results(plan, replace(Table.empty(0, items, 1), scores=scores))]


def read_scores(study):
    if study.with_suffix(".npz").is_file():
        arrays = np.load(study.with_suffix(".npz"))
        return arrays["scores"], arrays["conditions"].tolist(), arrays["items"].tolist()
    (results,) = read_parts(RunFolder(study.with_suffix("")))
    return results.scores, list(results.rows), results.items


def search(grid, seed):
    logs = []
    rule = grid.plan.search.model_copy(update={"seed": seed})
    for _ in Halving(grid.experiment, rule, logs.append).rounds(grid.results):
        pass
    return logs[-1].choice, logs[-1].tokens


def admitted(grid, seed, items, allowance):
    """Conditions in random order, as many as can answer `items`, and what that costs."""
    counter, field, tokens = TokenCounter(grid.experiment), [], 0
    for name in np.random.default_rng(seed).permutation(grid.names).tolist():
        if counter.add((name, item) for item in items) > allowance and field:
            break
        field, tokens = [*field, name], counter.total
    return field, tokens


def random_conditions(grid, seed):
    """Score as many conditions in full as the budget pays for."""
    field, tokens = admitted(grid, seed, grid.plan.items, grid.budget)
    return max(field, key=grid.accuracy.get), tokens


def plain_halving(grid, seed):
    """Eight items first, a third go on, and the rounds share the budget equally."""
    items, seen = search_space(grid.experiment, seed).items, 8
    field, spent = admitted(grid, seed, items[:seen], grid.budget / 3)
    while len(field) > 1:
        temperature = 0.3 if len(field) > 3 else 0
        field.sort(key=lambda name: -grid.merit(name, items[:seen], temperature))
        field = field[: max(3, math.ceil(len(field) / 3)) if len(field) > 3 else 1]
        rounds = max(1, math.ceil(math.log(len(field), 3) - 1e-9))
        counter, allowance, tokens = (
            TokenCounter(grid.experiment),
            (grid.budget - spent) / rounds,
            0,
        )
        while (
            field[1:] and items[seen:] and counter.add((x, items[seen]) for x in field) <= allowance
        ):
            seen, tokens = seen + 1, counter.total
        spent += tokens
    return field[0], spent


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("studies", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--budget", default="10%")
    options = parser.parse_args()
    for study in options.studies:
        grid = ScoredGrid(study, options.budget)
        best, whole = max(grid.accuracy.values()), grid.plan.search.grid_tokens
        print(f"{study.stem}: {len(grid.names)} x {len(grid.plan.items)}, about {whole:,} tokens")
        for method in (search, plain_halving, random_conditions):
            choices, tokens = zip(*(method(grid, n) for n in range(options.seeds)), strict=True)
            regrets = [100 * (best - grid.accuracy[name]) for name in choices]
            error = np.std(regrets, ddof=1) / math.sqrt(options.seeds)
            print(
                f"  {method.__name__:18} regret {np.mean(regrets):.2f} ± {error:.2f} points, "
                f"for {np.mean(tokens) / whole:.1%} of the tokens"
            )


if __name__ == "__main__":
    main()

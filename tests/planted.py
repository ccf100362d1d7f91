"""Studies of crossed factors with planted effects, for which every true figure can be computed."""

from itertools import product

import numpy as np
from scipy.special import ndtr
from simulated import reference, results_of

from shotorder.store.formats import Condition


def crossed_plan(**sizes):
    """Every level of each factor with every other. Levels are named by their numbers."""
    conditions = []
    for numbers in product(*map(range, sizes.values())):
        levels = {"set": "0", "order": "0"} | dict(zip(sizes, map(str, numbers), strict=True))
        group = "_".join(level for name, level in levels.items() if name != "order")
        conditions.append(
            Condition(name=f"{group}_{levels['order']}", group=group, shots=4, **levels)
        )
    factors = list(dict.fromkeys(["set", "shots", "order", *sizes]))
    changes = {"conditions": conditions, "contrasts": [], "factors": factors}
    return reference()[0].model_copy(update=changes)


class Population:
    """Items of two classes. A level changes the model's skill, and its lean toward one class.

    `effects` gives the size of both by factor. Each set's orders have effects of their own, and
    each prompt and set adds `noise` to each item, which flips predictions but moves no accuracy.
    """

    def __init__(self, rng, sizes, effects, noise=0.5):
        self.plan, self.sizes, self.effects, self.noise = (
            crossed_plan(**sizes),
            sizes,
            effects,
            noise,
        )
        planted = np.zeros((2, *sizes.values()))
        for factor, size in effects.items():
            own = {factor, "set"} if factor == "order" else {factor}
            planted += rng.normal(0, size, [2, *(n if x in own else 1 for x, n in sizes.items())])
        self.skill, self.lean = planted.reshape(2, -1, 1)

    def sample(self, rng, items, has_scores=False):
        gold = rng.integers(2, size=items)
        margin = (0.7 + self.skill) * (2 * gold - 1) + self.lean + rng.normal(size=items)
        sets = [int(each.levels["set"]) for each in self.plan.conditions]
        margin = margin + rng.normal(0, self.noise, (max(sets) + 1, items))[sets]
        margin = margin + rng.normal(0, self.noise, margin.shape)
        scores = np.stack([0 * margin, margin], -1) if has_scores else None
        return results_of(self.plan, (margin > 0).astype(int), gold, scores)

    def truth(self, rng):
        """By factor, its figures over all items. Flip rates come from a very large sample."""
        scale = np.sqrt(1 + 2 * self.noise**2)
        accuracy = ndtr((0.7 + self.skill + self.lean * [-1, 1]) / scale).mean(1)
        accuracy = accuracy.reshape(*self.sizes.values())
        answers = self.sample(rng, 20_000).predictions.reshape(*accuracy.shape, -1)
        found, axes = {}, {factor: axis for axis, factor in enumerate(self.sizes)}
        for factor, axis in axes.items():
            variance = accuracy.var(axis, ddof=1).mean()
            if factor == "set":
                by_orders = accuracy.var(axes["order"], ddof=1).mean() / self.sizes["order"]
                means = accuracy.mean(axes["order"], keepdims=True)
                variance = max(0, means.var(axis, ddof=1).mean() - by_orders)
            flips = 2 * answers.var(axis, ddof=1).mean()
            found[factor] = {"flip_rate": flips, "accuracy_sd": round(np.sqrt(variance), 9)}
        total = sum(each["accuracy_sd"] ** 2 for each in found.values())
        for each in found.values() if total else []:
            each["share"] = each["accuracy_sd"] ** 2 / total
        return found

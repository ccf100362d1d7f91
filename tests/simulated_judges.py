"""Judges with known faults, for the gate's error rates."""

from itertools import product

import numpy as np

from shotorder.gate.baseline import Baseline
from shotorder.gate.decision import GateRule, check
from shotorder.gate.schema import Settings
from shotorder.gate.scores import Configuration, Scores
from shotorder.store.table import Table

SCALES = [(0, 1), (1, 5), (1, 10)]
FAULTS = ["lenient", "noisy", "random", "inverted", "constant", "position-led"]
ITEMS = 100


def even(rng, low, high):
    """Uniform quality, normal errors, and people who give the quality as it is."""
    width, quality = high - low, rng.uniform(low - 0.5, high + 0.5, ITEMS)
    view = quality + rng.normal(0, 0.1 * width, ITEMS)
    return quality, view, lambda size: rng.normal(0, 0.06 * width, (size, ITEMS))


def skewed(rng, low, high):
    """Most items are good, errors have heavy tails, hard items are noisier, and people err too."""
    width, quality = high - low, low - 0.5 + (high - low + 1) * rng.beta(2.5, 1.2, ITEMS)
    view = quality + 0.08 * width * rng.standard_t(4, ITEMS)
    hardness = rng.gamma(2, 0.02 * width, ITEMS)

    def noise(size):
        return rng.laplace(0, hardness / 2**0.5, (size, ITEMS)) + rng.normal(
            0, 0.01 * width, (size, 1)
        )

    return quality + rng.normal(0, 0.05 * width, ITEMS), view, noise


def trial(seed, shape, scale, size, fault=None, has_gold=True, has_baseline=True):
    """The decision, under default settings, on a judge with `fault`."""
    rng, (low, high) = np.random.default_rng(seed), scale
    people, view, noise = shape(rng, low, high)
    width, times = high - low, 2 if scale == (0, 1) else 1
    is_swapped = (np.arange(size) % 2 == 1) & (fault == "position-led")
    first_wins = np.where(is_swapped, low, high)[:, None]
    after = {
        None: view + noise(size),
        "lenient": view + noise(size) + 0.2 * times * width,
        "noisy": view + rng.normal(0, 0.4 * times * width, (size, ITEMS)),
        "random": rng.integers(low, high + 1, (size, ITEMS)),
        "inverted": low + high - view + noise(size),
        "constant": np.full((size, ITEMS), high),
        "position-led": np.where(rng.random(ITEMS) < 0.5, first_wins, view + noise(size)),
    }[fault]

    def scores(given):
        grades = np.clip(np.round(given), low, high).astype(float)[..., None]
        configurations = [
            Configuration(str(n), "AB"[2 * n // size], str(n % (size // 2)))
            if fault != "position-led"
            else Configuration(
                str(n), "A", str(n // 2), levels={"swap": "swapped" if n % 2 else "unswapped"}
            )
            for n in range(size)
        ]
        grid = Table.of_grades(range(ITEMS), grades, np.ones(grades.shape, bool))
        gold = np.clip(np.round(people), low, high) if has_gold else None
        return [Scores(None, None, configurations, grid, scale, gold=gold)]

    rule = GateRule(baseline=Baseline(scores(view + noise(size))) if has_baseline else None)
    return check(scores(after), Settings(), rule).decision


if __name__ == "__main__":
    for has_baseline, shape, has_gold in product((True, False), (even, skewed), (True, False)):
        for fault in (None, *FAULTS):
            passes = [
                sum(
                    trial(seed, shape, scale, size, fault, has_gold, has_baseline) == "PASS"
                    for seed in range(100)
                )
                for scale in SCALES
                for size in (4, 24)
            ]
            setting = "baseline" if has_baseline else "alone", "gold" if has_gold else "no gold"
            print(*setting, shape.__name__, fault, passes, flush=True)

"""Where the differences between a judge's answers to one item come from."""

from collections import defaultdict

import numpy as np

from shotorder.analysis.agreement import mean_gaps
from shotorder.analysis.intervals import Array
from shotorder.analysis.regression import mean_of
from shotorder.judge.answers import Answers

_SOURCES = {"swap": "position", "option_order": "position", "choices": "label words"}


def alike_but_for(answers: Answers, factor: str) -> list[list[int]]:
    """Groups of configurations that differ in `factor` alone, as positions in `answers.rows`."""
    groups = defaultdict(list)
    for position, levels in enumerate(answers.levels):
        groups[tuple(x for name, x in levels.items() if name != factor)].append(position)
    found = [
        own for own in groups.values() if len({answers.levels[n].get(factor) for n in own}) > 1
    ]
    if found or factor == "order" or len({each.get(factor) for each in answers.levels}) < 2:
        return found
    # A score file may give every configuration's set and order a name of its own.
    return [list(range(len(answers.levels)))]


def _gap(answers: Answers, groups: list[Array]) -> float:
    gaps = [mean_gaps(each, answers.scores.is_nominal) for each in groups]
    return float(mean_of(np.ravel(gaps), 0))


def source_of_disagreement(answers: Answers) -> tuple[str, str]:
    """Its name, and a sentence. A factor is named if it adds more to the gap than noise gives."""
    grades, gaps = answers.grades, {}
    for factor in dict.fromkeys(name for levels in answers.levels for name in levels):
        groups = [grades[own, :, 0] for own in alike_but_for(answers, factor)]
        if np.isfinite(gap := _gap(answers, groups)):
            gaps[_SOURCES.get(factor, factor)] = gap
    noise = 0 if answers.scores.is_exact else _gap(answers, [each.T for each in grades])
    largest = max(gaps, key=gaps.__getitem__, default="noise")
    if np.isfinite(noise):
        if gaps.get(largest, 0) <= 2 * noise:
            return "noise", "The source is mostly noise: identical prompts disagree too."
    elif len(gaps) < 2 or gaps[largest] <= 2 * min(gaps.values()):
        either = f"The source is {' or '.join(gaps)}, or else noise; repeats would tell."
        return largest if len(gaps) == 1 else "noise", either
    return largest, f"The source is mostly {largest}."

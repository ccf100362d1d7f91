"""Where a run's conditions show each item's options, and which answers a swap exchanges."""

import re
from dataclasses import dataclass

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.design.factor import ItemProfile
from shotorder.design.prompt_factors import moved_answers
from shotorder.store.results import Results
from shotorder.store.table import NO_NUMBER

# The words with which an answer opens that names the first place, or the second.
_PLACES = [{"a", "1", "first", "left"}, {"b", "2", "second", "right"}]


@dataclass(frozen=True)
class Sides:
    """Of a pairwise comparison."""

    # (choice,): 0 or 1 for the response that it favours, and 2 for neither.
    of_choice: Array
    # For each of those three, its answers' names. Empty where it has none.
    titles: list[str]
    # Whether side 0 is known to be the first place. A scale or a yes and no doesn't say.
    are_places: bool


def option_places(results: Results, rows: list[int]) -> Array:
    """(row, item, option): where each is shown. An item's absent options keep their places."""
    plan = results.plan
    known = dict(zip(plan.items, plan.option_counts or [], strict=False))
    most = max(map(int, plan.conditions[rows[0]].places or {}))
    counts = np.array([known.get(item, most) for item in results.items])
    places = np.tile(np.arange(counts.max(), dtype=np.int16), (len(rows), len(counts), 1))
    for count in np.unique(counts):
        own = [(plan.conditions[row].places or {})[str(count)] for row in rows]
        places[:, counts == count, :count] = np.array(own)[:, None]
    return places


def swap_sides(results: Results) -> Sides | None:
    """None if the swap changes no answer."""
    vary, profile = results.plan.study.vary, _profile(results)
    if not (vary and vary.swap and len(moved := moved_answers(vary.swap, profile)) > 1):
        return None
    half, names = len(moved) // 2, np.array(profile.names)
    sides = [moved[:half], moved[-half:]]
    named = [{_place_named(name) for name in names[side]} for side in sides]
    if profile.is_scale:
        named = []
    elif named == [{1}, {0}]:
        sides.reverse()
    of_choice = np.full(len(names), 2)
    of_choice[sides[0]], of_choice[sides[1]] = 0, 1
    titles = [" or ".join(names[of_choice == side]) for side in range(3)]
    return Sides(of_choice, titles, named in ([{0}, {1}], [{1}, {0}]))


def _place_named(answer: str) -> int | None:
    """By its first word for a place, as in "Response B" or "A>B"."""
    words = re.findall(r"[a-z]+|\d+", answer.lower())
    return next((n for word in words for n, own in enumerate(_PLACES) if word in own), None)


def _profile(results: Results) -> ItemProfile:
    """As the planner knew it."""
    part, plan = results.part, results.plan
    count = max(plan.option_counts or [results.scores.shape[2] or len(part.names)])
    abstentions = tuple(np.flatnonzero(part.values == NO_NUMBER).tolist())
    return ItemProfile((count,), part.names[:count], abstentions, part.is_scale)

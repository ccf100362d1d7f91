"""How far answers follow the position of an option, a tool, an entry or a response in a pair."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.special import softmax

from shotorder.plan.factors import ItemProfile, moved_answers
from shotorder.stats.factors import flip_shares, matched_rows
from shotorder.stats.inference import ALPHA, Difference, bounded_mean, paired_difference
from shotorder.stats.lists import first_entries
from shotorder.stats.noise import alpha_of
from shotorder.stats.places import gains_of, is_new, places_of, with_movable_items
from shotorder.store.layout import OPTION_ORDER
from shotorder.store.results import Results
from shotorder.store.table import ITEMS, MISSING, NO_NUMBER, Array, Units

# The words with which an answer opens that names the first place, or the second.
_PLACES = [{"a", "1", "first", "left"}, {"b", "2", "second", "right"}]
_RARE = 0.1
_DRAWS = 1_999


@dataclass(frozen=True)
class PairSides:
    """The two sides of a pairwise comparison, and the answers that favour each."""

    # (choice,): 0 or 1 for the response that it favours, and 2 for neither.
    of_choice: Array
    # For each of those three, its answers' names. Empty where it has none.
    titles: list[str]
    # Whether side 0 is known to be the first place. A scale or a yes and no doesn't say.
    are_places: bool


def swap_sides(results: Results) -> PairSides | None:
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
    return PairSides(of_choice, titles, named in ([{0}, {1}], [{1}, {0}]))


def _place_named(answer: str) -> int | None:
    """Return the position that an answer names first, as in "Response B" or "A>B"."""
    words = re.findall(r"[a-z]+|\d+", answer.lower())
    return next(
        (n for word in words for n, place_words in enumerate(_PLACES) if word in place_words), None
    )


def _profile(results: Results) -> ItemProfile:
    """Rebuild what the planner knew of the items' answers."""
    part, plan = results.part, results.plan
    count = max(plan.option_counts or [results.scores.shape[2] or len(part.names)])
    abstentions = tuple(np.flatnonzero(part.values == NO_NUMBER).tolist())
    return ItemProfile((count,), part.names[:count], abstentions, part.is_scale)


@dataclass(frozen=True)
class Arrangements:
    """Prompts that differ only in where the options stand."""

    # (arrangement, item, option): where each of the data's options is shown. An item's absent
    # options keep their places.
    places: Array
    # (arrangement, item): in the data's own order.
    predictions: Array

    @cached_property
    def weights(self) -> Array:
        """(arrangement, item), adding up to 1 for each item."""
        counted = is_new(self.places)
        return np.asarray(counted / counted.sum(0))

    def shown(self, options: Array) -> Array:
        """(arrangement, item): the position of one option for each item, or for each of both."""
        wanted = np.broadcast_to(options, self.predictions.shape)[..., None]
        return np.take_along_axis(self.places, wanted, 2)[..., 0]

    def shares(self, values: Array, weights: Array | int = 1) -> Array:
        """Tally (arrangement, item) options or positions into (item, option or position)."""
        totals = np.zeros(self.places.shape[1:])
        np.add.at(totals, (np.arange(len(totals)), values), self.weights * weights)
        return totals


@dataclass(frozen=True)
class Position:
    # Of all answers, and what that would be if the same answers ignored position.
    share: float
    share_interval: list[float]
    fair_share: float
    lean: Difference
    # Where the right option stands here. None if it never does.
    accuracy: float | None = None
    accuracy_interval: list[float] | None = None
    items: int = 0


@dataclass(frozen=True)
class Averaged:
    """Accuracy of the mean probability over the arrangements, against that of single ones."""

    accuracy: float
    raw_accuracy: float
    change: Difference


def by_position(
    groups: Sequence[Arrangements], gold: Array, labelled: Array, units: Units = ITEMS
) -> list[Position]:
    """`gold` and `labelled` have the axis (item,)."""
    answered, fair, due, right = np.zeros((4, *groups[0].places.shape[1:]))
    for group in groups:
        answered += group.shares(group.shown(group.predictions)) / len(groups)
        # Each answer that the item got, as if it had been given in every arrangement.
        chosen = group.shares(group.predictions)
        for slots, weights in zip(group.places, group.weights, strict=True):
            moved = np.take_along_axis(chosen, slots.argsort(1), 1)
            fair += weights[:, None] * moved / len(groups)
        due += group.shares(group.shown(gold), labelled)
        right += group.shares(group.shown(gold), (group.predictions == gold) * labelled)
    positions = []
    for own_answered, own_fair, own_due, own_right in zip(
        answered.T, fair.T, due.T, right.T, strict=True
    ):
        recalls = own_right[own_due > 0] / own_due[own_due > 0]
        position = Position(
            share=float(own_answered.mean()),
            share_interval=bounded_mean(units.levels(own_answered), 0, 1),
            fair_share=float(own_fair.mean()),
            lean=paired_difference(units.changes(np.round(own_answered - own_fair, 12))),
            accuracy=float(recalls.mean()) if len(recalls) else None,
            accuracy_interval=bounded_mean(units.where(own_due > 0).levels(recalls), 0, 1)
            if len(recalls)
            else None,
            items=len(recalls),
        )
        positions.append(position)
    return positions


def lean_p(groups: Sequence[Arrangements], units: Units = ITEMS) -> float:
    """Test all positions at once, by the squared differences between answered and fair shares.

    If position doesn't matter, an item's chosen options could stand in any of its arrangements.
    One permutation serves all of a unit's answers, since they resemble each other.
    """
    _, items, width = groups[0].places.shape
    # Groups with the same places are pooled: (arrangement, item, option), the weight of answers.
    pooled: dict[bytes, tuple[Arrangements, Array]] = {}
    for group in groups:
        _, chosen = pooled.setdefault(group.places.tobytes(), (group, np.zeros(group.places.shape)))
        chosen += group.weights[..., None] * (group.predictions[..., None] == np.arange(width))
    columns, rng = np.arange(items), np.random.default_rng(0)
    unit_of = columns if units.groups is None else np.unique(units.groups, return_inverse=True)[1]
    size = max(len(group.places) for group, _ in pooled.values())
    keys = (rng.random((size, unit_of.max() + 1))[:, unit_of] for _ in range(_DRAWS))
    totals = np.zeros((1 + _DRAWS, width))
    counted = []
    for group, chosen in pooled.values():
        is_repeat = group.weights == 0
        places = group.places[is_repeat.argsort(0, kind="stable"), columns].ravel()
        counted.append((is_repeat, places.astype(np.intp), chosen))
    as_given = np.linspace(0, 0.5, size)[:, None]
    for total, key in zip(totals, chain([as_given], keys), strict=True):
        for is_repeat, places, chosen in counted:
            sources = (key[: len(chosen)] + is_repeat).argsort(0)
            total += np.bincount(places, chosen[sources, columns].ravel(), width)
    squares = np.sum((totals - totals.mean(0)) ** 2, 1)
    return float(np.mean(squares >= squares[0] - 1e-9))


def same_position_share(groups: Sequence[Arrangements]) -> float:
    """Return the share of items whose answer has the same position in every order."""
    return float(np.mean([np.ptp(x.shown(x.predictions), axis=0) == 0 for x in groups]))


def common_recalls(positions: Sequence[Position]) -> list[float]:
    """Without a position that only a few items reach, such as one item's fifth option."""
    least = _RARE * max(position.items for position in positions)
    return [
        position.accuracy
        for position in positions
        if position.accuracy is not None and position.items >= least
    ]


def recall_sd(positions: Sequence[Position]) -> float | None:
    """Zheng et al.'s RStd, which divides by the number of positions."""
    recalls = common_recalls(positions)
    return float(np.std(recalls)) if len(recalls) > 1 else None


def averaged(groups: Iterable[tuple[Array, Array]], gold: Array, units: Units = ITEMS) -> Averaged:
    """Average each group's (arrangement, item, choice) scores by (arrangement, item) weights."""
    together, singly = [], []
    for weights, scores in groups:
        mean = np.sum(weights[..., None] * softmax(scores, axis=-1), 0)
        together.append(mean.argmax(-1) == gold)
        singly.append(np.sum(weights * (scores.argmax(-1) == gold), 0))
    change = units.changes(np.round(np.mean(together, 0) - np.mean(singly, 0), 12))
    return Averaged(float(np.mean(together)), float(np.mean(singly)), paired_difference(change))


@dataclass(frozen=True)
class PositionBias:
    # By position from "1". For `swap`, by the answers that favour each place, then the others.
    positions: dict[str, Position]
    # Whether the answers lean to any position.
    p: float
    # Those whose answer names an entry in every order.
    items: int = 0
    # As `FactorEffect.alpha`.
    alpha: float = ALPHA
    # The share of items whose answer has the same position in every order.
    same_position: float | None = None
    # These need labels, and the second needs likelihoods too.
    recall_sd: float | None = None
    averaged: Averaged | None = None
    # Of `swap`: the share of verdicts that favour the same response, or neither, both ways round.
    survival: float | None = None
    survival_interval: list[float] | None = None
    # Of `swap`: whether the first entry of `positions` is known to be the first place.
    names_places: bool | None = None
    # Whether every item's right entry stands at each position in turn.
    has_same_items: bool | None = None


def position_biases(results: Results) -> dict[str, PositionBias]:
    """Measure the position bias of each factor that moves a list. `results` has no failure."""
    by_factor = {}
    for factor in (OPTION_ORDER, *results.plan.study.varied_lists):
        groups, moved = matched_rows(results.plan, factor), with_movable_items(results, factor)
        if groups and moved.items and (bias := _of_entries(moved, factor, groups)):
            by_factor[factor] = bias
    if (groups := matched_rows(results.plan, "swap")) and (sides := swap_sides(results)):
        by_factor["swap"] = _of_swap(results, groups, sides)
    return by_factor


def _of_entries(results: Results, factor: str, groups: list[list[int]]) -> PositionBias | None:
    """Return None unless the answers name this list's entries."""
    chosen, gold, labelled = results.predictions, results.gold, results.labelled
    if factor != OPTION_ORDER:
        if not (gains := gains_of(results, factor)):
            return None
        # An item that names no entry in some order has no position to compare there.
        chosen = first_entries(results)
        kept = np.flatnonzero(np.all(chosen[np.concatenate(groups)] != MISSING, 0)).tolist()
        if not kept:
            return None
        results, chosen = results.with_items(kept), chosen[:, kept]
        gold, labelled = (np.array([pick(gains[n]) for n in kept]) for pick in (np.argmax, any))
    arranged = [Arrangements(places_of(results, factor, rows), chosen[rows]) for rows in groups]
    positions = by_position(arranged, gold, labelled, results.units)
    return PositionBias(
        positions={str(number): position for number, position in enumerate(positions, 1)},
        p=lean_p(arranged, results.units),
        items=len(results.items),
        alpha=alpha_of(results, factor),
        same_position=same_position_share(arranged),
        recall_sd=recall_sd(positions),
        averaged=_averaged(results, groups, arranged),
        has_same_items=all(position.items in (0, labelled.sum()) for position in positions),
    )


def _of_swap(results: Results, groups: list[list[int]], sides: PairSides) -> PositionBias:
    ways, side_of, arranged = np.array([[0, 1, 2], [1, 0, 2]]), sides.of_choice, []
    for rows in groups:
        slots = ways[[int(results.plan.conditions[row].swapped) for row in rows], None]
        slots = np.repeat(slots, len(results.items), 1)
        arranged.append(Arrangements(slots, side_of[results.predictions[rows]]))
    positions = by_position(arranged, side_of[results.gold], results.labelled, results.units)
    survived = 1 - flip_shares(
        [np.stack([arrangements.predictions for arrangements in arranged], 1)]
    )
    return PositionBias(
        positions={
            title: position
            for title, position in zip(sides.titles, positions, strict=True)
            if title
        },
        # Of two places, each one's lean mirrors the other's.
        p=min(position.lean.p for position in positions[:2]),
        items=len(results.items),
        alpha=alpha_of(results, "swap"),
        recall_sd=recall_sd(positions[:2]),
        averaged=_averaged(results, groups, arranged),
        survival=float(survived.mean()),
        survival_interval=bounded_mean(results.units.levels(survived), 0, 1),
        names_places=sides.are_places,
    )


def _averaged(
    results: Results, groups: list[list[int]], arranged: list[Arrangements]
) -> Averaged | None:
    items = results.labelled
    if not (results.has_scores and items.any()):
        return None
    scored = (
        (arrangements.weights[:, items], results.scores[rows][:, items])
        for rows, arrangements in zip(groups, arranged, strict=True)
    )
    return averaged(scored, results.gold[items], results.units.where(items))

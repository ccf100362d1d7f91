"""A run's position bias: where it moved the options, and where it swapped two responses."""

from dataclasses import dataclass

import numpy as np

from shotorder.analysis import position_bias
from shotorder.analysis.flip_rate import flip_shares
from shotorder.analysis.intervals import bounded_mean
from shotorder.analysis.matching import matched_rows
from shotorder.analysis.places import Sides, option_places, swap_sides
from shotorder.analysis.position_bias import Arrangements, Averaged, Position
from shotorder.store.results import Results


@dataclass(frozen=True)
class PositionBias:
    # By position from "1". For `swap`, by the answers that favour each place, then the others.
    positions: dict[str, Position]
    # Whether the answers lean to any position.
    p: float
    # These need labels, and the second needs likelihoods too.
    recall_sd: float | None = None
    averaged: Averaged | None = None
    # Of `swap`: the share of verdicts that favour the same response, or neither, both ways round.
    survival: float | None = None
    survival_interval: list[float] | None = None
    # Of `swap`: whether the first entry of `positions` is known to be the first place.
    names_places: bool | None = None
    # Of `option_order`: whether every item's right option stands at each position in turn.
    has_same_items: bool | None = None


def position_biases(results: Results) -> dict[str, PositionBias]:
    """By factor. `results` holds no failure."""
    found = {}
    if groups := matched_rows(results.plan, "option_order"):
        found["option_order"] = _of_options(results, groups)
    if (groups := matched_rows(results.plan, "swap")) and (sides := swap_sides(results)):
        found["swap"] = _of_swap(results, groups, sides)
    return found


def _of_options(results: Results, groups: list[list[int]]) -> PositionBias:
    arranged = [Arrangements(option_places(results, x), results.predictions[x]) for x in groups]
    positions = position_bias.by_position(arranged, results.gold, results.labelled)
    return PositionBias(
        positions={str(number): each for number, each in enumerate(positions, 1)},
        p=position_bias.any_lean(positions),
        recall_sd=position_bias.recall_sd(positions),
        averaged=_averaged(results, groups, arranged),
        has_same_items=all(each.items == results.labelled.sum() for each in positions),
    )


def _of_swap(results: Results, groups: list[list[int]], sides: Sides) -> PositionBias:
    ways, side_of, arranged = np.array([[0, 1, 2], [1, 0, 2]]), sides.of_choice, []
    for rows in groups:
        places = ways[[int(results.plan.conditions[row].swapped) for row in rows], None]
        places = np.repeat(places, len(results.items), 1)
        arranged.append(Arrangements(places, side_of[results.predictions[rows]]))
    positions = position_bias.by_position(arranged, side_of[results.gold], results.labelled)
    survived = 1 - flip_shares([np.stack([each.predictions for each in arranged], 1)])
    return PositionBias(
        positions={
            title: each for title, each in zip(sides.titles, positions, strict=True) if title
        },
        p=position_bias.any_lean(positions[:2]),
        recall_sd=position_bias.recall_sd(positions[:2]),
        averaged=_averaged(results, groups, arranged),
        survival=float(survived.mean()),
        survival_interval=bounded_mean(survived, 0, 1),
        names_places=sides.are_places,
    )


def _averaged(
    results: Results, groups: list[list[int]], arranged: list[Arrangements]
) -> Averaged | None:
    items = results.labelled
    if not (results.has_scores and items.any()):
        return None
    scored = (
        (each.weights[:, items], results.scores[rows][:, items])
        for rows, each in zip(groups, arranged, strict=True)
    )
    return position_bias.averaged(scored, results.gold[items])

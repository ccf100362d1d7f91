"""The best constant answer. A prompt that doesn't beat it shows no skill."""

from dataclasses import dataclass

import numpy as np

from shotorder.score.entries import ndcg
from shotorder.stats.places import gains_of, places_of
from shotorder.store.layout import OPTION_ORDER
from shotorder.store.results import Results
from shotorder.store.table import Array


@dataclass(frozen=True)
class Constant:
    # Its position among the choices, as the prompt shows them. None for free text.
    position: int | None
    # (item,): its metric, and NaN for an item with no label.
    metric: Array

    @property
    def accuracy(self) -> float:
        return float(np.nanmean(self.metric))


def beats(accuracy: float, constant: float | None) -> bool:
    return constant is None or accuracy > constant + 1e-9


def best_constants(results: Results) -> list[Constant | None]:
    """Find each condition's. Conditions differ only if they show the options in other orders."""
    table, conditions = results.table, results.plan.conditions
    if results.plan.study.asks_for_ranking and results.labelled.any():
        return [_as_shown(results, row) for row in range(len(conditions))]
    if table.constant is not None:
        return [Constant(None, table.constant)] * len(conditions)
    if not (results.choice_count and np.isfinite(table.target).any()):
        return [None] * len(conditions)
    by_order: dict[object, Constant] = {}
    orders = [(condition.levels.get(OPTION_ORDER), condition.swapped) for condition in conditions]
    for row, order in enumerate(orders):
        if order in by_order:
            continue
        targets, choices = table.target, results.choice_count
        if order[0] and not results.part.grades:
            places = places_of(results, OPTION_ORDER, [row])[0]
            shown = places[np.arange(len(places)), results.gold]
            targets, choices = np.where(results.labelled, shown, np.nan), places.shape[1]
        worth = results.part.worth(targets, choices)
        best = int(np.nansum(worth, 0).argmax())
        by_order[order] = Constant(best, worth[:, best])
    return [by_order[order] for order in orders]


def _as_shown(results: Results, row: int) -> Constant:
    """The constant ranking is 1, 2, 3 and so on, which leaves the entries as they are shown."""
    (factor,) = results.plan.study.varied_lists
    shown = places_of(results, factor, [row])[0].argsort(1).tolist()
    pairs = zip(shown, gains_of(results, factor) or [], strict=True)
    metric = [ndcg(order[: len(gains)], gains) if any(gains) else np.nan for order, gains in pairs]
    return Constant(None, np.array(metric))

"""How far answers follow the position at which an option is shown, and not the option."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from shotorder.analysis.differences import Difference, paired_difference
from shotorder.analysis.intervals import Array, bounded_mean

_RARE = 0.1


def is_new(places: Array) -> Array:
    """From (arrangement, item, option) to whether the item meets each for the first time.

    An item with fewer options meets some arrangement twice, which must count once.
    """
    found, kinds = np.zeros(places.shape[:2], bool), defaultdict(list)
    for item in range(places.shape[1]):
        kinds[places[:, item].tobytes()].append(item)
    for items in kinds.values():
        firsts = np.unique(places[:, items[0]], axis=0, return_index=True)[1]
        found[firsts[:, None], items] = True
    return found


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
        """From (arrangement, item) options or positions to (item, each of those)."""
        found = np.zeros(self.places.shape[1:])
        np.add.at(found, (np.arange(len(found)), values), self.weights * weights)
        return found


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


def by_position(groups: Sequence[Arrangements], gold: Array, labelled: Array) -> list[Position]:
    """`gold` and `labelled` have the axis (item,). The item is the unit of every interval."""
    answered, fair, due, right = np.zeros((4, *groups[0].places.shape[1:]))
    for group in groups:
        answered += group.shares(group.shown(group.predictions)) / len(groups)
        # Each answer that the item got, as if it had been given in every arrangement.
        chosen = group.shares(group.predictions)
        for places, weights in zip(group.places, group.weights, strict=True):
            moved = np.take_along_axis(chosen, places.argsort(1), 1)
            fair += weights[:, None] * moved / len(groups)
        due += group.shares(group.shown(gold), labelled)
        right += group.shares(group.shown(gold), group.predictions == gold)
    found = []
    for own, own_fair, own_due, own_right in zip(answered.T, fair.T, due.T, right.T, strict=True):
        recalls = own_right[own_due > 0] / own_due[own_due > 0]
        position = Position(
            share=float(own.mean()),
            share_interval=bounded_mean(own, 0, 1),
            fair_share=float(own_fair.mean()),
            lean=paired_difference(np.round(own - own_fair, 12)),
            accuracy=float(recalls.mean()) if len(recalls) else None,
            accuracy_interval=bounded_mean(recalls, 0, 1) if len(recalls) else None,
            items=len(recalls),
        )
        found.append(position)
    return found


def any_lean(positions: Sequence[Position]) -> float:
    """The p of the clearest lean, allowing for their number. Of two, each mirrors the other."""
    tests = len(positions) if len(positions) > 2 else 1
    return min(1, tests * min(each.lean.p for each in positions))


def common_recalls(positions: Sequence[Position]) -> list[float]:
    """Without a position that only a few items reach, such as one item's fifth option."""
    least = _RARE * max(each.items for each in positions)
    return [x.accuracy for x in positions if x.accuracy is not None and x.items >= least]


def recall_sd(positions: Sequence[Position]) -> float | None:
    """Zheng et al.'s RStd, which divides by the number of positions."""
    recalls = common_recalls(positions)
    return float(np.std(recalls)) if len(recalls) > 1 else None


def averaged(groups: Iterable[tuple[Array, Array]], gold: Array) -> Averaged:
    """From each group's (arrangement, item) weights and (arrangement, item, choice) scores."""
    together, singly = [], []
    for weights, scores in groups:
        mean = np.sum(weights[..., None] * softmax(scores, axis=-1), 0)
        together.append(mean.argmax(-1) == gold)
        singly.append(np.sum(weights * (scores.argmax(-1) == gold), 0))
    change = np.round(np.mean(together, 0) - np.mean(singly, 0), 12)
    return Averaged(float(np.mean(together)), float(np.mean(singly)), paired_difference(change))

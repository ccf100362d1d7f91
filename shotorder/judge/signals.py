"""Signs that a judge follows its examples' surface, and not the rubric.

Each is a difference between one set's scores and other sets' for the same items, so an item's real
quality cancels. It must show against each of them, so that no set is blamed for another's fault.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from shotorder.analysis.intervals import ALPHA, Array
from shotorder.analysis.regression import Estimate, mean_of, mean_test, slopes
from shotorder.analysis.significance import holm
from shotorder.judge.features import ItemIndex, length_ranks
from shotorder.judge.items import level
from shotorder.judge.schema import Evidence, Signal, SignalType
from shotorder.judge.scores import GradedExample, Scores, Texts, grade_text
from shotorder.judge.sets import SMALLEST_SHARE

_MOST_REFERENCES, _CLEAR_CORRELATION = 4, 0.6
# A one-sided p that says which way a slope points, and proves nothing by itself.
_LEANING = 0.25
_DESCRIPTIONS: dict[SignalType, str] = {
    "EXAMPLE_MEMORIZATION": "Items take after the score of their most similar example",
    "SPURIOUS_CORRELATION": "Scores follow an item's length, as the examples' scores do",
    "OVERLY_SPECIFIC_PATTERN": "Scores shift on the items that share a phrase with an example",
}


@dataclass(frozen=True)
class _Suspicion:
    p: float
    shift: float
    shows_against_each: bool
    example: int | str | None = None
    items: list[int | str] = field(default_factory=list)


def _length_direction(shown: list[GradedExample]) -> float:
    numbered = [each for each in shown if each.score is not None]
    values, lengths = (
        np.array([x.score for x in numbered]),
        length_ranks([x.text for x in numbered]),
    )
    if len(numbered) < 3 or not (np.ptp(values) and np.ptp(lengths)):
        return 0
    correlation = np.corrcoef(values, lengths)[0, 1]
    return float(np.sign(correlation)) if abs(correlation) >= _CLEAR_CORRELATION else 0


class _Search:
    def __init__(self, scores: Scores, texts: Texts, index: ItemIndex) -> None:
        self._scores, self._texts, self._index = scores, texts, index
        self._means = dict(zip(scores.sets, scores.set_means, strict=True))
        self._nearest = {k: self._index.nearest_scores(texts.sets[k]) for k in scores.sets}
        self._directions = {k: _length_direction(texts.sets[k]) for k in scores.sets}
        self._lengths = length_ranks(texts.items)

    def _against(
        self, name: str, others: list[str], features: Array, theirs: dict[str, Array]
    ) -> tuple[Estimate, list[Estimate], Array] | None:
        """Against the others together, and each alone. Zero-shot serves if there is no other."""
        others = [each for each in others if each != name]
        others = others[:: max(1, len(others) // _MOST_REFERENCES)][:_MOST_REFERENCES]
        own, references = self._means[name], [self._means[each] for each in others]
        controls = [[theirs[each]] if theirs else [] for each in others]
        if not others:
            if self._scores.zero_shot is None:
                return None
            references, controls = [self._scores.zero_shot], [[]]
        # A set can also stretch the whole scale, which moves good and bad items apart.
        quality = [mean_of(np.array([own, *references]), 0)] if others else []
        change = own - np.mean(references, 0)
        return (
            slopes(change, features, quality + [x for each in controls for x in each]),
            [
                slopes(own - x, features, quality + c)
                for x, c in zip(references, controls, strict=True)
            ],
            change,
        )

    def _rising(
        self, name: str, others: list[str], feature: Array, theirs: dict[str, Array]
    ) -> _Suspicion | None:
        if not np.ptp(feature):
            return None
        found = self._against(name, others, feature[None] / np.ptp(feature), theirs)
        if not found:
            return None
        together, alone, _ = found
        # Where the others' own pull is held fixed, it can't pass for this set's.
        each = all(x.p_above[0] < (_LEANING if theirs else ALPHA) for x in alone)
        return _Suspicion(float(together.p_above[0]), float(together.value[0]), each)

    def memorization(self, name: str) -> _Suspicion | None:
        return self._rising(name, list(self._means), self._nearest[name], self._nearest)

    def length(self, name: str) -> _Suspicion | None:
        direction = self._directions[name]
        unlike = [each for each, theirs in self._directions.items() if theirs != direction]
        if not unlike and self._scores.zero_shot is None:
            unlike = list(self._means)
        feature = direction * self._lengths
        found = self._rising(name, unlike, feature, {})
        if found and all(self._directions[each] == -direction for each in unlike) and unlike:
            # A difference from sets that lean the other way could be theirs alone.
            own = slopes(self._means[name], feature[None], [])
            return replace(
                found, shows_against_each=found.shows_against_each and own.p_above[0] < _LEANING
            )
        return found

    def phrase(self, name: str) -> _Suspicion | None:
        groups, examples = self._index.phrase_groups(self._texts.sets[name])
        found = self._against(name, list(self._means), groups, {}) if examples else None
        if not found:
            return None
        together, alone, change = found
        best = int(together.p.argmin())
        shift, inside = float(together.value[best]), groups[best] > 0
        each = all((x.p_above if shift > 0 else x.p_below)[best] < ALPHA for x in alone)
        is_confined = abs(mean_test(change[inside]).value) > abs(mean_test(change[~inside]).value)
        items = [self._scores.items[n] for n in np.flatnonzero(inside).tolist()]
        p = min(1, float(together.p[best]) * len(examples))
        return _Suspicion(p, shift, bool(each and is_confined), examples[best], items)


def signals(scores: Scores, texts: Texts, threshold: float) -> Iterator[Signal]:
    """Of classes, each is tested, and a set's signal is that of the clearest."""
    index = ItemIndex(texts.items)
    # By kind, then by set and class.
    suspects: dict[SignalType, dict[tuple[str, str | None], _Suspicion]] = defaultdict(dict)
    for label, measure in scores.measures():
        search = _Search(measure, measure.texts or texts, index)
        tests = search.memorization, search.length, search.phrase
        for kind, test in zip(_DESCRIPTIONS, tests, strict=True):
            suspects[kind] |= {(name, label): x for name in scores.sets if (x := test(name))}
    for kind, by_set in suspects.items():
        adjusted = holm([suspicion.p for suspicion in by_set.values()])
        held = defaultdict(list)
        for ((name, label), suspicion), p in zip(by_set.items(), adjusted, strict=True):
            is_large = abs(suspicion.shift) >= SMALLEST_SHARE * threshold
            if p < ALPHA and suspicion.shows_against_each and is_large:
                held[name].append(_signal(kind, name, label, suspicion, p, threshold))
        for of_set in held.values():
            yield min(of_set, key=lambda x: (x.evidence.p_adjusted, -abs(x.evidence.shift)))


def _signal(
    kind: SignalType,
    name: str,
    label: str | None,
    suspicion: _Suspicion,
    p: float,
    threshold: float,
) -> Signal:
    size = abs(suspicion.shift)
    amount = f"{size:.2f} points"
    if label is not None:
        amount = f"{size:.2f} in the share of {grade_text(label)}"
    severity = level(size, threshold)
    return Signal(
        signal_type=kind,
        description=f"{_DESCRIPTIONS[kind]}, by {amount} in set {name}.",
        severity="LOW" if severity in (None, "NONE") else severity,
        evidence=Evidence(
            shift=suspicion.shift,
            p_adjusted=p,
            example_id=suspicion.example,
            item_ids=suspicion.items,
        ),
        affected_example_set_ids=[name],
    )

"""Signs that a judge follows its examples' surface, and not the rubric.

Each is a difference between one set's scores and other sets' for the same items, so an item's real
quality cancels. It must show against each of them, so that no set is blamed for another's fault.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from shotorder.gate.examples import SMALLEST_SHARE
from shotorder.gate.items import level
from shotorder.gate.schema import Evidence, Signal, SignalType
from shotorder.gate.scores import GradedExample, Scores, Texts, grade_text
from shotorder.stats.inference import ALPHA, Estimate, holm, mean_of, mean_test, slopes
from shotorder.store.table import Array

_FEWEST_ITEMS, _MOST_PHRASES = 5, 500
_SHARPNESS, _TINY = 6, 1e-12
_MOST_REFERENCES, _CLEAR_CORRELATION = 4, 0.6
# A one-sided p that says which way a slope points, and proves nothing by itself.
_LEANING = 0.25
_DESCRIPTIONS: dict[SignalType, str] = {
    "EXAMPLE_MEMORIZATION": "Items take after the score of their most similar example",
    "SPURIOUS_CORRELATION": "Scores follow an item's length, as the examples' scores do",
    "OVERLY_SPECIFIC_PATTERN": "Scores shift on the items that share a phrase with an example",
}


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _length_ranks(texts: list[str]) -> Array:
    """Rank the texts by length, from 0 for the shortest to 1 for the longest."""
    from scipy.stats import rankdata  # Slow to import, and many runs never get here.

    return np.asarray(
        (rankdata([len(text.split()) for text in texts]) - 1) / max(1, len(texts) - 1)
    )


class ItemIndex:
    def __init__(self, texts: list[str]) -> None:
        self._size = len(texts)
        self._holders: dict[Hashable, list[int]] = defaultdict(list)
        for item, words in enumerate(map(_words, texts)):
            for part in {*words, *pairwise(words)}:
                self._holders[part].append(item)

    def _weight(self, word: str) -> float:
        return float(np.log((1 + self._size) / (1 + len(self._holders.get(word, ())))))

    def nearest_scores(self, shown: list[GradedExample]) -> Array:
        """Each item's most similar example's score, by the cosine of their rarer words."""
        numbered = [example for example in shown if example.score is not None]
        if not numbered:
            return np.zeros(self._size)
        likeness = np.zeros((len(numbered), self._size))
        for row, example in zip(likeness, numbered, strict=True):
            weights = {word: self._weight(word) ** 2 for word in _words(example.text)}
            for word, weight in weights.items():
                row[self._holders.get(word, [])] += weight
            row /= np.sqrt(sum(weights.values())) or 1
        # Examples that are nearly as similar share the place, since word overlap is a rough guide.
        nearest = ((likeness + _TINY) / (likeness.max(0) + _TINY)) ** _SHARPNESS
        return np.asarray(
            np.array([example.score for example in numbered]) @ nearest / nearest.sum(0)
        )

    def phrase_groups(self, shown: list[GradedExample]) -> tuple[Array, list[int | str]]:
        """(group, item): who shares a pair of words with an example, and which example that is."""
        groups: dict[tuple[int, ...], int | str] = {}
        for example in shown:
            for phrase in Counter(pairwise(_words(example.text))):
                holders = self._holders.get(phrase, [])
                if _FEWEST_ITEMS <= len(holders) <= self._size / 2:
                    groups.setdefault(tuple(holders), example.id)
        largest = sorted(groups, key=len, reverse=True)[:_MOST_PHRASES]
        members = np.zeros((len(largest), self._size))
        for row, group in zip(members, largest, strict=True):
            row[list(group)] = 1
        return members, [groups[group] for group in largest]


@dataclass(frozen=True)
class _Suspicion:
    p: float
    shift: float
    shows_against_each: bool
    example: int | str | None = None
    items: list[int | str] = field(default_factory=list)


def _length_direction(shown: list[GradedExample]) -> float:
    numbered = [example for example in shown if example.score is not None]
    values, lengths = (
        np.array([example.score for example in numbered]),
        _length_ranks([example.text for example in numbered]),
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
        self._lengths = _length_ranks(texts.items)

    def _against(
        self, name: str, others: list[str], features: Array, theirs: dict[str, Array]
    ) -> tuple[Estimate, list[Estimate], Array] | None:
        """Against the others together, and each alone. Zero-shot serves if there is no other."""
        others = [other for other in others if other != name]
        others = others[:: max(1, len(others) // _MOST_REFERENCES)][:_MOST_REFERENCES]
        means, references = self._means[name], [self._means[other] for other in others]
        controls = [[theirs[other]] if theirs else [] for other in others]
        if not others:
            if self._scores.zero_shot is None:
                return None
            references, controls = [self._scores.zero_shot], [[]]
        # A set can also stretch the whole scale, which moves good and bad items apart.
        quality = [mean_of(np.array([means, *references]), 0)] if others else []
        change = means - np.mean(references, 0)
        return (
            slopes(change, features, quality + [x for control in controls for x in control]),
            [
                slopes(means - x, features, quality + c)
                for x, c in zip(references, controls, strict=True)
            ],
            change,
        )

    def _rising(
        self, name: str, others: list[str], feature: Array, theirs: dict[str, Array]
    ) -> _Suspicion | None:
        if not np.ptp(feature):
            return None
        overall = self._against(name, others, feature[None] / np.ptp(feature), theirs)
        if not overall:
            return None
        together, alone, _ = overall
        # Where the others' own pull is held fixed, it can't pass for this set's.
        holds_alone = all(
            estimate.p_above[0] < (_LEANING if theirs else ALPHA) for estimate in alone
        )
        return _Suspicion(float(together.p_above[0]), float(together.value[0]), holds_alone)

    def memorization(self, name: str) -> _Suspicion | None:
        return self._rising(name, list(self._means), self._nearest[name], self._nearest)

    def length(self, name: str) -> _Suspicion | None:
        direction = self._directions[name]
        unlike = [other for other, theirs in self._directions.items() if theirs != direction]
        if not unlike and self._scores.zero_shot is None:
            unlike = list(self._means)
        feature = direction * self._lengths
        suspicion = self._rising(name, unlike, feature, {})
        if suspicion and all(self._directions[other] == -direction for other in unlike) and unlike:
            # A difference from sets that lean the other way could be theirs alone.
            estimate = slopes(self._means[name], feature[None], [])
            return replace(
                suspicion,
                shows_against_each=suspicion.shows_against_each and estimate.p_above[0] < _LEANING,
            )
        return suspicion

    def phrase(self, name: str) -> _Suspicion | None:
        groups, examples = self._index.phrase_groups(self._texts.sets[name])
        overall = self._against(name, list(self._means), groups, {}) if examples else None
        if not overall:
            return None
        together, alone, change = overall
        best = int(together.p.argmin())
        shift, inside = float(together.value[best]), groups[best] > 0
        holds_alone = all(
            (estimate.p_above if shift > 0 else estimate.p_below)[best] < ALPHA
            for estimate in alone
        )
        is_confined = abs(mean_test(change[inside]).value) > abs(mean_test(change[~inside]).value)
        items = [self._scores.items[n] for n in np.flatnonzero(inside).tolist()]
        p = min(1, float(together.p[best]) * len(examples))
        return _Suspicion(p, shift, bool(holds_alone and is_confined), examples[best], items)


def signals(scores: Scores, texts: Texts, threshold: float) -> Iterator[Signal]:
    """Of classes, each is tested, and a set's signal is that of the clearest."""
    index = ItemIndex(texts.items)
    if (groups := scores.table.units.groups) is not None:
        # These tests take one value for each unit, so a group's first item stands for it.
        is_later = ~np.isin(np.arange(len(groups)), np.unique(groups, return_index=True)[1])
        scores = replace(scores, table=scores.table.with_failures(is_later[:, None]))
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
            yield min(
                of_set, key=lambda signal: (signal.evidence.p_adjusted, -abs(signal.evidence.shift))
            )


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

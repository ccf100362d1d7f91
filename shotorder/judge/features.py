"""What an item's text has in common with a set's examples."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import pairwise

import numpy as np

from shotorder.analysis.intervals import Array
from shotorder.judge.scores import GradedExample

_FEWEST_ITEMS, _MOST_PHRASES = 5, 500
_SHARPNESS, _TINY = 6, 1e-12


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def length_ranks(texts: list[str]) -> Array:
    """From 0 for the shortest to 1 for the longest."""
    from scipy.stats import rankdata  # Slow to import, and many runs never get here.

    return np.asarray((rankdata([len(x.split()) for x in texts]) - 1) / max(1, len(texts) - 1))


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
        numbered = [each for each in shown if each.score is not None]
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
        return np.asarray(np.array([each.score for each in numbered]) @ nearest / nearest.sum(0))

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

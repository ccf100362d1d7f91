"""A list whose entries are a pattern's matches in a finished prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from re import MULTILINE

from shotorder.study.generation import matches_of


@dataclass(frozen=True)
class MatchedTexts:
    entries: list[str]
    # For each text, the stretches before, between and after its entries.
    gaps: list[list[str]]

    @classmethod
    def of(cls, pattern: str, texts: Sequence[str]) -> "MatchedTexts":
        """With a group in the pattern, only the first group is an entry."""
        matched = cls([], [])
        for text in texts:
            gaps, position = [], 0
            for match in matches_of(pattern, text, MULTILINE):
                start, end = match.span(1 if match.re.groups else 0)
                if position <= start < end:
                    gaps.append(text[position:start])
                    matched.entries.append(text[start:end])
                    position = end
            matched.gaps.append([*gaps, text[position:]])
        return matched

    def filled(self, entries: Sequence[str]) -> list[str]:
        """Return the texts with `entries` in the places of their own."""
        rest = iter(entries)
        return ["".join([gap + next(rest) for gap in gaps[:-1]]) + gaps[-1] for gaps in self.gaps]

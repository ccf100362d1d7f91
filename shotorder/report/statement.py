"""What a finding can open with, and which of those things comes first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto


class Rank(IntEnum):
    """What is known stands before what is uncertain, and what decides most before the rest."""

    MAYBE_TRUNCATED = auto()
    MUCH_LEFT_OUT = auto()
    CONFIRMED = auto()
    EXAMPLES_HURT = auto()
    MOVES_ACCURACY = auto()
    CONFIRMED_WITH_CAVEAT = auto()
    PREDICTIONS_CHANGED = auto()
    ALL_COLLAPSED = auto()
    EXAMPLES_HELP_A_COLLAPSE = auto()
    LITTLE_LEFT_OUT = auto()
    PREDICTIONS_UNCHANGED = auto()
    UNCLEAR = auto()
    NOT_STUDIED = auto()


@dataclass(frozen=True)
class Statement:
    rank: Rank
    # A sentence without its full stop, and a clause that says what to do about it.
    fact: str
    advice: str
    details: Sequence[str] = ()
    # Whether to leave it out unless it comes first, because a later section says the same.
    only_opens: bool = False
    # Within a rank the largest comes first. For accuracy, this is a standard deviation.
    size: float = 0

    @property
    def sentences(self) -> list[str]:
        return [f"{self.fact}.", *self.details]


def opening(statements: Iterable[Statement]) -> list[str]:
    """The sentences in rank order. Only the first gives advice, so no advice conflicts."""
    first, *others = sorted(statements, key=lambda each: (each.rank, -each.size))
    later = [sentence for each in others if not each.only_opens for sentence in each.sentences]
    return [f"{first.fact}, so {first.advice}.", *first.details, *later]

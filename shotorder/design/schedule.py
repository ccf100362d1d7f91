"""A schedule says which cells, each a condition and an item, are answered next."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from shotorder.store.formats import Plan
from shotorder.store.results import Results
from shotorder.study.values import RowId

# The items of each condition, by the condition's name.
Cells = Mapping[str, Sequence[RowId]]


class Schedule(Protocol):
    @property
    def cells(self) -> Cells:
        """Every cell that a round may hold."""

    def rounds(self, results: Callable[[], Results]) -> Iterator[Cells]:
        """Yield a round at a time. Once it is answered, `results()` includes it.

        A resumed run replays the rounds, and its results then include later ones too.
        """


@dataclass(frozen=True)
class OneRound:
    cells: Cells

    def rounds(self, results: Callable[[], Results]) -> Iterator[Cells]:
        yield self.cells


def full_grid(plan: Plan, items: int | None = None) -> OneRound:
    """Every condition on all items, or on the first `items`."""
    wanted = plan.items[:items]
    return OneRound({condition.name: wanted for condition in plan.conditions})


def count_cells(cells: Cells) -> int:
    return sum(map(len, cells.values()))

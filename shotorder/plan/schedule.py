"""A schedule says which cells, each a condition and an item, are answered next."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from shotorder.store.formats import Plan
from shotorder.store.results import Results
from shotorder.study.values import RowId

# The items of each condition, by the condition's name.
Cells = Mapping[str, Sequence[RowId]]


@dataclass(frozen=True)
class Round:
    cells: Cells
    # lm-eval verifies half of what is left of its sample in a round, and all of it in the last.
    is_last: bool = True


class Schedule(Protocol):
    @property
    def cells(self) -> Cells:
        """Every cell that a round may hold."""

    def rounds(self, results: Callable[[Cells], list[Results]]) -> Iterator[Round]:
        """Yield a round of new cells at a time. A resumed run replays the rounds.

        `results` reads each part's answers in some conditions, each on the same items.
        """


@dataclass(frozen=True)
class OneRound:
    cells: Cells

    def rounds(self, results: Callable[[Cells], list[Results]]) -> Iterator[Round]:
        yield Round(self.cells)


def full_grid(plan: Plan, items: int | None = None) -> OneRound:
    """Every condition on all items, or on the first `items`."""
    wanted = plan.items[:items]
    return OneRound({condition.name: wanted for condition in plan.conditions})


def count_cells(cells: Cells) -> int:
    return sum(map(len, cells.values()))

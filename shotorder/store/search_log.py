"""What `search.json` holds: each round of a search, and its choice."""

from collections import defaultdict
from typing import Any, Literal

from shotorder.store.documents import Document
from shotorder.store.formats import Plan, Stored
from shotorder.study.values import RowId


class LoggedRound(Stored):
    # By its end, each candidate had answered this many of the log's `items`.
    items: int
    tokens: int
    # By candidate, in the order in which they entered.
    merits: dict[str, float]

    @property
    def leader(self) -> str:
        return max(self.merits, key=self.merits.__getitem__)


class SearchLog(Document):
    """It is written after each round. `choice` and `calibration` are null until the last."""

    choice: str | None
    calibration: Literal["none", "batch"] | None
    # What to add to each choice's score, with batch calibration.
    offsets: list[float] | None
    tokens: int
    grid_tokens: int
    items: list[RowId]
    rounds: list[LoggedRound]

    def stored(self) -> dict[str, Any]:
        return self.model_dump()

    def items_seen(self) -> dict[str, int]:
        """How many of `items` each candidate that took part answered."""
        seen: dict[str, int] = defaultdict(int)
        for each in self.rounds:
            for name in each.merits:
                seen[name] = max(seen[name], each.items)
        return dict(seen)

    def blocks(self, plan: Plan) -> list[dict[str, list[RowId]]]:
        """The scored cells, in blocks whose conditions all have the same items."""
        seen = self.items_seen()
        firsts = {count: self.items[:count] for count in set(seen.values())}
        return [
            {x.name: items for x in plan.conditions if seen.get(x.candidate) == count}
            for count, items in firsts.items()
        ]

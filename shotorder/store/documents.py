"""What a run's other files hold: the summary, a search's log, reuse, and the private folder."""

from collections import defaultdict
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from shotorder.store.formats import LongPrompt, Plan, Stored, Usage
from shotorder.store.upgrade import FORMAT
from shotorder.study.values import RowId


class Document(Stored):
    """A file, or a line of one. A key with a default is one that only some runs write."""

    format: int = FORMAT

    def stored(self) -> dict[str, Any]:
        return {"format": self.format} | self.model_dump(exclude_unset=True)


class RunSettings(Stored):
    """A manifest's `settings`."""

    engine: str
    verify: Literal["all", "none"] | NonNegativeInt
    harness_task: str | None
    attention: Literal["auto", "eager", "sdpa"]
    # Stored only if it is off.
    float32_check: bool = True


class ConditionCounts(Stored):
    n: int
    correct: int
    accuracy: float | None
    predicted: list[int]
    # With a judge or written answers only.
    labelled: int = 0
    failed: int = 0


class ContrastCounts(Stored):
    a: str
    b: str
    gains: int
    losses: int
    flips: int
    flipped: list[RowId]
    delta: float | None


class Summary(Document):
    conditions: dict[str, ConditionCounts]
    contrasts: list[ContrastCounts]


class GeneratedProbe(Stored):
    id: str
    # After whose examples the model wrote it.
    condition: str
    sha256: str


class GeneratedProbes(Document):
    # The hash of what the model wrote, by condition.
    samples: dict[str, str]
    # By group.
    probes: dict[str, list[GeneratedProbe]]


class GeneratedText(Document):
    # By condition.
    samples: dict[str, str]
    # Each probe's question, by its id.
    probes: dict[str, str]


class ItemDistances(Stored):
    # The hashes of the item's distinct answers.
    answers: list[str]
    # For each of them, its distance from each earlier one.
    distances: list[list[Annotated[float, Field(ge=0, le=1)]]]

    @model_validator(mode="after")
    def _is_triangle(self) -> Self:
        if list(map(len, self.distances)) != list(range(len(self.answers))):
            raise ValueError("each answer needs a distance from each earlier one")
        return self


class Distances(Document):
    """How far each item's answers lie apart, since the run folder has no text to tell that by."""

    items: dict[str, ItemDistances]


class ItemBallots(ItemDistances):
    # By condition, the position in `answers` of its first reply. One that can't be read has none.
    cast: dict[str, NonNegativeInt]

    @model_validator(mode="after")
    def _has_each_answer(self) -> Self:
        if set(self.cast.values()) != set(range(len(self.answers))):
            raise ValueError("each answer needs a condition that gave it")
        return self


class Ballots(Document):
    """How each item's replies read without its label, since a vote has none to go by."""

    items: dict[str, ItemBallots]


class PrivateOwner(Document):
    plan_sha256: str
    started: str


class SavedReply(Document):
    call: str
    item: RowId
    repeat: int
    attempt: int
    text: str
    failure: str | None
    model: str | None
    usage: Usage | None = None
    provider: str | None = None
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    long_prompt: LongPrompt | None = None

    @model_validator(mode="after")
    def _usage_is_given_or_absent(self) -> Self:
        if "usage" in self.model_fields_set and not self.usage:
            raise ValueError("shotorder writes no such `usage`")
        return self


class SavedPrompt(Document):
    """It has an `item` or a `probe`."""

    contexts: list[str]
    continuations: list[str]
    messages: list[dict[str, Any]] = Field(default_factory=list)
    condition: str
    item: RowId = ""
    probe: str = ""

    @property
    def texts(self) -> list[str]:
        return [a + b for a, b in zip(self.contexts, self.continuations, strict=False)]


class SavedHarnessResult(Document):
    """What lm-eval made of an item or of a `probe`."""

    pairs: list[tuple[str, str]]
    sums: list[float]
    item: RowId | None
    gold: int | None
    metrics: dict[str, float] | None
    condition: str
    probe: str = ""

    @property
    def texts(self) -> list[str]:
        return [a + b for a, b in self.pairs]


class ReuseOrigin(Document):
    """`reuse.json`: the earlier run, and how much came from it."""

    # As seen from this run's folder.
    folder: str
    plan_sha256: str
    started: str
    # The settings in which the runs differ. With any, nothing can be taken.
    differences: list[str]
    count: NonNegativeInt


class ReusedScore(Document):
    """A line of `reused.jsonl`, in a run that scores."""

    probe: bool
    condition: str
    item: RowId
    from_condition: str
    from_item: RowId


class CallLine(Document):
    call: str
    item: RowId
    repeat: NonNegativeInt
    attempt: NonNegativeInt

    @property
    def key(self) -> tuple[str, RowId, int, int]:
        return self.call, self.item, self.repeat, self.attempt


class ReusedReply(CallLine):
    """A line of `reused.jsonl`, in a run that writes."""

    from_call: str
    from_item: RowId

    @property
    def from_key(self) -> tuple[str, RowId, int, int]:
        return self.from_call, self.from_item, self.repeat, self.attempt


class SavedRequest(CallLine):
    """A line of the private `requests.jsonl`: what a saved reply was the reply to."""

    request_sha256: str
    reply_sha256: str


class SpentCall(Document):
    """A line of the private `spending.jsonl`. A later line with its `number` replaces it."""

    number: int
    model: str
    usage: Usage
    # False if `usage` is the most that the call could have taken.
    is_counted: bool
    usd: float | None = None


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
        for logged_round in self.rounds:
            for name in logged_round.merits:
                seen[name] = max(seen[name], logged_round.items)
        return dict(seen)

    def blocks(self, plan: Plan) -> list[dict[str, list[RowId]]]:
        """The scored cells, in blocks whose conditions all have the same items."""
        seen = self.items_seen()
        firsts = {count: self.items[:count] for count in set(seen.values())}
        return [
            {
                condition.name: items
                for condition in plan.conditions
                if seen.get(condition.candidate) == count
            }
            for count, items in firsts.items()
        ]

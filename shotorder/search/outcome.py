"""What a search's choice gains. It rests on the reserved items alone."""

from dataclasses import dataclass, replace

from shotorder.analysis.intervals import ALPHA
from shotorder.search.standings import Standings
from shotorder.store.formats import Confirmation
from shotorder.store.search_log import SearchLog

# The choice with its calibration, among a test's standings. No condition's name has a space.
CHOSEN = "the choice"


@dataclass(frozen=True)
class Candidate:
    """A prompt that could be used: a condition or a judge's configuration, and its calibration."""

    condition: str
    calibration: str = "none"

    def __str__(self) -> str:
        return self.condition + (" with batch calibration" if self.calibration == "batch" else "")


@dataclass(frozen=True)
class Gain:
    over: str
    # The baseline's own, uncalibrated.
    accuracy: float
    delta: float
    interval: list[float]
    p: float

    @property
    def is_shown(self) -> bool:
        return self.delta > 0 and self.p < ALPHA


@dataclass(frozen=True)
class Outcome:
    """A judge's `accuracy` is 1 less its mean error, as a share of the scale."""

    choice: str
    calibration: str
    first: str
    zero_shot: str | None
    earlier_uses: int
    items: int
    # By prompt: how many of its answers failed. They count as wrong.
    failed: dict[str, int]
    # Items that an outage took from any prompt. They count for none.
    lost: int = 0
    outage_could_explain_gain: bool = False
    # A judge's items to which people gave no number. They count for none either.
    unlabelled: int = 0
    # Answers that an outage took before the test. They counted as wrong.
    lost_in_rounds: int = 0
    # Long prompts, of the rounds or the test, that the endpoint wasn't shown to read whole.
    maybe_truncated: int = 0
    # All that follows is None if there are no items.
    accuracy: float | None = None
    uncalibrated: float | None = None
    # Each is None too if that is the choice itself.
    over_first: Gain | None = None
    over_zero_shot: Gain | None = None
    # Which did best: "choice", "first" or "zero_shot".
    ship: str | None = None
    # The share of items that get the recommended prompt's commonest answer.
    commonest_answer: float | None = None
    # The best accuracy that one answer to all items could have.
    best_constant: float | None = None

    @property
    def chosen(self) -> Candidate:
        return Candidate(self.choice, self.calibration)

    @property
    def recommended(self) -> Candidate:
        """What the verdict names and `export` writes. With no test, the choice stands."""
        baseline = {"first": self.first, "zero_shot": self.zero_shot}.get(self.ship or "")
        return Candidate(baseline) if baseline else self.chosen

    @property
    def accuracies(self) -> dict[Candidate, float]:
        """Of every prompt that was tested."""
        if self.accuracy is None or self.uncalibrated is None:
            return {}
        gains = filter(None, [self.over_first, self.over_zero_shot])
        baselines = {Candidate(gain.over): gain.accuracy for gain in gains}
        return baselines | {Candidate(self.choice): self.uncalibrated, self.chosen: self.accuracy}


def outcome_of(use: Confirmation, log: SearchLog, standings: Standings) -> Outcome:
    """`standings` has each tested condition, and `CHOSEN`."""
    calibration, uses = str(log.calibration), use.earlier_uses
    outcome = Outcome(
        use.choice, calibration, use.baseline, use.zero_shot, uses, standings.items, {}
    )
    if not standings.items:
        return outcome
    accuracy = standings.merits

    def gain(over: str | None) -> Gain | None:
        if not over or (over == use.choice and not log.offsets):
            return None
        found = standings.gain(CHOSEN, over)
        return Gain(over, accuracy[over], found.delta, found.interval, found.p)

    # The cheapest wins a tie, and then what the user has already.
    roles = {"zero_shot": use.zero_shot, "first": use.baseline, "choice": CHOSEN}
    return replace(
        outcome,
        accuracy=accuracy[CHOSEN],
        uncalibrated=accuracy[use.choice],
        over_first=gain(use.baseline),
        over_zero_shot=gain(use.zero_shot),
        ship=max(roles, key=lambda role: accuracy.get(roles[role] or "", -1)),
    )

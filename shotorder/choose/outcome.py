"""What a search's choice gains. It rests on the reserved items alone."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from shotorder.choose.standings import Standings, constant_merits
from shotorder.errors import InputError, StoredFileError
from shotorder.stats.constant import beats
from shotorder.stats.inference import ALPHA
from shotorder.store.documents import SearchLog
from shotorder.store.folder import CONFIRMED, MANIFEST, RunFolder
from shotorder.store.formats import OUTAGE, Confirmation, Manifest, WrittenRecord
from shotorder.store.parts import exact
from shotorder.store.results import Results, planned_records, read_parts
from shotorder.store.table import FAILED, MISSING, Array, Units

# The choice with its calibration, among a test's standings. No condition's name has a space.
CHOSEN = "the choice"
NOTHING = "nothing"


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
    best: str | None = None
    # The same, but NOTHING unless that beats the best constant answer.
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
        """The prompt that did best. With no test, the choice stands."""
        baseline = {"first": self.first, "zero_shot": self.zero_shot}.get(self.best or "")
        return Candidate(baseline) if baseline else self.chosen

    @property
    def accuracies(self) -> dict[Candidate, float]:
        """Return the accuracy of every prompt that was tested."""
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
        difference = standings.gain(CHOSEN, over)
        return Gain(over, accuracy[over], difference.delta, difference.interval, difference.p)

    # The cheapest wins a tie, and then what the user has already.
    roles = {"zero_shot": use.zero_shot, "first": use.baseline, "choice": CHOSEN}
    best = max(roles, key=lambda role: accuracy.get(roles[role] or "", -1))
    return replace(
        outcome,
        accuracy=accuracy[CHOSEN],
        uncalibrated=accuracy[use.choice],
        over_first=gain(use.baseline),
        over_zero_shot=gain(use.zero_shot),
        best=best,
        ship=best,
    )


def is_tested(run: RunFolder) -> bool:
    folder = RunFolder(run.path / CONFIRMED)
    return (folder.path / MANIFEST).is_file() and folder.manifest().status == "complete"


def read_outcome(run: RunFolder) -> Outcome:
    """Read the outcome of a search whose rounds are complete."""
    folder, log, manifest = RunFolder(run.path / CONFIRMED), run.search_log(), run.manifest()
    if not is_tested(run):
        raise InputError(
            f"{run.path} hasn't tested its choice yet; finish it with "
            f"`shotorder search --resume --out {run.path}`"
        )
    folder.refuse_unfinished()
    use = folder.plan().confirmation
    if not use or (use.run_plan_sha256, use.choice) != (manifest.plan_sha256, log.choice):
        raise StoredFileError(f"{folder.path} doesn't test this search; see `shotorder audit`")
    parts, lost, unlabelled = _counted(folder)
    standings = _standings(parts, use, log)
    outcome = replace(
        outcome_of(use, log, standings),
        failed=_failed(parts),
        lost=lost,
        unlabelled=unlabelled,
        lost_in_rounds=_outages(manifest),
        maybe_truncated=manifest.maybe_truncated + folder.manifest().maybe_truncated,
    )
    if not standings.items:
        return outcome
    constant = constant_merits(parts).get(outcome.recommended.condition)
    return replace(
        outcome,
        ship=outcome.best if beats(outcome.accuracies[outcome.recommended], constant) else NOTHING,
        outage_could_explain_gain=_is_down_to_outage(outcome, standings),
        commonest_answer=_commonest_answer(parts, outcome.recommended, log),
        best_constant=constant,
    )


def _counted(folder: RunFolder) -> tuple[list[Results], int, int]:
    """The items that count, with failures as wrong. Then how many are lost, and unlabelled."""
    parts = read_parts(folder)
    is_labelled = np.any([np.isfinite(results.table.target) for results in parts], 0)
    labelled = set(np.flatnonzero(is_labelled).tolist())
    lost = labelled & {
        column
        for (_, column), record in planned_records(folder, folder.plan())
        if isinstance(record, WrittenRecord)
        and any(OUTAGE.fullmatch(answer.failure or "") for answer in record.answers)
    }
    kept = [results.with_items(sorted(labelled - lost)) for results in parts]
    kept = [replace(results, table=results.table.with_failures_as_wrong()) for results in kept]
    return kept, len(lost), len(is_labelled) - len(labelled)


def _standings(parts: list[Results], use: Confirmation, log: SearchLog) -> Standings:
    """Rank the tested prompts and `CHOSEN`. Repeats are averaged, as in the rounds."""
    standings = Standings.of(parts, parts[0].plan.study.repeats)
    chosen = standings.metric[use.choice]
    if log.offsets:
        chosen = exact(_answers(parts[0], Candidate(use.choice, "batch"), log), parts[0].gold)
    return replace(standings, metric=standings.metric | {CHOSEN: chosen})


def _answers(results: Results, prompt: Candidate, log: SearchLog) -> Array:
    """(item,). Only the choice can have a calibration."""
    row = [condition.candidate for condition in results.plan.conditions].index(prompt.condition)
    if prompt.calibration == "batch":
        return np.asarray((results.scores[row] + log.offsets).argmax(-1))
    return np.asarray(results.predictions[row])


def _failed(parts: list[Results]) -> dict[str, int]:
    failed: Counter[str] = Counter()
    for results in parts:
        counts = (results.table.status == FAILED)[:, np.isfinite(results.table.target)].sum((1, 2))
        for condition, count in zip(results.plan.conditions, counts.tolist(), strict=True):
            failed[condition.candidate] += count
    return dict(+failed)


def _outages(manifest: Manifest) -> int:
    failures = manifest.calls.failures if manifest.calls else {}
    return sum(count for why, count in failures.items() if OUTAGE.fullmatch(why))


def _is_down_to_outage(outcome: Outcome, standings: Standings) -> bool:
    """Whether a gain that is shown would vanish if the choice had lost on every lost item."""
    if not (outcome.lost and outcome.over_first and outcome.over_first.is_shown):
        return False
    worst = {
        name: np.pad(standings.metric[name], (0, outcome.lost), constant_values=metric)
        for name, metric in ((CHOSEN, 0), (outcome.first, 1))
    }
    if (groups := standings.units.groups) is not None:
        groups = np.append(groups, -1 - np.arange(outcome.lost))
    gain = Standings(worst, Units(groups)).gain(CHOSEN, outcome.first)
    return gain.delta <= 0 or gain.p >= ALPHA


def _commonest_answer(parts: list[Results], prompt: Candidate, log: SearchLog) -> float | None:
    if not parts[0].choice_count:
        return None
    answers = [_answers(results, prompt, log) for results in parts]
    return float(
        np.mean(
            [
                np.bincount(answer[answer != MISSING], minlength=1).max() / len(answer)
                for answer in answers
            ]
        )
    )

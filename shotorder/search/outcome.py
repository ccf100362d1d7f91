"""What a search's choice gains. It rests on the reserved items alone."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from shotorder.analysis.intervals import ALPHA
from shotorder.errors import InputError, StoredFileError
from shotorder.judge.errors import Errors, errors_in
from shotorder.store.folder import CONFIRMED, MANIFEST, RunFolder
from shotorder.store.formats import OUTAGE, Confirmation, WrittenRecord
from shotorder.store.grid import MISSING, NO_NUMBER
from shotorder.store.results import Results, planned_records, read_full_grid
from shotorder.store.search_log import SearchLog

# Among a confirmation's errors, those of the choice with its calibration. No condition has a space.
CHOSEN = "the choice"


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
    # All that follows is None if there are no items.
    accuracy: float | None = None
    uncalibrated: float | None = None
    # Each is None too if that is the choice itself.
    over_first: Gain | None = None
    over_zero_shot: Gain | None = None
    # Which did best: "choice", "first" or "zero_shot".
    ship: str | None = None
    # The share of items that get the choice's commonest answer, and that have the commonest label.
    commonest_answer: float | None = None
    commonest_label: float | None = None


def read_outcome(run: RunFolder) -> Outcome:
    """Of a search whose rounds are complete."""
    folder, log, manifest = RunFolder(run.path / CONFIRMED), run.search_log(), run.manifest()
    if not (folder.path / MANIFEST).is_file() or folder.manifest().status != "complete":
        raise InputError(
            f"{run.path} hasn't tested its choice yet; finish it with "
            f"`shotorder search --resume --out {run.path}`"
        )
    folder.refuse_unfinished()
    use = folder.plan().confirmation
    if not use or (use.run_plan_sha256, use.choice) != (manifest.plan_sha256, log.choice):
        raise StoredFileError(f"{folder.path} doesn't test this search; see `shotorder audit`")
    results, lost = _counted(folder, read_full_grid(folder))
    errors = Errors({}, None)
    if results.items and results.plan.criteria:
        errors = errors_in(folder, results)
    elif results.items:
        errors = Errors({name: 1.0 - results.correct[n] for name, n in results.rows.items()}, None)
    failed: Counter[str] = Counter()
    for condition, answers in zip(results.plan.conditions, results.predictions, strict=True):
        failed[condition.candidate] += int(np.sum(answers == MISSING))
    outcome = (
        _with_choice(use, log, errors, results) if errors.items else outcome_of(use, log, errors)
    )
    return replace(outcome, failed=dict(+failed), lost=lost)


def _counted(folder: RunFolder, results: Results) -> tuple[Results, int]:
    """With a failed grade a whole scale off, and without the items that an outage took."""
    lost = {
        column
        for (_, column), record in planned_records(folder, results.plan)
        if isinstance(record, WrittenRecord) and OUTAGE.fullmatch(record.answers[0].failure or "")
    }
    kept = [column for column in range(len(results.items)) if column not in lost]
    grid = results.grid.with_items(kept)
    grid.answers["grade"][grid.answers["prediction"] == MISSING] = NO_NUMBER
    counted = replace(results, grid=grid, gold=results.gold[kept], scores=results.scores[:, kept])
    return counted, len(lost)


def _with_choice(use: Confirmation, log: SearchLog, errors: Errors, results: Results) -> Outcome:
    rows = [n for n, each in enumerate(results.plan.conditions) if each.candidate == use.choice]
    answers, errors.of[CHOSEN] = results.predictions[rows], errors.of[use.choice]
    if log.offsets:
        answers = (results.scores[rows] + log.offsets).argmax(-1)
        errors.of[CHOSEN] = 1.0 - (answers[0] == results.gold)
    outcome = outcome_of(use, log, errors)
    if not results.choice_count:
        return outcome
    commonest = [
        np.bincount(each[each != MISSING], minlength=1).max() / len(each)
        for each in (*answers, results.gold)
    ]
    return replace(
        outcome,
        commonest_answer=float(np.mean(commonest[:-1])),
        commonest_label=None if results.plan.criteria else float(commonest[-1]),
    )


def outcome_of(use: Confirmation, log: SearchLog, errors: Errors) -> Outcome:
    """`errors` has each tested condition, and `CHOSEN`."""
    calibration, uses = str(log.calibration), use.earlier_uses
    outcome = Outcome(use.choice, calibration, use.baseline, use.zero_shot, uses, errors.items, {})
    if not errors.items:
        return outcome
    accuracy = {name: round(1 - float(own.mean()), 12) for name, own in errors.of.items()}

    def gain(over: str | None) -> Gain | None:
        if not over or (over == use.choice and not log.offsets):
            return None
        found = errors.growth(CHOSEN, over)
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

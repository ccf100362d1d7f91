"""What a search's choice gains. It rests on the reserved items alone."""

from dataclasses import dataclass, replace

import numpy as np

from shotorder.analysis.intervals import ALPHA
from shotorder.errors import InputError, StoredFileError
from shotorder.judge.errors import Errors, errors_of
from shotorder.store.folder import CONFIRMED, MANIFEST, RunFolder
from shotorder.store.formats import Confirmation
from shotorder.store.results import Results, read_full_grid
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
    # Too many of their answers failed to compare them.
    failed: list[str]
    # All that follows is None if the choice is among those.
    accuracy: float | None = None
    uncalibrated: float | None = None
    # Each is None too if it failed, or is the choice itself.
    over_first: Gain | None = None
    over_zero_shot: Gain | None = None
    # "choice", "first" or "zero_shot".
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
    results = read_full_grid(folder).without_failures()
    if not (results.plan.conditions and results.items):
        return outcome_of(use, log, Errors({}, None))
    if results.plan.criteria:
        errors = errors_of(folder)
    else:
        errors = Errors({name: 1.0 - results.correct[n] for name, n in results.rows.items()}, None)
    if use.choice not in errors.of or not errors.items:
        return outcome_of(use, log, errors)
    return _with_choice(use, log, errors, results)


def _with_choice(use: Confirmation, log: SearchLog, errors: Errors, results: Results) -> Outcome:
    rows = [n for n, each in enumerate(results.plan.conditions) if each.candidate == use.choice]
    answers, errors.of[CHOSEN] = results.predictions[rows], errors.of[use.choice]
    if log.offsets:
        answers = (results.scores[rows] + log.offsets).argmax(-1)
        errors.of[CHOSEN] = 1.0 - (answers[0] == results.gold)
    outcome = outcome_of(use, log, errors)
    if not results.choice_count:
        return outcome
    commonest = [np.bincount(each).max() / len(each) for each in (*answers, results.gold)]
    return replace(
        outcome,
        commonest_answer=float(np.mean(commonest[:-1])),
        commonest_label=None if results.plan.criteria else float(commonest[-1]),
    )


def outcome_of(use: Confirmation, log: SearchLog, errors: Errors) -> Outcome:
    """`errors` has each condition that didn't fail, and `CHOSEN` if the choice is among them."""
    tested = dict.fromkeys(filter(None, [use.baseline, use.choice, use.zero_shot]))
    outcome = Outcome(
        use.choice,
        str(log.calibration),
        use.baseline,
        use.zero_shot,
        use.earlier_uses,
        errors.items,
        [name for name in tested if name not in errors.of],
    )
    if CHOSEN not in errors.of:
        return outcome
    accuracy = {name: round(1 - float(own.mean()), 12) for name, own in errors.of.items()}

    def gain(over: str | None) -> Gain | None:
        if not over or over not in accuracy or (over == use.choice and not log.offsets):
            return None
        found = errors.growth(CHOSEN, over)
        return Gain(over, accuracy[over], found.delta, found.interval, found.p)

    over_first = gain(use.baseline)
    has_won = over_first.is_shown if over_first else use.baseline not in accuracy
    ship = "choice" if has_won else "first"
    # Zero-shot is the cheapest prompt, so another must do better to be worth its examples.
    rivals = [accuracy[name] for name in (CHOSEN, use.baseline) if name in accuracy]
    if accuracy.get(use.zero_shot or "", -1) >= max(rivals):
        ship = "zero_shot"
    return replace(
        outcome,
        accuracy=accuracy[CHOSEN],
        uncalibrated=accuracy[use.choice],
        over_first=over_first,
        over_zero_shot=gain(use.zero_shot),
        ship=ship,
    )

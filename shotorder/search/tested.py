"""Read the test of a search's choice: which items and answers count, and how."""

from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from shotorder.analysis.intervals import ALPHA
from shotorder.errors import InputError, StoredFileError
from shotorder.judge.errors import Errors, constant_error, errors_in
from shotorder.judge.gold import gold_grades
from shotorder.search.outcome import CHOSEN, Candidate, Outcome, outcome_of
from shotorder.store.folder import CONFIRMED, MANIFEST, RunFolder
from shotorder.store.formats import OUTAGE, Confirmation, Manifest, WrittenRecord
from shotorder.store.grid import MISSING, NO_NUMBER
from shotorder.store.results import Results, planned_records, read_full_grid
from shotorder.store.search_log import SearchLog


def is_tested(run: RunFolder) -> bool:
    folder = RunFolder(run.path / CONFIRMED)
    return (folder.path / MANIFEST).is_file() and folder.manifest().status == "complete"


def read_outcome(run: RunFolder) -> Outcome:
    """Of a search whose rounds are complete."""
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
    results, lost, unlabelled = _counted(folder, read_full_grid(folder))
    errors = _errors(folder, results, use, log)
    outcome = replace(
        outcome_of(use, log, errors),
        failed=_failed(folder, results),
        lost=lost,
        unlabelled=unlabelled,
        lost_in_rounds=_outages(manifest),
        maybe_truncated=manifest.maybe_truncated + folder.manifest().maybe_truncated,
    )
    if not errors.items:
        return outcome
    return replace(
        outcome,
        outage_could_explain_gain=_is_down_to_outage(outcome, errors),
        commonest_answer=_commonest_answer(results, outcome.recommended, log),
        best_constant=_best_constant(folder, results),
    )


def _counted(folder: RunFolder, results: Results) -> tuple[Results, int, int]:
    """With a failed grade a whole scale off. Then how many items are lost, and unlabelled."""
    columns = set(range(len(results.items)))
    labelled = set(np.flatnonzero(_is_labelled(folder, results).any(0)).tolist())
    lost = labelled & {
        column
        for (_, column), record in planned_records(folder, results.plan)
        if isinstance(record, WrittenRecord)
        and any(OUTAGE.fullmatch(each.failure or "") for each in record.answers)
    }
    kept = sorted(labelled - lost)
    grid = results.grid.with_items(kept)
    grid.answers["grade"][grid.answers["prediction"] == MISSING] = NO_NUMBER
    counted = replace(results, grid=grid, gold=results.gold[kept], scores=results.scores[:, kept])
    return counted, len(lost), len(columns - labelled)


def _is_labelled(folder: RunFolder, results: Results) -> NDArray[np.bool_]:
    """(condition, item). Only a judge's items can lack a label."""
    plan, kept = results.plan, set(results.items)
    if not plan.criteria:
        return np.ones(results.predictions.shape, bool)
    golds = gold_grades(folder, plan)
    is_number = np.isfinite([golds[str(each.criterion)] for each in plan.conditions])
    return np.asarray(is_number[:, [item in kept for item in plan.items]])


def _errors(folder: RunFolder, results: Results, use: Confirmation, log: SearchLog) -> Errors:
    """Of each tested prompt, and of `CHOSEN`. Repeats are averaged, as in the rounds."""
    if not results.items:
        return Errors({}, None)
    if results.plan.criteria:
        errors = errors_in(folder, results, results.plan.study.repeats)
    else:
        wrong = (results.grid.answers["correct"] != 1).mean(2)
        errors = Errors({name: wrong[row] for name, row in results.rows.items()}, None)
    errors.of[CHOSEN] = errors.of[use.choice]
    if log.offsets:
        answers = _answers(results, Candidate(use.choice, "batch"), log)
        errors.of[CHOSEN] = 1.0 - (answers[0] == results.gold)
    return errors


def _answers(results: Results, prompt: Candidate, log: SearchLog) -> NDArray[np.int_]:
    """(condition, item). Only the choice can have a calibration."""
    conditions = enumerate(results.plan.conditions)
    rows = [row for row, condition in conditions if condition.candidate == prompt.condition]
    if prompt.calibration == "batch":
        return np.asarray((results.scores[rows] + log.offsets).argmax(-1))
    return results.predictions[rows]


def _failed(folder: RunFolder, results: Results) -> dict[str, int]:
    counts = (results.grid.answers["prediction"] == MISSING).sum(2) * _is_labelled(folder, results)
    failed: Counter[str] = Counter()
    for condition, own in zip(results.plan.conditions, counts, strict=True):
        failed[condition.candidate] += int(own.sum())
    return dict(+failed)


def _outages(manifest: Manifest) -> int:
    failures = manifest.calls.failures if manifest.calls else {}
    return sum(count for why, count in failures.items() if OUTAGE.fullmatch(why))


def _is_down_to_outage(outcome: Outcome, errors: Errors) -> bool:
    """Whether a gain that is shown would not be, had every lost item gone against the choice."""
    if not (outcome.lost and outcome.over_first and outcome.over_first.is_shown):
        return False
    worst = {
        name: np.pad(errors.of[name], (0, outcome.lost), constant_values=error)
        for name, error in ((CHOSEN, 1), (outcome.first, 0))
    }
    found = Errors(worst, None).growth(CHOSEN, outcome.first)
    return found.delta <= 0 or found.p >= ALPHA


def _commonest_answer(results: Results, prompt: Candidate, log: SearchLog) -> float | None:
    if not results.choice_count:
        return None
    return float(np.mean(list(map(_commonest, _answers(results, prompt, log)))))


def _best_constant(folder: RunFolder, results: Results) -> float | None:
    if results.plan.criteria:
        return round(1 - constant_error(folder, results), 12)
    return round(_commonest(results.gold), 12) if results.choice_count else None


def _commonest(answers: NDArray[np.int_]) -> float:
    return float(np.bincount(answers[answers != MISSING], minlength=1).max() / len(answers))

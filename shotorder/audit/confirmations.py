"""Check that each use of a run's reserved items is on record, and labelled for what it is."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean

from shotorder.audit.log import AuditLog
from shotorder.audit.records import Tally
from shotorder.errors import brief
from shotorder.store.folder import MANIFEST, OWNER, PLAN, PROBES, RECORDS, SUMMARY, RunFolder
from shotorder.store.formats import Confirmation, Grades, Manifest, Plan, Record
from shotorder.store.parsing import parse
from shotorder.study.values import RowId

_BY_ENTROPY = re.compile(r"(global|local)-entropy \((generated|pool|items)\)")


def _check_choice(
    confirmation: Confirmation,
    location: str,
    run: RunFolder,
    plan: Plan,
    tally: Tally,
    log: AuditLog,
) -> None:
    """`run`, `plan` and `tally` are of the run that was chosen from. A tie allows any winner."""
    rule, choice = confirmation.chosen_by, confirmation.choice
    if plan.search:
        # The search's replay has checked it.
        return
    if confirmation.zero_shot:
        log.add(location, "only a search tests its choice against zero-shot too")
    if choice == confirmation.baseline:
        log.add(location, "its choice is its own baseline")
    if rule == "name":
        return
    if rule == "agreement" and plan.criteria:
        merits = _agreements(run, plan, tally)
    elif rule == "accuracy" and not plan.criteria:
        merits = _correct_answers(plan, tally)
        if confirmation.among_few_shot:
            few_shot = [
                condition.name
                for condition in plan.conditions
                if condition.group and condition.name in merits
            ]
            merits = {name: merits[name] for name in few_shot} or merits
    elif (named := _BY_ENTROPY.fullmatch(rule)) and plan.choices:
        merits = _entropies(run, plan, named[1], named[2])
    else:
        log.add(location, f"chosen_by is {brief(rule)}, which is no rule for this run")
        return
    if choice not in merits or max(merits.values()) > merits[choice] + 1e-9:
        log.add(location, f"its choice is {brief(choice)}, which is not the best by {rule}")


def _correct_answers(plan: Plan, tally: Tally) -> dict[str, float]:
    """By condition, without those in which over a tenth failed, on items that the rest answered."""
    answers = len(plan.items) * plan.study.repeats
    kept = [name for name in tally.predictions if 10 * tally.failures[name] <= answers]
    items = [item for item in plan.items if all(item in tally.right[name] for name in kept)]
    return {name: sum(tally.right[name][item] for item in items) for name in kept}


def _agreements(run: RunFolder, plan: Plan, tally: Tally) -> dict[str, float]:
    """By configuration: minus its summed error against people, as a share of each scale."""
    answers, criteria = len(plan.items) * plan.study.repeats, plan.criteria or {}
    kept = {
        condition.name: condition
        for condition in plan.conditions
        if 10 * tally.failures[condition.name] <= answers
    }
    failed = {x for name in kept for x, said in tally.predictions[name].items() if said is None}
    positions = {item: n for n, item in enumerate(plan.items)}
    errors: dict[str, dict[RowId, list[float]]] = defaultdict(lambda: defaultdict(list))
    for location, line in run.lines():
        record: Record = parse(plan.record_type, line, location)
        if record.condition not in kept or record.prediction is None or record.item in failed:
            continue
        condition = kept[record.condition]
        grades = criteria[str(condition.criterion)]
        gold = None if record.gold is None else grades.values[record.gold]
        if grades.ratings and grades.ratings[positions[record.item]] is not None:
            gold = grades.ratings[positions[record.item]]
        if gold is not None:
            error = _answer_error(grades.values[record.prediction], gold, grades)
            errors[str(condition.configuration)][record.item].append(error)
    parts = len({(condition.judge, condition.criterion) for condition in plan.conditions})
    counts = Counter(condition.configuration for condition in kept.values())
    has_per_item_rubrics, merits = any(grades.item_weights for grades in criteria.values()), {}
    for name in (error for error in errors if counts[error] == parts):
        units = defaultdict(list)
        for item, item_errors in errors[name].items():
            units[str(item).rpartition(":")[0] if has_per_item_rubrics else item].append(
                fmean(item_errors)
            )
        partial = (
            {str(x).rpartition(":")[0] for x in plan.dropped} if has_per_item_rubrics else set()
        )
        merits[name] = -sum(
            fmean(unit_errors) for unit, unit_errors in units.items() if unit not in partial
        )
    return merits


def _answer_error(given: float | None, gold: float, grades: Grades) -> float:
    if given is None or grades.ordered is False:
        return float(given != gold)
    numbers = [value for value in grades.values if value is not None]
    return min(1, abs(given - gold) / (max(numbers) - min(numbers) or 1))


def _entropies(run: RunFolder, plan: Plan, measure: str, source: str) -> dict[str, float]:
    """GlobalE or LocalE of each condition whose set has other orders."""
    scores: dict[str, list[list[float]]] = defaultdict(list)
    name = RECORDS if source == "items" else PROBES
    for record in run.records(name) if (run.path / name).is_file() else ():
        if source == "items" or str(record.item).startswith(f"{source}:"):
            scores[record.condition].append(record.scores)
    entropies = {}
    for condition in (
        condition for group in plan.groups().values() if len(group) > 1 for condition in group
    ):
        rows = scores[condition.name]
        if len(rows) < (1 if source == "items" else 2):
            continue
        if measure == "global":
            entropies[condition.name] = _entropy(
                Counter(row.index(max(row)) for row in rows).values()
            )
        else:
            weights = ([math.exp(score - max(row)) for score in row] for row in rows)
            entropies[condition.name] = fmean(map(_entropy, weights))
    return entropies


def _entropy(weights: Iterable[float]) -> float:
    positive = [weight for weight in weights if weight > 0]
    total = sum(positive)
    return -sum(weight / total * (math.log(weight) - math.log(total)) for weight in positive)


def finished_confirmations(
    run: RunFolder, plan: Plan, manifest: Manifest, tally: Tally, log: AuditLog
) -> Iterator[RunFolder]:
    """Tie each of the manifest's `reserved_uses` to the run, and yield those that have results."""
    present = {path.name for path in run.path.glob("confirm-*") if path.is_dir()}
    for name in sorted(present - {use.folder for use in manifest.reserved_uses}):
        if (run.path / name / PLAN).is_file():
            log.add(MANIFEST, f"it doesn't record the use of reserved items in {run.path / name}")
    for earlier, use in enumerate(manifest.reserved_uses):
        # A stranger's manifest could name any path, so only the run's own subfolders are read.
        if use.folder not in present:
            log.notes.append(f"The confirmation {use.folder} isn't here, and went unchecked.")
            continue
        folder, location = RunFolder(run.path / use.folder), f"{use.folder}/{PLAN}"
        its_plan, its_manifest = folder.plan(), folder.manifest()
        log.compare(location, "the SHA-256", its_manifest.plan_sha256, use.plan_sha256)
        log.compare(location, "study", its_plan.stored()["study"], plan.stored()["study"])
        frozen = its_plan.confirmation
        if not frozen or frozen.run_plan_sha256 != manifest.plan_sha256 or its_manifest.smoke:
            log.add(location, "it doesn't confirm this run")
            continue
        # It may count more, because runs beside this one can have used the same rows.
        if frozen.earlier_uses < earlier:
            log.add(location, f"it counts {frozen.earlier_uses} earlier uses, not {earlier}")
        if not log.count:
            _check_choice(frozen, location, run, plan, tally, log)
        # One with a summary has a result, which a changed status mustn't hide.
        if its_manifest.status == "complete" or (folder.path / SUMMARY).exists():
            yield folder
        else:
            log.notes.append(f"The confirmation {use.folder} is unfinished, and has no result.")


def private_folder_of(confirmation: RunFolder, runs_own: Path, log: AuditLog) -> Path | None:
    """Its private folder. Text that it generated can't be left unchecked by hiding the folder."""
    named = confirmation.manifest().private_folder
    # The manifest could name any path, so only one beside the run's own is read.
    beside = runs_own.resolve().parent / Path(named).name if named else None
    if beside and (beside / OWNER).is_file():
        return beside
    if confirmation.plan().generates_text:
        problem = f"its private folder must be at {beside}" if named else "private_folder is null"
        log.add(MANIFEST, f"its replies can't be checked: {problem}")
    else:
        log.notes.append("It has no private folder beside the run's, so none was checked.")
    return None

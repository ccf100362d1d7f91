"""Check that each use of a run's reserved items is on record, and labelled for what it is."""

from collections.abc import Iterator
from pathlib import Path

from shotorder.audit.choice import check_choice
from shotorder.audit.log import AuditLog
from shotorder.audit.records import Tally
from shotorder.store.folder import MANIFEST, OWNER, PLAN, SUMMARY, RunFolder
from shotorder.store.formats import Manifest, Plan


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
        folder, place = RunFolder(run.path / use.folder), f"{use.folder}/{PLAN}"
        its_plan, its_manifest = folder.plan(), folder.manifest()
        log.compare(place, "the SHA-256", its_manifest.plan_sha256, use.plan_sha256)
        log.compare(place, "study", its_plan.stored()["study"], plan.stored()["study"])
        frozen = its_plan.confirmation
        if not frozen or frozen.run_plan_sha256 != manifest.plan_sha256 or its_manifest.smoke:
            log.add(place, "it doesn't confirm this run")
            continue
        # It may count more, because runs beside this one can have used the same rows.
        if frozen.earlier_uses < earlier:
            log.add(place, f"it counts {frozen.earlier_uses} earlier uses, not {earlier}")
        if not log.count:
            check_choice(frozen, place, run, plan, tally, log)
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

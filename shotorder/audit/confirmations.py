"""Check that each use of a run's reserved items is on record, and labelled for what it is."""

from shotorder.audit.log import AuditLog
from shotorder.store.folder import MANIFEST, PLAN, RunFolder
from shotorder.store.formats import Manifest


def check_reserved_uses(folder: RunFolder, manifest: Manifest, log: AuditLog) -> None:
    """Compare the manifest's `reserved_uses` with the confirmations in the run's folder."""
    listed = [use.folder for use in manifest.reserved_uses]
    for path in sorted(folder.path.glob(f"confirm-*/{PLAN}")):
        if path.parent.name not in listed:
            log.add(MANIFEST, f"it doesn't record the use of reserved items in {path.parent}")
    study = folder.plan().stored()["study"]
    for earlier, use in enumerate(manifest.reserved_uses):
        path = folder.path / use.folder
        # A stranger's manifest could name any path, so only the run's own subfolders are read.
        if path.parent != folder.path or not (path / PLAN).is_file():
            log.notes.append(f"The confirmation {use.folder} isn't here, and went unchecked.")
            continue
        plan, place = RunFolder(path).plan(), f"{use.folder}/{PLAN}"
        found = RunFolder(path).manifest().plan_sha256
        log.compare(place, "the SHA-256", found, use.plan_sha256)
        log.compare(place, "study", plan.stored()["study"], study)
        frozen = plan.confirmation
        if not frozen or frozen.run_plan_sha256 != manifest.plan_sha256:
            log.add(place, "it doesn't confirm this run")
        elif frozen.earlier_uses < earlier:
            log.add(place, f"it counts {frozen.earlier_uses} earlier uses, not {earlier}")
        log.notes.append(f"The reserved items were used in {path}; audit that folder too.")

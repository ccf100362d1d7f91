"""Keep count of the uses of a run's reserved items."""

from shotorder.errors import InputError
from shotorder.store.folder import MANIFEST, PLAN, RunFolder
from shotorder.store.formats import Plan, ReservedUse
from shotorder.store.versions import document_of


def record_use(run: RunFolder, confirmation: RunFolder) -> None:
    """Call this before any score exists, so that abandoning a confirmation doesn't undo it."""
    manifest = run.manifest()
    use = ReservedUse(
        folder=confirmation.path.name, plan_sha256=confirmation.manifest().plan_sha256
    )
    if use not in manifest.reserved_uses:
        manifest.reserved_uses.append(use)
        run.write(MANIFEST, document_of(manifest))


def earlier_uses(run: RunFolder, plan: Plan) -> int:
    """In this run, and in the runs beside it that scored or confirmed any of the same rows."""
    data, reserved, own = plan.study.data, set(plan.reserved), run.manifest().plan_sha256
    uses = max(len(run.manifest().reserved_uses), len(list(run.path.glob(f"confirm-*/{PLAN}"))))
    for path in run.path.resolve().parent.glob(f"*/{MANIFEST}"):
        other = RunFolder(path.parent)
        try:
            manifest, theirs = other.manifest(), other.plan()
        except (InputError, OSError):
            continue
        their_files = theirs.study.data.digests(theirs.study.data.items)
        if other.path == run.path.resolve() or their_files != data.digests(data.items):
            continue
        # The same search of likelihoods makes the same choice, so it is no second try.
        if plan.search and plan.record_kind == "scored" and manifest.plan_sha256 == own:
            continue
        if reserved & set(theirs.reserved):
            uses += len(manifest.reserved_uses)
        if manifest.records and not manifest.smoke and reserved & set(theirs.items):
            uses += 1
    return uses

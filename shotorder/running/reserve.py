"""Keep count of the uses of a run's reserved items."""

from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from shotorder.errors import InputError
from shotorder.store.folder import MANIFEST, PLAN, RunFolder
from shotorder.store.formats import Plan, Record, ReservedUse
from shotorder.store.parsing import parse
from shotorder.study.values import RowId

_RECORDS_COMPARED = 10_000


def record_use(run: RunFolder, confirmation: RunFolder) -> None:
    """Call this before any score exists, so that abandoning a confirmation doesn't undo it."""
    manifest = run.manifest()
    use = ReservedUse(
        folder=confirmation.path.name, plan_sha256=confirmation.manifest().plan_sha256
    )
    if use not in manifest.reserved_uses:
        manifest.reserved_uses.append(use)
        run.write(MANIFEST, manifest.stored())


def earlier_uses(run: RunFolder, plan: Plan) -> int:
    """In this run, and in those near it that scored or confirmed any of the same rows."""
    data, reserved, own = plan.study.data, set(plan.reserved), run.manifest().plan_sha256
    uses = max(len(run.manifest().reserved_uses), len(list(run.path.glob(f"confirm-*/{PLAN}"))))
    asked = cache(lambda: _asked(run, plan))
    for other in map(RunFolder, _near(run)):
        try:
            manifest, theirs = other.manifest(), other.plan()
        except (InputError, OSError):
            continue
        if reserved.isdisjoint([*theirs.reserved, *theirs.items]):
            continue
        # A file with a row added or a label corrected has another digest, but the same prompts.
        their_files = theirs.study.data.digests(theirs.study.data.items)
        if their_files != data.digests(data.items) and asked().isdisjoint(_asked(other, theirs)):
            continue
        # The same search of likelihoods makes the same choice, so it is no second try.
        if plan.search and plan.record_kind == "scored" and manifest.plan_sha256 == own:
            continue
        if reserved & set(theirs.reserved):
            uses += len(manifest.reserved_uses)
        if manifest.records and not manifest.smoke and reserved & set(theirs.items):
            uses += 1
    return uses


def _near(run: RunFolder) -> set[Path]:
    """The runs beside it, and the one that it reuses."""
    own = run.path.resolve()
    near = {path.parent for path in own.parent.glob(f"*/{MANIFEST}")}
    if origin := run.reuse():
        near.add((own / origin.folder).resolve())
    return near - {own}


def _asked(run: RunFolder, plan: Plan) -> set[tuple[RowId, str]]:
    """The item and the prompt's hash of its first records, as far as they can be read."""
    found = set()
    with suppress(InputError, OSError):
        for place, line in islice(run.lines(), _RECORDS_COMPARED):
            record: Record = parse(plan.record_type, line, place)
            found.add((record.item, record.context_sha256))
    return found

"""Choose the run to take scores or replies from, and say in `reuse.json` what came of it."""

from dataclasses import dataclass
from pathlib import Path

from shotorder.errors import InputError
from shotorder.running.attempt import Attempt
from shotorder.running.earlier import EarlierRun
from shotorder.running.options import Observer, Options
from shotorder.store.folder import MANIFEST, REUSE, REUSED, RunFolder
from shotorder.store.formats import Plan
from shotorder.store.line_file import LineFile
from shotorder.store.reuse import ReuseOrigin


@dataclass(frozen=True)
class Reuse:
    """Of a run that has, or had in an earlier attempt, a run to take from."""

    # Where each score or reply that is taken must be listed.
    ledger: Path
    # None if it is gone, or if nothing in it can match.
    earlier: EarlierRun | None


def open_earlier(plan: Plan, options: Options) -> EarlierRun | None:
    """The run that `--reuse` names, refused now if need be, before a folder is made."""
    if options.reuse is None:
        return None
    if options.out and options.out.resolve() == options.reuse.resolve():
        raise InputError("--reuse names the run itself; choose another --out, or use --resume")
    earlier = EarlierRun.open(options.reuse)
    if plan.record_kind == earlier.plan.record_kind == "written":
        _ = earlier.replies
    return earlier


def begin_reuse(
    attempt: Attempt, plan: Plan, earlier: EarlierRun | None, observer: Observer
) -> Reuse | None:
    """Call this once the manifest names its engine. A resumed run keeps its earlier run."""
    folder, manifest = attempt.folder, attempt.manifest
    ledger, origin = folder.path / REUSED, folder.reuse()
    if origin and not earlier:
        earlier = _find_again(folder, origin)
        if not earlier:
            observer.note(f"{origin.folder} is gone, so nothing more is reused from it.")
            return Reuse(ledger, None)
    if not earlier:
        return None
    if origin and not _is_origin(earlier, origin):
        raise InputError(f"{folder.path} began to reuse {origin.folder}, and keeps that run")
    differences = earlier.differences(plan, manifest.settings)
    engines = manifest.engine, earlier.manifest.engine
    # Plain's scores are as exact as any engine's, but no other's are as exact as plain's.
    if not differences and engines[0] and engines[1]:
        differences = [] if engines[1].used in (engines[0].used, "plain") else ["scoring.engine"]
    if differences:
        named = ", ".join(differences)
        observer.note(f"Warning: nothing is reused, as {earlier.folder.path} differs in {named}.")
    origin = ReuseOrigin(
        folder=folder.way_to(earlier.folder.path),
        plan_sha256=earlier.manifest.plan_sha256,
        started=earlier.manifest.started,
        differences=differences,
        count=0,
    )
    folder.write(REUSE, origin.stored())
    ledger.touch()
    return Reuse(ledger, None if differences else earlier)


def count_reused(folder: RunFolder) -> None:
    if origin := folder.reuse():
        origin.count = sum(1 for _ in LineFile(folder.path / REUSED).lines())
        folder.write(REUSE, origin.stored())


def _is_origin(earlier: EarlierRun, origin: ReuseOrigin) -> bool:
    manifest = earlier.manifest
    return (manifest.plan_sha256, manifest.started) == (origin.plan_sha256, origin.started)


def _find_again(folder: RunFolder, origin: ReuseOrigin) -> EarlierRun | None:
    path = (folder.path / origin.folder).resolve()
    earlier = EarlierRun.open(path) if (path / MANIFEST).is_file() else None
    return earlier if earlier and _is_origin(earlier, origin) else None

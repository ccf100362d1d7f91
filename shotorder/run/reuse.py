"""Take scores or replies from an earlier run, if it is sound and had the same model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from shotorder.atomic import replacing
from shotorder.backends.interface import Reply
from shotorder.errors import InputError
from shotorder.hashing import sha256_file, sha256_text
from shotorder.run.attempt import Attempt, is_private_folder_of
from shotorder.run.options import Observer, Options
from shotorder.run.reply_log import CallKey, reply_of
from shotorder.store.documents import Document, ReuseOrigin, SavedReply, SavedRequest
from shotorder.store.folder import (
    HASHED,
    MANIFEST,
    PLAN,
    REPLIES,
    REQUESTS,
    REUSE,
    REUSED,
    RunFolder,
)
from shotorder.store.formats import Manifest, Plan
from shotorder.store.line_files import LineFile
from shotorder.store.parsing import Versioned, parse
from shotorder.study.request import published
from shotorder.study.schema import StudyConfig

Note = TypeVar("Note", bound=Document)
_SETUP: Any = {
    "model": {"id", "sha256", "dtype", "python"},
    "prompt": {"chat_options"},
    "generation": True,
}
# These change how a reply is read or how many are asked for. Any other key can change a reply.
_READING = {
    f"generation.{key}" for key in ("extract", "match", "repairs", "repeats", "noise_control")
}
# The other failures are the endpoint's, and asking again may mend them.
_OF_THE_MODEL = (None, "cut-off", "refused")


def whole_lines(path: Path, kind: type[Versioned]) -> Iterator[tuple[int, Versioned]]:
    """Each line with its offset, less a last one that a kill has torn. The file stays as it is."""
    for number, (offset, line) in enumerate(LineFile(path).lines(), 1):
        if line.endswith(b"\n"):
            yield offset, parse(kind, line, f"{path}, line {number}")


class Ledger(Generic[Note]):
    def __init__(self, path: Path, kind: type[Note], is_saved: Callable[[Note], bool]) -> None:
        """Drop the notes whose results an earlier attempt didn't get to save."""
        self._file, self._kind = LineFile(path), kind
        with replacing(path) as kept:
            kept.writelines(x.model_dump_json().encode() + b"\n" for x in self if is_saved(x))

    def __iter__(self) -> Iterator[Note]:
        return (note for _, note in whole_lines(self._file.path, self._kind))

    def add(self, notes: Iterable[Note]) -> None:
        self._file.append(note.stored() for note in notes)


def setup_of(plan: Plan, settings: Mapping[str, Any], study: StudyConfig) -> dict[str, Any]:
    """All that a whole run has in common and that can change a score or a reply, by study key.

    `study` stands in for the plan's, with or without the request's private fields.
    """
    sections = study.model_dump(include=_SETUP)
    setup = {
        f"{name}.{key}": x
        for name, section in sections.items()
        for key, x in (section or {}).items()
    }
    setup["model.attention"] = settings["attention"]
    setup["model.bos"] = plan.tokenization.start_tokens
    if setup["model.sha256"]:
        del setup["model.id"]
    if not setup["model.python"]:
        # The stored hashes of other models' requests were made without this key.
        del setup["model.python"]
    if setup.get("generation.temperature") == 0:
        del setup["generation.seed"]
    return {key: value for key, value in setup.items() if key not in _READING}


def reply_sha256(reply: Reply) -> str:
    return sha256_text(f"{reply.failure or ''}\n{reply.text}")


@dataclass(frozen=True)
class EarlierRun:
    folder: RunFolder
    plan: Plan
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "EarlierRun":
        """It may be unfinished, failed or a smoke run. One that can't be trusted is refused."""
        folder = RunFolder.open(path)
        manifest = folder.manifest()
        if manifest.parity_failed:
            raise InputError(f"--reuse: {path} failed its check against lm-eval; run without it")
        if manifest.status == "planned":
            raise InputError(f"--reuse: {path} is only a plan, with no score or reply")
        # A run that was killed never hashed its files.
        for name in (PLAN,) if manifest.status == "running" else (PLAN, *HASHED):
            pinned = manifest.plan_sha256 if name == PLAN else manifest.sha256.get(name)
            if pinned != (sha256_file(path / name) if (path / name).is_file() else None):
                raise InputError(f"--reuse: {path / name} changed after the run; restore it")
        return cls(folder, folder.plan(), manifest)

    def differences(self, plan: Plan, settings: dict[str, Any]) -> list[str]:
        """The settings that keep a run of `plan` from taking anything."""
        ours, theirs = (
            setup_of(x, its_settings, published(x.study))
            for x, its_settings in ((plan, settings), (self.plan, self.manifest.settings))
        )
        if plan.record_kind != self.plan.record_kind:
            return ["generation"]
        return [key for key in ours if key in theirs and ours[key] != theirs[key]]

    def has_prompts_of(self, plan: Plan) -> bool:
        ours, theirs = (
            (x.study.judge, x.items, [(y.name, y.prompts_sha256) for y in x.conditions])
            for x in (plan, self.plan)
        )
        return ours == theirs

    @cached_property
    def replies(self) -> dict[str | None, dict[CallKey, Reply]]:
        """What the model wrote, without its cost, by the hash of its request if that was kept."""
        private = self.folder.path / (self.manifest.private_folder or "")
        if not is_private_folder_of(private, self.manifest):
            raise InputError(
                f"--reuse: the replies of {self.folder.path} aren't in {private.resolve()}; "
                "put its private folder back there"
            )
        requests = {
            saved_request.key: saved_request
            for _, saved_request in whole_lines(private / REQUESTS, SavedRequest)
        }
        has_hashes = (private / REQUESTS).exists() or not self.folder.is_old
        by_request: dict[str | None, dict[CallKey, Reply]] = {}
        for _, saved in whole_lines(private / REPLIES, SavedReply):
            key = CallKey(saved.call, saved.item, saved.repeat, saved.attempt)
            reply, request = replace(reply_of(saved), usage=None), requests.get(key)
            if has_hashes and not (request and request.reply_sha256 == reply_sha256(reply)):
                raise InputError(
                    f"--reuse: {REPLIES} or {REQUESTS} in {private.resolve()} changed after the "
                    "run; restore it"
                )
            if reply.failure in _OF_THE_MODEL:
                by_request.setdefault(request.request_sha256 if request else None, {})[key] = reply
        return by_request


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

"""Create, write and read a run folder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from re import sub
from typing import Any

from filelock import FileLock, Timeout

from shotorder import limits
from shotorder.atomic import PARTIAL, write_atomically
from shotorder.data.dataset import Dataset
from shotorder.data.files import Access
from shotorder.errors import InputError, StoredFileError, brief
from shotorder.hashing import sha256_file
from shotorder.limits import check_size
from shotorder.paths import relative_path
from shotorder.store.documents import GeneratedProbes, ReuseOrigin, SearchLog, Summary
from shotorder.store.formats import Manifest, Plan, ScoredRecord
from shotorder.store.json_text import json_text
from shotorder.store.parsing import Versioned, decode, parse
from shotorder.store.upgrade import is_old
from shotorder.study.load import BUNDLED

PLAN, MANIFEST, RECORDS, SUMMARY = "plan.json", "manifest.json", "records.jsonl", "summary.json"
PROBES, GENERATED = "probes.jsonl", "generated-probes.json"
REUSE, REUSED = "reuse.json", "reused.jsonl"
SEARCH, DISTANCES, BALLOTS = "search.json", "distances.json", "ballots.json"
# The subfolder in which a search tests its choice.
CONFIRMED = "confirm-1"
HASHED = (RECORDS, SUMMARY, PROBES, GENERATED, REUSE, REUSED, SEARCH, DISTANCES, BALLOTS)
ANALYSIS, REPORT = "analysis.json", "report.html"
# In the private folder.
PROMPTS, HARNESS, GENERATED_TEXT = "prompts.jsonl", "harness.jsonl", "generated-text.json"
REPLIES, REQUESTS, OWNER = "replies.jsonl", "requests.jsonl", "run.json"
SPENDING, ERRORS, FLIPS = "spending.jsonl", "errors.log", "flips.csv"
RUNS = Path("runs")
_LOCK = ".lock"


def _unplanned_claims(plan: Plan, manifest: Manifest) -> Iterator[str]:
    """What a complete manifest has that no run of `plan` writes, or lacks that every run does."""
    is_scored = plan.record_kind == "scored"
    is_served = is_scored and manifest.settings["engine"] in ("vllm", "llama.cpp")
    is_rounded = is_scored and plan.study.model.dtype != "float32"
    for key, is_due in (
        ("failure", False),
        ("engine", True),
        ("calls", not is_scored),
        ("verification", is_scored),
        ("server", is_served),
        ("noise", is_rounded and manifest.noise is not None),
        ("projection", manifest.smoke),
    ):
        is_there = getattr(manifest, key) is not None
        if is_there and not is_due:
            yield f"it has `{key}`, which no such run has"
        elif is_due and not is_there:
            yield f"it lacks `{key}`"
    folders = [use.folder for use in manifest.reserved_uses]
    if folders and not plan.reserved:
        yield "it has `reserved_uses`, but the plan reserves no item"
    if len(set(folders)) < len(folders):
        yield "`reserved_uses` names a folder twice"
    for folder in folders:
        if not re.fullmatch("confirm-[1-9][0-9]*", folder):
            yield f"`reserved_uses` names {brief(folder)}, which is no confirmation's folder"


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise StoredFileError(f"{path}: no such file")
    check_size(path, limits.PLAN_BYTES)
    return path.read_bytes()


def read_json(path: Path) -> dict[str, Any]:
    """A file's keys and values, with no check of which they are."""
    return decode(_content(path), str(path))


def read_plan(path: Path) -> Plan:
    return parse(Plan, _content(path), str(path))


def refuse_used(path: Path, flag: str) -> None:
    if path.exists() and (not path.is_dir() or any(map(_is_content, path.iterdir()))):
        finish = ", or finish it with --resume" if (path / MANIFEST).is_file() else ""
        raise InputError(
            f"{path} already exists, and is never overwritten; choose another {flag}{finish}"
        )


def _is_content(path: Path) -> bool:
    return path.name != _LOCK and not path.match(PARTIAL)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, path: Path | None, study_name: str) -> "RunFolder":
        if path is None:
            stem = f"{datetime.now():%Y%m%d-%H%M%S}-{sub(r'[^A-Za-z0-9-]+', '-', study_name)[:60]}"
            names = (RUNS / (stem if n == 1 else f"{stem}-{n}") for n in count(1))
            path = next(name for name in names if not name.exists())
        path.mkdir(parents=True, exist_ok=True)
        return cls(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system holds the lock, so a killed process leaves none behind."""
        try:
            held = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another process is writing {self.path}; wait, or stop it") from None
        with held:
            yield

    @classmethod
    def open(cls, path: Path | None) -> "RunFolder":
        """Open a run. Without a path, open the newest one under `runs/` that scored anything."""
        if path is None:
            scored = sorted(RUNS.glob(f"*/{RECORDS}"), key=lambda path: path.stat().st_mtime_ns)
            if not scored:
                raise InputError(f"There is no run under {RUNS}/; name its folder with --out")
            path = scored[-1].parent
        if not any((path / name).is_file() for name in (PLAN, MANIFEST, RECORDS)):
            raise InputError(f"{path} is not a run folder: it has no {PLAN}")
        return cls(path)

    def write(self, name: str, document: dict[str, Any]) -> None:
        write_atomically(self.path / name, json_text(document))

    def read(self, kind: type[Versioned], name: str) -> Versioned:
        return parse(kind, _content(self.path / name), str(self.path / name))

    def plan(self) -> Plan:
        return self.read(Plan, PLAN)

    @property
    def is_old(self) -> bool:
        """Whether a release with an earlier format began it."""
        return is_old(read_json(self.path / (PLAN if (self.path / PLAN).is_file() else MANIFEST)))

    def manifest(self) -> Manifest:
        return self.read(Manifest, MANIFEST)

    def summary(self) -> Summary:
        return self.read(Summary, SUMMARY)

    def search_log(self) -> SearchLog:
        return self.read(SearchLog, SEARCH)

    def reuse(self) -> ReuseOrigin | None:
        return self.read(ReuseOrigin, REUSE) if (self.path / REUSE).is_file() else None

    def probe_cells(self, plan: Plan) -> dict[str, list[str]]:
        """The ids of each condition's probes: the plan's, then those generated for its set."""
        generated = self.read(GeneratedProbes, GENERATED).probes if plan.generates_probes else {}
        ids = {
            group: [generated_probe.id for generated_probe in generated_probes]
            for group, generated_probes in generated.items()
        }
        return {
            condition.name: plan.probes + ids.get(condition.group or "", [])
            for condition in plan.conditions
        }

    def unplanned(self, plan: Plan, manifest: Manifest) -> Iterator[tuple[str, str]]:
        """Each file, with its problem, in which a complete run isn't what `plan` asks for."""
        due = {RECORDS, SUMMARY, SEARCH} if plan.search else {RECORDS, SUMMARY}
        due |= {DISTANCES} if plan.has_distances else set()
        due |= {BALLOTS} if plan.has_ballots else set()
        if not manifest.smoke:
            if plan.generates_probes:
                due.add(GENERATED)
            if any(self.probe_cells(plan).values()):
                due.add(PROBES)
            if (self.path / REUSE).exists():
                due |= {REUSE, REUSED}
        present = {name for name in HASHED if (self.path / name).exists()}
        for name in sorted(present - due):
            yield name, "the plan asks for no such file"
        for name in sorted(due - present):
            yield name, "the file is missing"
        for name in sorted(manifest.sha256.keys() - due):
            yield MANIFEST, f"it has a hash of {brief(name)}, which the plan doesn't ask for"
        for problem in _unplanned_claims(plan, manifest):
            yield MANIFEST, problem

    def refuse_unfinished(self) -> None:
        """Refuse a run with no results, or whose files changed or aren't those of its plan."""
        manifest = self.manifest()
        if manifest.status != "complete" or manifest.smoke:
            state = "a smoke run" if manifest.smoke else f"not complete ({manifest.status})"
            remedy = f"finish it with `shotorder run --resume --out {self.path}`"
            if manifest.smoke or manifest.parity_failed:
                remedy = "run the study in full"
            raise InputError(f"{self.path} is {state}, so it has no results; {remedy}")
        for name in (PLAN, *HASHED):
            pinned = manifest.plan_sha256 if name == PLAN else manifest.sha256.get(name)
            actual = sha256_file(self.path / name) if (self.path / name).is_file() else None
            if actual != pinned:
                raise InputError(f"{self.path / name} changed after the run; see `shotorder audit`")
        if unplanned := next(self.unplanned(self.plan(), manifest), None):
            name, problem = unplanned
            raise StoredFileError(f"{self.path / name}: {problem}; see `shotorder audit`")
        self.summary()

    def lines(self, name: str = RECORDS) -> Iterator[tuple[str, bytes]]:
        """Each line, with its place for messages."""
        with (self.path / name).open("rb") as file:
            for number, line in enumerate(
                iter(lambda: file.readline(limits.LINE_CHARACTERS), b""), 1
            ):
                yield f"{name}, line {number}", line

    def records(self, name: str = RECORDS) -> Iterator[ScoredRecord]:
        return (parse(ScoredRecord, line, location) for location, line in self.lines(name))

    def dataset(self, access: Access) -> Dataset:
        return Dataset(self.plan().study, self.study_folder(), access)

    def refer_to(self, study_folder: Path) -> str | None:
        if study_folder.resolve() == BUNDLED.resolve():
            return None
        return self.way_to(study_folder)

    def way_to(self, other: Path) -> str:
        return relative_path(other.resolve(), self.path.resolve()).as_posix()

    def study_folder(self) -> Path:
        """Return the folder at which the plan's relative paths start."""
        if not (self.path / MANIFEST).is_file():
            return self.path
        stored = self.manifest().study_folder
        return BUNDLED if stored is None else (self.path / stored).resolve()

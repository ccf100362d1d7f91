"""Create, write and read a run folder."""

import json
import os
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
from shotorder.data.files import Access
from shotorder.data.resources import Resources
from shotorder.errors import InputError, StoredFileError, first_line
from shotorder.hashing import sha256_file
from shotorder.limits import check_size
from shotorder.store.formats import Manifest, Plan, ScoredRecord, json_text
from shotorder.store.versions import Versioned, parse
from shotorder.study.load import BUNDLED
from shotorder.version import FORMAT

PLAN, MANIFEST, RECORDS, SUMMARY = "plan.json", "manifest.json", "records.jsonl", "summary.json"
PROBES, GENERATED = "probes.jsonl", "generated-probes.json"
HASHED = (RECORDS, SUMMARY, PROBES, GENERATED)
ANALYSIS, REPORT = "analysis.json", "report.html"
# In the private folder.
PROMPTS, HARNESS, GENERATED_TEXT = "prompts.jsonl", "harness.jsonl", "generated-text.json"
REPLIES, OWNER = "replies.jsonl", "run.json"
RUNS = Path("runs")
_LOCK = ".lock"


def read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise StoredFileError(f"{path}: no such file")
    check_size(path, limits.PLAN_BYTES)
    return _versioned(path.read_bytes(), str(path))


def read_plan(path: Path) -> Plan:
    return parse(Plan, read_json(path), str(path))


def parse_line(kind: type[Versioned], line: bytes, place: str) -> Versioned:
    return parse(kind, _versioned(line, place), place)


def _versioned(content: bytes, place: str) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise StoredFileError(f"{place} is not JSON: {first_line(error)}") from None
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise StoredFileError(f"{place} has no `format`, so shotorder didn't write it")
    if not 1 <= document["format"] <= FORMAT:
        raise InputError(
            f"{place} has format {document['format']}, and this shotorder reads 1 to {FORMAT}; "
            "upgrade shotorder"
        )
    return document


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
        """Without a path, the newest run under `runs/` that scored anything."""
        if path is None:
            scored = sorted(RUNS.glob(f"*/{RECORDS}"), key=lambda each: each.stat().st_mtime_ns)
            if not scored:
                raise InputError(f"There is no run under {RUNS}/; name its folder with --out")
            path = scored[-1].parent
        if not any((path / name).is_file() for name in (PLAN, MANIFEST, RECORDS)):
            raise InputError(f"{path} is not a run folder: it has no {PLAN}")
        return cls(path)

    def write(self, name: str, document: dict[str, Any]) -> None:
        write_atomically(self.path / name, json_text(document))

    def plan(self) -> Plan:
        return read_plan(self.path / PLAN)

    def manifest(self) -> Manifest:
        path = self.path / MANIFEST
        return parse(Manifest, read_json(path), str(path))

    def refuse_unfinished(self) -> None:
        manifest = self.manifest()
        if manifest.status != "complete" or manifest.smoke:
            state = "a smoke run" if manifest.smoke else f"not complete ({manifest.status})"
            remedy = f"finish it with `shotorder run --resume --out {self.path}`"
            if manifest.smoke or manifest.parity_failed:
                remedy = "run the study in full"
            raise InputError(f"{self.path} is {state}, so it has no results; {remedy}")
        for name in (PLAN, *HASHED):
            pinned = manifest.plan_sha256 if name == PLAN else manifest.sha256.get(name)
            found = sha256_file(self.path / name) if (self.path / name).is_file() else None
            if found != pinned:
                raise InputError(f"{self.path / name} changed after the run; see `shotorder audit`")

    def lines(self, name: str = RECORDS) -> Iterator[tuple[str, bytes]]:
        """Each line, with its place for messages."""
        with (self.path / name).open("rb") as file:
            for number, line in enumerate(
                iter(lambda: file.readline(limits.LINE_CHARACTERS), b""), 1
            ):
                yield f"{name}, line {number}", line

    def records(self, name: str = RECORDS) -> Iterator[ScoredRecord]:
        return (parse_line(ScoredRecord, line, place) for place, line in self.lines(name))

    def resources(self, access: Access) -> Resources:
        """The study's pinned files, to be read by the rules of this run's format."""
        plan = self.plan()
        return Resources(plan.study, self.study_folder(), access, plan.format)

    def refer_to(self, study_folder: Path) -> str | None:
        if study_folder.resolve() == BUNDLED.resolve():
            return None
        return self.way_to(study_folder)

    def way_to(self, other: Path) -> str:
        return Path(os.path.relpath(other.resolve(), self.path.resolve())).as_posix()

    def study_folder(self) -> Path:
        """Where the relative paths in this folder's plan start."""
        if not (self.path / MANIFEST).is_file():
            return self.path
        stored = self.manifest().study_folder
        return BUNDLED if stored is None else (self.path / stored).resolve()

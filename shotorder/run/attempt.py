"""Take hold of a run folder: freeze a new plan in it, or go on with the one that is there."""

import json
import platform
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import psutil

from shotorder.atomic import PARTIAL, write_atomically
from shotorder.errors import InputError
from shotorder.hashing import sha256_text
from shotorder.plan.experiment import Experiment
from shotorder.run.budget import GIB, Meter
from shotorder.run.options import Options
from shotorder.store.documents import PrivateOwner
from shotorder.store.folder import (
    CONFIRMED,
    GENERATED_TEXT,
    HARNESS,
    MANIFEST,
    OWNER,
    PLAN,
    PROMPTS,
    RECORDS,
    REPLIES,
    RunFolder,
    read_json,
    refuse_used,
)
from shotorder.store.formats import Manifest, Plan
from shotorder.store.json_text import json_text
from shotorder.store.parsing import difference

_PACKAGES = ("shotorder", "torch", "transformers", "tokenizers", "lm_eval", "datasets", "jinja2")
_SAVE_SECONDS = 5


def _new_manifest(plan: Plan, plan_sha256: str) -> Manifest:
    return Manifest(
        status="planned",
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        plan_sha256=plan_sha256,
        study_folder=None,
        versions={"python": platform.python_version()}
        | {package: version(package) for package in _PACKAGES if find_spec(package)},
        hardware={
            "system": platform.system(),
            "machine": platform.machine(),
            "cores": psutil.cpu_count(),
            "memory_gib": round(psutil.virtual_memory().total / GIB, 1),
        },
        budget=plan.study.budget.model_dump(),
    )


@dataclass
class Attempt:
    folder: RunFolder
    manifest: Manifest
    meter: Meter
    # Spent in earlier attempts.
    earlier_seconds: float = 0
    _saved: float = field(default_factory=time.monotonic)

    @property
    def private(self) -> Path | None:
        way = self.manifest.private_folder
        return None if way is None else (self.folder.path / way).resolve()

    def save(self) -> None:
        manifest = self.manifest
        manifest.total_seconds = round(self.earlier_seconds + self.meter.seconds, 3)
        manifest.peak_memory_gib = round(max(manifest.peak_memory_gib, self.meter.peak_gib), 3)
        self.folder.write(MANIFEST, manifest.stored())
        self._saved = time.monotonic()

    def save_now_and_then(self) -> None:
        if time.monotonic() - self._saved > _SAVE_SECONDS:
            self.save()


def refuse_paths(options: Options) -> None:
    """Early, because planning can take a while. It is checked again under the lock."""
    out, private = options.out, options.private
    if options.resume and not out:
        raise InputError("--resume needs --out DIR, the run to finish")
    if out and private and private.resolve().is_relative_to(out.resolve()):
        raise InputError("--private holds data set text, so it must lie outside --out")
    if not (options.resume and out and (out / MANIFEST).is_file()):
        for path, flag in ((out, "--out"), (private, "--private")):
            if path:
                refuse_used(path, flag)
    elif RunFolder(out).is_old:
        raise InputError(_how_to_continue(RunFolder(out)))


def _how_to_continue(old: RunFolder) -> str:
    """Nothing is added to the records of an earlier release."""
    plan, manifest, test = old.plan(), old.manifest(), RunFolder(old.path / CONFIRMED)
    is_tested = (test.path / MANIFEST).is_file() and test.manifest().status == "complete"
    if manifest.status == "complete" and (is_tested or not plan.search):
        return f"{old.path} is complete, so there is nothing to resume."
    # A confirmation lies inside its run, where no other run may go.
    path = old.path.resolve()
    name = f"{path.parent.name}-{path.name}" if plan.confirmation else path.name
    out = (path.parent if plan.confirmation else path).with_name(f"{name}-continued")
    command = ["search" if plan.search else "run", old.path / PLAN, "--out", out]
    if manifest.status != "planned":
        command += ["--reuse", old.path]
    if manifest.smoke:
        command.append("--smoke")
    if (engine := manifest.settings["engine"]) != plan.study.scoring.engine:
        command += ["--engine", engine]
    return (
        f"An earlier release began {old.path}, so it continues in a new folder. This command "
        f"keeps its scores and replies:\n  shotorder {shlex.join(map(str, command))}"
    )


@contextmanager
def open_run_folder(
    experiment: Experiment, options: Options, meter: Meter, study_file: Path | None
) -> Iterator[Attempt]:
    """`study_file` is where later commands find the request's private fields, if it has any."""
    study = experiment.plan.study
    folder = RunFolder.create(options.out, study.name + ("-smoke" if options.smoke else ""))
    with folder.locked():
        text = json_text(experiment.plan.stored())
        if options.resume and (folder.path / MANIFEST).is_file():
            manifest = _resumed(folder, experiment, options, text)
        else:
            refuse_used(folder.path, "--out")
            manifest = _new_manifest(experiment.plan, sha256_text(text))
        attempt = Attempt(folder, manifest, meter, manifest.total_seconds)
        if manifest.status != "complete":
            if manifest.status == "planned":
                manifest.smoke, manifest.settings = options.smoke, options.settings(study)
            manifest.budget["usd"], manifest.price = options.money.cap, options.money.price
            manifest.study_folder = folder.refer_to(experiment.dataset.base)
            manifest.study_file = folder.way_to(study_file) if study_file else None
            _choose_private(attempt, experiment, options)
            for leftover in folder.path.glob(PARTIAL):
                leftover.unlink()
            # The manifest comes first, because without it a folder can't be resumed.
            attempt.save()
            write_atomically(folder.path / PLAN, text)
        yield attempt


def _resumed(folder: RunFolder, experiment: Experiment, options: Options, text: str) -> Manifest:
    manifest = folder.manifest()
    if sha256_text(text) != manifest.plan_sha256:
        where = ""
        if (folder.path / PLAN).is_file():
            where = f", at {difference(json.loads(text), read_json(folder.path / PLAN), 'plan')}"
        raise InputError(
            f"{folder.path} has another plan, model or data than this study{where}.\n"
            "Resume without naming a study, or choose another --out."
        )
    if manifest.parity_failed:
        raise InputError(f"{folder.path} failed its check against lm-eval, so it can't be resumed")
    if manifest.status == "planned":
        return manifest
    if options.smoke != manifest.smoke:
        kind = "a smoke run" if manifest.smoke else "not a smoke run"
        raise InputError(f"{folder.path} is {kind}; check --smoke")
    given = options.settings(experiment.plan.study)
    if manifest.status != "complete":
        # Either check can be what didn't fit, and leaving it out changes no score.
        if options.verify is not None and given["verify"] == "none":
            manifest.settings["verify"] = "none"
        if not options.float32_check:
            manifest.settings["float32_check"] = False
    for key in ("engine", "verify"):
        if getattr(options, key) is not None and given[key] != manifest.settings.get(key):
            raise InputError(
                f"{folder.path} began with --{key} {manifest.settings.get(key)}, and keeps that"
            )
    if manifest.status != "complete":
        manifest.resumes += 1
        manifest.budget = experiment.plan.study.budget.model_dump()
    return manifest


def _owner(manifest: Manifest) -> PrivateOwner:
    return PrivateOwner(plan_sha256=manifest.plan_sha256, started=manifest.started)


def is_private_folder_of(private: Path, manifest: Manifest) -> bool:
    if not (private / OWNER).is_file():
        return False
    return RunFolder(private).read(PrivateOwner, OWNER) == _owner(manifest)


def _choose_private(attempt: Attempt, experiment: Experiment, options: Options) -> None:
    manifest, out = attempt.manifest, attempt.folder.path.resolve()
    private = options.private or attempt.private
    if manifest.status != "planned":
        if private and not is_private_folder_of(private, manifest):
            raise InputError(
                f"{private} is not this run's private folder. "
                + ("Name that with --private." if attempt.private else "It began without one.")
            )
    elif private is None and experiment.plan.generates_text:
        # A confirmation lies inside the run that it confirms, where no text may go.
        stem = out.parent.with_name(f"{out.parent.name}-{out.name}")
        stem = stem if experiment.plan.confirmation else out
        private = stem.with_name(f"{stem.name}-private")
    manifest.private_folder = attempt.folder.way_to(private) if private else None


def claim_private(attempt: Attempt) -> None:
    """Mark the private folder as this run's, so that no other run resumes from its replies."""
    private = attempt.private
    if private and not is_private_folder_of(private, attempt.manifest):
        refuse_used(private, "--private")
        write_atomically(private / OWNER, json_text(_owner(attempt.manifest).stored()))


def is_run(folder: Path) -> bool:
    """Any one of these names is common enough elsewhere."""
    return sum((folder / name).is_file() for name in (PLAN, MANIFEST, RECORDS)) >= 2


def is_private_file(path: Path) -> bool:
    """Whether some run keeps `path` in its private folder."""
    names = (OWNER, PROMPTS, REPLIES, HARNESS, GENERATED_TEXT)
    has_owner = all((path.parent / name).is_file() for name in (OWNER, PROMPTS))
    return path.name in names and has_owner


def refuse_other_run(folder: Path, path: Path, flag: str) -> None:
    """`folder` is where `flag` would write about `own`. A confirmation is a run of its own."""
    if is_run(folder.resolve()) and not folder.resolve().samefile(path):
        raise InputError(
            f"{folder} is another run, whose files would be replaced; choose another {flag}"
        )

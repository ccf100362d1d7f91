"""Check what a run says it reused: against its own records, and against the earlier run's."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shotorder.audit.log import AuditLog, digest, sound_lines
from shotorder.audit.records import location_of
from shotorder.errors import InputError
from shotorder.store.documents import ReusedReply, ReusedScore, ReuseOrigin
from shotorder.store.folder import PLAN, PROBES, RECORDS, REUSE, REUSED, RunFolder
from shotorder.store.formats import Manifest, Plan, Record, ScoredRecord
from shotorder.store.parsing import parse
from shotorder.study.request import published

# A score's file, condition and item, or a reply's call, item, repeat and attempt.
Key = tuple[Any, ...]


@dataclass(frozen=True)
class _Run:
    folder: RunFolder
    plan: Plan
    manifest: Manifest


def check_reuse(folder: RunFolder, plan: Plan, manifest: Manifest, log: AuditLog) -> None:
    origin = folder.reuse()
    if not origin:
        return
    run, origins = _Run(folder, plan, manifest), _read_origins(folder, plan, log)
    log.compare(REUSE, "count", origin.count, len(origins))
    if not origins:
        return
    ours = dict(_evidence(run, set(origins)))
    for key in sorted(origins.keys() - ours.keys(), key=repr):
        log.add(_location(key), "the run has no such score or reply")
    what = f"{len(origins):,} {'replies' if plan.study.generation else 'scored records'}"
    earlier = _earlier_run(folder, origin)
    if not earlier:
        log.notes.append(f"{what} are reused from a run that isn't here, and went uncompared.")
        return
    _check_same_model(run, earlier, log)
    theirs = dict(_evidence(earlier, set(origins.values())))
    # A run that stopped can have saved a reply, and no record of it.
    may_lack = plan.study.generation and earlier.manifest.status != "complete"
    compared = 0
    for key, evidence in ours.items():
        if origins[key] in theirs:
            compared += 1
            log.compare(_location(key), "", evidence, theirs[origins[key]])
        elif not may_lack:
            log.add(_location(key), "the earlier run has no such score or reply")
    rest = " It stopped before it had a record of the others." if compared < len(ours) else ""
    log.notes.append(
        f"{what} are reused; {compared:,} were compared with {earlier.folder.path}.{rest}"
    )


def _location(key: Key) -> str:
    if len(key) == 3:
        return location_of(key[1], key[2], f"{REUSED}, of {key[0]}")
    return f"{location_of(key[0], key[1], REUSED)}, repeat {key[2]}, attempt {key[3]}"


def _read_origins(folder: RunFolder, plan: Plan, log: AuditLog) -> dict[Key, Key]:
    """Map each reused score or reply to the earlier run's."""
    origins: dict[Key, Key] = {}
    kind: Any = ReusedReply if plan.study.generation else ReusedScore
    for location, line in sound_lines(folder, kind, REUSED, log):
        key: Key
        origin: Key
        if isinstance(line, ReusedReply):
            key, origin = line.key, line.from_key
        else:
            name = PROBES if line.probe else RECORDS
            key = name, line.condition, line.item
            origin = name, line.from_condition, line.from_item
        if key in origins:
            log.add(location, "the line is repeated")
        origins[key] = origin
    if plan.study.generation and len(set(origins.values())) < len(origins):
        log.add(REUSED, "one earlier reply stands for several calls")
    return origins


def _earlier_run(folder: RunFolder, origin: ReuseOrigin) -> _Run | None:
    """None unless the folder still holds that very run. Nothing else there is quoted."""
    try:
        earlier = RunFolder((folder.path / origin.folder).resolve())
        plan, manifest = earlier.plan(), earlier.manifest()
    except (InputError, OSError, ValueError):
        return None
    identity = hashlib.sha256((earlier.path / PLAN).read_bytes()).hexdigest(), manifest.started
    return (
        _Run(earlier, plan, manifest) if identity == (origin.plan_sha256, origin.started) else None
    )


def _check_same_model(run: _Run, earlier: _Run, log: AuditLog) -> None:
    log.compare(f"{REUSE}, against the earlier run", "", _setup(run), _setup(earlier))
    if earlier.manifest.parity_failed:
        log.add(REUSE, "the earlier run failed its check against lm-eval")
    ours, theirs = run.manifest.engine, earlier.manifest.engine
    if ours and theirs and ours.used == "plain" != theirs.used:
        log.add(REUSE, f"a run of the plain engine has scores of the engine {theirs.used!r}")
    if run.manifest.server or earlier.manifest.server:
        log.add(REUSE, "scores were reused from or in a run through a server")


def _setup(run: _Run) -> dict[str, Any]:
    study, model = run.plan.study, run.plan.study.model
    setup: dict[str, Any] = {"model": model.id if model.hosted else model.sha256}
    if model.python:
        setup["model"] = model.python, model.sha256
    if not model.hosted:
        setup["dtype"], setup["attention"] = model.dtype, run.manifest.settings["attention"]
        setup["start_tokens"] = run.plan.tokenization.start_tokens
    if study.generation:
        reading = {"extract", "match", "repairs", "repeats", "noise_control"}
        sent = published(study).reply_settings.model_dump(exclude=reading)
        if study.generation.temperature == 0:
            del sent["seed"]
        setup["generation"], setup["chat_options"] = sent, study.prompt.chat_options
    return setup


def _evidence(run: _Run, wanted: set[Key]) -> Iterator[tuple[Key, dict[str, Any]]]:
    """For each of `wanted` that has a record, what must be the same in both runs."""
    named = {condition.name: condition for condition in run.plan.conditions}
    panel = run.plan.study.judge.panel if run.plan.study.judge else []
    models: dict[str | None, str | None] = {panellist.id: panellist.model for panellist in panel}
    for name, record in _records(run):
        prompt = record.model_dump(include={"context_sha256", "context_tokens"})
        if isinstance(record, ScoredRecord):
            if (cell := (name, record.condition, record.item)) in wanted:
                spelt = [
                    digest(",".join(map(str, token))) for token in record.candidate_tokens or []
                ]
                choices = record.candidate_sha256 or spelt
                yield cell, prompt | {"candidates": choices, "logprobs": record.logprobs}
        elif condition := named.get(record.condition):
            prompt["panellist"] = condition.judge, models.get(condition.judge)
            for repeat, answer in enumerate(record.answers):
                for attempt in range(len(answer.reply_sha256)):
                    call = condition.call or condition.name, record.item, repeat, attempt
                    if call in wanted:
                        yield call, prompt | {"reply_sha256": answer.reply_sha256[: attempt + 1]}


def _records(run: _Run) -> Iterator[tuple[str, Record]]:
    """A bad line is passed over. The run's own are logged elsewhere."""
    for name in (RECORDS, PROBES):
        for location, line in run.folder.lines(name) if (run.folder.path / name).is_file() else ():
            try:
                yield name, parse(run.plan.record_type, line, location)
            except InputError:
                continue

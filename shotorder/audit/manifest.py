"""Check what a manifest says of its run, as far as the plan and the records show it."""

import math

from shotorder.audit.log import AuditLog
from shotorder.audit.records import Tally, tolerance_of
from shotorder.store.folder import MANIFEST
from shotorder.store.formats import (
    EngineInfo,
    Manifest,
    Plan,
    RoundingNoise,
    ServerInfo,
    Verification,
)

# How many records a 16-bit run scores in float32 too, and how many a server scores twice.
_NOISE_RECORDS = 32


def check_manifest(
    manifest: Manifest, plan: Plan, tally: Tally, probes: Tally, log: AuditLog
) -> None:
    """Compare the manifest with the tallies of the records and of the probes."""
    counted = {
        "records": tally.records,
        "probe_records": probes.records,
        "near_ties": tally.near_ties + probes.near_ties,
    }
    log.compare(MANIFEST, "", manifest.model_dump(include=set(counted)), counted)
    gaps = [counted.largest_gap for counted in (tally, probes) if counted.largest_gap is not None]
    claimed, measured = manifest.largest_parity_gap, max(gaps, default=None)
    if claimed is None or measured is None or not math.isclose(claimed, measured, abs_tol=1e-9):
        log.compare(MANIFEST, "largest_parity_gap", claimed, measured)
    if manifest.engine:
        _check_engine(manifest.engine, manifest.settings["engine"], plan, log)
    if manifest.noise:
        _check_noise(manifest.noise, plan, log)
        log.notes.append(
            f"The {manifest.noise.dtype} noise is as the run states it, and so is the tolerance "
            f"that follows from it: {tolerance_of(manifest, plan.study.model.dtype):.2g} per token."
        )
    if manifest.server:
        _check_server(manifest.server, plan, tally, log)
    if manifest.verification:
        _check_verification(manifest.verification, manifest, plan, tally, probes, log)
        _check_finished_prompts(manifest.verification, plan, tally, log)


def _check_engine(engine: EngineInfo, requested: str, plan: Plan, log: AuditLog) -> None:
    used = requested
    if plan.study.generation:
        requested = used = "generation"
        path = "endpoint" if plan.study.model.hosted else "local"
        path = "python" if plan.study.model.python else path
        log.compare(MANIFEST, "engine.path", engine.path, path)
    elif requested == "plain":
        log.compare(MANIFEST, "engine.path", engine.path, "plain")
    elif requested in ("vllm", "llama.cpp"):
        log.compare(MANIFEST, "engine.path", engine.path, "server")
    elif requested == "shared" and engine.path == "plain":
        # No faster path passed its self-check.
        used = "plain"
    log.compare(MANIFEST, "engine.requested", engine.requested, requested)
    log.compare(MANIFEST, "engine.used", engine.used, used)


def _check_noise(noise: RoundingNoise, plan: Plan, log: AuditLog) -> None:
    sampled = min(_NOISE_RECORDS, len(plan.conditions) * len(plan.items))
    log.compare(MANIFEST, "noise.dtype", noise.dtype, plan.study.model.dtype)
    log.compare(MANIFEST, "noise.records", noise.records, sampled)
    has_possible_gaps = 0 <= noise.mean_gap <= noise.largest_gap + 1e-9
    if not (has_possible_gaps and 0 <= noise.changed_predictions <= noise.records):
        log.add(MANIFEST, "the figures of `noise` contradict each other")


def _check_server(server: ServerInfo, plan: Plan, tally: Tally, log: AuditLog) -> None:
    noise, sampled = server.noise, min(_NOISE_RECORDS, len(plan.conditions) * len(plan.items))
    log.compare(MANIFEST, "server.noise.records", noise.records, sampled)
    log.compare(MANIFEST, "the length of server.fingerprint", len(server.fingerprint), sampled)
    has_moved = noise.largest_gap > 0 and noise.largest_lead_shift > 0
    if noise.changed_predictions > (noise.records if has_moved else 0):
        log.add(MANIFEST, "the figures of `server.noise` contradict each other")
    if server.context <= max(condition.context_tokens[1] for condition in plan.conditions):
        log.add(MANIFEST, "server.context is too short for the plan's prompts")
    weights = "Nothing in the run shows that it held the pinned weights."
    if tally.verified:
        weights = f"lm-eval's scores tie {tally.verified:,} records to the pinned weights."
        if plan.study.model.dtype != "float32":
            weights += " In 16 bits the tolerance is so wide that a tuned copy can pass."
    log.notes.append(
        f"A server gave the scores. Its checks and its noise are as the run states them. {weights}"
    )


def _check_verification(
    verification: Verification,
    manifest: Manifest,
    plan: Plan,
    tally: Tally,
    probes: Tally,
    log: AuditLog,
) -> None:
    requested = manifest.settings["verify"]
    if manifest.smoke and verification.requested == "all":
        requested = "all"
    task = plan.study.task or manifest.settings["harness_task"]
    # A resumed run may have given lm-eval up, and keeps what it had verified.
    may_have_stopped = requested == "none" and manifest.resumes > 0
    if requested in ("none", 0) and not (
        may_have_stopped and (verification.task or tally.verified)
    ):
        task = None
    expected = {
        "requested": requested,
        "task": task,
        "records": tally.verified,
        "probe_records": probes.verified,
        "candidates": tally.verified_candidates + probes.verified_candidates,
        "tolerance": tolerance_of(manifest, plan.study.model.dtype),
    }
    log.compare(MANIFEST, "verification", verification.model_dump(include=set(expected)), expected)
    for what, counted in (("records", tally), ("probes", probes)):
        room = counted.records if counted.verifiable is None else counted.verifiable
        due = min(requested, room) if isinstance(requested, int) else 0
        due = counted.records if requested == "all" else due
        if not may_have_stopped:
            log.compare(MANIFEST, f"the number of verified {what}", counted.verified, due)


def _check_finished_prompts(
    verification: Verification, plan: Plan, tally: Tally, log: AuditLog
) -> None:
    study, claimed = plan.study, verification.finished_prompts
    due = {name for name, is_assembled in tally.assembled.items() if not is_assembled}
    if verification.task:
        if study.examples.reason or study.examples.differ_by_item:
            due = set(tally.assembled)
        elif study.prompt.instruction or study.prompt.chat:
            # It then depends on the task's own description and prefix, and only lm-eval has those.
            due |= tally.assembled.keys() & set(claimed)
    log.compare(MANIFEST, "verification.finished_prompts", claimed, sorted(due))

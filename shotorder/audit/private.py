"""Check what a run kept in its private folder: prompts, requests and generated probes."""

import json
from pathlib import Path
from typing import Any

from shotorder.audit.log import AuditLog, digest, sound_lines
from shotorder.audit.prompts import Prompts
from shotorder.audit.records import Tally, location_of
from shotorder.errors import InputError
from shotorder.store.documents import (
    GeneratedProbe,
    GeneratedProbes,
    GeneratedText,
    PrivateOwner,
    SavedHarnessResult,
    SavedPrompt,
    SavedReply,
    SavedRequest,
)
from shotorder.store.folder import (
    GENERATED,
    GENERATED_TEXT,
    HARNESS,
    OWNER,
    PROMPTS,
    REPLIES,
    REQUESTS,
    RunFolder,
)
from shotorder.store.formats import Manifest, Plan


def check_saved_prompts(
    path: Path, manifest: Manifest, prompts: Prompts, tally: Tally, probes: Tally, log: AuditLog
) -> None:
    """Compare each text kept in `path` with its rebuilt prompt, and count them by the tallies."""
    if not (path / PROMPTS).is_file():
        raise InputError(f"--private {path} has no {PROMPTS}; name the folder that `run` was given")
    folder, is_hosted = RunFolder(path), prompts.plan.study.model.hosted
    owner = manifest.model_dump(include=set(PrivateOwner.model_fields))
    log.compare(OWNER, "", folder.read(PrivateOwner, OWNER).stored(), owner)
    scored, verified = tally.records + probes.records, tally.verified + probes.verified
    for name, kind, due in (
        (PROMPTS, SavedPrompt, scored),
        (HARNESS, SavedHarnessResult, verified),
    ):
        seen = set()
        kept: Any
        for location, kept in sound_lines(folder, kind, name, log):
            item = kept.probe or kept.item
            recorded = probes if kept.probe else tally
            is_both = kept.probe and kept.item not in (None, "")
            if item is None or is_both or item not in recorded.predictions.get(kept.condition, ()):
                log.add(location, "this is no record of the plan")
                continue
            seen.add((kept.condition, bool(kept.probe), item))
            rebuild = prompts.rebuild_probe if kept.probe else prompts.rebuild
            rebuilt = rebuild(prompts.conditions[kept.condition], item)
            if not rebuilt or kept.texts != rebuilt.texts:
                log.add(
                    location_of(kept.condition, item, name), "the text is not the plan's prompt"
                )
            elif name == PROMPTS and is_hosted and kept.messages != _messages_in(kept.contexts[0]):
                log.add(location_of(kept.condition, item, name), "the messages are not the prompt")
        log.compare(name, "the number of records", len(seen), due)


def check_saved_requests(private: Path, log: AuditLog) -> None:
    folder = RunFolder(private)
    unlisted = {
        (saved_reply.call, saved_reply.item, saved_reply.repeat, saved_reply.attempt): digest(
            f"{saved_reply.failure or ''}\n{saved_reply.text}"
        )
        # What is wrong with that file is logged where the replies are read.
        for _, saved_reply in sound_lines(folder, SavedReply, REPLIES, AuditLog())
    }
    for location, request in sound_lines(folder, SavedRequest, REQUESTS, log):
        if unlisted.pop(request.key, None) != request.reply_sha256:
            log.add(location, f"{REPLIES} has no such reply, or the line is repeated")
    if unlisted:
        log.add(REQUESTS, f"it lacks {len(unlisted):,} of the saved replies")


def generated_probes(
    folder: RunFolder, private: Path | None, plan: Plan, log: AuditLog
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The frozen probes' ids by group, and their questions if the private folder is here."""
    frozen, groups = folder.read(GeneratedProbes, GENERATED), plan.groups()
    ids = {
        group: [generated_probe.id for generated_probe in generated_probes]
        for group, generated_probes in frozen.probes.items()
    }
    every_id = [probe_id for group in groups for probe_id in ids.get(group, [])]
    sampled = sorted(condition.name for conditions in groups.values() for condition in conditions)
    log.compare(GENERATED, "the groups", sorted(ids), sorted(groups))
    log.compare(GENERATED, "the sampled conditions", sorted(frozen.samples), sampled)
    log.compare(GENERATED, "the ids", every_id, [f"generated:{n}" for n in range(len(every_id))])
    for group, of_group in frozen.probes.items():
        orders = {condition.name for condition in groups.get(group, [])}
        for probe in of_group:
            if probe.condition not in orders:
                log.add(_location(probe), "its condition is no order of its set")
    return ids, _checked_text(private, frozen, log) if private else {}


def _location(probe: GeneratedProbe) -> str:
    return f"{GENERATED}, probe {json.dumps(probe.id)}"


def _checked_text(private: Path, frozen: GeneratedProbes, log: AuditLog) -> dict[str, str]:
    """Each probe's question by its id, compared with the hashes in `frozen`."""
    if not (private / GENERATED_TEXT).is_file():
        raise InputError(f"--private {private} has no {GENERATED_TEXT}; name the run's own folder")
    kept = RunFolder(private).read(GeneratedText, GENERATED_TEXT)
    probes = [
        generated_probe
        for generated_probes in frozen.probes.values()
        for generated_probe in generated_probes
    ]
    hashes = {name: digest(text) for name, text in kept.samples.items()}
    log.compare(GENERATED, "samples", frozen.samples, hashes)
    log.compare(GENERATED, "the probes", sorted(probe.id for probe in probes), sorted(kept.probes))
    for probe in probes:
        question = kept.probes.get(probe.id, "")
        log.compare(_location(probe), "sha256", probe.sha256, digest(question))
        if question not in kept.samples.get(probe.condition, ""):
            log.add(_location(probe), "the model didn't write this after an order of its set")
    return kept.probes


def _messages_in(hosted_prompt: str) -> Any:
    request = json.loads(hosted_prompt)
    return request["messages"] if isinstance(request, dict) else request

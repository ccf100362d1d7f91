"""Check the probes that the model wrote."""

import json
from pathlib import Path

from shotorder.audit.log import AuditLog, digest
from shotorder.errors import InputError
from shotorder.store.documents import GeneratedProbe, GeneratedProbes, GeneratedText
from shotorder.store.folder import GENERATED, GENERATED_TEXT, RunFolder
from shotorder.store.formats import Plan


def generated_probes(
    folder: RunFolder, private: Path | None, plan: Plan, log: AuditLog
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The frozen probes' ids by group, and their questions if the private folder is here."""
    frozen, groups = folder.read(GeneratedProbes, GENERATED), plan.groups()
    ids = {group: [each.id for each in own] for group, own in frozen.probes.items()}
    every_id = [each for group in groups for each in ids.get(group, [])]
    sampled = sorted(each.name for conditions in groups.values() for each in conditions)
    log.compare(GENERATED, "the groups", sorted(ids), sorted(groups))
    log.compare(GENERATED, "the sampled conditions", sorted(frozen.samples), sampled)
    log.compare(GENERATED, "the ids", every_id, [f"generated:{n}" for n in range(len(every_id))])
    for group, own in frozen.probes.items():
        orders = {each.name for each in groups.get(group, [])}
        for probe in own:
            if probe.condition not in orders:
                log.add(_place(probe), "its condition is no order of its set")
    return ids, _checked_text(private, frozen, log) if private else {}


def _place(probe: GeneratedProbe) -> str:
    return f"{GENERATED}, probe {json.dumps(probe.id)}"


def _checked_text(private: Path, frozen: GeneratedProbes, log: AuditLog) -> dict[str, str]:
    """Each probe's question by its id, compared with the hashes in `frozen`."""
    if not (private / GENERATED_TEXT).is_file():
        raise InputError(f"--private {private} has no {GENERATED_TEXT}; name the run's own folder")
    kept = RunFolder(private).read(GeneratedText, GENERATED_TEXT)
    probes = [each for own in frozen.probes.values() for each in own]
    hashes = {name: digest(text) for name, text in kept.samples.items()}
    log.compare(GENERATED, "samples", frozen.samples, hashes)
    log.compare(GENERATED, "the probes", sorted(each.id for each in probes), sorted(kept.probes))
    for probe in probes:
        question = kept.probes.get(probe.id, "")
        log.compare(_place(probe), "sha256", probe.sha256, digest(question))
        if question not in kept.samples.get(probe.condition, ""):
            log.add(_place(probe), "the model didn't write this after an order of its set")
    return kept.probes

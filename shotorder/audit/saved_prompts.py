"""Check the prompts and lm-eval output that a run kept in its private folder."""

import json
from pathlib import Path
from typing import Any

from shotorder.audit.lines import sound_lines
from shotorder.audit.log import AuditLog
from shotorder.audit.prompts import Prompts
from shotorder.audit.records import Tally, place_of
from shotorder.errors import InputError
from shotorder.store.documents import PrivateOwner, SavedOpinion, SavedPrompt
from shotorder.store.folder import HARNESS, OWNER, PROMPTS, RunFolder
from shotorder.store.formats import Manifest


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
    for name, kind, due in ((PROMPTS, SavedPrompt, scored), (HARNESS, SavedOpinion, verified)):
        seen = set()
        kept: Any
        for place, kept in sound_lines(folder, kind, name, log):
            item = kept.probe or kept.item
            recorded = probes if kept.probe else tally
            if item is None or item not in recorded.predictions.get(kept.condition, ()):
                log.add(place, "this is no record of the plan")
                continue
            seen.add((kept.condition, bool(kept.probe), item))
            rebuild = prompts.rebuild_probe if kept.probe else prompts.rebuild
            rebuilt = rebuild(prompts.conditions[kept.condition], item)
            if not rebuilt or kept.texts != rebuilt.texts:
                log.add(place_of(kept.condition, item, name), "the text is not the plan's prompt")
            elif name == PROMPTS and is_hosted and [json.dumps(kept.messages)] != kept.contexts:
                log.add(place_of(kept.condition, item, name), "the messages are not the prompt")
        log.compare(name, "the number of records", len(seen), due)

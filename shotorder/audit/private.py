"""Check the prompts and lm-eval output that a run kept in its private folder."""

import json
from pathlib import Path

from shotorder.audit.derivation import Derivation
from shotorder.audit.log import AuditLog
from shotorder.audit.records import Tally, place_of
from shotorder.errors import InputError
from shotorder.store.folder import HARNESS, PROMPTS, RunFolder


def check_private(path: Path, derived: Derivation, tallies: list[Tally], log: AuditLog) -> None:
    """Compare each text kept in `path` with its rebuilt prompt, and count them by `tallies`."""
    if not (path / PROMPTS).is_file():
        raise InputError(f"--private {path} has no {PROMPTS}; name the folder that `run` was given")
    scored, verified = sum(t.records for t in tallies), sum(t.verified for t in tallies)
    for name, due in ((PROMPTS, scored), (HARNESS, verified)):
        seen = set()
        for line_place, line in RunFolder(path).lines(name) if (path / name).is_file() else []:
            try:
                kept = json.loads(line)
                kind = "probe" if "probe" in kept else "item"
                key = kept["condition"], kept[kind]
                rebuild = derived.rebuild_probe if kind == "probe" else derived.rebuild
                rebuilt = rebuild(derived.named[key[0]], key[1])
                pairs = kept.get("pairs")
                pairs = pairs or zip(kept["contexts"], kept["continuations"], strict=True)
                texts = [context + rest for context, rest in pairs]
            except (ValueError, KeyError, TypeError, RecursionError):
                log.add(line_place, "this is no record of the plan")
                continue
            seen.add((kind, key))
            if not rebuilt or texts != rebuilt.texts:
                log.add(place_of(*key, name), "the text is not the plan's prompt")
        log.compare(name, "the number of records", len(seen), due)

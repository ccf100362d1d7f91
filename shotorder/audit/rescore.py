"""Run the model again on some records: the only check on the scores themselves."""

import random
from dataclasses import dataclass
from itertools import chain

import numpy as np

from shotorder.audit.derivation import Derivation
from shotorder.audit.log import AuditLog
from shotorder.audit.records import SHARED_TOLERANCE, place_of, tolerance_of
from shotorder.store.folder import PROBES, RECORDS, RunFolder
from shotorder.store.formats import Manifest

# A 16-bit run states its own noise, and so its tolerance. No statement gets it more than this.
WIDEST_TOLERANCE = 1.0


@dataclass(frozen=True)
class Rescoring:
    """How many records to score again, and where."""

    records: int
    device: str
    threads: int | None


def rescore(
    folder: RunFolder, derived: Derivation, manifest: Manifest, wanted: Rescoring, log: AuditLog
) -> None:
    """Score a random sample of records with the plain engine, and log those that differ."""
    from shotorder.backends.interface import Candidate, score_all
    from shotorder.backends.local.model import choose_device, load_model
    from shotorder.backends.local.plain import Plain

    dtype = derived.resources.study.model.dtype
    device = choose_device(wanted.device, wanted.threads)
    plain = Plain(load_model(derived.resources, device, dtype, "auto"))
    # Another machine rounds differently, so even a `plain` run gets the wider tolerance.
    tolerance = min(max(SHARED_TOLERANCE, tolerance_of(manifest, dtype)), WIDEST_TOLERANCE)
    # Unseeded, so that nobody can know beforehand which records to leave unaltered.
    total, confirmed, largest = manifest.records + manifest.probe_records, 0, 0.0
    chosen = set(random.SystemRandom().sample(range(total), min(wanted.records, total)))
    probes = folder.records(PROBES) if manifest.probe_records else ()
    for number, record in enumerate(chain(folder.records(), probes)):
        name = RECORDS if number < manifest.records else PROBES
        rebuild = derived.rebuild if name == RECORDS else derived.rebuild_probe
        rebuilt = (
            rebuild(derived.named[record.condition], record.item) if number in chosen else None
        )
        if not rebuilt:
            continue
        confirmed += 1
        pairs = zip(rebuilt.context_tokens, rebuilt.candidate_tokens, strict=True)
        again = score_all(plain, [Candidate(np.array(a + b, np.int32), len(b)) for a, b in pairs])
        for choice, (stored, found) in enumerate(zip(record.logprobs, again, strict=True)):
            gap = abs(sum(stored) - sum(found)) / len(found)
            largest = max(largest, gap)
            if not gap <= tolerance:
                log.add(
                    place_of(record.condition, record.item, name),
                    f"choice {choice} has log-probability {sum(stored):.5f}, "
                    f"but the model gives {sum(found):.5f}",
                )
    log.notes.append(
        f"The model confirmed {confirmed:,} random records, within {tolerance:.2g} per token. "
        f"The largest gap was {largest:.2g}."
    )

"""Project a full run's time and memory from a smoke run."""

from dataclasses import dataclass

from shotorder.design.experiment import Experiment
from shotorder.running.batches import BATCH_TOKENS, cost_of
from shotorder.running.budget import GIB
from shotorder.store.formats import Manifest

SMOKE_ITEMS = 2
# A batch holds each token as an integer, as text, and in the tree.
_BYTES_PER_TOKEN_OF_TEXT = 16


@dataclass(frozen=True)
class Workload:
    """What a projection needs beside the manifest."""

    verified_tokens: int
    working_bytes: int


def project(planned: Experiment, manifest: Manifest, workload: Workload) -> dict[str, float]:
    """Starting, planning and loading happen once; the two scorers' time grows with tokens."""
    harness_seconds = manifest.verification.seconds if manifest.verification else 0
    fixed = max(0, manifest.total_seconds - manifest.scoring_seconds - harness_seconds)
    if planned.plan.study.generation:
        items = len(planned.plan.items)
        scoring, verifying = manifest.scoring_seconds * items / min(items, SMOKE_ITEMS), 0.0
        counts, growth = {}, 0.0
    else:
        cost = cost_of(planned, manifest.settings["verify"])
        is_tree = manifest.engine is not None and manifest.engine.used == "shared"
        tokens = cost.shared if is_tree else cost.plain
        scoring = manifest.scoring_seconds / max(1, manifest.tokens_computed) * tokens
        verifying = harness_seconds / max(1, workload.verified_tokens) * cost.verified
        counts = {"scoring_tokens": tokens, "verifying_tokens": cost.verified}
        held = min(BATCH_TOKENS, cost.plain * len(planned.longest.candidates))
        growth = (workload.working_bytes + held * _BYTES_PER_TOKEN_OF_TEXT) / GIB
    return {
        **counts,
        "fixed_seconds": fixed,
        "scoring_seconds": scoring,
        "verifying_seconds": verifying,
        "seconds": fixed + scoring + verifying,
        "memory_gib": manifest.peak_memory_gib + growth,
    }

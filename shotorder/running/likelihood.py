"""Answer each cell with its most likely choice, and have lm-eval check a sample."""

from collections.abc import Generator
from dataclasses import dataclass

from shotorder.backends.interface import RunnerInfo
from shotorder.backends.local.tree import build_tree
from shotorder.design.experiment import Experiment
from shotorder.design.schedule import Cells, count_cells, full_grid
from shotorder.errors import InputError
from shotorder.prompts.encoders import ChoiceEncoder, Encoder
from shotorder.prompts.tokenizer import Tokenizer
from shotorder.running.batches import (
    BATCH_TOKENS,
    BatchResult,
    batches,
    candidates_of,
    unshared_tokens,
)
from shotorder.running.budget import GIB
from shotorder.running.method import Job, Method
from shotorder.running.reused_scores import with_earlier_scores
from shotorder.running.same_server import same_server
from shotorder.running.verify import Sample
from shotorder.store.formats import Manifest, Verification

# A batch holds each token as an integer, as text, and in the tree.
_BYTES_PER_TOKEN_OF_TEXT = 16


@dataclass
class Cost:
    """Tokens through the model."""

    plain: int = 0
    shared: int = 0
    verified: int = 0


def cost_of(experiment: Experiment, verify: str | int) -> Cost:
    cost, grid = Cost(), full_grid(experiment.plan).cells
    for cells, are_probes in ((grid, False), (experiment.probe_cells(), True)):
        sample = Sample(cells, verify)
        for batch in batches(experiment.cases(cells, are_probes)):
            cost.shared += len(build_tree(candidates_of(batch)).tokens)
            cost.plain += sum(map(unshared_tokens, batch))
            cost.verified += sum(unshared_tokens(batch[n]) for n in sample.positions(batch))
    return cost


class Likelihood(Method):
    needs = "score"

    def encoder(self, tokenizer: Tokenizer | None) -> Encoder:
        if not tokenizer:
            raise InputError("Choices are scored as tokens, and this backend has no tokenizer")
        return ChoiceEncoder(tokenizer)

    def describe_cost(self, experiment: Experiment, verify: str | int) -> str:
        cost = cost_of(experiment, verify)
        return (
            f"Tokens to compute: {cost.shared:,} with the shared engine, {cost.plain:,} with "
            f"plain, and {cost.verified:,} in lm-eval."
        )

    def begin(self, manifest: Manifest, info: RunnerInfo, verify: str | int) -> None:
        if info.server:
            manifest.server = same_server(manifest.server, info.server)
        earlier = manifest.verification or Verification(requested=verify, tolerance=0)
        # Attempts on different machines can differ, and the run is as exact as the loosest.
        if info.tolerance >= earlier.tolerance:
            manifest.engine, manifest.noise = info.engine, info.noise
        manifest.near_ties, manifest.largest_parity_gap = 0, None
        manifest.verification = Verification(
            requested=verify,
            task=info.task or earlier.task,
            finished_prompts=earlier.finished_prompts,
            tolerance=max(info.tolerance, earlier.tolerance),
            seconds=earlier.seconds,
        )

    def answer(self, job: Job, cells: Cells, missing: Cells) -> Generator[BatchResult, None, None]:
        unverified = sum(job.sample.has(name, item) for name in missing for item in missing[name])
        if unverified:
            job.observer.stage(job.verifying_stage, unverified)
        cases = job.experiment.cases(missing, job.are_probes)
        if job.reuse:
            plan = job.experiment.plan
            cases = with_earlier_scores(job.reuse, plan, cases, missing, job.are_probes)
        yield from job.executor.score(cases, count_cells(missing), job.sample)

    def project(
        self, experiment: Experiment, smoke: Manifest, info: RunnerInfo, verified_tokens: int
    ) -> dict[str, float]:
        cost = cost_of(experiment, smoke.settings["verify"])
        tokens = cost.shared if info.engine.used == "shared" else cost.plain
        harness_seconds = smoke.verification.seconds if smoke.verification else 0
        held = min(BATCH_TOKENS, cost.plain)
        growth = (info.working_bytes + held * _BYTES_PER_TOKEN_OF_TEXT) / GIB
        return {
            "scoring_tokens": tokens,
            "verifying_tokens": cost.verified,
            "scoring_seconds": smoke.scoring_seconds / max(1, smoke.tokens_computed) * tokens,
            "verifying_seconds": harness_seconds / max(1, verified_tokens) * cost.verified,
            "memory_gib": smoke.peak_memory_gib + growth,
        }

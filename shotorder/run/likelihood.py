"""Answer each cell with its most likely choice, and have lm-eval check a sample."""

import hashlib
import json
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from shotorder.backends.interface import RunnerInfo, drift_tolerance
from shotorder.backends.local.tree import build_tree
from shotorder.errors import InputError
from shotorder.hashing import sha256_text
from shotorder.plan.experiment import Case, Experiment
from shotorder.plan.schedule import Cells, count_cells, full_grid
from shotorder.prompt.encoding import ChoiceEncoder, Encoder
from shotorder.prompt.tokenizer import Tokenizer
from shotorder.run.budget import GIB
from shotorder.run.method import Job, Method
from shotorder.run.records import (
    BATCH_TOKENS,
    BatchResult,
    ScoredCase,
    batches,
    candidates_of,
    make_record,
    tokens_sha256,
    unshared_tokens,
)
from shotorder.run.reuse import Ledger, Reuse, whole_lines
from shotorder.run.verify import Sample
from shotorder.store.documents import ReusedScore
from shotorder.store.folder import PROBES, RECORDS
from shotorder.store.formats import Manifest, Plan, ScoredRecord, ServerInfo, Verification
from shotorder.store.parsing import parse

# A batch holds each token as an integer, as text, and in the tree.
_BYTES_PER_TOKEN_OF_TEXT = 16


def _same_server(earlier: ServerInfo | None, now: ServerInfo) -> ServerInfo:
    """What the manifest says from here on: the first attempt's server, with the larger noise."""
    if not earlier:
        return now
    # A noisy newcomer must not excuse itself, so only the earlier noise counts.
    tolerance = drift_tolerance(earlier.noise)
    gap = max(abs(a - b) for a, b in zip(earlier.fingerprint, now.fingerprint, strict=True))
    if gap > tolerance:
        raise InputError(
            f"The server has another model or other settings than when the run began with "
            f"{earlier.model}: the same prompts score up to {gap:.2g} per token apart, and the "
            f"tolerance is {tolerance:.2g}. Start it as it was."
        )
    noises = earlier.noise, now.noise
    noise = max(
        noises,
        key=lambda repeat_noise: (repeat_noise.changed_predictions, repeat_noise.largest_gap),
    )
    return earlier.model_copy(update={"noise": noise})


def _with_earlier_scores(
    reuse: Reuse, plan: Plan, cases: Iterable[Case], missing: Cells, are_probes: bool
) -> Iterator[Case]:
    """`cases`, which are those of `missing`, with a `ScoredCase` for each that can be taken."""
    unsaved = {name: set(items) for name, items in missing.items()}
    ledger = Ledger(
        reuse.ledger,
        ReusedScore,
        lambda reused_score: (
            reused_score.probe != are_probes
            or reused_score.item not in unsaved.get(reused_score.condition, ())
        ),
    )
    if not reuse.earlier:
        yield from cases
        return
    earlier = _Records(reuse.earlier.folder.path / (PROBES if are_probes else RECORDS))
    for batch in batches(cases):
        notes = []
        for position, case in enumerate(batch):
            record = earlier.find(case)
            if not record:
                continue
            # Another `normalize` can make a near tie of scores that plain never computed.
            if make_record(plan, case, record.logprobs).near_tie and not record.near_tie:
                continue
            batch[position] = ScoredCase(**vars(case), logprobs=record.logprobs)
            notes.append(
                ReusedScore(
                    probe=are_probes,
                    condition=case.condition.name,
                    item=case.item.id,
                    from_condition=record.condition,
                    from_item=record.item,
                )
            )
        ledger.add(notes)
        yield from batch


class _Records:
    """A file's records by their prompts. Only their offsets are held."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets = {
            _of_record(record): offset for offset, record in whole_lines(path, ScoredRecord)
        }

    def find(self, case: Case) -> ScoredRecord | None:
        request = case.request
        # A record's hash is of the distinct contexts, and doesn't say which choices share one.
        if len(set(request.contexts)) not in (1, len(request.contexts)):
            return None
        choices = [tokens_sha256(candidate.targets) for candidate in request.candidates]
        identity = _identity(sha256_text(request.text), request.context_tokens, choices)
        if identity not in self._offsets:
            return None
        with self._path.open("rb") as file:
            file.seek(self._offsets[identity])
            record = parse(ScoredRecord, file.readline(), str(self._path))
        if _of_record(record) != identity:
            raise InputError(f"{self._path} changed while it was being reused")
        return record


def _of_record(record: ScoredRecord) -> bytes:
    choices = record.candidate_sha256 or list(map(tokens_sha256, record.candidate_tokens or []))
    return _identity(record.context_sha256, record.context_tokens, choices)


def _identity(context_sha256: str, context_tokens: int, choices: list[str]) -> bytes:
    return hashlib.sha256(json.dumps([context_sha256, context_tokens, choices]).encode()).digest()


@dataclass
class Cost:
    """Tokens through the model."""

    plain: int = 0
    shared: int = 0
    verified: int = 0


def _cost_of(experiment: Experiment, verify: str | int) -> Cost:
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
        cost = _cost_of(experiment, verify)
        return (
            f"Tokens to compute: {cost.shared:,} with the shared engine, {cost.plain:,} with "
            f"plain, and {cost.verified:,} in lm-eval."
        )

    def begin(self, manifest: Manifest, info: RunnerInfo, verify: str | int) -> None:
        if info.server:
            manifest.server = _same_server(manifest.server, info.server)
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
            cases = _with_earlier_scores(job.reuse, plan, cases, missing, job.are_probes)
        yield from job.executor.score(cases, count_cells(missing), job.sample)

    def project(
        self, experiment: Experiment, smoke: Manifest, info: RunnerInfo, verified_tokens: int
    ) -> dict[str, float]:
        cost = _cost_of(experiment, smoke.settings["verify"])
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

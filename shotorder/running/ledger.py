"""Write finished records to the run folder, and keep the manifest's totals."""

from collections.abc import Mapping, Sequence
from typing import Any

from shotorder.design.experiment import Experiment
from shotorder.running.attempt import Attempt
from shotorder.running.crew import Piece, Readiness
from shotorder.running.records import divisors
from shotorder.store.folder import HARNESS, PROBES, PROMPTS
from shotorder.store.formats import Calls, Record, ScoredRecord, Verification, WrittenRecord
from shotorder.store.line_file import LineFile
from shotorder.store.record_file import SYNC_SECONDS, RecordFile
from shotorder.study.schema import RowId
from shotorder.version import FORMAT


class Ledger:
    """Counts start from nothing in each attempt, and take in what is on the disk."""

    def __init__(self, planned: Experiment, attempt: Attempt) -> None:
        self._planned, self._attempt, self._manifest = planned, attempt, attempt.manifest
        manifest, private = attempt.manifest, attempt.private
        manifest.records = manifest.probe_records = manifest.near_ties = 0
        manifest.largest_parity_gap = None
        self._calls, self._verification = Calls(), Verification(requested="none", tolerance=0)
        manifest.calls = self._calls if planned.plan.study.generation else None
        self._kept = {
            name: LineFile(private / name, SYNC_SECONDS) for name in (PROMPTS, HARNESS) if private
        }
        for file in self._kept.values():
            file.drop_torn_line()
        self.verified_tokens = 0

    def begin_scoring(self, readiness: Readiness, verify: str | int) -> None:
        manifest, totals = self._manifest, self._verification
        totals.requested, totals.task = verify, readiness.task
        if earlier := manifest.verification:
            totals.seconds, totals.finished_prompts = earlier.seconds, earlier.finished_prompts
            totals.tolerance = earlier.tolerance
        # Attempts on different machines can differ, and the run is as exact as the loosest.
        if readiness.tolerance >= totals.tolerance:
            totals.tolerance = readiness.tolerance
            manifest.engine, manifest.noise = readiness.engine, readiness.noise
        manifest.verification = totals
        self._attempt.save()

    def open(self, name: str, due: Mapping[str, Sequence[RowId]]) -> RecordFile:
        file = RecordFile(self._attempt.folder.path / name, due)
        for record in file.recover(WrittenRecord if self._manifest.calls else ScoredRecord):
            self._count(record, name == PROBES)
        return file

    def enter(self, file: RecordFile, piece: Piece) -> None:
        manifest, totals, is_probe = self._manifest, self._verification, file.path.name == PROBES
        pairs = zip(piece.records, piece.opinions, strict=False)
        finished = {x.condition for x, said in pairs if said["metrics"] is None and not is_probe}
        # What the records don't show must be on the disk before they are.
        if piece.problems or not finished.issubset(totals.finished_prompts):
            manifest.parity_failed = bool(piece.problems)
            totals.finished_prompts = sorted(finished.union(totals.finished_prompts))
            self._attempt.save()
        self._keep(PROMPTS, piece.records, piece.prompts, is_probe)
        self._keep(HARNESS, piece.records, piece.opinions, is_probe)
        file.append(piece.records)
        for record in piece.records:
            self._count(record, is_probe)
        manifest.scoring_seconds += piece.scoring_seconds
        manifest.tokens_computed += piece.scoring_tokens
        totals.seconds += piece.verifying_seconds
        self.verified_tokens += piece.verifying_tokens
        self._attempt.save_now_and_then()

    def _count(self, record: Record, is_probe: bool) -> None:
        manifest, totals, planned = self._manifest, self._verification, self._planned
        manifest.records += not is_probe
        manifest.probe_records += is_probe
        if isinstance(record, WrittenRecord):
            self._calls.answers += len(record.answers)
            for failure in filter(None, (each.failure for each in record.answers)):
                self._calls.failures[failure] = self._calls.failures.get(failure, 0) + 1
            return
        manifest.near_ties += record.near_tie
        if record.harness_scores is not None:
            totals.records += not is_probe
            totals.probe_records += is_probe
            totals.candidates += len(record.harness_scores)
            case = planned.case(planned.named[record.condition], record.item, is_probe)
            lengths = divisors(case, planned.plan.study.scoring.normalize)
            columns = zip(record.logprobs, record.harness_scores, lengths, strict=False)
            gap = max(abs(sum(ours) - theirs * by) / len(ours) for ours, theirs, by in columns)
            manifest.largest_parity_gap = max(manifest.largest_parity_gap or 0, gap)

    def _keep(
        self, name: str, records: list[Record], contents: list[dict[str, Any]], is_probe: bool
    ) -> None:
        if self._kept and contents:
            key = "probe" if is_probe else "item"
            self._kept[name].append(
                {**content, "format": FORMAT, "condition": record.condition, key: record.item}
                for record, content in zip(records, contents, strict=True)
            )

"""The loop: for each round of the schedule, get the missing records and write them."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from shotorder.errors import CheckError
from shotorder.plan.experiment import Experiment
from shotorder.plan.schedule import Cells, Schedule, count_cells
from shotorder.run.attempt import Attempt
from shotorder.run.budget import enforce
from shotorder.run.method import Job, Method
from shotorder.run.records import BatchResult
from shotorder.run.verify import Sample
from shotorder.store.folder import HARNESS, PROBES, PROMPTS, RECORDS
from shotorder.store.formats import Record, ScoredRecord, WrittenRecord
from shotorder.store.line_files import SYNC_SECONDS, LineFile, RecordFile
from shotorder.store.results import read_block
from shotorder.store.upgrade import FORMAT


class Recorder:
    """Counts start from nothing in each attempt, and take in what is on the disk."""

    def __init__(self, experiment: Experiment, attempt: Attempt) -> None:
        self._experiment, self._attempt, self._manifest = experiment, attempt, attempt.manifest
        self._manifest.records = self._manifest.probe_records = 0
        private = attempt.private
        self._private = {
            name: LineFile(private / name, SYNC_SECONDS) for name in (PROMPTS, HARNESS) if private
        }
        for file in self._private.values():
            file.drop_torn_line()
        self.verified_tokens = 0

    def open(self, name: str, cells: Cells) -> RecordFile:
        """The file that may hold `cells`, with the records of earlier attempts counted."""
        file = RecordFile(self._attempt.folder.path / name, cells)
        for record in file.recover(self._experiment.plan):
            self._count(record, name == PROBES)
        return file

    def add(self, file: RecordFile, result: BatchResult) -> None:
        manifest, is_probe = self._manifest, file.path.name == PROBES
        self._note_verification(result, is_probe)
        self._keep_private(PROMPTS, result.records, result.prompts, is_probe)
        self._keep_private(HARNESS, result.records, result.harness_results, is_probe)
        file.append(result.records)
        for record in result.records:
            self._count(record, is_probe)
        manifest.scoring_seconds += result.scoring_seconds
        manifest.tokens_computed += result.scoring_tokens
        self._attempt.save_now_and_then()

    def _note_verification(self, result: BatchResult, is_probe: bool) -> None:
        totals = self._manifest.verification
        if not (totals and result.harness_results):
            return
        totals.seconds += result.verifying_seconds
        self.verified_tokens += result.verifying_tokens
        pairs = zip(result.records, result.harness_results, strict=True)
        finished = {x.condition for x, said in pairs if said["metrics"] is None and not is_probe}
        # What the records don't show must be on the disk before they are.
        if result.problems or not finished.issubset(totals.finished_prompts):
            self._manifest.parity_failed = bool(result.problems)
            totals.finished_prompts = sorted(finished.union(totals.finished_prompts))
            self._attempt.save()

    def _count(self, record: Record, is_probe: bool) -> None:
        if is_probe:
            self._manifest.probe_records += 1
        else:
            self._manifest.records += 1
        if isinstance(record, WrittenRecord):
            self._count_answers(record)
        else:
            self._count_scores(record, is_probe)

    def _count_answers(self, record: WrittenRecord) -> None:
        if calls := self._manifest.calls:
            calls.answers += len(record.answers)
            for failure in filter(None, (answer.failure for answer in record.answers)):
                calls.failures[failure] = calls.failures.get(failure, 0) + 1

    def _count_scores(self, record: ScoredRecord, is_probe: bool) -> None:
        manifest, totals = self._manifest, self._manifest.verification
        manifest.near_ties += record.near_tie
        if not totals or record.harness_scores is None:
            return
        if is_probe:
            totals.probe_records += 1
        else:
            totals.records += 1
        totals.candidates += len(record.harness_scores)
        case = self._experiment.case(record.condition, record.item, is_probe)
        divisors = case.divisors(self._experiment.plan.study.scoring.normalize)
        columns = zip(record.logprobs, record.harness_scores, divisors, strict=False)
        gap = max(abs(sum(ours) - theirs * by) / len(ours) for ours, theirs, by in columns)
        manifest.largest_parity_gap = max(manifest.largest_parity_gap or 0, gap)

    def _keep_private(
        self, name: str, records: list[Record], contents: list[dict[str, Any]], is_probe: bool
    ) -> None:
        if self._private and contents:
            key = "probe" if is_probe else "item"
            self._private[name].append(
                {**content, "format": FORMAT, "condition": record.condition, key: record.item}
                for record, content in zip(records, contents, strict=True)
            )


def fill(
    method: Method, job: Job, recorder: Recorder, schedule: Schedule, verify: str | int
) -> None:
    """Write a record for each cell that `schedule` gives, unless an earlier attempt saved it."""
    file = recorder.open(PROBES if job.are_probes else RECORDS, schedule.cells)
    results = partial(read_block, job.attempt.folder, job.experiment.plan)
    for number, this_round in enumerate(schedule.rounds(results), 1):
        amount = verify
        if isinstance(verify, int):
            amount = min(
                count_cells(this_round.cells),
                verify if this_round.is_last else math.ceil(verify / 2),
            )
            verify -= amount
        is_alone = number == 1 and this_round.is_last
        round_job = replace(
            job, sample=Sample(this_round.cells, amount), round=None if is_alone else number
        )
        if this_round.cells:
            _fill_round(method, round_job, recorder, file, this_round.cells)
    file.sort()


def _fill_round(
    method: Method, job: Job, recorder: Recorder, file: RecordFile, cells: Cells
) -> None:
    observer, meter, missing = job.observer, job.attempt.meter, file.missing(cells)
    what, due, total = job.subject, count_cells(missing), count_cells(cells)
    if due < total:
        observer.note(f"{total - due:,} of {total:,} {what} were saved before.")
    observer.stage(f"Scoring {what}", due)
    with closing(method.answer(job, cells, missing)) as results:
        for result in results:
            recorder.add(file, result)
            if result.problems:
                raise CheckError(f"Parity with lm-eval failed at {result.problems[0]}.")
            if result.records:
                observer.advance(f"Scoring {what}", len(result.records))
            if result.harness_results:
                observer.advance(job.verifying_stage, len(result.harness_results))
            meter.include(result.memory_gib)
            if not job.attempt.manifest.smoke:
                enforce(job.experiment.plan.study.budget, meter.seconds, meter.peak_gib, "The run")

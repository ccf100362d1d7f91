"""The loop: for each round of the schedule, get the missing records and write them."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial

from shotorder.design.schedule import Cells, Schedule, count_cells
from shotorder.errors import CheckError
from shotorder.running.budget import enforce
from shotorder.running.method import Job, Method
from shotorder.running.recorder import Recorder
from shotorder.running.verify import Sample
from shotorder.store.folder import PROBES, RECORDS
from shotorder.store.record_file import RecordFile
from shotorder.store.results import read_block


def fill(
    method: Method, job: Job, recorder: Recorder, schedule: Schedule, verify: str | int
) -> None:
    """Write a record for each cell that `schedule` gives, unless an earlier attempt saved it."""
    file = recorder.open(PROBES if job.are_probes else RECORDS, schedule.cells)
    results = partial(read_block, job.attempt.folder, job.experiment.plan)
    for number, each in enumerate(schedule.rounds(results), 1):
        amount = verify
        if isinstance(verify, int):
            amount = min(count_cells(each.cells), verify if each.is_last else math.ceil(verify / 2))
            verify -= amount
        is_alone = number == 1 and each.is_last
        own = replace(job, sample=Sample(each.cells, amount), round=None if is_alone else number)
        if each.cells:
            _fill_round(method, own, recorder, file, each.cells)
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
            if result.opinions:
                observer.advance(job.verifying_stage, len(result.opinions))
            meter.include(result.memory_gib)
            if not job.attempt.manifest.smoke:
                enforce(job.experiment.plan.study.budget, meter.seconds, meter.peak_gib, "The run")

"""Answer each cell with a written reply: ask, repair, and stop a condition that keeps failing."""

import math
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from shotorder.backends.interface import OutageError, Reply, RunnerInfo
from shotorder.design.cases import Case
from shotorder.design.experiment import Experiment
from shotorder.design.schedule import Cells, full_grid
from shotorder.errors import InputError
from shotorder.hashing import sha256_text
from shotorder.prompts.encoders import Encoder, ReplyEncoder
from shotorder.prompts.rules import Rules
from shotorder.prompts.tokenizer import Tokenizer
from shotorder.running import first_replies
from shotorder.running.batches import BatchResult
from shotorder.running.method import Job, Method
from shotorder.running.outages import Outages
from shotorder.running.records import make_written_record
from shotorder.running.reply_log import CallKey
from shotorder.running.reply_notes import ReplyNotes
from shotorder.running.reply_source import Repairs, ReplySource
from shotorder.store.formats import Answer, Calls, Manifest, Plan
from shotorder.store.results import MOST_FAILED
from shotorder.study.generation import Generation

SKIPPED = "skipped"
# Of an answer that an outage took. No record has it.
_LOST = "lost"


@dataclass(frozen=True)
class Written(Method):
    settings: Generation
    needs = "generate"

    def encoder(self, rules: Rules, tokenizer: Tokenizer | None) -> Encoder:
        return ReplyEncoder(rules, tokenizer, self.settings.max_tokens)

    def describe_cost(self, experiment: Experiment, verify: str | int) -> str:
        calls = _count_calls(experiment.plan, full_grid(experiment.plan).cells)
        return f"Calls to make: {calls:,}, without repairs."

    def begin(self, manifest: Manifest, info: RunnerInfo, verify: str | int) -> None:
        manifest.engine, manifest.calls = info.engine, Calls()

    def answer(self, job: Job, cells: Cells, missing: Cells) -> Generator[BatchResult, None, None]:
        calls = _count_calls(job.experiment.plan, missing)
        repairs = self.settings.attempts - 1
        more = f", and up to {repairs} more to repair each bad reply" if repairs else ""
        job.observer.note(f"Calls to make: {calls:,}{more}.")
        yield from _Caller(job, self.settings, cells, missing).answer()

    def project(
        self, experiment: Experiment, smoke: Manifest, info: RunnerInfo, verified_tokens: int
    ) -> dict[str, float]:
        records = len(experiment.plan.items) * len(experiment.plan.conditions)
        return {
            "scoring_seconds": smoke.scoring_seconds * records / smoke.records,
            "verifying_seconds": 0.0,
            "memory_gib": smoke.peak_memory_gib,
        }


def _count_calls(plan: Plan, cells: Cells) -> int:
    calling = [each.name for each in plan.conditions if each.is_called]
    return sum(len(cells.get(name, ())) for name in calling) * plan.study.repeats


@dataclass
class _Pending:
    case: Case
    # One for each repeat.
    answers: list[Answer]
    waiting: int = 0

    @property
    def is_lost(self) -> bool:
        """Whether an outage left a repeat unanswered, so that the cell gets no record yet."""
        return any(each.failure == _LOST for each in self.answers)


class _Caller:
    def __init__(self, job: Job, settings: Generation, cells: Cells, missing: Cells) -> None:
        self._job, self._experiment, self._settings = job, job.experiment, settings
        self._cells, self._missing = cells, missing
        self._replies, self._outages = ReplySource(job, settings), Outages()
        self._concurrency, self._is_over = job.executor.info.concurrency, False
        self._pool = ThreadPoolExecutor(self._concurrency)
        self._running: dict[Future[Answer], tuple[_Pending, int]] = {}
        self._notes = ReplyNotes(job.observer, settings)
        self._sample = first_replies.sample_cells(job.experiment.plan, cells)
        # To resume once these replies have been judged is to go on whatever they were like.
        is_seen = all(CallKey(*cell, 0, 0) in self._replies.log.saved for cell in self._sample)
        manifest = job.attempt.manifest
        self._is_judged = manifest.format == 1 or (manifest.resumes > 0 and is_seen)

    def answer(self) -> Iterator[BatchResult]:
        try:
            for name in filter(self._missing.get, self._cells):
                # Earlier failures decide whether a condition stops, so saved cells are reread.
                cases = [self._experiment.case(name, item) for item in self._cells[name]]
                unsaved, started = set(self._missing[name]), time.perf_counter()
                for done in self._condition(cases):
                    result = BatchResult(scoring_seconds=time.perf_counter() - started)
                    started += result.scoring_seconds
                    if done.case.item.id in unsaved and not done.is_lost:
                        plan, case = self._experiment.plan, done.case
                        result.add(case, make_written_record(plan, case, done.answers))
                    yield result
        finally:
            self._is_over = True
            # This waits for calls in flight, so that their replies are saved too.
            self._pool.shutdown()
            if calls := self._job.attempt.manifest.calls:
                calls.usage = self._replies.log.usage
        self._outages.refuse_any()

    def _condition(self, cases: list[Case]) -> Iterator[_Pending]:
        """Yield each case once its repeats are answered, or once too many answers have failed."""
        repeats, running = range(self._settings.repeats), self._running
        queue: deque[tuple[_Pending, int]] = deque()
        failed, allowed = 0, MOST_FAILED * len(cases) * len(repeats)
        # A search counts a failure as wrong, and which calls a stop would skip depends on timing.
        if self._experiment.plan.is_of_search:
            allowed = math.inf
        for case in cases:
            pending = _Pending(case, [self._settle(case, n, may_call=False) for n in repeats])
            unsettled = [n for n in repeats if pending.answers[n].failure == SKIPPED]
            failed += sum(map(self._has_failed, pending.answers))
            pending.waiting = len(unsettled)
            queue.extend((pending, n) for n in unsettled)
            if not unsettled:
                yield pending
        while running or (queue and failed <= allowed):
            self._outages.refuse_total(self._concurrency)
            while queue and failed <= allowed and len(running) < self._concurrency:
                pending, repeat = queue.popleft()
                running[self._pool.submit(self._settle, pending.case, repeat)] = pending, repeat
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pending, repeat = running.pop(future)
                pending.answers[repeat] = future.result()
                failed += self._has_failed(pending.answers[repeat])
                pending.waiting -= 1
                if not pending.waiting:
                    yield pending
        for pending, repeat in queue:
            # Judging the first replies may have fetched this one meanwhile.
            pending.answers[repeat] = self._settle(pending.case, repeat, may_call=False)
        yield from {id(pending): pending for pending, _ in queue}.values()

    def _has_failed(self, answer: Answer) -> bool:
        """The first answer that failed or needed a repair also has the first replies judged."""
        has_failed = answer.failure not in (None, SKIPPED, _LOST)
        needed_repair = len(answer.reply_sha256) > (0 if answer.failure else 1)
        if (has_failed or needed_repair) and not self._is_judged:
            self._is_judged = True
            self._judge_first_replies()
        return has_failed

    def _judge_first_replies(self) -> None:
        def first_reply(case: Case) -> Reply | None:
            name, item = case.condition.name, case.item.id
            return self._get(
                case, CallKey(name, item, 0, 0), [], item in self._missing.get(name, ())
            )

        # A call in flight could be one of these.
        wait(self._running)
        cases = [self._experiment.case(*cell) for cell in self._sample]
        replies = zip(cases, self._pool.map(first_reply, cases), strict=True)
        sample, attempt = [(case, reply) for case, reply in replies if reply], self._job.attempt
        problem = first_replies.diagnosis(self._experiment, sample, str(attempt.folder.path))
        if problem and (attempt.manifest.smoke or len(sample) < first_replies.LEAST_REPLIES):
            self._job.observer.note(f"Warning: {problem}")
        elif problem:
            raise InputError(f"{problem}\nOr resume, which goes on with the study as it is.")

    def _settle(self, case: Case, repeat: int, may_call: bool = True) -> Answer:
        """One answer, from saved replies as far as they go. It is SKIPPED if that isn't enough."""
        condition, reader = case.condition, self._experiment.reader
        hashes: list[str] = []
        repairs: Repairs = []
        for attempt in range(self._settings.attempts):
            key = CallKey(condition.call or condition.name, case.item.id, repeat, attempt)
            reply = self._get(case, key, repairs, may_call)
            if reply is None:
                return Answer(
                    failure=_LOST if key in self._outages else SKIPPED, reply_sha256=hashes
                )
            hashes.append(sha256_text(f"{reply.failure or ''}\n{reply.text}"))
            answer = first_replies.read(self._experiment, case, reply)
            repair = answer.failure and reader.repair_prompt(answer.failure, condition.criterion)
            if not repair:
                break
            repairs.append((reply.text, repair))
        answer.reply_sha256 = hashes
        return answer

    def _get(self, case: Case, key: CallKey, repairs: Repairs, may_call: bool) -> Reply | None:
        may_call = may_call and not self._is_over and key not in self._outages
        try:
            reply = self._replies.get(case, key, repairs, may_call)
        except OutageError as outage:
            self._outages.add(key, outage)
            return None
        if reply and may_call:
            self._outages.end_streak()
            self._notes.hear(case, reply)
        return reply

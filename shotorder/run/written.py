"""Answer each cell with a written reply: ask, repair, and stop a condition that keeps failing."""

import threading
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from queue import SimpleQueue

from shotorder.backends.chat_request import other_limit_field
from shotorder.backends.interface import OutageError, Reply, RunnerInfo
from shotorder.errors import InputError
from shotorder.hashing import hash_rank, sha256_text
from shotorder.plan.experiment import Case, Experiment
from shotorder.plan.schedule import Cells, full_grid
from shotorder.prompt.encoding import Encoder, ReplyEncoder
from shotorder.prompt.tokenizer import Tokenizer
from shotorder.run import first_replies
from shotorder.run.first_replies import excerpt
from shotorder.run.method import Job, Method
from shotorder.run.options import Observer
from shotorder.run.records import BatchResult, make_written_record
from shotorder.run.reply_log import CallKey
from shotorder.run.reply_source import Ask, Repairs, ReplySource
from shotorder.store.folder import ERRORS
from shotorder.store.formats import MODEL_FAILED, Answer, Calls, Manifest, Plan
from shotorder.store.table import MOST_FAILED
from shotorder.study.generation import Generation
from shotorder.study.values import RowId

# So many prompts in a row, with no reply between them, mean that the endpoint is down.
_TOTAL_OUTAGE = 5
# Servers differ on whether the tokens that close a turn count towards the limit.
_SPARE_TOKENS = 8
SKIPPED = "skipped"
# Of an answer that an outage took. No record has it.
_LOST = "lost"


class Outages:
    def __init__(self) -> None:
        self._errors: dict[CallKey, OutageError] = {}
        self._streak: set[tuple[str, RowId]] = set()
        self._lock = threading.Lock()

    def __contains__(self, key: CallKey) -> bool:
        return key in self._errors

    def add(self, key: CallKey, error: OutageError) -> None:
        with self._lock:
            self._errors[key] = error
            self._streak.add((key.call, key.item))

    def end_streak(self) -> None:
        with self._lock:
            self._streak.clear()

    def refuse_total(self, concurrency: int) -> None:
        if len(self._streak) >= max(_TOTAL_OUTAGE, concurrency):
            if all(error.reply.failure == "http-429" for error in [*self._errors.values()]):
                raise self._error(
                    "The endpoint's rate limit doesn't lift, so the run stopped. Resume later, or "
                    "with a lower --concurrency"
                )
            raise self._error("The endpoint seems to be down, so the run stopped")

    def refuse_any(self) -> None:
        if self._errors:
            raise self._error("The run is incomplete, though all else is done")

    def _error(self, lead: str) -> InputError:
        with self._lock:
            errors = list(self._errors.values())
        counts = Counter(error.reply.failure for error in errors)
        kinds = ", ".join(f"{n:,} {why}" for why, n in counts.most_common())
        slow = " A slow model needs a longer --timeout." if "time-out" in counts else ""
        return InputError(
            f"{lead}. Calls that outlasted their retries: {kinds}. The last was {errors[-1]}.\n"
            "Resuming asks for them again. With --accept-outages, those that fail again count as "
            f"failed answers.{slow}"
        )


class ReplyNotes:
    def __init__(self, observer: Observer, settings: Generation, private: Path) -> None:
        self._observer, self._settings, self._errors = observer, settings, private / ERRORS
        self._told: set[str] = set()
        self._lock = threading.Lock()

    def hear(self, case: Case, reply: Reply) -> None:
        if reply.failure == MODEL_FAILED:
            self.log_error(case, "model", reply.text)
        elif reply.failure not in (None, "cut-off") and reply.text:
            said = f"{case.location} failed with {reply.failure}: {excerpt(reply.text)}"
            self._tell(str(reply.failure), said)
        limit, field = self._settings.max_tokens, self._settings.limit_field
        other = other_limit_field(self._settings)
        if reply.limit_field:
            other, field = reply.limit_field, field if other == reply.limit_field else other
            self._tell("switch", f"The endpoint rejects {field}, so the limit is sent as {other}.")
        elif (
            case.request.fields is None
            and reply.usage
            and reply.usage.completion_tokens > limit + _SPARE_TOKENS
        ):
            self._tell(
                "limit",
                f"The endpoint wrote {reply.usage.completion_tokens:,} tokens despite {field}: "
                f"{limit:,}. Such replies are read, and cost more. It may heed "
                f"generation.limit_field: {other}.",
            )

    def log_error(self, case: Case, role: str, error: str) -> None:
        """An exception's message can hold data or a key, so it goes to the private folder alone."""
        with self._lock, self._errors.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"The {role} failed at {case.location}:\n{error.rstrip()}\n\n")
        self._tell(role, f"The Python {role} failed at {case.location}. See {self._errors}.")

    def _tell(self, kind: str, text: str) -> None:
        with self._lock:
            if kind not in self._told:
                self._told.add(kind)
                self._observer.note(f"Warning: {text}")


@dataclass(frozen=True)
class Written(Method):
    settings: Generation
    needs = "generate"

    def encoder(self, tokenizer: Tokenizer | None) -> Encoder:
        return ReplyEncoder(tokenizer, self.settings.max_tokens)

    def describe_cost(self, experiment: Experiment, verify: str | int) -> str:
        calls = _count_calls(experiment.plan, full_grid(experiment.plan).cells)
        more = " A reply that can't be read is asked for again." * (self.settings.attempts > 1)
        if experiment.plan.study.model.is_remote:
            more += " Long prompts take a few extra calls, to test that the endpoint reads them."
        return f"Calls to make: {calls:,}.{_control_note(experiment.plan)}{more}"

    def begin(self, manifest: Manifest, info: RunnerInfo, verify: str | int) -> None:
        manifest.engine, manifest.calls = info.engine, Calls()

    def answer(self, job: Job, cells: Cells, missing: Cells) -> Generator[BatchResult, None, None]:
        calls = _count_calls(job.experiment.plan, missing)
        repairs = self.settings.attempts - 1
        more = f", and up to {repairs} more for each reply that can't be read" if repairs else ""
        job.observer.note(f"Calls to make: {calls:,}{more}.{_control_note(job.experiment.plan)}")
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


def _control_note(plan: Plan) -> str:
    if not any(condition.repeats for condition in plan.conditions):
        return ""
    return " One prompt is asked twice for each item, to measure the model's own noise."


def _count_calls(plan: Plan, cells: Cells) -> int:
    calling = [condition for condition in plan.conditions if condition.is_called]
    return sum(len(cells.get(x.name, ())) * plan.repeats_of(x) for x in calling)


@dataclass
class _Pending:
    """One prompt, until each of its repeats is answered."""

    # The condition that makes the call, then any others that read its reply.
    cases: list[Case]
    # By repeat: an answer for each case.
    answers: dict[int, list[Answer]] = field(default_factory=dict)


@dataclass
class _Turn:
    """One repeat of one prompt."""

    pending: _Pending
    repeat: int
    may_call: bool
    answers: list[Answer] = field(default_factory=list)


# It yields each reply that it needs, is sent that reply, and returns what it made of them.
_Settling = Generator[Ask, Reply | None, _Turn]


class _Caller:
    def __init__(self, job: Job, settings: Generation, cells: Cells, missing: Cells) -> None:
        self._job, self._experiment, self._settings = job, job.experiment, settings
        self._cells, plan = cells, job.experiment.plan
        self._repeats = {x.name: plan.repeats_of(x) for x in plan.conditions}
        self._missing = {name: set(missing.get(name, ())) for name in cells}
        self._failures: Counter[str] = Counter()
        self._replies, self._outages = ReplySource(job, settings), Outages()
        self._concurrency, self._is_over = job.executor.info.concurrency, False
        self._pool = ThreadPoolExecutor(self._concurrency)
        self._running: set[Future[None]] = set()
        # Each turn as it is settled, and each of those futures as it ends.
        self._events: SimpleQueue[_Turn | Future[None]] = SimpleQueue()
        self._calls, self._most_at_once = _count_calls(plan, missing), job.executor.info.batch
        self._notes = ReplyNotes(job.observer, settings, job.attempt.private or Path())
        self._sample = first_replies.sample_cells(job.experiment.plan, cells)
        # Skip the early check on resume: the user has seen its result and chose to continue.
        is_seen = all(CallKey(*cell, 0, 0) in self._replies.log.saved for cell in self._sample)
        manifest = job.attempt.manifest
        # Whether a reply has seemed to name a list's entries by their numbers.
        self._has_doubt = False
        self._is_judged = manifest.resumes > 0 and is_seen

    def answer(self) -> Iterator[BatchResult]:
        plan, started = self._experiment.plan, time.perf_counter()
        try:
            for done in self._answered():
                result = BatchResult(scoring_seconds=time.perf_counter() - started)
                started += result.scoring_seconds
                for position, case in enumerate(done.cases):
                    answers = [done.answers[repeat][position] for repeat in sorted(done.answers)]
                    is_lost = any(answer.failure == _LOST for answer in answers)
                    if self._is_missing(case) and not is_lost:
                        result.add(case, make_written_record(plan, case, answers))
                yield result
        finally:
            self._is_over = True
            # This waits for calls in flight, so that their replies are saved too.
            self._pool.shutdown()
            manifest = self._job.attempt.manifest
            if calls := manifest.calls:
                self._replies.log.write_totals(calls)
                if bill := self._job.executor.bill():
                    manifest.cost_usd, calls.uncounted = bill.usd, bill.uncounted or None
        self._outages.refuse_any()

    def _is_missing(self, case: Case) -> bool:
        return case.item.id in self._missing[case.condition.name]

    def _turns(self) -> Iterator[tuple[_Pending, int]]:
        """Each prompt and repeat in the order of asking: item by item, and shuffled within one.

        A model that drifts over time then affects all conditions alike. One that writes many
        replies at once is local and doesn't drift, so it gets prompts that begin alike.
        """
        readers: dict[str, list[str]] = {}
        for condition in self._experiment.plan.conditions:
            if condition.name in self._cells:
                readers.setdefault(condition.call or condition.name, []).append(condition.name)
        # Earlier failures decide whether a condition stops, so saved cells are read again.
        due = {x: self._cells[x] for x in readers if any(map(self._missing.get, readers[x]))}
        calls_of: dict[RowId, list[str]] = {}
        for call, items in due.items():
            for item in items:
                calls_of.setdefault(item, []).append(call)
        blocks: Iterable[tuple[RowId, list[str]]] = calls_of.items()
        if self._most_at_once > 1:
            blocks = ((item, [call]) for call, item in self._experiment.in_prefix_order(due))
        for item, calls in blocks:
            turns = [(call, repeat) for call in calls for repeat in range(self._repeats[call])]
            prompts: dict[str, _Pending] = {}
            for call, repeat in sorted(turns, key=partial(hash_rank, item)):
                if call not in prompts:
                    prompts[call] = _Pending(
                        [self._experiment.case(x, item) for x in readers[call]]
                    )
                yield prompts[call], repeat

    def _answered(self) -> Iterator[_Pending]:
        """Yield each prompt once its repeats are answered or skipped."""
        if self._calls > self._most_at_once > 1 and not self._is_judged:
            # The first failure would come only with a whole batch of replies.
            self._is_judged = True
            self._judge_first_replies()
        size = max(1, min(self._most_at_once, -(-self._calls // self._concurrency)))
        turns = self._turns()
        while batch := list(islice(turns, size)):
            while len(self._running) >= self._concurrency:
                yield from self._next_event()
            self._outages.refuse_total(self._concurrency)
            work = [_Turn(pending, repeat, self._may_call(pending)) for pending, repeat in batch]
            future = self._pool.submit(self._settle_batch, work)
            self._running.add(future)
            future.add_done_callback(self._events.put)
        while self._running:
            yield from self._next_event()

    def _may_call(self, pending: _Pending) -> bool:
        is_due = any(map(self._is_missing, pending.cases))
        return is_due and not self._has_stopped(pending.cases[0].condition.name)

    def _next_event(self) -> Iterator[_Pending]:
        event = self._events.get()
        if not isinstance(event, _Turn):
            self._running.remove(event)
            event.result()
            return
        pending, call = event.pending, event.pending.cases[0].condition.name
        pending.answers[event.repeat] = event.answers
        # The noise control's answers count towards no figure but the noise.
        is_counted = event.repeat < self._settings.repeats
        self._failures[call] += self._has_failed(event.answers[0]) and is_counted
        if len(pending.answers) == self._repeats[call]:
            yield pending

    def _has_stopped(self, call: str) -> bool:
        # A search counts a failure as wrong, and which calls a stop would skip depends on timing.
        if self._experiment.plan.is_of_search:
            return False
        return self._failures[call] > MOST_FAILED * len(self._cells[call]) * self._settings.repeats

    def _settle_batch(self, turns: list[_Turn]) -> None:
        """Ask for all first replies together, then for all first repairs, and so on."""
        asking: list[tuple[_Settling, Ask]] = []

        def advance(settling: _Settling, reply: Reply | None) -> None:
            try:
                asking.append((settling, settling.send(reply)))
            except StopIteration as settled:
                self._events.put(settled.value)

        for turn in turns:
            advance(self._settle_turn(turn), None)
        while waiting := asking[:]:
            asking.clear()
            for index, reply in self._get([ask for _, ask in waiting]):
                if self._is_over:
                    return
                advance(waiting[index][0], reply)

    def _settle_turn(self, turn: _Turn) -> _Settling:
        for case in turn.pending.cases:
            turn.answers.append((yield from self._settle(case, turn.repeat, turn.may_call)))
        return turn

    def _has_failed(self, answer: Answer) -> bool:
        """The first answer that failed or needed a repair also has the first replies judged."""
        has_failed = answer.failure not in (None, SKIPPED, _LOST)
        needed_repair = len(answer.reply_sha256) > (0 if answer.failure else 1)
        if (has_failed or needed_repair or self._has_doubt) and not self._is_judged:
            self._is_judged = True
            self._judge_first_replies()
        return has_failed

    def _judge_first_replies(self) -> None:
        # A call in flight could be one of these.
        wait(self._running)
        asks = [
            Ask(case, CallKey(case.condition.name, case.item.id, 0, 0), [], self._is_missing(case))
            for case in (self._experiment.case(*cell) for cell in self._sample)
        ]
        batches = [
            asks[n : n + self._most_at_once] for n in range(0, len(asks), self._most_at_once)
        ]
        by_batch = self._pool.map(
            lambda batch: sorted(self._get(batch), key=itemgetter(0)), batches
        )
        replies = zip(asks, chain(*by_batch), strict=True)
        sample = [(ask.case, reply) for ask, (_, reply) in replies if reply]
        attempt = self._job.attempt
        problem = first_replies.diagnosis(self._experiment, sample, str(attempt.folder.path))
        if problem and (attempt.manifest.smoke or len(sample) < first_replies.LEAST_REPLIES):
            self._job.observer.note(f"Warning: {problem}")
        elif problem:
            raise InputError(f"{problem}\nOr resume, which goes on with the study as it is.")

    def _settle(
        self, case: Case, repeat: int, may_call: bool
    ) -> Generator[Ask, Reply | None, Answer]:
        """One answer, from saved replies as far as they go. It is SKIPPED if that isn't enough."""
        condition, reader = case.condition, self._experiment.reader
        hashes: list[str] = []
        repairs: Repairs = []
        for attempt in range(self._settings.attempts):
            key = CallKey(condition.call or condition.name, case.item.id, repeat, attempt)
            reply = yield Ask(case, key, repairs, may_call)
            if reply is None:
                return Answer(
                    failure=_LOST if key in self._outages else SKIPPED, reply_sha256=hashes
                )
            hashes.append(sha256_text(f"{reply.failure or ''}\n{reply.text}"))
            answer = first_replies.read(self._experiment, case, reply)
            if answer.error and may_call:
                self._notes.log_error(case, "metric", answer.error)
            self._has_doubt |= first_replies.names_positions(self._experiment, case, reply)
            repair = answer.failure and reader.repair_prompt(answer.failure, condition.criterion)
            if not repair:
                break
            repairs.append((reply.text, repair))
        answer.reply_sha256 = hashes
        return answer

    def _get(self, asks: list[Ask]) -> Iterator[tuple[int, Reply | None]]:
        is_barred = [self._is_over or ask.key in self._outages for ask in asks]
        asks = [ask._replace(may_call=False) if is_barred[n] else ask for n, ask in enumerate(asks)]
        unanswered = dict(enumerate(asks))
        try:
            for index, reply in self._replies.get(asks):
                if unanswered.pop(index).may_call and reply:
                    self._outages.end_streak()
                    self._notes.hear(asks[index].case, reply)
                yield index, reply
        except OutageError as outage:
            for index, ask in unanswered.items():
                self._outages.add(ask.key, outage)
                yield index, None

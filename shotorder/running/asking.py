"""Get a written answer for each case: ask, repair, and stop a condition that keeps failing."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from pathlib import Path

from shotorder.backends.interface import Reply
from shotorder.design.experiment import Case, Experiment
from shotorder.errors import StoredFileError
from shotorder.hashing import hash_rank, sha256_text
from shotorder.prompts import replies
from shotorder.running.crew import Piece
from shotorder.running.writers import Request, Writer
from shotorder.store.folder import REPLIES
from shotorder.store.formats import Answer, Plan, WrittenRecord
from shotorder.store.line_file import LineFile
from shotorder.store.results import MOST_FAILED
from shotorder.study.schema import Generation, RowId
from shotorder.version import FORMAT

REPAIRS = 2
SKIPPED = "skipped"
_REPAIRABLE = ("empty", "cut-off", "unparseable")
_KEY = ("call", "item", "repeat", "attempt")
Key = tuple[str, RowId, int, int]


def count_calls(plan: Plan, due: Mapping[str, Sequence[RowId]]) -> int:
    asking = [each for each in plan.conditions if each.call in (None, each.name)]
    return (
        sum(len(due[each.name]) for each in asking)
        * (plan.study.generation or Generation()).repeats
    )


class _Journal:
    """Every reply, on the disk before anything is made of it."""

    def __init__(self, path: Path) -> None:
        self._file, self._lock = LineFile(path), threading.Lock()
        self._file.drop_torn_line()
        self.saved: dict[Key, Reply] = {}
        for number, (_, line) in enumerate(self._file.lines(), 1):
            try:
                kept = json.loads(line)
                key = kept["call"], kept["item"], kept["repeat"], kept["attempt"]
                self.saved[key] = Reply(kept["text"], kept["failure"], kept["model"])
            except (ValueError, KeyError, TypeError):
                raise StoredFileError(f"{path}, line {number} is no saved reply") from None

    def save(self, key: Key, reply: Reply) -> Reply:
        with self._lock:
            self._file.append(
                [{"format": FORMAT, **dict(zip(_KEY, key, strict=True)), **asdict(reply)}]
            )
            self.saved[key] = reply
        return reply


@dataclass
class _Pending:
    case: Case
    answers: list[Answer]
    waiting: int = 0


class Asker:
    def __init__(self, planned: Experiment, writer: Writer, private: Path | None) -> None:
        if private is None:
            raise StoredFileError("The manifest names no private folder for the replies")
        self._planned, self._writer, self._journal = planned, writer, _Journal(private / REPLIES)
        self._settings = planned.plan.study.generation or Generation()
        self._is_over = False

    def answer(
        self, due: Mapping[str, Sequence[RowId]], is_saved: Callable[[str, RowId], bool]
    ) -> Generator[Piece, None, None]:
        # Leaving the pool waits for calls in flight, so that their replies are saved too.
        with ThreadPoolExecutor(self._writer.size) as pool:
            try:
                for condition in self._planned.plan.conditions:
                    cases = [self._planned.case(condition, item) for item in due[condition.name]]
                    started = time.perf_counter()
                    for done in self._condition(cases, pool):
                        piece = Piece(scoring_seconds=time.perf_counter() - started)
                        started += piece.scoring_seconds
                        if not is_saved(condition.name, done.case.item.id):
                            piece.add(done.case, _record(done, self._planned.plan.format))
                        yield piece
            finally:
                self._is_over = True

    def _condition(self, cases: list[Case], pool: ThreadPoolExecutor) -> Iterator[_Pending]:
        repeats = range(self._settings.repeats)
        queue: deque[tuple[_Pending, int]] = deque()
        failed, allowed = 0, MOST_FAILED * len(cases) * len(repeats)
        for case in cases:
            pending = _Pending(case, [self._settle(case, n, may_ask=False) for n in repeats])
            unsettled = [n for n in repeats if pending.answers[n].failure == SKIPPED]
            failed += sum(bool(each.failure) for each in pending.answers) - len(unsettled)
            pending.waiting = len(unsettled)
            queue.extend((pending, n) for n in unsettled)
            if not unsettled:
                yield pending
        running: dict[Future[Answer], tuple[_Pending, int]] = {}
        while running or (queue and failed <= allowed):
            while queue and failed <= allowed and len(running) < self._writer.size:
                pending, repeat = queue.popleft()
                running[pool.submit(self._settle, pending.case, repeat)] = pending, repeat
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pending, repeat = running.pop(future)
                pending.answers[repeat] = future.result()
                failed += bool(pending.answers[repeat].failure)
                pending.waiting -= 1
                if not pending.waiting:
                    yield pending
        yield from {id(pending): pending for pending, _ in queue}.values()

    def _settle(self, case: Case, repeat: int, may_ask: bool = True) -> Answer:
        condition = case.condition
        hashes: list[str] = []
        repairs: list[tuple[str, str]] = []
        for attempt in range(1 + REPAIRS):
            key = condition.call or condition.name, case.item.id, repeat, attempt
            reply = self._journal.saved.get(key)
            if reply is None:
                if self._is_over or not may_ask:
                    return Answer(failure=SKIPPED, reply_sha256=hashes)
                seed = int.from_bytes(hash_rank(self._settings.seed, json.dumps(key))[:4])
                reply = self._journal.save(key, self._writer.reply(Request(case, repairs, seed)))
            hashes.append(sha256_text(f"{reply.failure or ''}\n{reply.text}"))
            answer = self._read(case, reply)
            if answer.failure not in _REPAIRABLE:
                break
            repair = replies.repair_prompt(self._planned.rubric, condition.criterion)
            repairs = [*repairs, (reply.text, repair)]
        answer.reply_sha256 = hashes
        return answer

    def _read(self, case: Case, reply: Reply) -> Answer:
        if reply.failure or not reply.text.strip():
            return Answer(failure=reply.failure or "empty")
        item, rubric, criterion = case.item, self._planned.rubric, case.condition.criterion
        if rubric and criterion:
            grade = replies.grade_in(reply.text, rubric, criterion)
            if grade is not None:
                is_right = None if item.gold is None else grade == item.gold
                value = rubric.criteria[criterion].values[grade]
                return Answer(prediction=grade, score=value, correct=is_right)
        elif text := replies.normalised_answer(reply.text):
            is_free = self._planned.plan.study.is_free_text
            accepted = item.choices if is_free else [item.choices[item.gold or 0]]
            return Answer(
                answer_sha256=sha256_text(text), correct=replies.is_accepted(text, accepted)
            )
        return Answer(failure="unparseable")


def _record(done: _Pending, version: int) -> WrittenRecord:
    case = done.case
    return WrittenRecord(
        format=version,
        condition=case.condition.name,
        item=case.item.id,
        examples=[example.id for example in case.examples],
        gold=case.item.gold if case.condition.criterion else None,
        prediction=done.answers[0].prediction,
        context_sha256=sha256_text(case.prompt.text),
        context_tokens=case.context_tokens,
        answers=done.answers,
    )

"""Score batches where the model is: make records, settle near ties, and ask lm-eval."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Protocol

from shotorder.backends.interface import (
    PLAIN_TOLERANCE,
    Backend,
    Bill,
    Call,
    ModelRunner,
    RunnerConfig,
    RunnerInfo,
    Written,
)
from shotorder.plan.experiment import Case
from shotorder.run.records import (
    BatchResult,
    ScoredCase,
    batches,
    candidates_of,
    make_record,
    unshared_tokens,
)
from shotorder.run.verify import Sample, disagreements, gap_per_token
from shotorder.store.formats import Plan, ScoredRecord

# lm-eval reports nothing until it returns, so it gets a few cases at a time.
_HARNESS_CASES = 16


def score_batch(
    runner: ModelRunner, plan: Plan, batch: list[Case], sampled: Collection[int]
) -> Iterator[BatchResult]:
    """Yield records as they finish. `sampled` has the positions that lm-eval must score too."""
    waiting: dict[str, list[tuple[Case, ScoredRecord]]] = defaultdict(list)
    started, tokens = time.perf_counter(), runner.tokens_computed
    for position, record in _records(runner, plan, batch):
        result = BatchResult(
            scoring_seconds=time.perf_counter() - started,
            scoring_tokens=runner.tokens_computed - tokens,
        )
        if position in sampled:
            waiting[record.condition].append((batch[position], record))
        else:
            result.add(batch[position], record)
        yield result
        if len(waiting.get(record.condition, ())) == _HARNESS_CASES:
            yield _verified(runner, plan, waiting.pop(record.condition))
        started, tokens = time.perf_counter(), runner.tokens_computed
    for scored in waiting.values():
        yield _verified(runner, plan, scored)


def _records(
    runner: ModelRunner, plan: Plan, batch: list[Case]
) -> Iterator[tuple[int, ScoredRecord]]:
    sizes = {}
    for position, case in enumerate(batch):
        if isinstance(case, ScoredCase):
            yield position, make_record(plan, case, case.logprobs)
        else:
            sizes[position] = len(case.request.candidates)
    if not sizes:
        return
    owners = [(position, choice) for position, size in sizes.items() for choice in range(size)]
    by_case: dict[int, dict[int, list[float]]] = defaultdict(dict)
    for index, logprobs in runner.score(candidates_of(batch[size] for size in sizes)):
        position, choice = owners[index]
        by_case[position][choice] = logprobs
        if len(by_case[position]) == sizes[position]:
            case, by_choice = batch[position], by_case.pop(position)
            record = make_record(plan, case, [by_choice[choice] for choice in sorted(by_choice)])
            if record.near_tie and (exact := runner.score_exactly(case.request.candidates)):
                record = make_record(plan, case, exact)
                record.near_tie = True
            yield position, record


def _verified(
    runner: ModelRunner, plan: Plan, scored: list[tuple[Case, ScoredRecord]]
) -> BatchResult:
    normalize, started = plan.study.scoring.normalize, time.perf_counter()
    harness_results = runner.verify([case for case, _ in scored])
    result = BatchResult(verifying_seconds=time.perf_counter() - started)
    for (case, record), harness_result in zip(scored, harness_results, strict=True):
        result.add(case, record)
        result.harness_results.append(asdict(harness_result))
        result.verifying_tokens += unshared_tokens(case)
        if math.isfinite(gap_per_token(record, harness_result)):
            pairs = zip(harness_result.sums, case.divisors(normalize), strict=False)
            record.harness_scores = [total / divisor for total, divisor in pairs]
        is_plain = (
            record.near_tie and plan.study.model.dtype == "float32" and not runner.info.server
        )
        tolerance = PLAIN_TOLERANCE if is_plain else runner.info.tolerance
        problems = disagreements(case, record, harness_result, normalize, tolerance)
        result.problems += [f"{case.location}: {problem}" for problem in problems]
    return result


class Executor(Protocol):
    info: RunnerInfo

    def score(self, cases: Iterable[Case], total: int, sample: Sample) -> Iterator[BatchResult]:
        """Yield the records of `total` cases in any order. lm-eval scores those in `sample` too."""

    def generate(self, calls: Sequence[Call]) -> Written:
        """Up to `info.concurrency` threads may call this at once."""

    def bill(self) -> Bill | None: ...

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, backend: Backend, config: RunnerConfig) -> None:
        self._plan, self._runner = config.plan, backend.load(config)
        self.info = self._runner.info

    def score(self, cases: Iterable[Case], total: int, sample: Sample) -> Iterator[BatchResult]:
        for batch in batches(cases):
            yield from score_batch(self._runner, self._plan, batch, sample.positions(batch))

    def generate(self, calls: Sequence[Call]) -> Written:
        return self._runner.generate(calls)

    def bill(self) -> Bill | None:
        return self._runner.bill()

    def close(self) -> None:
        self._runner.close()

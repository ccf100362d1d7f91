"""An executor holds the model for the loop: in this process, or in Ray's workers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from shotorder.backends.interface import Backend, Reply, RunnerConfig, RunnerInfo, Sampling
from shotorder.design.cases import Case
from shotorder.prompts.request import Request
from shotorder.running.batches import BatchResult, batches
from shotorder.running.scoring import score_batch
from shotorder.running.verify import Sample


class Executor(Protocol):
    info: RunnerInfo

    def score(self, cases: Iterable[Case], total: int, sample: Sample) -> Iterator[BatchResult]:
        """Yield the records of `total` cases in any order. lm-eval scores those in `sample` too."""

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Reply]:
        """Up to `info.concurrency` threads may call this at once."""

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, backend: Backend, config: RunnerConfig) -> None:
        self._plan, self._runner = config.plan, backend.load(config)
        self.info = self._runner.info

    def score(self, cases: Iterable[Case], total: int, sample: Sample) -> Iterator[BatchResult]:
        for batch in batches(cases):
            yield from score_batch(self._runner, self._plan, batch, sample.positions(batch))

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Reply]:
        return self._runner.generate(requests, sampling)

    def close(self) -> None:
        self._runner.close()

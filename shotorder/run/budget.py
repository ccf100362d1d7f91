"""Measure a run's time and memory, and hold them to the study's budget."""

import threading
import time
from typing import Self

import psutil

from shotorder.errors import CheckError
from shotorder.study.schema import Budget

GIB = 1 << 30


class Meter:
    """Samples this process's resident memory in the background."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._process = psutil.Process()
        self._peak = 0
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(0.05):
            self._sample()

    def _sample(self) -> int:
        self._peak = max(self._peak, self._process.memory_info().rss)
        return self._peak

    def include(self, gib: float) -> None:
        """Take in another process's memory. The peak is that of the largest process."""
        self._peak = max(self._peak, int(gib * GIB))

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def peak_gib(self) -> float:
        return self._sample() / GIB


def enforce(budget: Budget, seconds: float, memory_gib: float, subject: str) -> None:
    for key, used, limit in (
        ("seconds", seconds, budget.seconds),
        ("memory_gib", memory_gib, budget.memory_gib),
    ):
        if limit is not None and used > limit:
            raise CheckError(
                f"{subject} is over budget.{key}: {used:,.2f} against {limit:g}. "
                "Raise the budget, or score or verify less."
            )

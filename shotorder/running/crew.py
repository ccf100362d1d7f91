"""What the loop needs of those that hold the model: this process, or Ray's workers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Protocol

from shotorder.backends.interface import Candidate, Sampling
from shotorder.data.resources import Resources
from shotorder.design.experiment import Case, Experiment
from shotorder.running.batches import batches
from shotorder.running.options import Observer, Options
from shotorder.running.verify import Sample
from shotorder.store.formats import EngineInfo, Plan, Record, RoundingNoise

NOISE_RECORDS = 32


@dataclass(frozen=True)
class Briefing:
    """All that a worker needs to start. It reads no data: cases come to it finished."""

    plan: Plan
    resources: Resources
    settings: dict[str, Any]
    device: str
    threads: int | None
    # A fast engine is checked on this before it is trusted.
    longest: Candidate
    noise_cases: list[Case]


@dataclass(frozen=True)
class Readiness:
    engine: EngineInfo
    tolerance: float = 0
    noise: RoundingNoise | None = None
    task: str | None = None
    working_bytes: int = 0


@dataclass
class Piece:
    """Finished records, and the work that was done since the last piece."""

    records: list[Record] = field(default_factory=list)
    prompts: list[dict[str, Any]] = field(default_factory=list)
    # What lm-eval said of each record, or nothing if it wasn't asked.
    opinions: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    scoring_seconds: float = 0
    scoring_tokens: int = 0
    verifying_seconds: float = 0
    verifying_tokens: int = 0
    # Of the worker, if that is another process.
    memory_gib: float = 0

    def add(self, case: Case, record: Record) -> None:
        self.records.append(record)
        self.prompts.append({key: value for key, value in vars(case.prompt).items() if value})


Continuations = list[tuple[list[int], bool]]


class Crew(Protocol):
    size: int
    readiness: Readiness

    def score(self, cases: Iterable[Case], total: int, sample: Sample) -> Iterator[Piece]: ...

    def write(self, prompts: list[list[int]], sampling: Sampling) -> Continuations:
        """Up to `size` threads may call this at once."""


class OneProcess:
    size = 1

    def __init__(self, briefing: Briefing) -> None:
        from shotorder.running.worker import Worker

        self._worker = Worker(briefing)
        self.readiness, self.write = self._worker.readiness(), self._worker.write

    def score(self, cases: Iterable[Case], total: int, sample: Sample) -> Iterator[Piece]:
        for batch in batches(cases):
            yield from self._worker.score(batch, sample.positions(batch))


def check_ready(planned: Experiment, options: Options, observer: Observer) -> None:
    """What can be refused before a folder is made."""
    if planned.plan.study.model.hosted:
        from shotorder.backends.endpoint import Endpoint

        Endpoint(options.connection).close()
    elif options.ray:
        from shotorder.running.cluster import import_ray

        import_ray()
    else:
        from shotorder.backends.local.model import choose_device

        observer.stage("Fetching the model")
        choose_device(options.device, options.threads)
        planned.resources.model_folder(weights=True)


@contextmanager
def crew_for(planned: Experiment, options: Options, settings: dict[str, Any]) -> Iterator[Crew]:
    plan, study, noise_cases = planned.plan, planned.plan.study, []
    if study.model.dtype != "float32" and not study.generation:
        sample, pairs = Sample(planned.due(), NOISE_RECORDS), product(plan.conditions, plan.items)
        noise_cases = [planned.case(x, item) for x, item in pairs if sample.has(x.name, item)]
    longest = max(planned.longest.candidates, key=lambda each: len(each.tokens))
    briefing = Briefing(
        plan, planned.resources, settings, options.device, options.threads, longest, noise_cases
    )
    if not options.ray:
        yield OneProcess(briefing)
        return
    from shotorder.running.cluster import on_ray

    with on_ray(briefing, options.ray, options.workers) as crew:
        yield crew

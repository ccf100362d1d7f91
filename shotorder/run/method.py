"""A method gets each cell's record from a backend: by likelihood, or from a written reply."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from shotorder.backends.interface import Ability, RunnerInfo
from shotorder.plan.experiment import Experiment
from shotorder.plan.schedule import Cells
from shotorder.prompt.encoding import Encoder
from shotorder.prompt.tokenizer import Tokenizer
from shotorder.run.attempt import Attempt
from shotorder.run.executor import Executor
from shotorder.run.options import Observer
from shotorder.run.records import BatchResult
from shotorder.run.reuse import Reuse
from shotorder.run.verify import Sample
from shotorder.store.formats import Manifest


@dataclass(frozen=True)
class Job:
    """What a method works with while it fills one file of records."""

    experiment: Experiment
    executor: Executor
    attempt: Attempt
    observer: Observer
    are_probes: bool
    reuse: Reuse | None = None
    private_request: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # The cells that lm-eval scores too.
    sample: Sample = field(default_factory=lambda: Sample({}, "none"))
    # From 1, where there are several.
    round: int | None = None

    @property
    def subject(self) -> str:
        what = "probes" if self.are_probes else "records"
        return f"{what} of round {self.round}" if self.round else what

    @property
    def verifying_stage(self) -> str:
        return f"Verifying {self.subject} with lm-eval"


class Method(ABC):
    needs: ClassVar[Ability]

    @abstractmethod
    def encoder(self, tokenizer: Tokenizer | None) -> Encoder: ...

    @abstractmethod
    def describe_cost(self, experiment: Experiment, verify: str | int) -> str:
        """A sentence on what the whole plan will take."""

    @abstractmethod
    def begin(self, manifest: Manifest, info: RunnerInfo, verify: str | int) -> None:
        """Say in the manifest what answers, and start this method's totals there from nothing."""

    @abstractmethod
    def answer(self, job: Job, cells: Cells, missing: Cells) -> Generator[BatchResult, None, None]:
        """Yield the records of `missing`: those of the round's `cells` that aren't saved yet."""

    @abstractmethod
    def project(
        self, experiment: Experiment, smoke: Manifest, info: RunnerInfo, verified_tokens: int
    ) -> dict[str, float]:
        """Project a full run's `scoring_seconds`, `verifying_seconds` and `memory_gib`."""

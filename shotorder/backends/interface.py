"""What every backend offers: what it can do, where its tokens come from, and how exact it is."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from shotorder.data.dataset import Dataset
from shotorder.data.files import Access
from shotorder.data.model_files import ModelFiles
from shotorder.data.pins import pin_model
from shotorder.errors import InputError, brief
from shotorder.plan.experiment import Case
from shotorder.prompt.prompt import Candidate as Candidate
from shotorder.prompt.prompt import Request
from shotorder.prompt.tokenizer import Tokenizer
from shotorder.store.formats import (
    EngineInfo,
    LongPrompt,
    Plan,
    RepeatNoise,
    RoundingNoise,
    ServerInfo,
    Usage,
)
from shotorder.study.schema import Model, Price

# In float32, per candidate token.
PLAIN_TOLERANCE = 2e-5
SHARED_TOLERANCE = 5e-4
SERVER_TOLERANCE = 1e-3
# Where rounding wasn't measured: four of the type's steps, for a logit between 16 and 32.
TYPE_TOLERANCES = {"float32": 0.0, "bfloat16": 0.5, "float16": 0.0625}

_CALLS_AT_ONCE = 4
# To verify is to have lm-eval score the same cases.
Ability = Literal["score", "verify", "generate"]
Scored = Iterator[tuple[int, list[float]]]


@dataclass(frozen=True)
class Connection:
    """How an endpoint is reached. None of this is ever stored."""

    # Each is URL, or JUDGE=URL for one judge of a panel.
    addresses: tuple[str, ...] = ()
    # None for the backend's usual number.
    concurrency: int | None = None
    timeout: float = 120
    retries: int = 6
    # Whether a call that outlasts its retries is a failed answer. If not, resuming asks again.
    accept_outages: bool = False
    # The fields of `generation.request` that the plan has only a hash of.
    private_request: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def calls_at_once(self) -> int:
        return self.concurrency or _CALLS_AT_ONCE


@dataclass(frozen=True)
class Money:
    cap: float | None = None
    price: Price | None = None
    # What another run has spent under the same cap, as a search has before its test.
    spent_before: float = 0


@dataclass(frozen=True)
class Bill:
    # None if a model's price isn't known.
    usd: float | None
    # How many calls came back with no count of tokens.
    uncounted: int


@dataclass(frozen=True)
class Runtime:
    """Where the model runs. None of this can change a prompt."""

    device: str = "cpu"
    threads: int | None = None
    connection: Connection = field(default_factory=Connection)


@dataclass(frozen=True)
class RunnerConfig:
    """All that a runner needs to start. It reads no data: cases come to it finished."""

    ability: Ability
    plan: Plan
    dataset: Dataset
    files: ModelFiles
    # The manifest's: engine, attention, verify, harness_task, and float32_check if it is off.
    settings: dict[str, Any]
    runtime: Runtime
    # For a backend to check itself on: the case with the most tokens, and a seeded sample.
    longest: Case
    sample: list[Case]
    # From an earlier attempt or another worker, so that it is measured once.
    noise: RoundingNoise | None = None
    # For a backend that pays for its calls.
    money: Money = field(default_factory=Money)
    private: Path | None = None

    @property
    def wants_noise(self) -> bool:
        """Whether the sample should be scored in float32 too."""
        is_rounded = self.ability == "score" and self.plan.study.model.dtype != "float32"
        return is_rounded and not self.noise and self.settings.get("float32_check", True)


@dataclass(frozen=True)
class RunnerInfo:
    engine: EngineInfo
    # How far a score may be from lm-eval's, per token.
    tolerance: float = SHARED_TOLERANCE
    noise: RoundingNoise | None = None
    # The lm-eval task that verifies, if it is a named one.
    task: str | None = None
    # Host memory that a full batch can add.
    working_bytes: int = 0
    # How many threads may call `generate` at once.
    concurrency: int = 1
    # How many calls each of them should bring.
    batch: int = 1
    server: ServerInfo | None = None


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float
    seed: int
    stop_tokens: list[int]
    stop_texts: Sequence[str] = ()
    top_k: int | None = None
    # If given, no trigram may repeat unless it ends in one of these tokens.
    repeatable: Collection[int] | None = None
    # A panellist's own model, in place of the study's.
    model: str | None = None
    judge: str | None = None


@dataclass(frozen=True)
class Reply:
    text: str
    # Why the text is no finished reply, if it isn't.
    failure: str | None = None
    # What an endpoint calls the model that answered.
    model: str | None = None
    usage: Usage | None = None
    # Who ran the model, if a gateway says.
    provider: str | None = None
    # The name under which the token limit was sent, if that isn't the study's.
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    long_prompt: LongPrompt | None = None
    # Whether the response held thinking apart from `text`.
    has_thinking: bool = False


Call = tuple[Request, Sampling]
# Each call's index and its reply, in any order.
Written = Iterator[tuple[int, Reply]]


class OutageError(InputError):
    """A call that outlasted its retries. Its prompt can be asked again later."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(
            f"{reply.failure}: {brief(reply.text, 300)}" if reply.text else reply.failure
        )
        self.reply = reply


@dataclass(frozen=True)
class HarnessResult:
    """What lm-eval made of one case. A finished prompt has no id, gold or accuracy to compare."""

    pairs: list[tuple[str, str]]
    sums: list[float]
    item: int | str | None = None
    gold: int | None = None
    metrics: dict[str, float] | None = None


class ModelRunner:
    """A model that is loaded or connected. It overrides the methods of its backend's abilities."""

    info: RunnerInfo

    @property
    def tokens_computed(self) -> int:
        return 0

    def score(self, candidates: Sequence[Candidate]) -> Scored:
        """Yield each candidate's index and its tokens' log-probabilities, in any order."""
        raise NotImplementedError

    def score_exactly(self, candidates: Sequence[Candidate]) -> list[list[float]] | None:
        """Log-probabilities that settle a near tie, or None if `score` has no better."""
        return None

    def verify(self, cases: Sequence[Case]) -> list[HarnessResult]:
        """lm-eval's opinion of each case. They are all of one condition."""
        raise NotImplementedError

    def generate(self, calls: Sequence[Call]) -> Written:
        raise NotImplementedError

    def bill(self) -> Bill | None:
        """Return what all attempts of the run have cost, if its calls are paid for."""
        return None

    def close(self) -> None:
        """Free what the runner holds, where dropping it isn't enough."""


class Backend(ABC):
    """One way to reach a model. It holds no model itself, so it can be sent to a Ray worker."""

    abilities: ClassVar[frozenset[Ability]]
    # Whether `load` reads the weights here. If not, it connects to an endpoint.
    loads_weights: ClassVar[bool] = True

    def pin(self, model: Model, base: Path, access: Access) -> Model:
        """`model` with its revision and the hash of each file."""
        return pin_model(model, base, access)

    def tokenizer(self, files: ModelFiles) -> Tokenizer | None:
        """None if the backend takes messages, and keeps its tokens to itself."""
        return Tokenizer(files)

    def why_not_verify(self, files: ModelFiles) -> str | None:
        """Why lm-eval should score a sample only if `--verify` asks for it."""
        return None

    @abstractmethod
    def check(self, files: ModelFiles, runtime: Runtime) -> None:
        """Refuse what would make `load` fail, before a run folder is made."""

    @abstractmethod
    def load(self, config: RunnerConfig) -> ModelRunner: ...


class Scorer(Protocol):
    """One way to compute log-probabilities with a local model."""

    path: str
    tokens_computed: int

    def score(self, candidates: Sequence[Candidate]) -> Scored:
        """Score the candidates, as `ModelRunner.score` does."""


def drift_tolerance(noise: RepeatNoise) -> float:
    """How far one server's scores of one prompt may lie apart."""
    # Two results can err in opposite directions, and a sample misses the worst case.
    return max(SERVER_TOLERANCE, 4 * noise.largest_gap)


def score_all(scorer: Scorer, candidates: Sequence[Candidate]) -> list[list[float]]:
    by_index = dict(scorer.score(candidates))
    return [by_index[index] for index in range(len(candidates))]

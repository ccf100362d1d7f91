"""What the files of a run hold in format 1."""

from typing import Any, Literal

from shotorder.store.format1.study import Frozen, Placement, RowId, StudyConfig


class Condition(Frozen):
    name: str
    judge: str | None = None
    criterion: str | None = None
    # Where one reply grades all criteria: the condition under whose name it is asked for.
    call: str | None = None
    set: str | None = None
    shots: int = 0
    order: str | None = None
    # For each slot, which example of the forward order stands there, from 1.
    permutation: list[int] = []
    placement: Placement | None = None
    examples: list[RowId] = []
    # The examples' answers, as positions among the choices, if all rows have the same choices.
    labels: list[int] | None = None
    # With per-item pools: each item's examples, keyed by the item's id as text.
    item_examples: dict[str, list[RowId]] | None = None
    context_tokens: tuple[int, int] = (0, 0)
    prompts_sha256: str = ""


class Tokenization(Frozen):
    start_tokens: list[int]
    # 0 for a hosted model, whose tokens aren't known.
    max_tokens: int
    chat_template_sha256: str | None = None


class Grades(Frozen):
    """A criterion's choices. One that has no value stands for "cannot assess"."""

    answers: list[str]
    values: list[float | None]


class Confirmation(Frozen):
    """What makes a plan the test of one choice on another run's reserved items."""

    run_plan_sha256: str
    baseline: str
    choice: str
    chosen_by: str
    earlier_uses: int


class Plan(Frozen):
    format: Literal[1]
    study: StudyConfig
    tokenization: Tokenization
    # The answer texts, unless they differ from item to item.
    choices: list[str] | None = None
    criteria: dict[str, Grades] | None = None
    items: list[RowId]
    reserved: list[RowId]
    dropped: list[RowId]
    probes: list[str] = []
    confirmation: Confirmation | None = None
    conditions: list[Condition]
    contrasts: list[tuple[str, str]]


class ScoredRecord(Frozen):
    format: Literal[1]
    condition: str
    item: RowId
    examples: list[RowId]
    gold: int | None
    prediction: int
    scores: list[float]
    harness_scores: list[float] | None
    near_tie: bool
    context_sha256: str
    context_tokens: int
    # Choices that come from the data are stored as hashes, because token ids are text.
    candidate_tokens: list[list[int]] | None
    candidate_sha256: list[str] | None
    logprobs: list[list[float]]
    # Of a judge only: the top choice's value, and the mean value over the choices that have one.
    score: float | None = None
    expected_score: float | None = None


class Answer(Frozen):
    """What came of one prompt and its repairs. Text appears only as hashes."""

    # Null, or why there is no answer. "skipped" means that the condition had been stopped.
    failure: str | None = None
    prediction: int | None = None
    score: float | None = None
    answer_sha256: str | None = None
    correct: bool | None = None
    reply_sha256: list[str] = []


class WrittenRecord(Frozen):
    """The record of a study with `generation`. `prediction` is the first repeat's."""

    format: Literal[1]
    condition: str
    item: RowId
    examples: list[RowId]
    gold: int | None
    prediction: int | None
    context_sha256: str
    context_tokens: int
    answers: list[Answer]


class EngineInfo(Frozen):
    requested: str
    used: str
    path: str
    attention: str
    device: str
    threads: int
    details: dict[str, Any] = {}


class Verification(Frozen):
    requested: str | int
    records: int = 0
    probe_records: int = 0
    candidates: int = 0
    task: str | None = None
    # Conditions in which lm-eval scored our finished prompt, because it can't assemble it.
    finished_prompts: list[str] = []
    tolerance: float
    seconds: float = 0


class RoundingNoise(Frozen):
    """How far a 16-bit type moved a sample of scores from float32."""

    dtype: str
    records: int
    largest_gap: float
    mean_gap: float
    changed_predictions: int


class Calls(Frozen):
    answers: int = 0
    failures: dict[str, int] = {}


class ReservedUse(Frozen):
    # The confirmation's own run folder, as seen from this one.
    folder: str
    plan_sha256: str


class Manifest(Frozen):
    format: Literal[1]
    status: Literal["planned", "running", "complete", "failed", "interrupted"]
    failure: str | None = None
    smoke: bool = False
    started: str
    plan_sha256: str
    # Where the study's relative paths start, as seen from the run folder. Null: in the package.
    study_folder: str | None
    versions: dict[str, str]
    hardware: dict[str, Any]
    budget: dict[str, float | None]
    # What `--resume` goes on with: the settings that a plan leaves out, and where text is kept.
    settings: dict[str, Any] = {}
    private_folder: str | None = None
    resumes: int = 0
    parity_failed: bool = False
    calls: Calls | None = None
    engine: EngineInfo | None = None
    verification: Verification | None = None
    noise: RoundingNoise | None = None
    records: int = 0
    probe_records: int = 0
    near_ties: int = 0
    tokens_computed: int = 0
    scoring_seconds: float = 0
    total_seconds: float = 0
    peak_memory_gib: float = 0
    largest_parity_gap: float | None = None
    projection: dict[str, float] | None = None
    sha256: dict[str, str] = {}
    reserved_uses: list[ReservedUse] = []

"""What `plan.json`, `manifest.json` and a line of `records.jsonl` hold."""

import re
from collections.abc import Sequence, Sized
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from shotorder import limits
from shotorder.data.cautions import Caution
from shotorder.store.layout import Layout
from shotorder.store.upgrade import FORMAT
from shotorder.study.schema import RUN_SETTINGS, Price, StudyConfig
from shotorder.study.values import RowId

# Which of a factor's alternatives a condition has, such as "reverse" for `order`.
Level = str | int
# The name of the condition that a vote is tested against.
GIVEN = "given"
# The keys that a scored record has only if it is a judge's.
JUDGED_KEYS = {"score", "expected_score"}
# The keys that a written answer has only if they have a value.
OPTIONAL_KEYS = {"metric", "fields", "stopped", "entries"}
# A prompt from this length could be cut to fit the smallest usual context, of 2,048 tokens.
LONG_TOKENS = 1_200
# The failures of an answer for which the user's own function raised.
MODEL_FAILED, METRIC_FAILED = "exception", "metric-exception"
# The failures that are the endpoint's fault, and say nothing of the prompt.
OUTAGE = re.compile(r"time-out|disconnected|http-(408|409|429|5\d\d)")


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class MovedEntry(Stored):
    # Where each item has the entry's index, from 0.
    column: str
    # Counted from 1. In a shorter list, the entry stands last.
    position: PositiveInt


class Rotation(Stored):
    """One order of a vote. Its lists are sorted by content, and then rotated."""

    # Counted from 0.
    number: NonNegativeInt
    votes: PositiveInt


class Condition(Stored):
    """One level of each factor, stored under the factor's name.

    Zero-shot has `shots` 0, and no level of the other factors that arrange examples.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Level] = Field(init=False)

    name: str
    judge: str | None = None
    criterion: str | None = None
    # Where one reply grades all criteria: the condition under whose name it is asked for.
    call: str | None = None
    # The name without judge and criterion, where there are such.
    configuration: str | None = None
    # What the orders of one set are called together. None for zero-shot.
    group: str | None = None
    # For each slot, which example of the forward order stands there, from 1.
    permutation: list[int] = []
    examples: list[RowId] = []
    # The examples' answers, as positions among the choices, if all rows have the same choices.
    labels: list[int] | None = None
    # With per-item pools: each item's examples, keyed by the item's id as text.
    item_examples: dict[str, list[RowId]] | None = None
    # Its position in the plan's `layouts`.
    layout: int | None = None
    # For each of the item's lists, by length: which entry of the data's stands in each slot.
    orders: dict[str, dict[str, list[int]]] | None = None
    # With `vary.option_order`: by the number of options, where each of the data's is shown, from 0.
    places: dict[str, list[int]] | None = None
    # For each list of which every item draws its own order: the seed, before the item's id.
    shuffles: dict[str, str] | None = None
    # For each list in which one entry is moved.
    moves: dict[str, MovedEntry] | None = None
    # For each list that a vote sorts.
    sorts: dict[str, Rotation] | None = None
    # Of a vote's first order, by item: the answers in the order in which they win an exact tie.
    tie_orders: list[list[NonNegativeInt]] | None = None
    # Set on the baseline of a noise control, which is asked more often than the other conditions.
    repeats: Literal[2] | None = None
    context_tokens: tuple[int, int] = (0, 0)
    prompts_sha256: str = ""

    @property
    def levels(self) -> dict[str, Level]:
        return self.__pydantic_extra__

    @property
    def shots(self) -> int:
        return int(self.levels.get("shots", 0))

    @property
    def swapped(self) -> bool:
        return self.levels.get("swap") == "swapped"

    @property
    def candidate(self) -> str:
        """The name by which it is chosen. A judge's conditions are chosen by configuration."""
        return self.configuration or self.name

    @property
    def is_called(self) -> bool:
        """Whether it gets a reply of its own."""
        return self.call in (None, self.name)

    def examples_of(self, item: RowId) -> list[RowId]:
        return self.examples if self.item_examples is None else self.item_examples[str(item)]


def baseline_of(conditions: Sequence[Condition]) -> Condition:
    """Return the user's first prompt, with all its examples."""
    return max(conditions, key=lambda condition: condition.shots)


class Tokenization(Stored):
    start_tokens: list[int]
    # 0 for a hosted model, whose tokens aren't known.
    max_tokens: int
    chat_template_sha256: str | None = None


class Grades(Stored):
    """A criterion's choices. One that has no value stands for "cannot assess"."""

    answers: list[str]
    values: list[float | None]
    # False for options that are names in no order.
    ordered: bool | None = None
    # Each item's rating as the data has it, if any lies between two grades.
    ratings: list[float | None] | None = None
    weight: float | None = None
    # Where each item is one requirement of a submission's own rubric.
    item_weights: list[float] | None = None


class Vote(Stored):
    """A remedy: sort each varied list of one condition, ask in so many rotations, and vote."""

    condition: str
    votes: int = Field(ge=1, le=limits.VOTES)
    calibration: Literal["none", "batch"] = "none"


class Confirmation(Stored):
    """What makes a plan the test of one choice on another run's reserved items."""

    run_plan_sha256: str
    baseline: str
    choice: str
    chosen_by: str
    earlier_uses: int
    # A search tests its choice against this too. Its choice may be either baseline.
    zero_shot: str | None = None
    # Set where the rule left zero-shot out of the candidates, as the first release did.
    among_few_shot: Literal[True] | None = None
    # Set where the choice is this remedy, and the baseline its lists as they were given.
    vote: Vote | None = None

    @property
    def is_of_search(self) -> bool:
        return self.chosen_by == "search"


class Search(Stored):
    """What makes a plan a search. Its costs are in tokens, or in calls if replies are written."""

    seed: int
    calibration: Literal["auto", "none", "batch"]
    # Of `grid_tokens`, if the budget was given as a share.
    percent: float | None = None
    budget: int
    grid_tokens: int
    # Whether the search set `items.reserve`, because the study had none.
    held_back: bool


class ItemHashes(Stored):
    """What shows whether an id still stands for the same data in another run."""

    columns: list[str]
    # For each item, the start of the hash of those columns' cells.
    sha256: list[str]


class ItemLists(Stored):
    """What statistics need to know of one list. Each key has a value for every item."""

    lengths: list[NonNegativeInt]
    # The index of the entry that `move` moves.
    moved: list[NonNegativeInt] | None = None
    # Where answers name the entries: how right each entry is.
    gains: list[list[NonNegativeFloat]] | None = None


class Plan(Stored):
    format: int = FORMAT
    study: StudyConfig
    tokenization: Tokenization
    # Whether the backend scored each choice, or wrote a reply.
    record_kind: Literal["scored", "written"]
    # The answer texts, unless they differ from item to item.
    choices: list[str] | None = None
    # Set where a reply was compared with the label's text, as the first release did.
    choices_read_as_text: Literal[True] | None = None
    criteria: dict[str, Grades] | None = None
    items: list[RowId]
    # Where the prompt lists options: how many each item has.
    option_counts: list[int] | None = None
    # The items that have no label. A judge's plan doesn't list them.
    unlabelled: list[RowId] | None = None
    # The items whose options keep their order, because one of them names others by position.
    unmoved: list[RowId] | None = None
    # By the factor that orders the list.
    lists: dict[str, ItemLists] | None = None
    # The factors of the lists that are the same in every item.
    shared_lists: list[str] | None = None
    # Each item's retrieved examples, the most similar first. A judge's keys start with a criterion.
    retrieved: dict[str, list[RowId]] | None = None
    # For each item, the number of its group. None if every item is alone in its group.
    item_groups: list[NonNegativeInt] | None = None
    item_hashes: ItemHashes | None = None
    # Of free text: for each item, the metric of the one answer that does best over all items.
    constant_metric: list[float] | None = None
    # Whether an answer's metric can lie between 0 and 1, and whether two answers' distance can.
    partial_credit: bool | None = None
    has_distances: bool | None = None
    # Whether the run stores how its replies read without their labels, which a vote goes by.
    has_ballots: bool | None = None
    # Of `match: json`: the fields that are also reported alone.
    fields: list[str] | None = None
    cautions: list[Caution] | None = None
    reserved: list[RowId]
    dropped: list[RowId]
    # With `data.skip_unusable`: how many rows of the items and of the pool were left out.
    skipped: dict[str, int] | None = None
    probes: list[str] = []
    confirmation: Confirmation | None = None
    search: Search | None = None
    factors: list[str]
    # None in a plan of an earlier release.
    layouts: list[Layout] | None = None
    conditions: list[Condition]
    contrasts: list[tuple[str, str]]

    @model_validator(mode="after")
    def _levels_have_factors(self) -> Self:
        for condition in self.conditions:
            if unknown := condition.levels.keys() - set(self.factors):
                raise ValueError(f"a condition has {min(unknown)!r}, which is no key or factor")
            if not isinstance(condition.levels.get("shots"), int):
                raise ValueError(f"the condition {condition.name!r} needs a number of `shots`")
        by_item: list[Sized | None] = [self.item_groups, self.constant_metric]
        by_item.append(self.item_hashes.sha256 if self.item_hashes else None)
        for lists in (self.lists or {}).values():
            by_item += [lists.lengths, lists.moved, lists.gains]
        for grades in (self.criteria or {}).values():
            by_item += [grades.ratings, grades.item_weights]
        if any(listed is not None and len(listed) != len(self.items) for listed in by_item):
            raise ValueError("a list doesn't have an entry for each item")
        return self

    @property
    def record_type(self) -> type["Record"]:
        return ScoredRecord if self.record_kind == "scored" else WrittenRecord

    @property
    def has_positions(self) -> bool:
        """Whether written records give prediction and label as positions among the choices."""
        return not (self.study.is_free_text or self.choices_read_as_text)

    @property
    def has_labels(self) -> bool:
        return len(self.unlabelled or ()) < len(self.items)

    @property
    def vote(self) -> Vote | None:
        return self.confirmation.vote if self.confirmation else None

    @property
    def generates_probes(self) -> bool:
        return "generated" in self.study.probes and not (self.confirmation or self.search)

    @property
    def is_of_search(self) -> bool:
        """Whether it is a search, or the test of its choice."""
        return bool(self.search or (self.confirmation and self.confirmation.is_of_search))

    @property
    def generates_text(self) -> bool:
        return self.generates_probes or self.record_kind == "written"

    @property
    def is_upgraded(self) -> bool:
        """Whether an earlier release stored it, and so lacks what has been added since."""
        return self.layouts is None

    @property
    def caution_sentences(self) -> list[str]:
        return [caution.sentence for caution in self.cautions or []]

    def repeats_of(self, condition: Condition) -> int:
        return condition.repeats or self.study.repeats

    def grades(self, condition: Condition) -> Grades | None:
        return (self.criteria or {}).get(condition.criterion or "")

    def groups(self) -> dict[str, list[Condition]]:
        """The few-shot conditions of one judge and criterion, or of a study, by `group`."""
        by_group: dict[str, list[Condition]] = {}
        for condition in self.conditions:
            if condition.group is not None:
                by_group.setdefault(condition.group, []).append(condition)
        return by_group

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"study": RUN_SETTINGS}, exclude_none=True)

    def comparable_with(self, stored: "Plan") -> dict[str, Any]:
        """This derived plan as a document, with the keys that the release of `stored` wrote."""
        update: dict[str, Any] = {"choices_read_as_text": stored.choices_read_as_text}
        if stored.is_upgraded:
            unstored = {"layout": None, "orders": None}
            update["conditions"] = [
                condition.model_copy(update=unstored) for condition in self.conditions
            ]
            later = ["layouts", "item_hashes", "constant_metric", "cautions", "has_ballots"]
            update |= dict.fromkeys(later)
        return self.model_copy(update=update).stored()


class ScoredRecord(Stored):
    format: int = FORMAT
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

    def stored(self) -> dict[str, Any]:
        is_judged = self.expected_score is not None
        return self.model_dump(exclude=None if is_judged else JUDGED_KEYS)


class Answer(Stored):
    """What came of one prompt and its repairs. Text appears only as hashes."""

    # Null, or why there is no answer. "skipped" means that the condition had been stopped.
    failure: str | None = None
    prediction: int | None = None
    score: float | None = None
    answer_sha256: str | None = None
    correct: bool | None = None
    reply_sha256: list[str] = []
    # The keys that follow are stored only where they have a value.
    # Of a metric that gives partial credit. `correct` then says whether it is 1.
    metric: float | None = Field(default=None, ge=0, le=1)
    # For each of the plan's `fields`, whether it is right. None where the label lacks it.
    fields: list[bool | None] | None = None
    # Set if a stop text, or the start of another question, cut off the rest of the reply.
    stopped: Literal[True] | None = None
    # The tools that were called or the entries that were ranked, by their indices in the data.
    entries: list[Annotated[int, Field(ge=0, lt=limits.LIST_ENTRIES)]] | None = None

    # What the metric raised. It can quote the data, so it is never stored here.
    error: str = Field(default="", exclude=True)

    @property
    def credit(self) -> float | None:
        """How good the answer is, from 0 to 1. None without an answer or a label."""
        if self.metric is None and self.correct is not None:
            return float(self.correct)
        return self.metric

    def stored(self) -> dict[str, Any]:
        return self.model_dump(exclude={x for x in OPTIONAL_KEYS if getattr(self, x) is None})


class WrittenRecord(Stored):
    """The record of a study with `generation`. `prediction` is the first repeat's."""

    format: int = FORMAT
    condition: str
    item: RowId
    examples: list[RowId]
    gold: int | None
    prediction: int | None
    context_sha256: str
    context_tokens: int
    answers: list[Answer]

    def stored(self) -> dict[str, Any]:
        return self.model_dump() | {"answers": [answer.stored() for answer in self.answers]}


Record = ScoredRecord | WrittenRecord


class EngineInfo(Stored):
    requested: str
    used: str
    path: str
    attention: str
    device: str
    threads: int
    details: dict[str, Any] = {}


class Verification(Stored):
    requested: str | int
    records: int = 0
    probe_records: int = 0
    candidates: int = 0
    task: str | None = None
    # Conditions in which lm-eval scored our finished prompt, because it can't assemble it.
    finished_prompts: list[str] = []
    tolerance: float
    seconds: float = 0


class RoundingNoise(Stored):
    """How far a 16-bit type moved a sample of scores from float32."""

    dtype: str
    records: int
    largest_gap: float
    mean_gap: float
    changed_predictions: int


class RepeatNoise(Stored):
    """How far a server's scores moved when it was asked for a sample twice."""

    records: int
    largest_gap: NonNegativeFloat
    # Of one choice's score over another's.
    largest_lead_shift: NonNegativeFloat
    changed_predictions: NonNegativeInt


class ServerInfo(Stored):
    """The server that gave the scores, but never its address."""

    model: str
    version: str
    context: int
    noise: RepeatNoise
    # The sample's first scores, by which a resumed run knows the same model.
    fingerprint: list[float]


class Usage(Stored):
    """Tokens, as an endpoint counted them."""

    prompt_tokens: NonNegativeInt
    completion_tokens: NonNegativeInt
    # Of the prompt's tokens: those read from the provider's cache, and those written to it.
    cached_tokens: NonNegativeInt | None = None
    cache_write_tokens: NonNegativeInt | None = None


class TotalUsage(Usage):
    # How many replies came with a count.
    replies: NonNegativeInt


class LongPrompt(Stored):
    """A prompt that an endpoint could have shortened."""

    bytes: NonNegativeInt
    # Whether the endpoint's token counts showed that it read all of it.
    is_whole: bool


class Calls(Stored):
    answers: int = 0
    failures: dict[str, int] = {}
    usage: TotalUsage | None = None
    # The name under which the token limit was sent, if the endpoint rejected the study's.
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    # How many replies are to long prompts that the endpoint wasn't shown to read whole.
    maybe_truncated: PositiveInt | None = None
    # How many calls came back with no count of tokens, and so are costed at their most.
    uncounted: PositiveInt | None = None


class ReservedUse(Stored):
    # The confirmation's own run folder, as seen from this one.
    folder: str
    plan_sha256: str


class Manifest(Stored):
    format: int = FORMAT
    status: Literal["planned", "running", "complete", "failed", "interrupted"]
    failure: str | None = None
    smoke: bool = False
    started: str
    plan_sha256: str
    # Where the study's relative paths start, as seen from the run folder. Null: in the package.
    study_folder: str | None
    # As seen from the run folder. It is stored only if the request has private fields.
    study_file: str | None = None
    versions: dict[str, str]
    hardware: dict[str, Any]
    budget: dict[str, float | None]
    # What `--resume` goes on with: the settings that a plan leaves out, and where text is kept.
    settings: dict[str, Any] = {}
    private_folder: str | None = None
    resumes: int = 0
    parity_failed: bool = False
    calls: Calls | None = None
    # The price that the user gave, and the cost of every call. None where no price is known.
    price: Price | None = None
    cost_usd: NonNegativeFloat | None = None
    engine: EngineInfo | None = None
    verification: Verification | None = None
    noise: RoundingNoise | None = None
    server: ServerInfo | None = None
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

    @property
    def maybe_truncated(self) -> int:
        return (self.calls.maybe_truncated if self.calls else None) or 0

    def stored(self) -> dict[str, Any]:
        absent = {
            key
            for key in ("server", "study_file", "price", "cost_usd")
            if getattr(self, key) is None
        }
        document = self.model_dump(exclude=absent)
        if self.calls:
            document["calls"] = self.calls.model_dump(exclude_none=True)
        return document

"""The consistency report's fields. docs/consistency.schema.json is generated from these."""

from collections.abc import Iterable
from typing import Literal, get_args

from pydantic import Field

from shotorder.store.formats import Stored

Id = int | str
# From the best to the worst.
Decision = Literal["PASS", "INCONCLUSIVE", "FAIL"]
Rule = Literal["classes", "reliability"]
DEFAULT_RULE: Rule = "reliability"
Sensitivity = Literal["NONE", "LOW", "MODERATE", "HIGH"]
Classification = Literal["STABLE", "MODERATELY_STABLE", "UNSTABLE", "HIGHLY_UNSTABLE"]
Representativeness = Literal["REPRESENTATIVE", "POTENTIALLY_BIASED", "UNREPRESENTATIVE"]
SignalType = Literal["EXAMPLE_MEMORIZATION", "SPURIOUS_CORRELATION", "OVERLY_SPECIFIC_PATTERN"]
Priority = Literal["CRITICAL", "HIGH", "MEDIUM", "LOW"]
Category = Literal[
    "EXAMPLE_REPLACEMENT",
    "EXAMPLE_REORDERING",
    "RUBRIC_CLARIFICATION",
    "ADDITIONAL_EXAMPLES",
    "HUMAN_REVIEW",
]


def worst_of(decisions: Iterable[Decision]) -> Decision:
    return max(decisions, key=get_args(Decision).index)


class Settings(Stored):
    threshold: float = Field(default=0.5, gt=0)
    risk: Literal["normal", "high"] = "normal"
    min_items: int = Field(default=20, ge=2)
    max_failed: float = Field(default=0.1, ge=0, le=1)
    # The lowest stability scores that are STABLE, MODERATELY_STABLE and UNSTABLE.
    classes: tuple[float, float, float] = (0.9, 0.75, 0.5)


class Summary(Stored):
    overall_stability_score: float | None
    stability_classification: Classification | None
    items_affected_count: int
    total_items_count: int


class Range(Stored):
    min: float
    max: float


class ItemAnalysis(Stored):
    item_id: Id
    score_range: Range | None
    score_variance: float | None
    stability: Literal["STABLE", "UNSTABLE"] | None
    example_set_sensitivity: Sensitivity | None
    ordering_sensitivity: Sensitivity | None
    affected_by_example_set: bool | None
    affected_by_ordering: bool | None
    cannot_assess_count: int
    cannot_assess_flip: bool


class SetAnalysis(Stored):
    example_set_id: str
    mean_score_shift_vs_baseline: float | None = None
    p_holm: float | None = None
    bias_direction: Literal["LENIENCY", "SEVERITY", "NONE"] | None = None
    items_with_shift_count: int | None = None
    representativeness_flag: Representativeness | None = None


class SetDifference(Stored):
    """The second set's mean minus the first's."""

    sets: tuple[str, str]
    difference: float
    p: float


class OrderingEffect(Stored):
    ordering_id: str
    primacy_effect_detected: bool | None
    recency_effect_detected: bool | None
    position_bias_magnitude: float = Field(ge=0, le=1)
    affected_item_positions: list[int]


class Evidence(Stored):
    """Ids and numbers only, so that a report holds no data set text."""

    shift: float
    p_adjusted: float
    example_id: Id | None = None
    item_ids: list[Id]


class Signal(Stored):
    signal_type: SignalType
    description: str
    severity: Literal["LOW", "MODERATE", "HIGH"]
    evidence: Evidence
    affected_example_set_ids: list[str]


class Recommendation(Stored):
    priority: Priority
    category: Category
    description: str
    rationale: str


class Exclusion(Stored):
    example_config_id: str
    completed: int
    failed: int
    reason: str


class Noise(Stored):
    # Null where the options have no order.
    standard_deviation: float | None
    disagreement: float
    range_allowance: float


class Check(Stored):
    """One check of the `reliability` rule. Its interval is 90%."""

    name: str
    decision: Decision
    sentence: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    limit: float | None = None
    items: int | None = None
    # How many would settle an inconclusive check, if its value stayed.
    items_needed: int | None = None
    # Noise, order, set, position or another factor.
    source: str | None = None
    # What to do about an inconclusive check.
    next_step: str | None = None
    # Of a check of flips or of accuracy: the items that speak against a pass, the worst first.
    item_ids: list[Id] | None = None


class Agreement(Stored):
    """Of single answers with human scores."""

    items: int
    exact: float
    within_one: float | None
    kappa: float | None
    spearman: float | None
    mean_absolute_error: float | None


class MovedItem(Stored):
    """Where the options have no order, these are their names."""

    item_id: Id
    before: float | str
    after: float | str
    gold: float | str | None


class Change(Stored):
    """From the scores of `--baseline`."""

    mean_before: float | None
    mean_after: float | None
    agreement_before: Agreement | None
    moved_most: list[MovedItem]


class ZeroShot(Stored):
    """Of the prompt with no examples, where the other figures are of those with examples."""

    agreement: Agreement | None
    change: Change | None


class Assessment(Stored):
    """Of one judge, or of a panel's majority, on one criterion."""

    judge: str | None
    criterion: str | None
    # Options in no order have `classes`, and no scale.
    scale: Range | None
    classes: list[str] | None
    consistency_summary: Summary
    per_item_analysis: list[ItemAnalysis]
    baseline: list[str]
    example_set_analysis: list[SetAnalysis]
    example_set_difference: SetDifference | None
    ordering_effects: list[OrderingEffect]
    overfitting_signals: list[Signal] | None
    recommendations: list[Recommendation]
    requires_human_review: bool
    review: list[str]
    excluded_configurations: list[Exclusion]
    noise: Noise | None
    cautions: list[str]
    # Why a field is null, by field.
    unavailable: dict[str, str]
    decision: Decision = "INCONCLUSIVE"
    # Of a decision by the `classes` rule, and what to do if it is inconclusive.
    reason: str | None = None
    next_step: str | None = None
    # They decide under the `reliability` rule only.
    checks: list[Check] = Field(default_factory=list)
    agreement: Agreement | None = None
    change: Change | None = None
    zero_shot: ZeroShot | None = None


class Cause(Stored):
    cause: str = Field(min_length=1, max_length=2000)
    example_config_ids: list[str] = Field(min_length=1)


class Explanation(Stored):
    """Written by a model. It changes no figure and no verdict."""

    model_written: Literal[True] = True
    model: str
    causes: list[Cause]
    failure: str | None = None


class Report(Assessment):
    """With several judges or criteria, the top level repeats the worst of `parts`."""

    # The report only ever gains fields, so its format doesn't follow that of runs.
    format: int = 1
    passed: bool
    verdict: list[str]
    rule: Rule
    # With `--baseline`: what differs from it.
    changes: list[str] | None
    settings: Settings
    parts: list[Assessment]
    explanation: Explanation | None = None

"""The study as a plan of format 1 holds it: defaults filled in, and no run settings."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

RowId = int | str
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
SetName = Annotated[str, Field(pattern=r"^[^\W_][\w.-]{0,39}$")]
Placement = Literal["system-start", "system-end", "user-start", "user-end", "turns"]
OrderName = Literal["forward", "reverse", "all", "latin", "swap-middle", "move-last"]


class Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, serialize_by_alias=True)


class Model(Frozen):
    id: str = Field(min_length=1)
    revision: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    max_tokens: int | None = Field(default=None, ge=2)
    bos: Literal["auto", "always", "never"] = "auto"
    sha256: dict[str, Sha256] | None = None
    hosted: bool | None = None


class Split(Frozen):
    items: float = Field(default=0.5, gt=0, lt=1)
    seed: int = 0


class Data(Frozen):
    hub: str | None = None
    config: str | None = None
    revision: str | None = None
    pool: str | None = None
    items: str | None = None
    id: str | None = None
    label: str | None = None
    split: Split = Split()
    quotes: bool = True
    credit: str | None = None
    files: dict[str, list[str]] | None = None
    sha256: dict[str, Sha256] | None = None


class PromptSettings(Frozen):
    template: str | None = None
    choices: dict[str, str] | list[str] | str | None = None
    instruction: str | None = None
    answer_separator: str = " "
    example_separator: str = "\n\n"
    reason_separator: str = "\nReason: "
    chat: bool = False
    bare_question: str | None = None
    allow_special_tokens: bool = False

    @model_validator(mode="after")
    def _usable_choices(self) -> Self:
        choices = self.choices
        answers = list(set(choices.values())) if isinstance(choices, dict) else choices
        if isinstance(answers, list) and not (
            2 <= len(set(answers)) == len(answers) <= 1_000 and all(map(str.strip, answers))
        ):
            raise ValueError("choices needs 2 to 1000 different, non-blank answers")
        return self


class Items(Frozen):
    count: int | None = Field(default=None, ge=1)
    reserve: int = Field(default=0, ge=0)
    seed: int = 0
    overlong: Literal["refuse", "drop"] = "refuse"


class Override(Frozen):
    mode: Literal["inherit", "all", "k-shot", "custom"] = "inherit"
    k: int | None = Field(default=None, ge=1)
    pick: list[RowId] | None = None
    exclude: list[RowId] = []


class PerItem(Frozen):
    column: str = "examples"
    source: Literal["both", "item", "global", "none"] = "both"
    mode: Literal["all", "k-shot", "custom"] = "all"
    k: int = Field(default=3, ge=1)
    pick: list[RowId] | None = None
    global_examples: list[dict[str, str]] = Field(default=[], alias="global")
    overrides: dict[str, Override] = {}


class Examples(Frozen):
    sets: (
        Annotated[int, Field(ge=1, le=1_000)]
        | Annotated[
            dict[SetName, Annotated[list[RowId], Field(min_length=1, max_length=2_048)]],
            Field(min_length=1, max_length=1_000),
        ]
        | None
    ) = None
    shots: list[Annotated[int, Field(ge=0, le=2_048)]] | None = Field(default=None, min_length=1)
    select: Literal["balanced", "random", "coverage"] | None = None
    seed: int = 0
    block_tokens: int | None = Field(default=None, ge=1)
    criteria: list[str] | None = None
    reason: str | None = None
    per_item: PerItem | None = None


class Scoring(Frozen):
    normalize: Literal["none", "tokens", "characters"] = "none"


class Probing(Frozen):
    seed: int = 0
    pool_rows: int = Field(default=64, ge=2, le=10_000)
    max_tokens: int = Field(default=128, ge=1, le=32_768)
    temperature: float = Field(default=2.0, gt=0)
    top_k: int = Field(default=20, ge=1)


class Generation(Frozen):
    max_tokens: int = Field(default=128, ge=1, le=32_768)
    temperature: float = Field(default=0.0, ge=0)
    seed: int = 0
    repeats: int = Field(default=1, ge=1, le=100)
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"


class Option(Frozen):
    label: str = Field(min_length=1)
    value: float | None = None
    na: bool = False


class Scale(Frozen):
    min: float
    max: float
    step: float = Field(default=1.0, gt=0)

    @model_validator(mode="after")
    def _has_levels(self) -> Self:
        if not 1 <= (self.max - self.min) / self.step < 1_000:
            raise ValueError("step must lead from min to max in 2 to 1,000 levels")
        return self


class Criterion(Frozen):
    name: str = Field(pattern=r"^[^\r\n]{1,100}$")
    requirement: str = Field(min_length=1)
    scale: Scale | None = None
    options: list[Option] | None = Field(default=None, min_length=2, max_length=1_000)
    not_applicable: bool | None = None
    label: str | None = None
    reason: str | None = None

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        valued = [each.value for each in self.options or [] if not each.na]
        if self.options and (self.scale or len(valued) < 2 or None in valued):
            raise ValueError("a criterion needs a scale, or two or more options with a value")
        return self


class Panellist(Frozen):
    id: SetName
    model: str | None = None


class Judge(Frozen):
    criteria: list[Criterion] = Field(default=[], max_length=100)
    guidelines: str | None = None
    autorubric: bool = False
    reasons: bool = False
    calls: Literal["per-criterion", "all-in-one"] = "per-criterion"
    shuffle_options: bool = False
    panel: list[Panellist] = Field(default=[Panellist(id="judge")], min_length=1, max_length=100)


class StudyConfig(Frozen):
    name: str = "study"
    task: str | None = None
    task_sha256: dict[str, Sha256] | None = None
    model: Model
    data: Data = Data()
    prompt: PromptSettings = PromptSettings()
    items: Items = Items()
    examples: Examples = Examples()
    orders: list[OrderName | Annotated[int, Field(ge=1)] | list[int]] = Field(
        default=["forward", "reverse"], min_length=1
    )
    placements: list[Placement] | None = Field(default=None, min_length=1)
    zero_shot: bool = True
    probes: list[Literal["content-free", "pool", "generated"]] = []
    probing: Probing = Probing()
    judge: Judge | None = None
    generation: Generation | None = None
    scoring: Scoring = Scoring()

    @model_validator(mode="after")
    def _lists_are_sound(self) -> Self:
        for order in self.orders:
            if isinstance(order, list) and sorted(order) != list(range(1, len(order) + 1)):
                raise ValueError(f"an order must hold each of 1 to {len(order)} once")
        judge = self.judge or Judge()
        names = [each.name for each in judge.criteria], [each.id for each in judge.panel]
        for values in (*names, self.placements or [], self.probes, self.examples.shots or []):
            if len(set(values)) < len(values):
                raise ValueError("a list has a value twice")
        return self

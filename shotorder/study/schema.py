"""The keys of a study file. A plan stores the same structure with every pin filled in."""

import json
import re
from string import ascii_uppercase
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from shotorder import limits
from shotorder.errors import brief, suggest
from shotorder.study.patterns import usable_pattern

RowId = int | str
DESIGNS = ("forward", "reverse", "all", "latin", "swap-middle", "move-last")
MOST_REPAIRS = 2
DEFAULT_TEMPLATE = "Question: {{question}}\nAnswer:"
# In a message, a place starts with a name, so that the braces of a JSON example stay text.
PLACE = re.compile(r"(\{\{\s*[^\W\d][^{}]*\}\})")
# What a place can name besides a column.
PLACES = ("item", "examples", "instruction", "rubric")
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0+)?")


class Unset(str):
    """An unquoted YAML `null` or blank: no value for a key, but plain text anywhere else."""


class Unquoted(str):
    """An unquoted YAML number, true or false. It is text, except where JSON is wanted."""


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_typed(each) for each in value]
    if isinstance(value, Unquoted):
        return json.loads(re.sub(r"^(-?)\.", r"\g<1>0.", value.lower()))
    return None if isinstance(value, Unset) else value


def row_id(value: object) -> RowId:
    """One spelling for an id, whether it came from a CSV cell, a number or the study file."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value).strip()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return int(whole[1]) if whole else text


def _keyword(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("lists a value twice; remove one")
    return values


def _order(value: Any) -> Any:
    if isinstance(value, list):
        positions = [row_id(each) for each in value]
        if set(positions) == set(range(len(positions))):
            return [int(position) + 1 for position in positions]
        if set(positions) != set(range(1, len(positions) + 1)):
            raise ValueError(f"{brief(positions)} must hold each of 1 to {len(positions)} once")
        return positions
    design = row_id(_keyword(value))
    if isinstance(design, str) and design not in DESIGNS:
        hint = f"{suggest(design, DESIGNS)} A number samples that many orders."
        raise ValueError(f"unknown order design {brief(value)}. {hint}")
    if isinstance(design, int) and design < 1:
        raise ValueError("a number of orders must be at least 1")
    return design


def _verify(value: Any) -> Any:
    amount = row_id(_keyword(value))
    if amount in ("all", "none") or (isinstance(amount, int) and amount >= 0):
        return amount
    raise ValueError(f"must be all, none or a number of records, not {brief(value)}")


Keyword = BeforeValidator(_keyword)
Listed = BeforeValidator(as_list)
Reference = Annotated[RowId, BeforeValidator(row_id)]
Sha256 = Annotated[str, Keyword, Field(pattern="^[0-9a-f]{64}$")]
SetName = Annotated[str, Field(pattern=r"^[^\W_][\w.-]{0,39}$")]
Order = Annotated[str | int | list[int], BeforeValidator(_order)]
Placement = Literal["system-start", "system-end", "user-start", "user-end", "turns"]
Mode = Annotated[Literal["all", "k-shot", "custom"], Keyword]
ProbeKind = Annotated[Literal["content-free", "pool", "generated"], Keyword]
Json = Annotated[dict[str, JsonValue], BeforeValidator(_typed)]
Verify = Annotated[str | int, BeforeValidator(_verify)]
ShotCounts = Annotated[
    list[Annotated[int, Field(ge=0, le=limits.SHOTS)]],
    Listed,
    AfterValidator(_distinct),
    Field(min_length=1),
]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in valid:
                homes = [
                    f"{name}.{key}"
                    for name, field in cls.model_fields.items()
                    if key in getattr(field.annotation, "model_fields", ())
                ]
                hint = f"Did you mean {' or '.join(homes)}?" if homes else suggest(key, valid)
                raise ValueError(f"unknown key {brief(key)}. {hint}")
        return {key: value for key, value in given.items() if not isinstance(value, Unset)}


class Model(Section):
    id: str = Field(min_length=1)
    revision: str | None = None
    adapter: str | None = Field(default=None, min_length=1)
    adapter_revision: str | None = None
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], Keyword] = "float32"
    attention: Annotated[Literal["auto", "eager", "sdpa"], Keyword] = "auto"
    max_tokens: int | None = Field(default=None, ge=2)
    bos: Annotated[Literal["auto", "always", "never"], Keyword] = "auto"
    sha256: dict[str, Sha256] | None = None
    # Only the command line or the environment can say where.
    hosted: bool | None = None

    @property
    def title(self) -> str:
        return f"{self.id} + {self.adapter}" if self.adapter else self.id


class Split(Section):
    items: float = Field(default=0.5, gt=0, lt=1)
    seed: int = 0


class Data(Section):
    hub: str | None = None
    config: str | None = None
    revision: str | None = None
    pool: str | None = None
    items: str | None = None
    id: str | None = None
    label: str | None = None
    split: Split = Split()
    quotes: bool = True
    header: bool | None = None
    skip_unusable: bool | None = None
    credit: str | None = None
    files: dict[str, Annotated[list[str], Listed]] | None = None
    sha256: dict[str, Sha256] | None = None

    def digests(self, split: str | None) -> list[str | None]:
        """What a pinned split holds, whatever its files are called."""
        return [(self.sha256 or {}).get(name) for name in (self.files or {}).get(split or "", [])]


class Message(Section):
    role: Annotated[Literal["system", "developer", "user", "assistant"], Keyword]
    content: str


def _turn(value: Any) -> Any:
    if isinstance(value, str) and _keyword(value) != "examples":
        raise ValueError(f"{brief(value)} is neither `examples` nor {{role: ..., content: ...}}")
    return _keyword(value)


Turn = Annotated[Message | Literal["examples"], BeforeValidator(_turn)]


def _usable_answers(answers: list[str]) -> list[str]:
    if not (
        2 <= len(set(answers)) == len(answers) <= limits.CHOICES and all(map(str.strip, answers))
    ):
        raise ValueError(f"needs 2 to {limits.CHOICES} different, non-blank answers")
    return answers


Answers = Annotated[list[str], AfterValidator(_usable_answers)]


class OptionList(Section):
    source: Answers | str | None = Field(default=None, alias="from")
    marks: Answers | None = None


class PromptSettings(Section):
    template: str | None = None
    choices: dict[str, str] | list[str] | str | None = None
    instruction: str | None = None
    answer_separator: str = " "
    example_separator: str = "\n\n"
    reason_separator: str = "\nReason: "
    chat: bool = False
    bare_question: str | None = None
    allow_special_tokens: bool = False
    reply: str | None = None
    messages: list[Turn] | None = Field(default=None, min_length=1)
    chat_options: Json | None = None
    options: OptionList | None = None

    @property
    def marks(self) -> tuple[str, ...]:
        """What the options are listed under. Empty where the prompt lists none."""
        return tuple(self.options.marks or ascii_uppercase) if self.options else ()

    @property
    def places(self) -> list[str]:
        """The name that each place in `messages` starts with."""
        contents = [turn.content for turn in self.messages or [] if isinstance(turn, Message)]
        return [re.findall(r"\w+", place)[0] for x in contents for place in PLACE.findall(x)]

    @property
    def shows_rubric(self) -> bool:
        return not self.messages or "rubric" in self.places

    @property
    def answers(self) -> list[str] | None:
        """The answer texts, if every row has the same ones."""
        if isinstance(self.choices, dict):
            return list(dict.fromkeys(self.choices.values()))
        return self.choices if isinstance(self.choices, list) else None

    @model_validator(mode="after")
    def _usable_choices(self) -> Self:
        if self.answers is not None:
            try:
                _usable_answers(self.answers)
            except ValueError as error:
                raise ValueError(f"choices {error}") from None
        return self


class Items(Section):
    count: int | None = Field(default=None, ge=1)
    reserve: int = Field(default=0, ge=0)
    seed: int = 0
    overlong: Annotated[Literal["refuse", "drop"], Keyword] = "refuse"


class Override(Section):
    mode: Annotated[Literal["inherit", "all", "k-shot", "custom"], Keyword] = "inherit"
    k: Annotated[
        Annotated[int, Field(ge=1)] | None,
        BeforeValidator(lambda k: None if _keyword(k) == "inherit" else k),
    ] = None
    pick: Annotated[list[Reference], Listed] | None = None
    exclude: Annotated[list[Reference], Listed] = []


class PerItem(Section):
    column: str = "examples"
    source: Annotated[Literal["both", "item", "global", "none"], Keyword] = "both"
    mode: Mode = "all"
    k: int = Field(default=3, ge=1)
    pick: Annotated[list[Reference], Listed] | None = None
    global_examples: list[dict[str, str]] = Field(default=[], alias="global")
    overrides: dict[str, Override] = {}


class Examples(Section):
    sets: (
        Annotated[int, Field(ge=1, le=limits.SETS)]
        | Annotated[
            dict[SetName, Annotated[list[Reference], Field(min_length=1, max_length=limits.SHOTS)]],
            Field(min_length=1, max_length=limits.SETS),
        ]
        | None
    ) = None
    shots: ShotCounts | None = None
    select: Annotated[Literal["balanced", "random", "coverage", "first"], Keyword] | None = None
    seed: int = 0
    block_tokens: int | None = Field(default=None, ge=1)
    criteria: Annotated[list[str], Listed] | None = None
    reason: str | None = None
    per_item: PerItem | None = None

    @field_validator("sets", mode="before")
    @classmethod
    def _sets_have_names(cls, sets: Any) -> Any:
        if isinstance(sets, list):
            raise ValueError("give a number of sets, or name each: {A: [17, 4], B: [8, 23]}")
        return sets


class Scoring(Section):
    engine: Annotated[str, Keyword] = "shared"
    verify: Verify = 16
    harness_task: str | None = None
    float32_check: bool | None = None
    normalize: Annotated[Literal["none", "tokens", "characters"], Keyword] = "none"


class Probing(Section):
    seed: int = 0
    pool_rows: int = Field(default=64, ge=2, le=limits.PROBES)
    max_tokens: int = Field(default=128, ge=1, le=limits.GENERATED_TOKENS)
    temperature: float = Field(default=2.0, gt=0)
    top_k: int = Field(default=20, ge=1)


class Finder(Section):
    regex: (
        Annotated[str, Field(max_length=limits.PATTERN_CHARACTERS), AfterValidator(usable_pattern)]
        | None
    ) = None
    path: str | None = Field(default=None, alias="json")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        given = [each for each in (self.regex, self.path) if each is not None]
        if len(given) != 1 or not given[0]:
            raise ValueError("give one of `regex` and `json`")
        return self


def _extract(value: Any) -> Any:
    if isinstance(value, str) and _keyword(value) not in ("first-line", "last-line"):
        raise ValueError("must be first-line, last-line, {regex: PATTERN} or {json: PATH}")
    return _keyword(value)


Extract = Annotated[Finder | Literal["first-line", "last-line"], BeforeValidator(_extract)]


class Generation(Section):
    max_tokens: int = Field(default=128, ge=1, le=limits.GENERATED_TOKENS)
    temperature: float | None = Field(default=0.0, ge=0)
    seed: int = 0
    repeats: int = Field(default=1, ge=1, le=limits.REPEATS)
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    extract: Extract | None = None
    match: Annotated[Literal["text", "number"], Keyword] | None = None
    repairs: int | None = Field(default=None, ge=0, le=MOST_REPAIRS)
    request: Json | None = None
    filter: str | None = None

    @property
    def attempts(self) -> int:
        """How often a prompt may be asked, its repairs included."""
        return 1 + (MOST_REPAIRS if self.repairs is None else self.repairs)

    # Elsewhere null means the default, and a plan leaves it out. Here it is a value.
    @model_validator(mode="before")
    @classmethod
    def _read_null(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("temperature"), Unset):
            return given | {"temperature": None}
        return given

    @model_serializer(mode="wrap")
    def _write_null(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {**write(self), "temperature": self.temperature}


class Option(Section):
    label: str = Field(min_length=1)
    value: float | None = None
    na: bool = False

    @model_validator(mode="after")
    def _has_value(self) -> Self:
        if self.value is None and not self.na:
            raise ValueError(f"the option {brief(self.label)} needs a value, or na: true")
        return self


class Scale(Section):
    min: float
    max: float
    step: float = Field(default=1.0, gt=0)

    @model_validator(mode="after")
    def _has_levels(self) -> Self:
        steps = (self.max - self.min) / self.step
        if not 1 <= steps < limits.CHOICES or abs(steps - round(steps)) > 1e-9:
            raise ValueError(f"step must lead from min to max in 2 to {limits.CHOICES:,} levels")
        return self


def _options(value: Any) -> Any:
    if isinstance(value, dict):
        return [{"label": label, "value": number} for label, number in value.items()]
    return value


def _distinct_names(names: list[str], what: str) -> None:
    if len({name.strip().casefold() for name in names}) < len(names):
        raise ValueError(f"two {what} have the same name; rename one")


class Criterion(Section):
    name: str = Field(pattern=r"^[^\r\n]{1,100}$")
    requirement: str | None = Field(default=None, min_length=1)
    scale: Scale | None = None
    options: (
        Annotated[
            list[Option], Field(min_length=2, max_length=limits.CHOICES), BeforeValidator(_options)
        ]
        | None
    ) = None
    not_applicable: bool | None = None
    ordered: bool | None = None
    weight: float | None = None
    round: Annotated[Literal["nearest", "down", "up"], Keyword] | None = None
    label: str | None = None
    reason: str | None = None
    extract: Extract | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.scale and self.options:
            raise ValueError("a criterion has a scale or options, not both")
        if self.ordered is not None and not self.options:
            raise ValueError("`ordered` is for a criterion with options")
        if self.round and not self.scale:
            raise ValueError("`round` is for a criterion with a scale")
        _distinct_names([each.label for each in self.options or []], "options")
        if self.options and sum(not each.na for each in self.options) < 2:
            raise ValueError("a criterion needs two or more options with a value")
        return self


class Panellist(Section):
    id: SetName
    model: str | None = None


def _id_alone(value: Any) -> Any:
    return {"id": value} if isinstance(value, str) else value


def _credit(value: Any) -> Any:
    if value is None or _keyword(value) in ("skip", "fail"):
        return _keyword(value)
    if not re.fullmatch(r"0?\.\d+|[01](\.0*)?", str(value)):
        raise ValueError(f"must be skip, fail or a credit from 0 to 1, not {brief(value)}")
    return float(value)


class Judge(Section):
    criteria: Annotated[list[Criterion], Listed] = Field(default=[], max_length=limits.CRITERIA)
    guidelines: str | None = None
    autorubric: bool = False
    reasons: bool = False
    calls: Annotated[Literal["per-criterion", "all-in-one"], Keyword] = "per-criterion"
    shuffle_options: bool = False
    cannot_assess: Annotated[str | float | None, BeforeValidator(_credit)] = None
    panel: Annotated[list[Annotated[Panellist, BeforeValidator(_id_alone)]], Listed] = Field(
        default=[Panellist(id="judge")], min_length=1, max_length=limits.JUDGES
    )

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        _distinct_names([each.name for each in self.criteria], "criteria")
        _distinct_names([each.id for each in self.panel], "judges")
        is_weighted = {each.weight is not None for each in self.criteria}
        if len(is_weighted) > 1:
            raise ValueError("give every criterion a `weight`, or none")
        if self.cannot_assess is not None and False in is_weighted:
            raise ValueError("`cannot_assess` is for a weighted total; give the criteria weights")
        return self


class Swap(Section):
    columns: Annotated[list[str], AfterValidator(_distinct), Field(min_length=2, max_length=2)]
    # The first changes places with the last, and so on.
    answers: Annotated[list[str], AfterValidator(_distinct)] | None = None


def _option_order(value: Any) -> Any:
    design = row_id(_keyword(value))
    if design in ("cyclic", "reverse", "all") or (isinstance(design, int) and design >= 2):
        return design
    raise ValueError(f"must be cyclic, reverse, all or a number from 2, not {brief(value)}")


def _levels(value: Any) -> Any:
    if not (isinstance(value, dict) and value):
        raise ValueError("give each level a name, as in {short: ..., long: ...}")
    levels = {name: "" if isinstance(each, Unset) else each for name, each in value.items()}
    if len(set(map(repr, levels.values()))) < len(levels):
        raise ValueError("two levels are the same; remove one")
    return levels


def _columns_alone(value: Any) -> Any:
    return {"columns": value} if isinstance(value, list) else value


class Vary(Section):
    option_order: Annotated[str | int, BeforeValidator(_option_order)] | None = None
    swap: Annotated[Swap, BeforeValidator(_columns_alone)] | None = None
    choices: Annotated[dict[SetName, Answers], BeforeValidator(_levels)] | None = None
    template: Annotated[dict[SetName, str], BeforeValidator(_levels)] | None = None
    instruction: Annotated[dict[SetName, str], BeforeValidator(_levels)] | None = None
    cross: Annotated[Literal["full", "one-at-a-time"], Keyword] = "full"


def _share(value: Any) -> Any:
    is_percent = isinstance(value, str) and value.strip().endswith("%")
    return float(value.strip()[:-1]) / 100 if is_percent else value


Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_share)]


class GateLimits(Section):
    alpha: Share | None = None
    gap: Share | None = None
    shift: Share | None = None
    error: Share | None = None
    kappa: Share | None = None
    swap: Share | None = None
    unscored: Share | None = None


class Gate(GateLimits):
    criteria: dict[str, GateLimits] | None = None


class Budget(Section):
    seconds: float | None = Field(default=None, gt=0)
    memory_gib: float | None = Field(default=None, gt=0)


class StudyConfig(Section):
    name: str = "study"
    task: str | None = None
    task_sha256: dict[str, Sha256] | None = None
    model: Annotated[Model, BeforeValidator(_id_alone)]
    data: Data = Data()
    prompt: PromptSettings = PromptSettings()
    items: Items = Items()
    examples: Examples = Examples()
    orders: Annotated[list[Order], Listed, Field(min_length=1)] = ["forward", "reverse"]
    placements: (
        Annotated[
            list[Annotated[Placement, Keyword]],
            Listed,
            AfterValidator(_distinct),
            Field(min_length=1),
        ]
        | None
    ) = None
    vary: Vary | None = None
    zero_shot: bool = True
    probes: Annotated[list[ProbeKind], Listed, AfterValidator(_distinct)] = []
    probing: Probing = Probing()
    judge: Judge | None = None
    gate: Gate | None = None
    generation: Generation | None = None
    scoring: Scoring = Scoring()
    budget: Budget = Budget()

    @property
    def reply_settings(self) -> Generation:
        """How a reply is written and read: the defaults, in a study that has no `generation`."""
        return self.generation or Generation()

    @property
    def repeats(self) -> int:
        """How many answers each prompt gets."""
        return self.generation.repeats if self.generation else 1

    @property
    def has_own_reply_form(self) -> bool:
        """Whether the study says how a reply looks, so that we mustn't ask for another form."""
        extracts = [each.extract for each in self.judge.criteria] if self.judge else []
        extracts.append(self.generation.extract if self.generation else None)
        return any([self.prompt.messages, self.prompt.reply, *extracts])

    @property
    def varies_marks(self) -> bool:
        """Whether the words of `vary.choices` mark the options, and aren't the options' texts."""
        if not (self.prompt.options and self.vary and self.vary.choices):
            return False
        first = tuple(next(iter(self.vary.choices.values())))
        return not self.prompt.answers or first == self.prompt.marks[: len(first)]

    @property
    def is_free_text(self) -> bool:
        """Whether labels are the answers themselves, with no choices to pick from."""
        return bool(self.generation) and not (self.judge or self.prompt.choices)


# How a study is run changes no prediction, so these keys go to the manifest and not to the plan.
RUN_SETTINGS: dict[str, Any] = {
    "model": {"attention"},
    "scoring": {"engine", "verify", "harness_task", "float32_check"},
    "budget": True,
}

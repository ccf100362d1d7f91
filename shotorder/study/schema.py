"""The keys of a study file. A plan stores the same structure with every pin filled in."""

import re
from string import ascii_uppercase
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from shotorder import limits
from shotorder.errors import brief
from shotorder.study.designs import Designs, OptionDesigns, move_in
from shotorder.study.generation import Generation, Pattern, PythonMetric
from shotorder.study.judge import Judge
from shotorder.study.values import (
    FunctionName,
    Json,
    Keyword,
    Listed,
    Reference,
    Section,
    SetName,
    Sha256,
    Unset,
    as_list,
    distinct,
    id_alone,
    keyword,
    known_encoding,
    row_id,
)

TOOLS, NEAREST, BM25 = "tools", "nearest", "bm25"
DEFAULT_TEMPLATE = "Question: {{question}}\nAnswer:"
# In a message, a place starts with a name, so that the braces of a JSON example stay text.
PLACEHOLDER = re.compile(r"(\{\{\s*[^\W\d][^{}]*\}\})")
# What a place can name besides a column.
PLACEHOLDER_NAMES = ("item", "examples", "instruction", "rubric")


def _verify(value: Any) -> Any:
    amount = row_id(keyword(value))
    if amount in ("all", "none") or (isinstance(amount, int) and amount >= 0):
        return amount
    raise ValueError(f"must be all, none or a number of records, not {brief(value)}")


Placement = Literal["system-start", "system-end", "user-start", "user-end", "turns"]
Mode = Annotated[Literal["all", "k-shot", "custom"], Keyword]
ProbeKind = Annotated[Literal["content-free", "pool", "generated"], Keyword]

Verify = Annotated[str | int, BeforeValidator(_verify)]
ShotCounts = Annotated[
    list[Annotated[int, Field(ge=0, le=limits.SHOTS)]],
    Listed,
    AfterValidator(distinct),
    Field(min_length=1),
]


class Price(Section):
    """Dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(default=None, ge=0)


def _model(value: Any) -> Any:
    """A function is asked as a hosted model is, and goes by its own name."""
    if isinstance(value, dict) and value.get("python"):
        return {"id": value["python"], "hosted": True} | value
    return id_alone(value)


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
    python: FunctionName | None = None
    price: Price | None = None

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
    group: str | None = None
    group_repeats: bool | None = None
    label: str | None = None
    label_kind: Annotated[Literal["text", "mark", "from-0", "from-1"], Keyword] | None = None
    split: Split = Split()
    encoding: Annotated[str, AfterValidator(known_encoding)] | None = None
    quotes: bool = True
    header: bool | None = None
    skip_unusable: bool | None = None
    credit: str | None = None
    files: dict[str, Annotated[list[str], Listed]] | None = None
    sha256: dict[str, Sha256] | None = None

    def digests(self, split: str | None) -> list[str | None]:
        """What a pinned split holds, whatever its files are called."""
        return [(self.sha256 or {}).get(name) for name in (self.files or {}).get(split or "", [])]


class ContentPart(Section):
    type: Literal["text"] = "text"
    text: str
    cache_control: Json | None = None
    prompt_cache_breakpoint: Json | None = None


class Message(Section):
    role: Annotated[Literal["system", "developer", "user", "assistant"], Keyword]
    content: str | Annotated[list[ContentPart], Field(min_length=1)]

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @property
    def text(self) -> str:
        content = self.content
        return content if isinstance(content, str) else "".join(part.text for part in content)


def _turn(value: Any) -> Any:
    if isinstance(value, str) and keyword(value) != "examples":
        raise ValueError(f"{brief(value)} is neither `examples` nor {{role: ..., content: ...}}")
    return keyword(value)


Turn = Annotated[Message | Literal["examples"], BeforeValidator(_turn)]


def _usable_answers(answers: list[str]) -> list[str]:
    if not (
        2 <= len(set(answers)) == len(answers) <= limits.CHOICES and all(map(str.strip, answers))
    ):
        raise ValueError(f"needs 2 to {limits.CHOICES} different, non-blank answers")
    return answers


AnswerList = Annotated[list[str], AfterValidator(_usable_answers)]


class OptionList(Section):
    source: AnswerList | str | None = Field(default=None, alias="from")
    marks: AnswerList | None = None


class PromptList(Section):
    """A list in the finished prompt: a pattern's matches, or the first exchanges of a chat."""

    regex: Pattern | None = None
    # The one message to search, counted from 1, or from -1 at the end.
    message: int | None = None
    # Matches with no word between them form a block. This one alone moves, counted from 1.
    block: int | None = Field(default=None, ge=1)
    turns: int | None = Field(default=None, ge=2, le=limits.LIST_ENTRIES)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.regex) == bool(self.turns):
            raise ValueError("give one of `regex` and `turns`")
        if self.message == 0 or (self.turns and (self.message or self.block)):
            raise ValueError("`message` and `block` count from 1, and need a `regex`")
        return self


def _list_of_texts(value: Any) -> Any:
    is_texts = isinstance(value, list) and all(isinstance(entry, str) for entry in value)
    if not (is_texts or isinstance(value, dict)):
        raise ValueError("give a list of texts, or {regex: PATTERN}. Quote a text that has a colon")
    return value


class Logged(Section):
    # Fields of a logged request that aren't sent.
    omit: Annotated[list[str], Listed] = Field(default=[])


def _logged(value: Any) -> Any:
    return {"true": {}, "false": None}.get(str(value).lower(), value)


class PromptSettings(Section):
    template: str | None = None
    choices: dict[str, str] | list[str] | str | None = None
    instruction: str | None = None
    answer_separator: str = " "
    example_separator: str = "\n\n"
    reason_separator: str = "\nReason: "
    answer_end: str | None = None
    chat: bool = False
    bare_question: str | None = None
    allow_special_tokens: bool = False
    reply: str | None = None
    messages: list[Turn] | None = Field(default=None, min_length=1)
    chat_options: Json | None = None
    adapt_to_template: bool | None = None
    options: OptionList | None = None
    lists: dict[str, Annotated[list[str] | PromptList, BeforeValidator(_list_of_texts)]] | None = (
        None
    )
    logged: Annotated[Logged | None, BeforeValidator(_logged)] = None
    # A column, or the tools themselves. Pinning reads a file into the list.
    tools: str | Annotated[list[Json], Field(min_length=1)] | None = None

    @property
    def constant_lists(self) -> dict[str, list[Any]]:
        """The lists that every row gets as columns."""
        given = {**(self.lists or {}), **({TOOLS: self.tools} if self.tools else {})}
        return {name: entries for name, entries in given.items() if isinstance(entries, list)}

    @property
    def tools_column(self) -> str | None:
        return TOOLS if self.logged or isinstance(self.tools, list) else self.tools

    def in_prompt(self, name: str) -> PromptList | None:
        source = (self.lists or {}).get(name)
        return source if isinstance(source, PromptList) else None

    def column_of(self, name: str) -> str | None:
        """Return the column that holds a list of `vary.order`, or None if it is in the prompt."""
        if name == TOOLS and self.tools:
            return self.tools_column
        return None if self.in_prompt(name) else name

    @property
    def marks(self) -> tuple[str, ...]:
        """What the options are listed under. Empty where the prompt lists none."""
        return tuple(self.options.marks or ascii_uppercase) if self.options else ()

    @property
    def placeholders(self) -> list[str]:
        """The name that each place in `messages` starts with."""
        contents = [turn.text for turn in self.messages or [] if isinstance(turn, Message)]
        return [
            re.findall(r"\w+", placeholder)[0]
            for content in contents
            for placeholder in PLACEHOLDER.findall(content)
        ]

    @property
    def shows_rubric(self) -> bool:
        return not self.messages or "rubric" in self.placeholders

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
    stratify: bool | None = None
    overlong: Annotated[Literal["refuse", "drop"], Keyword] = "refuse"


class Override(Section):
    mode: Annotated[Literal["inherit", "all", "k-shot", "custom"], Keyword] = "inherit"
    k: Annotated[
        Annotated[int, Field(ge=1)] | None,
        BeforeValidator(lambda k: None if keyword(k) == "inherit" else k),
    ] = None
    pick: Annotated[list[Reference], Listed] | None = None
    exclude: Annotated[list[Reference], Listed] = Field(default=[])


class PerItem(Section):
    column: str = "examples"
    source: Annotated[Literal["both", "item", "global", "none"], Keyword] = "both"
    mode: Mode = "all"
    k: int = Field(default=3, ge=1)
    pick: Annotated[list[Reference], Listed] | None = None
    global_examples: list[dict[str, str]] = Field(default=[], alias="global")
    overrides: dict[str, Override] = Field(default={})


class Retriever(Section):
    id: str = Field(min_length=1)
    revision: str | None = None
    sha256: dict[str, Sha256] | None = None

    @property
    def is_model(self) -> bool:
        return self.id.lower() != BM25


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
    select: Annotated[str, Keyword] | None = None
    seed: int = 0
    block_tokens: int | None = Field(default=None, ge=1)
    criteria: Annotated[list[str], Listed] | None = None
    reason: str | None = None
    per_item: PerItem | None = None
    retriever: Annotated[Retriever, BeforeValidator(id_alone)] | None = None

    @property
    def are_retrieved(self) -> bool:
        return self.select == NEAREST

    @property
    def differ_by_item(self) -> bool:
        return self.are_retrieved or self.per_item is not None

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


class Swap(Section):
    columns: Annotated[list[str], AfterValidator(distinct), Field(min_length=2, max_length=2)]
    # The first changes places with the last, and so on.
    answers: Annotated[list[str], AfterValidator(distinct)] | None = None


def _levels(value: Any) -> Any:
    if not (isinstance(value, dict) and value):
        raise ValueError("give each level a name, as in {short: ..., long: ...}")
    levels = {name: "" if isinstance(level, Unset) else level for name, level in value.items()}
    if len(set(map(repr, levels.values()))) < len(levels):
        raise ValueError("two levels are the same; remove one")
    return levels


def _columns_alone(value: Any) -> Any:
    return {"columns": value} if isinstance(value, list) else value


def _lists_with_designs(value: Any) -> Any:
    if not (isinstance(value, dict) and value) or any(isinstance(x, Unset) for x in value.values()):
        raise ValueError("give each list its orders, as in {documents: [forward, reverse]}")
    return value


class Vary(Section):
    order: Annotated[dict[str, Designs], BeforeValidator(_lists_with_designs)] | None = None
    option_order: OptionDesigns | None = None
    move_all_options: bool | None = None
    swap: Annotated[Swap, BeforeValidator(_columns_alone)] | None = None
    choices: Annotated[dict[SetName, AnswerList], BeforeValidator(_levels)] | None = None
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
    flips: Share | None = None


class Gate(GateLimits):
    criteria: dict[str, GateLimits] | None = None


class Budget(Section):
    seconds: float | None = Field(default=None, gt=0)
    memory_gib: float | None = Field(default=None, gt=0)
    usd: float | None = Field(default=None, gt=0)


class StudyConfig(Section):
    name: str = "study"
    task: str | None = None
    task_sha256: dict[str, Sha256] | None = None
    model: Annotated[Model, BeforeValidator(_model)]
    data: Data = Data()
    prompt: PromptSettings = PromptSettings()
    items: Items = Items()
    examples: Examples = Examples()
    orders: Designs = Field(default=["forward", "reverse"])
    placements: (
        Annotated[
            list[Annotated[Placement, Keyword]],
            Listed,
            AfterValidator(distinct),
            Field(min_length=1),
        ]
        | None
    ) = None
    vary: Vary | None = None
    zero_shot: bool = True
    probes: Annotated[list[ProbeKind], Listed, AfterValidator(distinct)] = Field(default=[])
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
    def replies_may_vary(self) -> bool:
        """Whether one prompt can get two answers, as from a hosted model or by sampling."""
        return bool(self.model.hosted or (self.generation and self.generation.temperature))

    @property
    def has_custom_reply_form(self) -> bool:
        """Whether the study says how a reply looks, so that we mustn't ask for another form."""
        extracts = [criterion.extract for criterion in self.judge.criteria] if self.judge else []
        extracts.append(self.generation.extract if self.generation else None)
        return any([self.prompt.messages, self.prompt.reply, *extracts])

    @property
    def has_examples(self) -> bool:
        return bool(self.task or self.data.pool or self.examples.per_item)

    @property
    def shows_item(self) -> bool:
        """Whether `prompt.messages` has a use for the template."""
        return self.has_examples or "item" in self.prompt.placeholders

    @property
    def varied_lists(self) -> dict[str, str]:
        """Each list of `vary.order`, by the name of its factor."""
        return {f"{name}_order": name for name in (self.vary and self.vary.order) or {}}

    @property
    def list_columns(self) -> list[str]:
        """The data's own columns that must hold lists."""
        prompt = self.prompt
        columns = [*map(prompt.column_of, self.varied_lists.values()), prompt.tools_column]
        return [x for x in dict.fromkeys(columns) if x and x not in prompt.constant_lists]

    @property
    def move_columns(self) -> list[str]:
        """What each `move` reads its index from."""
        vary = self.vary or Vary()
        every = [self.orders, as_list(vary.option_order), *(vary.order or {}).values()]
        return [move.move for designs in every if (move := move_in(designs))]

    @property
    def asks_for_ranking(self) -> bool:
        return self.reply_settings.match == "ranking"

    @property
    def answered_list(self) -> str | None:
        """The list whose entries the answers name, if the metric reads them so."""
        if self.asks_for_ranking:
            return next(iter(self.varied_lists.values()), None)
        match, has_tools = self.reply_settings.match, TOOLS in self.varied_lists.values()
        return TOOLS if match == "tool-call" or (match == "reply" and has_tools) else None

    @property
    def python_metric(self) -> PythonMetric | None:
        match = self.reply_settings.match
        return match if isinstance(match, PythonMetric) else None

    @property
    def shows_whole_row(self) -> bool:
        """Whether a Python model is given each row with no prompt of the study's."""
        prompt = self.prompt
        return bool(self.model.python) and not (prompt.template or prompt.messages or prompt.logged)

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
    "model": {"attention", "price"},
    "scoring": {"engine", "verify", "harness_task", "float32_check"},
    "budget": True,
}

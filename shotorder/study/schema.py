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
    """This is the price of a million prompt tokens, in dollars."""
    output: float = Field(ge=0)
    """This is the price of a million generated tokens, in dollars."""
    cached_input: float | None = Field(default=None, ge=0)
    """This is the price of a million cached prompt tokens, in dollars. Default: the `input`
    price."""


def _model(value: Any) -> Any:
    """A function is asked as a hosted model is, and goes by its own name."""
    if isinstance(value, dict) and value.get("python"):
        return {"id": value["python"], "hosted": True} | value
    return id_alone(value)


class Model(Section):
    id: str = Field(min_length=1)
    """This names a causal language model by its hub id or its folder, or a hosted model by its
    name. You can leave it out if you give `python`."""
    revision: str | None = None
    """This is the hub branch, tag or commit to load. The plan pins it to a commit. Default: the
    main branch."""
    adapter: str | None = Field(default=None, min_length=1)
    """This names a PEFT adapter to apply, by its hub id or its folder."""
    adapter_revision: str | None = None
    """This is the adapter's branch, tag or commit on the hub. Default: the main branch."""
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], Keyword] = "float32"
    """A local model computes in this type. The run reports the rounding noise of a 16-bit type."""
    attention: Annotated[Literal["auto", "eager", "sdpa"], Keyword] = "auto"
    """The `plain` engine and lm-eval use this attention implementation."""
    max_tokens: int | None = Field(default=None, ge=2)
    """A prompt and its answer may have at most this many tokens. A longer prompt is never
    truncated. Default: the model's limit, or 8,192 if it states none."""
    bos: Annotated[Literal["auto", "always", "never"], Keyword] = "auto"
    """This says when a prompt gets a start token. `auto` adds what the tokenizer would add, and
    adds nothing to a chat template."""
    sha256: dict[str, Sha256] | None = None
    """This maps file names to the hashes that the files must have. Planning fills it in for every
    file that loading reads."""
    hosted: bool | None = None
    """If true, prompts go to an OpenAI-compatible endpoint. Only `--endpoint` or `OPENAI_BASE_URL`
    can give its address. Default: `false`."""
    python: FunctionName | None = None
    """This names a function to call in place of a model, as in `app.py:answer`. Running it needs
    `--allow-code`."""
    price: Price | None = None
    """This sets a hosted model's price. Default: the price in the genai-prices package."""

    @property
    def title(self) -> str:
        return f"{self.id} + {self.adapter}" if self.adapter else self.id

    @property
    def is_remote(self) -> bool:
        """Whether a plan's model is behind an endpoint. Otherwise the plan would pin its files."""
        return not (self.sha256 or self.python)


class Split(Section):
    items: float = Field(default=0.5, gt=0, lt=1)
    """This share of the rows become items. The other rows form the pool."""
    seed: int = 0
    """This seeds the split."""


class Data(Section):
    hub: str | None = None
    """This names a data set on the Hugging Face hub. It must be stored as CSV, JSON or Parquet."""
    config: str | None = None
    """This names one config of the hub data set."""
    revision: str | None = None
    """This is the hub data set's branch, tag or commit. The plan pins it to a commit. Default: the
    main branch."""
    pool: str | None = None
    """Few-shot examples are drawn from this file or hub split. Leave it out for a prompt with no
    examples."""
    items: str | None = None
    """The rows to score come from this file or hub split. It is required unless the study has a
    `task`."""
    id: str | None = None
    """This column gives each row a unique id. A run folder shows the ids, so they must not be
    private. Default: the row's number, from 0."""
    group: str | None = None
    """This column ties related rows together, such as those of one customer. A group stays on one
    side of every split, and counts as one unit in statistical tests."""
    group_repeats: bool | None = None
    """If true, rows with equal text also form a group. Default: `true`."""
    label: str | None = None
    """This gives the right answer, as a column, a nested field such as `scores.overall`, or one
    `{{ expression }}`. Examples need a label, but an item without one still counts in the flip
    rate."""
    label_kind: Annotated[Literal["text", "mark", "from-0", "from-1"], Keyword] | None = None
    """This says whether a label is a choice's `text`, its `mark`, or its position counted `from-0`
    or `from-1`. Planning asks for it if two readings fit and differ, and never assumes `from-1`.
    Default: the reading that fits."""
    split: Split = Split()
    """If `pool` and `items` name the same file, these keys say how to split it. The split is
    stratified by label."""
    encoding: Annotated[str, AfterValidator(known_encoding)] | None = None
    """This is the text encoding of a CSV or TSV file, such as `cp1252` for one that Excel saved on
    Windows. Default: UTF-8."""
    quotes: bool = True
    """Set this to `false` for a TSV file whose quotation marks are ordinary text."""
    header: bool | None = None
    """Set this to `false` for a file with no column names. The columns are then called `c1`, `c2`
    and so on. Default: `true`."""
    skip_unusable: bool | None = None
    """If true, planning leaves out rows with no label, an unknown label or grade, or unusable
    choices. The other rows keep their ids, and the plan counts the skipped ones.
    Default: `false`."""
    credit: str | None = None
    """This text credits the data's source. It is printed with every result."""
    files: dict[str, Annotated[list[str], Listed]] | None = None
    """This maps a split's name to its files. Use it if a split has several files, or if the hub's
    data set card doesn't list them."""
    sha256: dict[str, Sha256] | None = None
    """This maps file names to the hashes that the files must have. Planning fills it in."""

    def digests(self, split: str | None) -> list[str | None]:
        """What a pinned split holds, whatever its files are called."""
        return [(self.sha256 or {}).get(name) for name in (self.files or {}).get(split or "", [])]


class ContentPart(Section):
    type: Literal["text"] = "text"
    """This is the kind of content part. Only `text` is supported."""
    text: str
    """This is the part's text."""
    cache_control: Json | None = None
    """This prompt-caching marker is sent to an endpoint as it is."""
    prompt_cache_breakpoint: Json | None = None
    """This prompt-caching marker is sent to an endpoint as it is."""


class Message(Section):
    role: Annotated[Literal["system", "developer", "user", "assistant"], Keyword]
    """This says who speaks."""
    content: str | Annotated[list[ContentPart], Field(min_length=1)]
    """This is a text, or a list of text parts. It can show `{{item}}`, `{{examples}}`,
    `{{instruction}}`, `{{rubric}}` or a column."""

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
    """This gives the options, as a column that holds a list, an expression such as
    `"{{[c2, c3, c4]}}"`, or one list of texts for all rows. Default: `prompt.choices`."""
    marks: AnswerList | None = None
    """The options are listed under these marks. A mark that ends in a letter or digit gets a full
    stop. Default: `A` to `Z`."""


class PromptList(Section):
    """A list in the finished prompt: a pattern's matches, or the first exchanges of a chat."""

    regex: Pattern | None = None
    """The list consists of this pattern's matches in the finished prompt. If the pattern has
    groups, only the first group moves."""
    message: int | None = None
    """The pattern searches only this message. Count from 1, or from -1 at the end. Default: all
    messages."""
    block: int | None = Field(default=None, ge=1)
    """Matches with no word between them form a block. Only this block moves, counting from 1 among
    the blocks with several matches. Default: all matches move."""
    turns: int | None = Field(default=None, ge=2, le=limits.LIST_ENTRIES)
    """The list consists of this many exchanges at the start of a chat. Give either this key or
    `regex`."""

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
    omit: Annotated[list[str], Listed] = Field(default=[])
    """These fields of a logged request aren't sent."""


def _logged(value: Any) -> Any:
    return {"true": {}, "false": None}.get(str(value).lower(), value)


class PromptSettings(Section):
    template: str | None = None
    """This Jinja template turns a row into text, and ends just before the answer. It shows a column
    as `{{text}}` or `{{row['Review text']}}`."""
    choices: dict[str, str] | list[str] | str | None = None
    """These are the possible answers. Give a list, a map from label to answer, or the column or
    `{{ expression }}` that holds each row's list."""
    instruction: str | None = None
    """This text comes first in the prompt. In a chat, it is the system message."""
    answer_separator: str = " "
    """This text stands between the template and the answer."""
    example_separator: str = "\n\n"
    """This text follows the instruction and each example."""
    reason_separator: str = "\nReason: "
    """This text stands between an example's answer and its reason."""
    answer_end: str | None = None
    """If one answer starts another, as `1` starts `10`, this text is scored after each answer.
    Without it, the longer answer could never win. Default: the text that follows an example's
    answer."""
    chat: bool = False
    """If true, the prompt goes through the model's chat template. A hosted model, `messages` and
    `tools` each turn this on."""
    bare_question: str | None = None
    """A prompt with no examples consists of this column, without the template."""
    allow_special_tokens: bool = False
    """If true, cells may hold text that the tokenizer reads as a control token."""
    reply: str | None = None
    """This Jinja template writes an example's whole reply. It can show `{{answer}}` and the
    example's columns. Default: the answer alone."""
    messages: list[Turn] | None = Field(default=None, min_length=1)
    """These chat messages are your own prompt, and are sent word for word. The entry `examples`
    stands for the examples as user and assistant turns."""
    chat_options: Json | None = None
    """These variables go to the chat template, as in `{enable_thinking: false}`. An endpoint gets
    them as `chat_template_kwargs`."""
    adapt_to_template: bool | None = None
    """If true, a local model's choices are scored as its chat template writes an assistant's turn.
    System text also moves into the first user message if the template has no system role.
    Default: `true`."""
    options: OptionList | None = None
    """This lists the choices at `{{options}}` in the template. The model then answers with a mark,
    such as a letter."""
    lists: dict[str, Annotated[list[str] | PromptList, BeforeValidator(_list_of_texts)]] | None = (
        None
    )
    """This names lists that `vary.order` can reorder. Each is a list of texts for the template to
    show, or has the keys below to find a list in the finished prompt."""
    logged: Annotated[Logged | None, BeforeValidator(_logged)] = None
    """If true, each row is a logged chat request, which is sent as it is. Write `{omit: [NAME]}` to
    leave out some of its fields. Default: `false`."""
    tools: str | Annotated[list[Json], Field(min_length=1)] | None = None
    """This gives the tools that the model may call, in OpenAI's format. It is a column, a list, or
    a `.json` file that planning reads into a list."""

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
    """This many items are scored. Default: all."""
    reserve: int = Field(default=0, ge=0)
    """This many further items are held out for `shotorder confirm`."""
    seed: int = 0
    """This seeds the draw of the items."""
    stratify: bool | None = None
    """If true, each class gets its share of the scored items and of the reserved items.
    Default: `false`."""
    overlong: Annotated[Literal["refuse", "drop"], Keyword] = "refuse"
    """This says what happens to an item or probe that is too long in some condition. `refuse` stops
    the planning, and `drop` removes it from every condition."""


class Override(Section):
    mode: Annotated[Literal["inherit", "all", "k-shot", "custom"], Keyword] = "inherit"
    """This replaces `per_item.mode` for the item."""
    k: Annotated[
        Annotated[int, Field(ge=1)] | None,
        BeforeValidator(lambda k: None if keyword(k) == "inherit" else k),
    ] = None
    """This replaces `per_item.k` for the item. Default: `inherit`."""
    pick: Annotated[list[Reference], Listed] | None = None
    """This replaces `per_item.pick` for the item."""
    exclude: Annotated[list[Reference], Listed] = Field(default=[])
    """These examples are removed from the item's list before any sampling. Name them as in
    `pick`."""


class PerItem(Section):
    column: str = "examples"
    """This column holds each item's list of `{question, answer}` objects."""
    source: Annotated[Literal["both", "item", "global", "none"], Keyword] = "both"
    """An item is shown its own examples (`item`), the `global` examples, `both` or `none`."""
    mode: Mode = "all"
    """`all` shows the item's whole list, `k-shot` samples `k` examples from it, and `custom` shows
    those in `pick`."""
    k: int = Field(default=3, ge=1)
    """The mode `k-shot` samples this many examples. A shorter list is used whole."""
    pick: Annotated[list[Reference], Listed] | None = None
    """The mode `custom` shows these examples. Name each by its position in the stored list, from 0,
    or by the MD5 of its question."""
    global_examples: list[dict[str, str]] = Field(default=[], alias="global")
    """Every item gets these `{question, answer}` examples after its own."""
    overrides: dict[str, Override] = Field(default={})
    """This maps an item's id to settings for that item alone."""


class Retriever(Section):
    id: str = Field(min_length=1)
    """This is `bm25`, or the hub id or folder of a sentence-transformers model."""
    revision: str | None = None
    """This is the embedding model's branch, tag or commit on the hub. Default: the main branch."""
    sha256: dict[str, Sha256] | None = None
    """This maps the embedding model's file names to their hashes. Planning fills it in."""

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
    """This is the number of example sets to draw, or the rows of each set, as in
    `{A: [17, 4], B: [8, 23]}`. Name a row by its id, or by the MD5 of the template's first field.
    Default: 2, or 1 with `select: nearest`."""
    shots: ShotCounts | None = None
    """This is the number of examples in a prompt, or a list of numbers to compare. Each number gets
    its own draw, but a named set gives its first rows. Default: 4, or all rows of a named set."""
    select: Annotated[str, Keyword] | None = None
    """This says how examples are drawn: `balanced` over the classes, at `random`, for `coverage` of
    several columns, or `nearest` to each item. A `task` can also take its pool's `first` rows.
    Default: `balanced` if all rows have the same choices, and otherwise `random`."""
    seed: int = 0
    """This seeds the draw of the examples and of sampled orders."""
    block_tokens: int | None = Field(default=None, ge=1)
    """A row can be an example only if its template, answer and separator have exactly this many
    tokens."""
    criteria: Annotated[list[str], Listed] | None = None
    """`select: coverage` tries to show every value of these columns. Default: the label."""
    reason: str | None = None
    """This column is shown after each example's answer. It never affects the draw."""
    per_item: PerItem | None = None
    """With this key, each item carries its own examples, and the study has no `data.pool`. Write
    `{}` for the defaults."""
    retriever: Annotated[Retriever, BeforeValidator(id_alone)] | None = None
    """`select: nearest` compares texts with this retriever. `retriever: ID` is short for
    `retriever: {id: ID}`. Default: `bm25`."""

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
    """`shared` computes each common prefix once, `plain` scores each prompt by itself, and `vllm`
    and `llama.cpp` use a server. `--engine` overrides this key."""
    verify: Verify = 16
    """lm-eval scores this many records again as a check. You can also write `all` or `none`, and
    `--verify` overrides this key."""
    harness_task: str | None = None
    """This names lm-eval's own task for your data, which the verification then uses."""
    float32_check: bool | None = None
    """If true, the run measures a 16-bit type's rounding against float32, where float32 fits in
    memory. Default: `true`."""
    normalize: Annotated[Literal["none", "tokens", "characters"], Keyword] = "none"
    """Each score is divided by the answer's length in `tokens` or `characters`. `none` leaves it as
    it is."""


class Probing(Section):
    seed: int = 0
    """This seeds both `pool` and `generated` probes."""
    pool_rows: int = Field(default=64, ge=2, le=limits.PROBES)
    """This many rows of the pool become `pool` probes."""
    max_tokens: int = Field(default=128, ge=1, le=limits.GENERATED_TOKENS)
    """The model writes at most this many tokens for a `generated` probe."""
    temperature: float = Field(default=2.0, gt=0)
    """`generated` probes are sampled at this temperature."""
    top_k: int = Field(default=20, ge=1)
    """`generated` probes are sampled from this many of the likeliest tokens."""


class Swap(Section):
    columns: Annotated[list[str], AfterValidator(distinct), Field(min_length=2, max_length=2)]
    """These two columns change places."""
    answers: Annotated[list[str], AfterValidator(distinct)] | None = None
    """These answers change places too: the first with the last, and so on. Write `[]` if the swap
    changes no answer. Default: the two answers that name a side."""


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
    """This maps the name of each list to the orders to try, as in
    `{documents: [forward, reverse]}`. It takes the same designs as `orders`."""
    option_order: OptionDesigns | None = None
    """The item's options are shown in these orders, such as `cyclic` or `reverse`. For a judge,
    this orders the grades in the rubric."""
    move_all_options: bool | None = None
    """If true, options also move in an item that has one such as "None of the above".
    Default: `false`."""
    swap: Annotated[Swap, BeforeValidator(_columns_alone)] | None = None
    """Each item is also asked with two of its columns exchanged. `swap: [a, b]` is short for
    `swap: {columns: [a, b]}`."""
    choices: Annotated[dict[SetName, AnswerList], BeforeValidator(_levels)] | None = None
    """This names several lists of label words to compare, as in
    `{plain: [negative, positive], taste: [bad, good]}`. The words stand for the choices by
    position."""
    template: Annotated[dict[SetName, str], BeforeValidator(_levels)] | None = None
    """This names several templates to compare. They replace `prompt.template`."""
    instruction: Annotated[dict[SetName, str], BeforeValidator(_levels)] | None = None
    """This names several instructions to compare, where `""` means no instruction. They replace
    `prompt.instruction`."""
    cross: Annotated[Literal["full", "one-at-a-time"], Keyword] = "full"
    """`full` runs every combination of the factors. `one-at-a-time` runs a baseline, and changes
    one factor at a time from it."""


def _share(value: Any) -> Any:
    is_percent = isinstance(value, str) and value.strip().endswith("%")
    return float(value.strip()[:-1]) / 100 if is_percent else value


Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_share)]


class GateLimits(Section):
    alpha: Share | None = None
    """Krippendorff's alpha among a judge's answers must reach this value. Default: 0.8."""
    gap: Share | None = None
    """A judge is also reliable if two answers to an item are clearly closer than this share of the
    scale. Default: 5%."""
    shift: Share | None = None
    """A judge's mean score may move by this share of the scale. Default: 10%."""
    error: Share | None = None
    """A judge's mean error against human scores may grow by this share of the scale.
    Default: 5%."""
    kappa: Share | None = None
    """A judge's kappa with human scores may fall by this much from the baseline.
    Default: 0.2."""
    swap: Share | None = None
    """At least this share of a pairwise judge's winners must survive `vary.swap`. Default: 0.7."""
    unscored: Share | None = None
    """The share of a judge's answers that have no score may grow by this much. Default: 10%."""
    flips: Share | None = None
    """A list's flip rate may exceed the noise by this much. For a judge, or against a baseline, it
    is checked only if you set it. Default: 5%."""


class Gate(GateLimits):
    criteria: dict[str, GateLimits] | None = None
    """This maps a criterion's name to its own limits, as in `{helpfulness: {alpha: 0.7}}`. It takes
    the keys above."""


class Budget(Section):
    seconds: float | None = Field(default=None, gt=0)
    """The run stops after this many seconds."""
    memory_gib: float | None = Field(default=None, gt=0)
    """The run stops if it uses more than this many GiB of memory."""
    usd: float | None = Field(default=None, gt=0)
    """The run stops before a call could take its cost past this many dollars. `--max-cost`
    overrides this key."""


class StudyConfig(Section):
    name: str = "study"
    """Reports and run folders carry this name. Default: the study file's name."""
    task: str | None = None
    """This takes the data, template and answers from lm-eval. Give the name of a task, group or
    tag, or the path of a task's YAML file."""
    task_sha256: dict[str, Sha256] | None = None
    """This maps a task's YAML file and its modules to their hashes. Planning fills it in."""
    model: Annotated[Model, BeforeValidator(_model)]
    """These keys say which model answers. `model: ID` is short for `model: {id: ID}`."""
    data: Data = Data()
    """These keys say where the rows come from and how they are read."""
    prompt: PromptSettings = PromptSettings()
    """These keys say how a row becomes a prompt."""
    items: Items = Items()
    """These keys say which rows are scored, and which are held out."""
    examples: Examples = Examples()
    """These keys say how the few-shot examples are chosen. A `task` adapts the defaults to the size
    of its pool."""
    orders: Designs = Field(default=["forward", "reverse"])
    """The examples are shown in these orders. Give one or more of `forward`, `reverse`, `all`,
    `cyclic`, `latin`, `swap-middle`, `move-last`, a number of orders to sample, `{shuffle: N}`,
    `{shared: N}`, `{move: COLUMN, to: [1, 5]}` or an explicit order such as `[[2, 1, 3]]`.
    Default: `[forward, reverse]`, and two shuffles as well for retrieved examples."""
    placements: (
        Annotated[
            list[Annotated[Placement, Keyword]],
            Listed,
            AfterValidator(distinct),
            Field(min_length=1),
        ]
        | None
    ) = None
    """This says where the examples stand in a chat. Give several placements to compare them.
    Default: `user-start`."""
    vary: Vary | None = None
    """These keys vary parts of the prompt other than its examples."""
    zero_shot: bool = True
    """If true, the study also has a condition with no examples, which is called `zero`."""
    probes: Annotated[list[ProbeKind], Listed, AfterValidator(distinct)] = Field(default=[])
    """These kinds of unlabelled input are scored too, for calibration and for ranking orders
    without labels."""
    probing: Probing = Probing()
    """These keys say how the `probes` are made."""
    judge: Judge | None = None
    """These keys make the model a judge, which grades each item on one or more criteria."""
    gate: Gate | None = None
    """These keys set the limits of `shotorder check`. Write a limit as `0.05` or as `5%`. A study
    with no judge can set only `flips`."""
    generation: Generation | None = None
    """With this section, the model writes a reply instead of having its choices scored by
    likelihood. Write `generation: {}` for the defaults. A hosted model always writes replies."""
    scoring: Scoring = Scoring()
    """These keys say how the choices' likelihoods are computed and verified."""
    budget: Budget = Budget()
    """These keys limit what a run may spend. You can resume a run that stopped at a limit."""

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

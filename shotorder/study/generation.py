"""The `generation` section of a study file: how replies are asked for and read."""

import math
import re
from typing import Annotated, Any, Literal, Self

import regex
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from shotorder import limits
from shotorder.errors import InputError, brief
from shotorder.study.values import FunctionName, Json, Keyword, Section, Sha256, Unset, keyword

_LEAST_COUNT = re.compile(r"\{\s*(\d+)")
MOST_REPAIRS = 2


def _usable_pattern(pattern: str) -> str:
    """`pattern`, or a ValueError that says what is wrong with it."""
    # Compiling writes counted repeats out, and no time limit covers that.
    counts = [max(1, int(count)) for count in _LEAST_COUNT.findall(pattern)]
    if math.prod(counts) > limits.PATTERN_REPEATS:
        raise ValueError(f"its counts in braces multiply to over {limits.PATTERN_REPEATS:,}")
    if "\b" in pattern:
        raise ValueError("it holds a backspace; put a pattern with \\b in single quotes")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"{brief(pattern)} is no regular expression: {error}") from None
    return pattern


def matches_of(pattern: str, text: str, flags: int = 0) -> list[Any]:
    try:
        return list(regex.finditer(pattern, text, flags, timeout=limits.PATTERN_SECONDS))
    except TimeoutError:
        # Calling the reply unreadable would make the result depend on the machine's speed.
        raise InputError(
            f"The regex {brief(pattern)} took over {limits.PATTERN_SECONDS} seconds on one text. "
            "Simplify it; a repeat inside a repeat is the usual cause."
        ) from None


Pattern = Annotated[
    str, Field(max_length=limits.PATTERN_CHARACTERS), AfterValidator(_usable_pattern)
]


class Finder(Section):
    regex: Pattern | None = None
    """The answer is this pattern's first group."""
    path: str | None = Field(default=None, alias="json")
    """The answer is the value at this path in the reply's JSON, as in `result.score`."""
    take: Annotated[Literal["first", "last"], Keyword] | None = None
    """This says whether the `first` or the `last` match of `regex` counts. Without it, a reply
    whose matches differ is unreadable."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        given = [way for way in (self.regex, self.path) if way is not None]
        if len(given) != 1 or not given[0]:
            raise ValueError("give one of `regex` and `json`")
        if self.take and not self.regex:
            raise ValueError("`take` chooses among the matches of a `regex`")
        return self


def _extract(value: Any) -> Any:
    if isinstance(value, str) and keyword(value) not in ("first-line", "last-line"):
        raise ValueError("must be first-line, last-line, {regex: PATTERN} or {json: PATH}")
    return keyword(value)


Extract = Annotated[Finder | Literal["first-line", "last-line"], BeforeValidator(_extract)]


class PythonMetric(Section):
    python: FunctionName
    """This names your own metric, as in `score.py:grade`. The function gets the reply and the row,
    and returns a bool or a number from 0 to 1."""
    sha256: dict[str, Sha256] | None = None
    """This maps the metric's file to its hash. Planning fills it in."""

    def __str__(self) -> str:
        return self.python


class Generation(Section):
    max_tokens: int = Field(default=128, ge=1, le=limits.GENERATED_TOKENS)
    """A reply may have at most this many tokens. A reply that is cut off counts as no answer.
    Default: 128, or 1,024 for logged requests."""
    temperature: float | None = Field(default=0.0, ge=0)
    """Replies are sampled at this temperature. Write `null` to send none to a hosted model that
    rejects it."""
    seed: int = 0
    """This seeds a local model's sampling."""
    repeats: int = Field(default=1, ge=1, le=limits.REPEATS)
    """Each prompt is asked this many times, to measure how often identical prompts disagree."""
    noise_control: bool | None = None
    """If true, the baseline is asked twice where replies may vary, so that noise isn't blamed on
    order. Default: `true`."""
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """An endpoint gets the token limit under this name."""
    extract: Extract | None = None
    """This says where the answer is in a reply: `first-line`, `last-line`, `{regex: PATTERN}` or
    `{json: PATH}`. Without it, a reply is read only if it can mean just one thing."""
    match: PythonMetric | Annotated[str, Keyword] | None = None
    """This metric compares a free-text answer with its label. It is `text`, `number`, `math`,
    `set`, `contains`, `f1`, `json`, `tool-call`, `ranking`, `reply` or `{python: FUNCTION}`.
    Default: `text`, or `tool-call` with tools, or `reply` with no labels and no `extract`."""
    repairs: int | None = Field(default=None, ge=0, le=MOST_REPAIRS)
    """After an empty, cut-off or unreadable reply, the model is asked again up to this many times.
    It can be 0, 1 or 2. Default: 2, or 0 for logged requests and tasks."""
    request: Json | None = None
    """These fields are added to each request to an endpoint, as in `{reasoning_effort: low}`."""
    request_sha256: Sha256 | None = None
    """In a plan, this hash stands for the fields of `request` that could hold a secret. Planning
    fills it in."""
    filter: str | None = None
    """This names the filter of an lm-eval `task` that takes the answer from a reply. Default: the
    task's first filter."""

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

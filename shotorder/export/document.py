"""What an export's `prompt.json` holds."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from shotorder.data.rows import ExampleRow
from shotorder.prompt.prompt import Messages
from shotorder.prompt.style import PromptStyle
from shotorder.store.formats import Stored
from shotorder.study.schema import StudyConfig
from shotorder.study.values import RowId

PROMPT = "prompt.json"


class HeldOut(Stored):
    """How the exported prompt, with its calibration, did on the reserved items."""

    # Of a judge: its agreement with people.
    accuracy: float
    items: int
    # Above 0, the items were no longer held out.
    earlier_uses: int


class Source(Stored):
    study: str
    plan_sha256: str
    model: str
    revision: str | None
    condition: str
    examples: list[RowId]
    # "search", "confirm", "name", "accuracy", "agreement" or "default".
    chosen_by: str
    # The run's verdict and its cautions, if it puts this prompt first.
    verdict: str | None
    cautions: list[str] = Field(default_factory=list)
    held_out: HeldOut | None = None


class Recipe(Stored):
    """What `load_prompt` renders from."""

    is_scored: bool
    style: PromptStyle
    # By the task that a row belongs to in a group, and else under "".
    examples: dict[str, list[ExampleRow]]
    # False if the model's chat template has none, so that the text opens the user's message.
    has_system_role: bool = True
    # What a chat template writes before an answer, and whether it trims that.
    answer_lead: str = ""
    trims_answers: bool = False
    # It says how replies are read. An export of an earlier release may lack it.
    study: StudyConfig | None = None
    criterion: str | None = None
    has_labels: bool = True
    # The columns that a model isn't given.
    withheld: list[str] | None = None
    # Of a vote: the style of each of its orders, and whether the examples are among its lists.
    voters: list[PromptStyle] | None = None
    sorts_examples: bool | None = None
    # Where the study's relative paths start, as seen from the export, if its files are needed.
    study_folder: str | None = None
    # Where each row draws its own order: the column of ids that seeds it, if there is one.
    id_column: str | None = None
    # Where each row has its own examples: the condition's order, and its shots.
    order: tuple[str, int] | None = None
    # Where they are retrieved: the text by which each of `examples` is found.
    pool_texts: list[str] | None = None
    # The study's own lists, which every row gets, and the columns that hold a row's lists.
    constant_lists: dict[str, list[Any]] | None = None
    list_columns: list[str] | None = None
    # Where a row is a logged request: the fields that aren't sent, and the row's own columns.
    omitted_fields: list[str] | None = None
    own_columns: list[str] | None = None


class Exported(Stored):
    format: int
    # One of the two, with `{{item}}` for the new row. Both are null if more than that varies.
    text: str | None = None
    messages: Messages | None = None
    # Jinja for `{{item}}`. Null if a task or a factor has a say in it.
    item: str | None = None
    # Null if they differ from row to row.
    answers: list[str] | None
    # What the model says for each answer, and so what is scored after the prompt.
    continuations: list[str] | None
    # Of a judge: each answer's worth.
    values: list[float | None] | None
    normalize: str
    # What each answer's log-probability is divided by. Null if by nothing, or if that varies.
    divisors: list[PositiveInt] | None
    calibration: Literal["none", "batch"]
    offsets: list[float] | None
    # How many sorted orders vote. Null where the lists keep the condition's own order.
    vote: PositiveInt | None = None
    # Where the model writes its answer.
    generation: dict[str, Any] | None
    chat_options: dict[str, Any] | None
    source: Source
    recipe: Recipe

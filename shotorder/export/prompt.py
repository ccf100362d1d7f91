"""An exported prompt in use. Only one that retrieves with an embedding model imports torch."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property
from pathlib import Path
from typing import Any

from shotorder.backends.embedding import embedder
from shotorder.data.dataset import Dataset
from shotorder.data.files import Access
from shotorder.data.lists import entries_of, plain_value
from shotorder.data.logged import FIELDS, logged_cells
from shotorder.data.rows import ExampleRow, Rows, normalised
from shotorder.data.tables import DataTable
from shotorder.data.task_groups import MEMBER
from shotorder.data.tasks import Task
from shotorder.data.templates import compiled_column
from shotorder.data.tools import Tool
from shotorder.errors import InputError, StoredFileError, brief
from shotorder.export.document import PROMPT, Exported
from shotorder.plan.factors import ItemProfile, OrderFactor
from shotorder.plan.per_item_examples import PerItemExamples
from shotorder.plan.retrieval import Index
from shotorder.prompt.choices import read_choices
from shotorder.prompt.encoding import with_system_in_user
from shotorder.prompt.prompt import Messages, Question
from shotorder.prompt.prompt import Prompt as Assembled
from shotorder.prompt.render import Renderer
from shotorder.store.folder import read_json
from shotorder.store.layout import Layout
from shotorder.store.upgrade import upgraded
from shotorder.study.load import parse_section
from shotorder.study.schema import PerItem
from shotorder.study.values import RowId, row_id


class Prompt:
    """One condition of a run, ready for new rows. Get one from `load_prompt`."""

    def __init__(self, exported: Exported, folder: Path, access: Access) -> None:
        self._exported, self._recipe = exported, exported.recipe
        study, base = self._recipe.study, (folder / (self._recipe.study_folder or "")).resolve()
        self._dataset = Dataset(study, base, access) if study else None
        self._task = self._dataset.task if self._dataset else None

    @property
    def answers(self) -> list[str] | None:
        """List the answers in the order of their scores. None for free text or per-row answers."""
        return self._exported.answers and list(self._exported.answers)

    @property
    def source(self) -> dict[str, Any]:
        """Which condition of which run this is, with its verdict and its held-out figures."""
        return self._exported.source.model_dump()

    def render(self, row: Mapping[str, Any]) -> str | Messages:
        """The text, or the chat messages, that ask about `row`. It needs no label."""
        _, prompt = self._asked(row)
        if prompt.messages and not self._recipe.has_system_role:
            return with_system_in_user(prompt.messages)
        if prompt.messages:
            return prompt.messages
        return prompt.contexts[0] if self._recipe.is_scored else prompt.text

    def assembled(self, row: Mapping[str, Any]) -> Assembled:
        return self._asked(row)[1]

    def tools(self, row: Mapping[str, Any]) -> list[Tool] | None:
        """The tools to send with `render(row)`, in this prompt's order."""
        return self._asked(row)[1].tools

    def continuations(self, row: Mapping[str, Any]) -> list[str]:
        """What the model says for each of the row's answers, in the order that `predict` takes."""
        recipe, (question, prompt) = self._recipe, self._asked(row)
        # Such a task's choices are the row's right answers.
        if self._task and self._task.writes:
            return []
        if not recipe.is_scored:
            return list(question.choices)
        texts = [
            continuation.strip() if recipe.trims_answers else continuation
            for continuation in prompt.continuations
        ]
        return [recipe.answer_lead + text for text in texts]

    def predict(
        self,
        scores: Iterable[float] | Mapping[str, float] | str,
        row: Mapping[str, Any] | None = None,
        *,
        tokens: Sequence[int] | None = None,
    ) -> str:
        """The best answer, normalised and calibrated, or the one that a reply stands for."""
        answers, said = self.answers, self._exported.continuations
        if row is not None:
            said = self.continuations(row)
            answers = answers or self._row_answers(plain_value(row))
        if not (answers and said):
            raise InputError("This prompt's answers depend on the row, so pass that too")
        if isinstance(scores, str):
            plain = [text.strip().casefold() for text in said]
            if plain.count(scores.strip().casefold()) != 1:
                raise InputError(f"The reply {brief(scores)} is not one of {said}")
            return answers[plain.index(scores.strip().casefold())]
        given = list(map(float, _in_order(scores, said)))
        if len(given) != len(answers) or any(map(math.isnan, given)) or math.isinf(max(given)):
            raise InputError(f"`scores` needs a log-probability for each of {said}")
        offsets = self._exported.offsets
        if offsets and max(given) > 0:
            raise InputError("The calibration is for log-probabilities, which are never above 0")
        parts = given, self._divisors(len(given), row, tokens), offsets or [0] * len(given)
        shifted = [score / divisor + offset for score, divisor, offset in zip(*parts, strict=True)]
        return answers[shifted.index(max(shifted))]

    def _divisors(
        self, answers: int, row: Mapping[str, Any] | None, tokens: Sequence[int] | None
    ) -> Sequence[int]:
        normalize, divisors = self._exported.normalize, self._exported.divisors or []
        if normalize == "none":
            return [1] * answers
        if normalize == "characters" and row is not None:
            divisors = list(map(len, self._asked(row)[0].choices))
        if normalize == "tokens" and tokens is not None:
            divisors = list(tokens)
        if len(divisors) != answers or min(divisors) < 1:
            lacking = (
                "`tokens`, a count for each continuation" if normalize == "tokens" else "`row`"
            )
            raise InputError(f"This prompt divides scores by their {normalize}, so pass {lacking}")
        return divisors

    def _asked(self, row: Mapping[str, Any]) -> tuple[Question, Assembled]:
        if not isinstance(row, Mapping):
            raise InputError(f"A row is a dict of columns, not {brief(row)}")
        recipe, columns = self._recipe, plain_value(row) | (self._recipe.constant_lists or {})
        if recipe.style.is_logged and FIELDS not in columns:
            columns |= logged_cells(columns, recipe.omitted_fields or (), recipe.own_columns or ())
        for name in columns.keys() & (recipe.list_columns or ()):
            columns[name] = entries_of(columns, name)
        renderer = Renderer(recipe.style, self._examples(columns), self._task_for(columns))
        bare = None if renderer.examples else recipe.style.bare_question
        try:
            if bare and compiled_column(bare, "prompt.bare_question").read(columns) is None:
                raise KeyError(bare)
            question = renderer.render_item(columns, self._id_of(columns))
            return question, renderer.assemble(question)
        except (InputError, KeyError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"A row with the columns {list(columns)} can't be asked: {problem}"
            ) from None

    def _id_of(self, row: dict[str, Any]) -> RowId:
        """Return what seeds the row's own shuffles. Without an id, that is its content."""
        if (given := row.get(self._recipe.id_column or "")) is not None:
            return row_id(given)
        return json.dumps(row, sort_keys=True, default=str)

    def _task_for(self, row: dict[str, Any]) -> Task | None:
        """A task reads each row's label, which a new row may lack."""
        if not self._task:
            return None
        try:
            self._task.read(row, as_example=False)
        except InputError:
            return self._task.without_target()
        return self._task

    def _row_answers(self, row: dict[str, Any]) -> list[str]:
        plain = Layout(choices=self._recipe.style.choices)
        return list(read_choices(plain, self._task_for(row), row, as_example=False).texts)

    def _examples(self, row: dict[str, Any]) -> tuple[ExampleRow, ...]:
        recipe, dataset = self._recipe, self._dataset
        if dataset and recipe.order:
            (level, shots), table = recipe.order, DataTable()
            table.begin("the row")
            table.add(1, {dataset.id_column or "": "new", **row})
            rows = Rows(table, dataset)
            if recipe.pool_texts:
                examples = self._nearest(rows.question(0), shots)
            else:
                examples = list(map(Renderer(recipe.style).render_example, _carried(rows)))
            order = OrderFactor(dataset.study, ItemProfile()).orders(shots)[level]
            return tuple(order.arranged(examples, self._id_of(row), row))
        task = str(row.get(MEMBER)) if dataset and dataset.group else ""
        if task not in recipe.examples:
            raise InputError(f"The row needs {MEMBER!r}, one of: {', '.join(recipe.examples)}")
        return tuple(recipe.examples[task])

    def _nearest(self, text: str, shots: int) -> list[ExampleRow]:
        index, by_text = self._index
        barred = [by_text[key]] if (key := normalised(text)) in by_text else []
        return [self._recipe.examples[""][n] for n in index.nearest(text, shots, barred)]

    @cached_property
    def _index(self) -> tuple[Index, dict[str, int]]:
        texts = self._recipe.pool_texts or []
        embed = embedder(self._dataset) if self._dataset else None
        return Index(texts, embed), {normalised(text): n for n, text in enumerate(texts)}


def _in_order(scores: Any, said: list[str]) -> Iterable[Any]:
    """Keys are what the model says. A pandas Series has keys too, though it is no Mapping."""
    if isinstance(scores, Set | bytes) or not isinstance(scores, Iterable):
        raise InputError(f"`scores` is a list, a dict or a reply, not {brief(scores)}")
    if not hasattr(scores, "keys"):
        return scores
    by_key = {str(key): score for key, score in dict(scores).items()}
    for keys in (said, [text.strip() for text in said]):
        if sorted(by_key) == sorted(keys):
            return [by_key[key] for key in keys]
    raise InputError(f"`scores` needs exactly the keys {said}")


def _carried(rows: Rows) -> list[ExampleRow]:
    """The examples that the one row carries, chosen as the run's items' were."""
    settings = rows.dataset.study.examples.per_item or PerItem()
    if settings.source != "global" and settings.column not in rows.table.rows[0]:
        raise InputError(f"The row needs its examples in {settings.column!r}, or [] if it has none")
    return PerItemExamples(rows, settings, are_all_items=False).of(0)


def load_prompt(path: str | Path, *, allow_task_code: bool = False) -> Prompt:
    """Open a folder that `shotorder export` wrote, or its prompt.json."""
    file = Path(path) if Path(path).is_file() else Path(path) / PROMPT
    if not file.is_file():
        parts = sorted(inner.parent.name for inner in Path(path).glob(f"*/{PROMPT}"))
        remedy = "`shotorder export RUN --out DIR` writes one"
        if parts:
            remedy = f"name one of its folders: {', '.join(parts)}"
        raise InputError(f"{path} has no {PROMPT}; {remedy}")
    exported = parse_section(
        Exported, upgraded("Exported", read_json(file), str(file)), str(file), StoredFileError
    )
    is_fitting = not exported.offsets or len(exported.offsets) == len(exported.answers or ())
    if not is_fitting:
        raise StoredFileError(f"{file}: its offsets don't fit its answers")
    return Prompt(exported, file.parent, Access(allow_task_code=allow_task_code))

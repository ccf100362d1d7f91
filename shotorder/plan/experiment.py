"""A frozen plan that can build its cases. A case is one item in one condition."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

from shotorder.data.dataset import Dataset
from shotorder.data.model_files import ModelFiles
from shotorder.data.rows import ExampleRow, Item
from shotorder.data.tasks import Task
from shotorder.errors import CheckError, InputError, brief
from shotorder.plan.draw import Draw
from shotorder.plan.schedule import Cells
from shotorder.prompt.encoding import Encoder
from shotorder.prompt.orders import Permutation
from shotorder.prompt.prompt import Question, Request
from shotorder.prompt.render import Renderer
from shotorder.prompt.style import PromptStyle
from shotorder.score.metrics import as_text
from shotorder.score.replies import ReplyReader
from shotorder.store.formats import Condition, Plan
from shotorder.study.values import RowId


@dataclass(frozen=True)
class Case:
    condition: Condition
    # As this condition asks it.
    item: Item
    style: PromptStyle
    examples: Sequence[ExampleRow]
    request: Request

    @property
    def location(self) -> str:
        kind = "probe" if self.item.is_probe else "item"
        return f"condition {self.condition.name}, {kind} {brief(self.item.id)}"

    def divisors(self, normalize: str) -> list[int]:
        """What each choice's log-probability is divided by."""
        if normalize == "tokens":
            return [candidate.scored for candidate in self.request.candidates]
        return [len(choice) if normalize == "characters" else 1 for choice in self.item.choices]

    def scores(self, logprobs: list[list[float]], normalize: str, dtype: str) -> list[float]:
        """Turn the log-probabilities of each choice's tokens into its score."""
        pairs = zip(logprobs, self.divisors(normalize), strict=True)
        scores = [math.fsum(of_choice) / divisor for of_choice, divisor in pairs]
        if not all(map(math.isfinite, scores)):
            remedy = "Try model.dtype: float32."
            if dtype == "float32":
                remedy = "Its weights may be damaged; get them again, or try another model."
            raise CheckError(f"The model gave {scores} at {self.location}. {remedy}")
        return scores


@dataclass(frozen=True, eq=False)
class CaseBuilder:
    """Builds one condition's cases when they are needed, so that none is kept."""

    condition: Condition
    style: PromptStyle
    draw: Draw
    task: Task | None
    encoder: Encoder
    # The style before a judge's rubric was written into it.
    varied: PromptStyle

    def renderer(self, item: RowId) -> Renderer:
        """The same for every item, unless items carry their own examples."""
        return _renderer(self, "" if self.condition.item_examples is None else item)

    def case(self, item: Item) -> Case:
        try:
            renderer = self.renderer(item.id)
            question = renderer.render_item(item.row, item.id)
            if item.is_probe:
                row = item.probe_row
                text = renderer.render_item(row, item.id).text if row else item.question
                question = replace(question, text=text, ending=None)
            request = self.encoder.request(renderer.assemble(question))
        except InputError as error:
            location = f"Condition {self.condition.name}, item {brief(item.id)}"
            raise InputError(f"{location}: {error}") from None
        asked = as_asked(item, question, renderer, self._answered_list)
        return Case(self.condition, asked, self.style, renderer.examples, request)

    def asked(self, item_id: RowId) -> Item:
        """Return the item of its case, without the work of building the request."""
        item, renderer = self.draw.items[item_id], self.renderer(item_id)
        return as_asked(
            item, renderer.render_item(item.row, item.id), renderer, self._answered_list
        )

    @property
    def _answered_list(self) -> str | None:
        return self.draw.labelling.rows.dataset.study.answered_list

    def fits(self, item: Item) -> bool:
        return self.encoder.fits(self.case(item).request)


@lru_cache(maxsize=1)
def _renderer(builder: CaseBuilder, item: RowId) -> Renderer:
    """Build a renderer. Only the latest is cached, because it holds its examples' text."""
    bare = Renderer(builder.style, task=builder.task)
    ids = builder.condition.examples_of(item)
    return replace(bare, examples=tuple(builder.draw.example(item, row_id, bare) for row_id in ids))


def as_asked(item: Item, question: Question, renderer: Renderer, answered_list: str | None) -> Item:
    """Return the item with all that it takes to read a reply to `question`."""
    style = renderer.style
    if not style.bare_question and question.text != item.question:
        item = replace(item, question=question.text)
    if item.gains:
        item = replace(item, shown=_shown(item, renderer, f"{answered_list}_order"))
    if not style.changes_rows:
        return item
    # Free text has no choices to move, and its accepted answers stay as they are.
    return replace(
        item,
        row=dict(question.row),
        choices=question.choices or item.choices,
        meanings=item.choices,
        spellings=question.spellings or _by_option(question),
    )


def _shown(item: Item, renderer: Renderer, factor: str) -> Permutation:
    """Return the order of the list whose entries the answers name."""
    for moved in renderer.style.lists:
        if moved.spec.name == factor:
            entries, shown = renderer.listed(moved.spec, item.row), renderer.layout.entry_fields
            return moved.order.positions(entries, item.id, item.row, shown)
    return tuple(range(len(item.gains)))


def _by_option(question: Question) -> dict[str, int]:
    """A reply may give an option's text, unless that could be a mark or another option."""
    options = question.options
    uses = Counter(map(as_text, [*options, *question.choices] if options else []))
    return {text: position for position, text in enumerate(options) if uses[as_text(text)] == 1}


@dataclass(frozen=True)
class Experiment:
    plan: Plan
    dataset: Dataset
    files: ModelFiles
    encoder: Encoder
    reader: ReplyReader
    # By the condition's name, in the plan's order.
    builders: dict[str, CaseBuilder]
    # The case with the most tokens, on which a fast engine is checked before it is trusted.
    longest: Case
    # The plan's probes, and those that the model writes during a run.
    probes: dict[RowId, Item]
    # What planning chose for the user.
    notes: list[str] = field(default_factory=list)
    _generated: dict[str | None, list[RowId]] = field(default_factory=dict)

    @property
    def draw(self) -> Draw:
        """Return the first part's draw. All parts have the same items."""
        return next(iter(self.builders.values())).draw

    def case(self, condition: str, item: RowId, is_probe: bool = False) -> Case:
        builder = self.builders[condition]
        return builder.case(self.probes[item] if is_probe else builder.draw.items[item])

    def cases(self, cells: Cells, are_probes: bool = False) -> Iterator[Case]:
        return (self.case(name, item, are_probes) for name, item in self.in_prefix_order(cells))

    def in_prefix_order(self, cells: Cells) -> Iterator[tuple[str, RowId]]:
        """An order that keeps cases with a common prefix close together."""
        study = self.plan.study
        if study.examples.differ_by_item or (study.varied_lists and not study.has_examples):
            lists = {id(items): items for items in cells.values()}
            sets = {key: set(items) for key, items in lists.items()}
            wanted = {name: sets[id(items)] for name, items in cells.items()}
            return ((x, item) for item in self.plan.items for x in wanted if item in wanted[x])
        if group := self.dataset.group:

            @cache
            def task_of(item: RowId) -> str:
                return group.member(self.draw.items[item].row).name

            return ((x, item) for x, items in cells.items() for item in sorted(items, key=task_of))
        return ((name, item) for name, items in cells.items() for item in items)

    def probe_cells(self) -> Cells:
        common: list[RowId] = [*self.plan.probes]
        by_group = {group: common + generated for group, generated in self._generated.items()}
        return {
            condition.name: by_group.get(condition.group, common)
            for condition in self.plan.conditions
        }

    def add_probe(self, group: str, probe: Item) -> None:
        self.probes[probe.id] = probe
        self._generated.setdefault(group, []).append(probe.id)

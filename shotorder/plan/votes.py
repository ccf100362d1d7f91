"""The conditions of a vote: one prompt with its lists as given, and in each sorted rotation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shotorder.errors import InputError
from shotorder.plan.experiment import CaseBuilder
from shotorder.plan.factors import ItemListFactor, ListFactor, factors_of
from shotorder.prompt.orders import Order
from shotorder.prompt.render import Renderer
from shotorder.prompt.rubric import Rubric
from shotorder.prompt.style import MovedList, PromptStyle
from shotorder.prompt.votes import sorted_examples, tie_order
from shotorder.store.formats import GIVEN, Condition, Level, Rotation
from shotorder.study.values import RowId

_FORWARD = Order("forward", 0, 0)


class VotePlanner:
    """Derives them from `base`, which gives the examples and every level that is no order."""

    def __init__(self, base: CaseBuilder, rubric: Rubric | None) -> None:
        self._base, self._rubric, self._shots = base, rubric, base.condition.shots
        factors = factors_of(base.draw.labelling.rows.dataset.study, base.draw.profile)
        self._lists = [
            factor
            for factor in factors
            if isinstance(factor, ListFactor) and factor.name in base.condition.levels
            if len(factor.orders(self._shots)) > 1
        ]
        if not self._lists:
            raise InputError(
                f"The study varies the order of no list in {base.condition.candidate}, so a vote "
                "has nothing to sort"
            )
        self.sorts_examples = any(factor.arranges_examples for factor in self._lists)

    def given(self) -> CaseBuilder:
        levels = {x.name: x.level(_FORWARD, x.lengths(self._shots)) for x in self._lists}
        return self._builder(GIVEN, levels, None)

    def voters(self, votes: int) -> list[CaseBuilder]:
        return [
            self._builder(
                f"sorted-{number + 1}",
                {factor.name: f"sorted-{number + 1}" for factor in self._lists},
                Order.of_vote(number, votes),
            )
            for number in range(votes)
        ]

    def distinct_voters(self, votes: int, items: Sequence[RowId]) -> list[CaseBuilder]:
        """Leave out the rotations that repeat an earlier one in every item."""
        lengths = [n for factor in self._lists for n in factor.lengths(self._shots)]
        lengths += map(len, (self._base.condition.item_examples or {}).values())
        distinct: dict[tuple[int, ...], CaseBuilder] = {}
        for number, voter in enumerate(self.voters(votes)):
            distinct.setdefault(tuple(map(Order.of_vote(number, votes).rotation, lengths)), voter)
        first, *_ = voters = list(distinct.values())
        if first.style.moves_answers and first.encoder.record_kind == "scored":
            asked = (first.case(first.draw.items[item]).item for item in items)
            first.condition.tie_orders = [tie_order(first.style, item.choices) for item in asked]
        return voters

    def _builder(self, name: str, levels: dict[str, Any], order: Order | None) -> CaseBuilder:
        base, rubric = self._base, self._rubric
        specs = [factor.spec() for factor in self._lists if isinstance(factor, ItemListFactor)]
        moved = tuple(MovedList(spec, order) for spec in specs) if order else ()
        varied, criterion = replace(base.varied, lists=moved), base.condition.criterion
        style = rubric.style(varied, criterion) if rubric and criterion else varied
        condition = self._condition(name, base.condition.levels | levels, order, style)
        if rubric:
            condition = rubric.named(condition, (base.condition.judge, criterion))
        return replace(base, condition=condition, style=style, varied=varied)

    def _condition(
        self, name: str, levels: dict[str, Level], order: Order | None, style: PromptStyle
    ) -> Condition:
        base, keys = self._base.condition, dict[str, Any](levels)
        condition = Condition(name=name, group=base.group, **keys)
        if order:
            rotation = Rotation(number=order.number, votes=order.votes or 1)
            condition.sorts = {factor.name: rotation for factor in self._lists}
        if not self.sorts_examples:
            kept = {"examples", "item_examples", "labels", "permutation"}
            shuffle = {x: seed for x, seed in (base.shuffles or {}).items() if x == "order"}
            return condition.model_copy(
                update=base.model_dump(include=kept) | {"shuffles": shuffle or None}
            )
        condition.permutation = [] if order else list(range(1, self._shots + 1))
        if base.item_examples is None:
            condition.examples = self._examples("", order, style)
        else:
            items = [x for x in self._base.draw.items if str(x) in base.item_examples]
            condition.item_examples = {str(x): self._examples(x, order, style) for x in items}
        if base.labels is not None:
            label_of = dict(zip(base.examples, base.labels, strict=True))
            condition.labels = [label_of[example] for example in condition.examples]
        return condition

    def _examples(self, item: RowId, order: Order | None, style: PromptStyle) -> list[RowId]:
        base, shown = self._base, self._base.condition.examples_of(item)
        sets = (x for x in base.draw.sets if x.name == base.condition.levels["set"])
        lists = (example_set.by_item.get(item, example_set.members) for example_set in sets)
        forward = list(next(ids for ids in lists if len(ids) == len(shown)))
        if not order:
            return forward
        renderer = Renderer(style, task=base.task)
        examples = [base.draw.example(item, example, renderer) for example in forward]
        return [example.id for example in sorted_examples(examples, order)]

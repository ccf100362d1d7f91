"""A frozen plan, together with what it takes to build any of its cases."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from shotorder.data.resources import Resources
from shotorder.data.rows import Item
from shotorder.design.cases import Case, CaseBuilder
from shotorder.design.draw import Draw
from shotorder.design.schedule import Cells
from shotorder.prompts.encoders import Encoder
from shotorder.prompts.replies import ReplyReader
from shotorder.store.formats import Plan
from shotorder.study.values import RowId


@dataclass(frozen=True)
class Experiment:
    plan: Plan
    resources: Resources
    encoder: Encoder
    reader: ReplyReader
    # By the condition's name, in the plan's order.
    builders: dict[str, CaseBuilder]
    # The case with the most tokens, on which a fast engine is checked before it is trusted.
    longest: Case
    # The plan's probes, and those that the model writes during a run.
    probes: dict[RowId, Item]
    # What the user should know about the data before it is scored.
    warnings: list[str] = field(default_factory=list)
    _generated: dict[str | None, list[RowId]] = field(default_factory=dict)

    @property
    def draw(self) -> Draw:
        """Of the first judge and criterion, where there are several."""
        return next(iter(self.builders.values())).draw

    def case(self, condition: str, item: RowId, is_probe: bool = False) -> Case:
        builder = self.builders[condition]
        return builder.case(self.probes[item] if is_probe else builder.draw.items[item])

    def cases(self, cells: Cells, are_probes: bool = False) -> Iterator[Case]:
        return (self.case(name, item, are_probes) for name, item in self.in_prefix_order(cells))

    def in_prefix_order(self, cells: Cells) -> Iterator[tuple[str, RowId]]:
        """An order that keeps cases with a common prefix close together."""
        if self.plan.study.examples.per_item:
            lists = {id(items): items for items in cells.values()}
            sets = {key: set(items) for key, items in lists.items()}
            wanted = {name: sets[id(items)] for name, items in cells.items()}
            return ((x, item) for item in self.plan.items for x in wanted if item in wanted[x])
        if group := self.resources.group:

            @cache
            def task_of(item: RowId) -> str:
                return group.member(self.draw.items[item].row).name

            return ((x, item) for x, items in cells.items() for item in sorted(items, key=task_of))
        return ((name, item) for name, items in cells.items() for item in items)

    def probe_cells(self) -> Cells:
        common: list[RowId] = [*self.plan.probes]
        own = {group: common + generated for group, generated in self._generated.items()}
        return {each.name: own.get(each.group, common) for each in self.plan.conditions}

    def add_probe(self, group: str, probe: Item) -> None:
        self.probes[probe.id] = probe
        self._generated.setdefault(group, []).append(probe.id)

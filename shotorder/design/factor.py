"""What a factor is: something that takes a condition in the making to each of its levels."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from shotorder.data.lists import entries_of
from shotorder.data.tables import Row
from shotorder.prompts.orders import Design, Order, Permutation, distinct_orders, size
from shotorder.prompts.style import MovedList, PromptStyle
from shotorder.store.formats import Level
from shotorder.store.layout import ListSpec
from shotorder.study.schema import StudyConfig
from shotorder.study.values import RowId


@dataclass(frozen=True)
class ExampleSet:
    """One set at one shot count: the same `members` for all items, or each item's own."""

    name: str
    members: Sequence[RowId] = ()
    by_item: Mapping[RowId, Sequence[RowId]] = field(default_factory=dict)

    @property
    def shots(self) -> int:
        return max(map(len, self.by_item.values())) if self.by_item else len(self.members)


@dataclass(frozen=True)
class ItemProfile:
    """What the factors know of the items."""

    # Each number of choices that an item has, from the smallest.
    counts: tuple[int, ...] = (2,)
    # What the study calls them: by their texts if all items share those, and else by their marks.
    names: tuple[str, ...] = ()
    # The positions of those with which a judge gives no grade.
    abstentions: tuple[int, ...] = ()
    is_scale: bool = False
    # The scored items' rows and the reserved ones'.
    rows: Sequence[Row] = ()


@dataclass(frozen=True)
class Variant:
    """A condition in the making: the levels chosen so far, and the prompt that they give."""

    style: PromptStyle
    examples: ExampleSet = ExampleSet("")
    permutation: Permutation = ()
    levels: dict[str, Level] = field(default_factory=dict)
    # Each factor's part of the condition's name.
    tags: dict[str, str] = field(default_factory=dict)
    # As `Condition.orders` and `Condition.places`.
    orders: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    places: dict[str, list[int]] | None = None
    # Whether a factor has left its usual level, after which `one-at-a-time` varies no other.
    departs: bool = False

    def at(self, factor: str, level: Level, tag: str | None, **changes: Any) -> "Variant":
        """With one more level. A `tag` of None keeps it out of the name."""
        tags = self.tags | {factor: tag} if tag else self.tags
        return replace(self, levels=self.levels | {factor: level}, tags=tags, **changes)


class Factor(ABC):
    name: ClassVar[str]
    # Zero-shot has no examples, so it isn't crossed with a factor that arranges them.
    arranges_examples: ClassVar[bool] = False
    # Where its contrasts stand in the plan's list, lowest first.
    contrast_rank: ClassVar[int] = 100
    # The level that the others are compared with, where it is there. Otherwise the first is.
    baseline: ClassVar[Level | None] = None

    def __init__(
        self, study: StudyConfig, items: ItemProfile, sets: Sequence[ExampleSet] = ()
    ) -> None:
        self.study, self.items, self.sets = study, items, sets

    @abstractmethod
    def count(self, shots: int) -> int:
        """How many levels one set of `shots` examples has, without listing them."""

    @abstractmethod
    def vary(self, variant: Variant) -> Iterator[Variant]:
        """Yield `variant` at each level."""

    def usual(self, variant: Variant) -> Variant:
        """`variant` at the level that `one-at-a-time` holds while another factor varies."""
        return next(self.vary(variant))

    @staticmethod
    def can_contrast(levels: Mapping[str, Level]) -> bool:
        """Whether a condition with these levels has equals at this factor's other levels."""
        return True


class ListFactor(Factor):
    """The order of one list. Every list takes the designs in `prompts/orders.py`."""

    @property
    @abstractmethod
    def designs(self) -> Sequence[Design]:
        """Empty if the study doesn't vary this list."""

    @property
    def seed(self) -> int | str:
        return self.study.examples.seed

    @abstractmethod
    def lengths(self, shots: int) -> Collection[int]:
        """Each length that the list has in some item."""

    @abstractmethod
    def arrange(self, variant: Variant, order: Order) -> Variant: ...

    def level(self, order: Order, length: int) -> str:
        forward = tuple(range(length))
        plain = {forward[::-1]: "reverse", forward: "forward"}
        if name := plain.get(order.permutation(length)):
            return name
        if isinstance(order.design, tuple):
            return f"list-{list(self.designs).index(list(order.design)) + 1}"
        if order.design == "swap-middle":
            return "swap-middle"
        return f"{'random' if isinstance(order.design, int) else order.design}-{order.number + 1}"

    def count(self, shots: int) -> int:
        return sum(size(design, self._longest(shots)) for design in self.designs) or 1

    def orders(self, shots: int) -> dict[str, Order]:
        """By level."""
        length = self._longest(shots)
        distinct = distinct_orders(self.designs, length, self.seed)
        return {self.level(order, length): order for order in distinct}

    def vary(self, variant: Variant) -> Iterator[Variant]:
        if not self.designs:
            yield variant
        for level, order in self.orders(variant.examples.shots).items():
            yield self.arrange(variant.at(self.name, level, level), order)

    def _longest(self, shots: int) -> int:
        return max(self.lengths(shots), default=1)


class ItemListFactor(ListFactor):
    """The order of a list in the item. The renderer and the audit follow its `ListSpec`."""

    # As `ListSpec.columns`.
    columns: tuple[str, ...] = ()

    def spec(self) -> ListSpec:
        return ListSpec(self.name, self.columns)

    def lengths(self, shots: int) -> Collection[int]:
        return self._lengths

    @cached_property
    def _lengths(self) -> list[int]:
        if len(self.columns) == 1:
            return sorted({len(entries_of(row, self.columns[0])) for row in self.items.rows})
        return [len(self.columns)] if self.columns else list(self.items.counts)

    def arrange(self, variant: Variant, order: Order) -> Variant:
        style, permutations = variant.style, {n: list(order.permutation(n)) for n in self._lengths}
        if any(positions != sorted(positions) for positions in permutations.values()):
            style = replace(style, lists=(*style.lists, MovedList(self.spec(), order)))
        stored = {str(length): positions for length, positions in permutations.items()}
        return replace(variant, style=style, orders=variant.orders | {self.name: stored})

"""The factors that a study varies. A condition has one level of each."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import factorial
from typing import Any, ClassVar

from shotorder import limits
from shotorder.data import labels
from shotorder.data.lists import entries_of
from shotorder.data.tables import Row
from shotorder.errors import InputError, brief, suggest
from shotorder.prompt.orders import Order, Permutation, distinct_orders, size
from shotorder.prompt.style import MovedList, PromptStyle
from shotorder.store.formats import Level, MovedEntry
from shotorder.store.layout import OPTION_ORDER, ListSpec
from shotorder.study import wording
from shotorder.study.designs import Design, Move
from shotorder.study.schema import Placement, StudyConfig, Swap, Vary
from shotorder.study.values import RowId, as_list

_BOTH_WAYS: list[Design] = ["forward", "reverse"]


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
    rows: Mapping[RowId, Row] = field(default_factory=dict)
    # By its factor, each list of `vary.order`: how many entries each of those items has.
    lengths: Mapping[str, Mapping[RowId, int]] = field(default_factory=dict)
    # The factors of those lists that are the same in every item.
    shared_lists: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Variant:
    """A condition in the making: the levels chosen so far, and the prompt that they give."""

    style: PromptStyle
    examples: ExampleSet = ExampleSet("")
    permutation: Permutation = ()
    levels: dict[str, Level] = field(default_factory=dict)
    # Each factor's part of the condition's name.
    tags: dict[str, str] = field(default_factory=dict)
    # As the fields of `Condition`.
    orders: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    shuffles: dict[str, str] = field(default_factory=dict)
    moves: dict[str, MovedEntry] = field(default_factory=dict)
    places: dict[str, list[int]] | None = None
    # Whether a factor has left its usual level, after which `one-at-a-time` varies no other.
    departs: bool = False

    def at(self, factor: str, level: Level, tag: str | None, **changes: Any) -> "Variant":
        """Add one level. A `tag` of None keeps it out of the condition's name."""
        tags = self.tags | {factor: tag} if tag else self.tags
        return replace(self, levels=self.levels | {factor: level}, tags=tags, **changes)


class Factor(ABC):
    name: str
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
    """The order of one list. Every list takes the designs in `prompt/orders.py`."""

    @property
    @abstractmethod
    def designs(self) -> Sequence[Design]:
        """Empty if the study doesn't vary this list."""

    @property
    def seed(self) -> int | str:
        return self.study.examples.seed

    @property
    def is_per_item(self) -> bool:
        """Whether each item has a list of its own, and so draws its own shuffles."""
        return False

    @abstractmethod
    def lengths(self, shots: int) -> Collection[int]:
        """Each length that the list has in some item."""

    @abstractmethod
    def arrange(self, variant: Variant, order: Order) -> Variant: ...

    def level(self, order: Order, lengths: Collection[int]) -> str:
        if order.moved:
            return f"at-{order.number + 1}"
        for name, step in () if order.is_per_item else (("forward", 1), ("reverse", -1)):
            if all(order.permutation(n) == tuple(range(n))[::step] for n in lengths):
                return name
        if isinstance(order.design, tuple):
            return f"list-{list(self.designs).index(list(order.design)) + 1}"
        if order.design == "swap-middle":
            return "swap-middle"
        if not isinstance(order.design, int):
            return f"{order.design}-{order.number + 1}"
        if self.arranges_examples and {"shuffle": order.design - 1} not in self.designs:
            return f"random-{order.number + 1}"
        return f"shuffle-{order.number}"

    def tag(self, level: str) -> str:
        """Return the level's part of a condition's name."""
        return level

    def count(self, shots: int) -> int:
        return sum(size(design, max(self.lengths(shots))) for design in self.designs) or 1

    def orders(self, shots: int) -> dict[str, Order]:
        """Return the distinct orders by their levels' names."""
        lengths = self.lengths(shots) if self.designs else [1]
        distinct = distinct_orders(self.designs, lengths, self.seed, self.is_per_item)
        return {self.level(order, lengths): order for order in distinct}

    def vary(self, variant: Variant) -> Iterator[Variant]:
        if not self.designs:
            yield variant
        for level, order in self.orders(variant.examples.shots).items():
            shuffles, moves = dict(variant.shuffles), dict(variant.moves)
            if order.shuffle:
                shuffles[self.name] = order.shuffle
            if order.moved:
                moves[self.name] = MovedEntry(column=order.moved, position=order.number + 1)
            varied = variant.at(self.name, level, self.tag(level), shuffles=shuffles, moves=moves)
            yield self.arrange(varied, order)

    def refuse_unfit(self, key: str, longest: int) -> None:
        """Designs must fit the longest list. Shorter ones take what exists of them."""
        for design in self.designs:
            needed = {"swap-middle": 4}.get(str(design), 0)
            needed = max(design.to) if isinstance(design, Move) else needed
            if (isinstance(design, list) and len(design) != longest) or needed > longest:
                shown = f"to: {needed}" if isinstance(design, Move) else design
                raise InputError(
                    f"{key}: {shown} needs {needed or len(as_list(design))} entries, but the "
                    f"longest list has {longest}"
                )


def _with_forward(designs: list[Design]) -> list[Design]:
    """A single order is compared with the forward one."""
    is_single = len(designs) == 1 and size(designs[0], limits.LIST_ENTRIES) == 1
    return ["forward", *designs] if is_single else designs


class ItemListFactor(ListFactor):
    """The order of a list in the item. The renderer and the audit follow its `ListSpec`."""

    # As `ListSpec.columns`.
    columns: tuple[str, ...] = ()

    @property
    def is_per_item(self) -> bool:
        return True

    def spec(self) -> ListSpec:
        return ListSpec(self.name, self.columns)

    def lengths(self, shots: int) -> Collection[int]:
        return self._lengths

    @cached_property
    def _lengths(self) -> list[int]:
        if len(self.columns) == 1:
            rows = self.items.rows.values()
            return sorted({len(entries_of(row, self.columns[0])) for row in rows}) or [1]
        return [len(self.columns)] if self.columns else list(self.items.counts)

    def arrange(self, variant: Variant, order: Order) -> Variant:
        moved = replace(variant.style, lists=(*variant.style.lists, MovedList(self.spec(), order)))
        if order.depends_on_item:
            return replace(variant, style=moved)
        stored = {str(length): list(order.permutation(length)) for length in self._lengths}
        is_moved = any(positions != sorted(positions) for positions in stored.values())
        style = moved if is_moved else variant.style
        return replace(variant, style=style, orders=variant.orders | {self.name: stored})


class NamedListFactor(ItemListFactor):
    """A list under `vary.order`: a column, the tools, or one of `prompt.lists`."""

    def __init__(self, study: StudyConfig, items: ItemProfile, name: str) -> None:
        super().__init__(study, items)
        self.name, self._list = name, study.varied_lists[name]
        self.columns = tuple(filter(None, [study.prompt.column_of(self._list)]))

    @property
    def designs(self) -> Sequence[Design]:
        return _with_forward(((self.study.vary or Vary()).order or {})[self._list])

    @property
    def seed(self) -> str:
        return f"{self.study.examples.seed}:{self._list}"

    @property
    def is_per_item(self) -> bool:
        return self.name not in self.items.shared_lists

    def spec(self) -> ListSpec:
        return ListSpec(self.name, self.columns, in_prompt=self.study.prompt.in_prompt(self._list))

    def tag(self, level: str) -> str:
        is_alone = len(self.study.varied_lists) == 1 and not self.study.has_examples
        is_one_at_a_time = self.study.vary and self.study.vary.cross == "one-at-a-time"
        if level == "forward" and is_one_at_a_time and not is_alone:
            return ""
        return level if is_alone else re.sub(r"[^\w.-]+", "-", f"{self._list}-{level}")

    @cached_property
    def _lengths(self) -> list[int]:
        return sorted(set(self.items.lengths.get(self.name, {}).values())) or [1]


class _NamedLevels(Factor):
    """Its levels are listed under its own name in `vary`."""

    def count(self, shots: int) -> int:
        return len(self._levels()) or 1

    def vary(self, variant: Variant) -> Iterator[Variant]:
        if not self._levels():
            yield variant
        for name, value in self._levels().items():
            style = replace(variant.style, **self._changes(name, value))
            yield variant.at(self.name, name, name, style=style)

    def _levels(self) -> dict[str, Any]:
        return getattr(self.study.vary or Vary(), self.name) or {}

    def _changes(self, level: str, value: Any) -> dict[str, Any]:
        """New values for fields of the style."""
        return {self.name: value or None}


class TemplateFactor(_NamedLevels):
    name = "template"


class InstructionFactor(_NamedLevels):
    name = "instruction"


class ChoicesFactor(_NamedLevels):
    name = "choices"

    def _changes(self, level: str, value: Any) -> dict[str, Any]:
        if self.study.varies_marks:
            return {"marks": tuple(value)}
        wanted = [count - len(self.items.abstentions) for count in self.items.counts]
        if wanted != [len(value)]:
            raise InputError(
                f"vary.choices.{level} has {len(value)} words, and needs one for each answer. "
                f"The items have {' or '.join(map(str, wanted))}."
            )
        return {"label_words": tuple(value)}


class OptionOrderFactor(ItemListFactor):
    """The list of an item's options, or of a rubric's grades."""

    name = OPTION_ORDER

    @property
    def designs(self) -> Sequence[Design]:
        design = (self.study.vary or Vary()).option_order
        return _with_forward(as_list(design)) if design else []

    @property
    def seed(self) -> str:
        return f"{self.study.examples.seed}:options"

    @property
    def is_per_item(self) -> bool:
        return not (self.study.judge or self.study.prompt.answers)

    def spec(self) -> ListSpec:
        moves_all = self.study.judge or (self.study.vary or Vary()).move_all_options
        return ListSpec(self.name, spares_references=not moves_all)

    def level(self, order: Order, lengths: Collection[int]) -> str:
        if order.design == "reverse":
            return "reversed"
        if order.design == "forward" or (order.design in ("cyclic", "all") and not order.number):
            return "as-given"
        if order.design == "cyclic":
            return f"shift-{order.number}"
        if order.design == "all" or (isinstance(order.design, int) and order.number):
            return f"shuffle-{order.number}"
        level = super().level(order, lengths)
        return {"forward": "as-given", "reverse": "reversed"}.get(level, level)

    def arrange(self, variant: Variant, order: Order) -> Variant:
        if order.depends_on_item:
            return super().arrange(variant, order)
        slots_by_count = {str(length): order.slots(length) for length in self.items.counts}
        return replace(super().arrange(variant, order), places=slots_by_count)


class SwapFactor(ItemListFactor):
    """The list of two columns. The answers that name them move too."""

    name = "swap"

    def __init__(
        self, study: StudyConfig, items: ItemProfile, sets: Sequence[ExampleSet] = ()
    ) -> None:
        super().__init__(study, items, sets)
        self._swap = (study.vary or Vary()).swap
        self.columns = tuple(self._swap.columns) if self._swap else ()

    @property
    def designs(self) -> Sequence[Design]:
        return _BOTH_WAYS if self._swap else []

    def level(self, order: Order, lengths: Collection[int]) -> str:
        return "swapped" if order.design == "reverse" else "unswapped"

    def spec(self) -> ListSpec:
        mirror = list(range(max(self.items.counts)))
        moved = moved_answers(self._swap, self.items) if self._swap else []
        for answer, opposite in zip(moved, reversed(moved), strict=True):
            mirror[answer] = opposite
        return ListSpec(self.name, self.columns, tuple(mirror))

    def arrange(self, variant: Variant, order: Order) -> Variant:
        if variant.places and order.design == "reverse":
            # The data's answer now stands where the answer that says it does.
            mirror = self.spec().mirror or ()
            mirrored = {
                count: [slots[n] for n in mirror] for count, slots in variant.places.items()
            }
            variant = replace(variant, places=mirrored)
        return super().arrange(variant, order)


def moved_answers(swap: Swap, items: ItemProfile) -> list[int]:
    """The positions of the answers that change places: the first with the last, and so on."""
    names = items.names
    if len(items.counts) > 1:
        raise InputError("vary.swap needs the same number of choices in every row")
    if swap.answers is not None:
        return [_position(answer, names) for answer in swap.answers]
    sides = [
        position
        for position, name in enumerate(names)
        if position not in items.abstentions
        and wording.TIES.isdisjoint(re.findall(r"\w+", name.lower()))
    ]
    if len(sides) != 2 and not items.is_scale:
        raise InputError(
            f"vary.swap can't tell which of {brief(list(names))} change places. Name them:\n"
            "swap: {columns: [FIRST, SECOND], answers: [FIRST WINS, SECOND WINS]}"
        )
    return sides


def _position(answer: str, names: tuple[str, ...]) -> int:
    position = labels.match(answer, names)
    if position is None:
        raise InputError(f"vary.swap: {brief(answer)} is no answer. {suggest(answer, names)}")
    return position


class SetFactor(Factor):
    name, arranges_examples, contrast_rank = "set", True, 2

    def count(self, shots: int) -> int:
        return 1

    def vary(self, variant: Variant) -> Iterator[Variant]:
        for name in dict.fromkeys(example_set.name for example_set in self.sets):
            yield variant.at(self.name, name, name)


class ShotsFactor(Factor):
    name, arranges_examples, contrast_rank = "shots", True, 4

    def count(self, shots: int) -> int:
        return 1

    def vary(self, variant: Variant) -> Iterator[Variant]:
        sizes = [
            example_set for example_set in self.sets if example_set.name == variant.levels["set"]
        ]
        for examples in sizes:
            tag = f"{examples.shots}shot" if len(sizes) > 1 else None
            yield variant.at(self.name, examples.shots, tag, examples=examples)

    def usual(self, variant: Variant) -> Variant:
        return max(self.vary(variant), key=lambda variant: variant.examples.shots)

    @staticmethod
    def can_contrast(levels: Mapping[str, Level]) -> bool:
        # Other order names mean different things at different shot counts.
        return levels["order"] in ("forward", "reverse")


class OrderFactor(ListFactor):
    """The list of examples."""

    name, arranges_examples, contrast_rank, baseline = "order", True, 1, "forward"

    def __init__(
        self, study: StudyConfig, items: ItemProfile, sets: Sequence[ExampleSet] = ()
    ) -> None:
        super().__init__(study, items, sets)
        if sets:
            self.refuse_unfit("orders", max(example_set.shots for example_set in sets))

    @property
    def designs(self) -> Sequence[Design]:
        return self.study.orders

    @property
    def is_per_item(self) -> bool:
        return self.study.examples.differ_by_item

    def lengths(self, shots: int) -> list[int]:
        return [shots]

    def arrange(self, variant: Variant, order: Order) -> Variant:
        given = variant.examples
        rows = self.items.rows
        by_item = {x: order.arranged(ids, x, rows.get(x)) for x, ids in given.by_item.items()}
        examples = ExampleSet(given.name, order.arranged(given.members), by_item)
        permutation = () if order.depends_on_item else order.permutation(given.shots)
        return replace(variant, examples=examples, permutation=permutation)

    def refuse_unfit(self, key: str, longest: int) -> None:
        super().refuse_unfit(key, longest)
        for design in self.designs:
            if isinstance(design, int) and design > factorial(longest):
                raise InputError(
                    f"orders asks for {design:,}, but {longest} examples have only "
                    f"{factorial(longest):,} orders; use orders: all"
                )


class PlacementFactor(Factor):
    name, arranges_examples, contrast_rank = "placement", True, 3

    def count(self, shots: int) -> int:
        return len(self.study.placements or ["user-start"])

    def vary(self, variant: Variant) -> Iterator[Variant]:
        if not variant.style.chat or variant.style.messages:
            yield variant
            return
        placements: list[Placement] = self.study.placements or ["user-start"]
        for placement in placements:
            tag = placement if len(placements) > 1 else None
            style = replace(variant.style, placement=placement)
            yield variant.at(self.name, placement, tag, style=style)


# In the order in which a condition's name shows them.
FACTORS: list[type[Factor]] = [
    SetFactor,
    ShotsFactor,
    OrderFactor,
    PlacementFactor,
    TemplateFactor,
    InstructionFactor,
    ChoicesFactor,
    OptionOrderFactor,
    SwapFactor,
]


def factors_of(
    study: StudyConfig, items: ItemProfile, sets: Sequence[ExampleSet] = ()
) -> list[Factor]:
    named = [NamedListFactor(study, items, name) for name in study.varied_lists]
    return [*(kind(study, items, sets) for kind in FACTORS), *named]


def kind_of(factor: str) -> type[Factor]:
    return next((kind for kind in FACTORS if kind.name == factor), NamedListFactor)

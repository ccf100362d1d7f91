"""What must hold of any draw of items and examples, whichever code made it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

from shotorder.audit.interpreter import order_of
from shotorder.audit.log import AuditLog, digest
from shotorder.audit.prompts import Prompts
from shotorder.data.autorubric import submission_of
from shotorder.data.rows import ExampleRow, Rows
from shotorder.store.folder import PLAN
from shotorder.store.formats import Condition
from shotorder.study.values import RowId


@dataclass(frozen=True)
class DrawnSet:
    name: str
    # In forward order: those that all items share, or each item's own.
    members: Sequence[RowId]
    by_item: Mapping[RowId, Sequence[RowId]]


@dataclass(frozen=True)
class PartDraw:
    """What one part drew, and from what. A row is known by its index."""

    conditions: list[Condition]
    rows: Rows
    pool: Rows | None
    # The rows that can be items, and the pool's rows that the study names as examples.
    item_side: Sequence[int]
    named: Collection[int]
    # The first row of a row's group.
    group_of: Callable[[int], int]
    sets: list[DrawnSet]
    # By the item's id and the example's.
    example: Callable[[RowId, RowId], ExampleRow]
    # The pool's rows in the order in which a selector tries them, each with its class.
    candidates: Callable[[], dict[int, int | None]]
    pool_example: Callable[[int], ExampleRow]

    @cached_property
    def item_texts(self) -> set[str]:
        return set(map(self.rows.screen_text, self.item_side))


def check_draws(prompts: Prompts, parts: Sequence[PartDraw], log: AuditLog) -> None:
    _check_split(prompts, parts[0], log)
    _check_items(prompts, parts[0], log)
    _check_groups(prompts, parts[0], log)
    for part in parts:
        _check_conditions(prompts, part, log)
        if part.pool and not any(drawn.by_item for drawn in part.sets):
            _SharedSets(prompts, part, part.pool, log).check()
        if part.pool and prompts.plan.study.examples.are_retrieved:
            _check_retrieved(part, part.pool, log)


def _check_retrieved(part: PartDraw, pool: Rows, log: AuditLog) -> None:
    index_of = {row: index for index, row in enumerate(pool.ids)}
    for item, ids in (pair for drawn in part.sets for pair in drawn.by_item.items()):
        texts = {pool.screen_text(index_of[row]) for row in ids}
        if len(texts) < len(ids) or texts & part.item_texts:
            log.add(PLAN, f"an example of item {item!r} repeats an item, or another example")


def _groups(part: PartDraw, indices: Iterable[int], seed: int) -> list[list[int]]:
    """Return the groups of these rows, in the hash order of their first rows."""
    groups = defaultdict(list)
    for index in indices:
        groups[part.group_of(index)].append(index)
    return sorted(groups.values(), key=lambda rows: digest(f"{seed}:{part.rows.ids[rows[0]]}"))


def _check_split(prompts: Prompts, part: PartDraw, log: AuditLog) -> None:
    """If one file is both items and pool, each label's first rows in hash order are items."""
    rows, split, item_side = part.rows, prompts.plan.study.data.split, set(part.item_side)
    if part.pool is not rows:
        log.compare(PLAN, "the number of rows that can be items", len(item_side), len(rows))
        return
    by_label = defaultdict(list)
    for members in _groups(part, range(len(rows)), split.seed):
        if len({index in item_side for index in members}) > 1:
            log.add(
                PLAN, f"the group of row {rows.ids[members[0]]!r} is on both sides of the split"
            )
        labels = [rows.golds[index] for index in members if rows.golds[index] is not None]
        if labels and members[0] not in part.named:
            by_label[labels[0]].append((members[0] in item_side, len(labels)))
    for groups in by_label.values():
        are_items = [is_item for is_item, _ in groups]
        sizes = [size for is_item, size in groups if is_item]
        # The last group may reach past the share.
        excess = sum(sizes) - split.items * sum(size for _, size in groups)
        has_share = -0.5 - 1e-9 <= excess <= (sizes or [1])[-1] - 0.5 + 1e-9
        if not has_share or are_items != sorted(are_items, reverse=True):
            log.add(PLAN, "the items aren't data.split's share of each label, in hash order")


def _check_items(prompts: Prompts, part: PartDraw, log: AuditLog) -> None:
    """The scored items are the first in hash order, and the reserved ones are the next."""
    plan, rows, wanted = prompts.plan, part.rows, prompts.plan.study.items
    groups = _groups(part, part.item_side, wanted.seed)
    if wanted.stratify:
        sizes = Counter(rows.golds[members[0]] for members in groups)
        seen = defaultdict[int | None, Iterator[int]](count)
        quantiles = {
            x[0]: (next(seen[rows.golds[x[0]]]) + 0.5) / sizes[rows.golds[x[0]]] for x in groups
        }
        groups.sort(key=lambda members: quantiles[members[0]])
    units: dict[RowId, list[int]] = defaultdict(list)
    for index in chain(*groups):
        row = rows.ids[index]
        units[submission_of(row) if rows.dataset.has_per_item_rubrics else row].append(index)
    ordered = list(units.values())
    first = ordered[: wanted.count or len(ordered) - wanted.reserve]
    taken = {part.group_of(unit[0]) for unit in first}
    if not wanted.count:
        first = [unit for unit in ordered if part.group_of(unit[0]) in taken]
    rest = [unit for unit in ordered if part.group_of(unit[0]) not in taken][: wanted.reserve]
    scored, reserved = ([rows.ids[index] for index in chain(*x)] for x in (first, rest))
    if plan.confirmation:
        scored, reserved = reserved, []
    dropped = set(plan.dropped)
    log.compare(PLAN, "items", plan.items, [item for item in scored if item not in dropped])
    log.compare(PLAN, "reserved", plan.reserved, reserved)


def _check_groups(prompts: Prompts, part: PartDraw, log: AuditLog) -> None:
    """Items with the same prompt, or the same cell in `data.group`, are one unit."""
    plan, column = prompts.plan, prompts.dataset.group_column
    if prompts.dataset.has_per_item_rubrics:
        return
    condition, numbers = part.conditions[0], dict[object, int]()
    for item, number in zip(plan.items, plan.item_groups or count(), strict=False):
        keys: list[object] = []
        if plan.study.data.group_repeats is not False:
            row = prompts.item(condition, item)
            cells = [str(row.row.get(name)) for name in prompts.dataset.message_fields]
            keys.append((row.question, *cells, *(() if plan.study.is_free_text else row.choices)))
        if (
            column
            and (name := column.read(prompts.item(condition, item).row))
            and str(name).strip()
        ):
            keys.append(str(name))
        if any(numbers.setdefault(key, number) != number for key in keys):
            log.add(PLAN, f"item {item!r} isn't in the group of an item that it belongs with")


def _check_conditions(prompts: Prompts, part: PartDraw, log: AuditLog) -> None:
    """Each condition shows its set in its order, and no item is among its own examples."""
    plan = prompts.plan
    for condition in (condition for condition in part.conditions if condition.shots):
        location = f"{PLAN}, condition {condition.name}"
        # A set is there once for each shot count.
        sets = [drawn for drawn in part.sets if drawn.name == condition.levels["set"]]
        for item in plan.items if condition.item_examples else plan.items[:1]:
            shown = condition.examples_of(item)
            by_size = {len(x): x for x in (y.by_item.get(item, y.members) for y in sets)}
            forward = by_size.get(len(shown), ())
            if not condition.permutation:
                row = prompts.item(condition, item).row
                texts = prompts.example_texts(condition, item, forward)
                ordered = [forward[n] for n in order_of(condition, "order", item, row, texts)]
                log.compare(location, "examples", shown, ordered)
            elif len(forward) == condition.shots:
                ordered = [forward[position - 1] for position in condition.permutation]
                log.compare(location, "examples", shown, ordered)
            elif len(set(shown)) < len(shown) or set(shown) != set(forward):
                log.add(location, f"the examples of item {item!r} are no order of its own")
            examples = [part.example(item, example) for example in shown]
            if prompts.item(condition, item).question in [example.question for example in examples]:
                log.add(location, f"item {item!r} is one of its own examples")
            if condition.labels is not None:
                log.compare(
                    location,
                    "labels",
                    condition.labels,
                    [example.label or 0 for example in examples],
                )


class _SharedSets:
    """The sets that all items share."""

    def __init__(self, prompts: Prompts, part: PartDraw, pool: Rows, log: AuditLog) -> None:
        self._prompts, self._part, self._pool, self._log = prompts, part, pool, log
        self._wanted = prompts.plan.study.examples
        self._index = {row: index for index, row in enumerate(pool.ids)}

    def check(self) -> None:
        by_shots = defaultdict(list)
        for drawn in self._part.sets:
            by_shots[len(drawn.members)].append([self._index[row] for row in drawn.members])
        for sets in by_shots.values():
            if isinstance(self._wanted.sets, dict):
                for members in sets:
                    self._check_texts(members)
                continue
            self._check_texts([index for members in sets for index in members])
            self._check_selector(sets)
        probes = [
            probe.removeprefix("pool:")
            for probe in self._prompts.plan.probes
            if probe.startswith("pool:")
        ]
        by_text = {str(row): index for row, index in self._index.items()} if probes else {}
        self._check_texts([by_text[probe] for probe in probes])

    def _check_texts(self, indices: list[int]) -> None:
        texts = set(map(self._pool.screen_text, indices))
        if len(texts) < len(indices) or texts & self._part.item_texts:
            self._log.add(PLAN, "an example or a probe repeats an item, or another of its kind")

    def _check_selector(self, sets: list[list[int]]) -> None:
        """A selector with no invariant here is checked only by the replay."""
        select, taken = self._wanted.select, {index for members in sets for index in members}
        if not all(map(self._has_wanted_length, taken)):
            self._log.add(PLAN, "an example doesn't have examples.block_tokens tokens")
        if select not in ("balanced", "random", "first"):
            return
        class_of = self._part.candidates()
        if select == "balanced":
            self._check_quotas(sets, class_of)
        open_slots = Counter(class_of.get(index) for index in taken)
        seen = set(self._part.item_texts)
        for index, label in class_of.items():
            if not open_slots.total():
                break
            if index in taken:
                open_slots[label] -= 1
                seen.add(self._pool.screen_text(index))
            elif open_slots[label] and self._is_usable(index, seen):
                self._log.add(PLAN, f"the draw skipped the row {self._pool.ids[index]!r}")
                break

    def _is_usable(self, index: int, seen: set[str]) -> bool:
        return self._pool.screen_text(index) not in seen and self._has_wanted_length(index)

    def _check_quotas(self, sets: list[list[int]], class_of: dict[int, int | None]) -> None:
        classes = set(class_of.values())
        for members in sets:
            counts = Counter(map(class_of.get, members))
            if max(counts.values()) > 1 + min(counts[label] for label in classes):
                self._log.add(PLAN, "a balanced set has two more of one class than of another")

    def _has_wanted_length(self, index: int) -> bool:
        if not self._wanted.block_tokens:
            return True
        example, dataset = self._part.pool_example(index), self._prompts.dataset
        gap = (dataset.task or dataset.study.prompt).example_separator
        block = example.question + example.separator + example.answer + gap
        return len(self._prompts.tokenizer.encode(block)) == self._wanted.block_tokens

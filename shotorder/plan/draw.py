"""Apply a study's rules to its rows: which items, and which examples in which sets."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shotorder.data.dataset import Dataset
from shotorder.data.rows import ExampleRow, Item, Rows
from shotorder.errors import InputError, brief, registered
from shotorder.plan import probes, selection
from shotorder.plan.factors import ExampleSet, ItemProfile
from shotorder.plan.items import Sides
from shotorder.plan.labelling import Labelling, fixed_answers
from shotorder.plan.per_item_examples import PerItemExamples
from shotorder.plan.retrieval import Retrieval
from shotorder.prompt.render import Renderer
from shotorder.prompt.rubric import PartKey
from shotorder.study.schema import Examples, Items, StudyConfig
from shotorder.study.values import RowId

# What a small pool gives its one set, unless the task says how many it shows.
_USUAL_SHOTS = 5
DEFAULT_SETS, DEFAULT_SHOTS = 2, 4
# Each set's name and its rows' indices in the pool, once for each shot count.
Drawn = list[tuple[str, list[int]]]
# What `examples.block_tokens` measures.
BlockTokens = Callable[[ExampleRow], int]
# Keyed by (item, example). The item is None for an example from the common pool.
ExampleRows = dict[tuple[RowId | None, RowId], ExampleRow]


class Pool(NamedTuple):
    """The rows that one task's examples may come from, and the texts that would be leaks."""

    indices: list[int]
    item_texts: set[str]


class Fitted(NamedTuple):
    """The design that was drawn, and why the one before it couldn't be, if there was one."""

    examples: Examples
    shortage: str

    def notes(self) -> Iterator[str]:
        if self.shortage:
            chosen = self.examples
            shots = ", ".join(map(str, chosen.shots or []))
            yield (
                f"{self.shortage.splitlines()[0]} So `examples` defaults to sets: {chosen.sets}, "
                f"shots: {shots}, select: {chosen.select}."
            )


def designs(dataset: Dataset, usual: Examples) -> Iterator[Examples]:
    """Yield the designs, best first. A key that the study sets is the same in all of them."""
    given, tasks = dataset.study.examples, dataset.task.singles if dataset.task else []
    counts = {task.config.get("num_fewshot") or None for task in tasks}
    own_shots = counts.pop() if len(counts) == 1 else None
    select = given.select or ("first" if all(task.takes_first for task in tasks) else "random")
    shots = usual.shots
    if tasks[0].writes:
        shots = given.shots or ([own_shots] if own_shots else shots)
    else:
        yield usual
    for sets in dict.fromkeys([usual.sets, given.sets or 1]):
        is_last = sets == (given.sets or 1)
        if given.shots or not is_last:
            sizes = [shots]
        else:
            most = own_shots or (max(shots or []) if given.sets else _USUAL_SHOTS)
            sizes = [[size] for size in range(most, 0, -1)]
        for size in sizes:
            yield usual.model_copy(update={"sets": sets, "shots": size, "select": select})


@dataclass(frozen=True)
class Draw:
    items: dict[RowId, Item]
    reserved: dict[RowId, Item]
    sets: list[ExampleSet]
    examples: ExampleRows
    probes: list[Item]
    labelling: Labelling
    profile: ItemProfile
    # The study's own, or with the reserve that a search added.
    wanted: Items
    # Of an lm-eval task.
    fitted: Fitted | None = None
    # As `PerItemExamples.with_repeats`.
    with_repeats: Collection[RowId] = ()
    _rendered: dict[tuple[object, ...], ExampleRow] = field(default_factory=dict)

    @property
    def splits(self) -> list[Rows]:
        """The items' rows, then the pool's if they are others."""
        return list(dict.fromkeys([self.labelling.rows, self.labelling.pool]))

    def example(self, item: RowId, example: RowId, renderer: Renderer) -> ExampleRow:
        """Return the example in the renderer's template and words."""
        owner, style = item if (item, example) in self.examples else None, renderer.style
        key = style.template, style.marks, style.label_words, owner, example
        if key not in self._rendered:
            self._rendered[key] = renderer.render_example(self.examples[owner, example])
        return self._rendered[key]


def with_defaults(dataset: Dataset) -> StudyConfig:
    """The study with the defaults that depend on other keys written out."""
    study = dataset.study
    examples = study.examples
    if examples.per_item or isinstance(examples.sets, dict) or not study.has_examples:
        return study
    select = "balanced" if fixed_answers(dataset) else "random"
    if study.judge:
        select = "coverage" if study.judge.calls == "all-in-one" else "balanced"
    filled = {
        "sets": examples.sets or (1 if examples.are_retrieved else DEFAULT_SETS),
        "shots": examples.shots or [DEFAULT_SHOTS],
        "select": examples.select or select,
    }
    return study.model_copy(update={"examples": examples.model_copy(update=filled)})


def draw(
    study: StudyConfig,
    parts: Sequence[Labelling],
    block_tokens: BlockTokens,
    is_search: bool,
    retrieval: Retrieval,
) -> dict[PartKey, Draw]:
    """`study` has its defaults. All parts get the same items, and each draws its own examples."""
    sides = parts[0].sides
    rows = sides.rows
    parts[0].refuse_unlabelled()
    wanted, scored, reserved = sides.choose(study.items, is_search)
    if study.probes and not fixed_answers(rows.dataset):
        raise InputError("probes need the same choices for every item; remove probes")
    draws = {}
    for part in parts:
        sets: list[ExampleSet] = []
        examples: ExampleRows = {}
        fitted, with_repeats = None, set()
        if study.examples.per_item:
            own = PerItemExamples(rows, study.examples.per_item)
            sets, examples = _own_examples(own, rows, scored + reserved)
            with_repeats = own.with_repeats
        elif study.examples.are_retrieved:
            sets, examples = _retrieved(retrieval, part, study.examples, scored + reserved)
        elif study.has_examples:
            sets, examples, fitted = _examples(study, part, scored + reserved, block_tokens)
        unlabelled = _probes(study, part, sets, scored[0])
        profile = part.profile(scored + reserved)
        items, held_back = (
            {rows.ids[n]: part.item(n) for n in indices} for indices in (scored, reserved)
        )
        draws[part.judge, part.criterion] = Draw(
            items,
            held_back,
            sets,
            examples,
            unlabelled,
            part,
            profile,
            wanted,
            fitted,
            with_repeats,
        )
    return draws


def _own_examples(
    own: PerItemExamples, rows: Rows, items: list[int]
) -> tuple[list[ExampleSet], ExampleRows]:
    lists = {rows.ids[index]: own.of(index) for index in items}
    examples: ExampleRows = {
        (item, example.id): example for item, shown in lists.items() for example in shown
    }
    by_item = {item: [example.id for example in shown] for item, shown in lists.items()}
    return [ExampleSet("A", by_item=by_item)], examples


def _retrieved(
    retrieval: Retrieval, part: Labelling, wanted: Examples, items: list[int]
) -> tuple[list[ExampleSet], ExampleRows]:
    pool, counts = part.pool, sorted(filter(None, wanted.shots or []))
    if pool.dataset.group:
        raise InputError("examples.select: nearest needs one pool; name a single task of the group")
    by_item = retrieval.examples(part, wanted, items) if counts else {}
    ids = {item: [pool.ids[index] for index in rows] for item, rows in by_item.items()}
    sets = [ExampleSet("A", by_item={item: x[:k] for item, x in ids.items()}) for k in counts]
    used = {index for rows in by_item.values() for index in rows}
    return sets, {(None, pool.ids[index]): part.example(index) for index in sorted(used)}


def _examples(
    study: StudyConfig, part: Labelling, items: list[int], block_tokens: BlockTokens
) -> tuple[list[ExampleSet], ExampleRows, Fitted | None]:
    rows, pool, sides = part.rows, part.pool, part.sides
    group, fitted = rows.dataset.group, None
    if group or (rows.dataset.task and not sides.named):
        fitted, by_task = _fitted_sets(study.examples, part, _task_pools(sides, pool), block_tokens)
    else:
        by_task = {"": example_sets(study.examples, part, block_tokens)}
    used = sorted(
        {index for drawn in by_task.values() for _, members in drawn for index in members}
    )
    examples: ExampleRows = {(None, pool.ids[index]): part.example(index) for index in used}
    if group:
        tasks = {rows.ids[index]: group.member(rows.table.rows[index]).name for index in items}
        return _group_sets(pool, by_task, tasks), examples, fitted
    sets = [ExampleSet(name, [pool.ids[n] for n in members]) for name, members in by_task[""]]
    return sets, examples, fitted


def _probes(study: StudyConfig, part: Labelling, sets: list[ExampleSet], like: int) -> list[Item]:
    pool, sides = part.pool, part.sides
    if study.examples.per_item or pool.dataset.group:
        return []
    unlabelled = []
    if "content-free" in study.probes:
        unlabelled += probes.content_free(pool.dataset.template, part.item(like))
    if "pool" in study.probes:
        shown = {example for example_set in sets for example in example_set.members}
        texts = {pool.screen_text(index) for index, row in enumerate(pool.ids) if row in shown}
        barred = sides.item_texts | texts
        unlabelled += probes.from_pool(study, pool, sides.of_pool, barred, part.item(like))
    return unlabelled


def planned_shots(study: StudyConfig) -> list[int]:
    """Each set's size, as far as the study says without its data."""
    examples = study.examples
    if isinstance(examples.sets, dict):
        return [k for rows in examples.sets.values() for k in examples.shots or [len(rows)]]
    if examples.differ_by_item or not study.has_examples:
        return []
    return (examples.shots or [DEFAULT_SHOTS]) * (examples.sets or DEFAULT_SETS)


def example_sets(wanted: Examples, part: Labelling, block_tokens: BlockTokens) -> Drawn:
    """The sets that the study lists, or else those that its selector draws from the whole pool."""
    sides = part.sides
    if sides.named:
        return _named_sets(wanted, part.pool, sides)
    try:
        whole = Pool(sides.of_pool, sides.item_texts)
        return _selected_sets(wanted, part, whole, block_tokens)
    except InputError as error:
        if not part.criterion:
            raise
        raise InputError(f"Criterion {brief(part.criterion)}: {error}") from None


def _named_sets(wanted: Examples, pool: Rows, sides: Sides) -> Drawn:
    for name, members in sides.named.items():
        seen = set()
        for index in members:
            text = pool.screen_text(index)
            if text in sides.item_texts or text in seen:
                other = "another example of the set" if text in seen else "a row of data.items"
                raise InputError(
                    f"examples.sets.{name}: {brief(pool.ids[index])} ({pool.table.where(index)}) "
                    f"has the same text as {other}, which is a leak. Name another row."
                )
            seen.add(text)
    return [
        (name, members[:shots])
        for name, members in sides.named.items()
        for shots in sorted(wanted.shots or [len(members)])
        if shots
    ]


def _task_pools(sides: Sides, pool: Rows) -> dict[str, Pool]:
    """Each task of a group has a pool of its own. A single task has no name here."""
    rows, group = sides.rows, sides.rows.dataset.group
    if not group:
        return {"": Pool(sides.of_pool, sides.item_texts)}
    pools: dict[str, Pool] = defaultdict(lambda: Pool([], set()))
    for index in sides.of_items:
        pools[group.member(rows.table.rows[index]).name].item_texts.add(rows.screen_text(index))
    for index in sides.of_pool:
        if (task := group.member(pool.table.rows[index]).name) in pools:
            pools[task].indices.append(index)
    return pools


def _fitted_sets(
    wanted: Examples,
    part: Labelling,
    pools: dict[str, Pool],
    block_tokens: BlockTokens,
) -> tuple[Fitted, dict[str, Drawn]]:
    """The first of a task's designs that every one of `pools` can fill, and each pool's sets."""
    problem = ""
    for design in designs(part.pool.dataset, wanted):
        drawn = {}
        try:
            for task, pool in pools.items():
                drawn[task] = _selected_sets(design, part, pool, block_tokens)
            return Fitted(design, problem), drawn
        except selection.ShortageError as error:
            problem = f"{task}: {error}" if task else str(error)
    raise InputError(problem)


def _group_sets(
    pool: Rows, by_task: dict[str, Drawn], task_of: dict[RowId, str]
) -> list[ExampleSet]:
    """Build sets in which each item has the examples of its own task."""
    sets = []
    for alike in zip(*by_task.values(), strict=True):
        ids = {
            task: [pool.ids[index] for index in members]
            for task, (_, members) in zip(by_task, alike, strict=True)
        }
        sets.append(ExampleSet(alike[0][0], by_item={x: ids[task] for x, task in task_of.items()}))
    return sets


def _selected_sets(
    wanted: Examples, part: Labelling, pool: Pool, block_tokens: BlockTokens
) -> Drawn:
    count = wanted.sets if isinstance(wanted.sets, int) else DEFAULT_SETS
    select = registered(selection.SELECTORS, str(wanted.select), "examples.select")
    candidates = part.candidates(wanted, pool.indices)

    def fits(index: int) -> bool:
        return not wanted.block_tokens or block_tokens(part.example(index)) == wanted.block_tokens

    by_size = [
        select(candidates, selection.Screen(part.pool, pool.item_texts, fits), count, shots)
        for shots in sorted(filter(None, wanted.shots or []))
    ]
    return [(selection.set_name(n), sets[n]) for n in range(count) for sets in by_size]

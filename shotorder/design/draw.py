"""Apply a study's rules to its rows: which items, and which examples in which sets."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from string import ascii_uppercase

from shotorder.data.golds import read_rows
from shotorder.data.labels import folded, label_text
from shotorder.data.resources import Resources
from shotorder.data.rows import ExampleRow, Item, Rows
from shotorder.data.tasks import Task
from shotorder.design import probes, selection, task_designs
from shotorder.design.conditions import refuse_oversize
from shotorder.design.factor import Answers, ExampleSet
from shotorder.design.items import choose_items, in_hash_order, split_one_source, with_reserve
from shotorder.design.own_examples import OwnExamples
from shotorder.design.references import References
from shotorder.errors import InputError, brief
from shotorder.prompts.asking import show
from shotorder.prompts.prompt import PromptStyle
from shotorder.study.schema import Items, PerItem, StudyConfig
from shotorder.study.values import RowId

DEFAULT_SETS, DEFAULT_SHOTS = 2, 4
# Each set's name and its rows' indices in the pool, once for each shot count.
Drawn = list[tuple[str, list[int]]]


@dataclass(frozen=True)
class Draw:
    items: dict[RowId, Item]
    reserved: dict[RowId, Item]
    sets: list[ExampleSet]
    # Keyed by (item, example). The item is None for an example from the common pool.
    examples: dict[tuple[RowId | None, RowId], ExampleRow]
    probes: list[Item]
    # The items' rows, then the pool's if they are others.
    splits: list[Rows]
    answers: Answers
    # The study's own, or with the reserve that a search added.
    wanted: Items
    # Of an lm-eval task.
    fitted: task_designs.Fitted | None = None
    _rendered: dict[tuple[object, ...], ExampleRow] = field(default_factory=dict)

    def example(
        self, item: RowId, example: RowId, style: PromptStyle, task: Task | None
    ) -> ExampleRow:
        """In the style's template and words."""
        owner = item if (item, example) in self.examples else None
        key = style.template, style.marks, style.label_words, owner, example
        if key not in self._rendered:
            self._rendered[key] = show(style, task, self.examples[owner, example])
        return self._rendered[key]


def fixed_answers(resources: Resources) -> list[str] | None:
    return (resources.task or resources.study.prompt).answers


def with_defaults(resources: Resources) -> StudyConfig:
    """The study with the defaults that depend on other keys written out."""
    study = resources.study
    examples = study.examples
    if examples.per_item or isinstance(examples.sets, dict):
        return study
    select = "balanced" if fixed_answers(resources) else "random"
    if study.judge:
        select = "coverage" if study.judge.calls == "all-in-one" else "balanced"
    filled = {
        "sets": examples.sets or DEFAULT_SETS,
        "shots": examples.shots or [DEFAULT_SHOTS],
        "select": examples.select or select,
    }
    return study.model_copy(update={"examples": examples.model_copy(update=filled)})


def draw(
    resources: Resources, block_tokens: Callable[[ExampleRow], int], is_search: bool = False
) -> Draw:
    study = with_defaults(resources)
    rows, pool = read_rows(resources)
    named = named_rows(study, pool) if pool else {}
    item_side, pool_side = list(range(len(rows))), list(range(len(pool or ())))
    if pool is rows:
        kept = {index for members in named.values() for index in members}
        item_side, pool_side = split_one_source(rows, study.data.split, kept)
    for index in item_side:
        rows.gold(index)
    wanted = with_reserve(study.items, len(item_side)) if is_search else study.items
    scored, reserved = choose_items(rows, item_side, wanted)
    if study.probes and not fixed_answers(resources):
        raise InputError("probes need the same choices for every item; remove probes")
    examples: dict[tuple[RowId | None, RowId], ExampleRow] = {}
    unlabelled: list[Item] = []
    fitted = None
    if pool is None:
        own = OwnExamples(rows, study.examples.per_item or PerItem())
        lists = {rows.ids[index]: own.of(index) for index in scored + reserved}
        examples = {(item, each.id): each for item, found in lists.items() for each in found}
        by_item = {item: [each.id for each in found] for item, found in lists.items()}
        sets = [ExampleSet("A", by_item=by_item)]
    elif group := resources.group:
        tasks = [group.member(row).name for row in rows.table.rows]
        pools: dict[str, task_designs.Pool] = defaultdict(lambda: task_designs.Pool([], set()))
        for index in item_side:
            pools[tasks[index]].item_texts.add(rows.screen_text(index))
        for index in pool_side:
            if (task := group.member(pool.table.rows[index]).name) in pools:
                pools[task].indices.append(index)
        fitted, by_task = _fitted_sets(study, pool, pools, block_tokens)
        used = sorted({x for own in by_task.values() for _, members in own for x in members})
        examples = {(None, pool.ids[index]): pool.example(index) for index in used}
        sets = _group_sets(pool, by_task, {rows.ids[x]: tasks[x] for x in scored + reserved})
    else:
        item_texts = {rows.screen_text(index) for index in item_side}
        if named:
            drawn = named_sets(study, pool, named, item_texts)
        elif resources.task:
            whole = {"": task_designs.Pool(pool_side, item_texts)}
            fitted, by_task = _fitted_sets(study, pool, whole, block_tokens)
            drawn = by_task[""]
        else:
            drawn = _drawn_sets(study, pool, pool_side, item_texts, block_tokens)
        used = sorted({index for _, members in drawn for index in members})
        examples = {(None, pool.ids[index]): pool.example(index) for index in used}
        sets = [ExampleSet(name, [pool.ids[index] for index in members]) for name, members in drawn]
        if "content-free" in study.probes:
            unlabelled += probes.content_free(resources.template, rows.item(scored[0]))
        if "pool" in study.probes:
            barred = item_texts | set(map(pool.screen_text, used))
            unlabelled += probes.from_pool(study, pool, pool_side, barred, rows.item(scored[0]))
    are_own = any(each.by_item for each in sets)
    counts = tuple(sorted({len(rows.choices(index)) for index in scored + reserved}))
    names = fixed_answers(resources) or (study.prompt.marks or ascii_uppercase)[: counts[-1]]
    answers, shots = Answers(counts, tuple(names)), [each.shots for each in sets]
    refuse_oversize(study, answers, shots, len(scored) + len(unlabelled), are_own, is_search)
    items, held_back = (
        {rows.ids[index]: rows.item(index) for index in part} for part in (scored, reserved)
    )
    splits = [rows] if pool is None or pool is rows else [rows, pool]
    return Draw(items, held_back, sets, examples, unlabelled, splits, answers, wanted, fitted)


def planned_shots(study: StudyConfig) -> list[int]:
    """Each set's size, as far as the study says without its data."""
    examples = study.examples
    if isinstance(examples.sets, dict):
        return [k for rows in examples.sets.values() for k in examples.shots or [len(rows)]]
    if examples.per_item:
        return []
    return (examples.shots or [DEFAULT_SHOTS]) * (examples.sets or DEFAULT_SETS)


def named_rows(study: StudyConfig, pool: Rows) -> dict[str, list[int]]:
    if not isinstance(study.examples.sets, dict):
        return {}
    references = References(pool.ids, pool.question_text)
    return {
        name: [references.one(reference, f"examples.sets.{name}") for reference in members]
        for name, members in study.examples.sets.items()
    }


def named_sets(
    study: StudyConfig, pool: Rows, named: dict[str, list[int]], item_texts: set[str]
) -> list[tuple[str, list[int]]]:
    for name, members in named.items():
        seen = set()
        for index in members:
            text = pool.screen_text(index)
            if text in item_texts or text in seen:
                other = "another example of the set" if text in seen else "a row of data.items"
                raise InputError(
                    f"examples.sets.{name}: {brief(pool.ids[index])} ({pool.table.where(index)}) "
                    f"has the same text as {other}, which is a leak. Name another row."
                )
            seen.add(text)
    return [
        (name, members[:shots])
        for name, members in named.items()
        for shots in sorted(study.examples.shots or [len(members)])
        if shots
    ]


def _fitted_sets(
    study: StudyConfig,
    pool: Rows,
    pools: dict[str, task_designs.Pool],
    block_tokens: Callable[[ExampleRow], int],
) -> tuple[task_designs.Fitted, dict[str, Drawn]]:
    """The first of a task's designs that every one of `pools` can fill, and each pool's sets."""
    problem = ""
    for design in task_designs.designs(pool.resources, study.examples):
        trial, drawn = study.model_copy(update={"examples": design}), {}
        try:
            for task, own in pools.items():
                drawn[task] = _drawn_sets(trial, pool, own.indices, own.item_texts, block_tokens)
            return task_designs.Fitted(design, problem), drawn
        except selection.ShortageError as error:
            problem = f"{task}: {error}" if task else str(error)
    raise InputError(problem)


def _group_sets(
    pool: Rows, by_task: dict[str, Drawn], task_of: dict[RowId, str]
) -> list[ExampleSet]:
    """In each set, an item has the examples of its own task."""
    sets = []
    for alike in zip(*by_task.values(), strict=True):
        ids = {
            task: [pool.ids[index] for index in members]
            for task, (_, members) in zip(by_task, alike, strict=True)
        }
        sets.append(ExampleSet(alike[0][0], by_item={x: ids[task] for x, task in task_of.items()}))
    return sets


def _drawn_sets(
    study: StudyConfig,
    pool: Rows,
    indices: list[int],
    item_texts: set[str],
    block_tokens: Callable[[ExampleRow], int],
) -> list[tuple[str, list[int]]]:
    wanted = study.examples
    count = wanted.sets if isinstance(wanted.sets, int) else DEFAULT_SETS
    if wanted.select != "coverage":
        for index in indices:
            pool.gold(index)
    walk = indices if wanted.select == "first" else in_hash_order(pool, indices, wanted.seed)

    def fits(index: int) -> bool:
        return not wanted.block_tokens or block_tokens(pool.example(index)) == wanted.block_tokens

    def labels_of(index: int) -> list[Hashable]:
        texts = [label_text(pool.table.rows[index].get(x)) for x in wanted.criteria or []]
        if not texts or pool.golds[index] is None:
            return [pool.golds[index]]
        return [text and folded(text) for text in texts]

    by_size = []
    for shots in sorted(filter(None, wanted.shots or [])):
        screen = selection.Screen(pool, item_texts, fits)
        if wanted.select in ("random", "first"):
            by_size.append(selection.random(walk, screen, count, shots))
        elif wanted.select == "coverage":
            by_size.append(selection.coverage(labels_of, walk, screen, count, shots))
        else:
            classes = fixed_answers(pool.resources) or [
                f"position {n}" for n in range(min((len(pool.choices(i)) for i in walk), default=2))
            ]
            by_size.append(selection.balanced(pool.gold, walk, screen, classes, count, shots))
    return [(selection.set_name(n), sets[n]) for n in range(count) for sets in by_size]

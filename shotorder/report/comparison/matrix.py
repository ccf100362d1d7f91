"""The table of tasks by models, as text that a page, Markdown and LaTeX all show."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import combinations, takewhile
from pathlib import PurePosixPath
from typing import TypeVar

from shotorder.hashing import sha256_text
from shotorder.report.wording import count, counted, factor_name, size_in_points
from shotorder.stats.comparison import (
    Cell,
    Comparison,
    Place,
    Settings,
    model_key,
    study_key,
    task_key,
)
from shotorder.store.formats import Plan
from shotorder.study.schema import StudyConfig

ABSENT = "\N{EN DASH}"
UNLIKE, COLLAPSED = "\N{DAGGER}", "\N{DOUBLE DAGGER}"
_MOST_LISTED = 3
FLIP_RATE = "A flip rate is the share of answers that change when only the named factor changes."
Key = TypeVar("Key", bound=Hashable)
_LONGEST = 60
# A file of such a name says less than its folder does.
_SPLIT = re.compile(r"(train|dev|val|validation|test)(?![a-z])")
_UNNAMED = StudyConfig.model_fields["name"].default


@dataclass(frozen=True)
class Block:
    """One task's lines. Each has a measure's name, then its value for each model."""

    task: str
    lines: list[list[str]]


@dataclass(frozen=True)
class Matrix:
    headings: list[str]
    blocks: list[Block]
    # What the figures are taken over, and what the marks mean.
    caption: str


def by_task(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    cells_by_task: dict[str, list[Cell]] = {}
    for cell in cells:
        cells_by_task.setdefault(cell.task, []).append(cell)
    return cells_by_task


def models_of(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.model for cell in cells))


def factors_of(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(factor for cell in cells for factor in cell.flip_rates))


def methods_of(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(method for cell in cells for method in cell.methods))


def matrix(comparison: Comparison) -> Matrix:
    cells, models = comparison.runs, models_of(comparison.runs)
    unlike, blocks = unlike_rows(comparison), []
    for task, row in by_task(cells).items():
        by_model, lines = {cell.model: cell for cell in row}, []
        for measure, shown in _measures(row, cells):
            lines.append(
                [
                    measure,
                    *(shown(by_model[model]) if model in by_model else ABSENT for model in models),
                ]
            )
        blocks.append(Block(task + UNLIKE if task in unlike else task, lines))
    caption = ["The table gives accuracy and flip rates, in percent.", taken_over(cells)]
    if any(method.startswith("order") for method in methods_of(cells)):
        caption.append(
            "An entropy row picks one order for each example set, and averages over the sets."
        )
    if factors_of(cells):
        caption.append(FLIP_RATE)
    caption += unlike_note(comparison)
    if any(map(is_collapsed, cells)):
        caption.append(
            f"{COLLAPSED} At least half of the conditions predict nearly one class. Low variation "
            "then doesn't show that the model is robust."
        )
    caption += failures(cells)
    if any(ABSENT in line for block in blocks for line in block.lines):
        caption.append("A dash means that there is no run, or that the factor wasn't varied.")
    return Matrix(["Task", "Measure", *models], blocks, " ".join(caption))


def failures(cells: Sequence[Cell]) -> Iterator[str]:
    for cell in cells:
        if cell.failed_conditions:
            yield (
                f"In {cell.name}, {counted(cell.failed_conditions, 'condition')} failed. Its "
                "figures cover the rest, and so do both sides of a pair."
            )


def _measures(row: list[Cell], cells: list[Cell]) -> Iterator[tuple[str, Callable[[Cell], str]]]:
    yield "mean (SD)", lambda x: COLLAPSED * is_collapsed(x) + _with_sd(x.mean, x.sd)
    yield "worst", lambda cell: size_in_points(cell.worst)
    yield "best", lambda cell: size_in_points(cell.best)
    if any(cell.constant_accuracy is not None for cell in row):
        yield "constant answer", lambda cell: _with_sd(cell.constant_accuracy)
    if any(cell.zero_shot_accuracy is not None for cell in row):
        yield "zero-shot", lambda cell: _with_sd(cell.zero_shot_accuracy)
    for method in methods_of(row):
        yield method, _of_method(method)
    for factor in factors_of(row):
        yield f"flip rate, {factor_name(factor)}", _flip_rate(factor)
    # What all runs share is said once, in the caption.
    if not _same_items(cells):
        yield "items", lambda cell: count(cell.items)
    if not _same_design(cells):
        yield "conditions", lambda cell: count(cell.conditions)
    if len({cell.few_shot for cell in cells}) > 1:
        yield "examples", lambda cell: "yes" if cell.few_shot else "none"


def _with_sd(mean: float | None, sd: float | None = None) -> str:
    if mean is None:
        return ABSENT
    return size_in_points(mean) + ("" if sd is None else f" ({size_in_points(sd)})")


def _of_method(name: str) -> Callable[[Cell], str]:
    return lambda cell: _with_sd(*astuple(cell.methods[name])) if name in cell.methods else ABSENT


def _flip_rate(factor: str) -> Callable[[Cell], str]:
    return lambda cell: (
        size_in_points(cell.flip_rates[factor]) if factor in cell.flip_rates else ABSENT
    )


def is_collapsed(cell: Cell) -> bool:
    return 2 * cell.collapsed_conditions >= cell.conditions


def _same_items(cells: Sequence[Cell]) -> bool:
    return len({cell.items for cell in cells}) == 1


def _same_design(cells: Sequence[Cell]) -> bool:
    return len({design(cell) for cell in cells}) == 1


def design(cell: Cell) -> str:
    """Such as "6 few-shot conditions (2 example sets, 3 example orders)"."""
    kind = "few-shot condition" if cell.few_shot else "condition"
    levels = ", ".join(counted(n, factor_name(x).rstrip("s")) for x, n in cell.levels.items())
    return counted(cell.conditions, kind) + (f" ({levels})" if levels else "")


def taken_over(cells: Sequence[Cell]) -> str:
    sizes = sorted(cell.items for cell in cells)
    items = counted(sizes[-1], "item")
    items = items if _same_items(cells) else f"{sizes[0]:,} to {items}"
    if _same_design(cells):
        return f"Mean, SD, worst and best are over each run's {design(cells[0])}, on {items}."
    return (
        "Mean, SD, worst and best are over each run's few-shot conditions, or all of them if it "
        f"has no examples, on {items}. The designs differ, and a range grows with the number of "
        "conditions and of factors, so worst and best can be compared only between runs of one "
        "design."
    )


def unlike_rows(comparison: Comparison) -> dict[str, list[str]]:
    """For each row whose runs differ in more than the model: what else differs."""
    pairs, unlike = {(pair.a, pair.b): pair for pair in comparison.pairs}, {}
    for task, row in by_task(comparison.runs).items():
        kinds: list[str] = []
        for a, b in combinations(row, 2):
            pair = pairs.get((a.name, b.name))
            kinds += pair.differences if pair else []
            kinds += [] if pair and pair.items == a.items == b.items else ["items"]
            kinds += [] if design(a) == design(b) else ["design"]
        if others := [x for x in dict.fromkeys(kinds) if x not in ("model", "engine")]:
            unlike[task] = others
    return unlike


def unlike_note(comparison: Comparison) -> Iterator[str]:
    if unlike := unlike_rows(comparison):
        listed = "; ".join(f"{task}: {', '.join(kinds)}" for task, kinds in unlike.items())
        if len(unlike) > _MOST_LISTED:
            listed = ", ".join(dict.fromkeys(kind for kinds in unlike.values() for kind in kinds))
        yield f"{UNLIKE} The runs differ in more than the model ({listed})."


def places(
    plans: Sequence[Plan], settings: Sequence[Settings], folders: Sequence[str]
) -> list[Place]:
    """One for each run. `folders` has the names of the runs' folders."""
    models, tasks = _members(map(model_key, plans)), _members(map(task_key, plans))
    model_names = _distinct(
        {key: _model_names(plans[members[0]]) for key, members in models.items()}
    )
    task_names = _distinct(
        {key: _task_names([plans[n] for n in members]) for key, members in tasks.items()}
    )
    columns = [model_names[model_key(plan)] for plan in plans]
    row_names = {}
    for key, own in tasks.items():
        task, rows = task_names[key], _rows(own, columns, settings)
        for row in rows:
            studies = _shared([plans[n].study.name for n in row])
            details = [studies, _shared([folders[n] for n in row]), folders[row[0]]]
            variants = [_variant(task, detail) for detail in details]
            row_names[row] = variants if len(rows) > 1 else [task]
    row_of = {n: name for row, name in _distinct(row_names).items() for n in row}
    if len(models) == len(plans):
        names = columns
    elif len(row_names) == len(tasks):
        names = [f"{column} on {row_of[n]}" for n, column in enumerate(columns)]
    else:
        names = [f"run {n} ({_plain(folder)})" for n, folder in enumerate(folders, 1)]
    return [Place(name, row_of[n], columns[n]) for n, name in enumerate(_numbered(names))]


def _members(keys: Iterable[Key]) -> dict[Key, list[int]]:
    members = defaultdict(list)
    for position, key in enumerate(keys):
        members[key].append(position)
    return members


def _rows(
    runs: list[int], columns: Sequence[str], settings: Sequence[Settings]
) -> list[tuple[int, ...]]:
    """One task's runs in one row. If a model has two, a row for each study and each rerun of it."""
    if len({columns[n] for n in runs}) == len(runs):
        return [tuple(runs)]
    seen: Counter[tuple[str, str]] = Counter()
    rows = defaultdict(list)
    for n in runs:
        study = study_key(settings[n])
        seen[study, columns[n]] += 1
        rows[study, seen[study, columns[n]]].append(n)
    return [tuple(row) for row in rows.values()]


def _model_names(plan: Plan) -> list[str]:
    model, path = plan.study.model, PurePosixPath(plan.study.model.id)
    name = _plain(path.name or model.id)
    if model.adapter:
        name += f" + {_plain(PurePosixPath(model.adapter).name)}"
    version = (
        sha256_text(model_key(plan)) if model.adapter or not model.revision else model.revision
    )
    return [
        name,
        f"{name} ({model.dtype if model.sha256 else 'hosted'})",
        _plain("/".join(path.parts[-2:])),
        f"{name} ({f'{model.dtype}, {version[:7]}' if model.sha256 else 'hosted'})",
    ]


def _task_names(plans: Sequence[Plan]) -> list[str]:
    """Name a task after its studies, or else after the source of its items."""
    study, data = plans[0].study, plans[0].study.data
    path = PurePosixPath(study.task or data.config or data.hub or data.items or "")
    source = _plain(path.name if data.hub and not study.task else path.stem)
    if _SPLIT.match(source) and path.parent.name.strip("."):
        source = _plain(path.parent.name)
    study_name = _shared([plan.study.name for plan in plans])
    return [
        _plain(study_name) if study_name and study_name != _UNNAMED else source,
        source,
        _plain("/".join(path.parts[-2:])),
        _variant(source, data.items or ""),
        _variant(source, data.label or ""),
    ]


def _variant(name: str, detail: str) -> str:
    detail = _plain(detail)
    if detail in ("", name, _UNNAMED):
        return ""
    return detail if detail.startswith(name) else f"{name} ({detail})"


def _shared(names: Sequence[str]) -> str:
    """The words that all start with: "sst2" for "sst2-small" and "sst2-large"."""
    words = zip(*(re.findall(r"[\W_]*[^\W_]+|[\W_]+", name) for name in names), strict=False)
    return "".join(same[0] for same in takewhile(lambda values: len(set(values)) == 1, words))


def _plain(text: str) -> str:
    """One printable line."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return line if len(line) <= _LONGEST else line[: _LONGEST - 3] + "..."


def _distinct(candidates: dict[Key, list[str]]) -> dict[Key, str]:
    """Each thing's first name. Things that share it take their first names that tell them apart."""
    lists = list(candidates.values())
    names = [next(filter(None, options), "unnamed") for options in lists]
    for clash in _members(names).values():
        for offered in zip(*(lists[n] for n in clash), strict=False):
            if all(offered) and len(set(offered)) == len(offered):
                for n, name in zip(clash, offered, strict=True):
                    names[n] = name
                break
    return dict(zip(candidates, _numbered(names), strict=True))


def _numbered(names: Sequence[str]) -> list[str]:
    numbered: list[str] = []
    for name in names:
        options = [name, *(f"{name} ({n})" for n in range(2, len(names) + 1))]
        numbered.append(next(option for option in options if option not in numbered))
    return numbered

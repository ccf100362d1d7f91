"""The table of tasks by models, as text that a page, Markdown and LaTeX all show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from shotorder.analysis.comparison import Cell, Comparison
from shotorder.report.names import factor_name
from shotorder.report.numbers import count, counted, size_in_points

ABSENT = "\N{EN DASH}"
UNLIKE, COLLAPSED = "\N{DAGGER}", "\N{DOUBLE DAGGER}"
_MOST_LISTED = 3
FLIP_RATE = (
    "A factor's flip rate is the share of predictions that change between two conditions that "
    "differ in it alone, zero-shot ones too."
)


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
    found: dict[str, list[Cell]] = {}
    for cell in cells:
        found.setdefault(cell.task, []).append(cell)
    return found


def models_of(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.model for cell in cells))


def factors_of(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(factor for cell in cells for factor in cell.flip_rates))


def matrix(comparison: Comparison) -> Matrix:
    cells, models = comparison.runs, models_of(comparison.runs)
    unlike, blocks = unlike_rows(comparison), []
    for task, row in by_task(cells).items():
        own, lines = {cell.model: cell for cell in row}, []
        for measure, shown in _measures(row, cells):
            lines.append([measure, *(shown(own[x]) if x in own else ABSENT for x in models)])
        blocks.append(Block(task + UNLIKE if task in unlike else task, lines))
    caption = ["Accuracy and flip rate, in percent.", taken_over(cells)]
    if factors_of(cells):
        caption.append(FLIP_RATE)
    caption += unlike_note(comparison)
    if any(map(is_collapsed, cells)):
        caption.append(
            f"{COLLAPSED} At least half of the conditions predict nearly one class, so a narrow "
            "range or a low flip rate is not stability."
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
    yield "mean", lambda x: (COLLAPSED if is_collapsed(x) else "") + size_in_points(x.mean)
    yield "worst", lambda x: size_in_points(x.worst)
    yield "best", lambda x: size_in_points(x.best)
    for factor in factors_of(row):
        yield f"flip rate, {factor_name(factor)}", _flip_rate(factor)
    # What all runs share is said once, in the caption.
    if not _same_items(cells):
        yield "items", lambda x: count(x.items)
    if not _same_design(cells):
        yield "conditions", lambda x: count(x.conditions)
    if len({cell.few_shot for cell in cells}) > 1:
        yield "examples", lambda x: "yes" if x.few_shot else "none"


def _flip_rate(factor: str) -> Callable[[Cell], str]:
    return lambda x: size_in_points(x.flip_rates[factor]) if factor in x.flip_rates else ABSENT


def is_collapsed(cell: Cell) -> bool:
    return 2 * cell.collapsed_conditions >= cell.conditions


def _same_items(cells: Sequence[Cell]) -> bool:
    return len({cell.items for cell in cells}) == 1


def _same_design(cells: Sequence[Cell]) -> bool:
    return len({design(cell) for cell in cells}) == 1


def design(cell: Cell) -> str:
    """Such as "6 few-shot conditions (levels: 2 of set, 3 of order)"."""
    kind = "few-shot condition" if cell.few_shot else "zero-shot condition"
    levels = ", ".join(f"{n:,} of {factor_name(x)}" for x, n in cell.levels.items())
    return counted(cell.conditions, kind) + (f" (levels: {levels})" if levels else "")


def taken_over(cells: Sequence[Cell]) -> str:
    sizes = sorted(cell.items for cell in cells)
    items = counted(sizes[-1], "item")
    items = items if _same_items(cells) else f"{sizes[0]:,} to {items}"
    if _same_design(cells):
        return f"Mean, worst and best are over each run's {design(cells[0])}, on {items}."
    return (
        "Mean, worst and best are over each run's few-shot conditions, or all of them if it has "
        f"no examples, on {items}. The designs differ, and a range grows with the number of "
        "conditions and of factors, so worst and best can be compared only between runs of one "
        "design."
    )


def unlike_rows(comparison: Comparison) -> dict[str, list[str]]:
    """For each row whose runs differ in more than the model: what else differs."""
    pairs, found = {(each.a, each.b): each for each in comparison.pairs}, {}
    for task, row in by_task(comparison.runs).items():
        kinds: list[str] = []
        for a, b in combinations(row, 2):
            pair = pairs.get((a.name, b.name))
            kinds += pair.differences if pair else []
            kinds += [] if pair and pair.items == a.items == b.items else ["items"]
            kinds += [] if design(a) == design(b) else ["design"]
        if others := [x for x in dict.fromkeys(kinds) if x not in ("model", "engine")]:
            found[task] = others
    return found


def unlike_note(comparison: Comparison) -> Iterator[str]:
    if unlike := unlike_rows(comparison):
        listed = "; ".join(f"{task}: {', '.join(kinds)}" for task, kinds in unlike.items())
        if len(unlike) > _MOST_LISTED:
            listed = ", ".join(dict.fromkeys(kind for kinds in unlike.values() for kind in kinds))
        yield f"{UNLIKE} The runs differ in more than the model ({listed})."

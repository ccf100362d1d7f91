"""The items whose answers changed with the order, and for a private eye their text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shotorder.atomic import write_atomically
from shotorder.data.dataset import Dataset
from shotorder.data.lists import entries_of
from shotorder.data.logged import MESSAGES
from shotorder.data.messages import last_user_text
from shotorder.data.rows import Rows
from shotorder.prompt.thinking import without_thinking
from shotorder.report.table import Columns, ReportTable
from shotorder.report.wording import percent
from shotorder.score.entries import readable_calls
from shotorder.stats.effects import class_names
from shotorder.stats.factors import flip_shares, matched_rows, varied_lists
from shotorder.store.documents import SavedReply
from shotorder.store.folder import CONFIRMED, FLIPS, REPLIES, RunFolder
from shotorder.store.formats import Plan
from shotorder.store.parsing import parse
from shotorder.store.results import Results, read_parts
from shotorder.store.table import MISSING, Array
from shotorder.study.values import RowId

AGAIN = " (asked again)"
_MOST_NAMED = 4


def compared_rows(plan: Plan) -> list[list[int]]:
    """Group the conditions that differ only in a list's order, or else take all together."""
    groups = [rows for name in varied_lists(plan) for rows in matched_rows(plan, name)]
    return groups if groups and not plan.confirmation else [list(range(len(plan.conditions)))]


def _flip_rates(results: Results) -> tuple[Array, Array]:
    """Return each item's share of differing pairs of orders, and how far its repeat differs."""
    table, groups = results.table, compared_rows(results.plan)
    rates = flip_shares((results.predictions[rows][:, None] for rows in groups), table.distances)
    noise = np.full(len(rates), np.nan)
    if table.identical is not None:
        noise = flip_shares([table.identical.T[:, None]], table.distances)
    return np.nan_to_num(rates), noise


def _flipping(rates: Array, noise: Array) -> list[int]:
    """List the items that flip, with those first that noise explains least."""
    ranked = np.argsort(np.nan_to_num(noise) - rates, kind="stable")
    return list(ranked[rates[ranked] > 0].tolist())


def flipping_items(results: Results) -> ReportTable:
    rates, noise = _flip_rates(results)
    items, rows = _flipping(rates, noise), sorted({*np.concatenate(compared_rows(results.plan))})
    columns: Columns = {
        "item": (str, [results.items[n] for n in items]),
        "flip rate": (percent, [float(rates[n]) for n in items]),
    }
    if results.labelled.any():
        known, right = results.labelled, results.credit[rows].mean(0)
        if names := class_names(results):
            columns["label"] = str, [names[results.gold[n]] if known[n] else None for n in items]
        columns["right"] = percent, [float(right[n]) if known[n] else None for n in items]
    return ReportTable("Items that flip", columns, "Shares are of the orders that were compared.")


@dataclass(frozen=True)
class Flip:
    item: RowId
    # A judge's panellist and criterion.
    part: str
    location: str
    text: str
    label: str
    rate: float
    # Whether two identical prompts disagreed too. None if there were no such.
    is_noisy: bool | None
    # By condition. A failure is named in brackets.
    answers: dict[str, str]
    # For each distinct answer, the conditions that gave it.
    alike: list[list[str]]

    @property
    def by_answer(self) -> list[tuple[str, str]]:
        return [(_named(names), self.answers[names[0]]) for names in self.alike]


def _named(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def flips_of(folder: RunFolder, dataset: Dataset) -> list[Flip]:
    """A search's are those of its test, where every prompt answered every item."""
    folder = RunFolder(folder.path / CONFIRMED) if folder.plan().search else folder
    rows, replies = Rows(dataset.items, dataset), _last_replies(folder)
    indices = {item: index for index, item in enumerate(rows.ids)}
    parts = read_parts(folder)
    return [
        flip
        for results in parts
        for flip in _of_part(results, rows, indices, replies, len(parts) > 1)
    ]


def _last_replies(folder: RunFolder) -> dict[tuple[str, RowId, int], str]:
    private = RunFolder(folder.path / (folder.manifest().private_folder or ""))
    replies = {}
    for location, line in private.lines(REPLIES) if (private.path / REPLIES).is_file() else ():
        reply = parse(SavedReply, line, location)
        text = readable_calls((without_thinking(reply.text) or "").strip())
        replies[reply.call, reply.item, reply.repeat] = (
            f"[{reply.failure}]" if reply.failure else text
        )
    return replies


def _of_part(
    results: Results,
    rows: Rows,
    indices: dict[RowId, int],
    replies: dict[tuple[str, RowId, int], str],
    is_one_of_several: bool,
) -> Iterator[Flip]:
    plan, identical, (rates, noise) = results.plan, results.table.identical, _flip_rates(results)
    compared = sorted({*np.concatenate(compared_rows(plan)).tolist()})
    part = f"{results.part.judge}/{results.part.criterion}" if is_one_of_several else ""
    for column in _flipping(rates, noise):
        item, answers, alike = results.items[column], {}, defaultdict(list)
        index = indices[item]
        names = _answer_names(results, rows, index)
        asked = [(plan.conditions[row], 0, results.predictions[row, column]) for row in compared]
        if identical is not None:
            asked.append(
                (plan.conditions[results.rows[str(results.baseline)]], 1, identical[column, 1])
            )
        for condition, repeat, answer in asked:
            name = condition.candidate + AGAIN * repeat
            reply = replies.get((condition.call or condition.name, item, repeat))
            if answer == MISSING:
                answers[name] = reply if reply and reply.startswith("[") else "[no answer]"
                continue
            alike[answer].append(name)
            answers[name] = (
                names[answer] if answer < len(names) else reply or f"answer {answer + 1}"
            )
            if plan.study.asks_for_ranking and not repeat:
                first = np.asarray(results.table.entries)[results.rows[condition.name], column][0]
                answers[name] = f"the entry with index {first} first: {answers[name]}"
        label = _label(results, rows, index, column, names)
        is_noisy = None if np.isnan(noise[column]) else bool(noise[column])
        location, text = rows.table.where(index), _input(rows, index)
        yield Flip(
            item,
            part,
            location,
            text,
            label,
            float(rates[column]),
            is_noisy,
            answers,
            [*alike.values()],
        )


def _answer_names(results: Results, rows: Rows, index: int) -> Sequence[str]:
    if results.part.grades:
        return results.part.names
    return rows.choices(index) if results.plan.has_positions else ()


def _label(results: Results, rows: Rows, index: int, column: int, names: Sequence[str]) -> str:
    if not results.labelled[column]:
        return ""
    return names[results.gold[column]] if names else " | ".join(rows.choices(index))


def _input(rows: Rows, index: int) -> str:
    dataset, row = rows.dataset, rows.table.rows[index]
    if dataset.study.prompt.logged:
        return last_user_text(entries_of(row, MESSAGES))
    shown = (
        {*dataset.template_fields, dataset.study.prompt.tools_column}
        if not dataset.task
        else {*row}
    )
    others = [str(row.get(name)) for name in dataset.message_fields if name not in shown]
    return "\n".join([*others, rows.question(index)])


def flips_table(flips: Sequence[Flip], *, by_order: bool) -> ReportTable:
    """`by_order` gives each condition a column. Otherwise one cell lists the distinct answers."""
    fields: dict[str, list[Any]] = {
        "item": [flip.item for flip in flips],
        "criterion": [flip.part for flip in flips],
        "source": [flip.location for flip in flips],
        "input": [flip.text for flip in flips],
        "label": [flip.label for flip in flips],
    }
    columns: Columns = {
        name: (str, x) for name, x in fields.items() if any(x) or name in ("item", "input")
    }
    columns["flip rate"] = percent, [round(flip.rate, 4) for flip in flips]
    noisy = [{None: "", True: "yes", False: "no"}[flip.is_noisy] for flip in flips]
    columns |= {"identical prompts disagreed": (str, noisy)} if any(noisy) else {}
    if by_order:
        for name in dict.fromkeys(name for flip in flips for name in flip.answers):
            columns[f"{name}{' (answer)' * (name in columns)}"] = (
                str,
                [flip.answers.get(name) for flip in flips],
            )
    else:
        lines = ["\n".join(f"{names}: {text}" for names, text in x.by_answer) for x in flips]
        columns["answers"] = str, lines
    return ReportTable("Inputs whose answer changed", columns)


def flips_path(folder: RunFolder) -> Path | None:
    private = folder.manifest().private_folder
    return (folder.path / private / FLIPS).resolve() if private else None


def write_flips(folder: RunFolder, dataset: Dataset) -> None:
    """The mark at its start tells a spreadsheet that the file is UTF-8."""
    if path := flips_path(folder):
        text = flips_table(flips_of(folder, dataset), by_order=True).as_csv()
        write_atomically(path, "\ufeff" + text.encode(errors="replace").decode())

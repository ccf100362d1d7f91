"""The items whose prediction depends most on order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shotorder.analysis.effects import class_names
from shotorder.report.numbers import percent
from shotorder.report.table import Columns, ReportTable
from shotorder.store.results import Results
from shotorder.study.values import RowId


def flipping_items(results: Results, texts: Mapping[RowId, str] | None) -> ReportTable:
    dissent, rows = np.zeros(len(results.items)), []
    for own in results.reordered.values():
        dissent += [len(own) - np.bincount(each).max() for each in results.predictions[own].T]
        rows += own
    right = results.correct[rows].mean(0) if rows else dissent
    answers: Sequence[Any] = class_names(results) or range(results.choice_count) or [None]
    flipping = np.argsort(-dissent, kind="stable")[: np.count_nonzero(dissent)].tolist()
    columns: Columns = {
        "item": (str, [results.items[n] for n in flipping]),
        "label": (str, [answers[results.gold[n]] for n in flipping]),
        "against its set's majority": (percent, [float(dissent[n]) / len(rows) for n in flipping]),
        "right": (percent, [float(right[n]) for n in flipping]),
    }
    if texts is not None:
        columns["text"] = str, [texts[results.items[n]] for n in flipping]
    return ReportTable("Items that flip", columns, "Shares are of the few-shot conditions.")

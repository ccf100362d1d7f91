"""Everything that a report says about its runs together."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from shotorder.analysis.analyse import Analysis
from shotorder.analysis.comparison import Comparison, cell, pairs
from shotorder.analysis.likeness import settings_of
from shotorder.analysis.transfer import Transfer, transfers
from shotorder.atomic import write_atomically
from shotorder.report.comparison import findings
from shotorder.report.comparison.markup import as_latex, as_markdown
from shotorder.report.comparison.matrix import Matrix, matrix
from shotorder.report.comparison.places import places
from shotorder.report.numbers import counted
from shotorder.report.table import ReportTable
from shotorder.store.folder import RunFolder
from shotorder.store.results import Results


@dataclass(frozen=True)
class JointReport:
    title: str
    subtitle: str
    comparison: Comparison
    transfers: list[Transfer]
    matrix: Matrix
    tables: dict[str, ReportTable]
    sentences: list[str]

    @classmethod
    def of(
        cls, folders: Sequence[RunFolder], runs: Sequence[Results], analyses: Sequence[Analysis]
    ) -> Self:
        plans = [run.plan for run in runs]
        settings = list(map(settings_of, runs, (folder.manifest() for folder in folders)))
        placed = places(plans, settings, [folder.path.resolve().name for folder in folders])
        names = [each.name for each in placed]
        found = Comparison(list(map(cell, placed, runs, analyses)), pairs(names, runs, settings))
        tasks, models = [x.task for x in placed], [x.model for x in placed]
        credits = "; ".join(dict.fromkeys(filter(None, (x.study.data.credit for x in plans))))
        return cls(
            title=f"{_listed(tasks, 'task')} on {_listed(models, 'model')}",
            subtitle=f"{len(runs)} runs. The item is the unit of every test and interval."
            + (f" Data: {credits}." if credits else ""),
            comparison=found,
            transfers=transfers(names, runs),
            matrix=matrix(found),
            tables=findings.tables(found, dict(zip(names, settings, strict=True))),
            sentences=list(findings.sentences(found)),
        )

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.comparison.runs]

    def export_folders(self) -> Iterator[str]:
        """One for each run, whatever characters its name has."""
        for n, name in enumerate(self.names, 1):
            yield "-".join([f"runs/{n}", *re.findall("[A-Za-z0-9]+", name)])

    def write_table(self, exports: Path) -> None:
        write_atomically(exports / "comparison.md", as_markdown(self.matrix))
        write_atomically(exports / "comparison.tex", as_latex(self.matrix))


def _listed(names: Sequence[str], noun: str) -> str:
    distinct = list(dict.fromkeys(names))
    is_short = len(distinct) <= 2 and sum(map(len, distinct)) <= 30
    return " and ".join(distinct) if is_short else counted(len(distinct), noun)

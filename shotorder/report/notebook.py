"""A run in a notebook's cell: its findings, and each condition's accuracy."""

from shotorder.report import page
from shotorder.report.numbers import count, percent
from shotorder.report.table import Columns, ReportTable
from shotorder.store.folder import ANALYSIS, REPORT, RunFolder, read_json

_MOST_ROWS = 30


def notebook_html(folder: RunFolder) -> str:
    plan, counts = folder.plan(), folder.summary().conditions
    has_analysis = (folder.path / ANALYSIS).is_file()
    findings = read_json(folder.path / ANALYSIS).get("findings", {}) if has_analysis else {}
    columns: Columns = {
        "condition": (str, list(counts)),
        "answered": (count, [each.n for each in counts.values()]),
        "accuracy": (percent, [each.accuracy for each in counts.values()]),
    }
    return page.render(
        "notebook.html",
        title=f"{plan.study.name}: {plan.study.model.title}",
        findings=[each for each in findings.values() if each],
        # A search picked its cells by their scores, so their accuracies would mislead.
        table=None if plan.search else ReportTable("Conditions", columns),
        most=_MOST_ROWS,
        report=folder.path / REPORT,
    )

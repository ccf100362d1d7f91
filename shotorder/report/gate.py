"""The gate's checks as tables, and its verdict as Markdown for a pull request."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from shotorder.gate.assess import subject
from shotorder.gate.decision import FIGURES, finding
from shotorder.gate.schema import Agreement, Assessment, Report, ZeroShot
from shotorder.report import page, sections
from shotorder.report.table import Columns, Format, ReportTable, markdown_text
from shotorder.report.wording import count, decimal

_MOST_PARTS = 20


def gate_tables(part: Assessment, is_deciding: bool) -> Iterator[tuple[str, ReportTable]]:
    of_checks: Columns = {
        "check": (str, [check.name for check in part.checks]),
        "outcome": (str, [check.decision for check in part.checks]),
        "finding": (str, list(map(finding, part.checks))),
    }
    note = "" if is_deciding else "These decide only with --rule reliability."
    yield "checks", ReportTable("Checks", of_checks, note)
    agreements = _agreements(part)
    if part.zero_shot:
        agreements |= {
            f"{name}, zero-shot": agreement
            for name, agreement in _agreements(part.zero_shot).items()
        }
    if agreements:
        rows = agreements.values()
        of_agreement: Columns = {
            "scores": (str, list(agreements)),
            "items": (count, [agreement.items for agreement in rows]),
        }
        for heading, key, form in FIGURES:
            of_agreement[heading] = (
                f"{{:{form}}}".format,
                [getattr(agreement, key) for agreement in rows],
            )
        note = "Of single answers. Kappa is quadratically weighted, unless options have no order."
        yield "agreement", ReportTable("Agreement with people", of_agreement, note)
    for name, title, figures in (
        ("moved", "Items that moved most", part),
        ("moved-zero-shot", "Items that moved most at zero-shot", part.zero_shot),
    ):
        if figures and figures.change and (moved := figures.change.moved_most):
            grade: Format = str if part.classes else decimal
            of_moved: Columns = {
                "item": (str, [moved_item.item_id for moved_item in moved]),
                "before": (grade, [moved_item.before for moved_item in moved]),
                "after": (grade, [moved_item.after for moved_item in moved]),
                "people": (grade, [moved_item.gold for moved_item in moved]),
            }
            yield name, ReportTable(title, of_moved)


def _agreements(part: Assessment | ZeroShot) -> dict[str, Agreement]:
    before = part.change.agreement_before if part.change else None
    sides = {"before": before, "after" if before else "the judge": part.agreement}
    return {name: agreement for name, agreement in sides.items() if agreement}


def as_markdown(report: Report, title: str) -> str:
    first, *rest = map(markdown_text, report.verdict)
    lines = [f"### {report.decision}: {markdown_text(title)}", "", first.partition(": ")[2], ""]
    lines += [f"- {line}" for line in rest]
    for part in (report.parts or [report])[:_MOST_PARTS]:
        for name, table in gate_tables(part, True):
            if name != "checks" or report.rule == "reliability":
                heading = ": ".join(filter(None, [subject(part), table.title]))
                lines += ["", f"**{markdown_text(heading)}**", "", *table.as_markdown()]
    return "\n".join([*lines, ""])


def write_checks_page(
    path: Path, report: Report, title: str, origin: Iterable[tuple[str, str]]
) -> None:
    """Write the page for a run with no judge, which has nothing but the checks."""
    tables = [table for _, table in gate_tables(report, is_deciding=True)]
    shown = [sections.answer(report.verdict), sections.Section("Checks", tables)]
    with page.drawing():
        page.write_page(path, title, "Does the order of a list change the answers?", shown, origin)

"""The gate's checks as tables, and its verdict as Markdown for a pull request."""

from collections.abc import Iterator

from shotorder.judge.assess import subject
from shotorder.judge.schema import Assessment, Report
from shotorder.judge.verdict import FIGURES
from shotorder.report.numbers import count, decimal
from shotorder.report.table import Columns, ReportTable, markdown_text

_MOST_PARTS = 20


def gate_tables(part: Assessment, is_deciding: bool) -> Iterator[tuple[str, ReportTable]]:
    of_checks: Columns = {
        "check": (str, [x.name for x in part.checks]),
        "outcome": (str, [x.decision for x in part.checks]),
        "finding": (str, [x.sentence for x in part.checks]),
    }
    note = "" if is_deciding else "These decide only with --rule reliability."
    yield "checks", ReportTable("Checks of the reliability rule", of_checks, note)
    before = part.change.agreement_before if part.change else None
    sides = {"before": before, "after" if before else "the judge": part.agreement}
    if known := {name: each for name, each in sides.items() if each}:
        of_agreement: Columns = {
            "scores": (str, list(known)),
            "items": (count, [each.items for each in known.values()]),
        }
        for heading, key, form in FIGURES:
            of_agreement[heading] = f"{{:{form}}}".format, [getattr(x, key) for x in known.values()]
        note = "Of single answers. Kappa is quadratically weighted, unless options have no order."
        yield "agreement", ReportTable("Agreement with people", of_agreement, note)
    if moved := part.change and part.change.moved_most:
        of_moved: Columns = {
            "item": (str, [x.item_id for x in moved]),
            "before": (decimal, [x.before for x in moved]),
            "after": (decimal, [x.after for x in moved]),
            "people": (decimal, [x.gold for x in moved]),
        }
        yield "moved", ReportTable("Items that moved most", of_moved)


def as_markdown(report: Report, title: str) -> str:
    first, *rest = map(markdown_text, report.verdict)
    lines = [f"### {report.decision}: {markdown_text(title)}", "", first.partition(": ")[2], ""]
    lines += [f"- {each}" for each in rest]
    for part in (report.parts or [report])[:_MOST_PARTS]:
        for name, table in gate_tables(part, True):
            if name != "checks" or report.rule == "reliability":
                heading = ": ".join(filter(None, [subject(part), table.title]))
                lines += ["", f"**{markdown_text(heading)}**", "", *table.as_markdown()]
    return "\n".join([*lines, ""])

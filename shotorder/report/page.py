"""Show a report as one self-contained HTML page, as separate files, or in a notebook."""

import base64
import io
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from shotorder.atomic import replacing, write_atomically
from shotorder.report.plotting import Picture
from shotorder.report.sections import Definitions, Section, folded
from shotorder.report.table import Columns, ReportTable
from shotorder.report.wording import count, counted, percent
from shotorder.store.folder import ANALYSIS, REPORT, RunFolder, read_json

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # A label may contain $.
    "pdf.fonttype": 42,  # TrueType. Many publishers refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "shotorder",
}
EXPORTS = "export"
_MOST_ROWS = 30


@contextmanager
def drawing() -> Iterator[None]:
    """The same figures whatever the user's own matplotlib settings."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # An SVG keeps its text as text, and the browser has the fonts that matplotlib lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _figure_bytes(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    undated = {"Date" if kind == "svg" else "CreationDate": None}
    figure.savefig(buffer, format=kind, metadata=undated, dpi=150)
    return buffer.getvalue()


def _as_image(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(_figure_bytes(figure, "svg")).decode()


def _as_download(table: ReportTable) -> str:
    """The CSV is part of the page, so that the page can be sent alone."""
    content = table.as_csv().encode("utf-8-sig", errors="replace")
    return "data:text/csv;base64," + base64.b64encode(content).decode()


def _with_code(sentence: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


@cache
def _pages() -> Environment:
    pages = Environment(
        loader=PackageLoader("shotorder.report"), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {
        "image": _as_image,
        "code": _with_code,
        "download": _as_download,
        "kind": lambda block: type(block).__name__,
    }
    pages.trim_blocks = pages.lstrip_blocks = True
    return pages


def render(template: str, **content: Any) -> str:
    return _pages().get_template(template).render(content)


def write_page(
    path: Path,
    title: str,
    subtitle: str,
    sections: Sequence[Section],
    origin: Iterable[tuple[str, str]],
) -> None:
    """Call this while `drawing`. `origin` becomes the last section."""
    sections = [*sections, folded("How was it run?", Definitions(origin))]
    write_atomically(path, render("report.html", title=title, subtitle=subtitle, sections=sections))


def write_exports(
    out: Path, pictures: Mapping[str, Picture], tables: Mapping[str, ReportTable], within: str = ""
) -> list[Path]:
    """Into the report's folder of exports, or a folder `within` it. Returns the files."""
    folder, written = out / EXPORTS / within, []
    for name, picture in pictures.items():
        for kind in ("svg", "pdf"):
            written.append(folder / f"{name}.{kind}")
            with replacing(written[-1]) as file:
                file.write(_figure_bytes(picture.figure, kind))
    for name, table in tables.items():
        written.append(folder / f"{name}.csv")
        write_atomically(written[-1], table.as_csv())
    return written


def left_over(out: Path, written: Collection[Path]) -> list[str]:
    """A sentence on files that may pass for this export's, but could be about other runs."""
    folder = out / EXPORTS
    stale = {path for path in folder.rglob("*") if path.suffix in (".csv", ".svg", ".pdf")} - set(
        written
    )
    if not stale:
        return []
    example = min(stale).relative_to(folder).as_posix()
    return [
        f"{folder} also holds {counted(len(stale), 'file')} that this report didn't write, such "
        f"as {example}. Take care not to mix them with this report's."
    ]


def notebook_html(folder: RunFolder) -> str:
    plan, counts = folder.plan(), folder.summary().conditions
    has_analysis = (folder.path / ANALYSIS).is_file()
    findings = read_json(folder.path / ANALYSIS).get("findings", {}) if has_analysis else {}
    columns: Columns = {
        "condition": (str, list(counts)),
        "answered": (count, [condition_counts.n for condition_counts in counts.values()]),
        "accuracy": (percent, [condition_counts.accuracy for condition_counts in counts.values()]),
    }
    return render(
        "notebook.html",
        title=f"{plan.study.name}: {plan.study.model.title}",
        findings=[findings[key] for key in findings if findings[key] and key != "evidence"],
        # A search picked its cells by their scores, so their accuracies would mislead.
        table=None if plan.search else ReportTable("Conditions", columns),
        most=_MOST_ROWS,
        report=folder.path / REPORT,
    )

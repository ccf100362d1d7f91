"""One self-contained HTML page, and its figures as files."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from shotorder.atomic import write_atomically
from shotorder.report.sections import Definitions, Section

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


@contextmanager
def drawing() -> Iterator[None]:
    """The same figures whatever the user's own matplotlib settings."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # An SVG keeps its text as text, and the browser has the fonts that matplotlib lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def figure_bytes(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    undated = {"Date" if kind == "svg" else "CreationDate": None}
    figure.savefig(buffer, format=kind, metadata=undated, dpi=150)
    return buffer.getvalue()


def _as_image(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(figure_bytes(figure, "svg")).decode()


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
    sections = [*sections, Section("Provenance", [Definitions(origin)])]
    write_atomically(path, render("report.html", title=title, subtitle=subtitle, sections=sections))

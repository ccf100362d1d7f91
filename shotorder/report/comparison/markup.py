"""The table of tasks by models as Markdown and as LaTeX. Every name stays text."""

import re
import unicodedata
from collections.abc import Iterator

from shotorder.report.comparison.matrix import ABSENT, COLLAPSED, UNLIKE, Matrix
from shotorder.report.table import markdown_text

_LATEX = {
    **{mark: rf"\{mark}" for mark in "#$%&_{}"},
    # Braces keep these from becoming a ligature, or an argument of the line break before them.
    **{mark: f"{{{mark}}}" for mark in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "ß": r"\ss{}",
    **{
        x: rf"\{name}{{}}"
        for x, name in zip("øØłŁæÆ", ["o", "O", "l", "L", "ae", "AE"], strict=True)
    },
    ABSENT: r"\textendash{}",
    UNLIKE: r"$^\dagger$",
    COLLAPSED: r"$^\ddagger$",
}
# The combining accents that LaTeX can set in any font encoding, and their commands.
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
# Past this many characters the models' names stand upright, or the figures would shrink too far.
_WIDEST_HEADINGS = 70
_LATEX_TABLE = r"""% Needs \usepackage{booktabs,graphicx}.
\begin{table}[tbp]
\centering
\caption{CAPTION}
\label{tab:shotorder}
\sbox0{\begin{tabular}{COLUMNS}
\toprule
LINES
\bottomrule
\end{tabular}}
% Shrink the table only if it is too wide or too tall for the page.
\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi
\ifdim\dimexpr\ht0+\dp0>0.8\textheight\sbox0{\resizebox*{!}{0.8\textheight}{\usebox0}}\fi
\par\smallskip\usebox0
\end{table}
"""


def _blocks(matrix: Matrix) -> Iterator[list[list[str]]]:
    """Each task's lines, with its name on the first."""
    for block in matrix.blocks:
        yield [["" if n else block.task, *line] for n, line in enumerate(block.lines)]


def as_markdown(matrix: Matrix) -> str:
    return "\n".join([*markdown_lines(matrix), "", markdown_text(matrix.caption), ""])


def markdown_lines(matrix: Matrix) -> list[str]:
    """The table alone, with aligned columns, so that it reads in a terminal too."""
    lines = [matrix.headings, *(line for block in _blocks(matrix) for line in block)]
    columns = []
    for n, column in enumerate(zip(*lines, strict=True)):
        heading, *cells = map(markdown_text, column)
        width, is_number = max(4, *map(len, [heading, *cells])), n > 1
        rule = "-" * (width - 1) + (":" if is_number else "-")
        columns.append(
            [x.rjust(width) if is_number else x.ljust(width) for x in (heading, rule, *cells)]
        )
    return [f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)]


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return rf"\{_ACCENTS[accent]}{{{letter}}}"
    # pdfLaTeX stops at a character that it doesn't know. XeLaTeX and LuaLaTeX can set it.
    return rf"{{\ifdefined\Umathcode {character}\else[U+{ord(character):04X}]\fi}}"


def _latex(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def as_latex(matrix: Matrix) -> str:
    headings = list(map(_latex, matrix.headings))
    if sum(map(len, matrix.headings)) > _WIDEST_HEADINGS:
        headings[2:] = [rf"\rotatebox{{90}}{{{model}}}" for model in headings[2:]]
    body = [[list(map(_latex, line)) for line in block] for block in _blocks(matrix)]
    blocks = ["\n".join(" & ".join(line) + r" \\" for line in x) for x in ([headings], *body)]
    parts = {
        "CAPTION": _latex(matrix.caption),
        "COLUMNS": "ll" + "r" * (len(matrix.headings) - 2),
        "LINES": "\n\\midrule\n".join(blocks),
    }
    return re.sub("|".join(parts), lambda match: parts[match[0]], _LATEX_TABLE)

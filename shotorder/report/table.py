"""A table that is defined once, for the page and for CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Format = Callable[[Any], str]
# By heading: how a value reads, and the value in each row.
Columns = dict[str, tuple[Format, Sequence[Any]]]
# Columns with these headings hold pairs, and become two in CSV.
INTERVAL, CHANGE_INTERVAL = "95% interval", "interval of change"
# An underscore inside a word means nothing in Markdown.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def markdown_text(text: str) -> str:
    """Put the text on one line, and escape any markup."""
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


@dataclass(frozen=True)
class ReportTable:
    title: str
    columns: Columns
    note: str = ""

    @cached_property
    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*(values for _, values in self.columns.values()), strict=True))

    def shown(self, most: int) -> Iterator[list[tuple[str, bool]]]:
        """Each cell's text, and whether it is a number."""
        for row in self.rows[:most]:
            cells = zip(self.columns.values(), row, strict=True)
            yield [(_text(form, value), form is not str) for (form, _), value in cells]

    def as_markdown(self) -> list[str]:
        rows = [[text for text, _ in row] for row in self.shown(len(self.rows))]
        lines = [list(self.columns), ["---"] * len(self.columns), *rows]
        return [f"| {' | '.join(map(markdown_text, line))} |" for line in lines]

    def as_csv(self) -> str:
        columns = []
        for heading, (_, values) in self.columns.items():
            if heading in (INTERVAL, CHANGE_INTERVAL):
                columns.append(
                    [f"{heading} low", *(value[0] if value else None for value in values)]
                )
                columns.append(
                    [f"{heading} high", *(value[1] if value else None for value in values)]
                )
            else:
                columns.append([heading, *values])
        buffer = io.StringIO()
        csv.writer(buffer).writerows(map(_inert, row) for row in zip(*columns, strict=True))
        return buffer.getvalue()


def _text(form: Format, value: Any) -> str:
    if isinstance(value, list | tuple):
        return " to ".join(map(form, value))
    if isinstance(value, bool):
        return "yes" if value else ""
    return "" if value is None else form(value)


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value

"""A row's options as the lines that `{{options}}` shows, such as "A. text"."""

import re
from collections.abc import Callable, Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from shotorder import limits
from shotorder.data import labels
from shotorder.data.lists import parse_list
from shotorder.data.templates import Template
from shotorder.errors import InputError, brief

OPTIONS = "options"


def listed_choices(cell: Any) -> tuple[str, ...]:
    """A row's own choices, from the cell that lists them."""
    found = parse_list(cell)
    texts = [labels.label_text(each) for each in found] if isinstance(found, list) else []
    if not 2 <= len(texts) <= limits.CHOICES or None in texts:
        raise InputError(
            f"prompt.choices gives {brief(found)}, not 2 to {limits.CHOICES} listed texts"
        )
    return tuple(map(str, texts))


def option_lines(marks: Sequence[str], texts: Sequence[str]) -> str:
    if len(texts) > len(marks):
        raise InputError(f"{len(texts)} options need as many marks, and there are {len(marks)}")
    leads = [f"{mark}." if mark[-1].isalnum() else mark for mark in marks]
    return "\n".join(f"{lead} {text}" for lead, text in zip(leads, texts, strict=False))


def unlettered(texts: Sequence[str]) -> tuple[str, ...]:
    """Without their letters, if each opens with its own. Those would move with the text."""
    leads = [
        re.match(rf"\s*(\({letter}\)\s*|{letter}[.):]\s+)(?=\S)", text)
        for letter, text in zip(ascii_uppercase, texts, strict=False)
    ]
    bare = tuple(text[lead.end() :] for text, lead in zip(texts, leads, strict=False) if lead)
    return bare if len(bare) == len(texts) else tuple(texts)


class OptionTemplate(Template):
    """A template that fills `{{options}}` itself, in the data's own order.

    `texts_of` gives a row's options, which it reads from `columns`.
    """

    def __init__(
        self,
        source: str,
        marks: Sequence[str],
        texts_of: Callable[[Mapping[str, Any]], Sequence[str]],
        columns: Sequence[str],
    ) -> None:
        super().__init__(source, "prompt.template")
        self._marks, self._texts_of = marks, texts_of
        own = [name for name in self.fields if name != OPTIONS]
        self.fields = list(dict.fromkeys([*own, *columns]))
        self.listed |= set(columns)

    def _context(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        lines = option_lines(self._marks, unlettered(self._texts_of(row)))
        return super()._context({**row, OPTIONS: lines})

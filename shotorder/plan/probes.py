"""Probes: inputs with no label, scored only to calibrate or to rank orders."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from shotorder.data.rows import Item, Rows
from shotorder.data.tables import Row
from shotorder.data.templates import Template
from shotorder.plan.items import in_hash_order
from shotorder.plan.selection import Screen
from shotorder.study.schema import StudyConfig

FILLERS = ("N/A", "", "[MASK]")
_MARK = "\ue000"


def _filled(value: Any, filler: str) -> Any:
    if isinstance(value, dict):
        return {key: _filled(inner, filler) for key, inner in value.items()}
    return [_filled(inner, filler) for inner in value] if isinstance(value, list) else filler


def probe(name: str, question: str, like: Item, row: Row | None = None) -> Item:
    return Item(name, like.row, question, like.choices, None, is_probe=True, probe_row=row)


def content_free(template: Template, like: Item) -> list[Item]:
    """`like` gives the shape of nested fields."""
    rows = [_filled(like.row, filler) for filler in FILLERS]
    return [probe(f"content-free:{n}", template.render(x), like, x) for n, x in enumerate(rows)]


def from_pool(
    study: StudyConfig, pool: Rows, indices: list[int], barred: set[str], like: Item
) -> list[Item]:
    screen, wanted = Screen(pool, barred, lambda _: True), study.probing.pool_rows
    taken = list(
        islice(filter(screen.take, in_hash_order(pool, indices, study.probing.seed)), wanted)
    )
    if len(taken) < wanted:
        raise screen.shortage(" left for probes", len(taken), wanted, "probing.pool_rows")
    return [probe(f"pool:{pool.ids[n]}", pool.question(n), like, pool.table.rows[n]) for n in taken]


def literal_parts(template: Template, like: Item) -> list[str]:
    """The template's own text, around the fields."""
    return template.render(_filled(like.row, _MARK)).split(_MARK)


def questions_in(sampled: str, literals: Iterable[str]) -> list[str]:
    """The stretches of sampled text that follow the template, with one line for each field."""
    pattern = r"[^\n]*?\S[^\n]*?".join(map(re.escape, literals))
    return re.findall(f"^{pattern}", sampled, re.MULTILINE)

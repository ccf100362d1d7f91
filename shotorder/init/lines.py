"""The parts of a study file that every starter writes in the same way."""

import json
import re
import textwrap
from collections.abc import Container, Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

import yaml

from shotorder.data.text_files import GZIP
from shotorder.init.files import Splits
from shotorder.paths import relative_path
from shotorder.study.schema import Price

_FEWEST_TO_SPLIT, _MOST_RESERVED = 45, 200
_VARY = """\
vary:
  cross: one-at-a-time
  order:  # or cyclic, latin, all, or {move: INDEX_COLUMN, to: [1, 5, 10]}"""


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def title(column: str, unnamed: str) -> str:
    words = re.sub(r"[\W_]+", " ", column.rpartition(".")[2]).strip()
    return unnamed if re.fullmatch("c?[0-9]*", words) else words.capitalize()


def names(data: Path, model: str, out: Path, hosted: bool, price: Price | None) -> dict[str, str]:
    """The study's `name`, and the lines of its `model`."""
    file, _, function = model.rpartition(":")
    if is_function(model):
        lines = [
            f"python: {quoted(f'{_seen_from(out, Path(file))}:{function}')}  # needs --allow-code"
        ]
    elif hosted:
        lines = [f"id: {quoted(model)}", "hosted: true  # give its address with --endpoint"]
    else:
        found = _seen_from(out, Path(model)) if Path(model).is_dir() else model
        lines = [f"id: {quoted(found)}  # a causal model: a hub id or a folder"]
    if price:
        dollars = f"{{input: {price.input!r}, output: {price.output!r}}}"
        lines.append(f"price: {dollars}  # dollars for a million tokens")
    return {
        "name": quoted(Path(data.resolve().name.removesuffix(GZIP)).stem),
        "model": "\n".join(f"  {line}" for line in lines),
    }


def is_function(model: str) -> bool:
    return model.rpartition(":")[0].endswith(".py")


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """A prompt keeps its lines, so that it can be read and edited."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def section(keys: dict[str, Any]) -> str:
    given = {key: value for key, value in keys.items() if value is not None}
    text = yaml.dump(given, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)
    return textwrap.indent(text.removesuffix("...\n").removesuffix("\n"), "  ") if given else ""


def unused_name(name: str, taken: Container[str]) -> str:
    numbered = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(x for x in numbered if x not in taken and x not in ("tools", "option"))


def item_counts(rows: int, most: int) -> dict[str, int]:
    """Reserve a third of the rows, unless that would leave too few to run or to test on."""
    count = min(most, rows if rows < _FEWEST_TO_SPLIT else rows - rows // 3)
    return {"count": count, "reserve": min(rows - count, _MOST_RESERVED)}


def list_design(lists: list[str]) -> str:
    """Each further order is one more chance for noise to change an answer."""
    shuffles = 3 if len(lists) == 1 else 1
    orders = [f"    {quoted(name)}: [forward, reverse, {{shuffle: {shuffles}}}]" for name in lists]
    return "\n".join([_VARY, *orders]) if lists else ""


def data_lines(
    splits: Splits,
    out: Path,
    label: Iterable[str],
    id_column: str | None,
    skips: bool,
    has_pool: bool = True,
) -> Iterator[str]:
    """`label` has the lines that name the label, if any."""
    if has_pool and splits.pool == splits.items:
        yield "# One file is split in two, stratified by label. You can also name two files."
    if has_pool:
        yield f"pool: {quoted(_seen_from(out, splits.pool))}  # where examples come from"
    yield f"items: {quoted(_seen_from(out, splits.items))}  # what is scored"
    yield from label
    if id_column:
        yield f"id: {quoted(id_column)}"
    else:
        yield "# id: id  # default: the row's number, from 0. A run folder shows the ids."
    if splits.dialect.encoding:
        yield f"encoding: {quoted(splits.dialect.encoding)}"
    if not splits.dialect.header:
        yield "header: false  # the columns are c1, c2..."
    if not splits.dialect.quotes:
        yield "quotes: false  # quotation marks are ordinary text"
    if skips:
        yield "skip_unusable: true  # leave out the rows with no label"


def _seen_from(study: Path, target: Path) -> str:
    return relative_path(target.resolve(), study.parent.resolve()).as_posix()

"""The parts of a study file that every starter writes in the same way."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from shotorder.data.text_files import GZIP
from shotorder.init.files import Splits
from shotorder.paths import relative_path


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def title(column: str, unnamed: str) -> str:
    words = re.sub(r"[\W_]+", " ", column.rpartition(".")[2]).strip()
    return unnamed if re.fullmatch("c?[0-9]*", words) else words.capitalize()


def names(data: Path, model: str, out: Path) -> dict[str, str]:
    """The study's `name` and its `model`."""
    return {
        "name": quoted(Path(data.resolve().name.removesuffix(GZIP)).stem),
        "model": quoted(_seen_from(out, Path(model)) if Path(model).is_dir() else model),
    }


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

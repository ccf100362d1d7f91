"""Open a data file as text, through gzip if its name says so, and within the size limits."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from shotorder import limits
from shotorder.errors import InputError, first_line

GZIP = ".gz"


def kind_of(name: str) -> str:
    """The ending that names a file's format: `.csv` for `Train.CSV.gz`."""
    return Path(name.lower().removesuffix(GZIP)).suffix


def size_limit(name: str) -> int:
    return limits.JSON_FILE_BYTES if kind_of(name) == ".json" else limits.DATA_FILE_BYTES


@contextmanager
def _unpacked(name: str, path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if name.lower().endswith(GZIP) else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is not a whole gzip file: {first_line(error)}") from None


def count_lines(name: str, path: Path, most_bytes: int) -> int:
    """Keeps nothing in memory, and refuses a file that unpacks to over `most_bytes`."""
    limits.check_size(path, most_bytes)
    size = count = 0
    with _unpacked(name, path) as file:
        while block := file.read(1 << 20):
            size, count = size + len(block), count + block.count(b"\n")
            if size > most_bytes:
                raise InputError(
                    f"{name} unpacks to over the limit of {most_bytes >> 20:,} MiB for its kind "
                    "of file; use a sample"
                )
    return count


@contextmanager
def open_text(name: str, path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Without an `encoding` the text is UTF-8, or what its byte-order mark says."""
    try:
        with _unpacked(name, path) as binary:
            marked = json.detect_encoding(binary.read(4))
            binary.seek(0)
            encoding = encoding if encoding and marked == "utf-8" else marked
            with io.TextIOWrapper(binary, encoding, newline="") as file:
                yield file
    except UnicodeError:
        remedy = "Save it again as UTF-8"
        if not kind_of(name).endswith(("json", "jsonl")):
            remedy += ", or name its encoding with data.encoding or --encoding. Excel's is cp1252"
        raise InputError(
            f"{name} is not {(encoding or 'utf-8').upper()} text.\n{remedy}."
        ) from None
    except RecursionError:
        raise InputError(f"{name} is nested too deeply to read") from None


def lines_of(name: str, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(limits.LINE_CHARACTERS + 1), ""), 1):
        if len(line) > limits.LINE_CHARACTERS:
            raise InputError(f"{name}, line {number}: over {limits.LINE_CHARACTERS:,} characters")
        yield line

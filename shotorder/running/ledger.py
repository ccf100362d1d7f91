"""A file of notes on results. Each is on the disk before its result, so no result lacks one."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from shotorder.atomic import replacing
from shotorder.store.documents import Document
from shotorder.store.line_file import LineFile
from shotorder.store.parsing import Versioned, parse

Note = TypeVar("Note", bound=Document)


def whole_lines(path: Path, kind: type[Versioned]) -> Iterator[tuple[int, Versioned]]:
    """Each line with its offset, less a last one that a kill has torn. The file stays as it is."""
    for number, (offset, line) in enumerate(LineFile(path).lines(), 1):
        if line.endswith(b"\n"):
            yield offset, parse(kind, line, f"{path}, line {number}")


class Ledger(Generic[Note]):
    def __init__(self, path: Path, kind: type[Note], is_saved: Callable[[Note], bool]) -> None:
        """Drop the notes whose results an earlier attempt didn't get to save."""
        self._file, self._kind = LineFile(path), kind
        with replacing(path) as kept:
            kept.writelines(x.model_dump_json().encode() + b"\n" for x in self if is_saved(x))

    def __iter__(self) -> Iterator[Note]:
        return (note for _, note in whole_lines(self._file.path, self._kind))

    def add(self, notes: Iterable[Note]) -> None:
        self._file.append(note.stored() for note in notes)

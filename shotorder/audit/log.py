"""The discrepancies that an audit found, and its notes on what it checked."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from shotorder.errors import InputError, brief
from shotorder.store.folder import RunFolder
from shotorder.store.parsing import Versioned, parse

_MOST_LISTED = 1_000
# A list up to this length is shown whole.
_SHORT_LIST = 8


@dataclass
class AuditLog:
    """`count` is of all discrepancies, including those too many to list."""

    discrepancies: list[str] = field(default_factory=list)
    count: int = 0
    notes: list[str] = field(default_factory=list)
    # How many "files", records of "data" and "replies" were read otherwise than the run read them.
    read_differently: Counter[str] = field(default_factory=Counter)
    # What may explain the discrepancies, other than an alteration.
    cause: str | None = None

    def add(self, location: str, problem: str) -> None:
        self.count += 1
        if self.count <= _MOST_LISTED:
            self.discrepancies.append(f"{location}: {problem}")

    def include(self, other: "AuditLog", folder: str) -> None:
        """Take in the audit of a subfolder."""
        room = _MOST_LISTED - len(self.discrepancies)
        self.discrepancies += [f"{folder}/{line}" for line in other.discrepancies[:room]]
        self.count += other.count
        self.read_differently += other.read_differently
        self.notes += [f"{folder}: {note}" for note in other.notes]

    def compare(self, location: str, what: str, stored: object, derived: object) -> None:
        """Report each part of `stored` that isn't what the audit derived."""
        if stored == derived:
            return
        if isinstance(stored, dict) and isinstance(derived, dict):
            for key in {**derived, **stored}:
                part = f"{what}.{key}".lstrip(".")
                if key not in stored:
                    self.add(
                        location, f"{part} is missing, but should be {brief(derived[key], 80)}"
                    )
                elif key not in derived:
                    self.add(
                        location, f"{part} is {brief(stored[key], 80)}, but shouldn't be there"
                    )
                else:
                    self.compare(location, part, stored[key], derived[key])
            return
        if isinstance(stored, list) and isinstance(derived, list) and len(stored) == len(derived):
            index = next(n for n, entry in enumerate(stored) if entry != derived[n])
            if len(stored) > _SHORT_LIST or isinstance(stored[index], dict):
                self.compare(location, f"{what}[{index}]", stored[index], derived[index])
                return
        self.add(location, f"{what} is {brief(stored, 80)}, but should be {brief(derived, 80)}")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8")).hexdigest()


def sound_lines(
    folder: RunFolder, kind: type[Versioned], name: str, log: AuditLog
) -> Iterator[tuple[str, Versioned]]:
    """Each line that parses, with its place. The others are logged. A missing file has none."""
    for location, line in folder.lines(name) if (folder.path / name).is_file() else ():
        try:
            parsed = parse(kind, line, location)
        except InputError as error:
            log.add(name, str(error))
            continue
        yield location, parsed

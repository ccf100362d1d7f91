"""Read a file of lines for an audit, which goes on past a bad one."""

from collections.abc import Iterator

from shotorder.audit.log import AuditLog
from shotorder.errors import InputError
from shotorder.store.folder import RunFolder
from shotorder.store.parsing import Versioned, parse


def sound_lines(
    folder: RunFolder, kind: type[Versioned], name: str, log: AuditLog
) -> Iterator[tuple[str, Versioned]]:
    """Each line that parses, with its place. The others are logged. A missing file has none."""
    for place, line in folder.lines(name) if (folder.path / name).is_file() else ():
        try:
            parsed = parse(kind, line, place)
        except InputError as error:
            log.add(name, str(error))
            continue
        yield place, parsed

"""Which YAML in a folder defines a task, a group or a tag."""

import importlib.util
import os
import re
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from shotorder import limits
from shotorder.errors import InputError

_NAME = re.compile(rb"""^["']?(task|group|model)["']?:[ \t]*["']?([^\s"']*)""", re.MULTILINE)
_DEFINITIONS = (".yaml", ".yml")


class TaskIndex:
    """Searches the files' text. lm-eval's own index parses them all, in about 12 seconds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        """Definitions, and the templates that they include, whose names often have no ending.

        Paths are text here: lm-eval ships over 10,000 files, and a `Path` for each takes a second.
        """
        texts = {}
        for parent, folders, names in os.walk(self._folder):
            folders[:] = sorted(x for x in folders if x[0] != "." and x != "site-packages")
            for name in sorted(names):
                path = os.path.join(parent, name)
                is_yaml = os.path.splitext(name)[1] in ("", *_DEFINITIONS) and os.path.isfile(path)
                if is_yaml and os.path.getsize(path) <= limits.STUDY_BYTES:
                    with open(path, "rb", buffering=0) as file:
                        texts[path] = file.read()
        return texts

    @cached_property
    def _defined(self) -> dict[str, dict[bytes, bytes]]:
        definitions = (path for path in self._texts if path.endswith(_DEFINITIONS))
        found = {path: dict(_NAME.findall(self._texts[path])) for path in definitions}
        # A study file has a `task` too.
        return {path: keys for path, keys in found.items() if b"model" not in keys}

    @cached_property
    def paths(self) -> dict[str, str]:
        """By the name of a task or a group. The first file to define a name counts."""
        paths: dict[str, str] = {}
        for path in sorted(self._defined, key=lambda each: each.split(os.sep)):
            for name in filter(None, map(self._defined[path].get, (b"task", b"group"))):
                paths.setdefault(name.decode(errors="replace"), path)
        return paths

    def find(self, name: str) -> Path | None:
        return Path(self.paths[name]) if name in self.paths else None

    def may_have_tag(self, tag: str) -> Iterator[Path]:
        """The tasks beside or below a file that mentions `tag`, since they may include it."""
        word = re.compile(rb"(?<![\w-])%s(?![\w-])" % re.escape(tag.encode()))
        folders = {
            os.path.dirname(path)
            for path, text in self._texts.items()
            if tag.encode() in text and b"tag" in text and word.search(text)
        }
        prefixes = tuple(f"{folder}{os.sep}" for folder in folders)
        for path, keys in self._defined.items():
            if keys.get(b"task") and b"group" not in keys and path.startswith(prefixes):
                yield Path(path)


@cache
def shipped_index() -> TaskIndex:
    spec = importlib.util.find_spec("lm_eval")
    if not (spec and spec.origin):
        raise InputError("lm-eval is not installed; run `pip install lm-eval`")
    return TaskIndex(Path(spec.origin).parent / "tasks")

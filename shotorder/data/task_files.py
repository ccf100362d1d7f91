"""Find and load the YAML of an lm-eval task or group, without importing lm-eval."""

import importlib
import importlib.util
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml

from shotorder import limits
from shotorder.data.files import Access, Folder
from shotorder.errors import (
    ChangedFileError,
    InputError,
    brief,
    first_line,
    need_full_install,
    suggest,
)
from shotorder.limits import check_size
from shotorder.paths import relative_path
from shotorder.study.values import as_list

_NAME = re.compile(rb"""^["']?(task|group|model)["']?:[ \t]*["']?([^\s"']*)""", re.MULTILINE)
_DEFINITIONS = (".yaml", ".yml")
Config = dict[str, Any]
Pin = Callable[[Path], None]
# A group's other keys are laid over each of its members.
_GROUP_KEYS = {"group", "group_alias", "task", "aggregate_metric_list", "metadata"}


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
            folders[:] = sorted(
                folder for folder in folders if folder[0] != "." and folder != "site-packages"
            )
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
        defined = {path: dict(_NAME.findall(self._texts[path])) for path in definitions}
        # A study file has a `task` too.
        return {path: keys for path, keys in defined.items() if b"model" not in keys}

    @cached_property
    def paths(self) -> dict[str, str]:
        """Map each task's or group's name to the first file that defines it."""
        paths: dict[str, str] = {}
        for path in sorted(self._defined, key=lambda relative: relative.split(os.sep)):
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


@dataclass(frozen=True)
class TaskFile:
    # None for a tag, and for a task that is written out inside its group.
    path: Path | None
    config: Config
    # Where its local data files are looked for, as seen from the study.
    folder: Path = Path()
    # The YAML, what it includes and the modules it calls; empty for a task that lm-eval ships.
    sha256: dict[str, str] = field(default_factory=dict)
    # Of a group or a tag: its single tasks by name, however deep they are nested.
    members: dict[str, "TaskFile"] = field(default_factory=dict)
    # Of a member: what its groups changed in `config`.
    overrides: Config = field(default_factory=dict)


def open_task(name: str, base: Path, access: Access, pinned: dict[str, str] | None) -> TaskFile:
    """`name` is a task, group or tag that lm-eval ships, or the path of a YAML."""
    need_full_install("An lm-eval task")
    if not name.endswith((".yaml", ".yml")):
        opener = _Opener(access)
        if path := shipped_index().find(name):
            return opener.opened(name, path, opener.load(path))
        return opener.opened(name, None, {"group": name, "task": [name]})
    if not access.allow_task_code:
        raise InputError(
            f"The task {name} can run Python. If you trust it, pass --allow-task-code."
        )
    path = Folder(base, access).fetch(name, (pinned or {}).get(name))
    opener = _Opener(access, (name, path), pinned)
    return opener.opened(name, path, opener.load(path))


def _is_group(config: Config) -> bool:
    # In older task files, `group` is a label on a single task.
    is_single = isinstance(config.get("task"), str) and "doc_to_text" in config
    return "group" in config and not is_single


class _Opener:
    """`own` is the user's YAML, as the study names it and as a path. Its members lie beside it."""

    def __init__(
        self,
        access: Access,
        parent: tuple[str, Path] | None = None,
        pinned: dict[str, str] | None = None,
    ) -> None:
        self._access, self._own, self._pinned = access, parent, pinned
        self._hashes: dict[str, str] = {}
        self._own_index = TaskIndex(parent[1].parent) if parent else None
        self._folder = Path(parent[0]).parent if parent else Path()

    def opened(self, name: str, path: Path | None, config: Config) -> TaskFile:
        members: dict[str, TaskFile] = {}
        if _is_group(config):
            for member, file in self._members(config, {}, 0):
                if members.setdefault(member, file).overrides != file.overrides:
                    raise InputError(f"The group {name} has {member} twice, with other settings")
            if not members:
                raise InputError(f"The group {name} lists no task")
        is_unsafe = any(
            x.get("unsafe_code") for x in [config, *(y.config for y in members.values())]
        )
        if is_unsafe and not self._access.allow_task_code:
            raise InputError(f"lm-eval marks {name} as unsafe; pass --allow-task-code to run it")
        return TaskFile(path, config, self._folder, self._hashes, members)

    def load(self, path: Path, *, is_shipped: bool = False) -> Config:
        return _load(path, self._pin if self._own and not is_shipped else _unpinned, 0)

    def _seen_from_study(self, used: Path) -> Path:
        return self._folder / relative_path(used, self._own[1].parent) if self._own else Path()

    def _pin(self, used: Path) -> None:
        name, path = self._own or ("", None)
        key = name if used == path else self._seen_from_study(used).as_posix()
        if self._pinned and self._hashes and key not in self._pinned:
            raise ChangedFileError(f"{key} is now part of {name}, but isn't pinned. Remove it.")
        check_size(used, limits.STUDY_BYTES)
        checked = self._access.checked(used, (self._pinned or {}).get(key), "Restore it.")
        self._hashes[key] = self._access.sha256(checked)

    def _members(self, group: Config, outer: Config, depth: int) -> Iterator[tuple[str, TaskFile]]:
        if depth > limits.NESTING:
            raise InputError(f"The group {group['group']} contains itself")
        common = {key: value for key, value in group.items() if key not in _GROUP_KEYS} | outer
        for entry in as_list(group.get("task") or []):
            given = entry if isinstance(entry, dict) else {"task": entry}
            name = given.get("group") or given.get("task")
            if not isinstance(name, str):
                raise InputError(f"The group {group['group']} lists {brief(entry)}, not a task")
            overrides = common | {k: v for k, v in given.items() if k not in _GROUP_KEYS}
            member = self._find(name)
            if not member and "group" in given:
                yield from self._members(given, common, depth + 1)
            elif not member and "doc_to_text" in overrides:
                yield name, TaskFile(None, overrides, self._folder, overrides=overrides)
            elif not member:
                known = [*shipped_index().paths, *getattr(self._own_index, "paths", ())]
                raise InputError(f"There is no task or group {name!r}. {suggest(name, known)}")
            for path, config, folder in member:
                if _is_group(config):
                    yield from self._members(config, overrides, depth + 1)
                else:
                    file = TaskFile(path, config | overrides, folder, overrides=overrides)
                    yield str(config["task"]), file

    def _find(self, name: str) -> list[tuple[Path, Config, Path]]:
        """The path, config and folder of the task or group `name`, or of each with that tag."""
        for index in filter(None, [self._own_index, shipped_index()]):
            is_shipped = index is not self._own_index
            paths = [path] if (path := index.find(name)) else _tagged(index, name)
            if paths:
                return [
                    (
                        path,
                        self.load(path, is_shipped=is_shipped),
                        self._folder if is_shipped else self._seen_from_study(path.parent),
                    )
                    for path in paths
                ]
        return []


def _tagged(index: TaskIndex, tag: str) -> list[Path]:
    """Find the tasks that have this tag, sorted by name. No task's code runs."""
    by_name: dict[str, Path] = {}
    for path in index.may_have_tag(tag):
        try:
            config = _load(path, None, 0)
        except (InputError, OSError):  # lm-eval passes over such a file too.
            continue
        if tag in as_list(config.get("tag")):
            by_name.setdefault(str(config["task"]), path)
    return [by_name[name] for name in sorted(by_name)]


def _unpinned(path: Path) -> None:
    pass


def _load(path: Path, pin: Pin | None, depth: int) -> Config:
    """Load a file and its includes. `pin` sees each file first; None leaves out functions."""

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        pass

    if depth > limits.NESTING:
        raise InputError(f"{path}: `include` goes round in a circle")
    if pin:
        pin(path)
    Loader.add_constructor(
        "!function", lambda _, node: pin and _function(node.value, path.parent, pin)
    )
    try:
        config = yaml.load(path.read_bytes(), Loader)
    except (yaml.YAMLError, ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"{path} can't be loaded: {first_line(error)}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} is not an lm-eval task")
    merged: Config = {}
    for other in as_list(config.pop("include", [])):
        merged |= _load(path.parent / other, pin, depth + 1)
    return merged | config


def _function(dotted: str, folder: Path, pin: Pin) -> Any:
    module_name, _, attribute = dotted.rpartition(".")
    path = folder / f"{module_name.replace('.', '/')}.py"
    spec = importlib.util.spec_from_file_location(module_name, path) if path.is_file() else None
    if not (spec and spec.loader):
        return getattr(importlib.import_module(module_name), attribute)
    pin(path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, attribute)

"""Find and load an lm-eval task YAML, without importing lm-eval."""

import importlib
import importlib.util
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from shotorder import limits
from shotorder.data.files import Access, Folder
from shotorder.errors import InputError, first_line, suggest
from shotorder.limits import check_size

_TASK_NAME = re.compile(rb"""^["']?task["']?:[ \t]*["']?([^\s"']+)""", re.MULTILINE)


@dataclass(frozen=True)
class TaskFile:
    path: Path
    config: dict[str, Any]
    # The YAML, what it includes and the modules it calls; empty for a task that lm-eval ships.
    sha256: dict[str, str]


def open_task(name: str, base: Path, access: Access, pinned: dict[str, str] | None) -> TaskFile:
    """`name` is a task that lm-eval ships, or the path of a task YAML."""
    if not name.endswith((".yaml", ".yml")):
        path = _shipped(name)
        config = _load(path, lambda each: None, 0)
        if config.get("unsafe_code") and not access.allow_task_code:
            raise InputError(f"lm-eval marks {name} as unsafe; pass --allow-task-code to run it")
        return TaskFile(path, config, {})
    if not access.allow_task_code:
        raise InputError(
            f"The task {name} can run Python. If you trust it, pass --allow-task-code."
        )
    path = Folder(base, access).fetch(name, (pinned or {}).get(name))
    hashes = {}

    def pin(used: Path) -> None:
        relative = Path(name).parent / os.path.relpath(used, path.parent)
        key = name if used == path else relative.as_posix()
        check_size(used, limits.STUDY_BYTES)
        hashes[key] = access.sha256(access.checked(used, (pinned or {}).get(key), "Restore it."))

    return TaskFile(path, _load(path, pin, 0), hashes)


def _shipped(name: str) -> Path:
    spec = importlib.util.find_spec("lm_eval")
    if not (spec and spec.origin):
        raise InputError("lm-eval is not installed; run `pip install lm-eval`")
    # lm-eval's own index parses every YAML that it ships, which takes about 12 seconds.
    seen = []
    for path in sorted((Path(spec.origin).parent / "tasks").rglob("*.yaml")):
        if match := _TASK_NAME.search(path.read_bytes()):
            seen.append(match[1].decode())
            if seen[-1] == name:
                return path
    raise InputError(
        f"lm-eval has no single task {name!r}; groups don't count. {suggest(name, seen)}"
    )


def _load(path: Path, pin: Callable[[Path], None], depth: int) -> dict[str, Any]:
    class Loader(yaml.SafeLoader):
        pass

    if depth > limits.NESTING:
        raise InputError(f"{path}: `include` goes round in a circle")
    pin(path)
    Loader.add_constructor("!function", lambda _, node: _function(node.value, path.parent, pin))
    try:
        own = yaml.load(path.read_bytes(), Loader)
    except (yaml.YAMLError, ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"{path} can't be loaded: {first_line(error)}") from None
    if not isinstance(own, dict):
        raise InputError(f"{path} is not an lm-eval task")
    included = own.pop("include", [])
    merged: dict[str, Any] = {}
    for other in [included] if isinstance(included, str) else included:
        merged |= _load(path.parent / other, pin, depth + 1)
    return merged | own


def _function(dotted: str, folder: Path, pin: Callable[[Path], None]) -> Any:
    module_name, _, attribute = dotted.rpartition(".")
    path = folder / f"{module_name.replace('.', '/')}.py"
    spec = importlib.util.spec_from_file_location(module_name, path) if path.is_file() else None
    if not (spec and spec.loader):
        return getattr(importlib.import_module(module_name), attribute)
    pin(path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, attribute)

"""The user's own Python functions, which can be a study's model and its metric."""

import asyncio
import inspect
import marshal
import sys
import traceback
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from functools import reduce
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from shotorder.data.files import Access, Folder
from shotorder.errors import InputError, brief
from shotorder.study.load import GIVEN

Function = Callable[..., Any]


class FunctionError(Exception):
    """The function raised, or returned something unusable. The message is private."""


def pin_function(
    name: str, given: Mapping[str, str] | None, base: Path, access: Access
) -> dict[str, str]:
    """Return the hash of the function's file, or of its code if it came through the API."""
    file = name.rpartition(":")[0]
    if file != GIVEN:
        return {file: access.sha256(Folder(base, access).fetch(file, (given or {}).get(file)))}
    function = _given(name, access)
    code = getattr(inspect.unwrap(function), "__code__", None)
    content = marshal.dumps((code.co_code, code.co_consts, code.co_names), 2) if code else b""
    return {file: sha256(content).hexdigest()}


def _given(name: str, access: Access) -> Function:
    if name not in access.functions:
        raise InputError(f"{name} was given through the Python API, so only that can run it")
    return access.functions[name]


def load_function(
    name: str, pins: Mapping[str, str] | None, base: Path, access: Access
) -> Function:
    file, _, attribute = name.rpartition(":")
    if file == GIVEN:
        return _given(name, access)
    if not access.allow_code:
        raise InputError(
            f"This study runs the Python in {file}. If you trust it, pass --allow-code."
        )
    if name not in access.functions:
        with access.reading():
            path = Folder(base, access).fetch(file, (pins or {}).get(file)).resolve()
            source = path.read_bytes()
        module = _executed(path, source)
        function = reduce(lambda x, step: getattr(x, step, None), attribute.split("."), module)
        if not callable(function):
            raise InputError(f"{file} has no function {brief(attribute)}")
        access.functions[name] = function
    return access.functions[name]


def _executed(path: Path, source: bytes) -> Any:
    """Run the very bytes that were hashed. The file can import those beside it."""
    module = ModuleType(f"shotorder_study_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        problem = traceback.format_exception_only(error)[-1].strip()
        raise InputError(f"{path} failed as it was imported: {problem}") from None
    return module


def call(function: Function, *arguments: Any) -> Any:
    """The function gets copies, so that it can't change what later calls are given."""
    try:
        result = function(*deepcopy(arguments))
        return asyncio.run(_awaited(result)) if inspect.isawaitable(result) else result
    except (Exception, SystemExit) as error:
        raise FunctionError("".join(traceback.format_exception(error))) from error


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result

"""Order-sensitivity studies. docs/python.md describes the names exported here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shotorder.errors import CheckError, InputError, ShotorderError

if TYPE_CHECKING:
    from shotorder.api import Example, Run, Study, load_study, read_run
    from shotorder.export.prompt import Prompt, load_prompt

__all__ = [
    "CheckError",
    "Example",
    "InputError",
    "Prompt",
    "Run",
    "ShotorderError",
    "Study",
    "load_prompt",
    "load_study",
    "read_run",
]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'shotorder' has no attribute {name!r}")
    module = "export.prompt" if name in ("Prompt", "load_prompt") else "api"
    return getattr(import_module(f"shotorder.{module}"), name)

"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from typing import TypeVar

Entry = TypeVar("Entry")


class ShotorderError(Exception):
    exit_code = 2


class InputError(ShotorderError):
    """A study, data file or option that can't be used as it is."""


class UnavailableError(InputError):
    """A file that is neither on this machine nor reachable."""


class ChangedFileError(InputError):
    """A file whose SHA-256 differs from its pin."""


class StoredFileError(InputError):
    """A plan or a file of a run that doesn't have its format."""


class CheckError(ShotorderError):
    """A failed parity, budget or frozen-plan check."""

    exit_code = 1


def brief(value: object, width: int = 60) -> str:
    """Quote a value from a user's file, short enough for a one-line message."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def suggest(name: str, valid: Iterable[str]) -> str:
    """Name the nearest valid spelling, or else list the valid ones."""
    names = list(valid)
    nearest = get_close_matches(name.lower(), names, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    more = ", ..." if len(names) > 12 else ""
    return f"Valid: {', '.join(brief(name, 40) for name in names[:12])}{more}."


@contextmanager
def needs_extra(extra: str, subject: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise InputError(
            f'{subject} needs the {extra} package. In a clone, run: pip install ".[{extra}]"'
        ) from None


def need_full_install(subject: str) -> None:
    if not all(map(find_spec, ("torch", "transformers", "lm_eval", "datasets"))):
        raise InputError(
            f"{subject} needs packages that the light install leaves out. In a clone, this "
            "completes it: pip install ."
        )


def registered(registry: Mapping[str, Entry], name: str, key: str) -> Entry:
    """The engine, selector or metric that the study's `key` names."""
    if name not in registry:
        raise InputError(f"{key} must be {' or '.join(map(repr, registry))}, not {brief(name)}")
    return registry[name]

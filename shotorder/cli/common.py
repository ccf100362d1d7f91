"""Options and error handling that the commands share."""

import io
import os
import re
import sys
import textwrap
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, TextIO

import typer

from shotorder.errors import InputError, ShotorderError

if TYPE_CHECKING:
    from shotorder.backends.interface import Money
    from shotorder.study.schema import Price

Arguments = ParamSpec("Arguments")
_WIDTH = 100
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
StudyArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[STUDY]",
        help="A study file, a frozen plan.json, or a bundled study: `notes`, `headlines`, "
        "`example`, `judge`, or `reference` (the default).",
    ),
]
Cache = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Keep downloads here, not in the Hugging Face cache."),
]
Supplied = Annotated[
    Path | None,
    typer.Option("--from", metavar="DIR", help="Take pinned files from here, matched by hash."),
]
AllowRemoteCode = Annotated[
    bool, typer.Option("--allow-remote-code", help="Let the model run Python that comes with it.")
]
AllowTaskCode = Annotated[
    bool, typer.Option("--allow-task-code", help="Load a task YAML that lm-eval didn't ship.")
]
AllowCode = Annotated[
    bool, typer.Option("--allow-code", help="Run the study's Python model and metric.")
]
MaxCost = Annotated[
    float | None,
    typer.Option(min=0, max=1e9, metavar="USD", help="Stop before a call could pass this cost."),
]
PriceOption = Annotated[
    tuple[float, float] | None,
    typer.Option(
        metavar="IN OUT",
        help="Dollars for a million input tokens, and for a million output tokens.",
    ),
]
Private = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Keep prompts and the model's text here.")
]
EngineOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The scoring engine: shared, plain, vllm or llama.cpp."),
]
Verify = Annotated[
    str | None,
    typer.Option(metavar="all|none|N", help="How many records lm-eval scores too, as a check."),
]
NoFloat32Check = Annotated[
    bool,
    typer.Option("--no-float32-check", help="Don't measure a 16-bit type's rounding in float32."),
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Also print the tables and the checks.")
]
Device = Annotated[
    str, typer.Option(metavar="D", help="Where a local model runs: cpu, cuda, cuda:N or mps.")
]
Threads = Annotated[
    int | None, typer.Option(min=1, max=4096, metavar="N", help="The number of CPU threads.")
]
EndpointOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Where a hosted model is. Default: $OPENAI_BASE_URL."),
]
Endpoints = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[JUDGE=]URL",
        help="The model's address, or that of one judge of a panel. Default: $OPENAI_BASE_URL.",
    ),
]


def price_of(given: tuple[float, float] | None) -> "Price | None":
    from shotorder.study.load import parse_section
    from shotorder.study.schema import Price

    return given and parse_section(Price, {"input": given[0], "output": given[1]}, "--price")


def money_of(cap: float | None, price: tuple[float, float] | None) -> "Money":
    from shotorder.backends.interface import Money

    if cap != cap:
        raise InputError("--max-cost must be a number")
    return Money(cap, price_of(price))


def printable(text: object) -> str:
    """Users' text must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def say(text: object = "") -> None:
    typer.echo(printable(text))


def wrap(text: str, lead: str = "", indent: str = "") -> list[str]:
    """Break prose into the terminal's lines. A p stays on one line with its value."""
    text = re.sub(r"\bp ([=<≤]) ", "p\0\\1\0", printable(text))
    lines = textwrap.wrap(
        text, _WIDTH, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False
    )
    return [line.replace("\0", " ") for line in lines]


def say_wrapped(*sentences: str) -> None:
    for sentence in sentences:
        say("\n".join(wrap(sentence)))


def warn(text: object) -> None:
    typer.echo(printable(text), err=True)


def friendly(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    @wraps(command)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except ShotorderError as error:
            warn(f"Error: {error}")
            raise typer.Exit(error.exit_code) from None
        except OSError as error:
            warn(f"Error: {error}")
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            warn("Interrupted.")
            raise typer.Exit(130) from None

    return guarded


class _Pipe(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except ConnectionError:
            # From now on, native code and child processes can write to it too.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return super().write(content)


def escape_unencodable() -> None:
    """Windows redirects output in a code page that lacks most characters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def survive_closed_pipes() -> None:
    """Drop what nobody reads any more. Otherwise rich and typer would each exit with 1."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _surviving(sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _surviving(sys.stderr)


def _surviving(stream: TextIO | None) -> TextIO:
    if stream is None:
        # It was closed from the start. Left free, its descriptor would go to a file of the run.
        return open(os.devnull, "w", encoding="utf-8")
    if stream.isatty():
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)


def _encoding(name: str | None) -> str | None:
    from shotorder.study.values import known_encoding

    try:
        return name and known_encoding(name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Encoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        callback=_encoding,
        help="The encoding of a CSV that isn't UTF-8, such as cp1252.",
    ),
]

"""Options and error handling that the commands share."""

import re
import textwrap
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, ParamSpec

import typer

from shotorder.errors import ShotorderError

Arguments = ParamSpec("Arguments")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

StudyArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[STUDY]",
        help="A study file, a frozen plan.json, or a bundled study: `headlines`, `example`, "
        "`judge`, or `reference` (the default).",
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
Private = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Keep prompts and the model's text here.")
]
EngineOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who scores: shared, plain, vllm or llama.cpp.")
]
Verify = Annotated[
    str | None, typer.Option(metavar="all|none|N", help="Records that lm-eval scores too.")
]
NoFloat32Check = Annotated[
    bool,
    typer.Option("--no-float32-check", help="Don't measure a 16-bit type's rounding in float32."),
]
Device = Annotated[str, typer.Option(metavar="D", help="cpu, cuda, cuda:N or mps.")]
Threads = Annotated[int | None, typer.Option(min=1, max=4096, metavar="N", help="CPU threads.")]
EndpointOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Where a hosted model is. Default: $OPENAI_BASE_URL."),
]
Endpoints = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[JUDGE=]URL",
        help="Where a server is, or one judge of a panel. Default: $OPENAI_BASE_URL.",
    ),
]


def printable(text: object) -> str:
    """Users' text must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def say(text: object = "") -> None:
    typer.echo(printable(text))


def say_findings(findings: dict[str, list[str]]) -> None:
    for sentences in filter(None, findings.values()):
        say(textwrap.fill(" ".join(sentences), 100, break_on_hyphens=False) + "\n")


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

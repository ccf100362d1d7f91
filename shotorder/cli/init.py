"""`shotorder init`"""

from pathlib import Path
from typing import Annotated

import typer

from shotorder.cli.common import Encoding, say
from shotorder.errors import InputError


def init(
    data: Annotated[
        Path,
        typer.Argument(help="A CSV, TSV, JSON, JSON Lines, Parquet or .xlsx file, or a folder."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The study file to write.")] = Path(
        "study.yaml"
    ),
    model: Annotated[
        str, typer.Option(metavar="ID", help="A hub id or a folder.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column with the right answers.")
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to show; can be repeated.")
    ] = None,
    items: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file to score, if it is another one.")
    ] = None,
    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header", help="Whether a CSV names its columns. Default: guessed."
        ),
    ] = None,
    encoding: Encoding = None,
    judge: Annotated[
        Path | None,
        typer.Option(metavar="PROMPT", help="Study the judge whose prompt is in this file."),
    ] = None,
    hosted: Annotated[
        bool, typer.Option("--hosted", help="The judge's --model is behind an endpoint.")
    ] = False,
) -> None:
    """Write a commented study file for your data."""
    from shotorder.init.study import write_starter

    if hosted and not judge:
        raise InputError(
            "--hosted is for --judge. For another study, set model.hosted: true in it."
        )
    for line in write_starter(
        data,
        out,
        model,
        label,
        text or [],
        items=items,
        header=header,
        encoding=encoding,
        judge=judge,
        hosted=hosted,
    ):
        say(line)
    say(f"Wrote {out}. See its exact prompt with: shotorder run {out} --plan-only")

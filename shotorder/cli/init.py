"""`shotorder init`"""

from pathlib import Path
from typing import Annotated

import typer

from shotorder.cli.common import Encoding, PriceOption, price_of, say
from shotorder.errors import InputError

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def init(
    data: Annotated[
        Path,
        typer.Argument(help="A CSV, TSV, JSON, JSON Lines, Parquet or .xlsx file, or a folder."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The study file to write.")] = Path(
        "study.yaml"
    ),
    model: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="A hub id, a folder, a hosted model's name, or app.py:function. "
            f"Default: {_MODEL}.",
        ),
    ] = None,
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
    prompt: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Study the prompt in this file, on the data's rows."),
    ] = None,
    hosted: Annotated[
        bool, typer.Option("--hosted", help="Call the model through an OpenAI-compatible endpoint.")
    ] = False,
    price: PriceOption = None,
) -> None:
    """Write a commented study file for your data, your logged requests or your prompt."""
    from shotorder.init.study import write_starter

    if judge and prompt:
        raise InputError("--judge and --prompt both name the prompt; give one of them")
    if hosted and not (model or judge):
        raise InputError("--hosted needs the name that the endpoint knows, as --model NAME")
    if price and not hosted:
        raise InputError("--price is for a model with --hosted")
    for line in write_starter(
        data,
        out,
        model or _MODEL,
        label,
        text or [],
        items=items,
        header=header,
        encoding=encoding,
        judge=judge,
        prompt=prompt,
        hosted=hosted,
        price=price_of(price),
    ):
        say(line)
    say(f"Wrote {out}. To see its prompt and its cost, run: shotorder run {out} --plan-only")

"""`shotorder check`"""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from shotorder.cli import common
from shotorder.cli.common import say
from shotorder.errors import InputError

_MOST_LINES = 20


def check(
    source: Annotated[
        Path, typer.Argument(metavar="RUN_OR_SCORE_FILE", help="A run, or a judge's scores.")
    ],
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="BEFORE", help="The run or score file from before a change."),
    ] = None,
    rule: Annotated[
        Literal["classes", "reliability"] | None,
        typer.Option(case_sensitive=False, help="Which rule decides. Default: reliability."),
    ] = None,
    limit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[CRITERION.]NAME=X",
            help="Set a limit, such as flips=5%, or for a judge shift=5%.",
        ),
    ] = None,
    json: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Where to write the JSON. Default: consistency.json in --out."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where to write. Default: the run, or NAME-check beside a score file.",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="An item is unstable if its scores differ by more than this. Default: 0.5.",
        ),
    ] = None,
    risk: Annotated[
        str | None,
        typer.Option(
            metavar="normal|high", help="With high, an unstable judge is marked for review."
        ),
    ] = None,
    scale: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="MIN MAX", help="The judge's scale. A score outside it counts as failed."
        ),
    ] = None,
    min_items: Annotated[
        int | None,
        typer.Option(metavar="N", help="The fewest items that can give a verdict. Default: 20."),
    ] = None,
    max_failed: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="The largest share of a condition's answers that may fail. Default: 0.1.",
        ),
    ] = None,
    classes: Annotated[
        tuple[float, float, float] | None,
        typer.Option(
            metavar="A B C",
            help="For --rule classes, the share of stable items at which each class begins. "
            "Default: 0.9 0.75 0.5.",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OURS=YOURS,...", help="Name a score file's columns, as in score=grade."
        ),
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WORD=NUMBER,...",
            help="Give a score file's words their values, as in good=1,bad=0.",
        ),
    ] = None,
    sides: Annotated[
        str | None,
        typer.Option(
            metavar="data|shown",
            help="Whether a swapped row's score refers to the data's order or to the order shown.",
        ),
    ] = None,
    encoding: common.Encoding = None,
    study: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The texts and pool of a score file, or a run's moved study file."
        ),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Have a hosted model suggest causes.")
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="The model for --explain. Default: $SHOTORDER_EXPLAIN_MODEL."
        ),
    ] = None,
    endpoint: common.EndpointOption = None,
    private: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run's replies, for --explain.")
    ] = None,
    cache: common.Cache = None,
    supplied: common.Supplied = None,
) -> None:
    """Pass or fail a prompt, a judge or a change to one. Only PASS exits with 0."""
    from shotorder.data.files import Access
    from shotorder.gate.file_rows import FileOptions
    from shotorder.gate.schema import DEFAULT_RULE
    from shotorder.report.consistency import all_effects
    from shotorder.run.check import JSON, MARKDOWN, PAGE, CheckOptions, run_check

    if not explain and (model or endpoint):
        raise InputError("--model and --endpoint are for --explain; add that, or remove them")
    explainer = (model or os.environ.get("SHOTORDER_EXPLAIN_MODEL")) if explain else None
    if explain and not explainer:
        raise InputError("--explain needs --model ID, as the endpoint names it")
    given = {"threshold": threshold, "risk": risk and risk.lower(), "classes": classes}
    given |= {"min_items": min_items, "max_failed": max_failed}
    settings = {key: value for key, value in given.items() if value is not None}
    request = CheckOptions(
        source,
        settings,
        Access(cache, supplied),
        out,
        json,
        scale,
        study,
        private,
        explainer,
        endpoint,
        FileOptions.parse(columns or [], values or [], sides, encoding),
        baseline,
        rule or DEFAULT_RULE,
        limit or [],
    )
    report = run_check(request)
    _list("", report.verdict)
    # With a baseline, the question is the change and not the examples.
    if not baseline:
        _list("Findings:", all_effects(report))
        _list("For a person to review:", report.review)
    if explanation := report.explanation:
        causes = [
            f"{cause.cause} ({', '.join(cause.example_config_ids)})" for cause in explanation.causes
        ]
        if explanation.failure:
            causes.append(explanation.failure)
        _list("Suggested causes (model-written):", causes)
    say(f"Report: {request.folder / PAGE}\nJSON: {json or request.folder / JSON}")
    say(f"Markdown: {request.folder / MARKDOWN}")
    if not report.passed:
        raise typer.Exit(1)


def _list(heading: str, lines: list[str]) -> None:
    if heading and lines:
        say(heading)
    for line in lines[:_MOST_LINES]:
        say(("  " if heading else "") + " ".join(line.split()))
    if len(lines) > _MOST_LINES:
        say(f"  ... and {len(lines) - _MOST_LINES:,} more in the report")

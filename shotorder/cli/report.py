"""`shotorder report`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from shotorder.cli import common
from shotorder.errors import InputError


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN...", help="One run, or several of any tasks and models to compare."
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. Default: the first run.")
    ] = None,
    export: Annotated[
        bool,
        typer.Option(
            "--export",
            help="Also write figures as SVG and PDF, tables as CSV, and the table of several "
            "runs as Markdown and LaTeX.",
        ),
    ] = False,
    text: Annotated[
        bool,
        typer.Option("--text", help="Show the inputs that flip, with their answers. Needs --out."),
    ] = False,
    cache: common.Cache = None,
    supplied: common.Supplied = None,
    allow_task_code: common.AllowTaskCode = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Print every finding.")] = False,
) -> None:
    """Write a run's report again, or compare several runs. This loads no model."""
    from shotorder.cli.ending import show_ending, show_joint
    from shotorder.data.files import Access
    from shotorder.report.flips import flips_of, flips_table
    from shotorder.report.page import EXPORTS
    from shotorder.report.write import JointFinding, write_report
    from shotorder.run.attempt import refuse_other_run
    from shotorder.store.folder import REPORT, RunFolder

    folders, out = [RunFolder.open(run) for run in runs], out or runs[0]
    refuse_other_run(out, runs[0], "--out")
    if text and any(out.resolve().is_relative_to(run.resolve()) for run in runs):
        raise InputError("A run folder holds no data set text; give --text an --out outside it")
    access = Access(cache, supplied, allow_task_code=allow_task_code)
    texts = None
    if text:
        folders[0].refuse_unfinished()
        texts = flips_table(flips_of(folders[0], folders[0].dataset(access)), by_order=False)
    said = write_report(folders, out, export, texts, access)
    paths = [f"Report: {out / REPORT}", *[f"Exports: {out / EXPORTS}"] * export]
    if isinstance(said, JointFinding):
        show_joint(said, paths)
    elif verbose:
        show_ending([], replace(said, also=said.also + said.evidence), runs[0], paths, most=10**9)
    else:
        show_ending([], said, runs[0], paths)

"""What `run` and `search` share: their options, and showing the plan or the result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shotorder import limits
from shotorder.errors import InputError

if TYPE_CHECKING:
    from shotorder.run.opening import PinnedStudy
    from shotorder.run.options import Options
    from shotorder.store.formats import Search

Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The run folder. Default: a new one under runs/.")
]
PlanOnly = Annotated[
    bool, typer.Option("--plan-only", help="Freeze and show the plan; load no weights.")
]
Resume = Annotated[
    bool, typer.Option("--resume", help="Finish the run in --out, keeping what it saved.")
]
Reuse = Annotated[
    Path | None,
    typer.Option(metavar="RUN", help="Take identical scores and replies from this run."),
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this Ray cluster, or `local`.")
]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=limits.WORKERS,
        metavar="N",
        help="The number of Ray workers. Default: all that fit.",
    ),
]
Concurrency = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=limits.CONCURRENCY,
        metavar="N",
        help="How many calls to make at a time. Default: 4, or 1 for a Python model.",
    ),
]
Timeout = Annotated[
    float,
    typer.Option(min=0.01, max=86_400, metavar="SECONDS", help="How long to wait for one call."),
]
Retries = Annotated[
    int,
    typer.Option(
        min=0, max=100, metavar="N", help="How often to retry after a time-out, a 429 or a 5xx."
    ),
]
AcceptOutages = Annotated[
    bool,
    typer.Option(
        "--accept-outages", help="If all retries of a call fail, count its answer as failed."
    ),
]


def named_study(study: str | None, options: "Options", plan_only: bool) -> str | None:
    """To resume with no study is to go on with the plan in `--out`."""
    from shotorder.store.folder import PLAN

    if plan_only and (options.smoke or options.resume or options.reuse):
        flag = "--smoke" if options.smoke else "--resume" if options.resume else "--reuse"
        raise InputError(f"{flag} scores and --plan-only doesn't; give one of them")
    if study is not None or not options.resume:
        return study
    if not (options.out and (options.out / PLAN).is_file()):
        raise InputError("--resume needs --out DIR with a plan in it, or the study's file")
    return str(options.out / PLAN)


def begun_search(options: "Options") -> "Search | None":
    """The rule of the search that is being resumed."""
    from shotorder.store.folder import PLAN, read_plan

    if options.resume and options.out and (options.out / PLAN).is_file():
        return read_plan(options.out / PLAN).search
    return None


def run_and_show(study: "PinnedStudy", options: "Options", plan_only: bool, verbose: bool) -> None:
    from shotorder.cli import display
    from shotorder.cli.progress import ProgressBars
    from shotorder.run.run import freeze_only
    from shotorder.run.study import run_study

    if plan_only:
        with ProgressBars() as progress:
            experiment, folder, cost = freeze_only(study, options, progress)
        display.show_plan(experiment, folder, cost)
        return
    with ProgressBars() as progress:
        folder = run_study(study, options, progress)
    display.show_run(folder, study.dataset, verbose)

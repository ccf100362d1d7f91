"""`shotorder run`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shotorder import limits
from shotorder.cli import common
from shotorder.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from shotorder.data.files import Access
    from shotorder.running.opening import PinnedStudy


def run(
    study: common.StudyArgument = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder. Default: new, under runs/.")
    ] = None,
    private: common.Private = None,
    cache: common.Cache = None,
    supplied: common.Supplied = None,
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Score two items, and project the full run's cost.")
    ] = False,
    plan_only: Annotated[
        bool, typer.Option("--plan-only", help="Freeze and show the plan; load no weights.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish the run in --out, keeping what it saved.")
    ] = False,
    reuse: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Take identical scores and replies from this run."),
    ] = None,
    engine: common.EngineOption = None,
    verify: common.Verify = None,
    no_float32_check: common.NoFloat32Check = False,
    threads: common.Threads = None,
    device: common.Device = "cpu",
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Work on this Ray cluster, or `local`.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=limits.WORKERS, metavar="N", help="Default: all that fit."),
    ] = None,
    endpoint: common.Endpoints = None,
    concurrency: Annotated[
        int, typer.Option(min=1, max=limits.CONCURRENCY, metavar="N", help="Calls at a time.")
    ] = 4,
    timeout: Annotated[
        float, typer.Option(min=0.01, max=86_400, metavar="SECONDS", help="For one call.")
    ] = 120,
    retries: Annotated[
        int, typer.Option(min=0, max=100, metavar="N", help="After a time-out, 429 or 5xx.")
    ] = 6,
    accept_outages: Annotated[
        bool,
        typer.Option("--accept-outages", help="Count calls that outlast the retries as failed."),
    ] = False,
    allow_remote_code: common.AllowRemoteCode = False,
    allow_task_code: common.AllowTaskCode = False,
) -> None:
    """Freeze the plan, score it, verify it with lm-eval, and summarise."""
    from shotorder.backends.interface import Connection
    from shotorder.cli import display
    from shotorder.cli.progress import ProgressBars
    from shotorder.data.files import Access
    from shotorder.report.provenance import describe_reuse
    from shotorder.running.opening import open_study
    from shotorder.running.options import Options
    from shotorder.running.run import freeze_only, run_study
    from shotorder.store.folder import PLAN

    if plan_only and (smoke or resume or reuse):
        flag = "--smoke" if smoke else "--resume" if resume else "--reuse"
        raise InputError(f"{flag} scores and --plan-only doesn't; give one of them")
    if resume and study is None:
        if not (out and (out / PLAN).is_file()):
            raise InputError("--resume needs --out DIR with a plan in it, or the study's file")
        study = str(out / PLAN)
    access = Access(cache, supplied, allow_remote_code, allow_task_code)
    connection = Connection(tuple(endpoint or ()), concurrency, timeout, retries, accept_outages)
    options = Options(
        out,
        private,
        smoke,
        engine,
        verify,
        threads,
        device,
        resume,
        ray,
        workers,
        connection,
        reuse,
        not no_float32_check,
    )
    pinned = _smoke_default(access) if smoke and study is None else open_study(study, access)
    if plan_only:
        with ProgressBars() as progress:
            experiment, folder, cost = freeze_only(pinned, options, progress)
        display.show_plan(experiment, folder, cost)
        return
    with ProgressBars() as progress:
        folder = run_study(pinned, options, progress)
    display.show_run(folder)
    if reused := describe_reuse(folder):
        common.say(f"Reused: {reused}.")


def _smoke_default(access: "Access") -> "PinnedStudy":
    from shotorder.running.opening import open_study

    reference = open_study(None, access)
    data = reference.resources.study.data
    try:
        reference.resources.fetch_data()
    except UnavailableError:
        example = open_study("example", access)
        common.warn(
            f"The reference study's data ({data.hub}, {data.config}) is neither cached nor "
            "reachable. To get it, run `shotorder prepare` online, or with --from DIR.\n"
            f"Smoking the bundled example, {example.resources.study.name}, instead."
        )
        return example
    return reference

"""`shotorder run`"""

from typing import TYPE_CHECKING, Annotated

import typer

from shotorder.cli import common, running
from shotorder.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from shotorder.data.files import Access
    from shotorder.run.opening import PinnedStudy
    from shotorder.run.options import Options


def run(
    study: common.StudyArgument = None,
    out: running.Out = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID",
            help="Use this model in place of the study's. Repeat it to compare several.",
        ),
    ] = None,
    private: common.Private = None,
    cache: common.Cache = None,
    supplied: common.Supplied = None,
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Score two items, and project the full run's cost.")
    ] = False,
    plan_only: running.PlanOnly = False,
    resume: running.Resume = False,
    reuse: running.Reuse = None,
    engine: common.EngineOption = None,
    verify: common.Verify = None,
    no_float32_check: common.NoFloat32Check = False,
    threads: common.Threads = None,
    device: common.Device = "cpu",
    ray: running.Ray = None,
    workers: running.Workers = None,
    endpoint: common.Endpoints = None,
    concurrency: running.Concurrency = None,
    timeout: running.Timeout = 120,
    retries: running.Retries = 6,
    accept_outages: running.AcceptOutages = False,
    allow_remote_code: common.AllowRemoteCode = False,
    allow_task_code: common.AllowTaskCode = False,
    allow_code: common.AllowCode = False,
    max_cost: common.MaxCost = None,
    price: common.PriceOption = None,
    verbose: common.Verbose = False,
) -> None:
    """Run a study, and say whether order changes the answers."""
    from shotorder.backends.interface import Connection
    from shotorder.data.files import Access
    from shotorder.run.models import with_models
    from shotorder.run.opening import open_study
    from shotorder.run.options import Options

    access = Access(cache, supplied, allow_remote_code, allow_task_code, allow_code)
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
        common.money_of(max_cost, price),
    )
    if model and model[1:]:
        _compare(study, model, access, options, plan_only)
        return
    if model:
        (pinned,) = with_models(study, model, access)
    else:
        study = running.named_study(study, options, plan_only)
        pinned = _smoke_default(access) if smoke and study is None else open_study(study, access)
    running.run_and_show(pinned, options, plan_only, verbose)


def _compare(
    study: str | None, models: list[str], access: "Access", options: "Options", plan_only: bool
) -> None:
    from shotorder.cli.ending import show_joint
    from shotorder.cli.progress import ProgressBars
    from shotorder.report.page import EXPORTS
    from shotorder.report.write import write_joint_report
    from shotorder.run.models import run_each, with_models
    from shotorder.store.folder import REPORT, RunFolder

    if plan_only or options.smoke or options.reuse:
        raise InputError("--plan-only, --smoke and --reuse take one --model at a time")
    if options.resume and not options.out:
        raise InputError("--resume needs --out DIR")
    with ProgressBars() as progress:
        studies = with_models(study, models, access)
        out = RunFolder.create(options.out, studies[0].dataset.study.name).path
        folders = list(run_each(studies, out, options, progress))
        progress.stage("Comparing the models")
        finding = write_joint_report(folders, out, export=True)
    notes = [f"Run folders: {out}", f"Report: {out / REPORT}"]
    if private := folders[0].manifest().private_folder:
        notes.insert(1, f"Private text: {(folders[0].path / private).resolve().parent}")
    show_joint(finding, [*notes, f"Table and figures for a paper: {out / EXPORTS}"])


def _smoke_default(access: "Access") -> "PinnedStudy":
    from shotorder.run.opening import open_study

    reference = open_study(None, access)
    data = reference.dataset.study.data
    try:
        reference.dataset.fetch()
    except UnavailableError:
        example = open_study("example", access)
        common.warn(
            f"The reference study's data ({data.hub}, {data.config}) is neither cached nor "
            "reachable. To get it, run `shotorder prepare` online, or with --from DIR.\n"
            f"Smoking the bundled example, {example.dataset.study.name}, instead."
        )
        return example
    return reference

"""`shotorder confirm`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from shotorder.cli import common


def confirm(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run with reserved items.")],
    choose: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="The condition to test.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="RULE",
            help="How to pick the condition: accuracy (the default), global-entropy or "
            "local-entropy. A judge is picked by agreement.",
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="CONDITION",
            help="What to test it against. Default: the same examples in forward order, or "
            "zero-shot if that did better.",
        ),
    ] = None,
    vote: Annotated[
        int | None,
        typer.Option(
            metavar="K",
            help="Test a remedy against the given order: sort each list, and vote over K orders. "
            "1 only sorts.",
        ),
    ] = None,
    calibration: Annotated[
        str | None,
        typer.Option(metavar="none|batch", help="Whether to calibrate the vote. Default: none."),
    ] = None,
    study: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The study file, if it has moved and has private request fields."
        ),
    ] = None,
    private: common.Private = None,
    cache: common.Cache = None,
    supplied: common.Supplied = None,
    engine: common.EngineOption = None,
    verify: common.Verify = None,
    threads: common.Threads = None,
    device: common.Device = "cpu",
    endpoint: common.Endpoints = None,
    allow_remote_code: common.AllowRemoteCode = False,
    allow_task_code: common.AllowTaskCode = False,
    allow_code: common.AllowCode = False,
    max_cost: common.MaxCost = None,
    price: common.PriceOption = None,
    verbose: common.Verbose = False,
) -> None:
    """Test the best prompt, or a vote, on the reserved items."""
    from shotorder.backends.interface import Connection
    from shotorder.cli import display
    from shotorder.cli.ending import finding_of
    from shotorder.cli.progress import ProgressBars
    from shotorder.data.files import Access
    from shotorder.export.choice import verdict_of
    from shotorder.report.finding import Advice
    from shotorder.report.flips import write_flips
    from shotorder.report.write import write_report
    from shotorder.run.confirm import ConfirmOptions, confirm_run
    from shotorder.run.options import Options
    from shotorder.store.folder import RunFolder

    folder, access = (
        RunFolder.open(run),
        Access(cache, supplied, allow_remote_code, allow_task_code, allow_code),
    )
    options = Options(
        private=private,
        engine=engine,
        verify=verify,
        threads=threads,
        device=device,
        connection=Connection(tuple(endpoint or ())),
        money=common.money_of(max_cost, price),
    )
    with ProgressBars() as progress:
        wanted = ConfirmOptions(
            choose, by, baseline, study, vote, calibration and calibration.lower()
        )
        confirmed = confirm_run(folder, wanted, access, options, progress)
        progress.stage("Writing the report")
        for run_folder in (confirmed, folder):
            write_report([run_folder], run_folder.path, access=access)
        write_flips(confirmed, dataset := folder.dataset(access))
    finding = finding_of(confirmed)
    if not vote:
        verdict = verdict_of(folder)
        advice = Advice([verdict.sentence], "export" if verdict.is_recommended else None)
        commands = advice.commands(folder.plan(), folder.manifest())
        finding = replace(finding, advice=[*finding.advice, verdict.sentence], next=commands)
    display.show_run(confirmed, dataset, verbose, finding, folder.path)

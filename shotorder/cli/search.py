"""`shotorder search`"""

from dataclasses import replace
from typing import Annotated

import typer

from shotorder.cli import common, running


def search(
    study: common.StudyArgument = None,
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE|N",
            help="A share of the full run's cost, or a number of tokens. For written answers, it "
            "is a number of calls. Default: 10%.",
        ),
    ] = None,
    calibration: Annotated[
        str | None,
        typer.Option(
            metavar="auto|none|batch",
            help="Whether to calibrate. Default: auto, which takes whichever does better.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The seed for the order of items and conditions. Default: 0."
        ),
    ] = None,
    out: running.Out = None,
    private: common.Private = None,
    cache: common.Cache = None,
    supplied: common.Supplied = None,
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
    """Find the best condition within a budget, and test it on reserved items."""
    from shotorder.backends.interface import Connection
    from shotorder.data.files import Access
    from shotorder.errors import InputError
    from shotorder.run.opening import open_study
    from shotorder.run.options import Options
    from shotorder.run.search_budget import asked_search

    options = Options(
        out=out,
        private=private,
        engine=engine,
        verify=verify,
        threads=threads,
        device=device,
        resume=resume,
        ray=ray,
        workers=workers,
        connection=Connection(tuple(endpoint or ()), concurrency, timeout, retries, accept_outages),
        reuse=reuse,
        float32_check=not no_float32_check,
        money=common.money_of(max_cost, price),
    )
    study = running.named_study(study, options, plan_only)
    pinned = open_study(
        study, Access(cache, supplied, allow_remote_code, allow_task_code, allow_code)
    )
    if pinned.confirmation:
        raise InputError(f"{study} can't be searched; name its study file")
    asked = asked_search(pinned.search or running.begun_search(options), budget, calibration, seed)
    # Another run's plan, or other flags, give a plan that no file holds yet.
    frozen = pinned.frozen if asked == pinned.search else None
    running.run_and_show(replace(pinned, frozen=frozen, search=asked), options, plan_only, verbose)

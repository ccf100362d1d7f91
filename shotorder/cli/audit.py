"""`shotorder audit`"""

from pathlib import Path
from typing import Annotated

import typer

from shotorder.cli import common
from shotorder.cli.common import say
from shotorder.errors import InputError


def audit(
    run: Annotated[Path | None, typer.Argument(metavar="[RUN]", help="The same as --out.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run. Default: the newest under runs/.")
    ] = None,
    private: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Check the prompts kept here too.")
    ] = None,
    cache: common.Cache = None,
    supplied: common.Supplied = None,
    rescore: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="Score N random records again, in each confirmation too.",
        ),
    ] = 0,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="Rescore through this server.")
    ] = None,
    engine: Annotated[
        str | None,
        typer.Option(
            metavar="vllm|llama.cpp", help="The kind of server at --endpoint. Default: the run's."
        ),
    ] = None,
    threads: common.Threads = None,
    device: common.Device = "cpu",
    allow_remote_code: common.AllowRemoteCode = False,
    allow_task_code: common.AllowTaskCode = False,
    allow_code: common.AllowCode = False,
) -> None:
    """Check a run and its confirmations against their plan, the data and their own arithmetic."""
    from shotorder.audit.audit import audit_run
    from shotorder.audit.rescore import Rescoring
    from shotorder.data.files import Access
    from shotorder.store.folder import RunFolder

    if run and out:
        raise InputError("RUN and --out both name the run; give one of them")
    if endpoint is not None and not (rescore and endpoint.strip()):
        raise InputError("--endpoint takes a server's address, and is for --rescore N")
    if engine and not endpoint:
        raise InputError("--engine says what is at --endpoint; give both, or neither")
    if endpoint and (threads or device != "cpu"):
        raise InputError("--threads and --device are for a local model; remove them or --endpoint")
    folder = RunFolder.open(run or out)
    access = Access(cache, supplied, allow_remote_code, allow_task_code, allow_code)
    common.warn(f"Auditing {folder.path}...")
    log = audit_run(
        folder,
        access,
        private,
        Rescoring(rescore, device, threads, endpoint, engine and engine.lower()),
    )
    for line in log.discrepancies:
        say(line)
    if log.count:
        unlisted = log.count - len(log.discrepancies)
        more = f" ({unlisted:,} of them not listed)" if unlisted else ""
        say(f"Audit FAILED for {folder.path}. Discrepancies: {log.count:,}{more}.")
        if log.cause:
            say(log.cause)
        raise typer.Exit(1)
    say(f"Audit passed for {folder.path}.")
    for note in log.notes:
        say(note)
    say("The report itself wasn't checked. `shotorder report RUN --out DIR` writes your own.")

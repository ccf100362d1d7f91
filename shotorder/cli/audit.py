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
    threads: common.Threads = None,
    device: common.Device = "cpu",
    allow_remote_code: common.AllowRemoteCode = False,
    allow_task_code: common.AllowTaskCode = False,
) -> None:
    """Recheck a run and its confirmations, with code that shares no logic with `run`."""
    from shotorder.audit.audit import audit_run
    from shotorder.audit.rescore import Rescoring
    from shotorder.data.files import Access
    from shotorder.store.folder import RunFolder

    if run and out:
        raise InputError("RUN and --out both name the run; give one of them")
    folder = RunFolder.open(run or out)
    access = Access(cache, supplied, allow_remote_code, allow_task_code)
    common.warn(f"Auditing {folder.path}...")
    log = audit_run(folder, access, private, Rescoring(rescore, device, threads))
    for line in log.discrepancies:
        say(line)
    if log.count:
        unlisted = log.count - len(log.discrepancies)
        more = f" ({unlisted:,} of them not listed)" if unlisted else ""
        say(f"Audit FAILED for {folder.path}. Discrepancies: {log.count:,}{more}.")
        raise typer.Exit(1)
    say(f"Audit passed for {folder.path}.")
    for note in log.notes:
        say(note)

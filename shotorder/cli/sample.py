"""`shotorder sample`"""

from pathlib import Path
from typing import Annotated

import typer

from shotorder.cli.common import say
from shotorder.errors import InputError

SAMPLES = ("tickets-pool.csv", "tickets-items.csv", "headlines.csv", "notes.jsonl", "replies.csv")


def sample(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help=f"Any of {', '.join(SAMPLES)}.")
    ],
) -> None:
    """Copy small, invented data sets into the current folder."""
    from shotorder.study.load import BUNDLED

    for name in names:
        if name not in SAMPLES:
            raise InputError(f"There is no sample {name!r}. The samples are {', '.join(SAMPLES)}.")
        if Path(name).exists():
            raise InputError(f"{name} already exists here")
    for name in names:
        Path(name).write_bytes((BUNDLED / name).read_bytes())
        say(f"Wrote {name}.")

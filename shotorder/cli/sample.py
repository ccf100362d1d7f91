"""`shotorder sample`"""

from pathlib import Path
from typing import Annotated

import typer

from shotorder.cli.common import say
from shotorder.errors import InputError

SAMPLES = ("headlines.csv", "notes.jsonl", "replies.csv")


def sample(
    name: Annotated[str, typer.Argument(metavar="NAME", help=f"One of {', '.join(SAMPLES)}.")],
) -> None:
    """Copy a small, invented data set into the current folder."""
    from shotorder.study.load import BUNDLED

    if name not in SAMPLES:
        raise InputError(f"There is no sample {name!r}. The samples are {', '.join(SAMPLES)}.")
    if Path(name).exists():
        raise InputError(f"{name} already exists here")
    Path(name).write_bytes((BUNDLED / name).read_bytes())
    say(f"Wrote {name}.")

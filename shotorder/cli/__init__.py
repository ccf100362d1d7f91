"""The `shotorder` command. Commands import their machinery late, so that `--help` is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence

import typer

from shotorder.cli import audit, check, confirm, export, init, prepare, report, run, sample, search
from shotorder.cli.common import escape_unencodable, friendly, survive_closed_pipes

app = typer.Typer(
    help="Find out whether the order of a prompt's examples, documents or tools changes a model's "
    "answers, and fix it.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: list[Callable[..., None]] = [
    init.init,
    run.run,
    report.report,
    confirm.confirm,
    search.search,
    export.export,
    check.check,
    audit.audit,
    prepare.prepare,
    sample.sample,
]
for command in _COMMANDS:
    app.command()(friendly(command))


def main(arguments: Sequence[str] | None = None) -> None:
    survive_closed_pipes()
    escape_unencodable()
    # oneDNN reads this when torch is imported. Any other value lets it round float32 products.
    os.environ["ONEDNN_DEFAULT_FPMATH_MODE"] = "STRICT"
    # Importing torch and Transformers makes a million lasting objects. Searching them for garbage,
    # as they come and again at exit, takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(list(sys.argv[1:] if arguments is None else arguments), prog_name="shotorder")

"""`shotorder export`"""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from shotorder.cli import common


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished search or run.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, outside the run.")],
    choose: Annotated[
        str | None,
        typer.Option(metavar="CONDITION", help="Default: a search's choice, or a run's best."),
    ] = None,
    calibration: Annotated[
        str | None,
        typer.Option(metavar="none|batch", help="Default: a search's own, and else none."),
    ] = None,
    cache: common.Cache = None,
    supplied: common.Supplied = None,
    allow_remote_code: common.AllowRemoteCode = False,
    allow_task_code: common.AllowTaskCode = False,
) -> None:
    """Write one condition's prompt, answers and calibration, and an lm-eval task."""
    from shotorder.data.files import Access
    from shotorder.export.document import PROMPT
    from shotorder.export.write import export_run
    from shotorder.store.folder import RunFolder

    access = Access(cache, supplied, allow_remote_code, allow_task_code)
    calibration = calibration and calibration.lower()
    choice, parts = export_run(RunFolder.open(run), choose, calibration, out, access)
    common.say(f"Exported {choice.name}{' with batch calibration' if choice.offsets else ''}.")
    for sentence in filter(None, [choice.verdict, choice.warning]):
        common.say(textwrap.fill(sentence, 100, break_on_hyphens=False))
    for part in parts:
        common.say(f"\nPrompt: {part.folder / PROMPT}")
        common.say(f"Python: shotorder.load_prompt({str(part.folder)!r}).render(row)")
        for warning in part.warnings:
            common.say(textwrap.fill(f"Warning: {warning}", 100))
        lacking = "no task, as that needs likelihoods and labelled items"
        common.say(f"lm-eval: {part.command or lacking}")

"""`shotorder export`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shotorder.cli import common

if TYPE_CHECKING:
    from shotorder.export.choice import Choice


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished search or run.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, outside the run.")],
    choose: Annotated[
        str | None,
        typer.Option(
            metavar="CONDITION",
            help="The prompt to export. Default: the one that the run recommends.",
        ),
    ] = None,
    calibration: Annotated[
        str | None,
        typer.Option(
            metavar="none|batch", help="Whether to calibrate. Default: as the run recommends."
        ),
    ] = None,
    vote: Annotated[
        int | None,
        typer.Option(metavar="K", help="Sort each list, and vote over K orders. 1 only sorts."),
    ] = None,
    cache: common.Cache = None,
    supplied: common.Supplied = None,
    allow_remote_code: common.AllowRemoteCode = False,
    allow_task_code: common.AllowTaskCode = False,
) -> None:
    """Write a run's prompt, or a vote over its orders, for your application."""
    from shotorder.data.files import Access
    from shotorder.export.document import PROMPT
    from shotorder.export.write import export_run
    from shotorder.store.folder import RunFolder

    access = Access(cache, supplied, allow_remote_code, allow_task_code)
    calibration = calibration and calibration.lower()
    folder = RunFolder.open(run)
    choice, parts = export_run(folder, choose, calibration, vote, out, access)
    for sentence in _sentences(choice, is_judge=bool(folder.plan().criteria)):
        common.say_wrapped(sentence)
    for part in parts:
        common.say(f"\nPrompt: {part.folder / PROMPT}")
        common.say(f"Python: shotorder.load_prompt({str(part.folder)!r}).ask(row, model)")
        for warning in part.warnings:
            common.say_wrapped(f"Warning: {warning}")
        if vote:
            continue
        if not part.command:
            common.say_wrapped(f"There is no task for lm-eval. {part.why_no_task}")
            continue
        if choice.offsets:
            common.say("lm-eval's scores and accuracy will be those without the calibration.")
        common.say(f"lm-eval: {part.command}")


def _sentences(choice: "Choice", is_judge: bool) -> Iterator[str]:
    from shotorder.report.remedies import title_of
    from shotorder.report.wording import counted, percent

    if choice.votes:
        remedy = title_of(choice.votes, choice.prompt.calibration)
        yield f"Exported {remedy}, for the prompt {choice.prompt.condition}."
    else:
        yield f"Exported {choice.prompt}."
    if (tested := choice.held_out) and not choice.votes:
        items = counted(tested.items, "reserved item")
        if tested.earlier_uses:
            items = f"{counted(tested.items, 'reserved item')} (use {tested.earlier_uses + 1})"
        verb = "agrees with people to" if is_judge else "scores"
        yield f"On {items} it {verb} {percent(tested.accuracy)}."
    if choice.verdict or choice.cautions:
        yield " ".join(filter(None, [choice.verdict, *choice.cautions]))
    if choice.passed_over:
        yield f"The run's verdict recommends another prompt: {choice.passed_over}."

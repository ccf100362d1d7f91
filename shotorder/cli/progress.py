"""Progress on standard error: bars in a terminal, and occasional lines in a log."""

import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn

from shotorder.cli.common import printable, warn
from shotorder.run.options import Observer

_LOG_SECONDS = 15


class ProgressBars(Observer):
    def __init__(self) -> None:
        console = Console(file=sys.stderr)
        self._is_live = console.is_terminal
        self._bars = Progress(
            *("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not self._is_live,
        )
        self._tasks: dict[str, TaskID] = {}
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bars.stop()

    def stage(self, name: str, total: int | None = None) -> None:
        if total is None:
            self._bars.console.print(f"{name}...", highlight=False)
        else:
            self._tasks[name] = self._bars.add_task(name, total=total)

    def note(self, text: str) -> None:
        self._bars.console.print(printable(text), highlight=False, markup=False, soft_wrap=True)

    def advance(self, name: str, steps: int = 1) -> None:
        self._bars.advance(self._tasks[name], steps)
        task = self._bars.tasks[self._tasks[name]]
        if not self._is_live and (task.finished or time.monotonic() - self._logged > _LOG_SECONDS):
            warn(f"{name}: {task.completed:,.0f} of {task.total:,.0f}")
            self._logged = time.monotonic()

"""What a test of a judge's configuration on the reserved items showed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from shotorder.analysis.differences import Difference
from shotorder.analysis.document import INLINE
from shotorder.analysis.intervals import ALPHA
from shotorder.errors import InputError
from shotorder.judge.errors import errors_of
from shotorder.report.numbers import counted, p_clause
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Confirmation


@dataclass(frozen=True)
class JudgeConfirmation:
    """An entry of `confirmations` in a judge's `analysis.json`."""

    folder: str
    confirmation: Confirmation | None = field(default=None, metadata=INLINE)
    # Those that have people's scores, and an answer under both configurations.
    items: int = 0
    # From the baseline to the choice, as a share of the scale.
    error_growth: Difference | None = None
    scale_range: float | None = None

    @property
    def sentence(self) -> str:
        use, growth = self.confirmation, self.error_growth
        if not use:
            return f"The confirmation {self.folder} has no result, but used the reserved items."
        if not growth:
            return (
                f"{use.choice} couldn't be tested against {use.baseline}: no reserved item has "
                "people's score and an answer under both."
            )
        lead = f"On {counted(self.items, 'held-out item')}"
        if use.earlier_uses:
            lead = f"On reserved items that are no longer held out (use {use.earlier_uses + 1})"
        form = "+z.2f" if self.scale_range else "+z.1%"
        delta, low, high = (
            format(each * (self.scale_range or 1), form)
            for each in (growth.delta, *growth.interval)
        )
        verdict = "that could be chance, so don't count on a gain"
        if growth.p < ALPHA:
            verdict = f"{use.choice if growth.delta < 0 else use.baseline} is closer to people"
        return (
            f"{lead}, the error of {use.choice} against people's scores differs from that of "
            f"{use.baseline} by {delta} (95% interval {low} to {high}, {p_clause(growth.p)}): "
            f"{verdict}."
        )


def judge_confirmations(run: RunFolder) -> Iterator[JudgeConfirmation]:
    """Of a run's uses of its reserved items, or of a confirmation's own folder."""
    if run.plan().confirmation:
        yield _tested(run, ".")
    for use in run.manifest().reserved_uses:
        folder = RunFolder(run.path / Path(use.folder).name)
        try:
            folder.refuse_unfinished()
        except InputError:
            yield JudgeConfirmation(use.folder)
        else:
            is_own = folder.manifest().plan_sha256 == use.plan_sha256
            yield _tested(folder, use.folder) if is_own else JudgeConfirmation(use.folder)


def _tested(folder: RunFolder, name: str) -> JudgeConfirmation:
    use, errors = folder.plan().confirmation, errors_of(folder)
    if not (use and errors.items and errors.of.keys() >= {use.baseline, use.choice}):
        return JudgeConfirmation(name, use)
    growth = errors.growth(use.baseline, use.choice)
    return JudgeConfirmation(name, use, errors.items, growth, errors.width)

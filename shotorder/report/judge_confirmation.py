"""What a test of a judge's configuration on the reserved items showed."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from shotorder.analysis.differences import Difference
from shotorder.analysis.document import INLINE
from shotorder.analysis.intervals import ALPHA
from shotorder.report.numbers import counted, p_clause
from shotorder.search.standings import Standings, confirmations
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Confirmation
from shotorder.store.results import read_parts, without_failures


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
    for name, folder in confirmations(run):
        yield _tested(folder, name) if folder else JudgeConfirmation(name)


def _tested(folder: RunFolder, name: str) -> JudgeConfirmation:
    use, parts = folder.plan().confirmation, without_failures(read_parts(folder))
    standings = Standings.of(parts)
    if not (use and standings.items and standings.metric.keys() >= {use.baseline, use.choice}):
        return JudgeConfirmation(name, use)
    widths = {results.part.width for results in parts}
    growth = standings.gain(use.baseline, over=use.choice)
    return JudgeConfirmation(
        name, use, standings.items, growth, None if len(widths) > 1 else widths.pop()
    )

"""What limits a finding: collapsed predictions, and the model's own noise."""

from collections.abc import Iterator

from shotorder.analysis.analyse import Analysis
from shotorder.report.numbers import counted, percent
from shotorder.report.statement import Rank, Statement
from shotorder.store.formats import Manifest
from shotorder.store.results import Results


def collapse_statements(analysis: Analysis) -> Iterator[Statement]:
    names = [name for name, each in analysis.conditions.items() if each.collapsed]
    if names:
        listed = f" ({', '.join(names)})" if len(names) <= 4 else ""
        yield Statement(
            Rank.ALL_COLLAPSED if len(names) == len(analysis.conditions) else Rank.UNCLEAR,
            f"In {len(names):,} of {counted(len(analysis.conditions), 'condition')}{listed} the "
            "model predicts nearly one class, and accuracy there says little about skill",
            "rework the prompt or try another model",
        )


def cautions(results: Results, manifest: Manifest, analysis: Analysis) -> Iterator[str]:
    if noise := manifest.noise:
        doubt = " Effects of that size may be rounding." if noise.changed_predictions else ""
        yield (
            f"Scores are in {noise.dtype}, which by itself changed {noise.changed_predictions} of "
            f"{counted(noise.records, 'sampled prediction')}.{doubt}"
        )
    if not results.has_scores:
        yield from _written(analysis)


def _written(analysis: Analysis) -> Iterator[str]:
    repeats = analysis.repeats
    if not repeats:
        yield "Without `generation.repeats`, a flip can't be told apart from the model's own noise."
    elif repeats.identical_prompts is not None:
        orders = "" if repeats.orders is None else f", and two orders on {percent(repeats.orders)}"
        yield (
            f"Identical prompts disagree on {percent(repeats.identical_prompts)} of answers"
            f"{orders}. Other figures use the first repeat."
        )
    if repaired := analysis.repaired:
        yield f"Answers given only after a repair prompt, which can sway them: {repaired:,}."

"""The last lines of a run: its finding, fitted to one screen."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from shotorder.cli.common import say, wrap
from shotorder.report.finding import RUN, Finding
from shotorder.report.write import JointFinding
from shotorder.store.folder import ANALYSIS, RunFolder, read_json

MOST_LINES = 25
# Of a judge with many criteria, this many figures are kept before a caution is cut.
_KEPT_FIGURES = 6


def finding_of(folder: RunFolder) -> Finding:
    return Finding(**read_json(folder.path / ANALYSIS)["findings"])


def show_ending(
    heading: Sequence[str],
    finding: Finding,
    run: Path,
    notes: Sequence[str],
    flips: Sequence[Sequence[str]] = (),
    most: int = MOST_LINES,
) -> None:
    """What doesn't fit is left to the report: first the examples of flips, and last a caution."""
    answer = wrap(finding.real[0])
    figures = [wrap(sentence, "  - ", "    ") for sentence in finding.real[1:]]
    also = [wrap(sentence, "  - ", "    ") for sentence in finding.also]
    cautions = [wrap(sentence, "Caution: ", "  ") for sentence in finding.cautions]
    advice = wrap(" ".join(finding.advice))
    for command in finding.next:
        advice.append("Next: " + command.replace(RUN, shlex.quote(str(run)), 1))
    shown_flips, left_out = list(flips), 0

    def screen() -> list[str]:
        more = [f"  - The report has {left_out:,} more findings or cautions."] * bool(left_out)
        results = [*answer, *(line for lines in (*figures, *also) for line in lines), *more]
        examples = [line for lines in shown_flips for line in lines]
        paragraphs = [
            heading,
            results,
            [line for lines in cautions for line in lines],
            ["Some inputs whose answer changed:", *examples] if examples else [],
            advice,
            notes,
        ]
        return [line for lines in paragraphs if lines for line in ("", *lines)][1:]

    while len(screen()) > most and shown_flips:
        shown_flips.pop()
    for part, kept in ((also, 0), (figures, _KEPT_FIGURES), (cautions, 1), (figures, 1)):
        while len(screen()) > most and len(part) > kept:
            part.pop()
            left_out += 1
    say("\n".join(screen()))


def show_joint(finding: JointFinding, notes: Sequence[str]) -> None:
    paragraphs = [finding.table, *map(wrap, finding.paragraphs), notes]
    say("\n\n".join(map("\n".join, paragraphs)))

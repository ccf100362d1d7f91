"""What failed answers took out of a run, about which its report can say nothing."""

from collections.abc import Iterator

from shotorder.analysis.analyse import Analysis
from shotorder.report.names import listed
from shotorder.report.numbers import counted
from shotorder.report.statement import Rank, Statement
from shotorder.store.table import MOST_FAILED

_MOST_NAMED = 6


def left_out_conditions(analysis: Analysis) -> str:
    names = analysis.left_out.conditions
    if len(names) <= _MOST_NAMED:
        return listed(names)
    return listed([*names[:_MOST_NAMED], counted(len(names) - _MOST_NAMED, "other")])


def left_out_statements(analysis: Analysis) -> Iterator[Statement]:
    conditions, items = len(analysis.left_out.conditions), len(analysis.left_out.items)
    facts, remaining, planned = [], [], items + analysis.items
    if conditions:
        verb, whose = ("is", "its") if conditions == 1 else ("are", "their")
        facts.append(
            f"Of {conditions + len(analysis.conditions):,} conditions, "
            f"{left_out_conditions(analysis)} {verb} left out because over {MOST_FAILED:.0%} of "
            f"{whose} answers failed"
        )
        remaining.append(counted(len(analysis.conditions), "condition"))
    if items:
        facts.append(
            f"{items:,} of {planned:,} items {'is' if items == 1 else 'are'} left out everywhere "
            "because an answer failed"
        )
        remaining.append(counted(analysis.items, "item"))
    if not facts:
        return
    is_much = conditions or items > MOST_FAILED * planned
    yield Statement(
        Rank.MUCH_LEFT_OUT if is_much else Rank.LITTLE_LEFT_OUT,
        ", and ".join(facts),
        "find out why before you rely on this run",
        [f"All else is about the remaining {listed(remaining)}, and may not hold beyond that."],
    )

"""What to ship in place of the given order: the run's estimates, and the tests of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from shotorder.atomic import write_atomically
from shotorder.choose.votes import VoteTest, tally
from shotorder.report import page
from shotorder.report.provenance import provenance
from shotorder.report.sections import Paragraph, Section, finding, prompt_section
from shotorder.report.table import CHANGE_INTERVAL, Columns, ReportTable
from shotorder.report.wording import (
    count,
    counted,
    end_in_points,
    factor_name,
    interval_clause,
    p_clause,
    p_value,
    percent,
    points,
)
from shotorder.stats.document import as_document
from shotorder.stats.inference import ALPHA, Difference
from shotorder.stats.order_remedies import BEST, OrderRemedies, Remedy
from shotorder.store.folder import ANALYSIS, REPORT, RunFolder
from shotorder.store.formats import GIVEN, Plan, Vote
from shotorder.store.json_text import json_text
from shotorder.store.upgrade import FORMAT

_LISTS = {"order": "examples", "option_order": "options", "swap": "two responses"}


def title_of(votes: int | None, calibration: str | None = None) -> str:
    title = "the given order" if not votes else f"a vote of {votes}" if votes > 1 else "sorting"
    return f"{title} with calibration" if calibration == "batch" else title


def _change(gain: Difference) -> str:
    return f"{points(gain.delta)} points, {interval_clause(gain.interval)}, {p_clause(gain.p)}"


def advice_sentences(
    plan: Plan, estimate: OrderRemedies | None, tests: Sequence[VoteTest]
) -> Iterator[str]:
    """Recommend a remedy, unless a test on reserved items has already spoken of it."""
    if not (estimate and estimate.is_needed):
        return
    remedies, name = estimate.remedies, estimate.recommended
    entries = _LISTS.get(estimate.factor) or factor_name(estimate.factor).removesuffix(" order")
    if not {GIVEN, "sorted"} <= remedies.keys():
        yield (
            f"To see whether sorting the {entries} or voting would help, give them the orders "
            "`[forward, {shuffle: 6}]`."
        )
    elif not name:
        yield (
            f"No remedy is recommended, because sorting the {entries} scores "
            f"{_against(remedies['sorted'], remedies[GIVEN])}. Keep the given order."
        )
    elif not any(test.vote.votes == remedies[name].votes for test in tests):
        yield from _recommendation(plan, estimate, remedies[name], entries)


def _against(remedy: Remedy, given: Remedy) -> str:
    change = f" ({_change(remedy.over_given)})" if remedy.over_given else ""
    return (
        f"{percent(remedy.metric or 0)}, against {percent(given.metric or 0)} in the given order"
        f"{change}"
    )


def _recommendation(
    plan: Plan, estimate: OrderRemedies, remedy: Remedy, entries: str
) -> Iterator[str]:
    vote = f" and to vote over {remedy.votes} orders" if remedy.votes != 1 else ""
    yield f"The recommended remedy is to sort the {entries}{vote}."
    if remedy.metric is None:
        yield "With no labels, nothing shows whether that makes the answers worse."
    else:
        yield f"It is estimated to score {_against(remedy, estimate.remedies[GIVEN])}."
    if estimate.is_shared and remedy.votes == 1:
        yield "All items would share one sorted order, whose score can lie far from this estimate."
    if plan.reserved:
        yield f"`shotorder confirm RUN --vote {remedy.votes}` tests it on the reserved items."
    else:
        yield f"It is untested, and `shotorder export RUN --vote {remedy.votes}` writes it."


def held_out_sentences(test: VoteTest, with_command: bool = True) -> Iterator[str]:
    title = title_of(test.vote.votes, test.vote.calibration)
    if not test.gain:
        yield (
            f"On the reserved items, {title} changed {counted(test.changed, 'answer')}. No item "
            "has both a label and an answer, so nothing shows whether it is better."
        )
        return
    lead = f"On {counted(test.items, 'held-out item')}"
    if test.earlier_uses:
        lead = f"On {counted(test.items, 'reserved item')} (use {test.earlier_uses + 1})"
    yield (
        f"{lead}, {title} scores {percent(test.metric or 0)}, against "
        f"{percent(test.given_metric or 0)} in the given order ({_change(test.gain)})."
    )
    if test.unanswered:
        yield f"That leaves out {counted(test.unanswered, 'answer')} for which no order had a vote."
    flags = f"--vote {test.vote.votes}" + " --calibration batch" * bool(test.offsets)
    if test.gain.p < ALPHA and test.gain.delta < 0:
        yield "It is clearly worse, so keep the given order."
    else:
        verdict = "clearly better" if test.gain.p < ALPHA else "neither clearly better nor worse"
        yield f"It is {verdict}."
        yield from [f"`shotorder export RUN {flags}` writes it."] * with_command


def remedy_tables(
    metric: str, estimate: OrderRemedies | None, tests: Sequence[VoteTest]
) -> dict[str, ReportTable]:
    tables = {"remedies": _estimates(metric, estimate)} if estimate and estimate.remedies else {}
    return tables | ({"tested-remedies": _held_out(metric, tests)} if tests else {})


def _estimates(metric: str, estimate: OrderRemedies) -> ReportTable:
    rows, titles = estimate.remedies.values(), []
    for name, remedy in estimate.remedies.items():
        title = title_of(remedy.votes, remedy.calibration)
        title = f"the best fixed order ({remedy.condition})" if name == BEST else title
        titles.append(title)
    gains = [remedy.over_given for remedy in rows]
    columns: Columns = {
        "remedy": (str, titles),
        metric: (percent, [remedy.metric for remedy in rows]),
        "change": (points, [gain and gain.delta for gain in gains]),
        CHANGE_INTERVAL: (end_in_points, [gain and gain.interval for gain in gains]),
        "remaining flip rate": (percent, [remedy.flip_rate for remedy in rows]),
        "calls": ("{:.2g}".format, [remedy.calls for remedy in rows]),
        "recommended": (str, [name == estimate.recommended for name in estimate.remedies]),
    }
    columns = {name: x for name, x in columns.items() if any(v is not None for v in x[1])}
    note = (
        f"These are estimates for the prompt {estimate.condition}, from the run's own items and "
        "orders. Changes are from the given order, in points. After sorting, the order of arrival "
        "flips nothing. The remaining flip rate is between two uses with no order in common, so a "
        "vote of K needs twice K orders to have one. Calls are for each item."
    )
    if BEST in estimate.remedies:
        note += " The best fixed order is chosen and scored on different items."
    return ReportTable(f"Remedies for the {factor_name(estimate.factor)}", columns, note)


def _held_out(metric: str, tests: Sequence[VoteTest]) -> ReportTable:
    gains = [test.gain for test in tests]
    columns: Columns = {
        "remedy": (str, [title_of(test.vote.votes, test.vote.calibration) for test in tests]),
        "use": (count, [test.earlier_uses + 1 for test in tests]),
        "items": (count, [test.items for test in tests]),
        metric: (percent, [test.metric for test in tests]),
        "in the given order": (percent, [test.given_metric for test in tests]),
        "change": (points, [gain and gain.delta for gain in gains]),
        CHANGE_INTERVAL: (end_in_points, [gain and gain.interval for gain in gains]),
        "p": (p_value, [gain and gain.p for gain in gains]),
        "calls": ("{:.2g}".format, [test.calls for test in tests]),
    }
    return ReportTable("Remedies tested on the reserved items", columns, "Changes are in points.")


def write_vote_report(
    folder: RunFolder, vote: Vote, out: Path, export: bool, texts: ReportTable | None
) -> dict[str, list[str]]:
    plan, (test, answers) = folder.plan(), tally(folder, vote)
    findings = {"real": list(held_out_sentences(test)), "cautions": plan.caution_sentences}
    document = {"format": FORMAT, "vote": test, "answers": answers, "findings": findings}
    write_atomically(out / ANALYSIS, json_text(as_document(document)))
    table = _held_out("agreement" if plan.criteria else "accuracy", [test])
    sections = [
        finding(*map(Paragraph, findings.values())),
        Section("What does it gain?", [table]),
        Section("Which items flip?" if texts else None, [texts]),
        prompt_section(plan.study),
    ]
    subtitle = f"{plan.study.model.title}; a remedy for {vote.condition}, on the reserved items."
    with page.drawing():
        page.write_page(out / REPORT, plan.study.name, subtitle, sections, provenance(folder))
        if export:
            page.write_exports(out, {}, {"tested-remedies": table})
    return findings

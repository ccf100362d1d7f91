"""What to ship in place of the given order: the run's estimates, and the tests of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from shotorder.atomic import write_atomically
from shotorder.choose.votes import VoteTest, tally
from shotorder.report import page
from shotorder.report import sentences as say
from shotorder.report.finding import Advice, Finding
from shotorder.report.provenance import provenance
from shotorder.report.sections import Section, opening, prompt_section
from shotorder.report.table import CHANGE_INTERVAL, Columns, ReportTable
from shotorder.report.wording import (
    count,
    counted,
    end_in_points,
    entries_of,
    factor_name,
    gain_sentence,
    p_value,
    percent,
    points,
    reserved_items,
)
from shotorder.stats.document import as_document
from shotorder.stats.inference import ALPHA
from shotorder.stats.order_remedies import BEST, OrderRemedies
from shotorder.store.folder import ANALYSIS, REPORT, RunFolder
from shotorder.store.formats import GIVEN, Plan, Vote
from shotorder.store.json_text import json_text
from shotorder.store.upgrade import FORMAT


def title_of(votes: int | None, calibration: str | None = None) -> str:
    title = "the given order" if not votes else f"a vote of {votes}" if votes > 1 else "sorting"
    return f"{title} with calibration" if calibration == "batch" else title


def advice_on_remedies(plan: Plan, estimate: OrderRemedies | None) -> Advice:
    if not (estimate and estimate.is_needed):
        return Advice([])
    remedies, entries = estimate.remedies, entries_of(estimate.factor)
    if not {GIVEN, "sorted"} <= remedies.keys():
        return Advice([say.MORE_ORDERS.format(entries=entries)])
    given = percent(remedies[GIVEN].metric or 0)
    if not estimate.recommended:
        lower = percent(remedies["sorted"].metric or 0)
        return Advice([say.KEEP_GIVEN.format(given=given, sorted=lower)])
    remedy = remedies[estimate.recommended]
    said = [
        (say.SORT if remedy.votes == 1 else say.VOTE).format(entries=entries, votes=remedy.votes)
    ]
    if remedy.metric is None:
        said.append(say.NO_ESTIMATE)
    else:
        said.append(say.ESTIMATE.format(metric=percent(remedy.metric), given=given))
    if plan.reserved:
        return Advice([*said, say.TEST_IT], "confirm", f"--vote {remedy.votes}")
    said += [say.UNTESTED] * (remedy.metric is not None)
    return Advice(said, "export", f"--vote {remedy.votes}")


def held_out_sentences(test: VoteTest) -> Iterator[str]:
    title = title_of(test.vote.votes, test.vote.calibration)
    if not test.gain:
        yield f"On the reserved items, {title} changed {counted(test.changed, 'answer')}."
        yield "No item has both a label and an answer, so nothing shows whether it is better."
        return
    yield say.HELD_OUT.format(
        items=reserved_items(test.items, test.earlier_uses),
        choice=title,
        accuracy=percent(test.metric or 0),
        baseline="the given order",
        before=percent(test.given_metric or 0),
    )
    yield gain_sentence(test.gain.delta, test.gain.interval, test.gain.p)
    if test.unanswered:
        yield f"That leaves out {counted(test.unanswered, 'answer')} for which no order had a vote."


def advice_on_vote(test: VoteTest) -> Advice:
    if test.gain and test.gain.p < ALPHA and test.gain.delta < 0:
        return Advice(["Keep the given order."])
    votes = test.vote.votes
    vote = f", ask in {votes} orders, and take a vote" if votes > 1 else " before each call"
    said = [f"Sort the list{vote}. Its order of arrival then can't change an answer."]
    flags = f"--vote {test.vote.votes}" + " --calibration batch" * bool(test.offsets)
    return Advice(said + [say.USED_BEFORE] * bool(test.earlier_uses), "export", flags)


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
        "flip rate": (percent, [0 if x.votes else x.flip_rate for x in rows]),
        "flip rate under another sort": (percent, [x.flip_rate if x.votes else None for x in rows]),
        "calls": ("{:.2g}".format, [remedy.calls for remedy in rows]),
        "recommended": (str, [name == estimate.recommended for name in estimate.remedies]),
    }
    columns = {name: x for name, x in columns.items() if any(v is not None for v in x[1])}
    note = (
        f"These are estimates for the prompt {estimate.condition}, from the run's own items and "
        "orders. Changes are from the given order, in points. The flip rate says how often an "
        "answer changes when the entries arrive in another order, which sorting ends. The next "
        "column says how often it would change under another way of sorting. Calls are per item."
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
) -> Finding:
    plan, (test, answers) = folder.plan(), tally(folder, vote)
    advice = advice_on_vote(test)
    findings = Finding(
        list(held_out_sentences(test)),
        cautions=plan.caution_sentences,
        advice=advice.sentences,
        next=advice.commands(plan, folder.manifest()),
    )
    document = {"format": FORMAT, "vote": test, "answers": answers, "findings": findings}
    write_atomically(out / ANALYSIS, json_text(as_document(document)))
    table = _held_out("agreement" if plan.criteria else "accuracy", [test])
    sections = [
        *opening(findings, remedies=[table]),
        Section("Which items flip?" if texts else None, [texts]),
        prompt_section(plan.study),
    ]
    subtitle = f"{plan.study.model.title}; a remedy for {vote.condition}, on the reserved items."
    with page.drawing():
        page.write_page(out / REPORT, plan.study.name, subtitle, sections, provenance(folder))
        if export:
            page.write_exports(out, {}, {"tested-remedies": table})
    return findings

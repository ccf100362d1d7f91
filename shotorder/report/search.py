"""A search's report: its verdict, and the rounds that led to its choice."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from shotorder.atomic import write_atomically
from shotorder.choose.outcome import NOTHING, Outcome, read_outcome
from shotorder.report import page
from shotorder.report import sentences as say
from shotorder.report.cautions import metric_sentences, truncation_caution
from shotorder.report.finding import Advice, Finding
from shotorder.report.page import write_exports
from shotorder.report.plotting import (
    BAD,
    COLOURS,
    GOOD,
    Picture,
    add_legend,
    legend_key,
    new_panels,
    short,
)
from shotorder.report.provenance import provenance
from shotorder.report.sections import Section, folded, opening, prompt_section
from shotorder.report.table import INTERVAL, ReportTable
from shotorder.report.wording import (
    count,
    counted,
    end_in_points,
    gain_sentence,
    p_value,
    percent,
    points,
    reserved_items,
    unit_of,
)
from shotorder.stats.document import as_document
from shotorder.store.documents import SearchLog
from shotorder.store.folder import ANALYSIS, CONFIRMED, REPORT, RunFolder
from shotorder.store.formats import Plan
from shotorder.store.json_text import json_text
from shotorder.store.upgrade import FORMAT

_NEARLY_ALL, _FEW_ITEMS = 0.9, 50
_MOST_DRAWN = 300
_BIAS = "Survivors were picked for high merits, so these flatter them and are no result."


def _search_finding(folder: RunFolder, log: SearchLog, outcome: Outcome) -> Finding:
    plan = folder.plan()
    advice = Advice([], None if outcome.ship in (None, NOTHING) else "export")
    return Finding(
        real=list(_verdict(outcome, is_judge=bool(plan.criteria))),
        also=list(_cost(plan, log)),
        cautions=list(cautions(plan, outcome)),
        advice=[say.REWORK] * (outcome.ship == NOTHING),
        next=advice.commands(plan, folder.manifest()),
    )


def verdict(outcome: Outcome, is_judge: bool) -> str:
    return " ".join(_verdict(outcome, is_judge))


def _verdict(outcome: Outcome, is_judge: bool) -> Iterator[str]:
    chosen, recommended = outcome.chosen, outcome.recommended
    if outcome.accuracy is None:
        yield f"Nothing is confirmed, so {recommended} is only the best guess."
        yield "No reserved item has both a label and answers."
        return
    named = str(recommended)
    if recommended != chosen and recommended.condition == chosen.condition:
        named += " without calibration"
    lead = {
        "choice": f"Nothing was shown to beat your first prompt, but {named} is the best guess.",
        "first": f"Nothing beat your first prompt, so keep {named}.",
        "zero_shot": f"Nothing beat the prompt with no examples, so ship that one ({named}).",
    }[str(outcome.best)]
    is_shown = outcome.over_first and outcome.over_first.is_shown
    if outcome.ship == "choice" and is_shown and not outcome.outage_could_explain_gain:
        lead = f"Ship {named}."
    if outcome.ship == NOTHING:
        lead = "No prompt is recommended, because none beat always giving the same answer."
    yield lead
    items = reserved_items(outcome.items, outcome.earlier_uses)
    score = f"{'agrees with people at' if is_judge else 'scores'} {percent(outcome.accuracy)}"
    yield f"The search chose {chosen}, which {score} on {items}."
    rivals = {
        "Your first prompt": outcome.over_first,
        "The prompt without examples": outcome.over_zero_shot,
    }
    for rival, gain in rivals.items():
        if gain:
            change = gain_sentence(gain.delta, gain.interval, gain.p)
            yield f"{rival} scores {percent(gain.accuracy)}. {change}"
    if outcome.best_constant is not None:
        yield f"Always giving the same answer scores {percent(outcome.best_constant)}."
    if outcome.failed:
        counts = ", ".join(f"{number:,} in {name}" for name, number in outcome.failed.items())
        yield f"Answers that failed count as wrong ({counts})."
    if outcome.lost:
        doubt = " That could explain the gain." * outcome.outage_could_explain_gain
        lost = counted(outcome.lost, "more item")
        yield f"An outage took {lost}, which no prompt is scored on.{doubt}"


def cautions(plan: Plan, outcome: Outcome) -> Iterator[str]:
    yield from plan.caution_sentences
    if outcome.maybe_truncated:
        yield truncation_caution(outcome.maybe_truncated)
    if outcome.earlier_uses:
        yield (
            "The reserved items were used before, so they are no longer held out. Test the "
            "prompt on fresh items before you rely on it."
        )
    if outcome.lost_in_rounds:
        yield (
            f"An outage took {counted(outcome.lost_in_rounds, 'answer')} in the rounds. That "
            "counted as wrong, so a better prompt may have dropped out."
        )
    if outcome.unlabelled:
        yield (
            f"The test leaves out {counted(outcome.unlabelled, 'reserved item')} that people "
            "didn't grade or couldn't assess."
        )
    if outcome.accuracy is None or outcome.uncalibrated is None:
        return
    if outcome.items < _FEW_ITEMS:
        yield "So few items can show only a large gain; raise items.reserve."
    yield from metric_sentences(plan)
    if plan.criteria:
        yield "Agreement is 100% less the mean error against people, as a share of the scale."
    prompt = outcome.recommended
    if prompt.calibration == "batch":
        yield (
            f"Without its calibration {outcome.choice} scores {percent(outcome.uncalibrated)}. "
            "The prompts that it was compared with weren't calibrated."
        )
    subject = "The choice" if prompt == outcome.chosen else f"The prompt {prompt}"
    if (outcome.commonest_answer or 0) >= _NEARLY_ALL:
        yield f"{subject} gives one answer to {percent(outcome.commonest_answer or 0)} of items."


def _cost(plan: Plan, log: SearchLog) -> Iterator[str]:
    candidates = len({condition.candidate for condition in plan.conditions})
    kind = "configuration" if plan.criteria else "condition"
    yield (
        f"The search tried {len(log.items_seen()):,} of {counted(candidates, kind)}. It used "
        f"{log.tokens:,} {unit_of(plan)}, which is {percent(log.tokens / log.grid_tokens)} of what "
        "a full run needs."
    )
    if plan.search and plan.search.held_back:
        yield (
            f"The study reserved no items, so it held back {len(plan.reserved):,} and searched on "
            f"{len(plan.items):,}."
        )


def write_search_report(
    folder: RunFolder, out: Path, export: bool, texts: ReportTable | None = None
) -> Finding:
    plan, log, outcome = folder.plan(), folder.search_log(), read_outcome(folder)
    findings = _search_finding(folder, log, outcome)
    document = {"format": FORMAT, "plan_sha256": folder.manifest().plan_sha256}
    document |= {"search": as_document(outcome), "findings": as_document(findings)}
    write_atomically(out / ANALYSIS, json_text(document))
    credit = f" Data: {plan.study.data.credit}." if plan.study.data.credit else ""
    tables = {
        "gains": _gains(outcome),
        "rounds": _rounds(plan, log),
        "finalists": _finalists(plan, log),
    }
    with page.drawing():
        pictures = {"rounds": _picture(log, outcome)}
        sections = [
            *opening(findings, remedies=[tables["gains"]]),
            Section("How was it found?", [pictures["rounds"]]),
            folded("The rounds", tables["rounds"], tables["finalists"]),
            Section("Where do the tested prompts disagree?" if texts else None, [texts]),
            prompt_section(plan.study),
        ]
        subtitle = (
            f"{plan.study.model.title}; {counted(len(plan.conditions), 'condition')}, "
            f"{counted(len(plan.items), 'item')} to search on and {len(plan.reserved):,} to test "
            f"the choice.{credit}"
        )
        origin = [*provenance(folder), *_of_test(folder)]
        page.write_page(out / REPORT, f"Search: {plan.study.name}", subtitle, sections, origin)
        if export:
            write_exports(out, pictures, tables | ({"items": texts} if texts else {}))
    return findings


def _of_test(run: RunFolder) -> list[tuple[str, str]]:
    """What the test of the choice doesn't have in common with the rounds."""
    wanted = ("Plan SHA-256", "Answers", "Tokens (as stated)", "Cost (as stated)", "Verification")
    rows = provenance(RunFolder(run.path / CONFIRMED))
    return [(f"The test: {name}", value) for name, value in rows if name in wanted]


def _gains(outcome: Outcome) -> ReportTable:
    gains = [gain for gain in (outcome.over_first, outcome.over_zero_shot) if gain]
    return ReportTable(
        f"{outcome.choice} against its baselines",
        {
            "baseline": (str, [gain.over for gain in gains]),
            "its score": (percent, [gain.accuracy for gain in gains]),
            "the choice's": (percent, [outcome.accuracy for _ in gains]),
            "best constant": (percent, [outcome.best_constant for _ in gains]),
            "gain": (points, [gain.delta for gain in gains]),
            INTERVAL: (end_in_points, [gain.interval for gain in gains]),
            "p": (p_value, [gain.p for gain in gains]),
        },
        "Paired by item, in points. The choice and its calibration were frozen before these items "
        "were scored.",
    )


def _rounds(plan: Plan, log: SearchLog) -> ReportTable:
    return ReportTable(
        "Rounds",
        {
            "round": (count, range(1, len(log.rounds) + 1)),
            "candidates": (count, [len(logged_round.merits) for logged_round in log.rounds]),
            "items each": (count, [logged_round.items for logged_round in log.rounds]),
            unit_of(plan): (count, [logged_round.tokens for logged_round in log.rounds]),
            "leader": (str, [logged_round.leader for logged_round in log.rounds]),
            "its merit": (
                percent,
                [logged_round.merits[logged_round.leader] for logged_round in log.rounds],
            ),
        },
        "Round 1 scouts the sets. From round 2 on, a third of the candidates go on, with the first "
        "prompt and zero-shot. An item is paid for once.",
    )


def _finalists(plan: Plan, log: SearchLog) -> ReportTable:
    merits = dict(sorted(log.rounds[-1].merits.items(), key=lambda pair: -pair[1]))
    named = {condition.candidate: condition for condition in reversed(plan.conditions)}
    return ReportTable(
        "The last round",
        {
            "candidate": (str, list(merits)),
            "examples": (str, [" ".join(map(str, named[name].examples)) for name in merits]),
            "merit": (percent, list(merits.values())),
        },
        _BIAS,
    )


def _picture(log: SearchLog, outcome: Outcome) -> Picture:
    paths = defaultdict(list)
    for number, logged_round in enumerate(log.rounds[1:], 2):
        for name, merit in logged_round.merits.items():
            paths[name].append((number, 100 * merit))
    figure, (axes,) = new_panels(3.4)
    for name in sorted(paths, key=lambda name: -len(paths[name]))[:_MOST_DRAWN]:
        axes.plot(*zip(*paths[name], strict=True), c="#999999", lw=0.6, marker=".", ms=3, alpha=0.6)
    marked = {
        outcome.zero_shot: ("no examples", COLOURS[1]),
        outcome.first: ("first prompt", BAD),
        outcome.choice: ("choice", GOOD),
    }
    keys = []
    for anchor, (role, colour) in marked.items():
        if anchor:
            axes.plot(*zip(*paths[anchor], strict=True), c=colour, lw=1.8, marker="o", ms=4)
            keys.append(legend_key(f"{role}: {short(anchor, 28)}", colour))
    labels = [
        f"round {n}\n{logged_round.items:,} items"
        for n, logged_round in enumerate(log.rounds[1:], 2)
    ]
    axes.set_xticks(range(2, len(log.rounds) + 1), labels)
    axes.set_ylabel("merit (%)")
    add_legend(figure, keys)
    shown = f" The {_MOST_DRAWN} that went furthest are drawn." if len(paths) > _MOST_DRAWN else ""
    meaning = "a smoothed score, with any calibration that helps it"
    return Picture(
        figure, f"Each candidate's merit until it dropped out: {meaning}.{shown} {_BIAS}"
    )

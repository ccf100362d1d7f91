"""A judge's consistency report as sentences, tables and a page."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from shotorder.atomic import write_atomically
from shotorder.choose.standings import Standings, confirmations, constant_merits
from shotorder.choose.votes import vote_tests
from shotorder.data.files import Access
from shotorder.gate.advice import baseline_of
from shotorder.gate.assess import subject, with_majorities
from shotorder.gate.classes import headline
from shotorder.gate.decision import GateRule, agreement_sentence, check
from shotorder.gate.from_run import run_scores
from shotorder.gate.limits import GivenLimits
from shotorder.gate.schema import Assessment, Report, Rule, Settings
from shotorder.gate.scores import Scores
from shotorder.report import figures, page
from shotorder.report.cautions import noise_of
from shotorder.report.figures import factor_pictures
from shotorder.report.finding import Advice, Finding
from shotorder.report.gate import gate_tables
from shotorder.report.page import write_exports
from shotorder.report.plotting import Picture
from shotorder.report.provenance import provenance
from shotorder.report.remedies import (
    advice_on_remedies,
    advice_on_vote,
    held_out_sentences,
    remedy_tables,
)
from shotorder.report.sections import (
    Block,
    Bullets,
    Folded,
    Section,
    answer,
    aside,
    evidence_heading,
    folded,
    opening,
    prompt_section,
)
from shotorder.report.table import Columns, ReportTable
from shotorder.report.tables import factor_tables
from shotorder.report.verdicts import FactorFinding, Noise, factor_findings, position_sentences
from shotorder.report.wording import (
    count,
    decimal,
    p_clause,
    p_value,
    percent,
    prompt_name,
    reserved_items,
)
from shotorder.stats.analyse import SEED
from shotorder.stats.document import INLINE, as_document
from shotorder.stats.factor_effects import FactorEffect, factor_effects
from shotorder.stats.inference import ALPHA, Difference
from shotorder.stats.order_remedies import OrderRemedies, order_remedies
from shotorder.stats.positions import PositionBias, position_biases
from shotorder.store.folder import ANALYSIS, REPORT, RunFolder
from shotorder.store.formats import Confirmation
from shotorder.store.json_text import json_text
from shotorder.store.results import Results, read_parts, without_failures
from shotorder.study.schema import Gate, StudyConfig

_MOST_DRAWN = 24


@dataclass(frozen=True)
class JudgeConfirmation:
    """An entry of `confirmations` in a judge's `analysis.json`."""

    folder: str
    confirmation: Confirmation | None = field(default=None, metadata=INLINE)
    # Those that have human scores, and an answer under both configurations.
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
        lead = f"On {reserved_items(self.items, use.earlier_uses)}"
        form = "+z.2f" if self.scale_range else "+z.1%"
        delta, low, high = (
            format(figure * (self.scale_range or 1), form)
            for figure in (growth.delta, *growth.interval)
        )
        verdict = "that could be chance, so don't count on a gain"
        if growth.p < ALPHA:
            verdict = f"{use.choice if growth.delta < 0 else use.baseline} is closer to people"
        return (
            f"{lead}, the error of {use.choice} against human scores differs from that of "
            f"{use.baseline} by {delta} (95% interval {low} to {high}, {p_clause(growth.p)}): "
            f"{verdict}."
        )


def _judge_confirmations(run: RunFolder) -> Iterator[JudgeConfirmation]:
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


@dataclass(frozen=True)
class JudgeFactors:
    """What `vary` shows for one part. The fields are keys of that part in `analysis.json`."""

    factor_effects: dict[str, FactorEffect]
    position_bias: dict[str, PositionBias]
    order_remedies: OrderRemedies | None = None

    def findings(self, noise: Noise) -> list[FactorFinding]:
        """Leave out the examples, which the judge's own figures cover."""
        every = factor_findings(self.factor_effects, self.position_bias, noise)
        return [finding for finding in every if finding.factor not in ("order", "set", "shots")]


NO_FACTORS = JudgeFactors({}, {})


def _judge_factors(results: Results) -> JudgeFactors:
    (results,) = without_failures([results])
    if results.is_empty:
        return NO_FACTORS
    by_factor = factor_effects(results, np.random.default_rng(SEED))
    remedies = order_remedies(results, by_factor)
    if not results.plan.study.vary:
        return JudgeFactors({}, {}, remedies)
    return JudgeFactors(by_factor, position_biases(results), remedies)


@dataclass(frozen=True)
class _PartSection:
    name: str
    effects: list[str]
    pictures: dict[str, Picture]
    tables: dict[str, ReportTable]
    unavailable: dict[str, str]
    factors: list[str]


def effects(part: Assessment) -> Iterator[str]:
    for analysis in part.example_set_analysis:
        if analysis.bias_direction in ("LENIENCY", "SEVERITY"):
            leaning = "lenient" if analysis.bias_direction == "LENIENCY" else "severe"
            yield (
                f"Example set {analysis.example_set_id} is {leaning}. It moves grades by "
                f"{analysis.mean_score_shift_vs_baseline:+.2f} from "
                f"{prompt_name(baseline_of(part))}."
            )
    if pair := part.example_set_difference:
        yield (
            f"Set {pair.sets[1]} scores {pair.difference:+.2f} against set {pair.sets[0]} "
            + (f"({p_clause(pair.p)})." if pair.p else "on every item.")
        )
    if part.ordering_effects:
        effect = part.ordering_effects[0]
        if effect.primacy_effect_detected:
            yield "Scores follow the first example's grade (primacy)."
        if effect.recency_effect_detected:
            yield "Scores follow the last example's grade (recency)."
    yield from (signal.description for signal in part.overfitting_signals or [])
    if (noise := part.noise) and noise.disagreement:
        deviation = noise.standard_deviation
        size = "" if deviation is None else f" (standard deviation {deviation:.2f})"
        yield (
            f"Identical prompts disagree {percent(noise.disagreement)} of the time{size}; that "
            "noise is allowed for."
        )
    yield from part.cautions


def all_effects(report: Report) -> list[str]:
    """Every part's effects under its name, and once only those that all parts have."""
    said = [(subject(part), list(effects(part))) for part in report.parts or [report]]
    common = [
        sentence for sentence in said[0][1] if all(sentence in sentences for _, sentences in said)
    ]
    named = [f"{name}: {x}" for name, sentences in said for x in sentences if x not in common]
    named += [f"All parts: {sentence}" if report.parts else sentence for sentence in common]
    return named


def _tables(part: Assessment, rule: Rule) -> dict[str, ReportTable]:
    advice, excluded = part.recommendations, part.excluded_configurations
    sets, orderings = part.example_set_analysis, part.ordering_effects
    items = sorted(
        part.per_item_analysis,
        key=lambda item: (item.stability != "UNSTABLE", -(item.score_variance or 0)),
    )
    of_advice: Columns = {
        "priority": (str, [recommendation.priority for recommendation in advice]),
        "advice": (str, [recommendation.description for recommendation in advice]),
        "why": (str, [recommendation.rationale for recommendation in advice]),
    }
    of_excluded: Columns = {
        "configuration": (str, [exclusion.example_config_id for exclusion in excluded]),
        "completed": (count, [exclusion.completed for exclusion in excluded]),
        "why": (str, [exclusion.reason for exclusion in excluded]),
    }
    of_sets: Columns = {
        "set": (str, [analysis.example_set_id for analysis in sets]),
        "shift": (decimal, [analysis.mean_score_shift_vs_baseline for analysis in sets]),
        "Holm p": (p_value, [analysis.p_holm for analysis in sets]),
        "bias": (str, [analysis.bias_direction for analysis in sets]),
        "items shifted": (count, [analysis.items_with_shift_count for analysis in sets]),
        "against the pool": (str, [analysis.representativeness_flag for analysis in sets]),
    }
    of_orderings: Columns = {
        "ordering": (str, [ordering.ordering_id for ordering in orderings]),
        "shift, as a share of the scale": (
            percent,
            [ordering.position_bias_magnitude for ordering in orderings],
        ),
        "items moved": (count, [len(ordering.affected_item_positions) for ordering in orderings]),
        "primacy": (str, [ordering.primacy_effect_detected for ordering in orderings]),
        "recency": (str, [ordering.recency_effect_detected for ordering in orderings]),
    }
    of_items: Columns = {
        "item": (str, [item.item_id for item in items]),
        "lowest": (
            "{:g}".format,
            [item.score_range.min if item.score_range else None for item in items],
        ),
        "highest": (
            "{:g}".format,
            [item.score_range.max if item.score_range else None for item in items],
        ),
        "stability": (str, [item.stability for item in items]),
        "to the set": (str, [item.example_set_sensitivity for item in items]),
        "to the order": (str, [item.ordering_sensitivity for item in items]),
        "flips to cannot assess": (str, [item.cannot_assess_flip for item in items]),
    }
    baseline = f"Baseline: {' and '.join(part.baseline) or 'none'}."
    fitted = "Primacy and recency are fitted over all orderings together."
    return {
        **dict(gate_tables(part, rule == "reliability")),
        "recommendations": ReportTable("Recommendations", of_advice),
        "excluded": ReportTable("Configurations left out", of_excluded),
        "sets": ReportTable("Example sets", of_sets, baseline),
        "orderings": ReportTable("Orderings", of_orderings, fitted),
        "items": ReportTable("Items, least stable first", of_items),
    }


def _section(
    part: Assessment,
    scores: Scores,
    judge_factors: JudgeFactors,
    rule: Rule,
    is_drawn: bool,
) -> _PartSection:
    varied = judge_factors.factor_effects, judge_factors.position_bias
    return _PartSection(
        name=subject(part),
        effects=list(effects(part)),
        pictures=dict(
            chain(factor_pictures(*varied), figures.judge_pictures(scores)) if is_drawn else ()
        ),
        tables={name: table for name, table in factor_tables(*varied).items() if table.rows}
        | remedy_tables("agreement", judge_factors.order_remedies, ())
        | _tables(part, rule),
        unavailable=part.unavailable,
        factors=list(position_sentences(judge_factors.position_bias)),
    )


def _sections(
    report: Report,
    parts: Sequence[_PartSection],
    study: StudyConfig | None,
    finding: Finding | None,
) -> Iterator[Section]:
    picture = None if report.parts else parts[0].pictures.get("scores")
    if finding:
        yield from opening(finding)
    else:
        yield answer(report.verdict)
        yield Section("For a person to review", [Bullets(report.review)])
        yield Section("Other results", [Bullets(all_effects(report))])
    yield Section(None, [picture])
    yield evidence_heading()
    for part in parts:
        blocks: list[Block] = [Bullets([*part.factors, *part.effects])]
        blocks += [other for other in part.pictures.values() if other is not picture]
        blocks += [
            Folded(table) if name == "items" else table for name, table in part.tables.items()
        ]
        blocks += [aside(f"`{field}` is null. {why}") for field, why in part.unavailable.items()]
        yield folded(part.name or "Scores", *blocks)
    if study:
        yield prompt_section(study)
    if explanation := report.explanation:
        note = (
            f"{explanation.model} wrote these from the judge's rationales. They are unchecked, and "
            f"changed no figure or verdict. {explanation.failure or ''}"
        )
        causes = [
            f"{cause.cause} ({', '.join(cause.example_config_ids)})" for cause in explanation.causes
        ]
        yield Section("Suggested causes (model-written)", [aside(note), Bullets(causes)])


def write_page(
    path: Path,
    report: Report,
    parts: Sequence[Scores],
    title: str,
    origin: Iterable[tuple[str, str]],
    export: bool = False,
    study: StudyConfig | None = None,
    by_part: Sequence[JudgeFactors] = (),
    finding: Finding | None = None,
    texts: ReportTable | None = None,
) -> None:
    """With a `study`, the page shows its prompt. A score file has none."""
    with page.drawing():
        # A panel's majority comes after the judges, and has no factors.
        every = zip(
            report.parts or [report], parts, chain(by_part, repeat(NO_FACTORS)), strict=False
        )
        shown = [
            _section(*entry, report.rule, is_drawn=n < _MOST_DRAWN) for n, entry in enumerate(every)
        ]
        subtitle = "Does this judge's score depend on its examples and their order?"
        sections = [*_sections(report, shown, study, finding)]
        sections.append(Section("Which items flip?" if texts else None, [texts]))
        page.write_page(path, title, subtitle, sections, origin)
        if not export:
            return
        write_exports(path.parent, {}, {"items": texts} if texts else {})
        for n, section in enumerate(shown, 1):
            pictures = {f"part-{n}-{name}": picture for name, picture in section.pictures.items()}
            tables = {f"part-{n}-{name}": table for name, table in section.tables.items()}
            write_exports(path.parent, pictures, tables)


def _stability(report: Report) -> list[str]:
    """`run` exits with 0 whatever it finds, so it gives no verdict that could disagree."""
    threshold = report.settings.threshold
    said = [f"{subject(part)}: {headline(part, threshold)}" for part in report.parts]
    if report.agreement and not report.parts:
        return [headline(report, threshold), agreement_sentence(report.agreement)]
    return said or [headline(report, threshold)]


def _constant(folder: RunFolder) -> Iterator[str]:
    parts = without_failures(read_parts(folder))
    standings = Standings.of(parts)
    if standings.items:
        merits, constants = standings.merits, constant_merits(parts)
        best = max(merits, key=merits.__getitem__)
        yield (
            f"The prompt that agrees best with people is {prompt_name(best)}, at "
            f"{percent(merits[best])}. Always giving the same grade would reach "
            f"{percent(constants[best])}."
        )


def write_judge_report(
    folder: RunFolder, out: Path, export: bool, access: Access, texts: ReportTable | None = None
) -> Finding:
    """What `run` and `report` write for a judge: the check, at its default settings."""
    parts, plan = with_majorities(list(run_scores(folder, access)), Settings()), folder.plan()
    limits, maybe_truncated = (
        GivenLimits(plan.study.gate or Gate()),
        folder.manifest().maybe_truncated,
    )
    report = check(parts, Settings(), GateRule(limits=limits, maybe_truncated=maybe_truncated))
    document = report.model_dump()
    confirmations, votes = list(_judge_confirmations(folder)), list(vote_tests(folder))
    for key, tests in (("confirmations", confirmations), ("votes", votes)):
        document |= {key: as_document(tests)} if tests else {}
    by_part = list(map(_judge_factors, read_parts(folder)))
    for entry, factors in zip(document["parts"] or [document], by_part, strict=False):
        entry.update({key: x for key, x in as_document(factors).items() if x or plan.study.vary})
    said = [confirmation.sentence for confirmation in confirmations]
    said += chain(*map(held_out_sentences, votes))
    finding = _finding(folder, report, by_part, said, advice_on_vote(votes[-1]) if votes else None)
    write_atomically(out / ANALYSIS, json_text(document | {"findings": as_document(finding)}))
    name, origin = plan.study.name, provenance(folder)
    write_page(
        out / REPORT, report, parts, name, origin, export, plan.study, by_part, finding, texts
    )
    return finding


def _finding(
    folder: RunFolder,
    report: Report,
    by_part: Sequence[JudgeFactors],
    tested: list[str],
    advice: Advice | None,
) -> Finding:
    plan, manifest, varied = folder.plan(), folder.manifest(), []
    for part, factors, results in zip(
        report.parts or [report], by_part, read_parts(folder), strict=False
    ):
        lead = f"{subject(part)}: " if report.parts else ""
        for factor in factors.findings(noise_of(results, manifest)):
            figures = factor.figures(None) if factor.matters else ()
            varied.append(lead + " ".join([factor.answer, *figures]))
        remedies = factors.order_remedies
        if not advice and remedies and remedies.recommended and not remedies.is_shared:
            advice = advice_on_remedies(plan, remedies)
    advice = advice or Advice(["To get a pass or a fail for this judge, run the check."], "check")
    return Finding(
        real=[*_stability(report), *_constant(folder)],
        also=[*varied, *all_effects(report)],
        cautions=[*plan.caution_sentences, *report.review],
        advice=[*tested, *advice.sentences],
        next=advice.commands(plan, manifest),
    )

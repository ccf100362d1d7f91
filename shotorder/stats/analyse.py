"""The analysis of one run, which the report's sentences, tables and figures all read."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from shotorder.stats import effects, ranking, remedies, sources
from shotorder.stats.constant import best_constants
from shotorder.stats.document import INLINE, KEPT
from shotorder.stats.factor_effects import FactorEffect, StudySize, factor_effects, study_size
from shotorder.stats.factors import LevelMean, fixed_factors, level_means
from shotorder.stats.lists import EntryAgreement, PositionCurve, entry_agreements, position_curves
from shotorder.stats.order_remedies import OrderRemedies, order_remedies
from shotorder.stats.positions import PositionBias, position_biases
from shotorder.stats.ranking import BestByAccuracy, BestCondition, Ranking
from shotorder.stats.remedies import RemedyResult
from shotorder.stats.zero_shot import ExamplesEffect, examples_effect
from shotorder.store.formats import Confirmation
from shotorder.store.results import Results
from shotorder.store.upgrade import FORMAT
from shotorder.study.values import RowId

SEED = 0


@dataclass(frozen=True)
class LeftOut:
    """Because of failed answers."""

    conditions: list[str]
    items: list[RowId]
    # The mean over all planned conditions and items, if every failure counted as wrong.
    accuracy_if_wrong: float | None = None


@dataclass(frozen=True)
class ConstantAnswer:
    """The best constant answer under the most accurate condition. Free text's isn't named."""

    answer: str | None
    accuracy: float


@dataclass(frozen=True)
class ConfirmationResult:
    """One use of the reserved items. An unfinished or missing one has only its folder."""

    folder: str
    confirmation: Confirmation | None = field(default=None, metadata=INLINE)
    contrast: effects.Contrast | None = field(default=None, metadata=INLINE)


@dataclass(frozen=True)
class Analysis:
    """The fields are the keys of `analysis.json`, which docs/run-format.md describes."""

    format: int
    items: int
    # How many of them have a label. Every figure on accuracy is over those.
    labelled: int
    choices: list[str] | None
    repeats: effects.Disagreement | None
    repaired: int
    stopped: int
    factor_effects: dict[str, FactorEffect]
    position_bias: dict[str, PositionBias]
    entry_agreement: dict[str, EntryAgreement]
    unavailable: dict[str, str]
    plan_sha256: str
    left_out: LeftOut
    confirmations: list[ConfirmationResult]
    # The rest need labels.
    gold: list[int] = field(default_factory=list)
    conditions: dict[str, effects.Outcome] = field(default_factory=dict)
    constant: ConstantAnswer | None = field(default=None, metadata=KEPT)
    contrasts: list[effects.Contrast] = field(default_factory=list)
    examples_effect: ExamplesEffect | None = field(default=None, metadata=KEPT)
    order_effect: effects.OrderTest | None = field(default=None, metadata=KEPT)
    sets: dict[str, effects.SetSpread] = field(default_factory=dict)
    variance: list[sources.Stratum] = field(default_factory=list)
    slots: sources.SlotEffects = field(
        default_factory=lambda: sources.SlotEffects({}, {}, {}), metadata=INLINE
    )
    label_bias: list[sources.LabelPattern] = field(default_factory=list)
    factors: dict[str, list[LevelMean]] = field(default_factory=dict)
    calibration: dict[str, dict[str, effects.Outcome]] = field(default_factory=dict)
    ensemble: dict[str, effects.Outcome] = field(default_factory=dict)
    remedies: dict[str, RemedyResult] = field(default_factory=dict)
    ranking: dict[str, dict[str, Ranking]] = field(default_factory=dict)
    selection: BestByAccuracy | None = field(default=None, metadata=KEPT)
    best_condition: BestCondition | None = field(default=None, metadata=KEPT)
    position_curves: dict[str, PositionCurve] = field(default_factory=dict)
    size: StudySize | None = field(default=None, metadata=KEPT)
    order_remedies: OrderRemedies | None = None


def analyse(
    results: Results, plan_sha256: str, left_out: LeftOut, confirmations: list[ConfirmationResult]
) -> Analysis:
    """`results` must hold no failure. The other arguments are carried into the analysis."""
    # The statistics share one generator, so a new one that draws from it must come last.
    rng, marked = np.random.default_rng(SEED), results.labelled_only
    analysis = Analysis(
        format=FORMAT,
        items=len(results.items),
        labelled=len(marked.items),
        choices=effects.class_names(results),
        repeats=effects.repeats(results),
        repaired=results.table.repaired + results.repairs_left_out,
        stopped=results.stopped,
        factor_effects={},
        position_bias=position_biases(results),
        entry_agreement=entry_agreements(results),
        unavailable=dict(_unavailable(results, left_out)),
        plan_sha256=plan_sha256,
        left_out=left_out,
        confirmations=confirmations,
    )
    if marked.items:
        analysis = _with_accuracy(analysis, results, rng)
    by_factor = factor_effects(
        results, rng, analysis.order_effect.p if analysis.order_effect else None
    )
    size = study_size(marked, by_factor) if marked.items else None
    estimated = order_remedies(results, by_factor)
    return replace(analysis, factor_effects=by_factor, size=size, order_remedies=estimated)


def _with_accuracy(analysis: Analysis, results: Results, rng: np.random.Generator) -> Analysis:
    marked = results.labelled_only
    order_effect, sets = effects.order_effects(marked, rng)
    calibration, ensemble, overall = remedies.evaluate(marked)
    return replace(
        analysis,
        gold=np.bincount(marked.gold, minlength=marked.choice_count).tolist(),
        conditions=effects.outcomes(marked),
        constant=_constant_answer(marked),
        contrasts=effects.contrasts(results),
        examples_effect=examples_effect(marked),
        order_effect=order_effect,
        sets=sets,
        variance=sources.variance(marked),
        slots=sources.slot_pull(marked),
        label_bias=sources.label_bias(marked),
        factors={x: level_means(marked, x, rng) for x in fixed_factors(marked.plan)},
        calibration=calibration,
        ensemble=ensemble,
        remedies=overall,
        ranking=ranking.without_labels(marked),
        selection=(selection := ranking.with_labels(marked, rng)),
        best_condition=ranking.best_of_all(marked, selection, rng),
        position_curves=position_curves(marked),
    )


def _constant_answer(results: Results) -> ConstantAnswer | None:
    best = int(results.credit.mean(1).argmax())
    constant = best_constants(results)[best]
    if not constant:
        return None
    if constant.position is None:
        name = f"the order shown in {results.plan.conditions[best].name}"
        return ConstantAnswer(
            name if results.plan.study.asks_for_ranking else None, constant.accuracy
        )
    prompt = results.plan.study.prompt
    has_marks = prompt.marks and "option_order" in results.plan.factors
    names = prompt.marks if has_marks else effects.class_names(results) or prompt.marks
    name = names[constant.position] if names else f"choice {constant.position + 1}"
    return ConstantAnswer(name, constant.accuracy)


def _why_one_order(results: Results, left_out: LeftOut) -> str:
    if results.plan.confirmation:
        return "This confirmation doesn't compare two orders of one set."
    if left_out.conditions:
        return "No set has two orders left in which enough answers succeeded."
    if all(condition.shots < 2 for condition in results.plan.conditions):
        return "It takes two examples to have an order. Raise `examples.shots`."
    return "Each set has one order. Add another to `orders`."


def _unavailable(results: Results, left_out: LeftOut) -> Iterator[tuple[str, str]]:
    plan = results.plan
    if not (plan.study.has_examples and plan.has_labels):
        return
    if not results.reordered:
        yield "order_effect", _why_one_order(results, left_out)
    if not plan.choices:
        reason = "need choices that mean the same for every item, and these differ."
        if not results.has_scores:
            reason = "need likelihoods, and these answers were written."
        yield "slot_pull", f"Slot pull and label bias {reason}"
        yield "calibration", f"Calibration methods {reason}"
        yield "ranking", f"GlobalE and LocalE {reason}"
        return
    if plan.study.examples.differ_by_item:
        yield "slot_pull", "Slot pull and label bias need examples that all items share."
    if "content-free" not in results.probes and not plan.confirmation:
        yield "calibration", "For contextual calibration, run with `probes: [content-free]`."
    if plan.generates_probes:
        generated = results.probes.get("generated", {})
        short = sum(len(generated.get(group[0].name, ())) < 2 for group in plan.groups().values())
        if short:
            instead = "" if "pool" in plan.study.probes else ", or use `probes: [pool]`"
            yield (
                "ranking",
                f"The model wrote under two usable probes for {short} of the sets. "
                f"Lower `probing.temperature`{instead}.",
            )

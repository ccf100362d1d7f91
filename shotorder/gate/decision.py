"""Assess each judge and criterion, reach one decision, and say it in a few lines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shotorder.errors import InputError
from shotorder.gate import classes, flips, reliability, rules
from shotorder.gate.advice import FAILING
from shotorder.gate.assess import assess, on_scale, subject, validated
from shotorder.gate.baseline import Baseline, change, lined_up
from shotorder.gate.limits import GivenLimits, Limits
from shotorder.gate.rules import JudgeAnswers, undecided
from shotorder.gate.schema import (
    DEFAULT_RULE,
    Agreement,
    Assessment,
    Change,
    Check,
    Report,
    Rule,
    Settings,
    ZeroShot,
    worst_of,
)
from shotorder.gate.scores import Scores, grade_text
from shotorder.store.results import Results

_MOST_MOVED = 3
# Each figure's name, field and format.
FIGURES = [
    ("exact", "exact", ".0%"),
    ("within one", "within_one", ".0%"),
    ("kappa", "kappa", "z.2f"),
    ("Spearman", "spearman", "z.2f"),
    ("mean error", "mean_absolute_error", ".2f"),
]
_RARE = 0.05


def _assess_zero_shot(
    scores: Scores, baseline: Scores | None, main: JudgeAnswers, limits: Limits, settings: Settings
) -> tuple[ZeroShot | None, list[Check], list[str]]:
    """Its figures, its checks and notes on them. `main` has what the other checks work on."""
    # Where there is nothing but zero-shot, the other checks have compared it.
    if not (scores.few_shot or (baseline and baseline.few_shot)):
        return None, [], []
    after, before = _zero_shot(scores), baseline and _zero_shot(baseline)
    has_before = before is not None and _scored_items(before) >= settings.min_items
    if not after:
        if baseline and baseline.few_shot and has_before:
            sentence = "The baseline has zero-shot, and this doesn't."
            return None, [undecided("zero-shot", sentence, "Score zero-shot again.")], []
        return None, [], []
    if not (before and has_before):
        note = "The baseline has too few zero-shot scores, so zero-shot isn't compared."
        agreement = JudgeAnswers(after, main.width).agreement(after.gold)
        figures = ZeroShot(agreement=agreement, change=None) if scores.few_shot else None
        return figures, [], [note] if baseline else []
    new, old = (
        JudgeAnswers(replace(side, scale=main.scores.scale), main.width)
        for side in lined_up(after, before, settings.max_failed)[:2]
    )
    figures = ZeroShot(agreement=new.agreement(new.scores.gold), change=change(new, old))
    return figures, list(_checks(new, old, limits, settings.min_items)), []


def _zero_shot(scores: Scores) -> Scores | None:
    """None is left out for its failures, since a rise in them is one thing to look for."""
    rows = [row for row, shown in enumerate(scores.configurations) if shown.set is None]
    return on_scale(scores.keeping(rows)) if rows else None


def _scored_items(scores: Scores) -> int:
    return int(np.isfinite(scores.grades).any((0, 2)).sum())


def _checks(
    after: JudgeAnswers, before: JudgeAnswers, limits: Limits, min_items: int
) -> Iterator[Check]:
    for check in reliability.changes(after, before, limits, min_items):
        # One answer to an item gives wide intervals, which an unchanged judge's noise would often
        # take across a limit. So an estimate within its limit is enough.
        if check.decision == "INCONCLUSIVE" and _is_within_limit(check):
            check.decision, check.items_needed, check.next_step = "PASS", None, None
        check.name = f"zero-shot {check.name}"
        check.sentence = f"Zero-shot: {check.sentence}"
        yield check


def _is_within_limit(check: Check) -> bool:
    if check.value is None or check.limit is None:
        return False
    if check.name == "items":
        return check.value >= check.limit
    harm = {"shift": abs(check.value), "kappa": -check.value}.get(check.name, check.value)
    return harm <= check.limit


def lines(parts: Sequence[Assessment], rule: Rule, notes: Sequence[str]) -> list[str]:
    """The first opens with the decision. Of several parts, one that passes gets a line or two."""
    decision = worst_of(part.decision for part in parts)
    if len(parts) == 1:
        first, *rest = _of_part(parts[0], rule)
        return [f"{decision}: {first}", *notes, *rest]
    count = sum(part.decision == decision for part in parts)
    outcome = {"PASS": "pass", "FAIL": "fail", "INCONCLUSIVE": "can't be decided"}[decision]
    said = [f"{decision}: {count} of {len(parts)} parts {outcome}.", *notes]
    for part in parts:
        first, *rest = _of_part(part, rule)
        said.append(f"{subject(part)}: {first}")
        if rule == "classes" or part.decision != "PASS":
            said += [f"{subject(part)}: {line}" for line in rest]
    return said


def _of_part(part: Assessment, rule: Rule) -> Iterator[str]:
    failed = [check for check in part.checks if check.decision == "FAIL"]
    doubted = [check for check in part.checks if check.decision == "INCONCLUSIVE"]
    if rule == "classes":
        yield " ".join(filter(None, [part.reason, part.next_step]))
        if part.decision == "PASS" and failed:
            yield f"Warning: --rule reliability fails it. {failed[0].sentence}"
    elif failed or doubted:
        yield from (check.sentence for check in failed)
        yield from (f"{'Undecided: ' if failed else ''}{finding(check)}" for check in doubted)
    else:
        yield from (x.sentence for x in part.checks if x.name in ("reliability", "flips"))
    intervals = {check.name: check.interval for check in part.checks}
    # A judge that now has zero-shot alone has a `zero_shot` too, but no configuration with a set.
    lead = "With examples: " if part.zero_shot and part.example_set_analysis else ""
    yield from (lead + line for line in _figures(part, intervals.get("error")))
    if part.zero_shot:
        for line in _figures(part.zero_shot, intervals.get("zero-shot error")):
            yield f"Zero-shot{'' if part.zero_shot.change else ', which decides nothing'}: {line}"
    if rule == "reliability" and part.decision == "PASS" and "chance" not in intervals:
        lacking = (
            "Human scores are too few or all alike"
            if part.agreement
            else "There are no human scores"
        )
        yield f"{lacking}, so this doesn't say that the judge is right."


def finding(check: Check) -> str:
    return " ".join(filter(None, [check.sentence, check.next_step]))


def _figures(part: Assessment | ZeroShot, error: tuple[float, float] | None) -> Iterator[str]:
    """`error` is the interval of the error's growth."""
    if part.change:
        yield _of_change(part.change)
    if part.agreement:
        before = part.change.agreement_before if part.change else None
        yield agreement_sentence(part.agreement, before, error)


def _of_change(change: Change) -> str:
    old, new = change.mean_before, change.mean_after
    said = []
    if old is not None and new is not None:
        way = "rose" if new > old else "fell"
        is_same = f"{old:z.2f}" == f"{new:z.2f}"
        course = "stayed at" if is_same else f"{way} from {old:z.2f} to"
        said.append(f"The mean score {course} {new:z.2f}.")
    moved = [
        f"{item.item_id} ({grade_text(item.before, '.3g')} to {grade_text(item.after, '.3g')})"
        for item in change.moved_most
    ]
    if moved:
        said.append(f"Items that moved most: {', '.join(moved[:_MOST_MOVED])}.")
    else:
        said.append("No item moved, among those that have a score both times.")
    return " ".join(said)


def agreement_sentence(
    now: Agreement, before: Agreement | None = None, error: tuple[float, float] | None = None
) -> str:
    figures = []
    for name, key, form in FIGURES:
        new, old = getattr(now, key), before and getattr(before, key)
        if new is not None:
            values = [format(figure, form) for figure in (old, new) if figure is not None]
            figures.append(f"{name} {' to '.join(values)}")
    way = ""
    if error:
        way = " rose" if error[1] < 0 else " fell" if error[0] > 0 else " has no clear change"
    return f"Agreement with people{way}, on {now.items:,} items: {', '.join(figures)}."


@dataclass(frozen=True)
class GateRule:
    name: Rule = DEFAULT_RULE
    limits: GivenLimits = field(default_factory=GivenLimits)
    baseline: Baseline | None = None
    # Long prompts, of the run or its baseline, that the endpoint wasn't shown to read whole.
    maybe_truncated: int = 0
    # A run's answers by judge and criterion, for a limit on flips.
    results: Mapping[tuple[str | None, str | None], Results] = field(default_factory=dict)


def check(parts: Sequence[Scores], settings: Settings, rule: GateRule) -> Report:
    baseline = rule.baseline
    partners = [baseline.partner(scores, parts) if baseline else None for scores in parts]
    notes = [*baseline.changes] if baseline else []
    assessments = [
        _decided(scores, old, settings, rule, notes)
        for scores, old in zip(parts, partners, strict=True)
    ]
    for old in baseline.parts if baseline else []:
        if not any(old is scores for scores in partners):
            next_step = "Put it back, or check without --baseline if it was meant to go."
            gone = undecided("parts", f"The baseline's {subject(old)} is gone.", next_step)
            assessments[0].checks.append(gone)
            assessments[0].decision = worst_of(check.decision for check in assessments[0].checks)
    decision = worst_of(assessment.decision for assessment in assessments)
    worst = min(
        (assessment for assessment in assessments if assessment.decision == decision),
        key=lambda assessment: assessment.consistency_summary.overall_stability_score or 0,
    )
    has_parts, notes = len(assessments) > 1, list(dict.fromkeys(notes))
    review = [
        f"{subject(assessment)}: {line}" if has_parts else line
        for assessment in assessments
        for line in assessment.review
    ]
    unread = [sentence for scores in parts for sentence in scores.unread]
    unread += [
        f"In the baseline: {x}"
        for scores in partners
        if scores
        for x in scores.unread
        if x not in unread
    ]
    return Report(
        **dict(worst.model_copy(update={"review": review, "requires_human_review": bool(review)})),
        passed=decision == "PASS",
        verdict=[*lines(assessments, rule.name, notes), *dict.fromkeys(unread)],
        rule=rule.name,
        changes=notes if baseline else None,
        settings=settings,
        parts=assessments if has_parts else [],
    )


def _decided(
    given: Scores, partner: Scores | None, settings: Settings, rule: GateRule, notes: list[str]
) -> Assessment:
    """Adds to `notes` what the comparison with the baseline had to assume."""
    part, after, before = assess(given, settings), validated(given, settings)[0], None
    doubts, whole = [*_left_out(given, settings, ""), *_stray_scores(given, "The")], after
    doubts += (unread := list(unread_prompts(rule.maybe_truncated)))
    if unread and part.consistency_summary.stability_classification not in FAILING:
        part.consistency_summary.stability_classification = None
        part.unavailable["stability_classification"] = unread[0].sentence
    if partner:
        doubts += _left_out(partner, settings, "The baseline's ")
        doubts += _stray_scores(partner, "The baseline's")
        after, before, assumed = lined_up(
            after, validated(partner, settings)[0], settings.max_failed
        )
        notes += assumed
    elif rule.baseline:
        notes.append(
            f"The baseline has no {subject(given) or 'such part'}, so it is checked alone."
        )
    scale = _scale(after)
    after_on_scale = replace(after, scale=scale)
    answers = JudgeAnswers(after_on_scale, after_on_scale.width or 1)
    earlier = JudgeAnswers(before, answers.width) if before else None
    limits = rule.limits.of(given.criterion)
    part.checks = [*doubts, *reliability.checks(answers, earlier, limits, settings.min_items)]
    if worst_of(check.decision for check in part.checks) == "PASS":
        part.checks += _with_new_items(whole, answers, limits)
    part.zero_shot, of_zero_shot, assumed = _assess_zero_shot(
        given, partner, answers, limits, settings
    )
    part.checks += of_zero_shot
    if "flips" in limits.given and (results := rule.results.get((given.judge, given.criterion))):
        part.checks += flips.flips(results, limits.flips, settings)
    notes += assumed
    for check in part.checks:
        if check.decision == "INCONCLUSIVE" and not check.next_step:
            check.next_step = rules.next_step(check, given.criterion)
    part.agreement = answers.agreement(after.gold)
    part.change = change(answers, earlier) if earlier else None
    if rule.name == "classes":
        part.decision, part.reason, part.next_step = classes.decide(part, after, settings.threshold)
        if unread and part.decision == "PASS":
            part.decision = "INCONCLUSIVE"
            part.reason, part.next_step = unread[0].sentence, unread[0].next_step
    else:
        part.decision = worst_of(check.decision for check in part.checks)
    return part


def unread_prompts(count: int) -> Iterator[Check]:
    if count:
        yield undecided(
            "truncation",
            f"The endpoint wasn't shown to read the whole of {count:,} long prompts, and a model "
            "that misses part of a list looks steady.",
            "Use an endpoint that reports true token counts, or shorter prompts.",
        )


def _left_out(scores: Scores, settings: Settings, whose: str) -> Iterator[Check]:
    zero_shot = {
        configuration.id
        for configuration in scores.configurations
        if configuration.set is None and scores.few_shot
    }
    lost = [
        exclusion
        for exclusion in validated(scores, settings)[1]
        if exclusion.example_config_id not in zero_shot
    ]
    if lost:
        others = f" So were {len(lost) - 1:,} more." if len(lost) > 1 else ""
        sentence = f"{whose}{lost[0].example_config_id} was left out: {lost[0].reason}.{others}"
        yield undecided("answers", sentence, rules.MORE_ANSWERS)


def _with_new_items(whole: Scores, shared: JudgeAnswers, limits: Limits) -> Iterator[Check]:
    """Items that the baseline lacks can't be compared, but must be graded steadily too."""
    if new := len(whole.items) - len(shared.scores.items):
        check = reliability.consistency(JudgeAnswers(whole, shared.width), None, limits)
        if check.interval:
            check.name = "new items"
            check.sentence = f"With its {new:,} new items: {check.sentence}"
            yield check


def _stray_scores(scores: Scores, whose: str) -> Iterator[Check]:
    """Limits are shares of the scale, so one 99 among grades of 1 to 5 would widen them all."""
    numbers = scores.grades[np.isfinite(scores.grades)]
    kinds = np.unique(numbers)
    if not scores.is_scale_observed or len(kinds) < 3:
        return
    step = np.diff(kinds).argmax()
    below, above = kinds[step : step + 2]
    share_below = np.mean(numbers <= below)
    if above - below > np.ptp(kinds) / 2 and min(share_below, 1 - share_below) < _RARE:
        yield undecided(
            "scale",
            f"{whose} scores run from {kinds[0]:g} to {kinds[-1]:g}, with none between {below:g} "
            f"and {above:g}.",
            "Limits are shares of the scale, so give it with --scale MIN MAX.",
        )


def _scale(scores: Scores) -> tuple[float, float]:
    """Return the scale. If it is only the range of the scores, human scores widen it."""
    low, high = scores.scale
    if scores.gold is None or np.isnan(scores.gold).all():
        return low, high
    lowest, highest = float(np.nanmin(scores.gold)), float(np.nanmax(scores.gold))
    if (lowest < low or highest > high) and not scores.is_scale_observed:
        raise InputError(
            f"Human scores run from {lowest:g} to {highest:g}, outside the scale of {low:g} to "
            f"{high:g}. Put both on one scale."
        )
    return min(low, lowest), max(high, highest)

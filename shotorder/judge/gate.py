"""Assess each judge and criterion, and reach one decision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shotorder.errors import InputError
from shotorder.judge import classes, next_steps, reliability, verdict
from shotorder.judge.advice import FAILING
from shotorder.judge.answers import Answers
from shotorder.judge.assess import assess, subject, validated
from shotorder.judge.baseline import Baseline, change, lined_up
from shotorder.judge.deciding import undecided
from shotorder.judge.schema import DEFAULT_RULE, Assessment, Check, Report, Rule, Settings, worst_of
from shotorder.judge.scores import Scores
from shotorder.judge.zero_shot import assess_zero_shot
from shotorder.study.gate import GivenLimits, Limits

_RARE = 0.05


@dataclass(frozen=True)
class GateRule:
    name: Rule = DEFAULT_RULE
    limits: GivenLimits = field(default_factory=GivenLimits)
    baseline: Baseline | None = None
    # Long prompts, of the run or its baseline, that the endpoint wasn't shown to read whole.
    maybe_truncated: int = 0


def check(parts: Sequence[Scores], settings: Settings, rule: GateRule) -> Report:
    baseline = rule.baseline
    partners = [baseline.partner(each, parts) if baseline else None for each in parts]
    notes = [*baseline.changes] if baseline else []
    found = [
        _decided(x, old, settings, rule, notes) for x, old in zip(parts, partners, strict=True)
    ]
    for old in baseline.parts if baseline else []:
        if not any(old is each for each in partners):
            next_step = "Put it back, or check without --baseline if it was meant to go."
            gone = undecided("parts", f"The baseline's {subject(old)} is gone.", next_step)
            found[0].checks.append(gone)
            found[0].decision = worst_of(each.decision for each in found[0].checks)
    decision = worst_of(each.decision for each in found)
    worst = min(
        (each for each in found if each.decision == decision),
        key=lambda each: each.consistency_summary.overall_stability_score or 0,
    )
    has_parts, notes = len(found) > 1, list(dict.fromkeys(notes))
    review = [f"{subject(x)}: {line}" if has_parts else line for x in found for line in x.review]
    unread = [sentence for each in parts for sentence in each.unread]
    unread += [
        f"In the baseline: {x}" for each in partners if each for x in each.unread if x not in unread
    ]
    return Report(
        **dict(worst.model_copy(update={"review": review, "requires_human_review": bool(review)})),
        passed=decision == "PASS",
        verdict=[*verdict.lines(found, rule.name, notes), *dict.fromkeys(unread)],
        rule=rule.name,
        changes=notes if baseline else None,
        settings=settings,
        parts=found if has_parts else [],
    )


def _decided(
    given: Scores, partner: Scores | None, settings: Settings, rule: GateRule, notes: list[str]
) -> Assessment:
    """Adds to `notes` what the comparison with the baseline had to assume."""
    part, after, before = assess(given, settings), validated(given, settings)[0], None
    doubts, whole = [*_left_out(given, settings, ""), *_stray_scores(given, "The")], after
    doubts += (unread := list(_unread_prompts(rule.maybe_truncated)))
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
    answers = Answers(after_on_scale, after_on_scale.width or 1)
    earlier = Answers(before, answers.width) if before else None
    limits = rule.limits.of(given.criterion)
    part.checks = [*doubts, *reliability.checks(answers, earlier, limits, settings.min_items)]
    if worst_of(each.decision for each in part.checks) == "PASS":
        part.checks += _with_new_items(whole, answers, limits)
    part.zero_shot, of_zero_shot, assumed = assess_zero_shot(
        given, partner, answers, limits, settings
    )
    part.checks += of_zero_shot
    notes += assumed
    for check in part.checks:
        if check.decision == "INCONCLUSIVE" and not check.next_step:
            check.next_step = next_steps.next_step(check, given.criterion)
    part.agreement = answers.agreement(after.gold)
    part.change = change(answers, earlier) if earlier else None
    if rule.name == "classes":
        part.decision, part.reason, part.next_step = classes.decide(part, after, settings.threshold)
        if unread and part.decision == "PASS":
            part.decision = "INCONCLUSIVE"
            part.reason, part.next_step = unread[0].sentence, unread[0].next_step
    else:
        part.decision = worst_of(each.decision for each in part.checks)
    return part


def _unread_prompts(count: int) -> Iterator[Check]:
    if count:
        yield undecided(
            "truncation",
            f"The endpoint wasn't shown to read the whole of {count:,} long prompts, and a judge "
            "that misses its examples looks steady.",
            "Use an endpoint that reports true token counts, or shorter prompts.",
        )


def _left_out(scores: Scores, settings: Settings, whose: str) -> Iterator[Check]:
    zero_shot = {x.id for x in scores.configurations if x.set is None and scores.few_shot}
    lost = [x for x in validated(scores, settings)[1] if x.example_config_id not in zero_shot]
    if lost:
        others = f" So were {len(lost) - 1:,} more." if len(lost) > 1 else ""
        sentence = f"{whose}{lost[0].example_config_id} was left out: {lost[0].reason}.{others}"
        yield undecided("answers", sentence, next_steps.MORE_ANSWERS)


def _with_new_items(whole: Scores, shared: Answers, limits: Limits) -> Iterator[Check]:
    """Items that the baseline lacks can't be compared, but must be graded steadily too."""
    if new := len(whole.items) - len(shared.scores.items):
        found = reliability.consistency(Answers(whole, shared.width), None, limits)
        if found.interval:
            found.name = "new items"
            found.sentence = f"With its {new:,} new items: {found.sentence}"
            yield found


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
    """Where it is only the range of the scores, people's count too."""
    low, high = scores.scale
    if scores.gold is None or np.isnan(scores.gold).all():
        return low, high
    lowest, highest = float(np.nanmin(scores.gold)), float(np.nanmax(scores.gold))
    if (lowest < low or highest > high) and not scores.is_scale_observed:
        raise InputError(
            f"People's scores run from {lowest:g} to {highest:g}, outside the scale of {low:g} to "
            f"{high:g}. Put both on one scale."
        )
    return min(low, lowest), max(high, highest)

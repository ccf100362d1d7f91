"""Assess each judge and criterion, and reach one decision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shotorder.errors import InputError
from shotorder.judge import classes, reliability, verdict
from shotorder.judge.answers import Answers
from shotorder.judge.assess import assess, subject, validated
from shotorder.judge.baseline import Baseline, change, lined_up
from shotorder.judge.deciding import undecided
from shotorder.judge.schema import Assessment, Check, Report, Rule, Settings, worst_of
from shotorder.judge.scores import Scores
from shotorder.study.gate import GivenLimits, Limits

_RARE = 0.05


@dataclass(frozen=True)
class GateRule:
    name: Rule = "classes"
    limits: GivenLimits = field(default_factory=GivenLimits)
    baseline: Baseline | None = None


def check(parts: Sequence[Scores], settings: Settings, rule: GateRule) -> Report:
    baseline = rule.baseline
    partners = [baseline.partner(each, parts) if baseline else None for each in parts]
    notes = [*baseline.changes] if baseline else []
    found = [
        _decided(x, old, settings, rule, notes) for x, old in zip(parts, partners, strict=True)
    ]
    for old in baseline.parts if baseline else []:
        if not any(old is each for each in partners):
            found[0].checks.append(undecided("parts", f"The baseline's {subject(old)} is gone."))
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
    answers = Answers(replace(after, scale=scale), scale[1] - scale[0] or 1)
    earlier = Answers(before, answers.width) if before else None
    limits = rule.limits.of(given.criterion)
    part.checks = [*doubts, *reliability.checks(answers, earlier, limits, settings.min_items)]
    if worst_of(each.decision for each in part.checks) == "PASS":
        part.checks += _with_new_items(whole, answers, limits)
    part.agreement = answers.agreement(after.gold)
    part.change = change(answers, earlier) if earlier else None
    if rule.name == "classes":
        part.decision, part.reason = classes.decide(part, after, settings.threshold)
    else:
        part.decision = worst_of(each.decision for each in part.checks)
    return part


def _left_out(scores: Scores, settings: Settings, whose: str) -> Iterator[Check]:
    zero_shot = {x.id for x in scores.configurations if x.set is None and scores.few_shot}
    lost = [x for x in validated(scores, settings)[1] if x.example_config_id not in zero_shot]
    if lost:
        others = f" So were {len(lost) - 1:,} more." if len(lost) > 1 else ""
        sentence = f"{whose}{lost[0].example_config_id} was left out: {lost[0].reason}.{others}"
        yield undecided("answers", sentence)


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
            f"and {above:g}. Limits are shares of the scale, so give it with --scale MIN MAX.",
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

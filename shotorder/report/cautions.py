"""What limits a finding: failed answers, a model with no skill, and the model's own noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shotorder.report import sentences as say
from shotorder.report.verdicts import Noise
from shotorder.report.wording import counted, listed, percent
from shotorder.stats.analyse import Analysis
from shotorder.stats.noise import may_be_noise
from shotorder.store.formats import Manifest, Plan, RepeatNoise
from shotorder.store.results import Results
from shotorder.store.table import MOST_FAILED

_MOST_NAMED = 6
_TRUNCATION_ADVICE = "Rely on these results only once the endpoint reports true token counts."


@dataclass(frozen=True)
class Blocker:
    """A fault that opens the finding, and whose advice replaces all other."""

    fact: str
    advice: str


def blockers(plan: Plan, manifest: Manifest, analysis: Analysis) -> Iterator[Blocker]:
    if doubtful := manifest.maybe_truncated:
        yield Blocker(_truncation_fact(doubtful), _TRUNCATION_ADVICE)
    if _is_much_left_out(analysis):
        yield Blocker(" ".join(_left_out(plan, analysis)), say.FIND_FAILURES)
    outcomes, constant = analysis.conditions.values(), analysis.constant
    if outcomes and all(outcome.collapsed for outcome in outcomes):
        yield Blocker("Every prompt gives nearly all items the same answer.", say.REWORK)
    if constant and not any(outcome.beats_constant for outcome in outcomes):
        named = f" ({constant.answer})" if constant.answer else ""
        fact = say.CONSTANT.format(named=named, accuracy=percent(constant.accuracy))
        yield Blocker(f"No prompt does better than guessing: {fact}.", say.REWORK)


def _is_much_left_out(analysis: Analysis) -> bool:
    items = len(analysis.left_out.items)
    return bool(analysis.left_out.conditions) or items > MOST_FAILED * (items + analysis.items)


def _named(names: Sequence[str], conjunction: str = "and") -> str:
    more = [counted(len(names) - _MOST_NAMED, "other")] if names[_MOST_NAMED:] else []
    return listed([*names[:_MOST_NAMED], *more], conjunction)


def _left_out(plan: Plan, analysis: Analysis) -> Iterator[str]:
    conditions, items = analysis.left_out.conditions, len(analysis.left_out.items)
    if conditions:
        yield (
            f"Over {MOST_FAILED:.0%} of the answers failed in {len(conditions):,} of "
            f"{len(conditions) + len(plan.conditions):,} conditions ({_named(conditions)})."
        )
    if items:
        yield f"An answer failed for {items:,} of {items + analysis.items:,} items."
    if conditions or items:
        yield "The figures leave those out."
    if (lowest := analysis.left_out.accuracy_if_wrong) is not None:
        yield f"If failures counted as wrong, mean accuracy would be {percent(lowest)}."


def _collapsed(analysis: Analysis) -> Iterator[str]:
    names = [name for name, outcome in analysis.conditions.items() if outcome.collapsed]
    if 0 < len(names) < len(analysis.conditions):
        named = f" ({', '.join(names)})" if len(names) <= 4 else ""
        yield (
            f"In {len(names):,} of {len(analysis.conditions):,} conditions{named}, the model gives "
            "nearly all items the same answer."
        )


def metric_sentences(plan: Plan) -> Iterator[str]:
    if plan.partial_credit:
        name = plan.study.reply_settings.match
        yield f"Accuracy here is the mean of the metric `{name}`, which runs from 0 to 1."
    if plan.study.reply_settings.match == "contains" and plan.has_labels:
        yield "With the metric `contains`, a change from one wrong answer to another isn't counted."
    if plan.has_distances:
        yield "A partly changed answer counts as a fraction of one change."


def _absent_classes(analysis: Analysis) -> Iterator[str]:
    counts = zip(analysis.choices or [], analysis.gold, strict=False)
    if absent := [name for name, count in counts if not count]:
        yield f"No item has the label {_named(absent, 'or')}, so this run says nothing about it."


def _truncation_fact(prompts: int) -> str:
    return (
        f"The endpoint may have cut {counted(prompts, 'long prompt')} short, and that would make "
        "any order look stable."
    )


def truncation_caution(prompts: int) -> str:
    return f"{_truncation_fact(prompts)} {_TRUNCATION_ADVICE}"


def cautions(results: Results, manifest: Manifest, analysis: Analysis) -> Iterator[str]:
    if not _is_much_left_out(analysis):
        yield from filter(None, [" ".join(_left_out(results.plan, analysis))])
    yield from _collapsed(analysis)
    yield from metric_sentences(results.plan)
    yield from _absent_classes(analysis)
    if noise := manifest.noise:
        doubt = " Effects of that size may be rounding." if noise.changed_predictions else ""
        yield (
            f"Scores are in {noise.dtype}, which by itself changed {noise.changed_predictions} of "
            f"{counted(noise.records, 'sampled prediction')}.{doubt}"
        )
    elif _is_unmeasured(results, manifest):
        yield (
            f"Scores are in {results.plan.study.model.dtype}, whose rounding can change "
            "predictions by itself. It wasn't measured: the float32 check was off, or didn't fit."
        )
    if manifest.server:
        yield _server_noise(results, manifest.server.noise)
        if not (manifest.verification and manifest.verification.records):
            yield "The server's weights weren't checked against the pinned model."
    if not results.has_scores:
        yield from _written(results, analysis)


def _is_unmeasured(results: Results, manifest: Manifest) -> bool:
    return results.has_scores and results.plan.study.model.dtype != "float32" and not manifest.noise


def noise_of(results: Results, manifest: Manifest) -> Noise:
    if may_be_noise(results):
        return Noise.REPLIES
    return Noise.SCORES if _may_flip_by_itself(results, manifest) else Noise.NONE


def _may_flip_by_itself(results: Results, manifest: Manifest) -> bool:
    """Whether rounding, or a server's noise, could be behind a changed prediction."""
    if _is_unmeasured(results, manifest) or (manifest.noise and manifest.noise.changed_predictions):
        return True
    noise = manifest.server and manifest.server.noise
    return bool(noise and (noise.changed_predictions or _close_calls(results, noise)))


def _close_calls(results: Results, noise: RepeatNoise) -> int:
    """How many predictions lead by less than a repeat was seen to move a lead."""
    ranked = np.sort(results.scores, axis=2)
    return int(np.sum(ranked[..., -1] - ranked[..., -2] < noise.largest_lead_shift))


def _server_noise(results: Results, noise: RepeatNoise) -> str:
    close = _close_calls(results, noise)
    return (
        f"Asked twice, the server changed {noise.changed_predictions} of "
        f"{counted(noise.records, 'sampled prediction')}. Its scores vary enough to change "
        f"{close:,} of all {results.predictions.size:,}."
    )


def _written(results: Results, analysis: Analysis) -> Iterator[str]:
    repeats = analysis.repeats
    if may_be_noise(results) and not (repeats and repeats.identical_prompts is not None):
        yield "No prompt was asked twice, so the model's own noise wasn't measured."
    if repaired := analysis.repaired:
        yield f"A repair prompt was needed for {counted(repaired, 'answer')}, and can sway them."
    if stopped := analysis.stopped:
        yield (
            f"A stop text, or the start of another question, cut {stopped:,} of the replies short. "
            "An answer that came after it wasn't read."
        )

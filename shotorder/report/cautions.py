"""What limits a finding: collapsed predictions, and the model's own noise."""

from collections.abc import Iterator

import numpy as np

from shotorder.report.wording import Rank, Statement, counted, listed, percent
from shotorder.stats.analyse import Analysis
from shotorder.stats.noise import may_be_noise
from shotorder.store.formats import Manifest, Plan, RepeatNoise
from shotorder.store.results import Results

_MOST_NAMED = 6


def collapse_statements(analysis: Analysis) -> Iterator[Statement]:
    names = [name for name, outcome in analysis.conditions.items() if outcome.collapsed]
    if names:
        named = f" ({', '.join(names)})" if len(names) <= 4 else ""
        yield Statement(
            Rank.ALL_COLLAPSED if len(names) == len(analysis.conditions) else Rank.UNCLEAR,
            f"In {len(names):,} of {counted(len(analysis.conditions), 'condition')}{named} the "
            "model predicts nearly one class, and accuracy there says little about skill",
            "rework the prompt or try another model",
        )


def constant_statements(analysis: Analysis) -> Iterator[Statement]:
    """It opens the finding only if no prompt beats the constant answer."""
    if not (constant := analysis.constant):
        return
    named = f" ({constant.answer})" if constant.answer else ""
    fact = f"the best constant answer{named} scores {percent(constant.accuracy)}"
    if any(outcome.beats_constant for outcome in analysis.conditions.values()):
        yield Statement(Rank.FOR_COMPARISON, f"For comparison, {fact}", "")
    else:
        fact = f"No prompt does better than giving every item one answer: {fact}"
        yield Statement(Rank.NO_SKILL, fact, "use none of them")


def metric_sentences(plan: Plan) -> Iterator[str]:
    if plan.partial_credit:
        name = plan.study.reply_settings.match
        yield f"Accuracy here is the mean of the metric `{name}`, which runs from 0 to 1."
    if plan.has_distances:
        yield "In a flip rate, two answers count by how far they differ."


def _absent_classes(analysis: Analysis) -> Iterator[str]:
    counts = zip(analysis.choices or [], analysis.gold, strict=False)
    if absent := [name for name, count in counts if not count]:
        more = [counted(len(absent) - _MOST_NAMED, "other")] if absent[_MOST_NAMED:] else []
        yield (
            f"No item has the label {listed([*absent[:_MOST_NAMED], *more], 'or')}, so these "
            "figures say nothing about it. Macro-F1 counts such a class only if it is predicted."
        )


_TRUNCATION_ADVICE = "rely on these results only once the endpoint reports true token counts"


def _truncation_fact(prompts: int) -> str:
    return (
        f"The endpoint wasn't shown to read the whole of {counted(prompts, 'long prompt')}, "
        "and one that drops examples makes any order look stable"
    )


def truncation_statements(manifest: Manifest) -> Iterator[Statement]:
    if doubtful := manifest.maybe_truncated:
        yield Statement(Rank.MAYBE_TRUNCATED, _truncation_fact(doubtful), _TRUNCATION_ADVICE)


def truncation_caution(prompts: int) -> str:
    return f"{_truncation_fact(prompts)}. {_TRUNCATION_ADVICE.capitalize()}."


def cautions(results: Results, manifest: Manifest, analysis: Analysis) -> Iterator[str]:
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


def may_flip_by_itself(results: Results, manifest: Manifest) -> bool:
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
    doubt = " A flip in those may be its own noise." if close else ""
    return (
        f"Asked twice, the server changed {noise.changed_predictions} of "
        f"{counted(noise.records, 'sampled prediction')}, and moved a lead by up to "
        f"{noise.largest_lead_shift:.2g}. Predictions with a smaller lead: {close:,} of "
        f"{results.predictions.size:,}.{doubt}"
    )


def _written(results: Results, analysis: Analysis) -> Iterator[str]:
    repeats = analysis.repeats
    if repeats and repeats.identical_prompts is not None:
        orders = "" if repeats.orders is None else f", and two orders on {percent(repeats.orders)}"
        yield (
            f"Identical prompts disagree on {percent(repeats.identical_prompts)} of answers"
            f"{orders}. Other figures use each prompt's first answer."
        )
    elif may_be_noise(results):
        yield "No prompt was answered twice, so a flip can't be told from the model's own noise."
    if repaired := analysis.repaired:
        yield f"Answers given only after a repair prompt, which can sway them: {repaired:,}."
    if stopped := analysis.stopped:
        yield (
            f"A stop text, or the start of another question, cut {stopped:,} of the replies short. "
            "An answer that came after it wasn't read."
        )

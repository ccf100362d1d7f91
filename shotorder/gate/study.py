"""The gate's verdict on a run that has no judge."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shotorder.errors import InputError
from shotorder.gate import flips, rules
from shotorder.gate.baseline import between_runs, changed_items, common_items
from shotorder.gate.decision import finding, unread_prompts
from shotorder.gate.limits import Limits
from shotorder.gate.schema import Check, Report, Settings, Summary, worst_of
from shotorder.stats.constant import beats, best_constants
from shotorder.stats.factors import varied_lists
from shotorder.store.results import Results, without_failures
from shotorder.study.values import RowId

_ORDER = {"FAIL": 0, "INCONCLUSIVE": 1, "PASS": 2}
# The report's fields that only a judge's fills.
_OF_JUDGES: dict[str, Any] = {
    **dict.fromkeys(["judge", "criterion", "scale", "classes", "noise"]),
    **dict.fromkeys(["example_set_difference", "overfitting_signals"]),
    **{name: [] for name in ("per_item_analysis", "baseline", "example_set_analysis", "parts")},
    **{name: [] for name in ("ordering_effects", "recommendations", "review", "cautions")},
    "excluded_configurations": [],
    "requires_human_review": False,
    "unavailable": {},
}

_MOST_ALWAYS_WRONG = 0.5


def check_study(
    after: Results,
    before: Results | None,
    limits: Limits,
    settings: Settings,
    maybe_truncated: int,
) -> Report:
    """With a baseline, the flip rate itself is checked only against a limit that is given."""
    if unused := sorted(limits.given - {"flips", *(("error", "gap") if before else ())}):
        use = "a judge or a --baseline" if unused[0] in ("error", "gap") else "a judge"
        raise InputError(f"The limit `{unused[0]}` needs {use}. This run takes --limit flips=5%.")
    checks = [*unread_prompts(maybe_truncated), *flips.failed_answers(after, settings)]
    if "flips" in limits.given or not before:
        refuse_one_order(after)
        checks += [*flips.flips(after, limits.flips, settings), *_hidden_flips(after)]
    notes: list[str] = []
    if before:
        checks += flips.failed_answers(before, settings, "the baseline's ")
        notes, new, old = _lined_up(after, before, settings.max_failed)
        if not (compared := list(flips.changes(new, old, limits, settings))):
            raise InputError(
                "The baseline has no labels and varies no list, so nothing is compared"
            )
        checks += compared
    for check in checks:
        if check.decision == "INCONCLUSIVE" and not check.next_step:
            check.next_step = rules.next_step(check, None, "prompt")
    return _report(after, checks, notes, settings, has_baseline=bool(before))


def refuse_one_order(results: Results) -> None:
    if not varied_lists(results.plan):
        raise InputError(
            "This run shows no list in two orders, so it has no flip rate. Name one under "
            "vary.order, or give the examples several `orders`."
        )


def _lined_up(
    after: Results, before: Results, most_lost: float
) -> tuple[list[str], Results, Results]:
    ours, theirs = after.plan.study.reply_settings, before.plan.study.reply_settings
    if ours.match != theirs.match:
        raise InputError(
            "generation.match has changed, so the two runs' answers are marked in different ways. "
            "Run the baseline again with the new one."
        )
    notes = between_runs(after.plan, before.plan)
    changed, named = changed_items(after.plan, before.plan, most_lost)
    kept = [item for item in before.items if item not in changed]
    items, partial = common_items(after.items, kept, most_lost)
    return [*notes, *named, *partial], _on_items(after, items), _on_items(before, items)


def _on_items(results: Results, items: list[RowId]) -> Results:
    position = {item: column for column, item in enumerate(results.items)}
    return results.with_items([position[item] for item in items])


def _hidden_flips(results: Results) -> Iterator[Check]:
    """`contains` can't tell two wrong answers apart, so a model that is never right never flips."""
    (marked,) = without_failures([results.labelled_only])
    if results.plan.study.reply_settings.match != "contains" or marked.is_empty:
        return
    if (wrong := float(np.mean(marked.credit.max(0) == 0))) > _MOST_ALWAYS_WRONG:
        yield rules.undecided(
            "answers",
            f"{wrong:.0%} of the items are wrong in every order, and the metric `contains` counts "
            "all wrong answers as the same one.",
            "Set generation.match: f1 to see whether those answers change.",
        )


def _skill(results: Results) -> list[str]:
    """A model that always gives one answer never flips, so a pass says how good the answers are."""
    (marked,) = without_failures([results.labelled_only])
    if marked.is_empty or marked.baseline not in marked.rows:
        return ["This doesn't say that the answers are right."]
    row = marked.rows[str(marked.baseline)]
    accuracy, constant = float(np.mean(marked.credit[row])), best_constants(marked)[row]
    sentence = f"Accuracy in the condition {marked.baseline} is {accuracy:.1%}"
    if constant and not beats(accuracy, constant.accuracy):
        return [f"Warning: {sentence}, which doesn't beat a constant answer."]
    return [f"{sentence}."]


def _report(
    results: Results, checks: list[Check], notes: list[str], settings: Settings, has_baseline: bool
) -> Report:
    decision = worst_of(check.decision for check in checks)
    ranked = sorted(checks, key=lambda check: _ORDER[check.decision])
    lines = [f"{check.decision}: {finding(check)}" for check in ranked]
    flipping = {x for check in checks if check.name == "flips" for x in check.item_ids or ()}
    summary = Summary(
        overall_stability_score=None,
        stability_classification=None,
        items_affected_count=len(flipping),
        total_items_count=len(results.items),
    )
    return Report(
        consistency_summary=summary,
        decision=decision,
        checks=checks,
        passed=decision == "PASS",
        verdict=[*lines, *notes, *_skill(results)],
        rule="reliability",
        changes=notes if has_baseline else None,
        settings=settings,
        **_OF_JUDGES,
    )

"""Count the summary again from the records, and compute each contrast's p and intervals."""

import math
from collections import defaultdict
from functools import cache
from statistics import NormalDist, fmean
from typing import Any

from shotorder.audit.log import AuditLog
from shotorder.audit.prompts import Prompts
from shotorder.audit.records import Tally
from shotorder.errors import brief
from shotorder.store.documents import Summary
from shotorder.store.folder import ANALYSIS, SUMMARY, RunFolder, read_json
from shotorder.store.formats import Plan
from shotorder.study.values import RowId

_Z = NormalDist().inv_cdf(0.975)
_TOLERANCE = 1e-7


def check_summary(
    summary: Summary,
    stored_plan: Plan,
    prompts: Prompts,
    due: dict[str, list[RowId]],
    tally: Tally,
    log: AuditLog,
) -> None:
    """Compare each condition's and contrast's counts in `summary` with `tally`."""
    plan, study, right = prompts.plan, prompts.plan.study, tally.right
    due = {name: items for name, items in due.items() if items}
    # Conditions usually share one list of items.
    lists, first = {id(items): items for items in due.values()}, plan.conditions[0]
    widest = {
        key: 0
        if study.generation
        else max(len(prompts.item(first, item).choices) for item in items)
        for key, items in lists.items()
    }
    stored_summary = summary.stored()
    conditions, contrasts = stored_summary["conditions"], stored_summary["contrasts"]
    log.compare(SUMMARY, "the list of conditions", sorted(conditions), sorted(due))
    for name, items in due.items():
        grades = plan.grades(prompts.conditions[name])
        choices, marks = list(tally.predictions[name].values()), list(right[name].values())
        width = len(grades.values) if grades else widest[id(items)]
        positions = tally.positions[name] if study.generation else choices
        # Earlier releases didn't count written answers by their choice.
        if not (width or stored_plan.is_upgraded or study.is_free_text):
            width = max(len(study.prompt.answers or ()), tally.widest + 1)
        counted = {
            "n": len(choices) - choices.count(None),
            "correct": marks.count(1),
            "accuracy": math.fsum(marks) / len(marks) if marks else None,
            "predicted": [positions.count(choice) for choice in range(width)],
        }
        if study.judge or study.generation or plan.unlabelled:
            counted |= {"labelled": len(marks), "failed": choices.count(None)}
        log.compare(f"{SUMMARY}, condition {name}", "", conditions.get(name), counted)
    log.compare(SUMMARY, "the number of contrasts", len(contrasts), len(plan.contrasts))
    for stored, (a, b) in zip(contrasts, plan.contrasts, strict=False):
        before, after, items = tally.predictions[a], tally.predictions[b], due[a]
        answers = {item: {before.get(item), after.get(item)} - {None} for item in items}
        flipped = [item for item in items if len(answers[item]) == 2]
        changes = [right[b][item] - right[a][item] for item in right[a].keys() & right[b].keys()]
        numbers = sorted(item for item in flipped if isinstance(item, int))
        expected = {
            "a": a,
            "b": b,
            "gains": sum(change > 0 for change in changes),
            "losses": sum(change < 0 for change in changes),
            "flips": len(flipped),
            "flipped": [*numbers, *sorted(item for item in flipped if isinstance(item, str))],
            "delta": math.fsum(changes) / len(changes) if changes else None,
        }
        log.compare(f"{SUMMARY}, contrast {a} to {b}", "", stored, expected)


def check_contrasts(folder: RunFolder, plan: Plan, tally: Tally, log: AuditLog) -> None:
    """Check any contrasts in `analysis.json`. Judges, searches and votes have none."""
    if plan.criteria or plan.search or plan.vote or not (folder.path / ANALYSIS).is_file():
        return
    analysis = read_json(folder.path / ANALYSIS)
    try:
        _check(analysis, plan, tally, log)
    except (LookupError, TypeError, AttributeError):
        log.add(ANALYSIS, "it isn't what shotorder writes; `shotorder report RUN` writes it again")


def _check(analysis: dict[str, Any], plan: Plan, tally: Tally, log: AuditLog) -> None:
    answers = len(plan.items) * plan.study.repeats
    kept = [name for name in tally.right if 10 * tally.failures[name] <= answers]
    items = [item for item in plan.items if all(item in tally.right[name] for name in kept)]
    pairs = [pair for pair in plan.contrasts if set(pair) <= set(kept)] if items else []
    stored = analysis["contrasts"]
    groups = dict(zip(plan.items, plan.item_groups or range(len(plan.items)), strict=True))
    is_binary = not (plan.item_groups or plan.partial_credit)
    log.compare(ANALYSIS, "the contrasts", [(x["a"], x["b"]) for x in stored], pairs)
    for contrast, (a, b) in zip(stored, pairs, strict=False):
        changes = [tally.right[b][item] - tally.right[a][item] for item in items]
        for key, value in _unit_figures(
            changes, [groups[item] for item in items], is_binary
        ).items():
            # The first release stored no exact interval.
            if (key in contrast or key != "exact_interval") and not _is_close(contrast[key], value):
                problem = f"{key} is {brief(contrast[key])}, but should be {brief(value)}"
                log.add(f"{ANALYSIS}, contrast {a} to {b}", problem)
    log.notes.append(f"Computed the p and the intervals of {len(pairs):,} contrasts again.")


def _is_close(stored: Any, value: Any) -> bool:
    if isinstance(value, list):
        return len(stored) == len(value) and all(map(_is_close, stored, value))
    return math.isclose(stored, value, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)


def _unit_figures(changes: list[float], groups: list[int], is_binary: bool) -> dict[str, Any]:
    """Compute a contrast's figures from its items' changes, each of which lies in a group."""
    from scipy.stats import ttest_1samp

    if is_binary:
        return _figures(changes.count(1), changes.count(-1), len(changes))
    sums = defaultdict[int, float](float)
    for group, change in zip(groups, changes, strict=True):
        sums[group] += change
    units = [round(total * len(sums) / len(changes), 9) for total in sums.values()]
    delta = fmean(changes)
    if set(units) <= {-1, 0, 1}:
        exact = _figures(units.count(1), units.count(-1), len(units))
        p, interval = exact["p"], exact["exact_interval"]
    else:
        # One imagined unit at each bound allows for a skewed sample.
        test = ttest_1samp([*units, -1, 1], 0)
        p, (low, high) = float(test.pvalue), test.confidence_interval()
        interval = [max(-1, min(low, delta)), min(1, max(high, delta))]
    return {
        "gains": sum(change > 0 for change in changes),
        "losses": sum(change < 0 for change in changes),
        "delta": delta,
        "p": p,
        "interval": interval,
        "exact_interval": interval,
    }


@cache
def _figures(gains: int, losses: int, items: int) -> dict[str, Any]:
    from scipy.stats import binomtest

    score = [-_highest_difference(losses, gains, items), _highest_difference(gains, losses, items)]
    p, exact = 1.0, [0.0, 0.0]
    if changed := gains + losses:
        test = binomtest(gains, changed)
        shares = test.proportion_ci(method="exact")
        p, exact = float(test.pvalue), [(2 * share - 1) * changed / items for share in shares]
    return {
        "gains": gains,
        "losses": losses,
        "delta": (gains - losses) / items,
        "p": p,
        "interval": score,
        "exact_interval": [min(exact[0], score[0]), max(exact[1], score[1])],
    }


def _highest_difference(gains: int, losses: int, items: int) -> float:
    """The upper end of Tango's (1998) score interval."""
    low, high = (gains - losses) / items, 1.0
    while high - low > _TOLERANCE / 100:
        difference = (low + high) / 2
        # The likeliest rate of losses under this difference is the root of a quadratic.
        b = difference * (2 * items - gains + losses) - gains - losses
        c = -losses * difference * (1 - difference)
        rate = (math.sqrt(max(b * b - 8 * items * c, 0)) - b) / (4 * items)
        variance = items * (2 * rate + difference - difference**2)
        if (items * difference - gains + losses) ** 2 <= _Z**2 * variance:
            low = difference
        else:
            high = difference
    return high

"""Where does it come from? Variance, slots, label patterns, shot count and placement."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.random import Generator

from shotorder.analysis import intervals, significance, slots
from shotorder.analysis.reality import draws_for
from shotorder.analysis.variance import components
from shotorder.store.results import Results


def variance(results: Results) -> list[dict[str, Any]]:
    """One entry for each shot count and placement, which are never pooled with order."""
    strata = defaultdict(list)
    for rows in results.groups.values():
        first = results.plan.conditions[rows[0]]
        strata[first.shots, first.levels.get("placement"), len(rows)].append(rows)
    found = []
    for (shots, placement, orders), sets in strata.items():
        correct = results.correct[np.array(sets)].astype(float)
        parts, accuracy = components(correct), correct.mean(2)
        if len(parts) < 2:
            continue
        total = sum(each.variance for each in parts.values())
        found.append(
            {
                "shots": shots,
                "placement": placement,
                "sets": len(sets),
                "orders": orders,
                "total": total,
                "components": {
                    name: {
                        "variance": each.variance,
                        "interval": list(each.interval),
                        "share": each.variance / total if total else None,
                    }
                    for name, each in parts.items()
                },
                "sd_across_orders": float(accuracy.std(1, ddof=1).mean()) if orders > 1 else None,
                "sd_across_sets": float(accuracy.std(0, ddof=1).mean()) if sets[1:] else None,
            }
        )
    return found


def slot_pull(results: Results) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {"slot_pull": {}, "slot_intervals": {}, "slots_located": {}}
    for name, rows in results.reordered.items():
        labels = np.array([results.plan.conditions[row].labels or [] for row in rows])
        pulls, ranges, ranks = {}, {}, []
        for choice in np.unique(labels):
            stands, answer = labels == choice, (results.plan.choices or [])[choice]
            per_item = slots.pull_per_item(slots.log_odds(results.scores[rows], choice), stands)
            means = per_item.mean(1)
            pulls[answer] = [None if np.isnan(each) else float(each) for each in means]
            ends = (
                intervals.student(per_item).tolist() if results.items[1:] else [None] * len(means)
            )
            ranges[answer] = [None if np.isnan(m) else e for m, e in zip(means, ends, strict=True)]
            ranks.append(slots.separable_directions(stands))
        if ranks:
            found["slot_pull"][name], found["slot_intervals"][name] = pulls, ranges
            is_full = min(ranks) >= labels.shape[1] - 1
            found["slots_located"][name] = (
                "yes" if is_full else "partly" if max(ranks) > 1 else "no"
            )
    return found


def label_bias(results: Results) -> list[dict[str, Any]]:
    patterns = defaultdict(list)
    for row, condition in enumerate(results.plan.conditions):
        if condition.labels:
            patterns[condition.levels.get("placement") or "", tuple(condition.labels)].append(row)
    found = []
    for (placement, pattern), rows in sorted(patterns.items()):
        counts = np.bincount(results.predictions[rows].ravel(), minlength=results.scores.shape[2])
        found.append(
            {
                "pattern": list(pattern),
                "placement": placement or None,
                "conditions": len(rows),
                "accuracy": float(results.correct[rows].mean()),
                "predicted_shares": (counts / counts.sum()).tolist(),
            }
        )
    return found


def factor(results: Results, name: str, rng: Generator) -> list[dict[str, Any]]:
    """Each level's mean over sets and orders, paired by item with the first level's."""
    levels = defaultdict(list)
    for row, condition in enumerate(results.plan.conditions):
        if (level := condition.levels.get(name)) is not None:
            levels[level].append(row)
    if len(levels) < 2:
        return []
    found: list[dict[str, Any]] = []
    ordered = sorted(levels) if name == "shots" else list(levels)
    if ordered[0] == 0 and len(ordered) > 2:  # Then the question is whether more shots help.
        ordered.append(ordered.pop(0))
    first = results.correct[levels[ordered[0]]].mean(0)
    for level in ordered:
        per_item = results.correct[levels[level]].mean(0)
        entry = {
            "level": level,
            "conditions": len(levels[level]),
            "accuracy": float(per_item.mean()),
            "interval": intervals.bounded_mean(per_item, 0, 1),
        }
        if len(levels[level]) == 1:
            entry["interval"] = intervals.wilson(per_item.sum(), len(per_item)).tolist()
        if found:
            change = per_item - first
            entry["delta"] = float(change.mean())
            entry["delta_interval"] = intervals.bounded_mean(change, -1, 1)
            entry["p"] = significance.sign_flip(change[None], draws_for(results), rng).p
        found.append(entry)
    for entry, p in zip(found[1:], significance.holm([x["p"] for x in found[1:]]), strict=True):
        entry["p_holm"] = float(p)
    return found

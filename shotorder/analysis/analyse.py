"""Everything in `analysis.json` that one run's records determine."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shotorder.analysis import ranking, reality, sources
from shotorder.analysis.relief import relief
from shotorder.store.results import Results

SEED = 0


def analyse(results: Results) -> dict[str, Any]:
    plan, rng = results.plan, np.random.default_rng(SEED)
    order_effect, sets = reality.order_effects(results, rng)
    return {
        "format": plan.format,
        "items": len(results.items),
        "choices": plan.choices,
        "gold": np.bincount(results.gold, minlength=results.scores.shape[2]).tolist(),
        "conditions": {
            condition.name: reality.outcome(results, results.predictions[row], results.correct[row])
            for row, condition in enumerate(plan.conditions)
        },
        "contrasts": reality.contrasts(results),
        "order_effect": order_effect,
        "sets": sets,
        "variance": sources.variance(results),
        **sources.slot_pull(results),
        "label_bias": sources.label_bias(results),
        "factors": {name: sources.factor(results, name, rng) for name in ("shots", "placement")},
        **relief(results),
        "repeats": reality.repeats(results),
        "repaired": int(results.grid.answers["repaired"].sum()),
        "ranking": ranking.without_labels(results),
        "selection": ranking.with_labels(results, rng),
        "unavailable": dict(_unavailable(results)),
    }


def _unavailable(results: Results) -> Iterator[tuple[str, str]]:
    plan = results.plan
    if not results.reordered:
        yield "order_effect", "Each set has one order. Add `orders: [forward, reverse]` or more."
    if not plan.choices:
        reason = "need choices that mean the same for every item, and these differ."
        if plan.study.generation:
            reason = "need likelihoods, and these answers were written."
        yield "slot_pull", f"Slot pull and label bias {reason}"
        yield "calibration", f"Calibration methods {reason}"
        yield "ranking", f"GlobalE and LocalE {reason}"
        return
    if plan.study.examples.per_item:
        yield "slot_pull", "Slot pull and label bias need examples that all items share."
    if "content-free" not in results.probes and not plan.confirmation:
        yield "calibration", "For contextual calibration, run with `probes: [content-free]`."
    if plan.generates_probes:
        found = results.probes.get("generated", {})
        short = sum(len(found.get(group[0].name, ())) < 2 for group in plan.groups().values())
        if short:
            yield (
                "ranking",
                f"In {short} of {len(plan.groups())} sets the model wrote under two usable probes. "
                "Lower `probing.temperature`, or use `probes: [pool]`.",
            )

"""Is it real? Conditions, contrasts, and the spread across each set's orders."""

from typing import Any

import numpy as np
from numpy.random import Generator

from shotorder.analysis import intervals, significance
from shotorder.analysis.intervals import Array
from shotorder.analysis.remedies import is_collapsed
from shotorder.analysis.summary import summarise
from shotorder.store.formats import Condition
from shotorder.store.grid import MISSING
from shotorder.store.results import Results

SMALL_DIFFERENCE = 0.05


def outcome(results: Results, predictions: Array, correct: Array | None = None) -> dict[str, Any]:
    """How one row of predictions did. Free text has no choices, and needs `correct`."""
    choices, n = results.scores.shape[2], len(results.items)
    predicted, gold = (np.bincount(x, minlength=choices) for x in (predictions, results.gold))
    correct = predictions == results.gold if correct is None else correct
    return {
        "correct": int(correct.sum()),
        "accuracy": float(correct.mean()),
        "interval": intervals.wilson(correct.sum(), n).tolist(),
        "predicted": predicted.tolist() if choices else [],
        "collapsed": bool(choices) and is_collapsed(predicted, gold),
    }


def _factor(a: Condition, b: Condition) -> str:
    if None in (a.group, b.group):
        return "examples"
    return next(
        name
        for name in ("set", "shots", "placement", "order")
        if a.levels.get(name) != b.levels.get(name)
    )


def contrasts(results: Results) -> list[dict[str, Any]]:
    counted, n = summarise(results)["contrasts"], len(results.items)
    named = {each.name: each for each in results.plan.conditions}
    gains, losses = ([each[key] for each in counted] for key in ("gains", "losses"))
    p = significance.mcnemar(gains, losses)
    columns = zip(counted, intervals.tango(gains, losses, n), p, significance.holm(p), strict=True)
    return [
        {key: value for key, value in each.items() if key != "flipped"}
        | {
            "factor": _factor(named[each["a"]], named[each["b"]]),
            "interval": interval.tolist(),
            "p": float(raw),
            "p_holm": float(adjusted),
            **{
                key: significance.items_needed(each["gains"], each["losses"], n, difference)
                for key, difference in (
                    ("items_needed", each["delta"]),
                    ("items_for_5_points", SMALL_DIFFERENCE),
                )
            },
        }
        for each, interval, raw, adjusted in columns
    ]


def repeats(results: Results) -> dict[str, Any] | None:
    """How often identical prompts disagree, beside how often two orders do."""
    answers = results.grid.answers["prediction"]
    if answers.shape[2] < 2:
        return None

    def disagreement(first: Array, others: Array) -> float | None:
        both = (first != MISSING) & (others != MISSING)
        return float(np.mean((first != others)[both])) if both.any() else None

    pairs = np.array([(own[0], row) for own in results.reordered.values() for row in own[1:]], int)
    return {
        "repeats": answers.shape[2],
        "identical_prompts": disagreement(answers[:, :, :1], answers[:, :, 1:]),
        "orders": disagreement(*answers[pairs.reshape(-1, 2).T]),
    }


def draws_for(results: Results) -> int:
    return 9_999 if results.predictions.size <= 200_000 else 1_999


def order_effects(results: Results, rng: Generator) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """One test over all sets together, and each set's own figures."""
    sets, centred, flips = {}, [], np.zeros(len(results.items), bool)
    for name, rows in results.reordered.items():
        correct = results.correct[rows]
        accuracy, names = correct.mean(1), [results.plan.conditions[row].name for row in rows]
        centred.append(correct - correct.mean(0))
        tested = significance.sign_flip(centred[-1], draws_for(results), rng)
        flipping = np.ptp(results.predictions[rows], axis=0) > 0
        flips |= flipping
        worst, best = correct[accuracy.argmin()], correct[accuracy.argmax()]
        counts = np.sum(best & ~worst), np.sum(worst & ~best)
        sets[name] = {
            "orders": len(rows),
            "mean": float(accuracy.mean()),
            "sd": float(accuracy.std(ddof=1)),
            "lowest": names[accuracy.argmin()],
            "highest": names[accuracy.argmax()],
            "range": float(np.ptp(accuracy)),
            "range_limit": float(intervals.tango(*counts, len(best))[1]),
            "chance_range": tested.chance_range,
            "cochran_q": significance.cochran_q(correct),
            "p": tested.p,
            "flipping_items": [results.items[n] for n in np.flatnonzero(flipping).tolist()],
        }
    if not sets:
        return None, {}
    for each, p in zip(
        sets.values(), significance.holm([x["p"] for x in sets.values()]), strict=True
    ):
        each["p_holm"] = float(p)
    if len(sets) > 1:
        tested = significance.sign_flip(np.concatenate(centred), draws_for(results), rng)
    return {"p": tested.p, "draws": draws_for(results), "flipping_items": int(flips.sum())}, sets

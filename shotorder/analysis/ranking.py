"""Which order? Rankings without labels, and the best order with its selection bias."""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from shotorder.analysis import choosing
from shotorder.analysis.document import INLINE
from shotorder.analysis.factors import main_rows
from shotorder.analysis.transfer import rank_correlation
from shotorder.store.results import Results

MEASURES = {"global_entropy": choosing.global_entropy, "local_entropy": choosing.local_entropy}


@dataclass(frozen=True)
class SetRanking:
    probes: int
    entropy: dict[str, float]
    best: str
    all_accuracy: float
    best_accuracy: float
    kept_accuracy: float
    rank_correlation: float | None


@dataclass(frozen=True)
class MeanOverSets:
    mean: float
    sd: float | None


@dataclass(frozen=True)
class Ranking:
    sets: dict[str, SetRanking]
    all_accuracy: MeanOverSets
    best_accuracy: MeanOverSets
    kept_accuracy: MeanOverSets


@dataclass(frozen=True)
class BestCondition:
    candidates: int
    best: str
    accuracy: float
    mean: float
    cross_validated: float | None
    bias: float | None


@dataclass(frozen=True)
class BestByAccuracy:
    overall: BestCondition = field(metadata=INLINE)
    sets: dict[str, BestCondition]


def without_labels(results: Results) -> dict[str, dict[str, Ranking]]:
    """By source of probes, then by measure. The scored items can serve as probes too."""
    if not results.plan.choices:
        return {}
    found = {}
    for source in ("generated", "pool", "items"):
        by_measure: dict[str, dict[str, SetRanking]] = {measure: {} for measure in MEASURES}
        for group, rows in results.reordered.items():
            names = [results.plan.conditions[row].name for row in rows]
            probes = results.probes.get(source, {})
            if source != "items" and len(probes.get(names[0], ())) < 2:
                continue
            scores = np.array([probes[name] for name in names]) if probes else results.scores[rows]
            accuracy = results.correct[rows].mean(1)
            for measure, entropy in MEASURES.items():
                merit = entropy(scores)
                kept = choosing.top_weights(merit, choosing.KEPT_ORDERS)
                by_measure[measure][group] = SetRanking(
                    probes=scores.shape[1],
                    entropy=dict(zip(names, merit.tolist(), strict=True)),
                    best=names[merit.argmax()],
                    all_accuracy=float(accuracy.mean()),
                    best_accuracy=float(choosing.top_weights(merit, 1) @ accuracy),
                    kept_accuracy=float(kept @ accuracy),
                    rank_correlation=rank_correlation(merit, accuracy),
                )
        if all(by_measure.values()):
            found[source] = {measure: _over_sets(sets) for measure, sets in by_measure.items()}
    return found


def _over_sets(sets: dict[str, SetRanking]) -> Ranking:
    def mean(values: list[float]) -> MeanOverSets:
        sd = float(np.std(values, ddof=1)) if len(values) > 1 else None
        return MeanOverSets(float(np.mean(values)), sd)

    return Ranking(
        sets,
        all_accuracy=mean([each.all_accuracy for each in sets.values()]),
        best_accuracy=mean([each.best_accuracy for each in sets.values()]),
        kept_accuracy=mean([each.kept_accuracy for each in sets.values()]),
    )


def with_labels(results: Results, rng: Generator) -> BestByAccuracy | None:
    """The most accurate of the main conditions, and of each set. None with no choice to make."""
    every = main_rows(results)
    if len(every) < 2:
        return None
    overall = _best_of(results, every, rng)
    sets = {name: _best_of(results, rows, rng) for name, rows in results.reordered.items()}
    return BestByAccuracy(overall, sets)


def best_of_all(
    results: Results, among_main: BestByAccuracy | None, rng: Generator
) -> BestCondition | None:
    """Zero-shot competes here, and wins a tie. None with one condition."""
    every = list(range(len(results.plan.conditions)))
    if among_main and among_main.overall.candidates == len(every):
        return among_main.overall
    return _best_of(results, every, rng) if len(every) > 1 else None


def _best_of(results: Results, rows: list[int], rng: Generator) -> BestCondition:
    accuracy = results.correct[rows].mean(1)
    honest = choosing.cross_validated_best(results.correct[rows], rng)
    return BestCondition(
        candidates=len(rows),
        best=results.plan.conditions[rows[accuracy.argmax()]].name,
        accuracy=float(accuracy.max()),
        mean=float(accuracy.mean()),
        cross_validated=honest,
        bias=None if honest is None else float(accuracy.max()) - honest,
    )

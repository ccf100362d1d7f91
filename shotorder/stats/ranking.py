"""Which order? Rankings without labels, and the best order with its selection bias."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
from numpy.random import Generator
from scipy.special import entr, softmax

from shotorder.errors import InputError
from shotorder.stats.agreement import spearman
from shotorder.stats.document import INLINE
from shotorder.stats.factors import main_rows, prompt_factors
from shotorder.stats.inference import bounded_mean
from shotorder.store.formats import Condition, Plan
from shotorder.store.results import Results
from shotorder.store.table import Array

KEPT_ORDERS = 4
FOLDS, REPEATS = 5, 20


def global_entropy(scores: Array) -> Array:
    """Return each order's entropy of predicted labels, from (order, probe, choice) scores."""
    predicted = scores.argmax(-1)[..., None] == np.arange(scores.shape[-1])
    return np.asarray(entr(np.sort(predicted.mean(-2))).sum(-1))


def local_entropy(scores: Array) -> Array:
    """Return each order's mean entropy of a probe's choices, from (order, probe, choice) scores."""
    return np.asarray(entr(softmax(scores, axis=-1)).sum(-1).mean(-1))


def _top_weights(merit: Array, kept: int) -> Array:
    """Weights over the first axis that average the `kept` best. Ties share their places."""
    kept = min(kept, len(merit))
    edge = np.sort(merit, 0)[-kept]
    above, tied = merit > edge, merit == edge
    return np.asarray((above + tied * (kept - above.sum(0)) / tied.sum(0)) / kept)


def cross_validated_best(correct: Array, rng: Generator) -> float | None:
    """The accuracy of the best row of (condition, item), chosen and scored on different items."""
    items = correct.shape[1]
    if items < 2:
        return None
    folds, values, total = min(FOLDS, items), correct.astype(np.float32), 0.0
    for _ in range(REPEATS):
        held_out = (rng.permutation(items) % folds)[:, None] == np.arange(folds)
        right = values @ held_out.astype(np.float32)
        total += float(np.sum(_top_weights(right.sum(1, keepdims=True) - right, 1) * right))
    return float(total / REPEATS / items)


@dataclass(frozen=True)
class Transfer:
    source: str
    target: str
    orders: int
    rank_correlation: float | None
    held_out_items: int
    gain: float
    gain_interval: list[float]
    # In the source and in the target: each order's accuracy, less its set's mean.
    centred_accuracies: list[list[float]]


def rank_correlation(first: Array, second: Array) -> float | None:
    """Two values always correlate perfectly, so it takes three."""
    return spearman(first, second) if len(first) >= 3 else None


def transfers(names: Sequence[str], runs: Sequence[Results]) -> list[Transfer]:
    """Both ways between every two runs that have their items and some orders in common."""
    sources = [
        (data.digests(data.items), data.label) for data in (run.plan.study.data for run in runs)
    ]
    transfers = []
    for a, b in permutations(range(len(runs)), 2):
        if sources[a] == sources[b]:
            with suppress(InputError):
                transfers.append(transfer(runs[a], runs[b], names[a], names[b]))
    return transfers


def transfer(source: Results, target: Results, source_name: str, target_name: str) -> Transfer:
    """Choose each set's best order on `source` and half the items; score it on `target`'s rest."""
    groups = _common_groups(source, target)
    columns = {item: column for column, item in enumerate(target.items)}
    right = source.credit, target.credit[:, [columns[item] for item in source.items]]
    # Items are in hash order, so the first half is a random half.
    half, gains, centred = len(source.items) // 2, [], []
    if (groups_of_items := source.units.groups) is not None:
        half = int(np.argmax(groups_of_items == groups_of_items[half]))
    for rows in groups:
        ours, theirs = right[0][rows[:, 0]], right[1][rows[:, 1]]
        weights = _top_weights(ours[:, :half].sum(1), 1)
        gains.append(weights @ theirs[:, half:] - theirs[:, half:].mean(0))
        centred.append([correct.mean(1) - correct.mean() for correct in (ours, theirs)])
    gain = np.mean(gains, 0)
    first, second = np.round(np.concatenate(centred, 1), 12)
    return Transfer(
        source=source_name,
        target=target_name,
        orders=len(first),
        rank_correlation=rank_correlation(first, second),
        held_out_items=len(gain),
        gain=float(gain.mean()),
        gain_interval=bounded_mean(source.units.where(np.s_[half:]).changes(gain), -1, 1),
        centred_accuracies=[first.tolist(), second.tolist()],
    )


def _prompt_key(plan: Plan, condition: Condition) -> str:
    """Equal for conditions that show the same, whatever they and their sets are called."""
    levels = [level for level in condition.levels.items() if level[0] in prompt_factors(plan)]
    return repr((condition.examples, condition.item_examples, sorted(levels)))


def _common_groups(source: Results, target: Results) -> list[Array]:
    """For each set, the (order, 2) rows of the conditions that show the same prompt in both."""
    labelled = [
        dict(zip(results.items, results.gold.tolist(), strict=True)) for results in (source, target)
    ]
    files = [
        results.plan.study.data.digests(results.plan.study.data.items)
        for results in (source, target)
    ]
    if labelled[0] != labelled[1] or files[0] != files[1]:
        raise InputError("they don't score the same items of the same file")
    pools = [
        results.plan.study.data.digests(results.plan.study.data.pool)
        for results in (source, target)
    ]
    theirs = {
        _prompt_key(target.plan, condition): row
        for row, condition in enumerate(target.plan.conditions)
    }
    ours = [_prompt_key(source.plan, condition) for condition in source.plan.conditions]
    groups = [
        [(row, theirs[ours[row]]) for row in rows if ours[row] in theirs]
        for rows in source.groups.values()
    ]
    common = [np.array(rows) for rows in groups if len(rows) > 1]
    if not common or pools[0] != pools[1]:
        raise InputError("they have no set of examples in common, in two or more orders")
    return common


MEASURES = {"global_entropy": global_entropy, "local_entropy": local_entropy}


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
    """Rank the orders by source of probes and by measure. Scored items can be probes too."""
    if not results.plan.choices:
        return {}
    by_source = {}
    for source in ("generated", "pool", "items"):
        by_measure: dict[str, dict[str, SetRanking]] = {measure: {} for measure in MEASURES}
        for group, rows in results.reordered.items():
            names = [results.plan.conditions[row].name for row in rows]
            probes = results.probes.get(source, {})
            if source != "items" and len(probes.get(names[0], ())) < 2:
                continue
            scores = np.array([probes[name] for name in names]) if probes else results.scores[rows]
            accuracy = results.credit[rows].mean(1)
            for measure, entropy in MEASURES.items():
                merit = entropy(scores)
                kept = _top_weights(merit, KEPT_ORDERS)
                by_measure[measure][group] = SetRanking(
                    probes=scores.shape[1],
                    entropy=dict(zip(names, merit.tolist(), strict=True)),
                    best=names[merit.argmax()],
                    all_accuracy=float(accuracy.mean()),
                    best_accuracy=float(_top_weights(merit, 1) @ accuracy),
                    kept_accuracy=float(kept @ accuracy),
                    rank_correlation=rank_correlation(merit, accuracy),
                )
        if all(by_measure.values()):
            by_source[source] = {measure: _over_sets(sets) for measure, sets in by_measure.items()}
    return by_source


def _over_sets(sets: dict[str, SetRanking]) -> Ranking:
    def mean(values: list[float]) -> MeanOverSets:
        sd = float(np.std(values, ddof=1)) if len(values) > 1 else None
        return MeanOverSets(float(np.mean(values)), sd)

    return Ranking(
        sets,
        all_accuracy=mean([set_ranking.all_accuracy for set_ranking in sets.values()]),
        best_accuracy=mean([set_ranking.best_accuracy for set_ranking in sets.values()]),
        kept_accuracy=mean([set_ranking.kept_accuracy for set_ranking in sets.values()]),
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
    accuracy = results.credit[rows].mean(1)
    honest = cross_validated_best(results.units.changes(results.credit[rows]), rng)
    return BestCondition(
        candidates=len(rows),
        best=results.plan.conditions[rows[accuracy.argmax()]].name,
        accuracy=float(accuracy.max()),
        mean=float(accuracy.mean()),
        cross_validated=honest,
        bias=None if honest is None else float(accuracy.max()) - honest,
    )

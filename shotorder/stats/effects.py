"""Each condition's accuracy, the paired contrasts, and the spread across each set's orders."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.special import log_softmax

from shotorder.stats import inference
from shotorder.stats.constant import beats, best_constants
from shotorder.stats.inference import Difference, mean_difference
from shotorder.stats.summary import PairedCounts, paired_counts
from shotorder.store.formats import Condition, Plan
from shotorder.store.results import Results
from shotorder.store.table import MISSING, Array
from shotorder.study.values import RowId

SMALL_DIFFERENCE = 0.05
COLLAPSE_SHARE = 0.9


@dataclass(frozen=True)
class Outcome:
    correct: int
    accuracy: float
    interval: list[float]
    # How often each choice was predicted.
    predicted: list[int]
    collapsed: bool
    # Only where all items have the same choices.
    macro_f1: float | None = None
    # The mean for the right answer, of raw likelihoods.
    log_probability: float | None = None
    # The accuracy of giving every item the one answer that does best.
    constant_accuracy: float | None = None
    # The accuracy of each field of a JSON label.
    fields: dict[str, float] | None = None

    @property
    def beats_constant(self) -> bool:
        return beats(self.accuracy, self.constant_accuracy)


@dataclass(frozen=True)
class Contrast:
    """The change from condition `a` to condition `b`."""

    a: str
    b: str
    gains: int
    losses: int
    flips: int
    delta: float | None
    factor: str
    # Tango's, and the one that belongs to `p`. A report shows the second.
    interval: list[float]
    exact_interval: list[float]
    p: float
    p_holm: float
    items_needed: int | None
    items_for_5_points: int | None
    # The change in the right answer's mean log-probability.
    log_probability: Difference | None = None
    log_probability_p_holm: float | None = None


@dataclass(frozen=True)
class Disagreement:
    """Shares of answers that differ between identical prompts, and between two orders."""

    repeats: int
    identical_prompts: float | None
    orders: float | None


@dataclass(frozen=True)
class OrderTest:
    p: float
    draws: int
    flipping_items: int


@dataclass(frozen=True)
class SetSpread:
    """The spread of accuracy across one set's orders. `lowest` and `highest` name conditions."""

    orders: int
    mean: float
    sd: float
    lowest: str
    highest: str
    range: float
    range_limit: float
    chance_range: float
    cochran_q: float
    p: float
    flipping_items: list[RowId]
    p_holm: float


def is_collapsed(predicted: Array, gold: Array) -> bool:
    """Whether nearly all predictions are one class, although the labels aren't."""
    top, n = int(predicted.argmax()), predicted.sum()
    others, others_due = n - predicted[top], n - gold[top]
    return bool(predicted[top] >= COLLAPSE_SHARE * n and others < others_due / 2)


def macro_f1(predictions: Array, gold: Array, choices: int) -> float:
    """The mean F1 of the classes that are right, or predicted, at least once."""
    hits, predicted, due = (
        np.bincount(answers, minlength=choices)[:choices]
        for answers in (gold[predictions == gold], predictions, gold)
    )
    is_seen = predicted + due > 0
    return float(np.mean(2 * hits[is_seen] / (predicted + due)[is_seen]))


def class_names(results: Results) -> list[str] | None:
    """The choices that all items share, whether they were scored or written."""
    is_written = results.choice_count and not results.has_scores
    return results.plan.study.prompt.answers if is_written else results.plan.choices


def log_probabilities(results: Results) -> Array | None:
    """(condition, labelled item): the right answer's, among the choices. None if written."""
    if not results.has_scores:
        return None
    items = np.flatnonzero(results.labelled)
    return np.asarray(log_softmax(results.scores, axis=-1)[:, items, results.gold[items]])


def outcomes(results: Results) -> dict[str, Outcome]:
    """Each condition's, by name."""
    by_name, logs, constants = {}, log_probabilities(results), best_constants(results)
    for row, condition in enumerate(results.plan.conditions):
        by_name[condition.name] = replace(
            outcome(results, results.predictions[row], results.credit[row]),
            log_probability=None if logs is None else float(logs[row].mean()),
            constant_accuracy=constant.accuracy if (constant := constants[row]) else None,
            fields=_field_accuracies(results, row),
        )
    return by_name


def _field_accuracies(results: Results, row: int) -> dict[str, float] | None:
    if results.table.fields is None:
        return None
    means = zip(
        results.plan.fields or [], inference.mean_of(results.table.fields[row], 0), strict=True
    )
    return {name: float(mean) for name, mean in means if np.isfinite(mean)}


def outcome(results: Results, predictions: Array, credit: Array | None = None) -> Outcome:
    """How one row of predictions did. Free text has no choices, and needs `credit`."""
    choices, classes = results.choice_count, class_names(results)
    predicted, gold = (np.bincount(x, minlength=choices) for x in (predictions, results.gold))
    credit = np.asarray(predictions == results.gold, float) if credit is None else credit
    return Outcome(
        correct=int(np.sum(credit == 1)),
        accuracy=float(credit.mean()),
        interval=inference.share_interval(results.units.levels(credit)),
        predicted=predicted.tolist() if choices else [],
        collapsed=bool(choices) and is_collapsed(predicted, gold),
        macro_f1=macro_f1(predictions, results.gold, len(classes)) if classes else None,
    )


def _differing_factor(plan: Plan, a: Condition, b: Condition) -> str:
    """A confirmation's pair can differ in several. It is about order only if in nothing else."""
    if (a.group is None) != (b.group is None):
        return "examples"
    differing = [name for name in plan.factors if a.levels.get(name) != b.levels.get(name)]
    return next((name for name in differing if name != "order"), "order")


def _log_probability_changes(results: Results) -> list[Difference]:
    """Return each contrast's change. It takes likelihoods on at least two items."""
    logs = log_probabilities(results)
    if logs is None or (logs := results.units.where(results.labelled).changes(logs)).shape[1] < 2:
        return []
    named = dict(zip((condition.name for condition in results.plan.conditions), logs, strict=True))
    return [mean_difference(named[b] - named[a]) for a, b in results.plan.contrasts]


def _tests(results: Results, counted: list[PairedCounts]) -> tuple[Array, Array, Array, Array]:
    """Return each contrast's p, its two intervals, and the variance of one item's change."""
    n = len(results.items)
    if results.is_binary:
        gains, losses = np.reshape([(x.gains, x.losses) for x in counted], (-1, 2)).T
        variances = (gains + losses) / n - ((gains - losses) / n) ** 2
        ends = inference.tango(gains, losses, n), inference.exact_paired(gains, losses, n)
        return inference.mcnemar(gains, losses), *ends, variances
    by_unit = dict(zip(results.rows, results.units.changes(results.credit), strict=True))
    changes = [np.round(by_unit[b] - by_unit[a], 9) for a, b in results.plan.contrasts]
    tests = list(map(inference.paired_difference, changes))
    intervals = np.array([test.interval for test in tests])
    variances = np.array([change.var() * n / len(change) for change in changes])
    return np.array([test.p for test in tests]), intervals, intervals, variances


def contrasts(results: Results) -> list[Contrast]:
    plan, counted = results.plan, list(paired_counts(results))
    named = {condition.name: condition for condition in plan.conditions}
    p, ends, exact, variances = _tests(results.labelled_only, counted)
    in_logs = _log_probability_changes(results)
    adjusted, adjusted_logs = inference.holm(p), inference.holm([log.p for log in in_logs]).tolist()
    return [
        Contrast(
            a=a,
            b=b,
            gains=counts.gains,
            losses=counts.losses,
            flips=len(counts.flipped),
            delta=counts.delta,
            factor=_differing_factor(plan, named[a], named[b]),
            interval=ends[row].tolist(),
            exact_interval=exact[row].tolist(),
            p=float(p[row]),
            p_holm=float(adjusted[row]),
            items_needed=inference.items_needed(variances[row], counts.delta or 0),
            items_for_5_points=inference.items_needed(variances[row], SMALL_DIFFERENCE),
            log_probability=in_logs[row] if in_logs else None,
            log_probability_p_holm=adjusted_logs[row] if in_logs else None,
        )
        for row, ((a, b), counts) in enumerate(zip(plan.contrasts, counted, strict=True))
    ]


def repeats(results: Results) -> Disagreement | None:
    """None if each prompt was asked once."""
    answers = repeated = results.table.answer
    if answers.shape[2] < 2:
        if results.table.identical is None:
            return None
        repeated = results.table.identical[None]

    def differing(first: Array, others: Array) -> float | None:
        both = (first != MISSING) & (others != MISSING)
        apart = (first != others).astype(float)
        if (distances := results.table.distances) is not None:
            first, others = np.broadcast_arrays(first, others)
            for cell in map(tuple, np.argwhere(both)):
                apart[cell] = distances[cell[1]][first[cell], others[cell]]
        return float(np.mean(apart[both])) if both.any() else None

    pairs = np.array(
        [(rows[0], row) for rows in results.reordered.values() for row in rows[1:]], int
    )
    return Disagreement(
        repeats=repeated.shape[2],
        identical_prompts=differing(repeated[:, :, :1], repeated[:, :, 1:]),
        orders=differing(*answers[pairs.reshape(-1, 2).T]),
    )


def draws_for(results: Results) -> int:
    return 9_999 if results.predictions.size <= 200_000 else 1_999


def order_effects(
    results: Results, rng: Generator
) -> tuple[OrderTest | None, dict[str, SetSpread]]:
    """One test over all sets together, and each set's own figures."""
    if not results.reordered:
        return None, {}
    sets, draws, flips = {}, draws_for(results), np.zeros(len(results.items), bool)
    by_unit = results.units.changes(results.credit)
    centred = [by_unit[rows] - by_unit[rows].mean(0) for rows in results.reordered.values()]
    tests = [inference.sign_flip(of_set, draws, rng) for of_set in centred]
    adjusted = inference.holm([test.p for test in tests])
    for (name, rows), test, p_holm in zip(results.reordered.items(), tests, adjusted, strict=True):
        accuracy = results.credit[rows].mean(1)
        names = [results.plan.conditions[row].name for row in rows]
        flipping = np.ptp(results.predictions[rows], axis=0) > 0
        flips |= flipping
        gap = np.round(by_unit[rows[accuracy.argmax()]] - by_unit[rows[accuracy.argmin()]], 9)
        ends = inference.paired_difference(gap).interval
        if results.is_binary:
            ends = inference.tango(np.sum(gap > 0), np.sum(gap < 0), len(gap)).tolist()
        sets[name] = SetSpread(
            orders=len(rows),
            mean=float(accuracy.mean()),
            sd=float(accuracy.std(ddof=1)),
            lowest=names[accuracy.argmin()],
            highest=names[accuracy.argmax()],
            range=float(np.ptp(accuracy)),
            range_limit=ends[1],
            chance_range=test.chance_range,
            cochran_q=inference.cochran_q(by_unit[rows]),
            p=test.p,
            flipping_items=[results.items[n] for n in np.flatnonzero(flipping).tolist()],
            p_holm=float(p_holm),
        )
    overall = tests[0]
    if len(sets) > 1:
        overall = inference.sign_flip(np.concatenate(centred), draws, rng)
    return OrderTest(overall.p, draws, int(flips.sum())), sets

"""Several runs side by side: each one's cell of a table, and pairs on the same items."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from statistics import fmean, stdev
from typing import Any

import numpy as np

from shotorder.data.model_files import ADAPTER, PREFIX, is_weights
from shotorder.hashing import sha256_text
from shotorder.stats import inference
from shotorder.stats.analyse import Analysis
from shotorder.stats.factors import main_levels, main_rows
from shotorder.stats.inference import paired_difference
from shotorder.store.formats import Manifest, Plan
from shotorder.store.results import Results
from shotorder.store.table import Array
from shotorder.study.schema import RUN_SETTINGS

# A run's settings by their dotted keys, such as "prompt.template".
Settings = dict[str, Any]
# What a difference is called, by the first part of its key. Any other is one of "settings".
_KINDS = {
    "model": "model",
    "prompt": "prompt",
    "placements": "prompt",
    "vary": "prompt",
    "examples": "examples",
    "orders": "examples",
    "engine": "engine",
}
# These change no compared answer, or are compared by what they led to: the items and the pins.
_IGNORED: dict[str, Any] = RUN_SETTINGS | {
    "model": {"id", "revision", "sha256", "attention", "max_tokens"},
    "generation": {"noise_control"},
    **dict.fromkeys(["name", "task", "task_sha256", "data", "items"], True),
    **dict.fromkeys(["zero_shot", "probes", "probing"], True),
}


def task_key(plan: Plan) -> str:
    """Equal for runs in which an id means the same row, with the same label."""
    study, data = plan.study, plan.study.data
    # Two lm-eval tasks can number different rows of one file.
    task = sorted((study.task_sha256 or {}).values()) or study.task
    reading = data.quotes, data.header is not False
    return repr((data.digests(data.items), reading, data.id, data.label, task))


def model_key(plan: Plan) -> str:
    """Equal for the same weights in the same type, wherever they lie. A hosted model has its id."""
    model = plan.study.model
    settings = "config.json", PREFIX + ADAPTER
    pins = [x for name, x in (model.sha256 or {}).items() if is_weights(name) or name in settings]
    return repr((sorted(pins), model.dtype) if pins else model.id)


def _common_items(first: Results, second: Results) -> tuple[list[int], list[int]] | None:
    """Each run's columns of the items that both answered, or None if they drew different items.

    An item that was drawn for both can be too long for one model, or fail in one run.
    """
    drawn = [{*results.plan.items, *results.plan.dropped} for results in (first, second)]
    if task_key(first.plan) != task_key(second.plan) or drawn[0] != drawn[1]:
        return None
    columns = {item: column for column, item in enumerate(second.items)}
    ours = [column for column, item in enumerate(first.items) if item in columns]
    theirs = [columns[first.items[column]] for column in ours]
    if first.has_scores and second.has_scores:
        # Choices may be listed in another order, but must sort the items into the same classes.
        labels = first.gold[ours].tolist(), second.gold[theirs].tolist()
        if not len(set(labels[0])) == len(set(labels[1])) == len(set(zip(*labels, strict=True))):
            return None
    return (ours, theirs) if ours else None


def settings_of(results: Results, manifest: Manifest) -> Settings:
    """All that could make two runs on the same items answer differently."""
    plan, study = results.plan, results.plan.study
    conditions = [plan.conditions[row] for row in main_rows(results)]
    shown = sorted(
        {repr((condition.examples, condition.item_examples)) for condition in conditions}
    )
    settings = {
        "model.id": None if study.model.sha256 else study.model.id,
        "model.files": study.model.sha256 and _digest(sorted(study.model.sha256.values())),
        "examples.pool": study.data.pool and _digest(study.data.digests(study.data.pool)),
        "examples.shown": _digest(shown),
        # Zero-shot pairs count toward the flip rates of `vary`'s factors.
        "zero_shot": study.vary and any(condition.group is None for condition in plan.conditions),
        "engine": manifest.engine and manifest.engine.used,
    }
    document = study.model_dump(exclude=_IGNORED, exclude_none=True)
    for section, value in document.items():
        if isinstance(value, dict):
            settings |= {f"{section}.{key}": setting for key, setting in value.items()}
        else:
            settings[section] = value
    return {key: value for key, value in settings.items() if value is not None}


def _digest(value: Any) -> str:
    return f"SHA-256 {sha256_text(json.dumps(value))[:12]}"


def differences(first: Settings, second: Settings) -> dict[str, list[str]]:
    """The keys whose values differ, by kind: model, prompt, examples, settings or engine."""
    by_key: dict[str, list[str]] = {}
    for kind, key in _by_kind(first | second):
        if first.get(key) != second.get(key):
            by_key.setdefault(kind, []).append(key)
    return by_key


def study_key(settings: Settings) -> str:
    """Equal for runs that differ in nothing but the model and the engine."""
    kept = {
        key: settings[key] for kind, key in _by_kind(settings) if kind not in ("model", "engine")
    }
    return json.dumps(kept, sort_keys=True)


def _by_kind(settings: Settings) -> Iterator[tuple[str, str]]:
    for key in sorted(settings):
        yield _KINDS.get(key.partition(".")[0], "settings"), key


@dataclass(frozen=True)
class Place:
    """What a run is called, and its row and column. No two runs share a name or a cell."""

    name: str
    task: str
    model: str


@dataclass(frozen=True)
class MeanAndSd:
    mean: float
    sd: float | None

    @classmethod
    def of(cls, accuracies: Sequence[float]) -> "MeanAndSd":
        return cls(fmean(accuracies), stdev(accuracies) if accuracies[1:] else None)


@dataclass(frozen=True)
class Cell:
    """Over a run's few-shot conditions, or over all of them if it has no examples."""

    name: str
    task: str
    model: str
    plan_sha256: str
    items: int
    conditions: int
    few_shot: bool
    # How many levels each factor has, for those that have several.
    levels: dict[str, int]
    mean: float
    interval: list[float]
    worst: float
    best: float
    accuracies: list[float]
    collapsed_conditions: int
    flip_rates: dict[str, float]
    flip_rate_intervals: dict[str, list[float]]
    # Left out of every figure, for too many answers that couldn't be read.
    failed_conditions: int = 0
    constant_accuracy: float | None = None
    # The sample standard deviation of `accuracies`, if there are two.
    sd: float | None = None
    zero_shot_accuracy: float | None = None
    # By name: the same conditions after a calibration, or each set's order with the most entropy.
    methods: dict[str, MeanAndSd] = field(default_factory=dict)


@dataclass(frozen=True)
class Pair:
    """The change in mean accuracy from run `a` to run `b`, on the items that both answered."""

    a: str
    b: str
    differences: dict[str, list[str]]
    items: int
    delta: float
    interval: list[float]
    p: float
    p_holm: float
    # Of the conditions that have the same name in both: in how many `b` is ahead, level, behind.
    wins: int = 0
    ties: int = 0
    losses: int = 0
    # Those in which the run with the lower mean is clearly ahead, with the change from `a` to `b`.
    reversals: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Comparison:
    """`comparison` in `analysis.json`."""

    runs: list[Cell]
    pairs: list[Pair]


def cell(place: Place, results: Results, analysis: Analysis) -> Cell:
    rows = main_rows(results)
    outcomes = [analysis.conditions[results.plan.conditions[row].name] for row in rows]
    accuracies = [outcome.accuracy for outcome in outcomes]
    levels = {factor: len(main_levels(results, factor) - {None}) for factor in results.plan.factors}
    varied = {factor: count for factor, count in levels.items() if count > 1}
    effects = {
        x: factor_effect for x, factor_effect in analysis.factor_effects.items() if x in varied
    }
    per_item = results.credit[rows].mean(0)
    return Cell(
        name=place.name,
        task=place.task,
        model=place.model,
        plan_sha256=analysis.plan_sha256,
        items=len(results.items),
        conditions=len(rows),
        few_shot=bool(results.groups),
        levels=varied,
        mean=float(per_item.mean()),
        interval=outcomes[0].interval
        if len(rows) == 1
        else inference.bounded_mean(results.units.levels(per_item), 0, 1),
        worst=min(accuracies),
        best=max(accuracies),
        accuracies=accuracies,
        collapsed_conditions=sum(outcome.collapsed for outcome in outcomes),
        flip_rates={x: effects[x].flip_rate for x in varied if x in effects},
        flip_rate_intervals={x: effects[x].flip_rate_interval for x in varied if x in effects},
        failed_conditions=len(results.failed_conditions),
        constant_accuracy=analysis.constant.accuracy if analysis.constant else None,
        sd=MeanAndSd.of(accuracies).sd,
        zero_shot_accuracy=_zero_shot_accuracy(results, analysis),
        methods=dict(_methods([results.plan.conditions[row].name for row in rows], analysis)),
    )


def _zero_shot_accuracy(results: Results, analysis: Analysis) -> float | None:
    names = [condition.name for condition in results.plan.conditions if condition.group is None]
    if not (names and results.groups):
        return None
    return fmean(analysis.conditions[name].accuracy for name in names)


def _methods(names: Sequence[str], analysis: Analysis) -> Iterator[tuple[str, MeanAndSd]]:
    for method, outcomes in analysis.calibration.items():
        yield f"{method} calibration", MeanAndSd.of([outcomes[name].accuracy for name in names])
    for probes, by_measure in analysis.ranking.items():
        for measure, ranking in by_measure.items():
            chosen = MeanAndSd(ranking.best_accuracy.mean, ranking.best_accuracy.sd)
            yield f"order chosen by {measure.replace('_', ' ')} on {probes}", chosen


def _rows_without(results: Results, names: frozenset[str]) -> list[int]:
    return [row for row in main_rows(results) if results.plan.conditions[row].name not in names]


def pairs(
    names: Sequence[str], runs: Sequence[Results], settings: Sequence[Settings]
) -> list[Pair]:
    """Every two runs on the same items, by each item's mean over each run's own conditions.

    Holm's correction is over all the pairs that are returned.
    """
    compared = []
    for a, b in combinations(range(len(runs)), 2):
        # Otherwise a run that fails on the hard conditions would look the better one.
        failed = runs[a].failed_conditions | runs[b].failed_conditions
        if not (columns := _common_items(runs[a], runs[b])):
            continue
        units = (runs[a].units.where(columns[0]), runs[b].units.where(columns[1]))
        grouping = next((x for x in units if x.groups is not None), units[0])
        first, second = (
            {
                runs[n].plan.conditions[row].name: grouping.changes(runs[n].credit[row, items])
                for row in _rows_without(runs[n], failed)
            }
            for n, items in zip((a, b), columns, strict=True)
        )
        if first and second:
            means = [np.mean(list(by_name.values()), 0) for by_name in (first, second)]
            change = paired_difference(np.round(means[1] - means[0], 12))
            pair = Pair(
                a=names[a],
                b=names[b],
                differences=differences(settings[a], settings[b]),
                items=len(columns[0]),
                delta=change.delta,
                interval=change.interval,
                p=change.p,
                p_holm=change.p,
            )
            changes = {x: np.round(second[x] - first[x], 9) for x in first if x in second}
            compared.append(_by_condition(pair, changes))
    adjusted = inference.holm([pair.p for pair in compared]).tolist()
    return [replace(pair, p_holm=p) for pair, p in zip(compared, adjusted, strict=True)]


def _by_condition(pair: Pair, changes: dict[str, Array]) -> Pair:
    """A mean can hide that the other run wins most conditions, or clearly wins one."""
    deltas = {name: round(float(change.mean()), 9) for name, change in changes.items()}
    against = [name for name, delta in deltas.items() if delta * pair.delta < 0]
    # Bonferroni's adjustment, since any of the conditions could have gone against the mean.
    clear = [x for x in against if paired_difference(changes[x]).p * len(changes) < inference.ALPHA]
    signs = np.sign(list(deltas.values())).tolist()
    return replace(
        pair,
        wins=signs.count(1),
        ties=signs.count(0),
        losses=signs.count(-1),
        reversals={name: deltas[name] for name in clear},
    )

"""A judge run's records as scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from shotorder.data.files import Access
from shotorder.errors import InputError, UnavailableError
from shotorder.gate.scores import (
    NEED_TEXTS,
    Configuration,
    Rationales,
    Scores,
    as_gold,
    class_labels,
    class_names,
)
from shotorder.gate.study_texts import StudyTexts
from shotorder.stats.positions import swap_sides
from shotorder.store.documents import SavedReply
from shotorder.store.folder import REPLIES, RunFolder
from shotorder.store.formats import Condition, Grades, Plan
from shotorder.store.parsing import parse
from shotorder.store.parts import units_of
from shotorder.store.results import Results, read_parts
from shotorder.store.table import NO_NUMBER, Array, Table

TOTAL = "(total)"
_NOT_ITS_OWN = "A total has no examples of its own; see each criterion's part."


def _has_total(plan: Plan) -> bool:
    criteria = list((plan.criteria or {}).values())
    is_weighted = len(criteria) > 1 and all(grades.weight is not None for grades in criteria)
    return is_weighted or any(grades.item_weights for grades in criteria)


def _total_of(parts: Sequence[Scores], plan: Plan) -> Scores:
    """`parts` are one judge's criteria, with the grades that the study gives their options."""
    rows = [
        {configuration.id: row for row, configuration in enumerate(scores.configurations)}
        for scores in parts
    ]
    shared = [
        configuration
        for configuration in parts[0].configurations
        if all(configuration.id in by_id for by_id in rows)
    ]
    kept = [
        scores.keeping([by_id[configuration.id] for configuration in shared])
        for scores, by_id in zip(parts, rows, strict=True)
    ]
    criteria = [(plan.criteria or {})[str(scores.criterion)] for scores in parts]
    submissions = units_of(plan, plan.items)
    rule = plan.study.judge.cannot_assess if plan.study.judge else None

    def totals(grades: list[Array]) -> Array:
        """Add up each criterion's (item, ...) grades into (submission, ...) totals."""
        terms = np.array([_terms(*x, rule) for x in zip(grades, criteria, strict=True)]).sum(0)
        sums = np.zeros((len(terms), len(submissions), *terms.shape[2:]))
        for n, columns in enumerate(submissions.values()):
            sums[:, n] = terms[:, columns].sum(1)
        return _normalised(*sums)

    grades = totals([scores.grades.swapaxes(0, 1) for scores in kept]).swapaxes(0, 1)
    table = Table.of_grades(list(submissions), grades, np.ones(grades.shape, bool))
    return Scores(
        parts[0].judge,
        TOTAL,
        [replace(configuration, example_scores=None) for configuration in shared],
        replace(table, units=parts[0].table.units),
        (0.0, 1.0),
        parts[0].is_exact,
        lacking=dict.fromkeys([*NEED_TEXTS, "primacy_effect_detected"], _NOT_ITS_OWN),
        gold=as_gold(totals([scores.table.target for scores in parts])),
    )


def _terms(grades: Array, criterion: Grades, rule: str | float | None) -> list[Array]:
    """Of each answer: its points, positive weight and negative weight, and whether it counts."""
    values = [value for value in criterion.values if value is not None]
    low, high = min(values), max(values)
    if low < 0 or high > 1:
        grades, low, high = (grades - low) / ((high - low) or 1), 0, 1
    weights = np.reshape(criterion.item_weights or criterion.weight or 0, (-1, 1, 1)[: grades.ndim])
    abstained = np.isinf(grades)
    counts = ~abstained if rule in (None, "skip") else np.ones(grades.shape, bool)
    instead = np.where(weights > 0, rule if isinstance(rule, float) else 0, 0)
    if rule == "fail":
        instead = np.where(weights > 0, low, high)
    points = np.where(abstained, instead, grades) * weights
    return [points, counts * weights.clip(0), counts * (-weights).clip(0), counts]


def _normalised(points: Array, positive: Array, negative: Array, counted: Array) -> Array:
    """Scale the total from 0 to 1. It is NaN if any answer failed, and NO_NUMBER if none counts."""
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = [points / positive, 1 + points / negative]
    total = np.select([positive > 0, negative > 0], shares, points).clip(0, 1)
    return np.where(counted > 0, total.round(12), NO_NUMBER)


def _is_panel(plan: Plan) -> bool:
    """A report names a judge only if there are several."""
    return bool(plan.study.judge and len(plan.study.judge.panel) > 1)


def _configuration(condition: Condition, values: list[float | None]) -> Configuration:
    order = condition.levels.get("order")
    return Configuration(
        str(condition.configuration),
        condition.group,
        None if order is None else str(order),
        tuple(values[label] for label in condition.labels or []),
        condition.levels,
    )


def run_scores(folder: RunFolder, access: Access | None) -> Iterator[Scores]:
    """The scores of each judge on each criterion, then each one's weighted total.

    Without `access`, the study's data isn't read, and they have no texts.
    """
    folder.refuse_unfinished()
    plan, lacking = folder.plan(), {}
    parts = read_parts(folder)
    if not plan.criteria:
        raise InputError(f"{folder.path} has no judge, so it can't be compared with a judge's run")
    try:
        texts = StudyTexts(folder.dataset(access)) if access else None
    except UnavailableError:
        texts, reason = None, "They need the study's data, which isn't here; pass --from DIR."
        lacking = dict.fromkeys(NEED_TEXTS, reason)
    except InputError:
        if not folder.is_old:
            raise
        texts, reason = None, "They need the study's data, which today's rules refuse."
        lacking = dict.fromkeys(NEED_TEXTS, reason)
    server = folder.manifest().server
    is_exact = parts[0].has_scores and not (server and server.noise.changed_predictions)
    valued_parts = []
    for results in parts:
        scores = replace(_scores(results, texts), is_exact=is_exact, lacking=lacking)
        scores = replace(scores, unread=plan.caution_sentences)
        yield scores
        valued_parts.append(replace(scores, table=results.table))
    # In a weighted total, an option's value is the credit that the study gives it.
    if _has_total(plan):
        for _, of_judge in groupby(valued_parts, lambda scores: scores.judge):
            yield _total_of(list(of_judge), plan)


def _scores(results: Results, texts: StudyTexts | None) -> Scores:
    plan, part, table = results.plan, results.part, results.table
    classes = class_names(labels := class_labels(plan, part))
    if classes:
        positions = [NO_NUMBER if label is None else classes.index(label) for label in labels]
        target = np.append(positions, np.nan)[table.label]
        table = replace(table, values=np.array(positions, float), target=target)
    values = [None if value == NO_NUMBER else value for value in table.values.tolist()]
    numbers = [value for value in values if value is not None]
    sets = {
        condition.group: [texts.pool_index[row] for row in condition.examples]
        for condition in plan.conditions
        if texts and condition.group is not None
    }
    return Scores(
        part.judge if _is_panel(plan) else None,
        part.criterion,
        [_configuration(condition, values) for condition in plan.conditions],
        table,
        (min(numbers), max(numbers)),
        texts=texts.of(str(part.criterion), values, results.items, sets) if texts else None,
        gold=as_gold(table.target),
        classes=classes,
        sides=_sides(results, values),
    )


def _sides(results: Results, values: list[float | None]) -> dict[float, int]:
    if not (sides := swap_sides(results)):
        return {}
    by_choice = zip(values, sides.of_choice, strict=True)
    return {value: (-1, 1, 0)[side] for value, side in by_choice if value is not None}


def run_rationales(folder: RunFolder, private: Path) -> Rationales:
    """The last reply to the first repeat of each prompt."""
    plan, rationales = folder.plan(), {}
    if not (private / REPLIES).is_file():
        raise InputError(f"{private} has no {REPLIES}; name the run's own folder with --private")
    by_call: dict[str, list[Condition]] = {}
    for condition in plan.conditions:
        by_call.setdefault(condition.call or condition.name, []).append(condition)
    for location, line in RunFolder(private).lines(REPLIES):
        kept = parse(SavedReply, line, f"{private}: {location}")
        if kept.call not in by_call:
            raise InputError(f"{private}: {location} is no reply of this run")
        if kept.repeat == 0:
            for reader in by_call[kept.call]:
                judge = reader.judge if _is_panel(plan) else None
                key = judge, reader.criterion, str(reader.configuration), kept.item
                rationales[key] = kept.text
    return rationales

"""A judge run's records as scores."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from shotorder.analysis.places import swap_sides
from shotorder.data.files import Access
from shotorder.errors import InputError, UnavailableError
from shotorder.judge.gold import as_gold, gold_grades
from shotorder.judge.scores import NEED_TEXTS, Configuration, Rationales, Scores
from shotorder.judge.study_texts import StudyTexts
from shotorder.judge.total import has_total, total_of
from shotorder.judge.unordered import class_labels, class_names, with_class_positions
from shotorder.store.documents import SavedReply
from shotorder.store.folder import REPLIES, RunFolder
from shotorder.store.formats import Condition, Plan
from shotorder.store.grid import MISSING, NO_NUMBER, Grid
from shotorder.store.parsing import parse
from shotorder.store.results import Results, read_full_grid


def _shown_names(plan: Plan, condition: Condition) -> tuple[str | None, str | None]:
    is_panel = bool(plan.study.judge and len(plan.study.judge.panel) > 1)
    return condition.judge if is_panel else None, condition.criterion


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
    results = read_full_grid(folder)
    plan, lacking = results.plan, {}
    if not plan.criteria:
        raise InputError(f"{folder.path} is no judge study; `shotorder report` analyses it")
    try:
        texts = StudyTexts(folder.resources(access)) if access else None
    except UnavailableError:
        texts, reason = None, "They need the study's data, which isn't here; pass --from DIR."
        lacking = dict.fromkeys(NEED_TEXTS, reason)
    except InputError:
        if not folder.is_old:
            raise
        texts, reason = None, "They need the study's data, which today's rules refuse."
        lacking = dict.fromkeys(NEED_TEXTS, reason)
    server = folder.manifest().server
    is_exact = results.has_scores and not (server and server.noise.changed_predictions)
    valued_golds, graded_plan = gold_grades(folder, plan), with_class_positions(plan)
    golds = valued_golds if graded_plan == plan else gold_grades(folder, graded_plan)
    valued_parts = []
    for names, numbered in groupby(enumerate(plan.conditions), lambda x: _shown_names(plan, x[1])):
        conditions, name = dict(numbered), str(names[1])
        values = (graded_plan.criteria or {})[name].values
        numbers = [each for each in values if each is not None]
        sets = {
            each.group: [texts.pool_index[row] for row in each.examples]
            for each in conditions.values()
            if texts and each.group is not None
        }
        of_part = results.with_conditions(list(conditions))
        part = Scores(
            *names,
            [_configuration(each, values) for each in conditions.values()],
            _graded(of_part.grid, values),
            (min(numbers), max(numbers)),
            is_exact=is_exact,
            texts=texts.of(name, values, results.items, sets) if texts else None,
            lacking=lacking,
            gold=as_gold(golds[name]),
            classes=class_names(class_labels(plan, name)),
            sides=_sides(of_part, values),
        )
        yield part
        valued_parts.append(replace(part, grid=of_part.grid))
    # In a weighted total, an option's value is the credit that the study gives it.
    if has_total(plan):
        for _, of_judge in groupby(valued_parts, lambda part: part.judge):
            yield total_of(list(of_judge), plan, valued_golds)


def _graded(grid: Grid, values: list[float | None]) -> Grid:
    answers = grid.answers.copy()
    grades = np.array([NO_NUMBER if value is None else value for value in values])
    is_given = answers["prediction"] != MISSING
    answers["grade"][is_given] = grades[answers["prediction"][is_given]]
    return replace(grid, answers=answers)


def _sides(results: Results, values: list[float | None]) -> dict[float, int]:
    if not (sides := swap_sides(results)):
        return {}
    by_choice = zip(values, sides.of_choice, strict=True)
    return {value: (-1, 1, 0)[side] for value, side in by_choice if value is not None}


def run_rationales(folder: RunFolder, private: Path) -> Rationales:
    """The last reply to the first repeat of each prompt."""
    plan, found = folder.plan(), {}
    if not (private / REPLIES).is_file():
        raise InputError(f"{private} has no {REPLIES}; name the run's own folder with --private")
    by_call: dict[str, list[Condition]] = {}
    for condition in plan.conditions:
        by_call.setdefault(condition.call or condition.name, []).append(condition)
    for place, line in RunFolder(private).lines(REPLIES):
        kept = parse(SavedReply, line, f"{private}: {place}")
        if kept.call not in by_call:
            raise InputError(f"{private}: {place} is no reply of this run")
        if kept.repeat == 0:
            for each in by_call[kept.call]:
                key = *_shown_names(plan, each), str(each.configuration), kept.item
                found[key] = kept.text
    return found

"""A judge run's records as scores."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from shotorder.analysis.places import swap_sides
from shotorder.data.files import Access
from shotorder.errors import InputError, UnavailableError
from shotorder.judge.scores import NEED_TEXTS, Configuration, Rationales, Scores, as_gold
from shotorder.judge.study_texts import StudyTexts
from shotorder.judge.total import has_total, total_of
from shotorder.judge.unordered import class_labels, class_names
from shotorder.store.documents import SavedReply
from shotorder.store.folder import REPLIES, RunFolder
from shotorder.store.formats import Condition, Plan
from shotorder.store.parsing import parse
from shotorder.store.results import Results, read_parts
from shotorder.store.table import NO_NUMBER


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
    is_exact = parts[0].has_scores and not (server and server.noise.changed_predictions)
    valued_parts = []
    for results in parts:
        scores = replace(_scores(results, texts), is_exact=is_exact, lacking=lacking)
        yield scores
        valued_parts.append(replace(scores, table=results.table))
    # In a weighted total, an option's value is the credit that the study gives it.
    if has_total(plan):
        for _, of_judge in groupby(valued_parts, lambda scores: scores.judge):
            yield total_of(list(of_judge), plan)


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
                judge = each.judge if _is_panel(plan) else None
                key = judge, each.criterion, str(each.configuration), kept.item
                found[key] = kept.text
    return found

"""A judge run's records as scores."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from shotorder.data.files import Access
from shotorder.errors import InputError, UnavailableError
from shotorder.judge.gold import as_gold, gold_grades
from shotorder.judge.scores import NEED_TEXTS, Configuration, Rationales, Scores
from shotorder.judge.study_texts import StudyTexts
from shotorder.judge.total import has_total, total_of
from shotorder.store.documents import SavedReply
from shotorder.store.folder import REPLIES, RunFolder
from shotorder.store.formats import Condition, Plan
from shotorder.store.results import read_full_grid
from shotorder.store.versions import parse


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
    server = folder.manifest().server
    is_exact = results.has_scores and not (server and server.noise.changed_predictions)
    golds, parts = gold_grades(folder, plan), []
    for names, numbered in groupby(enumerate(plan.conditions), lambda x: _shown_names(plan, x[1])):
        conditions = dict(numbered)
        grades = plan.criteria[str(names[1])]
        values = grades.values
        numbers = [each for each in values if each is not None]
        sets = {
            each.group: [texts.pool_index[row] for row in each.examples]
            for each in conditions.values()
            if texts and each.group is not None
        }
        part = Scores(
            *names,
            [_configuration(each, values) for each in conditions.values()],
            results.grid.with_conditions(list(conditions)),
            (min(numbers), max(numbers)),
            is_exact=is_exact,
            texts=texts.of(str(names[1]), results.items, sets) if texts else None,
            lacking=lacking,
            gold=as_gold(golds[str(names[1])]),
            is_nominal=grades.ordered is False,
        )
        parts.append(part)
    yield from parts
    if has_total(plan):
        for _, own in groupby(parts, lambda each: each.judge):
            yield total_of(list(own), plan, golds)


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

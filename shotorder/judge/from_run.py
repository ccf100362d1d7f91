"""A judge run's records as scores."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from shotorder.data.files import Access
from shotorder.errors import InputError, UnavailableError
from shotorder.judge.scores import NO_NUMBER, Configuration, Rationales, Scores
from shotorder.judge.study_texts import StudyTexts
from shotorder.store.folder import REPLIES, RunFolder
from shotorder.store.formats import Condition, Plan
from shotorder.store.results import read_full_grid


def _set_of(condition: Condition) -> str | None:
    return condition.group


def _shown_names(plan: Plan, condition: Condition) -> tuple[str | None, str | None]:
    is_panel = bool(plan.study.judge and plan.study.judge.panel[1:])
    return condition.judge if is_panel else None, condition.criterion


def run_scores(folder: RunFolder, access: Access) -> Iterator[Scores]:
    folder.refuse_unfinished()
    results = read_full_grid(folder)
    plan, items, lacking = results.plan, list(results.items), {}
    if not plan.criteria:
        raise InputError(f"{folder.path} is no judge study; `shotorder report` analyses it")
    try:
        texts = StudyTexts(folder.resources(access))
    except UnavailableError:
        texts, reason = None, "They need the study's data, which isn't here; pass --from DIR."
        lacking = dict.fromkeys(["overfitting_signals", "representativeness_flag"], reason)
    for names, numbered in groupby(enumerate(plan.conditions), lambda x: _shown_names(plan, x[1])):
        conditions = dict(numbered)
        values = plan.criteria[str(names[1])].values
        numbers = [each for each in values if each is not None]
        # A failed answer is -1, which picks the NaN at the end.
        lookup = np.array([*(NO_NUMBER if x is None else x for x in values), np.nan])
        answers = results.grid.answers["prediction"][list(conditions)]
        sets = {
            name: [texts.pool_index[row] for row in each.examples]
            for each in conditions.values()
            if texts and (name := _set_of(each))
        }
        yield Scores(
            *names,
            [
                Configuration(
                    x.configuration,
                    _set_of(x),
                    x.levels.get("order"),
                    tuple(values[n] for n in x.labels or []),
                )
                for x in conditions.values()
            ],
            items,
            lookup[answers],
            np.ones(answers.shape, bool),
            (min(numbers), max(numbers)),
            is_exact=not plan.study.generation,
            texts=texts.of(str(names[1]), items, sets) if texts else None,
            lacking=lacking,
            repaired=int(results.grid.answers["repaired"][list(conditions)].sum()),
        )


def run_rationales(folder: RunFolder, private: Path) -> Rationales:
    """The last reply to the first repeat of each prompt."""
    plan, found = folder.plan(), {}
    if not (private / REPLIES).is_file():
        raise InputError(f"{private} has no {REPLIES}; name the run's own folder with --private")
    by_call: dict[str, list[Condition]] = {}
    for condition in plan.conditions:
        by_call.setdefault(condition.call or condition.name, []).append(condition)
    for place, line in RunFolder(private).lines(REPLIES):
        try:
            kept = json.loads(line)
            for each in by_call[kept["call"]] if kept["repeat"] == 0 else []:
                found[*_shown_names(plan, each), each.configuration, kept["item"]] = str(
                    kept["text"]
                )
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{private}: {place} is no reply of this run") from None
    return found

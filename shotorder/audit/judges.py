"""The audit's own rubrics, grades and examples for a judge study."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from typing import Any

from shotorder.audit import examples
from shotorder.audit.examples import ExampleSupply, SelectionInputs
from shotorder.audit.levels import ConditionSettings
from shotorder.audit.rows import ShownExample, Source, find, is_blank, meaning
from shotorder.data.resources import Resources
from shotorder.store.formats import Condition
from shotorder.study import wording
from shotorder.study.judge import Criterion, Judge
from shotorder.study.schema import StudyConfig
from shotorder.study.values import RowId


@dataclass(frozen=True)
class GradedCriterion:
    """A criterion's choices: answer, value and the data's spellings of each."""

    criterion: Criterion
    names: list[str]
    answers: list[str]
    values: list[float | None]
    spellings: list[list[str]]
    # Each choice's position, by what a reply may call it.
    said: dict[str, int]
    # The criterion's lines of the rubric.
    text: str


def _graded(
    criterion: Criterion, study: StudyConfig, judge: Judge, settings: ConditionSettings
) -> GradedCriterion:
    scale, options = criterion.scale, criterion.options
    values: list[float | None] = [1.0, 0.0]
    names, spellings = ["MET", "UNMET"], [list(each) for each in wording.SPELLINGS[:2]]
    if scale:
        low, step = Fraction(str(scale.min)), Fraction(str(scale.step))
        places = next(n for n in count() if (low * 10**n) % 1 == (step * 10**n) % 1 == 0)
        levels = [low + step * n for n in range(round((scale.max - scale.min) / scale.step) + 1)]
        names, values = [f"{float(x):.{places}f}" for x in levels], [float(x) for x in levels]
        spellings = [[name] for name in names]
    if options:
        names, values = [x.label for x in options], [None if x.na else x.value for x in options]
        spellings = [[name] for name in names]
    is_shown = study.prompt.shows_rubric
    is_usual = is_shown and not scale
    is_wanted = criterion.not_applicable or (criterion.not_applicable is None and is_usual)
    if is_wanted and None not in values:
        names.append(wording.NOT_APPLICABLE if options else "CANNOT_ASSESS")
        values.append(None)
        spellings.append(list(wording.SPELLINGS[2]))
    valued = [n for n, value in enumerate(values) if value is not None]
    for n, word in zip(valued, settings.words, strict=False):
        names[n] = word
    called, order = names, settings.shown(len(names))
    lines = [wording.CRITERION.format(name=criterion.name, requirement=criterion.requirement)]
    said = {name: position for position, name in enumerate(names)}
    if options and is_shown:
        if judge.shuffle_options:
            order = examples.shuffled(order, f"{study.examples.seed}:options:{criterion.name}")
        numbers = {position: number for number, position in enumerate(order, 1)}
        lines.append(wording.CHOOSE_OPTION)
        lines += [wording.OPTION.format(number=numbers[n], label=names[n]) for n in order]
        names = [str(numbers[n]) for n in range(len(names))]
        said.update(zip(names, count()))
    else:
        lines.append(wording.CHOOSE.format(answers=", ".join(names[n] for n in order)))
    if not (scale or options or settings.words):
        others = {text: n for n, own in enumerate(spellings) for text in own}
        said.update({"not met": 1} if is_shown else others)
    is_ours = not (study.generation or study.prompt.reply or study.prompt.messages)
    if is_ours and any(a != b and a.startswith(b) for a in names for b in names):
        names = [f"{name}." for name in names]
    return GradedCriterion(criterion, called, names, values, spellings, said, "\n".join(lines))


def graded_criteria(study: StudyConfig, judge: Judge) -> dict[str, GradedCriterion]:
    return {
        each.name: _graded(each, study, judge, ConditionSettings(None, None))
        for each in judge.criteria
    }


def _rating(cell: str, criterion: Criterion) -> float | None:
    """The cell's number, if that is within the criterion's scale."""
    number, scale = meaning(cell), criterion.scale
    if not scale or isinstance(number, str):
        return None
    return float(number) if scale.min <= float(number) <= scale.max else None


def _rounded(rating: float, graded: GradedCriterion) -> int | None:
    """The position of the grade that the criterion's `round` makes of a rating."""
    scale, how = graded.criterion.scale, graded.criterion.round
    if not (scale and how):
        return None
    grades = [x for x in graded.values if x is not None]
    above = [round((rating - x) / scale.step, 9) for x in grades]
    if how == "up":
        return min(n for n, steps in enumerate(above) if steps <= 0)
    return max(n for n, steps in enumerate(above) if steps >= (0 if how == "down" else -0.5))


class JudgeRules:
    """A judge study's criteria, the ids that may be items, and what each judge is shown."""

    def __init__(self, resources: Resources, items: Source, pool: Source) -> None:
        self._resources, self._study, self._pool = resources, resources.study, pool
        self.judge = resources.judge or Judge()
        self.is_one_call = self.judge.calls == "all-in-one"
        self.criteria = graded_criteria(self._study, self.judge)
        self._ratings: dict[str, dict[RowId, float]] = {name: {} for name in self.criteria}
        self._items = items
        self._gold, self._labels = self._read(items), self._read(pool)
        items.gold = self._gold[self.judge.criteria[0].name]
        self.item_ids, self._pool_ids = examples.sides(self._study, items, pool)
        if pool is items and resources.has_own_rubrics:
            self._split_submissions()
        elif pool is items:
            usable = {x for _, ids in examples.named_sets(self._study, pool) for x in ids}
            usable |= {x for own in self._gold.values() for x in own if own[x] is not None}
            self.item_ids += [each for each in self._pool_ids if each not in usable]
        self._leaks = set(map(items.text, self.item_ids))

    def submissions(self, ids: Iterable[RowId]) -> dict[RowId, list[RowId]]:
        """The rows `ids` that are graded as one submission, under the id of its first."""
        found: dict[RowId, list[RowId]] = {}
        for each in ids:
            found.setdefault(self._first_row(each), []).append(each)
        return found

    def _first_row(self, row_id: RowId) -> RowId:
        return re.sub(r"\d+$", "1", str(row_id)) if self._resources.has_own_rubrics else row_id

    def _split_submissions(self) -> None:
        """One file whose items have their own rubrics: no submission is on both sides."""
        study, rows, (gold,) = self._study, self._pool.rows, self._gold.values()
        named = self.submissions(
            x for _, ids in examples.named_sets(study, self._pool) for x in ids
        )
        graded = self.submissions(x for x in rows if gold[x] is not None)
        free = examples.shuffled(graded.keys() - named.keys(), study.data.split.seed)
        in_pool = {*named, *free[math.floor(len(free) * study.data.split.items + 0.5) :]}
        self.item_ids = [x for x in rows if self._first_row(x) not in in_pool]
        self._pool_ids = [x for x in rows if self._first_row(x) in in_pool]

    def _read(self, source: Source) -> dict[str, dict[RowId, int | None]]:
        """By criterion and id, the position of the row's grade; None where it has none."""
        found: dict[str, dict[RowId, int | None]] = {}
        unknown: dict[RowId, None] = {}
        for (name, graded), field in zip(
            self.criteria.items(), self._resources.grades, strict=True
        ):
            pairs = [(text, n) for n, own in enumerate(graded.spellings) for text in own]
            found[name] = dict.fromkeys(source.rows)
            for row_id, row in source.rows.items():
                if not is_blank(cell := field.read(row)):
                    place = find(str(cell), [text for text, _ in pairs])
                    if place is not None:
                        found[name][row_id] = pairs[place][1]
                    elif (rating := _rating(str(cell), graded.criterion)) is None:
                        unknown[row_id] = None
                    else:
                        found[name][row_id] = _rounded(rating, graded)
                        if source is self._pool and not graded.criterion.round:
                            raise ValueError(f"the row {row_id!r} is between two grades")
                        if source is self._items:
                            self._ratings[name][row_id] = rating
        if unknown and not self._study.data.skip_unusable:
            raise ValueError(f"the row {next(iter(unknown))!r} has an unknown grade")
        spoilt = self.submissions(unknown)
        source.skip([x for x in source.rows if self._first_row(x) in spoilt])
        return {name: {x: own[x] for x in source.rows} for name, own in found.items()}

    def planned(self, items: list[RowId]) -> dict[str, dict[str, Any]]:
        """The `criteria` of a plan with these items."""
        found: dict[str, dict[str, Any]] = {}
        for name, graded in self.criteria.items():
            own, gold = self._ratings[name], self._gold[name]
            whole = {x: None if gold[x] is None else graded.values[gold[x] or 0] for x in items}
            has_ratings = any(item in own for item in items)
            found[name] = {
                "answers": graded.answers,
                "values": graded.values,
                "ordered": graded.criterion.ordered,
                "ratings": [own.get(x, whole[x]) for x in items] if has_ratings else None,
                "weight": graded.criterion.weight,
                "item_weights": None,
            }
            if self._resources.has_own_rubrics:
                found[name]["item_weights"] = [self._items.rows[x]["weight"] for x in items]
        return found

    def supply(self, judge: str, name: str) -> ExampleSupply:
        """What the panellist `judge` is shown for the criterion `name`."""
        study, seed, together = self._study, f"{self._study.examples.seed}:{judge}", [name]
        if self.is_one_call:
            together = list(self.criteria)
        else:
            seed += f":{name}"
        labels, values = self._labels[name], self.criteria[name].values
        pairs = {
            row_id: {(each, self._labels[each][row_id]) for each in together}
            for row_id in self._pool_ids
            if all(self._labels[each][row_id] is not None for each in together)
        }
        grade_of = {row_id: labels[row_id] or 0 for row_id in pairs}
        grades = sorted({n for n in grade_of.values() if values[n] is not None})
        class_of = {row_id: grades.index(n) for row_id, n in grade_of.items() if n in grades}
        inputs = SelectionInputs(seed, [f"{values[n]:g}" for n in grades], class_of, pairs)
        ids = list(pairs)
        sets = examples.choose_sets(study, self._pool, ids, self._leaks, lambda _: True, inputs)
        shown = {each: self._shown(each, name) for _, members in sets for each in members}
        return ExampleSupply(sets, shown, labels, self._gold[name])

    def varied(self, name: str, settings: ConditionSettings) -> tuple[GradedCriterion, str]:
        """The criterion `name` in a condition's words and order, and the whole rubric."""
        study = self._study
        graded = _graded(self.criteria[name].criterion, study, self.judge, settings)
        together = self.criteria.values() if self.is_one_call else [graded]
        texts = [self.judge.guidelines or "", *(each.text for each in together)]
        if study.generation and not (study.prompt.reply or study.prompt.messages):
            texts.append(wording.ALL_GRADES if self.is_one_call else wording.ONE_GRADE)
        return graded, "\n\n".join(filter(None, texts))

    def assign(self, condition: Condition, judge: str | None, criterion: str | None) -> None:
        """Make `condition` that judge's and criterion's. Its name gains those that vary."""
        condition.judge, condition.criterion = judge, criterion
        condition.configuration = condition.name

        def name_under(of: str | None) -> str:
            judge_part = f"{judge}/" if len(self.judge.panel) > 1 else ""
            criterion_part = f"{of}/" if len(self.criteria) > 1 else ""
            return f"{judge_part}{criterion_part}{condition.configuration}"

        condition.name = name_under(criterion)
        if self.is_one_call:
            condition.call = name_under(self.judge.criteria[0].name)

    def _shown(self, row_id: RowId, name: str) -> ShownExample:
        prompt, row = self._study.prompt, self._pool.rows[row_id]
        question = self._resources.template.render(row)

        def said(of: str) -> tuple[str, str]:
            """The grade, and its reason with what stands before that."""
            graded, label = self.criteria[of], self._labels[of][row_id]
            if label is None:
                raise ValueError(f"the example {row_id!r} has no grade")
            reason = row.get(graded.criterion.reason) if graded.criterion.reason else None
            explained = "" if is_blank(reason) else f"{prompt.reason_separator}{reason}"
            if prompt.shows_rubric or graded.criterion.scale or graded.criterion.options:
                return graded.answers[label], explained
            cell = self._resources.grades[list(self.criteria).index(of)].read(row)
            return json.dumps(cell) if isinstance(cell, bool) else str(cell).strip(), explained

        if not self.is_one_call:
            return ShownExample(row_id, row, question, prompt.answer_separator, *said(name))
        answer = "\n".join(f"{each}: {''.join(said(each))}" for each in self.criteria)
        return ShownExample(row_id, row, question, "\n", answer, "")

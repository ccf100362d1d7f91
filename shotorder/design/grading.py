"""The items and examples of a judge study, for each judge and criterion."""

from shotorder.data import labels
from shotorder.data.autorubric import WEIGHT
from shotorder.data.golds import read_rows
from shotorder.data.ratings import rating_of, rounded
from shotorder.data.resources import Resources
from shotorder.data.rows import ExampleRow, Item, Rows, reason_in
from shotorder.design import selection
from shotorder.design.conditions import refuse_oversize
from shotorder.design.draw import Draw, named_rows, named_sets, planned_shots, with_defaults
from shotorder.design.factor import Answers, ExampleSet
from shotorder.design.items import choose_items, in_hash_order, split_one_source, with_reserve
from shotorder.design.submissions import Submissions
from shotorder.errors import InputError, brief, suggest
from shotorder.prompts.rubric import Choices, Part, Rubric
from shotorder.store.formats import Grades
from shotorder.study.values import RowId

# By criterion, each row's position among the choices.
Labels = dict[str, list[int | None]]


def _answers(choices: Choices) -> Answers:
    abstentions = tuple(n for n, value in enumerate(choices.values) if value is None)
    return Answers((len(choices.names),), choices.names, abstentions, bool(choices.criterion.scale))


class Grading:
    def __init__(self, resources: Resources, rubric: Rubric | None = None) -> None:
        self.rubric = rubric or Rubric(resources)
        self._study = with_defaults(resources).model_copy(update={"judge": self.rubric.judge})
        self.rows, pool = read_rows(resources)
        self.pool = pool or self.rows
        # By criterion and id, the items' ratings that lie between two grades.
        self._between: dict[str, dict[RowId, float]] = {name: {} for name in self.rubric.criteria}
        self._item_labels = self._labels(self.rows)
        self.labels = self._item_labels if self.pool is self.rows else self._labels(self.pool)
        self._named = named_rows(self._study, self.pool)
        self._item_side, self.pool_side = list(range(len(self.rows))), list(range(len(self.pool)))
        self._submissions = Submissions(self.rows)
        if self.pool is self.rows:
            self._split()
        self._item_texts = set(map(self.rows.screen_text, self._item_side))

    def _split(self) -> None:
        """Share out the one file's rows between the items and the pool."""
        rows, submissions, every = self.rows, self._submissions, range(len(self.rows))
        graded = [n for n in every if any(own[n] is not None for own in self.labels.values())]
        rows.golds = next(iter(self.labels.values()))
        if rows.resources.has_own_rubrics:
            # Different requirements' grades can't be compared, so all are one stratum.
            firsts = set(submissions.firsts(graded))
            rows.golds = [0 if n in firsts else None for n in every]
        kept = set(submissions.whole(n for members in self._named.values() for n in members))
        taken, _ = split_one_source(rows, self._study.data.split, kept)
        # A row with no grade at all can only be an item.
        in_pool = (set(submissions.whole(graded)) | kept) - set(submissions.whole(taken))
        self._item_side, self.pool_side = [n for n in every if n not in in_pool], sorted(in_pool)

    def _labels(self, rows: Rows) -> Labels:
        """Rows with a grade that the criterion doesn't have are refused, or left out."""
        found: Labels = {}
        problems: dict[int, str] = {}
        for field, (name, choices) in zip(
            rows.resources.grades, self.rubric.criteria.items(), strict=True
        ):
            found[name] = []
            for index in range(len(rows)):
                with rows.at(index) as row:
                    label = labels.label_text(field.read(row))
                    grade, rating = self._grade(label, choices, is_pool=rows is self.pool)
                if rating is not None and rows is self.rows:
                    self._between[name][rows.ids[index]] = rating
                if label and grade is None and rating is None and index not in problems:
                    hint = suggest(label, tuple(choices.labels))
                    problems[index] = f"{brief(label)} is no grade of {brief(name)}. {hint}"
                found[name].append(grade)
        # A submission that lacked a requirement would get a wrong total.
        submissions = Submissions(rows)
        for index, problem in list(problems.items()):
            problems |= dict.fromkeys(submissions.whole([index]), problem)
        rows.leave_out(problems)
        return {
            name: [grade for index, grade in enumerate(grades) if index not in problems]
            for name, grades in found.items()
        }

    @staticmethod
    def _grade(
        label: str | None, choices: Choices, is_pool: bool
    ) -> tuple[int | None, float | None]:
        """The label's position among the choices, and its number if it lies between two."""
        names, criterion = tuple(choices.labels), choices.criterion
        if label is None:
            return None, None
        if (place := labels.match(label, names)) is not None:
            return choices.labels[names[place]], None
        rating = rating_of(label, criterion.scale)
        if rating is not None and criterion.scale and criterion.round:
            return rounded(rating, criterion.scale, criterion.round), rating
        if rating is not None and is_pool:
            raise InputError(
                f"{brief(label)} lies between two grades of {brief(criterion.name)}, and an "
                "example must show a grade.\nGive the criterion `round: nearest` (or down, or "
                "up). Agreement with people still uses the unrounded rating."
            )
        return None, rating

    def stored(self, items: list[RowId]) -> dict[str, Grades]:
        """What a plan of these items keeps of each criterion."""
        return {
            name: Grades(
                answers=list(each.answers),
                values=list(each.values),
                ordered=each.criterion.ordered,
                ratings=self._ratings(name, items),
                weight=each.criterion.weight,
                item_weights=self._weights(items),
            )
            for name, each in self.rubric.criteria.items()
        }

    def _weights(self, items: list[RowId]) -> list[float] | None:
        if not self.rows.resources.has_own_rubrics:
            return None
        rows = dict(zip(self.rows.ids, self.rows.table.rows, strict=True))
        return [rows[item][WEIGHT] for item in items]

    def _ratings(self, name: str, items: list[RowId]) -> list[float | None] | None:
        between, values = self._between[name], self.rubric.criteria[name].values
        if between.keys().isdisjoint(items):
            return None
        graded = zip(self.rows.ids, self._item_labels[name], strict=True)
        known = {row: values[grade] for row, grade in graded if grade is not None} | between
        return [known.get(item) for item in items]

    def draws(self, is_search: bool) -> dict[Part, Draw]:
        firsts = self._submissions.firsts(self._item_side)
        wanted = with_reserve(self._study.items, len(firsts)) if is_search else self._study.items
        sides = list(map(self._submissions.whole, choose_items(self.rows, firsts, wanted)))
        answers = {name: _answers(each) for name, each in self.rubric.criteria.items()}
        widest = max(answers.values(), key=lambda each: each.counts)
        shots = planned_shots(self._study)
        refuse_oversize(self._study, widest, shots, len(sides[0]), is_search=is_search)
        items = {name: [self._items(name, side) for side in sides] for name in self.labels}
        found: dict[Part, Draw] = {}
        for judge in self.rubric.judge.panel:
            for name in self.labels:
                drawn, ids = self.sets(judge.id, name), self.pool.ids
                used = {index for _, members in drawn for index in members}
                found[judge.id, name] = Draw(
                    items[name][0],
                    items[name][1],
                    [ExampleSet(label, [ids[n] for n in members]) for label, members in drawn],
                    {(None, ids[n]): self._example(name, n) for n in sorted(used)},
                    [],
                    [self.rows] if self.pool is self.rows else [self.rows, self.pool],
                    answers[name],
                    wanted,
                )
        return found

    def _items(self, name: str, indices: list[int]) -> dict[int | str, Item]:
        rows, answers = self.rows, self.rubric.criteria[name].answers
        golds = self._item_labels[name]
        return {
            rows.ids[n]: Item(rows.ids[n], rows.table.rows[n], rows.question(n), answers, golds[n])
            for n in indices
        }

    def sets(self, judge: str, name: str) -> list[tuple[str, list[int]]]:
        wanted = self._study.examples
        if not isinstance(wanted.sets, int):
            return named_sets(self._study, self.pool, self._named, self._item_texts)
        graded = [self.labels[each.criterion.name] for each in self.rubric.graded_with(name)]
        seed = f"{wanted.seed}:{judge}" + ("" if self.rubric.is_one_call else f":{name}")
        eligible = [n for n in self.pool_side if all(own[n] is not None for own in graded)]
        walk, by_size = in_hash_order(self.pool, eligible, seed), []
        for shots in sorted(filter(None, wanted.shots or [])):
            screen = selection.Screen(self.pool, self._item_texts, lambda _: True)
            size = wanted.sets, shots
            try:
                if wanted.select == "balanced":
                    by_size.append(self._balanced(name, walk, screen, *size))
                elif wanted.select == "coverage":
                    by_size.append(
                        selection.coverage(lambda n: [x[n] for x in graded], walk, screen, *size)
                    )
                else:
                    by_size.append(selection.random(walk, screen, *size))
            except InputError as error:
                raise InputError(f"Criterion {brief(name)}: {error}") from None
        return [(selection.set_name(n), sets[n]) for n in range(wanted.sets) for sets in by_size]

    def _balanced(
        self, name: str, walk: list[int], screen: selection.Screen, sets: int, shots: int
    ) -> list[list[int]]:
        """Over the grades that have a value and occur in the pool."""
        golds, values = self.labels[name], self.rubric.criteria[name].values
        walk = [n for n in walk if values[golds[n] or 0] is not None]
        levels = sorted({golds[n] or 0 for n in walk})
        if len(levels) < 2:
            raise InputError("the pool has under two different grades; add graded rows")
        classes = [f"{values[level]:g}" for level in levels]
        return selection.balanced(
            lambda n: levels.index(golds[n] or 0), walk, screen, classes, sets, shots
        )

    def _example(self, name: str, index: int) -> ExampleRow:
        prompt, row = self._study.prompt, self.pool.table.rows[index]
        columns = dict(zip(self.rubric.criteria, self.pool.resources.grades, strict=True))

        def graded(choices: Choices) -> tuple[str, str | None]:
            label = self.labels[choices.criterion.name][index]
            if label is None:
                raise InputError(
                    f"{self.pool.table.where(index)} has no grade for "
                    f"{brief(choices.criterion.name)}, so it can't be an example"
                )
            criterion, answer = choices.criterion, choices.answers[label]
            if not (self.rubric.is_shown or criterion.scale or criterion.options):
                # The user's own prompt has no MET or UNMET, so a verdict stays as the data has it.
                cell = columns[criterion.name].read(row)
                answer = str(cell).lower() if isinstance(cell, bool) else str(cell).strip()
            return answer, reason_in(row, criterion.reason)

        separator, (answer, reason) = prompt.answer_separator, graded(self.rubric.criteria[name])
        if self.rubric.is_one_call:
            lines = [
                f"{each.criterion.name}: "
                + prompt.reason_separator.join(filter(None, graded(each)))
                for each in self.rubric.criteria.values()
            ]
            separator, answer, reason = "\n", "\n".join(lines), None
        question, label = self.pool.question(index), self.labels[name][index]
        return ExampleRow(self.pool.ids[index], row, question, separator, answer, reason, label)

"""What each part of a study makes of the rows: its items, its examples and their classes."""

from collections.abc import Callable, Hashable, Sequence
from string import ascii_uppercase

from shotorder.data import labels
from shotorder.data.autorubric import WEIGHT, submission_of
from shotorder.data.dataset import Dataset
from shotorder.data.golds import read_rows
from shotorder.data.labels import folded, label_text, rating_of, rounded
from shotorder.data.rows import ExampleRow, Item, Rows, reason_in
from shotorder.data.tables import Row
from shotorder.errors import InputError, brief, suggest
from shotorder.plan.factors import ItemProfile
from shotorder.plan.groups import Groups
from shotorder.plan.items import Sides, in_hash_order
from shotorder.plan.selection import Candidates
from shotorder.prompt.rubric import Choices, Rubric
from shotorder.store.formats import Grades
from shotorder.study.schema import Examples
from shotorder.study.values import RowId

# By criterion, each row's position among the choices.
Labels = dict[str, list[int | None]]


def fixed_answers(dataset: Dataset) -> list[str] | None:
    return (dataset.task or dataset.study.prompt).answers


class Labelling:
    """Labels rows by `data.label` or by an lm-eval task. A judge's parts have a subclass."""

    judge: str | None = None
    criterion: str | None = None

    def __init__(self, sides: Sides) -> None:
        self.sides, self.rows = sides, sides.rows
        self.pool: Rows = sides.pool or sides.rows

    def refuse_unlabelled(self) -> None:
        """An lm-eval task marks every item."""
        for index in self.sides.of_items if self.rows.dataset.task else ():
            self.rows.gold(index)

    def item(self, index: int) -> Item:
        return self.rows.item(index)

    def example(self, index: int) -> ExampleRow:
        return self.pool.example(index)

    def profile(self, items: Sequence[int]) -> ItemProfile:
        dataset = self.rows.dataset
        counts = tuple(sorted({len(self.rows.choices(index)) for index in items}))
        marks = dataset.study.prompt.marks or ascii_uppercase
        names = tuple(fixed_answers(dataset) or marks[: counts[-1]])
        return ItemProfile(counts, names, rows=self._by_id(items))

    def _by_id(self, items: Sequence[int]) -> dict[RowId, Row]:
        return {self.rows.ids[index]: self.rows.table.rows[index] for index in items}

    def candidates(self, wanted: Examples, indices: list[int]) -> Candidates:
        pool = self.pool
        if wanted.select != "coverage":
            for index in indices:
                pool.gold(index)
        walk = indices if wanted.select == "first" else in_hash_order(pool, indices, wanted.seed)

        def classes() -> tuple[Sequence[str], Callable[[int], int | None]]:
            if answers := fixed_answers(pool.dataset):
                return answers, pool.gold
            fewest = min((len(pool.choices(index)) for index in walk), default=2)
            return [f"position {n}" for n in range(fewest)], pool.gold

        def labels_of(index: int) -> list[Hashable]:
            texts = [
                label_text(pool.table.rows[index].get(criterion))
                for criterion in wanted.criteria or []
            ]
            if not texts or pool.golds[index] is None:
                return [pool.golds[index]]
            return [text and folded(text) for text in texts]

        return Candidates(pool, walk, classes, labels_of)


class Grading:
    def __init__(self, dataset: Dataset, rubric: Rubric | None = None) -> None:
        self.rubric = rubric or Rubric(dataset)
        self.rows, pool = read_rows(dataset)
        self.pool, self._is_one_file = pool or self.rows, pool is self.rows
        # By criterion and id, the items' ratings that lie between two grades.
        self._between: dict[str, dict[RowId, float]] = {name: {} for name in self.rubric.criteria}
        self.item_labels = self._labels(self.rows)
        self.labels = self.item_labels if self.pool is self.rows else self._labels(self.pool)
        self.rows.golds, groups = next(iter(self.item_labels.values())), Groups(self.rows)
        ungraded = self._stratify(groups) if self._is_one_file else set()
        self.sides = Sides(dataset.study, self.rows, pool, groups, ungraded)

    def parts(self) -> list[Labelling]:
        panel = self.rubric.judge.panel
        return [GradedPart(self, judge.id, name) for judge in panel for name in self.labels]

    def _stratify(self, groups: Groups) -> set[int]:
        """Give one file's rows the labels that it is split by. Returns those with no grade."""
        rows, every = self.rows, range(len(self.rows))
        graded = [n for n in every if any(grades[n] is not None for grades in self.labels.values())]
        if rows.dataset.has_per_item_rubrics:
            # Different requirements' grades can't be compared, so all are one stratum.
            firsts = set(groups.firsts(graded))
            rows.golds = [0 if n in firsts else None for n in every]
        return set(every).difference(groups.whole(graded))

    def _labels(self, rows: Rows) -> Labels:
        """Rows with a grade that the criterion doesn't have are refused, or left out."""
        by_criterion: Labels = {}
        problems: dict[int, str] = {}
        for field, (name, choices) in zip(
            rows.dataset.grades, self.rubric.criteria.items(), strict=True
        ):
            by_criterion[name] = []
            for index in range(len(rows)):
                with rows.at(index) as row:
                    label = labels.label_text(field.read(row))
                    is_pool = self._is_one_file or rows is not self.rows
                    grade, rating = self._grade(label, choices, is_pool)
                if rating is not None and rows is self.rows:
                    self._between[name][rows.ids[index]] = rating
                if label and grade is None and rating is None and index not in problems:
                    hint = suggest(label, tuple(choices.labels))
                    problems[index] = f"{brief(label)} is no grade of {brief(name)}. {hint}"
                by_criterion[name].append(grade)
        # A submission that lacked a requirement would get a wrong total.
        if rows.dataset.has_per_item_rubrics:
            broken = {submission_of(rows.ids[n]): problem for n, problem in problems.items()}
            submissions = enumerate(map(submission_of, rows.ids))
            problems = {index: broken[name] for index, name in submissions if name in broken}
        rows.leave_out(problems)
        return {
            name: [grade for index, grade in enumerate(grades) if index not in problems]
            for name, grades in by_criterion.items()
        }

    @staticmethod
    def _grade(
        label: str | None, choices: Choices, is_pool: bool
    ) -> tuple[int | None, float | None]:
        """The label's position among the choices, and its number if it lies between two."""
        names, criterion = tuple(choices.labels), choices.criterion
        if label is None:
            return None, None
        if (position := labels.match(label, names)) is not None:
            return choices.labels[names[position]], None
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
                answers=list(choices.answers),
                values=list(choices.values),
                ordered=choices.criterion.ordered,
                ratings=self._ratings(name, items),
                weight=choices.criterion.weight,
                item_weights=self._weights(items),
            )
            for name, choices in self.rubric.criteria.items()
        }

    def _weights(self, items: list[RowId]) -> list[float] | None:
        if not self.rows.dataset.has_per_item_rubrics:
            return None
        rows = dict(zip(self.rows.ids, self.rows.table.rows, strict=True))
        return [rows[item][WEIGHT] for item in items]

    def _ratings(self, name: str, items: list[RowId]) -> list[float | None] | None:
        between, values = self._between[name], self.rubric.criteria[name].values
        if between.keys().isdisjoint(items):
            return None
        graded = zip(self.rows.ids, self.item_labels[name], strict=True)
        known = {row: values[grade] for row, grade in graded if grade is not None} | between
        return [known.get(item) for item in items]


class GradedPart(Labelling):
    """One panellist on one criterion."""

    criterion: str

    def __init__(self, grading: Grading, judge: str, criterion: str) -> None:
        super().__init__(grading.sides)
        self.judge, self.criterion, self._grading = judge, criterion, grading
        self._rubric, self._choices = grading.rubric, grading.rubric.criteria[criterion]

    def item(self, index: int) -> Item:
        rows, gold = self.rows, self._grading.item_labels[self.criterion][index]
        row, answers = rows.table.rows[index], self._choices.answers
        return Item(rows.ids[index], row, rows.question(index), answers, gold)

    def profile(self, items: Sequence[int]) -> ItemProfile:
        names, is_scale = self._choices.names, bool(self._choices.criterion.scale)
        abstentions = tuple(n for n, value in enumerate(self._choices.values) if value is None)
        return ItemProfile((len(names),), names, abstentions, is_scale, self._by_id(items))

    def candidates(self, wanted: Examples, indices: list[int]) -> Candidates:
        together = self._rubric.graded_with(self.criterion)
        graded = [self._grading.labels[choices.criterion.name] for choices in together]
        seed = f"{wanted.seed}:{self.judge}"
        seed += "" if self._rubric.is_one_call else f":{self.criterion}"
        eligible = [n for n in indices if all(grades[n] is not None for grades in graded)]
        golds, values = self._grading.labels[self.criterion], self._choices.values

        def classes() -> tuple[Sequence[str], Callable[[int], int | None]]:
            """The grades that have a value and occur in the pool."""
            seen = {golds[n] or 0 for n in eligible}
            levels = sorted(level for level in seen if values[level] is not None)
            if len(levels) < 2:
                raise InputError("the pool has under two different grades; add graded rows")
            positions: dict[int | None, int] = {level: n for n, level in enumerate(levels)}
            return [f"{values[level]:g}" for level in levels], lambda n: positions.get(golds[n])

        walk = in_hash_order(self.pool, eligible, seed)
        return Candidates(self.pool, walk, classes, lambda n: [grades[n] for grades in graded])

    def example(self, index: int) -> ExampleRow:
        name, prompt, row = (
            self.criterion,
            self.pool.dataset.study.prompt,
            self.pool.table.rows[index],
        )
        columns = dict(zip(self._rubric.criteria, self.pool.dataset.grades, strict=True))

        def graded(choices: Choices) -> tuple[str, str | None]:
            label = self._grading.labels[choices.criterion.name][index]
            if label is None:
                raise InputError(
                    f"{self.pool.table.where(index)} has no grade for "
                    f"{brief(choices.criterion.name)}, so it can't be an example"
                )
            criterion, answer = choices.criterion, choices.answers[label]
            if not (self._rubric.is_shown or criterion.scale or criterion.options):
                # The user's own prompt has no MET or UNMET, so a verdict stays as the data has it.
                cell = columns[criterion.name].read(row)
                answer = str(cell).lower() if isinstance(cell, bool) else str(cell).strip()
            return answer, reason_in(row, criterion.reason)

        separator, (answer, reason) = prompt.answer_separator, graded(self._rubric.criteria[name])
        if self._rubric.is_one_call:
            lines = [
                f"{choices.criterion.name}: "
                + prompt.reason_separator.join(filter(None, graded(choices)))
                for choices in self._rubric.criteria.values()
            ]
            separator, answer, reason = "\n", "\n".join(lines), None
        question, label = self.pool.question(index), self._grading.labels[name][index]
        return ExampleRow(self.pool.ids[index], row, question, separator, answer, reason, label)

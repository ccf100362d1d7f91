"""A judge's criteria as choices with values, and as the text that the model reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from shotorder.data.dataset import Dataset
from shotorder.data.templates import compiled_reply, one_starts_another
from shotorder.errors import InputError, brief
from shotorder.hashing import hash_rank
from shotorder.prompt.orders import Order
from shotorder.prompt.style import PromptStyle
from shotorder.store.formats import Condition
from shotorder.store.layout import OPTION_ORDER
from shotorder.study import wording
from shotorder.study.judge import Criterion, Judge, Scale

# A judge's id and a criterion's name.
PartKey = tuple[str | None, str | None]


@dataclass(frozen=True)
class Choices:
    """One criterion's choices. They are in the rubric's own order, however they are shown."""

    criterion: Criterion
    # As the study has them, and as the model answers.
    names: tuple[str, ...]
    answers: tuple[str, ...]
    values: tuple[float | None, ...]
    # What the data calls each choice.
    labels: dict[str, int]
    # What a reply may call it.
    said: dict[str, int]
    text: str


class Rubric:
    def __init__(
        self, dataset: Dataset, words: wording.RubricWording = wording.FOR_REPLIES
    ) -> None:
        self._study, self._words, self.judge = dataset.study, words, dataset.judge or Judge()
        self.is_one_call = self.judge.calls == "all-in-one"
        # Without our text, the judge has heard of no option's number and no way to abstain.
        self.is_shown = self._study.prompt.shows_rubric
        self.criteria = {
            criterion.name: self._choices(criterion) for criterion in self.judge.criteria
        }

    def graded_with(self, name: str) -> list[Choices]:
        """The criteria that share a prompt with this one, itself included."""
        return list(self.criteria.values()) if self.is_one_call else [self.criteria[name]]

    def as_asked(self, name: str, said: Mapping[str, int]) -> list[Choices]:
        """`graded_with`, where a condition has `said` for what a reply may call the grades."""
        choices = self.criteria[name]
        asked = replace(choices, said=dict(said or choices.said))
        return [asked if other is choices else other for other in self.graded_with(name)]

    def style(self, base: PromptStyle, name: str) -> PromptStyle:
        """`base` with the rubric and choices of the criterion `name`, in its words and order."""
        choices, together = self.criteria[name], self.graded_with(name)
        order = base.orders.get(OPTION_ORDER)
        if base.label_words or order:
            choices = self._choices(choices.criterion, base.label_words, order)
            # The examples share the rubric, so they are answered as it now says.
            base, together = replace(base, label_words=choices.answers), [choices]
        closing = self._words.all_grades if self.is_one_call else self._words.one_grade
        # Not for an `extract` alone: a reply can be read anew only if its prompt stays the same.
        if base.reply or base.messages:
            closing = None
        parts = [self.judge.guidelines, *(choices.text for choices in together), closing]
        text = "\n\n".join(filter(None, parts))
        spellings = tuple(choices.said.items())
        return replace(
            base,
            rubric=text,
            choices=choices.answers,
            grade_names=choices.names,
            spellings=spellings,
        )

    def named(self, condition: Condition, part: PartKey) -> Condition:
        """`condition` for one judge and criterion, which its name shows if there are several."""
        judge, criterion = part

        def name_for(criterion: str | None) -> str:
            lead = f"{judge}/" if len(self.judge.panel) > 1 else ""
            return lead + (f"{criterion}/" if len(self.criteria) > 1 else "") + condition.name

        return condition.model_copy(
            update={
                "name": name_for(criterion),
                "judge": judge,
                "criterion": criterion,
                "call": name_for(next(iter(self.criteria))) if self.is_one_call else None,
                "configuration": condition.name,
            }
        )

    def _choices(
        self, criterion: Criterion, words: Sequence[str] = (), order: Order | None = None
    ) -> Choices:
        """`words` replace the names of the grades that have a value."""
        head = wording.CRITERION.format(name=criterion.name, requirement=criterion.requirement)
        if criterion.options:
            return self._options(criterion, head, words, order)
        names: list[str] = list(wording.VERDICTS[:2])
        values: list[float | None] = [1, 0]
        spellings: list[tuple[str, ...]] = list(wording.SPELLINGS[:2])
        if criterion.scale:
            names = _levels(criterion.scale)
            values, spellings = list(map(float, names)), [(name,) for name in names]
        may_abstain = criterion.not_applicable
        if may_abstain is None:
            may_abstain = self.is_shown and not criterion.scale
        if may_abstain:
            names, values = [*names, wording.VERDICTS[2]], [*values, None]
            spellings.append(wording.SPELLINGS[2])
        labels = {label: n for n, of_choice in enumerate(spellings) for label in of_choice}
        names = _renamed(names, values, words)
        listed = order.arranged(names) if order else names
        text = f"{head}\n{wording.CHOOSE.format(answers=', '.join(listed))}"
        said = {name: n for n, name in enumerate(names)}
        if not (criterion.scale or words):
            said |= {"not met": 1} if self.is_shown else labels
        return Choices(
            criterion, tuple(names), self._ended(names), tuple(values), labels, said, text
        )

    def _options(
        self, criterion: Criterion, head: str, words: Sequence[str], order: Order | None
    ) -> Choices:
        options = [
            (option.label, None if option.na else option.value)
            for option in criterion.options or []
        ]
        labels = {label: n for n, (label, _) in enumerate(options)}
        may_abstain = (
            self.is_shown if criterion.not_applicable is None else criterion.not_applicable
        )
        if may_abstain and all(value is not None for _, value in options):
            if wording.NOT_APPLICABLE.lower() in map(str.lower, labels):
                raise InputError(f"{brief(criterion.name)}: mark its not-applicable option `na`")
            options.append((wording.NOT_APPLICABLE, None))
            labels = dict.fromkeys(wording.SPELLINGS[2], len(labels)) | labels
        values = tuple(value for _, value in options)
        names = _renamed([label for label, _ in options], values, words)
        shown = list(order.positions(names) if order else range(len(names)))
        if self.judge.shuffle_options:
            seed = f"{self._study.examples.seed}:options:{criterion.name}"
            shown.sort(key=lambda n: hash_rank(seed, n))
        lines = [
            wording.OPTION.format(number=number, label=names[n])
            for number, n in enumerate(shown, 1)
        ]
        said = {name: n for n, name in enumerate(names)}
        answers = names
        if self.is_shown:
            answers = [str(shown.index(n) + 1) for n in range(len(options))]
            said |= {number: n for n, number in enumerate(answers)}
        text = "\n".join([head, wording.CHOOSE_OPTION, *lines])
        return Choices(criterion, tuple(names), self._ended(answers), values, labels, said, text)

    def _ended(self, names: list[str]) -> tuple[str, ...]:
        prompt = self._study.prompt
        if not (self._words.ending and one_starts_another(names)):
            return tuple(names)
        if not (prompt.reply or prompt.messages):
            return tuple(name + self._words.ending for name in names)
        if not (prompt.reply and compiled_reply(prompt.reply).after_answer):
            raise InputError(
                "One grade starts another, as 1 does 10, and by likelihood the longer could never "
                'win.\nEnd the reply with a mark, as in prompt.reply: "{{answer}}."'
            )
        return tuple(names)


def _renamed(names: list[str], values: Sequence[float | None], words: Sequence[str]) -> list[str]:
    left = iter(words)
    return [x if value is None else next(left, x) for x, value in zip(names, values, strict=True)]


def _levels(scale: Scale) -> list[str]:
    """Write the grades with one number of decimals, so that 4.0 and 4.5 are equally long."""
    low, step = Decimal(repr(scale.min)), Decimal(repr(scale.step))
    decimals = max(0, *(-int(number.normalize().as_tuple().exponent) for number in (low, step)))
    steps = round((scale.max - scale.min) / scale.step)
    return [f"{low + n * step:.{decimals}f}" for n in range(steps + 1)]

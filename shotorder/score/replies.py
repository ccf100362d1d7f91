"""A written reply is right, wrong or unreadable. What could mean two things is no answer."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from shotorder.data.dataset import Dataset
from shotorder.data.functions import FunctionError
from shotorder.data.rows import Item
from shotorder.data.task_marking import ExactMatch, Marking
from shotorder.data.templates import opening_of
from shotorder.errors import InputError, first_line, registered
from shotorder.hashing import sha256_text
from shotorder.prompt.rubric import Choices, Rubric
from shotorder.prompt.thinking import without_thinking
from shotorder.score.extraction import extracted, lines_of
from shotorder.score.function import FunctionMetric
from shotorder.score.interface import TextMetric
from shotorder.score.metrics import METRICS, as_text, undecorated
from shotorder.score.picking import Picker
from shotorder.score.votes import Ballot
from shotorder.store.formats import METRIC_FAILED, Answer
from shotorder.study import wording
from shotorder.study.generation import Finder

_DECIMALS = 6


def _read_task_reply(dataset: Dataset, reply: str, item: Item) -> Answer:
    marking = dataset.marking(item.row)
    if without_thinking(reply) is None:
        return Answer(failure="cut-off")
    whole, text = _up_to_stop(marking, reply)
    return _with_stop(_marked_by_task(marking, text, item), whole, text)


def _up_to_stop(marking: Marking, reply: str) -> tuple[str, str]:
    """Return the reply without its thinking, and the part of that before the task's stop texts."""
    text = without_thinking(reply) or ""
    text = whole = text if text == reply else text.lstrip()
    for stop in marking.until:
        text = text.partition(stop)[0]
    return whole, text


def _task_ballot(marking: Marking, reply: str, item: Item) -> Ballot | None:
    filtered = _filtered(marking, _up_to_stop(marking, reply)[1], item)
    if not (filtered and filtered.strip()) or filtered in marking.fallbacks:
        return None
    return Ballot(_compared(filtered, marking.metric), filtered.strip())


def _with_stop(answer: Answer, whole: str, kept: str) -> Answer:
    answer.stopped = True if whole.removeprefix(kept).strip() else None
    return answer


def _marked_by_task(marking: Marking, text: str, item: Item) -> Answer:
    filtered = _filtered(marking, text, item)
    if filtered is not None:
        answer = _compared(filtered, marking.metric)
        is_right = answer in _task_answers(marking, item)
        if is_right or (filtered.strip() and filtered not in marking.fallbacks):
            return Answer(answer_sha256=sha256_text(answer), correct=is_right)
    return Answer(failure="unparseable" if text.strip() else "empty")


def _task_answers(marking: Marking, item: Item) -> list[str]:
    return [_compared(label, marking.metric) for label in item.accepted]


def _filtered(marking: Marking, text: str, item: Item) -> str | None:
    replies: Any = [[text]]
    try:
        for step in marking.filters:
            replies = list(step.apply(replies, [dict(item.row)]))
    except Exception as error:  # A filter can be the task's own code.
        raise InputError(f"The filter {marking.filter_name} failed: {first_line(error)}") from None
    (result,) = replies
    # Without `take_first`, it is still a list of one.
    if isinstance(result, list) and len(result) == 1:
        (result,) = result
    if not isinstance(result, str | None):
        raise InputError(
            f"The filter {marking.filter_name} gives a {type(result).__name__}, and only a text "
            "can be compared. Name another in generation.filter."
        )
    return result


def _compared(text: str, metric: ExactMatch) -> str:
    for pattern in metric.regexes_to_ignore or []:
        text = re.sub(pattern, "", text)
    if metric.ignore_case:
        text = text.lower()
    if metric.ignore_punctuation:
        text = text.translate(str.maketrans("", "", string.punctuation))
    if metric.ignore_numbers:
        text = text.translate(str.maketrans("", "", string.digits))
    return text


def metric_of(dataset: Dataset) -> TextMetric:
    match = dataset.study.reply_settings.match or "text"
    if isinstance(match, str):
        return registered(METRICS, match, "generation.match")
    return FunctionMetric(match, dataset)


class ReplyReader:
    def __init__(self, dataset: Dataset, rubric: Rubric | None, items: Sequence[Item] = ()) -> None:
        """The fields that are common in the labels of `items` are also marked alone."""
        self._dataset, self._study, self._rubric = dataset, dataset.study, rubric
        self._settings = dataset.study.reply_settings
        self.metric = metric_of(dataset)
        self.metric.check()
        self._is_free_text = self._study.is_free_text
        names = Counter(name for item in items for name in self.metric.fields("{}", item.accepted))
        # A rare key could be the data's own text, which a plan mustn't hold.
        self.fields = [name for name, count in names.items() if count > max(1, len(items) / 10)]

    def for_free_text(self) -> "ReplyReader":
        """A reader that compares a reply with the label's text, even if the study has choices."""
        reader = copy(self)
        reader._is_free_text = True
        return reader

    @property
    def reads_labels(self) -> bool:
        """Whether a reply could be read in another way without its label."""
        return self._is_free_text and not self._study.task and self.metric.reads_label

    def can_mark(self, item: Item) -> bool:
        return item.gold is not None or bool(self._study.python_metric)

    def metric_for(self, item: Item) -> TextMetric:
        """An item with no label has its whole reply compared, unless the study says how else."""
        settings = self._settings
        is_unspecified = not (settings.match or settings.extract)
        is_whole = self._is_free_text and not self.can_mark(item)
        is_whole &= is_unspecified or self.metric.needs_label
        return (METRICS["reply"] if is_whole else self.metric).for_item(item)

    def right_answers(self, item: Item) -> list[str] | None:
        """List the right free-text answers before hashing, or None if the metric can't."""
        if self._study.task:
            return _task_answers(self._dataset.marking(item.row), item)
        return self.metric.right_answers(item.accepted) if item.accepted else None

    def read(self, reply: str, item: Item, criterion: str | None) -> Answer:
        """The answer in a finished reply, marked against the item's label."""
        if self._study.task:
            return _read_task_reply(self._dataset, reply, item)
        whole = without_thinking(reply)
        if whole is None:
            return Answer(failure="cut-off")
        text = self._own_part(whole, item)
        if not text.strip():
            return Answer(failure="empty")
        if self._rubric and criterion:
            answer = self._grade(text, item, self._rubric, criterion)
        elif self._is_free_text:
            answer = self._marked(self._free_text(text, item), item)
        else:
            answer = self._choice(text, item)
        return _with_stop(answer or Answer(failure="unparseable"), whole, text)

    def answer_text(self, reply: str, item: Item) -> str | None:
        """Return the free-text answer that a record has the hash of."""
        return self._free_text(self._own_part(without_thinking(reply) or "", item), item)

    def voting_metric(self, has_labels: bool) -> TextMetric:
        """Return the metric that compares a vote's replies, in a run with labels or with none."""
        metric = self.metric if has_labels else self.metric_for(Item(0, {}, "", (), None))
        return METRICS[metric.voter] if metric.voter else metric

    def ballot(
        self, reply: str, item: Item, criterion: str | None, metric: TextMetric
    ) -> Ballot | None:
        """Read a reply as if the item had no label. None if it can't be read."""
        item, whole = replace(item, gold=None, accepted=()), without_thinking(reply)
        if whole is None:
            return None
        if self._study.task:
            return _task_ballot(self._dataset.marking(item.row), reply, item)
        if not self._is_free_text:
            position = self.read(reply, item, criterion).prediction
            return None if position is None else Ballot(str(position), position)
        metric = metric.for_item(item)
        text = whole if metric.reads_whole_reply else self._before_next_example(whole, item)
        line = self._line(text, item, metric) if text.strip() else None
        is_extracted = isinstance(self._settings.extract, Finder)
        if line is None or (answer := metric.answer(line, (), is_extracted)) is None:
            return None
        ranking = metric.entries(answer) if self._study.asks_for_ranking else None
        is_whole = metric.reads_whole_reply and not self._settings.extract
        return Ballot(answer, metric.value(answer, text if is_whole else line), ranking)

    def _own_part(self, reply: str, item: Item) -> str:
        is_whole = self.metric_for(item).reads_whole_reply
        return reply if is_whole else self._before_next_example(reply, item)

    def credit(self, label: str, item: Item) -> float:
        """Return the item's metric if its reply were another item's label."""
        if not self._study.task:
            credit = self.metric.for_item(item).credit_of_label(label, item.accepted)
            return round(float(credit), _DECIMALS)
        marking = self._dataset.marking(item.row)
        return float(_compared(label, marking.metric) in _task_answers(marking, item))

    def repair_prompt(self, failure: str, criterion: str | None) -> str | None:
        """What to say after a reply that failed in this way, or None if asking again is no use."""
        rubric = self._rubric
        if failure not in ("empty", "cut-off", "unparseable"):
            return None
        if self._study.has_custom_reply_form:
            return "That reply can't be read. Reply again, in the form that was asked for."
        if not rubric:
            return "Reply again, with the answer alone on one short line."
        if rubric.is_one_call:
            return f"That reply can't be read. {wording.ALL_GRADES}"
        answers = ", ".join(rubric.criteria[criterion or ""].answers)
        return (
            "That reply can't be read. "
            f"Reply with exactly one of these, and nothing else: {answers}"
        )

    def _grade(self, text: str, item: Item, rubric: Rubric, criterion: str) -> Answer | None:
        """Read a grade. A reply that is for all criteria must grade every one of them."""
        grades = {
            choices.criterion.name: self._position(text, item, choices, rubric.is_one_call)
            for choices in rubric.as_asked(criterion, item.spellings)
        }
        grade = grades[criterion]
        if grade is None or None in grades.values():
            return None
        is_right = None if item.gold is None else grade == item.gold
        value = rubric.criteria[criterion].values[grade]
        return Answer(prediction=grade, score=value, correct=is_right)

    def _position(self, text: str, item: Item, choices: Choices, is_one_call: bool) -> int | None:
        criterion = choices.criterion
        top = criterion.scale.max if criterion.scale else None
        picker = _picker(tuple(choices.said.items()), (criterion.name, _cue(item)), top)
        if extract := criterion.extract or self._settings.extract:
            return picker.in_extract(extracted(text, extract) or "", text)
        if not is_one_call:
            return picker.in_reply(text)
        lead = undecorated(criterion.name).casefold() + ":"
        lines = [undecorated(line.lstrip("#-")).removeprefix("* ") for line in lines_of(text)]
        of_criterion = [line for line in lines if line.casefold().startswith(lead)]
        return (
            picker.in_reply(of_criterion[0].split(":", lead.count(":"))[-1])
            if len(of_criterion) == 1
            else None
        )

    def _choice(self, text: str, item: Item) -> Answer | None:
        # A text that is listed twice counts where it is right.
        spellings = {choice: position for position, choice in enumerate(item.choices)}
        spellings[item.choices[item.gold or 0]] = item.gold or 0
        spellings |= item.spellings
        picker = _picker(tuple(spellings.items()), (_cue(item),), None)
        if extract := self._settings.extract:
            position = picker.in_extract(extracted(text, extract) or "", text)
        else:
            position = picker.in_reply(self._before_reason(text))
        if position is None:
            return None
        digest = sha256_text((item.meanings or item.choices)[position])
        is_right = None if item.gold is None else position == item.gold
        return Answer(prediction=position, answer_sha256=digest, correct=is_right)

    def _free_text(self, text: str, item: Item) -> str | None:
        metric = self.metric_for(item)
        if (line := self._line(text, item, metric)) is None:
            return None
        return metric.answer(line, item.accepted, isinstance(self._settings.extract, Finder))

    def _line(self, text: str, item: Item, metric: TextMetric) -> str | None:
        """Return the part of a reply that holds its answer."""
        if extract := self._settings.extract:
            text = extracted(text, extract) or ""
        elif not metric.reads_whole_reply:
            text = self._before_reason(text)
        if not (line := metric.line_of(text, lines_of(text))):
            return None
        is_whole = metric.reads_whole_reply or self._study.answered_list
        if not is_whole and as_text(line) not in map(as_text, item.accepted):
            line = _after_cue(line, item)
        return line

    def _marked(self, text: str | None, item: Item) -> Answer | None:
        if text is None:
            return None
        metric = self.metric_for(item)
        digest, entries = sha256_text(metric.identity(text)), metric.entries(text) or None
        answer = Answer(answer_sha256=digest, entries=entries)
        answer.fields = list(map(metric.fields(text, item.accepted).get, self.fields)) or None
        if self.can_mark(item):
            try:
                credit = round(float(metric.credit(text, item.accepted)), _DECIMALS)
            except FunctionError as error:
                return Answer(failure=METRIC_FAILED, error=str(error))
            answer.correct = credit == 1
            answer.metric = credit if metric.gives_partial_credit else None
        return answer

    def _before_next_example(self, text: str, item: Item) -> str:
        """A model may go on to invent the next question, and to answer that too."""
        asked = item.question.strip().partition("\n")[0]
        for opening in self._openings:
            for match in re.finditer(rf"\S\s*?\n({re.escape(opening)}.*)", text):
                # The model may also repeat the question that it was asked.
                if match[1].strip() != asked.strip():
                    text = text[: match.start(1)]
                    break
        return text

    @cached_property
    def _openings(self) -> set[str]:
        """The words with which each template opens a question."""
        texts = (opening_of(template.source).strip() for template in self._dataset.templates)
        return {text for text in texts if any(map(str.isalpha, text))}

    def _before_reason(self, text: str) -> str:
        """Examples that give a reason teach the model to give one in the same way."""
        separator = self._study.prompt.reason_separator
        if separator and (self._study.examples.reason or separator.strip()):
            return text.strip().partition(separator)[0]
        return text


def _cue(item: Item) -> str:
    """The word that the template ends with, such as Sentiment, which a model often repeats."""
    last = item.question.rstrip().rpartition("\n")[2]
    return last[:-1] if last.endswith(":") else ""


def _after_cue(line: str, item: Item) -> str:
    label, colon, rest = undecorated(line).partition(": ")
    return rest if label and colon and label.casefold() == _cue(item).casefold() else line


@lru_cache(maxsize=1024)
def _picker(
    spellings: tuple[tuple[str, int], ...], labels: tuple[str, ...], top: float | None
) -> Picker:
    return Picker(dict(spellings), labels, top)

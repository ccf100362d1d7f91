"""Mark a reply as an lm-eval task does: stop texts, then its filters, then `exact_match`."""

import re
import string
from typing import Any

from shotorder.data.resources import Resources
from shotorder.data.rows import Item
from shotorder.data.task_marking import ExactMatch, Marking
from shotorder.errors import InputError, first_line
from shotorder.hashing import sha256_text
from shotorder.prompts.thinking import without_thinking
from shotorder.store.formats import Answer


def read_task_reply(resources: Resources, reply: str, item: Item, is_cut_off: bool) -> Answer:
    marking, text = resources.marking(item.row), without_thinking(reply)
    if text is None:
        return Answer(failure="cut-off")
    text = text if text == reply else text.lstrip()
    for stop in marking.until:
        text, found, _ = text.partition(stop)
        is_cut_off = is_cut_off and not found
    filtered = _filtered(marking, text, item)
    if filtered is not None:
        answer = _compared(filtered, marking.metric)
        is_right = answer in task_answers(marking, item)
        if is_right or (filtered.strip() and filtered not in marking.fallbacks):
            return Answer(answer_sha256=sha256_text(answer), correct=is_right)
    failure = "unparseable" if text.strip() else "empty"
    return Answer(failure="cut-off" if is_cut_off else failure)


def task_answers(marking: Marking, item: Item) -> list[str]:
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

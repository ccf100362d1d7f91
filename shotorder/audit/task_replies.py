"""The audit's own marking of replies to an lm-eval generation task."""

import re
from functools import reduce
from string import digits, punctuation
from typing import Any

from shotorder.audit import reply_texts as texts
from shotorder.audit.log import digest
from shotorder.audit.rebuilt import Asked
from shotorder.data.task_marking import Marking
from shotorder.store.formats import Answer


def task_form(text: str, marking: Marking) -> str:
    """What `exact_match` compares."""
    options = marking.metric
    text = reduce(lambda rest, x: re.sub(x, "", rest), options.regexes_to_ignore or [], text)
    ignored = punctuation if options.ignore_punctuation else ""
    ignored += digits if options.ignore_numbers else ""
    return "".join(x for x in (text.lower() if options.ignore_case else text) if x not in ignored)


def task_answer(reply: str, is_cut_off: bool, marking: Marking, asked: Asked) -> Answer:
    """Unmarked: a failure, or the hash of what the filters took."""
    spoken = texts.spoken(reply)
    if spoken is None:
        return Answer(failure="cut-off")
    whole = reply if spoken == reply else spoken.lstrip()
    kept = reduce(lambda rest, stop: rest.split(stop)[0], marking.until, whole)
    results: Any = [[kept]]
    for each in marking.filters:
        results = list(each.apply(results, [dict(asked.row)]))
    taken = results[0][0] if isinstance(results[0], list) else results[0]
    if taken is not None:
        form = task_form(taken, marking)
        is_found = taken.strip() and taken not in marking.fallbacks
        if is_found or any(form == task_form(each, marking) for each in asked.choices):
            return Answer(answer_sha256=digest(form))
    if is_cut_off and kept == whole:
        return Answer(failure="cut-off")
    return Answer(failure="unparseable" if kept.strip() else "empty")

"""A few of a smoke run's replies, each beside what its record says was read from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from shotorder.hashing import sha256_text
from shotorder.prompts.extraction import extracted, lines_of
from shotorder.prompts.matching import as_number, as_text
from shotorder.prompts.thinking import without_thinking
from shotorder.running.first_replies import excerpt
from shotorder.running.reply_log import CallKey, ReplyLog
from shotorder.store.folder import REPLIES, RunFolder
from shotorder.store.formats import Answer, Condition, Plan, WrittenRecord
from shotorder.store.records import planned_records

_MOST_SHOWN = 6


@dataclass(frozen=True)
class ShownReply:
    place: str
    text: str
    reading: str


def smoke_replies(folder: RunFolder) -> Iterator[ShownReply]:
    """The first reply of the first few records, and the last if there were repairs."""
    plan, private = folder.plan(), folder.manifest().private_folder
    if not private or plan.record_kind != "written":
        return
    saved = ReplyLog(folder.path / private / REPLIES).saved
    asked = (
        (plan.conditions[row], record)
        for (row, _), record in planned_records(folder, plan)
        if isinstance(record, WrittenRecord) and record.answers[0].reply_sha256
    )
    for condition, record in islice(asked, _MOST_SHOWN):
        answer, call = record.answers[0], condition.call or condition.name
        last = len(answer.reply_sha256) - 1
        for attempt in sorted({0, last}):
            if reply := saved.get(CallKey(call, record.item, 0, attempt)):
                reading = "no answer, so it was asked again"
                if attempt == last:
                    reading = _reading(plan, condition, answer, reply.text)
                repair = f", repair {attempt}" if attempt else ""
                place = f"{condition.name}, item {record.item}{repair}"
                yield ShownReply(place, excerpt(reply.text), reading)


def _reading(plan: Plan, condition: Condition, answer: Answer, reply: str) -> str:
    if answer.failure:
        return f"no answer ({answer.failure})"
    mark = {None: "", True: " (right)", False: " (wrong)"}[answer.correct]
    if grades := plan.grades(condition):
        return grades.answers[answer.prediction or 0] + mark
    # A record has only the hash of its answer, which is one of these.
    text, settings = without_thinking(reply) or "", plan.study.reply_settings
    if settings.extract:
        text = extracted(text, settings.extract) or ""
    texts = [form(line) or "" for line in lines_of(text) for form in (as_number, as_text)]
    if isinstance(plan.study.prompt.choices, list):
        texts += plan.study.prompt.choices
    for each in texts:
        if sha256_text(each) == answer.answer_sha256:
            return excerpt(each) + mark
    return ("an answer" if answer.prediction is None else f"choice {answer.prediction + 1}") + mark

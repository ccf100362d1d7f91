"""Check written answers: against the data, and against the saved replies if those are here."""

from collections import Counter
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Protocol

from shotorder.audit.log import AuditLog, digest, sound_lines
from shotorder.audit.prompts import Prompts
from shotorder.errors import InputError
from shotorder.store.documents import SavedReply
from shotorder.store.folder import MANIFEST, RECORDS, REPLIES, RunFolder
from shotorder.store.formats import Answer, Condition, LongPrompt, Manifest, Plan, WrittenRecord
from shotorder.study.values import RowId

# After one of these failures, a prompt is asked again.
_REPAIRED = ("empty", "cut-off", "unparseable")


class Reader(Protocol):
    """The run's own reply reader."""

    def read_reply(self, condition: Condition, item: RowId, reply: str) -> Answer: ...

    def right_answers(self, condition: Condition, item: RowId) -> list[str] | None: ...


class WrittenChecker:
    """Give `check` each record, then call `finish`. `private` has the saved replies."""

    def __init__(
        self, prompts: Prompts, reader: Reader, plan: Plan, private: Path | None, log: AuditLog
    ) -> None:
        self._prompts, self._reader, self._log = prompts, reader, log
        self._plan, self._has_positions = plan, plan.has_positions
        self._settings = plan.study.reply_settings
        # Whether the metric's verdict on some answer can't be told from that answer's hash.
        self._has_unchecked_marks = False
        self._usage: Counter[str] = Counter()
        self._limit_field: str | None = None
        self._long_prompts: dict[str | None, list[LongPrompt]] = {}
        self._saved = self._read(private) if private else None
        # By condition, how many answers there are without the noise control's.
        self._planned: Counter[str] = Counter()
        self._used: set[Any] = set()
        self._outcomes: dict[str, Counter[str | None]] = {}

    def _read(self, private: Path) -> dict[Any, tuple[str | None, str]]:
        """Each reply's failure and text, by call, item, repeat and attempt."""
        if not (private / REPLIES).is_file():
            raise InputError(f"--private {private} has no {REPLIES}; name the run's own folder")
        saved = {}
        for location, kept in sound_lines(RunFolder(private), SavedReply, REPLIES, self._log):
            key = kept.call, kept.item, kept.repeat, kept.attempt
            if key in saved:
                self._log.add(location, "the same call was made twice")
            saved[key] = kept.failure, kept.text
            if kept.usage:
                self._usage.update(kept.usage.model_dump(exclude_none=True), replies=1)
            self._limit_field = self._limit_field or kept.limit_field
            if kept.long_prompt:
                self._long_prompts.setdefault(kept.model, []).append(kept.long_prompt)
        return saved

    @property
    def texts(self) -> dict[Any, str]:
        """The replies that didn't fail."""
        return {key: text for key, (failure, text) in (self._saved or {}).items() if not failure}

    def check(self, location: str, record: WrittenRecord, condition: Condition) -> None:
        prompts, answers, repeats = self._prompts, record.answers, self._plan.repeats_of(condition)
        if len(answers) != repeats:
            self._log.compare(location, "the number of answers", len(answers), repeats)
            return
        rebuilt = prompts.rebuild(condition, record.item)
        expected = {
            "examples": condition.examples_of(record.item),
            "gold": prompts.item(condition, record.item).gold if self._has_positions else None,
            "prediction": answers[0].prediction,
            "context_sha256": digest(rebuilt.contexts[0]),
            "context_tokens": rebuilt.length,
        }
        stored_fields = record.model_dump(include=set(expected))
        self._log.compare(location, "", stored_fields, expected)
        self._log.read_differently["data"] += stored_fields != expected
        for repeat, stored in enumerate(answers):
            self._outcomes.setdefault(condition.name, Counter())[stored.failure] += 1
            self._planned[condition.name] += repeat < self._settings.repeats
            read = stored if self._saved is None else self._read_again(condition, record, repeat)
            marked = self._marked(read, condition, record.item)
            self._log.compare(
                location, f"answers[{repeat}]", stored.model_dump(), marked.model_dump()
            )
            self._log.read_differently["replies"] += stored != marked

    def _read_again(self, condition: Condition, record: WrittenRecord, repeat: int) -> Answer:
        """The answer that the saved replies give."""
        saved, call, hashes = self._saved or {}, condition.call or condition.name, []
        attempts = ((call, record.item, repeat, attempt) for attempt in count())
        for key in takewhile(saved.__contains__, attempts):
            failure, reply = saved[key]
            self._used.add(key)
            hashes.append(digest(f"{failure or ''}\n{reply}"))
            answer = Answer(failure=failure)
            if not failure:
                answer = self._reader.read_reply(condition, record.item, reply)
            if answer.failure not in _REPAIRED or len(hashes) == self._settings.attempts:
                return answer.model_copy(update={"reply_sha256": hashes})
        return Answer(failure="skipped", reply_sha256=hashes)

    def _marked(self, read: Answer, condition: Condition, item_id: RowId) -> Answer:
        """The whole answer that follows from the failure, the choice or the hash in `read`."""
        item, position = self._prompts.item(condition, item_id), read.prediction
        whole = Answer(reply_sha256=read.reply_sha256[: self._settings.attempts])
        whole.stopped = None if self._plan.is_upgraded else read.stopped
        if read.failure:
            whole.failure = read.failure
        elif not self._has_positions and read.answer_sha256:
            is_marked = item.gold is not None or bool(self._plan.study.python_metric)
            whole.answer_sha256 = read.answer_sha256
            whole.correct = bool(read.correct) if is_marked else None
            if (right := self._reader.right_answers(condition, item_id)) is None:
                self._has_unchecked_marks |= is_marked
                whole.fields = read.fields
                whole.entries = [n for n in read.entries or () if n < len(item.gains)] or None
                if self._plan.partial_credit and is_marked:
                    whole.metric, whole.correct = read.metric or 0.0, read.metric == 1
            else:
                whole.correct = read.answer_sha256 in map(digest, right)
        elif not self._has_positions or position not in range(len(item.choices)):
            whole.failure = "unparseable"
        else:
            whole.prediction = position
            whole.correct = None if item.gold is None else item.gold == position
            if grades := self._prompts.plan.grades(condition):
                whole.score = grades.values[position or 0]
            else:
                whole.answer_sha256 = digest(item.choices[position or 0])
        return whole

    def finish(self, manifest: Manifest) -> None:
        """Check what only all records together show: skips, totals and unused replies."""
        for name, counts in self._outcomes.items():
            failed = counts.total() - counts[None] - counts["skipped"]
            if counts["skipped"] and 10 * failed <= self._planned[name]:
                problem = "answers were skipped, though no more than 10% had failed"
                self._log.add(f"{RECORDS}, condition {name}", problem)
        total = sum(self._outcomes.values(), Counter[str | None]())
        counted = {"answers": total.total(), "failures": {k: n for k, n in total.items() if k}}
        stored = manifest.calls.model_dump(include=set(counted)) if manifest.calls else None
        self._log.compare(MANIFEST, "calls", stored, counted)
        if self._saved is None:
            marks = ", and so did which of them are right" if self._has_unchecked_marks else ""
            self._log.notes.append(
                f"The replies went unchecked{marks}. To check them, add --private DIR."
            )
            return
        usage = manifest.calls.usage if manifest.calls else None
        stated = usage.model_dump(exclude_none=True) if usage else None
        self._log.compare(MANIFEST, "calls.usage", stated, dict(self._usage) or None)
        limit_field = manifest.calls.limit_field if manifest.calls else None
        self._log.compare(MANIFEST, "calls.limit_field", limit_field, self._limit_field)
        doubtful = 0
        for prompts in self._long_prompts.values():
            longest_whole = max((prompt.bytes for prompt in prompts if prompt.is_whole), default=0)
            doubtful += sum(prompt.bytes > longest_whole for prompt in prompts)
        self._log.compare(MANIFEST, "calls.maybe_truncated", manifest.maybe_truncated, doubtful)
        if unused := len(self._saved.keys() - self._used):
            self._log.add(REPLIES, f"{unused:,} replies belong to no record")
        self._log.notes.append(f"Parsed {len(self._used):,} saved replies again.")

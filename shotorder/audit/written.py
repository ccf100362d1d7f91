"""Check written answers: against the data, and against the saved replies if those are here."""

from collections import Counter
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from shotorder.audit.derivation import Derivation
from shotorder.audit.lines import sound_lines
from shotorder.audit.log import AuditLog, digest
from shotorder.audit.rebuilt import Asked
from shotorder.audit.replies import ReplyReader
from shotorder.errors import InputError
from shotorder.store.documents import SavedReply
from shotorder.store.folder import MANIFEST, RECORDS, REPLIES, RunFolder
from shotorder.store.formats import Answer, Condition, LongPrompt, Manifest, Plan, WrittenRecord
from shotorder.study.generation import Generation


class WrittenChecker:
    """Give `check` each record, then call `finish`. `private` has the saved replies."""

    def __init__(
        self, derived: Derivation, plan: Plan, private: Path | None, log: AuditLog
    ) -> None:
        self._derived, self._log = derived, log
        self._has_positions = plan.has_positions
        criteria = derived.rules.criteria if derived.rules else {}
        self._reader = ReplyReader(plan.study, criteria, is_free_text=not plan.has_positions)
        self._repeats = (derived.resources.study.generation or Generation()).repeats
        self._usage: Counter[str] = Counter()
        self._limit_field: str | None = None
        self._long_prompts: dict[str | None, list[LongPrompt]] = {}
        self._saved = self._read(private) if private else None
        self._used: set[Any] = set()
        self._outcomes: dict[str, Counter[str | None]] = {}

    def _read(self, private: Path) -> dict[Any, tuple[str | None, str]]:
        """Each reply's failure and text, by call, item, repeat and attempt."""
        if not (private / REPLIES).is_file():
            raise InputError(f"--private {private} has no {REPLIES}; name the run's own folder")
        saved = {}
        for place, kept in sound_lines(RunFolder(private), SavedReply, REPLIES, self._log):
            key = kept.call, kept.item, kept.repeat, kept.attempt
            if key in saved:
                self._log.add(place, "the same call was made twice")
            saved[key] = kept.failure, kept.text
            if kept.usage:
                self._usage.update(kept.usage.model_dump(), replies=1)
            self._limit_field = self._limit_field or kept.limit_field
            if kept.long_prompt:
                self._long_prompts.setdefault(kept.model, []).append(kept.long_prompt)
        return saved

    def check(self, place: str, record: WrittenRecord, condition: Condition) -> None:
        derived, answers = self._derived, record.answers
        if len(answers) != self._repeats:
            self._log.compare(place, "the number of answers", len(answers), self._repeats)
            return
        rebuilt = derived.rebuild(condition, record.item)
        asked = derived.asked(condition, record.item)
        if not (self._has_positions or derived.resources.study.is_free_text):
            asked = replace(asked, choices=[asked.choices[asked.gold or 0]])
        expected = {
            "examples": condition.examples_of(record.item),
            "gold": asked.gold if self._has_positions else None,
            "prediction": answers[0].prediction,
            "context_sha256": digest(rebuilt.contexts[0]),
            "context_tokens": rebuilt.length,
        }
        found_fields = record.model_dump(include=set(expected))
        self._log.compare(place, "", found_fields, expected)
        self._log.read_differently["data"] += found_fields != expected
        for repeat, stored in enumerate(answers):
            self._outcomes.setdefault(condition.name, Counter())[stored.failure] += 1
            found = stored
            if self._saved is not None:
                found = self._read_again(record, condition, repeat, asked)
            marked = self._reader.mark(found, asked)
            self._log.compare(place, f"answers[{repeat}]", stored.model_dump(), marked.model_dump())
            self._log.read_differently["replies"] += stored != marked

    def _read_again(
        self, record: WrittenRecord, condition: Condition, repeat: int, asked: Asked
    ) -> Answer:
        """The unmarked answer that the saved replies give."""
        saved, call = self._saved or {}, condition.call or condition.name
        attempts = ((call, record.item, repeat, attempt) for attempt in count())
        keys = list(takewhile(lambda key: key in saved, attempts))
        found = self._reader.read([saved[key] for key in keys], asked)
        self._used.update(keys[: len(found.reply_sha256)])
        return found

    def finish(self, manifest: Manifest) -> None:
        """Check what only all records together show: skips, totals and unused replies."""
        for name, counts in self._outcomes.items():
            failed = counts.total() - counts[None] - counts["skipped"]
            if counts["skipped"] and 10 * failed <= counts.total():
                problem = "answers were skipped, though no more than 10% had failed"
                self._log.add(f"{RECORDS}, condition {name}", problem)
        total = sum(self._outcomes.values(), Counter[str | None]())
        counted = {"answers": total.total(), "failures": {k: n for k, n in total.items() if k}}
        stored = manifest.calls.model_dump(include=set(counted)) if manifest.calls else None
        self._log.compare(MANIFEST, "calls", stored, counted)
        if self._saved is None:
            self._log.notes.append("The replies went unchecked; --private DIR has them.")
            return
        usage = manifest.calls.usage if manifest.calls else None
        stated = usage.model_dump() if usage else None
        self._log.compare(MANIFEST, "calls.usage", stated, dict(self._usage) or None)
        limit_field = manifest.calls.limit_field if manifest.calls else None
        self._log.compare(MANIFEST, "calls.limit_field", limit_field, self._limit_field)
        doubtful = 0
        for prompts in self._long_prompts.values():
            longest_whole = max((x.bytes for x in prompts if x.is_whole), default=0)
            doubtful += sum(prompt.bytes > longest_whole for prompt in prompts)
        self._log.compare(MANIFEST, "calls.maybe_truncated", manifest.maybe_truncated, doubtful)
        if unused := len(self._saved.keys() - self._used):
            self._log.add(REPLIES, f"{unused:,} replies belong to no record")
        self._log.notes.append(f"Parsed {len(self._used):,} saved replies again.")

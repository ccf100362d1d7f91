"""Check each record against the data, and against its own arithmetic."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

from shotorder.audit.log import AuditLog, digest, sound_lines
from shotorder.audit.prompts import Prompts
from shotorder.audit.written import WrittenChecker
from shotorder.store.folder import PROBES, RECORDS, RunFolder
from shotorder.store.formats import Answer, Condition, Manifest, Plan, ScoredRecord
from shotorder.study.values import RowId

# Stated here again, so that neither the runner nor a manifest can loosen them.
PLAIN_TOLERANCE, SHARED_TOLERANCE, NOISE_FACTOR = 2e-5, 5e-4, 4
SERVER_TOLERANCE = 1e-3
_UNMEASURED = {"bfloat16": 0.5, "float16": 0.0625}


@dataclass
class Tally:
    """What a file of records holds, by condition and item, and in total."""

    # A choice, the hash of a free-text answer, or None for a failure.
    predictions: dict[str, dict[RowId, int | str | None]] = field(default_factory=dict)
    # From 0 to 1, of the items that have both an answer and a label.
    right: dict[str, dict[RowId, float]] = field(default_factory=lambda: defaultdict(dict))
    # How many answers failed, over all repeats.
    failures: Counter[str] = field(default_factory=Counter)
    # For each condition that has verified records: whether lm-eval can assemble all their prompts.
    assembled: dict[str, bool] = field(default_factory=dict)
    # Of written answers to choices: each condition's positions, and the last position seen.
    positions: dict[str, list[int | None]] = field(default_factory=lambda: defaultdict(list))
    widest: int = 0
    records: int = 0
    near_ties: int = 0
    verified: int = 0
    verified_candidates: int = 0
    # How many of the sample the rounds had room for, if that could be fewer than the records.
    verifiable: int | None = None
    largest_gap: float | None = None


def location_of(condition: str, item: RowId, file: str = RECORDS) -> str:
    return f"{file}, condition {condition}, item {item!r}"


def tolerance_of(manifest: Manifest, dtype: str) -> float:
    """How far a score may lie from lm-eval's, per token."""
    least = SERVER_TOLERANCE if manifest.server else SHARED_TOLERANCE
    if dtype != "float32":
        noise = manifest.noise
        return max(least, NOISE_FACTOR * noise.largest_gap) if noise else _UNMEASURED[dtype]
    is_plain = manifest.engine is not None and manifest.engine.used == "plain"
    return PLAIN_TOLERANCE if is_plain else least


class RecordChecker:
    """Checks the file of records or that of probes. `due` has each condition's ids."""

    def __init__(
        self,
        prompts: Prompts,
        manifest: Manifest,
        log: AuditLog,
        name: str,
        due: Mapping[str, Sequence[RowId]],
        written: WrittenChecker | None = None,
    ) -> None:
        self._written = written
        self._prompts, self._log, self._name, self._due = prompts, log, name, due
        self._study = prompts.plan.study
        self._tolerance = tolerance_of(manifest, self._study.model.dtype)
        # A server has no better scores to settle a near tie with.
        self._settles_ties = not manifest.server
        self.tally = Tally({condition.name: {} for condition in prompts.plan.conditions})

    def check(self, folder: RunFolder, plan: Plan) -> Tally:
        """Log each record that is wrong, repeated, missing or out of order, and count the file."""
        # Conditions usually share one list, which then becomes a set only once.
        lists = {id(items): items for items in self._due.values()}
        planned = {key: set(items) for key, items in lists.items()}
        reserved = set(self._prompts.plan.reserved)
        in_plan = ((name, item) for name, items in self._due.items() for item in items)
        is_in_order = True
        record: Any
        for _, record in sound_lines(folder, plan.record_type, self._name, self._log):
            location = location_of(record.condition, record.item, self._name)
            self.tally.records += 1
            is_in_order &= (record.condition, record.item) == next(in_plan, None)
            if record.item not in planned.get(id(self._due.get(record.condition)), ()):
                if record.item in reserved:
                    self._log.add(location, "this item is reserved, and must not be scored")
                else:
                    self._log.add(location, "the plan has no such record")
            elif record.item in self.tally.predictions[record.condition]:
                self._log.add(location, "the record is repeated")
            elif self._written:
                self._written.check(location, record, self._prompts.conditions[record.condition])
                first = (record.answers or [Answer()])[0]
                self.tally.widest = max(self.tally.widest, record.gold or 0, first.prediction or 0)
                self.tally.positions[record.condition].append(first.prediction)
                self._note(record, first.answer_sha256 or first.prediction, first.credit)
                failed = sum(bool(x.failure) for x in record.answers[: self._study.repeats])
                self.tally.failures[record.condition] += failed
            else:
                self._check_record(location, record, self._prompts.conditions[record.condition])
        for name, answered in self.tally.predictions.items():
            for item in self._due[name]:
                if item not in answered:
                    self._log.add(location_of(name, item, self._name), "the record is missing")
        if not is_in_order:
            self._log.add(self._name, "the lines aren't the plan's records in the plan's order")
        return self.tally

    def _note(self, record: ScoredRecord, answer: int | str | None, is_right: float | None) -> None:
        self.tally.predictions[record.condition][record.item] = answer
        if is_right is not None:
            self.tally.right[record.condition][record.item] = is_right

    def _check_record(self, location: str, record: ScoredRecord, condition: Condition) -> None:
        prompts, is_probe = self._prompts, self._name == PROBES
        rebuilt = (prompts.rebuild_probe if is_probe else prompts.rebuild)(condition, record.item)
        gold = None if is_probe else prompts.item(condition, record.item).gold
        self._note(record, record.prediction, None if gold is None else gold == record.prediction)
        tails = rebuilt.candidate_tokens if rebuilt else record.candidate_tokens or []
        choices = prompts.answers(condition, None if is_probe else record.item)
        grades = prompts.plan.grades(condition)
        values, is_fixed = grades.values if grades else None, bool(grades or prompts.plan.choices)
        hashes = [digest(",".join(str(token) for token in tail)) for tail in tails]
        expected: dict[str, object] = {
            "examples": condition.examples_of(record.item),
            "gold": gold,
            "candidate_tokens": tails if is_fixed else None,
            "candidate_sha256": None if is_fixed else hashes,
        }
        if rebuilt:
            expected["context_sha256"] = digest("\0".join(dict.fromkeys(rebuilt.contexts)))
            expected["context_tokens"] = max(map(len, rebuilt.context_tokens))
        stored = record.model_dump(include=set(expected))
        self._log.compare(location, "", stored, expected)
        self._log.read_differently["data"] += stored != expected
        sizes, theirs = list(map(len, tails)), record.harness_scores
        counts = {len(record.scores), len(sizes), len(record.scores if theirs is None else theirs)}
        if list(map(len, record.logprobs)) != sizes or counts != {len(choices)}:
            self._log.add(location, "the scores don't match the candidates' tokens in number")
        elif all(sizes):
            self._check_scores(location, record, sizes, choices)
            self._check_values(location, record, values)
        if theirs is not None:
            is_adapted = rebuilt is not None and rebuilt.is_adapted
            can_assemble = self._can_assemble(record, condition) and not is_adapted
            so_far = self.tally.assembled.get(condition.name, True)
            self.tally.assembled[condition.name] = so_far and can_assemble

    def _can_assemble(self, record: ScoredRecord, condition: Condition) -> bool:
        """Whether lm-eval has a form for this prompt. If not, it scores the finished one."""
        is_bare = self._study.prompt.bare_question and not record.examples
        is_foreign = condition.levels.get("placement") in ("system-start", "system-end", "user-end")
        is_own: object = self._study.prompt.messages or self._study.prompt.reply
        layout = self._prompts.layout(condition)
        is_own = is_own or layout.tools or any(spec.in_prompt for spec in layout.lists)
        changes = layout.template, layout.marks, layout.label_words, layout.lists
        is_changed: object = self._study.task and any(changes)
        answers = self._prompts.answers(condition, None if self._name == PROBES else record.item)
        is_changed = is_changed or (
            layout.ending and any(b.startswith(a) for a, b in permutations(answers, 2))
        )
        return record.gold is not None and not (is_bare or is_foreign or is_own or is_changed)

    def _check_values(
        self, location: str, record: ScoredRecord, values: list[float | None] | None
    ) -> None:
        score = mean = None
        if values:
            score = values[record.scores.index(max(record.scores))]
            counted = [(x, v) for x, v in zip(record.scores, values, strict=True) if v is not None]
            top = max(x for x, _ in counted)
            mass = sum(math.exp(x - top) for x, _ in counted)
            mean = sum(math.exp(x - top) * value for x, value in counted) / mass
        self._log.compare(location, "score", record.score, score)
        stored = record.expected_score
        if mean is None or stored is None or not math.isclose(mean, stored, abs_tol=1e-9):
            self._log.compare(location, "expected_score", stored, mean)

    def _check_scores(
        self, location: str, record: ScoredRecord, sizes: list[int], choices: list[str]
    ) -> None:
        divisors = {
            "none": [1] * len(sizes),
            "tokens": sizes,
            "characters": list(map(len, choices)),
        }[self._study.scoring.normalize]
        for choice, logprobs in enumerate(record.logprobs):
            total = sum(logprobs) / divisors[choice]
            if max(logprobs) > 0:
                self._log.add(location, f"logprobs[{choice}] has a probability above 1")
            if abs(total - record.scores[choice]) > 1e-9:
                self._log.compare(location, f"scores[{choice}]", record.scores[choice], total)
        best, second = sorted(range(len(sizes)), key=lambda choice: -record.scores[choice])[:2]
        self._log.compare(location, "prediction", record.prediction, best)
        is_exact = self._study.model.dtype == "float32"
        margin = record.scores[best] - record.scores[second]
        threshold = 2 * SHARED_TOLERANCE * max(a / b for a, b in zip(sizes, divisors, strict=True))
        # Rescoring a near tie can move each of its two scores by the tolerance.
        is_false_tie = record.near_tie and is_exact and margin > 2 * threshold
        is_missed_tie = not record.near_tie and margin < threshold
        if is_false_tie or is_missed_tie:
            self._log.add(location, f"near_tie is {record.near_tie}, at a margin of {margin:.3g}")
        self.tally.near_ties += record.near_tie
        if record.harness_scores is not None:
            columns = zip(record.scores, record.harness_scores, divisors, sizes, strict=True)
            gap = max(
                abs(ours - theirs) * divisor / size for ours, theirs, divisor, size in columns
            )
            is_settled = record.near_tie and is_exact and self._settles_ties
            allowed = PLAIN_TOLERANCE if is_settled else self._tolerance
            if gap > allowed:
                self._log.add(location, f"scores and harness_scores differ by {gap:.3g} per token")
            self.tally.verified += 1
            self.tally.verified_candidates += len(sizes)
            self.tally.largest_gap = max(gap, self.tally.largest_gap or 0)

"""Everything that the study's rules imply, derived again and compared with the plan."""

import hashlib
import struct
from collections.abc import Iterator
from itertools import groupby, islice, product

from shotorder import limits
from shotorder.audit.conditions import derive_conditions, derive_contrasts
from shotorder.audit.examples import (
    Sets,
    choose_sets,
    ordinary_draws,
    own_examples,
    shuffled,
    sides,
)
from shotorder.audit.findings import Findings, digest
from shotorder.audit.judges import JudgeRules, Part
from shotorder.audit.probes import planned_probes
from shotorder.audit.prompts import Rebuilder, Rebuilt
from shotorder.audit.rows import Shown, read_sources
from shotorder.data.resources import Resources
from shotorder.store.folder import PLAN
from shotorder.store.formats import Condition, Confirmation, Plan
from shotorder.study.schema import RowId


class Derivation:
    def __init__(
        self, resources: Resources, max_tokens: int, confirmation: Confirmation | None
    ) -> None:
        self.resources, study = resources, resources.study
        self._pair = (confirmation.baseline, confirmation.choice) if confirmation else None
        self.source, pool = read_sources(resources)
        self._rebuilder = Rebuilder(resources, self.source)
        self.rules = JudgeRules(resources, self.source, pool) if study.judge and pool else None
        item_rows, pool_rows = sides(study, self.source, pool)
        item_rows = self.rules.item_rows if self.rules else item_rows
        ordered = shuffled(item_rows, study.items.seed)
        count = study.items.count or len(ordered) - study.items.reserve
        self.items: list[RowId] = ordered[:count]
        self.reserved: list[RowId] = ordered[count:][: study.items.reserve]
        if confirmation:
            self.items, self.reserved = self.reserved, []
        self.answers = None if study.generation else (resources.task or study.prompt).answers
        self._room = max_tokens - (study.generation.max_tokens if study.generation else 0)
        self._like, self._pool = self.items[0], pool
        self.probes: dict[str, str] = {}
        # The questions of probes that the model wrote, once they have been checked.
        self.generated: dict[str, str] = {}
        self._shown: dict[RowId, Shown] = {}
        self._own: dict[RowId, list[Shown]] = {}
        self._sets: Sets = [("A", [])]
        self._parts: dict[tuple[str | None, str | None], Part] = {}
        if rules := self.rules:
            pairs = product([each.id for each in rules.judge.panel], rules.criteria)
            self._parts = {pair: rules.part(*pair) for pair in pairs}
        elif pool:
            leaks, draws = (
                set(map(self.source.text, item_rows)),
                ordinary_draws(resources, pool, pool_rows),
            )
            self._sets = choose_sets(
                study, pool, pool_rows, leaks, lambda x: self._rebuilder.fits(pool.shown(x)), draws
            )
            self._shown = {row: pool.shown(row) for _, rows in self._sets for row in rows}
            if not confirmation:
                barred, like = (
                    leaks | set(map(pool.text, self._shown)),
                    self.source.rows[self._like],
                )
                self.probes = planned_probes(resources, like, pool, pool_rows, barred)
        else:
            self._own = own_examples(resources, self.source, self.items)
        self.conditions = self._conditions()
        self.dropped = [
            item
            for item in (self.items if study.items.overlong == "drop" else [])
            if max(self.rebuild(each, item).length for each in self.conditions) > self._room
        ]
        if self.dropped:
            self.items = sorted(set(self.items) - set(self.dropped), key=self.items.index)
            self.conditions = self._conditions()
        for probe in list(self.probes) if study.items.overlong == "drop" else []:
            rebuilt = [self.rebuild_probe(each, probe) for each in self.conditions]
            if max(each.length for each in rebuilt if each) > max_tokens:
                del self.probes[probe]
        by_part = groupby(self.conditions, lambda each: (each.judge, each.criterion))
        contrasts = [pair for _, own in by_part for pair in derive_contrasts(list(own))]
        self.contrasts = [self._pair] if self._pair else contrasts

    def gold(self, condition: Condition, item: RowId) -> int | None:
        return (self._parts.get((condition.judge, condition.criterion)) or self.source).gold[item]

    def choices(self, condition: Condition, item: RowId) -> list[str]:
        if self.rules:
            return self.rules.criteria[str(condition.criterion)].answers
        return self.source.choices(item)

    def values(self, condition: Condition) -> list[float | None] | None:
        return self.rules.criteria[str(condition.criterion)].values if self.rules else None

    def _judged(self, rules: JudgeRules) -> Iterator[Condition]:
        for (judge, name), part in self._parts.items():
            lead = f"{judge}/" if len(rules.judge.panel) > 1 else ""
            own, first = (
                f"{x}/" if len(rules.criteria) > 1 else ""
                for x in (name, next(iter(rules.criteria)))
            )
            for each in derive_conditions(self.resources.study, part.sets, None):
                each.call = lead + first + each.name if rules.is_one_call else None
                each.configuration = each.name
                each.name, each.judge, each.criterion = lead + own + each.name, judge, name
                each.labels = [part.labels[row] or 0 for row in each.examples]
                yield each

    def _conditions(self) -> list[Condition]:
        if self.rules:
            return list(islice(self._judged(self.rules), limits.CONDITIONS + 1))
        own = {item: [each.id for each in self._own[item]] for item in self.items if self._own}
        conditions = derive_conditions(self.resources.study, self._sets, own or None)
        if self._pool and self.answers:
            for condition in conditions:
                condition.labels = [self._pool.gold[row] or 0 for row in condition.examples]
        named = {each.name: each for each in conditions}
        return [named[name] for name in self._pair or named]

    def rebuild(self, condition: Condition, item: RowId) -> Rebuilt:
        known = {each.id: each for each in self._own[item]} if self._own else self._shown
        part = self._parts.get((condition.judge, condition.criterion))
        examples = [(part.shown if part else known)[each] for each in condition.examples_of(item)]
        choices, rubric = self.choices(condition, item), part.rubric if part else ""
        return self._rebuilder.rebuild(
            item, choices, examples, condition.levels.get("placement"), None, rubric
        )

    def rebuild_probe(self, condition: Condition, probe: RowId) -> Rebuilt | None:
        """None for a generated probe whose text isn't here."""
        question = self.probes.get(str(probe), self.generated.get(str(probe)))
        if question is None:
            return None
        examples = [self._shown[each] for each in condition.examples]
        return self._rebuilder.rebuild(
            self._like, self.answers or [], examples, condition.levels.get("placement"), question
        )

    def check_plan(self, plan: Plan, findings: Findings) -> None:
        tokens, graded = plan.tokenization, self.rules.criteria if self.rules else {}
        criteria = {k: {"answers": x.answers, "values": x.values} for k, x in graded.items()}
        for what, stored, derived in (
            ("items", plan.items, self.items),
            ("reserved", plan.reserved, self.reserved),
            ("dropped", plan.dropped, self.dropped),
            ("probes", plan.probes, list(self.probes)),
            ("choices", plan.choices, self.answers),
            ("criteria", plan.model_dump(include={"criteria"})["criteria"], criteria or None),
            ("contrasts", plan.contrasts, self.contrasts),
            ("conditions", [x.name for x in plan.conditions], [x.name for x in self.conditions]),
            ("start_tokens", tokens.start_tokens, self._rebuilder.start_tokens),
            ("max_tokens", tokens.max_tokens, plan.study.model.max_tokens or tokens.max_tokens),
            (
                "chat_template_sha256",
                tokens.chat_template_sha256,
                self._rebuilder.chat_template_sha256,
            ),
        ):
            findings.compare(PLAN, what, stored, derived)
        planned = {each.name: each for each in plan.conditions}
        for condition in self.conditions:
            self._hash_prompts(condition, findings)
            if condition.name in planned:
                stored_condition = planned[condition.name].model_dump()
                findings.compare(
                    f"{PLAN}, condition {condition.name}",
                    "",
                    stored_condition,
                    condition.model_dump(),
                )

    def _hash_prompts(self, condition: Condition, findings: Findings) -> None:
        study, running, lengths = self.resources.study, hashlib.sha256(), []
        for number, item in enumerate([*self.items, *self.probes]):
            is_probe = number >= len(self.items)
            rebuilt = is_probe and self.rebuild_probe(condition, item)
            rebuilt = rebuilt or self.rebuild(condition, item)
            place = f"{PLAN}, condition {condition.name}, item {item!r}"
            if not rebuilt.has_clean_boundary:
                findings.add(place, "a token spans the join of the prompt and a candidate")
            if rebuilt.length > self._room and not study.model.hosted:
                findings.add(place, f"{rebuilt.length} tokens are over the limit of {self._room}")
            if study.generation:
                running.update(bytes.fromhex(digest(rebuilt.contexts[0])))
            for front, tail in zip(rebuilt.context_tokens, rebuilt.candidate_tokens, strict=True):
                size = len(front) + len(tail)
                running.update(
                    b"%d,%d;" % (size, len(tail)) + struct.pack(f"<{size}i", *front, *tail)
                )
            lengths.append(max(map(len, rebuilt.context_tokens)))
        del lengths[len(self.items) :]
        condition.context_tokens = min(lengths), max(lengths)
        condition.prompts_sha256 = running.hexdigest()

"""Derive a plan from a study, and check every prompt before any weights are loaded."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

from shotorder.data.resources import Resources
from shotorder.data.rows import ExampleRow, Item
from shotorder.design.conditions import contrasts, cross, refuse_oversize
from shotorder.design.draw import Draw, draw, fixed_answers, planned_shots, with_defaults
from shotorder.design.grading import Grading
from shotorder.errors import InputError, brief
from shotorder.prompts.rubric import Part, Rubric
from shotorder.prompts.spec import Prompt, Prompter
from shotorder.prompts.tokens import Candidate, Encoder, HostedEncoder
from shotorder.store.formats import Condition, Confirmation, Plan
from shotorder.study.schema import RowId

_ONLY: Part = (None, None)


@dataclass(frozen=True)
class Case:
    """One item in one condition: what becomes a record."""

    condition: Condition
    item: Item
    examples: list[ExampleRow]
    prompt: Prompt
    candidates: list[Candidate]

    @property
    def place(self) -> str:
        kind = "probe" if self.item.is_probe else "item"
        return f"condition {self.condition.name}, {kind} {brief(self.item.id)}"

    @property
    def context_tokens(self) -> int:
        return max(len(each.tokens) - each.scored for each in self.candidates)

    @property
    def length(self) -> int:
        return max(len(each.tokens) for each in self.candidates)


class Experiment:
    """A plan, with what is needed to build its cases again one at a time."""

    def __init__(self, resources: Resources, confirmation: Confirmation | None = None) -> None:
        study = with_defaults(resources)
        refuse_oversize(study, planned_shots(study), study.items.count or 1)
        self.resources = resources
        self.encoder = (HostedEncoder if study.model.hosted else Encoder)(resources)
        self._prompter = Prompter(resources, self.encoder.apply_chat)
        self.rubric = Rubric(resources) if study.judge else None
        # By judge and criterion. All have the same items, and an ordinary study has just one.
        self._draws: dict[Part, Draw] = (
            Grading(resources).draws()
            if study.judge
            else {_ONLY: draw(resources, lambda x: self.encoder.count(self._prompter.block(x)))}
        )
        self._confirmation = confirmation
        if confirmation:
            reserved = self.draw.reserved
            self._draws[_ONLY] = replace(self.draw, items=reserved, reserved={}, probes=[])
        self._probes = {each.id: each for each in self.draw.probes}
        self._generated: dict[str, list[RowId]] = {}
        if not study.prompt.allow_special_tokens:
            self._refuse_special_tokens()
        items = list(self.draw.items)
        dropped: dict[RowId, None] = {}
        if study.items.overlong == "drop":
            crossed = self._conditions(items)
            dropped = {x: None for x in items if any(self._is_long(c, x) for c in crossed)}
            items = [item for item in items if item not in dropped]
            if not items:
                raise InputError("Every item is too long in some condition; lower examples.shots")
            crossed = self._conditions(items)
            self.draw.probes[:] = [
                x for x in self.draw.probes if not any(self._is_long(c, x) for c in crossed)
            ]
        conditions = self._conditions(items)
        by_part = groupby(conditions, lambda each: (each.judge, each.criterion))
        # The case with the most tokens, on which a fast engine is checked before it is trusted.
        self.longest = max(
            (self._freeze(condition, items) for condition in conditions),
            key=lambda case: case.length,
        )
        self.plan = Plan(
            format=resources.format,
            study=study,
            record_kind="written" if study.generation else "scored",
            factors=["set", "shots", "order", "placement"],
            tokenization=self.encoder.tokenization,
            choices=None if study.generation else fixed_answers(resources),
            criteria=self.rubric.stored() if self.rubric else None,
            items=items,
            reserved=list(self.draw.reserved),
            dropped=list(dropped),
            probes=[str(each.id) for each in self.draw.probes],
            confirmation=confirmation,
            conditions=conditions,
            contrasts=(
                [(confirmation.baseline, confirmation.choice)]
                if confirmation
                else [pair for _, own in by_part for pair in contrasts(list(own))]
            ),
        )
        self.named = {condition.name: condition for condition in conditions}

    @property
    def draw(self) -> Draw:
        return next(iter(self._draws.values()))

    def case(self, condition: Condition, item: RowId | Item, probes: bool = False) -> Case:
        drawn = self._draws[condition.judge, condition.criterion]
        if not isinstance(item, Item):
            item = (self._probes if probes else drawn.items)[item]
        examples = [drawn.example(item.id, each) for each in condition.examples_of(item.id)]
        try:
            prompt = self._prompter.build(item, examples, condition.levels.get("placement"))
            return Case(condition, item, examples, prompt, self.encoder.candidates(prompt))
        except InputError as error:
            raise InputError(
                f"Condition {condition.name}, item {brief(item.id)}: {error}"
            ) from None

    def due(self, count: int | None = None) -> dict[str, list[RowId]]:
        """The items of each condition: all, or the first `count`."""
        items = self.plan.items[:count]
        return {condition.name: items for condition in self.plan.conditions}

    def probes_due(self) -> dict[str, list[RowId]]:
        common: list[RowId] = [*self.plan.probes]
        own = {group: common + generated for group, generated in self._generated.items()}
        return {each.name: own.get(each.group, common) for each in self.plan.conditions}

    def cases(self, due: Mapping[str, Sequence[RowId]], probes: bool = False) -> Iterator[Case]:
        """In an order that keeps cases with a common prefix close together."""
        conditions = self.plan.conditions
        pairs = ((each, item) for each in conditions for item in due[each.name])
        if self.plan.study.examples.per_item:
            wanted = {name: set(items) for name, items in due.items()}
            pairs = ((x, n) for n in self.plan.items for x in conditions if n in wanted[x.name])
        return (self.case(condition, item, probes) for condition, item in pairs)

    def lead(self, condition: Condition) -> str:
        return self._prompter.lead([self.draw.examples[None, each] for each in condition.examples])

    def can_score(self, item: Item, conditions: list[Condition]) -> bool:
        try:
            return not any(self._is_long(each, item) for each in conditions)
        except InputError:
            return False

    def add_probe(self, group: str, item: Item) -> None:
        self._probes[item.id] = item
        self._generated.setdefault(group, []).append(item.id)

    def _conditions(self, items: list[RowId]) -> list[Condition]:
        study, conditions = self.resources.study, []
        has_labels = study.judge or (fixed_answers(self.resources) and not study.generation)
        for part, drawn in self._draws.items():
            sets = [
                replace(each, by_item=each.by_item and {x: each.by_item[x] for x in items})
                for each in drawn.sets
            ]
            for condition in cross(study, sets):
                if has_labels and not study.examples.per_item:
                    labels = [drawn.examples[None, each].label for each in condition.examples]
                    condition.labels = [label or 0 for label in labels]
                conditions.append(self.rubric.named(condition, part) if self.rubric else condition)
        if not self._confirmation:
            return conditions
        named = {condition.name: condition for condition in conditions}
        wanted = [self._confirmation.baseline, self._confirmation.choice]
        for missing in (name for name in wanted if name not in named):
            raise InputError(f"The reserved items have no condition {brief(missing)}")
        return [named[name] for name in wanted]

    def _is_long(self, condition: Condition, item: RowId | Item) -> bool:
        return not self.fits(self.case(condition, item).length)

    def fits(self, length: int) -> bool:
        """With room for the reply, where the model writes one."""
        limit, generation = self.encoder.tokenization.max_tokens, self.resources.study.generation
        return not limit or length + (generation.max_tokens if generation else 0) <= limit

    def _freeze(self, condition: Condition, items: list[RowId]) -> Case:
        """Check and hash every prompt of a condition, and return its longest case."""
        limit = self.encoder.tokenization.max_tokens
        digest, lengths, longest = hashlib.sha256(), [], self.case(condition, items[0])
        generation = self.resources.study.generation
        every: list[RowId | Item] = [*items, *self.draw.probes]
        for item in every:
            case = self.case(condition, item)
            if not self.fits(case.length):
                reply = f", its reply up to {generation.max_tokens:,}" if generation else ""
                raise InputError(
                    f"The prompt for {case.place} has {case.length:,} tokens{reply}, and the limit "
                    f"is {limit:,}. Nothing is ever truncated.\nLower examples.shots, raise "
                    "model.max_tokens, or set items.overlong: drop."
                )
            if generation:
                digest.update(hashlib.sha256(case.prompt.text.encode()).digest())
            for candidate in case.candidates:
                digest.update(f"{len(candidate.tokens)},{candidate.scored};".encode())
                digest.update(candidate.tokens.astype("<i4").tobytes())
            if not case.item.is_probe:
                lengths.append(case.context_tokens)
            longest = case if case.length > longest.length else longest
        condition.context_tokens = min(lengths), max(lengths)
        condition.prompts_sha256 = digest.hexdigest()
        return longest

    def _refuse_special_tokens(self) -> None:
        """A tokenizer reads `<|im_end|>` in a cell as a command, and no longer as text."""
        settings = self.resources.study.prompt
        typed = f"{settings.template}{settings.answers}"
        special = [token for token in self.encoder.special_tokens if token not in typed]
        for kind, identifier, text in chain(*map(_texts, self._draws.values())):
            for token in special:
                if token in text:
                    raise InputError(
                        f"The {kind} {brief(identifier)} contains {token!r}, which the model reads "
                        "as a control token.\nRemove it, or set prompt.allow_special_tokens: true."
                    )


def _texts(drawn: Draw) -> Iterator[tuple[str, RowId, str]]:
    for item in (*drawn.items.values(), *drawn.probes):
        yield "item", item.id, " ".join([item.preamble, item.question, *item.choices])
    for example in drawn.examples.values():
        yield "example", example.id, f"{example.question} {example.answer} {example.reason}"

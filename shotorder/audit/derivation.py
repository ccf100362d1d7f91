"""Everything that the study's rules imply, derived again from the data."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice, product
from string import ascii_uppercase

from shotorder import limits
from shotorder.audit import examples
from shotorder.audit.conditions import cross_factors, derive_contrasts
from shotorder.audit.examples import ExampleSupply
from shotorder.audit.judges import JudgeRules
from shotorder.audit.levels import AnswerShape, ConditionSettings
from shotorder.audit.posing import Posed, Poser
from shotorder.audit.probes import planned_probes
from shotorder.audit.prompts import Rebuilder
from shotorder.audit.rebuilt import Asked, PromptParts, RebuiltPrompt
from shotorder.audit.rows import ShownExample, Source, read_sources
from shotorder.data.resources import Resources
from shotorder.data.tables import Row
from shotorder.store.formats import Condition, Confirmation
from shotorder.study.values import RowId


class Derivation:
    """The items, probes, conditions and contrasts that a plan must have, and any of its prompts."""

    def __init__(
        self,
        resources: Resources,
        max_tokens: int,
        confirmation: Confirmation | None,
        is_search: bool = False,
    ) -> None:
        self.resources, self._study = resources, resources.study
        self._confirmed, self.is_search = confirmation, is_search
        self.source, pool = read_sources(resources)
        self.rules = JudgeRules(resources, self.source, pool) if resources.judge and pool else None
        self.rebuilder = Rebuilder(resources)
        generation = self._study.generation
        # The choices that all items share, if there are such and they are scored.
        self.answers = None if generation else (resources.task or self._study.prompt).answers
        # The most tokens that a prompt may have.
        self.room = max_tokens - (generation.max_tokens if generation else 0)
        self.probes: dict[str, Row] = {}
        # The questions of probes that the model wrote, once they have been checked.
        self.generated: dict[str, str] = {}
        self.skipped: dict[str, int] | None = None
        if self._study.data.skip_unusable:
            of_pool = pool.skipped if pool and pool is not self.source else 0
            self.skipped = {"items": self.source.skipped, "pool": of_pool}
        self.dropped: list[RowId] = []
        self._pool = pool
        self._choose_rows(pool)
        self._cross()
        if self._study.items.overlong == "drop":
            self._drop_overlong()

    def _choose_rows(self, pool: Source | None) -> None:
        """Set the items, the examples by judge and criterion, and the probes."""
        item_ids, pool_ids = examples.sides(self._study, self.source, pool)
        self._choose_items(self.rules.item_ids if self.rules else item_ids)
        self._supplies: dict[tuple[str | None, str | None], ExampleSupply] = {}
        self._own: dict[RowId, list[ShownExample]] = {}
        if self.rules:
            for judge, name in product(self.rules.judge.panel, self.rules.criteria):
                self._supplies[judge.id, name] = self.rules.supply(judge.id, name)
        elif pool and self.resources.group:
            self._supplies[None, None] = examples.group_supply(
                self.resources,
                self.source,
                pool,
                (item_ids, pool_ids),
                lambda x: self.rebuilder.fits(pool.shown(x)),
            )
        elif pool:
            self._draw_from_pool(pool, pool_ids, set(map(self.source.text, item_ids)))
        else:
            self._own = examples.own_examples(self.resources, self.source, self.items)
            self._supplies[None, None] = ExampleSupply([("A", [])], {}, None, self.source.gold)

    def _choose_items(self, ids: list[RowId]) -> None:
        wanted = self._study.items
        rows = self.rules.submissions(ids) if self.rules else {each: [each] for each in ids}
        ordered = [rows[first] for first in examples.shuffled(rows, wanted.seed)]
        count = wanted.count or len(ordered) - wanted.reserve
        self.items: list[RowId] = [x for own in ordered[:count] for x in own]
        self.reserved: list[RowId] = [x for own in ordered[count:][: wanted.reserve] for x in own]
        self._drawn_items = self.items + self.reserved
        if self._confirmed:
            self.items, self.reserved = self.reserved, []
        self._first_item = self.items[0]

    def _draw_from_pool(self, pool: Source, ids: list[RowId], leaks: set[str]) -> None:
        """Take examples and probes from the rows `ids`, but none with a text in `leaks`."""
        inputs = examples.ordinary_draws(self.resources, pool, ids)
        sets = examples.choose_sets(
            self._study, pool, ids, leaks, lambda x: self.rebuilder.fits(pool.shown(x)), inputs
        )
        shown = {each: pool.shown(each) for _, members in sets for each in members}
        labels = pool.gold if self.answers else None
        self._supplies[None, None] = ExampleSupply(sets, shown, labels, self.source.gold)
        if not (self._confirmed or self.is_search):
            barred = leaks | set(map(pool.text, shown))
            like = self.source.rows[self._first_item]
            self.probes = planned_probes(self._study, like, pool, ids, barred)

    def _all_conditions(self) -> Iterator[tuple[Condition, ConditionSettings]]:
        own = {item: [each.id for each in self._own[item]] for item in self.items if self._own}
        for (judge, criterion), supply in self._supplies.items():
            answers = self._answer_shape(criterion)
            for condition, settings in cross_factors(self._study, answers, supply.sets, own):
                if supply.by_task and condition.examples:
                    settings = self._of_each_task(condition, settings, supply.by_task)
                if supply.labels is not None:
                    condition.labels = [supply.labels[each] or 0 for each in condition.examples]
                if self.rules:
                    self.rules.assign(condition, judge, criterion)
                yield condition, settings

    def _answer_shape(self, criterion: str | None) -> AnswerShape:
        if self.rules:
            graded = self.rules.criteria[str(criterion)]
            return AnswerShape([len(graded.names)], graded.names, graded.values)
        prompt = self._study.prompt
        sizes = sorted({len(self.source.choices(item)) for item in self._drawn_items})
        marks = list(prompt.marks or ascii_uppercase)[: sizes[-1]]
        return AnswerShape(sizes, (self.resources.task or prompt).answers or marks)

    @property
    def option_counts(self) -> list[int] | None:
        study = self._study
        is_listed = study.prompt.options or (study.vary and study.vary.option_order)
        if is_listed and not self.rules:
            return [len(self.source.choices(item)) for item in self.items]
        return None

    def _of_each_task(
        self,
        condition: Condition,
        settings: ConditionSettings,
        by_task: dict[str, dict[RowId, RowId]],
    ) -> ConditionSettings:
        """In a group: put each item's own examples in the place of the stand-ins."""
        lists = {task: [own[x] for x in settings.examples] for task, own in by_task.items()}
        by_item = {item: lists[examples.task_of(item)] for item in self.items}
        condition.examples, condition.item_examples = [], {str(k): x for k, x in by_item.items()}
        return replace(settings, examples=[], item_examples=by_item)

    def _cross(self) -> None:
        """Set the conditions of the present items, with their settings and contrasts."""
        crossed = list(islice(self._all_conditions(), limits.CONDITIONS + 1))
        self._settings = {condition.name: settings for condition, settings in crossed}
        self.conditions = [condition for condition, _ in crossed]
        self._posers: dict[str, Poser] = {}
        self._rubrics: dict[str, str] = {}
        for condition, settings in crossed:
            self._posers[condition.name] = Poser(self.resources, settings)
            if self.rules:
                graded, rubric = self.rules.varied(str(condition.criterion), settings)
                poser = Poser(self.resources, settings, graded.answers, graded.said)
                self._posers[condition.name], self._rubrics[condition.name] = poser, rubric
        # The examples of the condition that was last rebuilt.
        self._shown: tuple[str, dict[RowId, ShownExample]] = "", {}
        self.contrasts: list[tuple[str, str]] = []
        if use := self._confirmed:
            named = {(x.judge, x.criterion, x.configuration or x.name): x for x in self.conditions}
            tested = [x for x in dict.fromkeys([use.baseline, use.choice, use.zero_shot]) if x]
            self.conditions = [named[*part, name] for part in self._supplies for name in tested]
            for part, name in product(self._supplies, tested):
                if name != use.choice:
                    self.contrasts.append((named[*part, name].name, named[*part, use.choice].name))
        elif not self.is_search:
            for _, alike in groupby(self.conditions, lambda each: (each.judge, each.criterion)):
                self.contrasts += derive_contrasts(list(alike))
        self.named = {each.name: each for each in self.conditions}

    def _drop_overlong(self) -> None:
        """Leave out each item and probe that is too long in any condition."""
        for item in self.items:
            if max(self.rebuild(each, item).length for each in self.conditions) > self.room:
                self.dropped.append(item)
        if dropped := set(self.dropped):
            self.items = [item for item in self.items if item not in dropped]
            self._cross()
        for probe in list(self.probes):
            rebuilt = [self.rebuild_probe(each, probe) for each in self.conditions]
            if max(each.length for each in rebuilt if each) > self.room:
                del self.probes[probe]

    def gold(self, condition: Condition, item: RowId) -> int | None:
        """The position of the right choice; None for an item with no label."""
        return self._supplies[condition.judge, condition.criterion].gold[item]

    def poser(self, condition: Condition) -> Poser:
        return self._posers[condition.name]

    def _posed(self, condition: Condition, item: RowId) -> Posed:
        posed = self.poser(condition).item(self.source.rows[item])
        return posed if posed.choices else replace(posed, choices=self.source.choices(item))

    def choices(self, condition: Condition, item: RowId | None) -> list[str]:
        """What is said for each choice of an item, or with None of a probe."""
        return self._posed(condition, self._first_item if item is None else item).choices

    def values(self, condition: Condition) -> list[float | None] | None:
        """What each of a judge's choices is worth; None in a study with no judge."""
        return self.rules.criteria[str(condition.criterion)].values if self.rules else None

    def asked(self, condition: Condition, item: RowId) -> Asked:
        posed, row = self._posed(condition, item), self.source.rows[item]
        return Asked(
            posed.question,
            posed.choices,
            self.gold(condition, item),
            condition.criterion,
            self.values(condition),
            self.resources.marking(row) if self._study.task else None,
            row,
            [] if self.rules else self.source.choices(item),
            posed.names,
        )

    def rebuild(self, condition: Condition, item: RowId) -> RebuiltPrompt:
        """The prompt of `item` in `condition`."""
        return self._rebuild(condition, item, self._posed(condition, item))

    def rebuild_probe(self, condition: Condition, probe: RowId) -> RebuiltPrompt | None:
        """The same for a probe. None for a generated one whose text isn't here."""
        question = self.generated.get(str(probe))
        if str(probe) in self.probes:
            question = self.poser(condition).item(self.probes[str(probe)]).question
        if question is None:
            return None
        like = self._posed(condition, self._first_item)
        return self._rebuild(condition, probe, replace(like, question=question))

    def _rebuild(self, condition: Condition, item: RowId, posed: Posed) -> RebuiltPrompt:
        settings = self._settings[condition.name]
        ids = settings.item_examples.get(item, settings.examples)
        parts = PromptParts(
            settings.instruction,
            self._rubrics.get(condition.name, ""),
            [self._example(condition, item, each) for each in ids],
            settings.placement,
            posed.row,
            posed.question,
            posed.choices,
        )
        return self.rebuilder.rebuild(parts)

    def _example(self, condition: Condition, item: RowId, example: RowId) -> ShownExample:
        if self._own:
            own = next(each for each in self._own[item] if each.id == example)
            return self.poser(condition).example(own, None)
        if self._shown[0] != condition.name:
            self._shown = condition.name, {}
        shown, supply = self._shown[1], self._supplies[condition.judge, condition.criterion]
        if example not in shown:
            golds = supply.labels or (self._pool or self.source).gold
            shown[example] = self.poser(condition).example(supply.shown[example], golds[example])
        return shown[example]

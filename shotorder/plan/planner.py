"""Derive a plan from a study: draw, cross, drop what is too long, and freeze."""

from dataclasses import replace
from itertools import groupby

from shotorder.data.dataset import Dataset
from shotorder.data.golds import read_rows
from shotorder.data.model_files import ModelFiles
from shotorder.data.rows import ExampleRow, Item
from shotorder.errors import InputError, brief
from shotorder.plan import item_facts
from shotorder.plan.cautions import cautions_of, unreadable_examples
from shotorder.plan.conditions import contrasts, cross, refuse_oversize
from shotorder.plan.draw import Draw, draw, with_defaults
from shotorder.plan.experiment import Case, CaseBuilder, Experiment
from shotorder.plan.factors import factors_of
from shotorder.plan.freezing import (
    freeze,
    longest_of,
    overlong_items,
    refuse_special_tokens,
    refuse_unaskable,
)
from shotorder.plan.items import Sides
from shotorder.plan.labelling import Grading, Labelling, fixed_answers
from shotorder.plan.lists import refuse_unfit_lists, refuse_unshown_lists, stored_lists, with_lists
from shotorder.plan.refusals import (
    refuse_guessed_swap,
    refuse_other_class_names,
    refuse_tex_labels,
    refuse_unknown_classes,
    refuse_worked_labels,
)
from shotorder.plan.retrieval import Retrieval
from shotorder.plan.votes import VotePlanner
from shotorder.prompt.encoding import Encoder
from shotorder.prompt.rubric import PartKey, Rubric
from shotorder.prompt.style import PromptStyle, layout_of, style_of
from shotorder.score.replies import ReplyReader
from shotorder.store.formats import Condition, Confirmation, Plan, Search, baseline_of
from shotorder.store.layout import Layout
from shotorder.study.values import RowId


def plan_experiment(
    dataset: Dataset,
    files: ModelFiles,
    encoder: Encoder,
    confirmation: Confirmation | None = None,
    search: Search | None = None,
    *,
    retrieval: Retrieval,
    is_frozen: bool = False,
) -> Experiment:
    """Every prompt is checked and hashed here, before any weights are loaded.

    With a `confirmation`, the plan has only its conditions, on the reserved items. A `search` has
    no contrasts or probes, and each of its conditions is hashed on the first item alone.
    The unscored items of a plan that `is_frozen` aren't tried, so a stored run always opens.
    """
    encoder.refuse_unfit(dataset)
    return _Planner(dataset, encoder, confirmation, search, retrieval).experiment(files, is_frozen)


class _Planner:
    def __init__(
        self,
        dataset: Dataset,
        encoder: Encoder,
        confirmation: Confirmation | None,
        search: Search | None,
        retrieval: Retrieval,
    ) -> None:
        self._search, self._retrieval = search, retrieval
        self._dataset, self._encoder, self._confirmation = dataset, encoder, confirmation
        self._study = with_defaults(dataset)
        self._style = style_of(dataset, encoder.answer_end(self._study))
        self._choices = encoder.scored_choices(fixed_answers(dataset))
        self._rubric = Rubric(dataset, encoder.rubric_wording) if self._study.judge else None
        self._grading = Grading(dataset, self._rubric) if self._rubric else None

    def experiment(self, files: ModelFiles, is_frozen: bool) -> Experiment:
        draws = self._draws()
        first = next(iter(draws.values()))
        items, probes, dropped = list(first.items), first.probes, []
        # A rule that came later mustn't keep a stored run from being replayed or confirmed.
        is_new = not (is_frozen or self._confirmation)
        is_written = self._encoder.record_kind == "written"
        if is_new:
            self._refuse_misreadings(first)
        if self._search and first.wanted != self._study.items:
            self._study = self._study.model_copy(update={"items": first.wanted})
            self._search = self._search.model_copy(update={"held_back": True})
        if first.fitted:
            self._study = self._study.model_copy(update={"examples": first.fitted.examples})
        builders = self._builders(draws, items)
        if self._study.items.overlong == "drop":
            fits = {
                item: all(builder.fits(builder.draw.items[item]) for builder in builders)
                for item in items
            }
            items, dropped = (
                [fit for fit in fits if fits[fit]],
                [fit for fit in fits if not fits[fit]],
            )
            if not items:
                raise InputError("Every item is too long in some condition; lower examples.shots")
            # An item's own examples can set the shot count, so the conditions may change.
            builders = self._builders(draws, items)
            probes = [probe for probe in probes if all(builder.fits(probe) for builder in builders)]
        longest = self._freeze(builders, items, probes)
        if self._study.varied_lists and is_new:
            refuse_unshown_lists(builders, self._dataset)
        if not is_frozen:
            self._refuse_unscored(draws, builders, items)
        if is_written and is_new:
            refuse_unknown_classes(self._study, builders)
        self._add_noise_control(builders)
        scored = [first.items[item] for item in items]
        reader = ReplyReader(self._dataset, self._rubric, scored)
        plan = self._plan(builders, items, first, dropped, probes)
        plan.unmoved = item_facts.unmoved_items(builders, scored)
        plan.lists = stored_lists(builders, items)
        plan.shared_lists = sorted(first.profile.shared_lists) or None
        plan.retrieved = item_facts.retrieved(self._study, draws.values(), items)
        plan.item_groups = item_facts.item_groups(first, items)
        plan.item_hashes = item_facts.item_hashes(self._dataset, scored)
        plan.fields = reader.fields or None
        marked = [item for item in scored if reader.can_mark(item)]
        if not self._study.judge:
            plan.unlabelled = [item.id for item in scored if not reader.can_mark(item)] or None
        plan.partial_credit = (bool(marked) and reader.metric.gives_partial_credit) or None
        has_distances = any(reader.metric_for(item).has_distances for item in scored)
        plan.has_distances = (has_distances and not self._search) or None
        if marked and reader.reads_labels and not self._search:
            plan.has_ballots = bool(plan.vote or plan.contrasts) or None
        if marked and self._study.is_free_text and reader.metric.has_constant:
            plan.constant_metric = item_facts.constant_metric(reader, scored)
        cautions = list(cautions_of(plan, self._dataset, first))
        if is_written:
            cautions += unreadable_examples(self._dataset, reader, builders, is_new)
        plan.cautions = cautions or None
        return Experiment(
            plan,
            self._dataset,
            files,
            self._encoder,
            reader,
            {builder.condition.name: builder for builder in builders},
            longest,
            {probe.id: probe for probe in probes},
            list(first.fitted.notes()) if first.fitted else [],
        )

    def _refuse_misreadings(self, drawn: Draw) -> None:
        dataset = self._dataset
        refuse_guessed_swap(self._study, drawn)
        if not (dataset.task or dataset.judge):
            refuse_other_class_names(drawn.splits)
        if self._study.is_free_text and not dataset.task:
            refuse_worked_labels(dataset, drawn)
            refuse_tex_labels(dataset, drawn)

    def _add_noise_control(self, builders: list[CaseBuilder]) -> None:
        """Have the baseline asked twice, so that a flip can be told from the model's own noise."""
        study = self._study
        is_wanted = study.replies_may_vary and study.reply_settings.noise_control is not False
        # A search and a confirmation blame no flip on a factor.
        if is_wanted and study.repeats == 1 and not (self._search or self._confirmation):
            conditions = [builder.condition for builder in builders]
            baseline = baseline_of(conditions).candidate
            for condition in conditions:
                if condition.candidate == baseline:
                    condition.repeats = 2

    def _freeze(self, builders: list[CaseBuilder], items: list[RowId], probes: list[Item]) -> Case:
        """Returns the longest case."""
        hashed = items[:1] if self._search else items
        cases = ((freeze(builder, hashed, probes), builder) for builder in builders)
        longest, builder = max(cases, key=lambda pair: pair[0].request.length)
        if not self._search:
            return longest
        return longest_of(builder, map(builder.draw.items.__getitem__, items))

    def _refuse_unscored(
        self, draws: dict[PartKey, Draw], builders: list[CaseBuilder], items: list[RowId]
    ) -> None:
        """Try the cells that freezing didn't, before any score or call has been paid for."""
        tokens = {
            builder.condition.name: builder.condition.context_tokens[1] for builder in builders
        }
        if self._search and self._study.items.overlong != "drop":
            refuse_unaskable(builders, items, tokens)
        if not (reserved := list(builders[0].draw.reserved)):
            return
        try:
            self._refuse_special_tokens(
                {part: replace(drawn, items=drawn.reserved) for part, drawn in draws.items()}
            )
            builders = self._for_reserved(draws, builders, reserved)
            if self._study.items.overlong != "drop":
                refuse_unaskable(builders, reserved, tokens)
                return
            overlong = overlong_items(builders, reserved, tokens)
            if not (kept := [item for item in reserved if item not in overlong]):
                raise InputError("Every one is too long in some condition; lower examples.shots")
            self._for_reserved(draws, builders, kept)
        except InputError as error:
            raise InputError(f"No choice could be tested on the reserved items. {error}") from None

    def _for_reserved(
        self, draws: dict[PartKey, Draw], builders: list[CaseBuilder], reserved: list[RowId]
    ) -> list[CaseBuilder]:
        """The same conditions. Where items have examples of their own, those decide which exist."""
        if not any(builder.condition.item_examples for builder in builders):
            return builders
        named = {builder.condition.name: builder for builder in self._builders(draws, reserved)}
        names = [builder.condition.name for builder in builders]
        if missing := [name for name in names if name not in named]:
            raise InputError(
                f"They have no condition {brief(missing[0])}, as their examples differ in number "
                "from the other items'.\nRaise items.reserve, or give every item as many examples."
            )
        return [named[name] for name in names]

    def _draws(self) -> dict[PartKey, Draw]:
        """Draw for each part. An ordinary study has one part, and all parts have the same items."""
        # A search's test draws the search's grid, which may be over the limit for a full run.
        is_search = bool(self._search or (self._confirmation and self._confirmation.is_of_search))
        study = self._study
        if self._grading:
            study, parts = (
                study.model_copy(update={"judge": self._grading.rubric.judge}),
                self._grading.parts(),
            )
        else:
            parts = [Labelling(Sides(study, *read_rows(self._dataset)))]
        draws = draw(study, parts, self._block_tokens, is_search, self._retrieval)
        for part, drawn in draws.items():
            style = self._style_for(part[1], self._style)
            draws[part] = drawn = with_lists(drawn, self._dataset, style)
            shots = [example_set.shots for example_set in drawn.sets]
            size, by_item = len(drawn.items) + len(drawn.probes), any(x.by_item for x in drawn.sets)
            refuse_oversize(study, drawn.profile, shots, size, by_item, is_search)
            refuse_unfit_lists(drawn, self._dataset)
        if self._confirmation:
            draws = {
                part: replace(draw, items=draw.reserved, reserved={}, probes=[])
                for part, draw in draws.items()
            }
        if self._search:
            draws = {part: replace(draw, probes=[]) for part, draw in draws.items()}
        self._refuse_special_tokens(draws)
        return draws

    def _refuse_special_tokens(self, draws: dict[PartKey, Draw]) -> None:
        if self._encoder.tokenizer and not self._study.prompt.allow_special_tokens:
            for (_, criterion), drawn in draws.items():
                style = self._style_for(criterion, self._style)
                refuse_special_tokens(self._dataset, self._encoder.tokenizer, drawn, style.rubric)

    def _style_for(self, criterion: str | None, style: PromptStyle) -> PromptStyle:
        return self._rubric.style(style, criterion) if self._rubric and criterion else style

    def _block_tokens(self, example: ExampleRow) -> int:
        """What `examples.block_tokens` measures. A reason is no part of it."""
        block = example.question + example.separator + example.answer
        tokenizer = self._encoder.tokenizer
        return len(tokenizer.encode([block + self._style.example_separator])[0]) if tokenizer else 0

    def _builders(self, draws: dict[PartKey, Draw], items: list[RowId]) -> list[CaseBuilder]:
        by_part = (self._of_part(part, draws[part], items) for part in draws)
        return [builder for builders in by_part for builder in self._confirmed(builders, items)]

    def _confirmed(self, builders: list[CaseBuilder], items: list[RowId]) -> list[CaseBuilder]:
        """A judge's confirmation names configurations, which each judge and criterion has."""
        if not self._confirmation:
            return builders
        named, use = (
            {builder.condition.candidate: builder for builder in builders},
            self._confirmation,
        )
        wanted = dict.fromkeys(filter(None, [use.baseline, use.choice, use.zero_shot]))
        for name in [use.vote.condition] if use.vote else wanted:
            if name not in named:
                raise InputError(f"The reserved items have no condition {brief(name)}")
        if use.vote:
            planner = VotePlanner(named[use.vote.condition], self._rubric)
            return [planner.given(), *planner.distinct_voters(use.vote.votes, items)]
        return [named[name] for name in wanted]

    def _of_part(self, part: PartKey, drawn: Draw, items: list[RowId]) -> list[CaseBuilder]:
        study, rubric, dataset = self._study, self._rubric, self._dataset
        sets = [
            replace(example_set, by_item={item: example_set.by_item[item] for item in items})
            if example_set.by_item
            else example_set
            for example_set in drawn.sets
        ]
        builders = []
        for condition, varied in cross(study, drawn.profile, sets, self._style):
            style = self._style_for(part[1], varied)
            if (rubric or self._choices) and not (study.examples.differ_by_item or dataset.group):
                condition.labels = [
                    drawn.examples[None, example].label or 0 for example in condition.examples
                ]
            named = rubric.named(condition, part) if rubric else condition
            builders.append(CaseBuilder(named, style, drawn, dataset.task, self._encoder, varied))
        return builders

    def _option_counts(self, drawn: Draw, items: list[RowId]) -> list[int] | None:
        study = self._study
        if study.judge or not (study.prompt.options or (study.vary and study.vary.option_order)):
            return None
        return [len(drawn.items[item].choices) for item in items]

    def _skipped(self, drawn: Draw) -> dict[str, int] | None:
        """Count the skipped rows. If items and pool are one file, its rows count as items."""
        if not self._study.data.skip_unusable:
            return None
        items, *pool = (len(rows.skipped) for rows in drawn.splits)
        return {"items": items, "pool": sum(pool)}

    def _contrasts(self, conditions: list[Condition]) -> list[tuple[str, str]]:
        if use := self._confirmation:
            if use.vote:
                return []
            choice = next(
                condition for condition in conditions if condition.candidate == use.choice
            )
            return [
                (condition.name, choice.name) for condition in conditions if condition is not choice
            ]
        return [] if self._search else contrasts(conditions)

    def _plan(
        self,
        builders: list[CaseBuilder],
        items: list[RowId],
        drawn: Draw,
        dropped: list[RowId],
        probes: list[Item],
    ) -> Plan:
        conditions = [builder.condition for builder in builders]
        by_part = groupby(conditions, lambda condition: (condition.judge, condition.criterion))
        pairs = [pair for _, of_part in by_part for pair in self._contrasts(list(of_part))]
        return Plan(
            study=self._study,
            tokenization=self._encoder.tokenization,
            record_kind=self._encoder.record_kind,
            choices=self._choices,
            criteria=self._grading.stored(items) if self._grading else None,
            items=items,
            reserved=list(drawn.reserved),
            dropped=dropped,
            skipped=self._skipped(drawn),
            probes=[str(probe.id) for probe in probes],
            confirmation=self._confirmation,
            search=self._search,
            option_counts=self._option_counts(drawn, items),
            factors=[
                factor.name
                for factor in factors_of(self._study, drawn.profile)
                if factor.arranges_examples or factor.name in conditions[0].levels
            ],
            layouts=_number_layouts(builders),
            conditions=conditions,
            contrasts=pairs,
        )


def _number_layouts(builders: list[CaseBuilder]) -> list[Layout]:
    """The distinct layouts. Each condition gets the position of its own among them."""
    positions: dict[str, int] = {}
    layouts: list[Layout] = []
    for builder in builders:
        layout = layout_of(builder.style, bool(builder.task))
        builder.condition.layout = positions.setdefault(repr(layout), len(layouts))
        if len(positions) > len(layouts):
            layouts.append(layout)
    return layouts

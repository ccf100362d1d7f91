"""Cross the factors into conditions, and list the contrasts between them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from math import prod
from typing import Any

from shotorder import limits
from shotorder.errors import InputError
from shotorder.plan.factors import (
    FACTORS,
    ExampleSet,
    Factor,
    ItemProfile,
    Variant,
    factors_of,
    kind_of,
)
from shotorder.prompt.style import PromptStyle
from shotorder.store.formats import Condition
from shotorder.study.schema import StudyConfig


def refuse_oversize(
    study: StudyConfig,
    profile: ItemProfile,
    shot_counts: Sequence[int],
    items: int,
    by_item: bool = False,
    is_search: bool = False,
) -> None:
    """`shot_counts` has an entry for each set. Nothing is listed here, so refusal is quick."""
    by_shots = _count(study, profile, Counter(filter(None, shot_counts)))
    conditions = sum(by_shots.values())
    ids = sum(shots * count for shots, count in by_shots.items()) * (items if by_item else 1)
    # A condition stores a list's order once for each length that the list has.
    ids += conditions * sum(sum(set(lengths.values())) for lengths in profile.lengths.values())
    parts = len(study.judge.panel) * max(1, len(study.judge.criteria)) if study.judge else 1
    cells = ("cells to search", limits.SEARCHED_CELLS) if is_search else ("records", limits.RECORDS)
    for size, what, limit in (
        (parts * conditions, "conditions", limits.CONDITIONS),
        (parts * conditions * items * study.repeats, *cells),
        (parts * ids, "example ids", limits.EXAMPLE_IDS),
    ):
        if size > limit:
            stated = f"{size:,}" if size < 10**18 else f"{Decimal(size):.1e}"
            advice = (
                "Sample the orders (orders: 100), use orders: latin, or take fewer sets or items."
            )
            if study.vary and study.vary.option_order == "all":
                advice += " Try vary.option_order: cyclic."
            if study.varied_lists:
                advice += " Under vary.order, try {shuffle: 5}."
            if not _is_one_at_a_time(study):
                advice += " With vary.cross: one-at-a-time, levels add up and don't multiply."
            raise InputError(
                f"This plan would have {stated} {what}, and the limit is {limit:,}.\n{advice}"
            )


def _is_one_at_a_time(study: StudyConfig) -> bool:
    return study.vary is not None and study.vary.cross == "one-at-a-time"


def _count(study: StudyConfig, profile: ItemProfile, sets: Counter[int]) -> dict[int, int]:
    """How many conditions have each number of shots. `sets` counts the sets of each."""
    factors = factors_of(study, profile)
    levels = {shots: [factor.count(shots) for factor in factors] for shots in sets}
    if study.zero_shot:
        levels[0] = [factor.count(0) for factor in factors if not factor.arranges_examples]
    if not (levels and _is_one_at_a_time(study)):
        return {shots: max(1, sets[shots]) * prod(counts) for shots, counts in levels.items()}
    most = max(levels)
    varied = max(1, sets[most]) + sum(count - 1 for count in levels[most])
    return dict.fromkeys(levels, 1) | {most: varied}


def cross(
    study: StudyConfig, profile: ItemProfile, sets: Sequence[ExampleSet], style: PromptStyle
) -> list[tuple[Condition, PromptStyle]]:
    """Each condition and its style: zero-shot first, and then each group's orders together."""
    filled = [example_set for example_set in sets if example_set.shots]
    factors = factors_of(study, profile, filled)
    vary = _one_at_a_time if _is_one_at_a_time(study) else _crossed
    variants = []
    if study.zero_shot:
        tag = "zero" if study.has_examples else None
        zero = Variant(style, departs=bool(filled)).at("shots", 0, tag)
        variants += vary(zero, [factor for factor in factors if not factor.arranges_examples])
    if filled:
        variants += vary(Variant(style), factors)
    if not variants:
        raise InputError("The study has no examples and zero_shot is false: nothing to score")
    groups, names = defaultdict(list), set()
    for variant in variants:
        condition = _condition(variant)
        if condition.name in names:
            raise InputError(f"Two conditions would be called {condition.name}; rename a level")
        names.add(condition.name)
        groups[condition.group].append((condition, variant.style))
    return [entry for group in groups.values() for entry in group]


def _crossed(start: Variant, factors: Iterable[Factor]) -> list[Variant]:
    variants = [start]
    for factor in factors:
        variants = [varied for variant in variants for varied in factor.vary(variant)]
    return variants


def _one_at_a_time(start: Variant, factors: Iterable[Factor]) -> list[Variant]:
    variants = [start]
    for factor in factors:
        variants = [varied for variant in variants for varied in _departures(factor, variant)]
    return variants


def _departures(factor: Factor, variant: Variant) -> list[Variant]:
    usual = factor.usual(variant)
    if variant.departs:
        return [usual]
    return [
        replace(varied, departs=varied.levels != usual.levels) for varied in factor.vary(variant)
    ]


def _condition(variant: Variant) -> Condition:
    examples = variant.examples
    group = "_".join(tag for factor, tag in variant.tags.items() if factor != "order")
    levels: dict[str, Any] = variant.levels
    return Condition(
        name="_".join(variant.tags.values()) or ("forward" if variant.orders else "zero"),
        group=group if examples.shots else None,
        permutation=[position + 1 for position in variant.permutation],
        examples=list(examples.members),
        item_examples={str(item): list(ids) for item, ids in examples.by_item.items()} or None,
        orders=variant.orders or None,
        shuffles=variant.shuffles or None,
        moves=variant.moves or None,
        places=variant.places,
        **levels,
    )


def contrasts(conditions: Sequence[Condition]) -> list[tuple[str, str]]:
    """Zero-shot against the rest, then pairs that differ in one factor, against its baseline."""
    few_shot = [condition for condition in conditions if condition.shots]
    names = [*(kind.name for kind in FACTORS), *conditions[0].levels]
    kinds = {name: kind_of(name) for name in names}
    shared = [name for name, kind in kinds.items() if not kind.arranges_examples]
    zero_shot = {
        _levels(condition, shared): condition for condition in conditions if not condition.shots
    }
    alike = _grouped(few_shot, shared)
    pairs = [
        (zero.name, condition.name) for key, zero in zero_shot.items() for condition in alike[key]
    ]
    for name, factor in sorted(kinds.items(), key=lambda pair: pair[1].contrast_rank):
        others = [other for other in kinds if other != name]
        varied = few_shot if factor.arranges_examples else conditions
        comparable = [condition for condition in varied if factor.can_contrast(condition.levels)]
        for group in _grouped(comparable, others).values():
            baselines = (
                condition for condition in group if condition.levels.get(name) == factor.baseline
            )
            first = next(baselines, group[0])
            pairs += [(first.name, condition.name) for condition in group if condition is not first]
    return pairs


def _levels(condition: Condition, factors: list[str]) -> tuple[object, ...]:
    return tuple(condition.levels.get(name) for name in factors)


def _grouped(conditions: list[Condition], factors: list[str]) -> dict[object, list[Condition]]:
    groups: dict[object, list[Condition]] = defaultdict(list)
    for condition in conditions:
        groups[_levels(condition, factors)].append(condition)
    return groups

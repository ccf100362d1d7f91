"""Cross the factors into conditions, and list the contrasts between them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from math import prod
from typing import Any

from shotorder import limits
from shotorder.design.factors import FACTORS, ExampleSet, Factor, Variant
from shotorder.errors import InputError
from shotorder.prompts.prompt import PromptStyle
from shotorder.store.formats import Condition
from shotorder.study.schema import StudyConfig


def refuse_oversize(
    study: StudyConfig, shot_counts: Sequence[int], items: int, by_item: bool = False
) -> None:
    """`shot_counts` has an entry for each set. Nothing is listed here, so refusal is quick."""
    factors, conditions, ids = [kind(study) for kind in FACTORS], 0, 0
    if study.zero_shot:
        conditions = prod(each.count(0) for each in factors if not each.arranges_examples)
    for shots in set(shot_counts) - {0}:
        crossed = shot_counts.count(shots) * prod(each.count(shots) for each in factors)
        conditions += crossed
        ids += crossed * shots * (items if by_item else 1)
    parts = len(study.judge.panel) * max(1, len(study.judge.criteria)) if study.judge else 1
    for size, what, limit in (
        (parts * conditions, "conditions", limits.CONDITIONS),
        (parts * conditions * items * study.repeats, "records", limits.RECORDS),
        (parts * ids, "example ids", limits.EXAMPLE_IDS),
    ):
        if size > limit:
            stated = f"{size:,}" if size < 10**18 else f"{Decimal(size):.1e}"
            raise InputError(
                f"This plan would have {stated} {what}, and the limit is {limit:,}.\n"
                "Sample the orders (orders: 100), use orders: latin, or take fewer sets or items."
            )


def cross(
    study: StudyConfig, sets: Sequence[ExampleSet], style: PromptStyle
) -> list[tuple[Condition, PromptStyle]]:
    """Each condition and its style: zero-shot first, and then each group's orders together."""
    factors = [kind(study, [each for each in sets if each.shots]) for kind in FACTORS]
    variants = []
    if study.zero_shot:
        zero = Variant(style).at("shots", 0, "zero")
        variants += _varied(zero, [each for each in factors if not each.arranges_examples])
    variants += _varied(Variant(style), factors)
    if not variants:
        raise InputError("The study has no examples and zero_shot is false: nothing to score")
    groups = defaultdict(list)
    for variant in variants:
        condition = _condition(variant)
        groups[condition.group].append((condition, variant.style))
    return [each for group in groups.values() for each in group]


def _varied(start: Variant, factors: Iterable[Factor]) -> list[Variant]:
    variants = [start]
    for factor in factors:
        variants = [varied for each in variants for varied in factor.vary(each)]
    return variants


def _condition(variant: Variant) -> Condition:
    examples = variant.examples
    group = "_".join(tag for factor, tag in variant.tags.items() if factor != "order")
    levels: dict[str, Any] = variant.levels
    return Condition(
        name="_".join(variant.tags.values()),
        group=group if variant.permutation else None,
        permutation=[position + 1 for position in variant.permutation],
        examples=list(examples.members),
        item_examples={str(item): list(own) for item, own in examples.by_item.items()} or None,
        **levels,
    )


def contrasts(conditions: Sequence[Condition]) -> list[tuple[str, str]]:
    """Zero-shot against the rest, then pairs that differ in one factor, against its baseline."""
    few_shot = [each for each in conditions if each.shots]
    shared = [factor.name for factor in FACTORS if not factor.arranges_examples]
    zero_shot = {_levels(each, shared): each for each in conditions if not each.shots}
    alike = _grouped(few_shot, shared)
    pairs = [(zero.name, each.name) for key, zero in zero_shot.items() for each in alike[key]]
    for factor in sorted(FACTORS, key=lambda each: each.contrast_rank):
        others = [each.name for each in FACTORS if each is not factor]
        comparable = [each for each in few_shot if factor.can_contrast(each.levels)]
        for group in _grouped(comparable, others).values():
            baselines = (each for each in group if each.levels.get(factor.name) == factor.baseline)
            first = next(baselines, group[0])
            pairs += [(first.name, each.name) for each in group if each is not first]
    return pairs


def _levels(condition: Condition, factors: list[str]) -> tuple[object, ...]:
    return tuple(condition.levels.get(name) for name in factors)


def _grouped(conditions: list[Condition], factors: list[str]) -> dict[object, list[Condition]]:
    groups: dict[object, list[Condition]] = defaultdict(list)
    for condition in conditions:
        groups[_levels(condition, factors)].append(condition)
    return groups

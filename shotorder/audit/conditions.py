"""The audit's own crossing of the factors into conditions, and the contrasts between those."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from shotorder import limits
from shotorder.audit import factors
from shotorder.audit.examples import NamedSets
from shotorder.audit.factors import AuditedFactor
from shotorder.audit.levels import AnswerShape, ConditionSettings, FactorLevel, PartialCondition
from shotorder.store.formats import Condition, Level
from shotorder.study.schema import StudyConfig
from shotorder.study.values import RowId


def _later_factors() -> list[AuditedFactor]:
    return [each for each in factors.FACTORS if each.name not in factors.EXAMPLE_FACTORS]


def _completed(
    so_far: PartialCondition, left: list[AuditedFactor], may_depart: bool
) -> Iterator[PartialCondition]:
    """`so_far` with each combination of the levels of the factors in `left`.

    Under `one-at-a-time`, just one factor may depart from its first level, or from the most shots.
    """
    if not left:
        yield so_far
        return
    factor, vary = left[0], so_far.study.vary
    levels = iter(factor.levels(so_far))
    first = list(levels) if factor.name == "shots" else list(islice(levels, 1))
    if not first:
        yield from _completed(so_far, left[1:], may_depart)
        return
    usual, is_full = max(first, key=lambda each: each.value), not vary or vary.cross == "full"
    for level in chain(first, levels) if is_full or may_depart else [usual]:
        settings = replace(so_far.settings, **level.changes)
        chosen = replace(so_far, settings=settings, levels=so_far.levels | {factor.name: level})
        yield from _completed(chosen, left[1:], may_depart and level is usual)


def _condition(whole: PartialCondition) -> Condition:
    parts = {name: level.name_part for name, level in whole.levels.items() if level.name_part}
    group = "_".join(part for name, part in parts.items() if name != "order")
    levels: dict[str, Any] = {name: level.value for name, level in whole.levels.items()}
    return Condition(
        name="_".join(parts.values()),
        group=group if "set" in whole.levels else None,
        permutation=whole.settings.permutation,
        examples=whole.settings.examples,
        item_examples={str(k): ids for k, ids in whole.settings.item_examples.items()} or None,
        places=whole.settings.places(),
        **levels,
    )


def cross_factors(
    study: StudyConfig, answers: AnswerShape, sets: NamedSets, own: dict[RowId, list[RowId]] | None
) -> list[tuple[Condition, ConditionSettings]]:
    """Each condition and its settings, in the plan's order. `own` has per-item examples."""
    prompt, own, crossed = study.prompt, own or {}, []
    settings = ConditionSettings(prompt.instruction, prompt.template, marks=list(prompt.marks))
    filled = [(name, ids) for name, ids in sets if ids or any(own.values())]
    if study.zero_shot:
        zero = PartialCondition(study, [], settings, {"shots": FactorLevel(0, "zero")}, answers)
        crossed.append(_completed(zero, _later_factors(), not filled))
    if filled:
        start = PartialCondition(study, filled, replace(settings, item_examples=own), {}, answers)
        crossed.append(_completed(start, factors.FACTORS, True))
    listed = list(islice(chain(*crossed), limits.CONDITIONS + 1))
    if len(listed) > limits.CONDITIONS:
        raise ValueError(f"they give over {limits.CONDITIONS:,} conditions")
    groups: dict[str | None, list[tuple[Condition, ConditionSettings]]] = {}
    for whole in listed:
        condition = _condition(whole)
        groups.setdefault(condition.group, []).append((condition, whole.settings))
    return list(chain(*groups.values()))


def derive_contrasts(conditions: list[Condition]) -> list[tuple[str, str]]:
    """Pairs of names: zero-shot against few-shot, then those that differ in one factor alone."""
    later = [each.name for each in _later_factors()]
    few_shot = [each for each in conditions if each.group]
    equals: dict[tuple[Level | None, ...], list[str]] = {}
    for each in few_shot:
        equals.setdefault(tuple(map(each.levels.get, later)), []).append(each.name)
    pairs = [
        (zero.name, name)
        for zero in conditions
        if not zero.group
        for name in equals.get(tuple(map(zero.levels.get, later)), [])
    ]
    names = ["order", "set", "placement", "shots", *later]
    for varied in names:
        alike: dict[tuple[Level | None, ...], list[Condition]] = {}
        for each in conditions if varied in later else few_shot:
            # Other order names mean different things at different shot counts.
            if varied != "shots" or each.levels["order"] in ("forward", "reverse"):
                held = tuple(each.levels.get(name) for name in names if name != varied)
                alike.setdefault(held, []).append(each)
        for members in alike.values():
            baseline, *others = sorted(
                members, key=lambda each: each.levels.get("order") != "forward"
            )
            pairs += [(baseline.name, other.name) for other in others]
    return pairs

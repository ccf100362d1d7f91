"""The audit's own crossing of the factors into conditions, and the contrasts between those."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from shotorder import limits
from shotorder.audit import factors
from shotorder.audit.examples import NamedSets
from shotorder.audit.factors import AuditedFactor, ConditionSettings, FactorLevel, PartialCondition
from shotorder.store.formats import Condition, Level
from shotorder.study.schema import RowId, StudyConfig


def _later_factors() -> list[AuditedFactor]:
    return [each for each in factors.FACTORS if each.name not in factors.EXAMPLE_FACTORS]


def _completed(so_far: PartialCondition, left: list[AuditedFactor]) -> Iterator[PartialCondition]:
    """`so_far` with each combination of the levels of the factors in `left`."""
    if not left:
        yield so_far
        return
    factor, applies = left[0], False
    for level in factor.levels(so_far):
        applies, settings = True, replace(so_far.settings, **level.changes)
        chosen = replace(so_far, settings=settings, levels=so_far.levels | {factor.name: level})
        yield from _completed(chosen, left[1:])
    if not applies:
        yield from _completed(so_far, left[1:])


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
        **levels,
    )


def cross_factors(
    study: StudyConfig, sets: NamedSets, own: dict[RowId, list[RowId]] | None
) -> list[tuple[Condition, ConditionSettings]]:
    """Each condition and its settings, in the plan's order. `own` has per-item examples."""
    settings, crossed = ConditionSettings(study.prompt.instruction, study.prompt.template), []
    if study.zero_shot:
        zero = PartialCondition(study, [], settings, {"shots": FactorLevel(0, "zero")})
        crossed.append(_completed(zero, _later_factors()))
    own = own or {}
    if filled := [(name, ids) for name, ids in sets if ids or any(own.values())]:
        start = PartialCondition(study, filled, replace(settings, item_examples=own), {})
        crossed.append(_completed(start, factors.FACTORS))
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
    pairs = [
        (zero.name, each.name)
        for zero in conditions
        if not zero.group
        for each in few_shot
        if all(each.levels.get(name) == zero.levels.get(name) for name in later)
    ]
    names = ["order", "set", "placement", "shots", *later]
    for varied in names:
        alike: dict[tuple[Level | None, ...], list[Condition]] = {}
        for each in few_shot:
            # Other order names mean different things at different shot counts.
            if varied != "shots" or each.levels["order"] in ("forward", "reverse"):
                held = tuple(each.levels.get(name) for name in names if name != varied)
                alike.setdefault(held, []).append(each)
        for members in alike.values():
            baseline, *others = sorted(members, key=lambda each: each.levels["order"] != "forward")
            pairs += [(baseline.name, other.name) for other in others]
    return pairs

"""The limits of the gate's `reliability` rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shotorder.errors import InputError, brief, suggest
from shotorder.study.load import parse_section
from shotorder.study.schema import Gate, GateLimits


@dataclass(frozen=True)
class Limits:
    """`gap`, `shift` and `error` are shares of the scale's range."""

    alpha: float = 0.8
    gap: float = 0.05
    shift: float = 0.1
    error: float = 0.05
    kappa: float = 0.2
    swap: float = 0.7
    unscored: float = 0.1
    # A judge's flips are checked only against a limit that is given.
    flips: float = 0.05
    # The names of those that were given.
    given: frozenset[str] = frozenset()


@dataclass(frozen=True)
class GivenLimits:
    """A study's `gate`, and the command line's, which outranks it."""

    study: Gate = field(default_factory=Gate)
    typed: Gate = field(default_factory=Gate)

    def of(self, criterion: str | None) -> Limits:
        given: dict[str, float] = {}
        for gate in (self.study, self.typed):
            for limits in (gate, (gate.criteria or {}).get(criterion or "", GateLimits())):
                given |= limits.model_dump(exclude={"criteria"}, exclude_none=True)
        return Limits(**given, given=frozenset(given))

    def refuse_unknown(self, criteria: list[str]) -> None:
        for name in self.typed.criteria or {}:
            if name not in criteria:
                raise InputError(f"--limit: no criterion {brief(name)}. {suggest(name, criteria)}")


def typed_gate(limits: list[str]) -> Gate:
    """Parse entries such as shift=0.05 or helpfulness.shift=5%."""
    document: dict[str, dict[str, Mapping[str, str]]] = {}
    shared: dict[str, str] = {}
    for entry in limits:
        key, equals, value = entry.rpartition("=")
        if not equals:
            raise InputError(f"--limit {brief(entry)} needs a name and a value, as in shift=0.05")
        criterion, _, name = key.strip().rpartition(".")
        if criterion:
            by_criterion = document.setdefault("criteria", {})
            by_criterion[criterion] = {**by_criterion.get(criterion, {}), name.lower(): value}
        else:
            shared[name.lower()] = value
    return parse_section(Gate, {**shared, **document}, "--limit")

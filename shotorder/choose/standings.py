"""Rank a run's prompts and test one against another, for `confirm`, `search` and `export`.

A candidate is a condition, or a judge's configuration, which has a condition in every part.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shotorder.errors import InputError, brief, suggest
from shotorder.stats.constant import best_constants
from shotorder.stats.inference import Difference, mean_of, paired_difference
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Condition
from shotorder.store.parts import units_of
from shotorder.store.results import Results
from shotorder.store.table import ITEMS, Array, Units


@dataclass(frozen=True)
class Standings:
    # By candidate, in the plan's order: (unit,), its metric averaged over the parts.
    metric: dict[str, Array]
    # The groups among those units, each of which a test counts once.
    units: Units = ITEMS

    @classmethod
    def of(cls, parts: Sequence[Results], repeats: int = 1) -> "Standings":
        """Of the candidates that all parts have, by the mean of their first `repeats`."""
        rows = [
            {condition.candidate: row for row, condition in enumerate(results.plan.conditions)}
            for results in parts
        ]
        names = [name for name in rows[0] if all(name in by_name for by_name in rows)]
        metrics = [
            results.table.metric[[by_name[name] for name in names], :, :repeats].mean(2)
            for results, by_name in zip(parts, rows, strict=True)
        ]
        of_units = by_unit(parts[0], metrics)
        is_known = np.isfinite(of_units).all(0)
        metric = dict(zip(names, of_units[:, is_known], strict=True))
        return cls(metric, parts[0].units.where(is_known))

    @property
    def items(self) -> int:
        return len(next(iter(self.metric.values()), ()))

    @property
    def merits(self) -> dict[str, float]:
        """Return each candidate's mean. It is rounded, so that the order of a sum breaks no tie."""
        return {name: round(float(values.mean()), 12) for name, values in self.metric.items()}

    def gain(self, candidate: str, over: str) -> Difference:
        """Tested in units of the largest change seen, so that single steps get the exact test."""
        changes = self.units.changes(self.metric[candidate] - self.metric[over]).round(12)
        step = float(np.abs(changes).max()) or 1
        tested = paired_difference((changes / step).round(9))
        return Difference(float(changes.mean()), [end * step for end in tested.interval], tested.p)


def by_unit(results: Results, metrics: Sequence[Array]) -> Array:
    """From each part's (candidate, item) to (candidate, unit)."""
    by_item = mean_of(np.array(metrics), 0)
    units = list(units_of(results.plan, results.items).values())
    if len(units) < len(results.items):
        means = [mean_of(by_item[:, columns], 1) for columns in units]
        by_item = np.reshape(means, (len(units), len(by_item))).T
    return by_item


def constant_merits(parts: Sequence[Results]) -> dict[str, float]:
    """By candidate, the merit of giving every item each part's best single answer."""
    by_part = [
        dict(
            zip(
                (x.candidate for x in results.plan.conditions), best_constants(results), strict=True
            )
        )
        for results in parts
    ]
    merits, known = {}, dict[tuple[int, ...], float]()
    for name in by_part[0]:
        if constants := [constant for of_part in by_part if (constant := of_part.get(name))]:
            # Most candidates share their constants.
            if (key := tuple(map(id, constants))) not in known:
                of_units = by_unit(parts[0], [constant.metric[None] for constant in constants])
                known[key] = round(float(mean_of(of_units[0], 0)), 12)
            merits[name] = known[key]
    return merits


def rule_of(results: Results) -> str:
    """What `--by` calls choosing by the metric."""
    return "agreement" if results.part.grades else "accuracy"


def standings_for_choosing(run: RunFolder, parts: Sequence[Results]) -> Standings:
    """`parts` are without failures."""
    if all(results.is_empty for results in parts):
        raise InputError(f"Too many answers failed in {run.path} to choose from it")
    standings = Standings.of(parts)
    if not (standings.items or parts[0].part.grades):
        raise InputError(f"A prompt is chosen by its accuracy, and {run.path} has no labels")
    if not standings.items:
        raise InputError(
            f"A judge is chosen by its agreement with people, and no item of {run.path} has both "
            "their score and the judge's"
        )
    return standings


def candidates(parts: Sequence[Results], standings: Standings) -> dict[str, Condition]:
    """One condition for each candidate that has a standing."""
    conditions = parts[0].plan.conditions
    return {
        condition.candidate: condition
        for condition in conditions
        if condition.candidate in standings.metric
    }


def confirmations(run: RunFolder) -> Iterator[tuple[str, RunFolder | None]]:
    """Those uses of the reserved items that didn't test a vote."""
    return ((name, x) for name, x in reserved_uses(run) if not (x and x.plan().vote))


def reserved_uses(run: RunFolder) -> Iterator[tuple[str, RunFolder | None]]:
    """Each use of the reserved items by its folder's name, with the folder if that has results."""
    for use in run.manifest().reserved_uses:
        # A stranger's manifest could name any path.
        folder = RunFolder(run.path / Path(use.folder).name)
        try:
            folder.refuse_unfinished()
        except InputError:
            yield use.folder, None
        else:
            yield use.folder, folder if folder.manifest().plan_sha256 == use.plan_sha256 else None


def known(names: Collection[str], name: str, flag: str) -> str:
    if name not in names:
        hint = suggest(name, list(dict.fromkeys(names)))
        raise InputError(f"{flag}: the run has no condition {brief(name)}. {hint}")
    return name

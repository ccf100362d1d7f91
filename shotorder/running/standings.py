"""How a full run's conditions rank, for choosing one."""

from collections.abc import Collection
from dataclasses import dataclass

from shotorder.errors import InputError, brief, suggest
from shotorder.judge.errors import errors_of
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Plan
from shotorder.store.results import Results


@dataclass(frozen=True)
class Standings:
    """What can be chosen: a study's conditions, or a judge's configurations."""

    # With one condition for each of those, under its name.
    plan: Plan
    # From 0 to 1, by name.
    merits: dict[str, float]
    # What they measure, as `--by` names it.
    rule: str
    # How many items they rest on.
    items: int


def standings_of(run: RunFolder, results: Results) -> Standings:
    """`results` are without failures."""
    if not (results.plan.conditions and results.items):
        raise InputError(f"Too many answers failed in {run.path} to choose from it")
    return _of_judge(run, results.plan) if results.plan.criteria else _of_study(results)


def _of_study(results: Results) -> Standings:
    names = [each.name for each in results.plan.conditions]
    accuracies = dict(zip(names, results.correct.mean(1).tolist(), strict=True))
    return Standings(results.plan, accuracies, "accuracy", len(results.items))


def _of_judge(run: RunFolder, plan: Plan) -> Standings:
    errors = errors_of(run)
    if not errors.items:
        raise InputError(
            f"A judge is chosen by its agreement with people, and no item of {run.path} has both "
            "their score and the judge's"
        )
    named = {each.configuration: each for each in plan.conditions}
    conditions = [named[name].model_copy(update={"name": name}) for name in errors.of]
    # Rounded, so that the order of a sum can't break a tie.
    merits = {name: round(1 - float(own.mean()), 12) for name, own in errors.of.items()}
    plan = plan.model_copy(update={"conditions": conditions})
    return Standings(plan, merits, "agreement", errors.items)


def known(names: Collection[str], name: str, flag: str) -> str:
    if name not in names:
        hint = suggest(name, list(dict.fromkeys(names)))
        raise InputError(f"{flag}: the run has no condition {brief(name)}. {hint}")
    return name

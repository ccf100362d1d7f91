"""Turn what a user asked of a search into the rule that its plan freezes."""

import math
import re
from dataclasses import replace

from shotorder import limits
from shotorder.choose.halving import Halving
from shotorder.choose.space import grid_cost
from shotorder.errors import InputError, brief, suggest
from shotorder.plan.experiment import Experiment
from shotorder.report.wording import unit_of
from shotorder.run.records import BATCH_CASES, BATCH_TOKENS
from shotorder.store.formats import Plan, Search
from shotorder.study.load import parse_section

# With neither `percent` nor `budget`, the grid decides.
_DEFAULT = Search(seed=0, calibration="auto", budget=0, grid_tokens=0, held_back=False)
_DEFAULT_PERCENT, _FEW_CONDITIONS = 10.0, 10
_SHARE = re.compile(r"([0-9]{1,3}(?:\.[0-9]*)?|\.[0-9]+) ?%")
_COUNT = re.compile(r"[0-9]{1,15}|[0-9]{1,3}([,_ ][0-9]{3}){1,4}")
_CALIBRATIONS = ["auto", "none", "batch"]


def asked_search(
    earlier: Search | None, budget: str | None, calibration: str | None, seed: int | None
) -> Search:
    """The command line's values, and for the rest those of `earlier` or the defaults."""
    asked = (earlier or _DEFAULT).model_dump()
    if budget is not None:
        asked |= _budget(budget.strip())
    if calibration is not None:
        if calibration.lower() not in _CALIBRATIONS:
            hint = suggest(calibration, _CALIBRATIONS)
            raise InputError(f"--calibration can't be {brief(calibration)}. {hint}")
        asked["calibration"] = calibration.lower()
    if seed is not None:
        asked["seed"] = seed
    return parse_section(Search, asked, "option")


def _budget(text: str) -> dict[str, float | None]:
    if (share := _SHARE.fullmatch(text)) and 0 < float(share[1]) <= 100:
        return {"percent": float(share[1])}
    if _COUNT.fullmatch(text) and (count := int(re.sub("[^0-9]", "", text))):
        return {"percent": None, "budget": count}
    raise InputError(
        f"--budget is a share up to 100%, such as 10%, or a whole number of tokens (calls, for "
        f"written answers), not {brief(text)}"
    )


def with_budget(experiment: Experiment, asked: Search) -> Experiment:
    """Price the grid, and refuse a budget that no search can keep."""
    plan, calibration = experiment.plan, asked.calibration
    if not plan.choices or plan.criteria:
        if calibration == "batch":
            raise InputError(
                "--calibration batch needs likelihoods of the same choices for every item, and "
                "isn't for judges; remove it"
            )
        calibration = "none"
    fitting = math.ceil(BATCH_TOKENS / max(1, experiment.longest.request.held_tokens))
    grid = grid_cost(experiment, min(BATCH_CASES, fitting))
    least = Halving(experiment, asked, lambda _: None).least_budget()
    percent = asked.percent or (None if asked.budget else _DEFAULT_PERCENT)
    budget = math.floor(grid * percent / 100) if percent else asked.budget
    if budget < least and not (asked.percent or asked.budget):
        # A grid this small costs little anyway.
        percent, budget = None, max(grid, least)
    update = {"calibration": calibration, "percent": percent, "budget": budget, "grid_tokens": grid}
    search = asked.model_copy(update=update)
    cells = len(plan.conditions) * len(plan.items) * plan.study.repeats
    if (records := round(cells * min(1, budget / grid))) > limits.RECORDS:
        raise InputError(
            f"This search would have about {records:,} records, and the limit is "
            f"{limits.RECORDS:,}. Lower --budget."
        )
    if budget < least:
        raise InputError(
            f"A budget of {budget:,} {unit_of(plan)} is too small: a search of this study needs "
            f"{least:,} at least. The whole grid takes about {grid:,}.\n"
            "Raise --budget, or score it all with `shotorder run`."
        )
    return replace(experiment, plan=plan.model_copy(update={"search": search}))


def describe_budget(plan: Plan, search: Search) -> str:
    wider = " With so few conditions it saves little; try more examples.sets, and orders: all."
    return (
        f"The search may spend {search.budget:,} {unit_of(plan)}, of about "
        f"{search.grid_tokens:,} for the whole grid. The reserved items come on top."
    ) + (wider if len(plan.conditions) < _FEW_CONDITIONS else "")

"""Which condition of a run is exported, with which calibration, and what stands behind it."""

from dataclasses import dataclass, replace
from pathlib import Path

from shotorder.errors import InputError, brief
from shotorder.report.search_finding import cautions, export_flags, verdict
from shotorder.running.standings import known, standings_of
from shotorder.search.merits import batch_offsets
from shotorder.search.tested import read_outcome
from shotorder.store.folder import PLAN, RunFolder
from shotorder.store.formats import Plan
from shotorder.store.results import read_full_grid, read_results


@dataclass(frozen=True)
class Choice:
    name: str
    chosen_by: str
    offsets: list[float] | None = None
    verdict: str | None = None
    warning: str | None = None


def choice_of(run: RunFolder, plan: Plan, name: str | None, calibration: str | None) -> Choice:
    if calibration not in (None, "none", "batch"):
        raise InputError(f"--calibration is none or batch, not {brief(calibration)}")
    if plan.confirmation:
        raise InputError(f"{run.path} tests another run's choice; export from the folder above it")
    if name:
        known([each.candidate for each in plan.conditions], name, "--choose")
    if plan.search and name in (None, run.search_log().choice):
        choice = _of_search(run, plan)
    else:
        choice = Choice(name, "name") if name else _of_grid(run, plan)
    if calibration == "none" and choice.offsets:
        return Choice(choice.name, "name")
    if calibration == "batch" and not choice.offsets:
        return replace(choice, offsets=_offsets(run, plan, choice.name), verdict=None)
    return choice


def _of_search(run: RunFolder, plan: Plan) -> Choice:
    outcome = read_outcome(run)
    warnings = list(cautions(plan, outcome))
    if flags := export_flags(outcome):
        warnings.append(f"Another prompt did at least as well. Export that with{flags}.")
    said = verdict(outcome, is_judge=bool(plan.criteria))
    return Choice(outcome.choice, "search", run.search_log().offsets, said, " ".join(warnings))


def _of_grid(run: RunFolder, plan: Plan) -> Choice:
    """What was last put to the test, or else the best on the run's own items."""
    for use in reversed(run.manifest().reserved_uses):
        folder = RunFolder(run.path / Path(use.folder).name)
        if (folder.path / PLAN).is_file() and (tested := folder.plan().confirmation):
            warning = f"This is what {use.folder} tested; the run's report says how it did."
            return Choice(tested.choice, "confirm", warning=warning)
    standings = standings_of(run, read_full_grid(run).without_failures())
    return Choice(
        max(standings.merits, key=standings.merits.__getitem__),
        standings.rule,
        warning=f"It has the best {standings.rule} on the run's own items, which flatters it. "
        "`shotorder confirm` tests it on reserved ones.",
    )


def _offsets(run: RunFolder, plan: Plan, name: str) -> list[float]:
    if not plan.choices or plan.criteria:
        raise InputError(
            "--calibration batch needs likelihoods of the same choices for every item, and isn't "
            "for judges; remove it"
        )
    items = plan.items
    if plan.search:
        log = run.search_log()
        items = log.items[: log.items_seen().get(name, 0)]
        if name not in log.rounds[-1].merits:
            raise InputError(f"The search scored too few items in {name} to calibrate it")
    return batch_offsets(read_results(run, plan, {name: items}).scores[0])

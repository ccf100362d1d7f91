"""Take a pinned study to its report, as a full run or as a search and the test of its choice."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from shotorder.backends.interface import Money
from shotorder.choose.halving import Halving
from shotorder.choose.space import anchors_of
from shotorder.errors import InputError
from shotorder.plan.experiment import Experiment
from shotorder.run.confirm import earlier_uses, record_use
from shotorder.run.opening import PinnedStudy
from shotorder.run.options import Observer, Options
from shotorder.run.run import answer_study
from shotorder.run.search_budget import describe_budget
from shotorder.store.folder import CONFIRMED, MANIFEST, PLAN, SEARCH, RunFolder
from shotorder.store.formats import Confirmation, Search


def _search_study(study: PinnedStudy, options: Options, observer: Observer) -> RunFolder:
    if options.smoke:
        raise InputError("A search has no smoke run; smoke its study file with `shotorder run`")

    def halving(experiment: Experiment, folder: RunFolder) -> Halving:
        plan, search = experiment.plan, cast(Search, experiment.plan.search)
        if search.held_back:
            observer.note(
                f"The study reserves no items, so {len(plan.reserved):,} are held back to test the "
                "choice. items.reserve sets another number."
            )
        if earlier_uses(folder, plan):
            observer.note(
                "Warning: a run beside this one has used the reserved items, so they are no longer "
                "held out. The verdict will say so."
            )
        observer.note(describe_budget(plan, search))
        return Halving(experiment, search, lambda log: folder.write(SEARCH, log.stored()))

    run = answer_study(study, options, observer, schedule_for=halving)
    run.refuse_unfinished()
    with run.locked():
        _confirm(run, study, options, observer)
    return run


def _earlier_test(reused: Path | None) -> Path | None:
    """The test of a search that is being reused, if it has begun."""
    test = RunFolder(reused / CONFIRMED) if reused else None
    if test and (test.path / MANIFEST).is_file() and test.manifest().status != "planned":
        return test.path
    return None


def _confirm(run: RunFolder, study: PinnedStudy, options: Options, observer: Observer) -> None:
    plan, manifest, choice = run.plan(), run.manifest(), str(run.search_log().choice)
    out = RunFolder(run.path / CONFIRMED)
    # Runs beside this one may have come since it began, so a frozen count of uses stands.
    begun = out.plan().confirmation if (out.path / PLAN).is_file() else None
    if manifest.reserved_uses and not begun:
        raise InputError(f"{out.path} is gone, and the reserved items are spent. Restore it.")
    first, zero_shot = anchors_of(plan)
    confirmation = Confirmation(
        run_plan_sha256=manifest.plan_sha256,
        baseline=first,
        choice=choice,
        chosen_by="search",
        earlier_uses=begun.earlier_uses if begun else earlier_uses(run, plan),
        zero_shot=zero_shot,
    )
    settings, private = manifest.settings, options.private
    if manifest.private_folder:
        private = private or (run.path / manifest.private_folder).resolve()
    test_options = replace(
        options,
        out=out.path,
        private=private and private.with_name(f"{private.name}-{CONFIRMED}"),
        resume=True,
        reuse=_earlier_test(options.reuse),
        inherited=Money(manifest.budget.get("usd"), manifest.price, manifest.cost_usd or 0),
        money=Money(options.money.cap or study.dataset.study.budget.usd, options.money.price),
        float32_check=options.float32_check and settings.get("float32_check", True),
    )
    if plan.record_kind == "scored":
        verify = settings["verify"] if options.verify is None else options.verify
        test_options = replace(test_options, engine=settings["engine"], verify=verify)
    observer.note(
        f"The search chose {choice}. Testing it on {len(plan.reserved):,} reserved items."
    )
    dataset = run.dataset(study.dataset.access)
    pinned = PinnedStudy(dataset, None, confirmation, None, study.private_request)
    answer_study(pinned, test_options, observer, partial(record_use, run))


def run_study(study: PinnedStudy, options: Options, observer: Observer) -> RunFolder:
    if study.confirmation and study.confirmation.is_of_search:
        raise InputError("That is a search's test of its choice; resume the folder above it")
    folder = (_search_study if study.search else answer_study)(study, options, observer)
    if not options.smoke:
        observer.stage("Writing the report")
        # Matplotlib takes a while to import, and only a finished run needs it.
        from shotorder.report.flips import write_flips
        from shotorder.report.write import write_report

        write_report([folder], folder.path, access=study.dataset.access)
        write_flips(folder, study.dataset)
    return folder

"""One run, from freezing the plan to the final manifest."""

from collections.abc import Callable
from contextlib import suppress

from shotorder.analysis.summary import summarise
from shotorder.design.experiment import Experiment
from shotorder.errors import CheckError, InputError, ShotorderError, first_line
from shotorder.hashing import sha256_file
from shotorder.running.attempt import Attempt, claim_private, holding, refuse_places
from shotorder.running.budget import Meter, enforce
from shotorder.running.crew import check_ready
from shotorder.running.loop import fill_run
from shotorder.running.opening import Opened
from shotorder.running.options import Observer, Options
from shotorder.running.smoke import SMOKE_ITEMS, project
from shotorder.store.folder import HASHED, MANIFEST, SUMMARY, RunFolder
from shotorder.store.results import read_results


def _derive(opened: Opened, options: Options, observer: Observer) -> Experiment:
    options.refuse_unused(opened.resources.study)
    refuse_places(options)
    if options.resume and options.out and (options.out / MANIFEST).is_file():
        # A run ends by the rules that it began with, even where its study file is named again.
        began_with = RunFolder(options.out).manifest().format
        opened = opened.in_format(began_with)
    observer.stage("Planning")
    return opened.plan()


def freeze_only(
    opened: Opened, options: Options, observer: Observer
) -> tuple[Experiment, RunFolder]:
    planned = _derive(opened, options, observer)
    with Meter() as meter, holding(planned, options, meter) as attempt:
        return planned, attempt.folder


def run_study(
    opened: Opened,
    options: Options,
    observer: Observer,
    on_frozen: Callable[[RunFolder], None] = lambda _: None,
) -> RunFolder:
    with Meter() as meter:
        planned = _derive(opened, options, observer)
        check_ready(planned, options, observer)
        with holding(planned, options, meter) as attempt:
            on_frozen(attempt.folder)
            if attempt.manifest.status != "complete":
                claim_private(attempt)
                _finish(planned, options, attempt, observer)
    if not options.smoke:
        observer.stage("Writing the report")
        from shotorder.report.write import write_report

        write_report([attempt.folder], attempt.folder.path, access=planned.resources.access)
    return attempt.folder


def _finish(planned: Experiment, options: Options, attempt: Attempt, observer: Observer) -> None:
    manifest, folder = attempt.manifest, attempt.folder
    manifest.status, manifest.failure, manifest.sha256 = "running", None, {}
    remedy = (
        f"Saved records are kept; `shotorder run --resume --out {folder.path}` goes on, with any "
        "--endpoint, --cache, --from or --allow flag given again."
    )
    try:
        attempt.save()
        _score(planned, options, attempt, observer)
        _seal(attempt)
        manifest.status = "complete"
        attempt.save()
    except BaseException as error:
        is_check = isinstance(error, CheckError)
        manifest.status = "failed"
        # Only a failed check is worded so that it can't quote data set text.
        manifest.failure = first_line(error) if is_check else type(error).__name__
        if isinstance(error, KeyboardInterrupt):
            manifest.status, manifest.failure = "interrupted", None
            observer.note(remedy)
        # On a full disk the manifest still says "running", which is no more complete.
        with suppress(OSError):
            _seal(attempt)
            attempt.save()
        if manifest.parity_failed or options.smoke:
            remedy = f"The evidence is in {folder.path}."
        if isinstance(error, ShotorderError | OSError):
            raise (CheckError if is_check else InputError)(f"{error}\n{remedy}") from None
        raise


def _seal(attempt: Attempt) -> None:
    paths = (attempt.folder.path / name for name in HASHED)
    attempt.manifest.sha256 = {path.name: sha256_file(path) for path in paths if path.is_file()}


def _score(planned: Experiment, options: Options, attempt: Attempt, observer: Observer) -> None:
    count = SMOKE_ITEMS if options.smoke else None
    workload = fill_run(planned, options, attempt, observer, count)
    results = read_results(attempt.folder)
    attempt.folder.write(SUMMARY, summarise(results))
    if options.smoke:
        attempt.save()
        projection = attempt.manifest.projection = project(planned, attempt.manifest, workload)
        budget = planned.plan.study.budget
        enforce(budget, projection["seconds"], projection["memory_gib"], "The projected full run")

"""One run, from freezing the plan to the final manifest."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from shotorder.backends.interface import Backend, RunnerConfig, RunnerInfo
from shotorder.errors import CheckError, InputError, ShotorderError, first_line
from shotorder.hashing import sha256_file
from shotorder.plan.experiment import Experiment
from shotorder.plan.schedule import OneRound, Schedule, count_cells, full_grid
from shotorder.run.attempt import Attempt, claim_private, open_run_folder, refuse_paths
from shotorder.run.budget import Meter, enforce
from shotorder.run.cost import Prices, describe_estimate, money_of, projected
from shotorder.run.distances import ballots_of, distances_of
from shotorder.run.engines import calls_an_endpoint, choose
from shotorder.run.executor import Executor, LocalExecutor
from shotorder.run.generated_probes import generate_probes
from shotorder.run.loop import Recorder, fill
from shotorder.run.method import Job, Method
from shotorder.run.opening import PinnedStudy
from shotorder.run.options import Observer, Options
from shotorder.run.ray_executor import RayExecutor, import_ray
from shotorder.run.reply_log import ReplyLog
from shotorder.run.reuse import EarlierRun, begin_reuse, count_reused, open_earlier
from shotorder.run.search_budget import describe_budget
from shotorder.run.verify import Sample
from shotorder.score.function import FunctionMetric
from shotorder.stats.summary import summary_of
from shotorder.store.folder import BALLOTS, DISTANCES, HASHED, MANIFEST, REPLIES, SUMMARY, RunFolder
from shotorder.store.formats import Manifest

SMOKE_ITEMS = 2
# How many cases a backend gets to check itself on.
_SAMPLE_CASES = 32


def project(
    method: Method, experiment: Experiment, smoke: Manifest, info: RunnerInfo, verified_tokens: int
) -> None:
    """Put the projection in the manifest, and hold it to the study's budget."""
    harness_seconds = smoke.verification.seconds if smoke.verification else 0
    # Starting, planning and loading happen once, whatever the number of items.
    fixed = max(0, smoke.total_seconds - smoke.scoring_seconds - harness_seconds)
    growing = method.project(experiment, smoke, info, verified_tokens)
    seconds = fixed + growing["scoring_seconds"] + growing["verifying_seconds"]
    smoke.projection = growing | {"fixed_seconds": fixed, "seconds": seconds}
    enforce(experiment.plan.study.budget, seconds, growing["memory_gib"], "The projected full run")


def freeze_only(
    study: PinnedStudy, options: Options, observer: Observer
) -> tuple[Experiment, RunFolder, str]:
    """Write the plan and load no weights. The text says what running it will cost."""
    run = _Run.plan(study, options, observer)
    with (
        Meter() as meter,
        open_run_folder(run.experiment, run.options, meter, run.study_file) as attempt,
    ):
        experiment, verify = run.experiment, attempt.manifest.settings["verify"]
        if search := experiment.plan.search:
            return experiment, attempt.folder, describe_budget(experiment.plan, search)
        cost = run.method.describe_cost(experiment, verify)
        if calls_an_endpoint(experiment.plan.study):
            cost += f" {describe_estimate(experiment, run.prices)}"
        return experiment, attempt.folder, cost


def answer_study(
    study: PinnedStudy,
    options: Options,
    observer: Observer,
    on_frozen: Callable[[RunFolder], None] = lambda _: None,
    schedule_for: Callable[[Experiment, RunFolder], Schedule] = lambda experiment, _: full_grid(
        experiment.plan
    ),
) -> RunFolder:
    """Plan and answer. `on_frozen` is called once the plan is on the disk."""
    with Meter() as meter:
        run = _Run.plan(study, options, observer)
        run.check()
        with open_run_folder(run.experiment, run.options, meter, run.study_file) as attempt:
            on_frozen(attempt.folder)
            if attempt.manifest.status != "complete":
                claim_private(attempt)
                schedule = schedule_for(run.experiment, attempt.folder)
                if options.smoke:
                    schedule = full_grid(run.experiment.plan, SMOKE_ITEMS)
                run.finish(attempt, schedule)
    return attempt.folder


@dataclass(frozen=True)
class _Run:
    experiment: Experiment
    backend: Backend
    method: Method
    options: Options
    observer: Observer
    earlier: EarlierRun | None
    study_file: Path | None

    @classmethod
    def plan(cls, study: PinnedStudy, options: Options, observer: Observer) -> "_Run":
        config = study.dataset.study
        engine = options.settings(config)["engine"]
        has_begun, begun = False, None
        if options.resume and options.out and (options.out / MANIFEST).is_file():
            # A run ends with the engine that it began with.
            begun = RunFolder(options.out).manifest()
            if has_begun := begun.status != "planned":
                engine = begun.settings.get("engine", engine)
        backend, method = choose(config, engine)
        options = options.for_backend(backend, method.needs)
        options = replace(options, money=money_of(config, options, begun))
        refuse_paths(options)
        private_request = study.private_request.read(config)
        connection = replace(options.connection, private_request=private_request)
        options = replace(options, connection=connection)
        observer.stage("Planning")
        experiment = study.plan(engine)
        for note in experiment.notes:
            observer.note(note)
        for caution in experiment.plan.cautions or []:
            observer.note(f"Caution: {caution.with_example}")
        if not has_begun:
            options = _with_default_verify(options, backend, experiment, observer)
        earlier = open_earlier(experiment.plan, options)
        study_file = study.private_request.study_file if private_request else None
        return cls(experiment, backend, method, options, observer, earlier, study_file)

    @property
    def prices(self) -> Prices:
        return Prices(self.experiment.plan.study, self.options.money, self.options.connection)

    def check(self) -> None:
        """Refuse what can be refused before a folder is made."""
        if isinstance(metric := self.experiment.reader.metric, FunctionMetric):
            metric.load()
        if self.options.ray:
            import_ray()
            return
        if self.backend.loads_weights:
            self.observer.stage("Fetching the model")
        self.backend.check(self.experiment.files, self.options.runtime)

    def finish(self, attempt: Attempt, schedule: Schedule) -> None:
        """Whatever happens, the manifest ends up saying how far the run came."""
        manifest, folder = attempt.manifest, attempt.folder
        manifest.status, manifest.failure, manifest.sha256 = "running", None, {}
        use = self.experiment.plan.confirmation
        resumed = folder.path.parent if use and use.is_of_search else folder.path
        remedy = (
            f"Saved records are kept. To go on, run `shotorder run --resume --out {resumed}`. "
            "Repeat any --endpoint, --cache, --from or --allow flag that you gave."
        )
        try:
            attempt.save()
            self._answer(attempt, schedule)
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
                self.observer.note(remedy)
            # On a full disk the manifest still says "running", which is no more complete.
            with suppress(OSError):
                _seal(attempt)
                attempt.save()
            if manifest.parity_failed or self.options.smoke:
                remedy = f"The evidence is in {folder.path}."
            if isinstance(error, ShotorderError | OSError):
                raise (CheckError if is_check else InputError)(f"{error}\n{remedy}") from None
            raise

    def _answer(self, attempt: Attempt, schedule: Schedule) -> None:
        experiment, manifest, is_smoke = self.experiment, attempt.manifest, self.options.smoke
        verify = manifest.settings["verify"]
        has_weights = self.backend.loads_weights or verify not in ("none", 0)
        if is_smoke and "verify" in self.backend.abilities and has_weights:
            verify = "all"
        recorder = Recorder(experiment, attempt)
        with closing(self._start_executor(attempt, verify)) as executor:

            def answer(schedule: Schedule, are_probes: bool) -> None:
                job = Job(
                    experiment,
                    executor,
                    attempt,
                    self.observer,
                    are_probes,
                    reuse,
                    self.options.connection.private_request,
                )
                fill(self.method, job, recorder, schedule, verify)

            self.method.begin(manifest, executor.info, verify)
            attempt.save()
            reuse = begin_reuse(attempt, experiment.plan, self.earlier, self.observer)
            if experiment.plan.generates_probes and attempt.private and not is_smoke:
                private = attempt.private
                generate_probes(experiment, executor, attempt.folder, private, self.observer)
            answer(schedule, are_probes=False)
            if count_cells(experiment.probe_cells()) and not is_smoke:
                answer(OneRound(experiment.probe_cells()), are_probes=True)
        count_reused(attempt.folder)
        if attempt.private:
            _write_distances(experiment, attempt.folder, attempt.private)
        attempt.folder.write(SUMMARY, summary_of(attempt.folder, experiment.plan))
        if is_smoke:
            attempt.save()
            project(self.method, experiment, manifest, executor.info, recorder.verified_tokens)
            tokens = projected(experiment, self.prices, manifest, schedule.cells)
            manifest.projection = (manifest.projection or {}) | tokens

    def _start_executor(self, attempt: Attempt, verify: str | int) -> Executor:
        experiment, options, manifest = self.experiment, self.options, attempt.manifest
        if self.backend.loads_weights:
            self.observer.stage("Loading and checking the model")
        elif self.method.needs == "score":
            self.observer.stage("Checking the server, and measuring its noise")
        sample = Sample(full_grid(experiment.plan).cells, _SAMPLE_CASES)
        config = RunnerConfig(
            self.method.needs,
            experiment.plan,
            experiment.dataset,
            experiment.files,
            manifest.settings | {"verify": verify},
            options.runtime,
            experiment.longest,
            list(experiment.cases(sample.cells)),
            manifest.noise,
            options.money,
            attempt.private,
        )
        if options.ray:
            return RayExecutor(self.backend, config, options.ray, options.workers)
        return LocalExecutor(self.backend, config)


def _write_distances(experiment: Experiment, folder: RunFolder, private: Path) -> None:
    plan = experiment.plan
    saved = ReplyLog(private / REPLIES).saved if plan.has_distances or plan.has_ballots else {}
    texts = {key: reply.text for key, reply in saved.items() if not reply.failure}
    if plan.has_distances:
        folder.write(DISTANCES, distances_of(experiment, folder, texts.__getitem__).stored())
    if plan.has_ballots:
        folder.write(BALLOTS, ballots_of(experiment, texts.get).stored())


def _with_default_verify(
    options: Options, backend: Backend, experiment: Experiment, observer: Observer
) -> Options:
    if options.verify is not None or experiment.dataset.study.scoring.verify in ("none", 0):
        return options
    if not (reason := backend.why_not_verify(experiment.files)):
        return options
    observer.note(f"lm-eval will verify nothing, as {reason}. --verify N gets and loads them.")
    return replace(options, verify="none")


def _seal(attempt: Attempt) -> None:
    paths = (attempt.folder.path / name for name in HASHED)
    attempt.manifest.sha256 = {path.name: sha256_file(path) for path in paths if path.is_file()}

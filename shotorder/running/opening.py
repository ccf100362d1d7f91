"""Open what the user named: a study file, a bundled study, or a frozen plan."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from shotorder.data.files import Access
from shotorder.data.resources import Resources, pin_study
from shotorder.data.task_files import open_task
from shotorder.design.conditions import refuse_oversize
from shotorder.design.draw import planned_shots
from shotorder.design.experiment import Experiment
from shotorder.design.factor import ItemProfile
from shotorder.design.planner import plan_experiment
from shotorder.design.selection import SELECTORS
from shotorder.errors import CheckError, registered
from shotorder.prompts.metrics import METRICS
from shotorder.running.choose import choose
from shotorder.running.private_request import PrivateRequest
from shotorder.running.search_budget import with_budget
from shotorder.store.difference import difference
from shotorder.store.folder import RunFolder, read_json, read_plan
from shotorder.store.formats import Confirmation, Plan, Search
from shotorder.store.upgrade import is_old
from shotorder.study.load import BUNDLED_STUDIES, REFERENCE_PLAN, REFERENCE_STUDY, read_study
from shotorder.study.request import private_fields, published
from shotorder.study.schema import StudyConfig


@dataclass(frozen=True)
class PinnedStudy:
    resources: Resources
    # The plan file that the derived plan must equal, if there is one.
    frozen: Path | None
    confirmation: Confirmation | None = None
    # Planning fills in what depends on the data.
    search: Search | None = None
    private_request: PrivateRequest = field(default_factory=PrivateRequest)

    def plan(self, engine: str | None = None) -> Experiment:
        """Derive the plan, and refuse it if it isn't the frozen one."""
        experiment = self.derive(engine, is_frozen=bool(self.frozen))
        if self.frozen:
            _refuse_other_plan(experiment.plan, self.frozen)
        return experiment

    def derive(self, engine: str | None = None, *, is_frozen: bool) -> Experiment:
        """With the tokens of `engine`, or else of the study's own."""
        resources, study = self.resources, self.resources.study
        if study.scoring.harness_task:
            open_task(study.scoring.harness_task, resources.base, resources.access, None)
        # Before the tokenizer is loaded, so that a huge design is refused at once.
        # The number of option orders depends on the data, so their size is checked with it.
        if not (study.vary and study.vary.option_order):
            shots, items = planned_shots(study), study.items.count or 1
            refuse_oversize(study, ItemProfile(), shots, items, is_search=bool(self.search))
        backend, method = choose(study, engine or study.scoring.engine)
        encoder = method.encoder(backend.tokenizer(resources))
        with resources.access.reading():
            experiment = plan_experiment(
                resources, encoder, self.confirmation, self.search, is_frozen=is_frozen
            )
            if search := experiment.plan.search:
                experiment = with_budget(experiment, search)
        return experiment


def _refuse_other_plan(plan: Plan, frozen: Path) -> None:
    stored = read_plan(frozen)
    ours, theirs = plan.comparable_with(stored), stored.stored()
    if ours == theirs:
        return
    remedy = "Restore that file, or run a study file."
    if is_old(read_json(frozen)):
        remedy = (
            "An earlier release wrote that plan, and today's rules may read its data differently. "
            "Run its study file again."
        )
    raise CheckError(
        f"The plan derived from the rules differs from {frozen}, at "
        f"{difference(ours, theirs, 'plan')}.\n{remedy}"
    )


def open_study(target: str | Path | None, access: Access) -> PinnedStudy:
    path = Path(target or REFERENCE_STUDY)
    if not path.is_file():
        path = BUNDLED_STUDIES.get(str(path), path)
    if path.suffix.lower() == ".json":
        run, plan = RunFolder(path.parent), read_plan(path)
        resources = Resources(plan.study, run.study_folder(), access)
        private_request = PrivateRequest.of_run(run)
        return PinnedStudy(resources, path, plan.confirmation, plan.search, private_request)
    is_reference = path.resolve() == REFERENCE_STUDY.resolve()
    study = pinned(read_study(path), path, access)
    return replace(study, frozen=REFERENCE_PLAN if is_reference else None)


def pinned(study: StudyConfig, file: Path | None, access: Access) -> PinnedStudy:
    """Without a file, the study's paths start at the working directory."""
    origin = file or "The study"
    backend, _ = choose(study, study.scoring.engine, f"{origin}: scoring.engine")
    registered(SELECTORS, study.examples.select or "random", f"{origin}: examples.select")
    registered(METRICS, study.reply_settings.match or "text", f"{origin}: generation.match")
    private_request = PrivateRequest(file, private_fields(study))
    resources = pin_study(published(study), file.parent if file else Path(), access, backend.pin)
    return PinnedStudy(resources, None, private_request=private_request)

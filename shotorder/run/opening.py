"""Open what the user named: a study file, a bundled study, or a frozen plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from shotorder.backends.embedding import embedder
from shotorder.data.dataset import Dataset, pin_study
from shotorder.data.files import Access
from shotorder.data.model_files import ModelFiles
from shotorder.data.task_files import open_task
from shotorder.errors import CheckError, InputError, registered
from shotorder.plan.conditions import refuse_oversize
from shotorder.plan.draw import planned_shots
from shotorder.plan.experiment import Experiment
from shotorder.plan.factors import ItemProfile
from shotorder.plan.planner import plan_experiment
from shotorder.plan.retrieval import Retrieval
from shotorder.plan.selection import SELECTORS
from shotorder.run.engines import choose
from shotorder.run.search_budget import with_budget
from shotorder.score.metrics import METRICS
from shotorder.store.folder import MANIFEST, RunFolder, read_json, read_plan
from shotorder.store.formats import Confirmation, Plan, Search
from shotorder.store.parsing import difference
from shotorder.store.upgrade import is_old
from shotorder.study.load import BUNDLED_STUDIES, REFERENCE_PLAN, REFERENCE_STUDY, read_study
from shotorder.study.request import fields_sha256, private_fields, published
from shotorder.study.schema import NEAREST, StudyConfig
from shotorder.study.values import RowId

_REMEDY = (
    "Name the study file that the run began with: as the argument of `run` or `search`, or with "
    "--study for `confirm` and `check`."
)


@dataclass(frozen=True)
class PrivateRequest:
    study_file: Path | None = None
    # Empty unless the study was just read.
    fields: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of_run(cls, run: RunFolder, study_file: Path | None = None) -> "PrivateRequest":
        """`study_file` replaces the one that the run's manifest names."""
        name = run.manifest().study_file if (run.path / MANIFEST).is_file() else None
        return cls(study_file or ((run.path / name).resolve() if name else None))

    def read(self, study: StudyConfig) -> Mapping[str, Any]:
        """The fields that the plan's `study` has the hash of."""
        pinned = study.reply_settings.request_sha256
        if not pinned or fields_sha256(self.fields) == pinned:
            return self.fields
        if not (self.study_file and self.study_file.is_file()):
            missing = f"{self.study_file} is gone" if self.study_file else "no study file is known"
            raise InputError(
                "The plan has only a hash of some fields of generation.request, and "
                f"{missing}. {_REMEDY}"
            )
        fields = private_fields(read_study(self.study_file))
        if fields_sha256(fields) != pinned:
            raise InputError(
                f"generation.request in {self.study_file} isn't what the plan has a hash of. "
                f"{_REMEDY}"
            )
        return fields


@dataclass(frozen=True)
class PinnedStudy:
    dataset: Dataset
    # The plan file that the derived plan must equal, if there is one.
    frozen: Path | None
    confirmation: Confirmation | None = None
    # Planning fills in what depends on the data.
    search: Search | None = None
    private_request: PrivateRequest = field(default_factory=PrivateRequest)
    # As `Plan.retrieved`, of the plan that is replayed.
    retrieved: Mapping[str, Sequence[RowId]] | None = None

    @cached_property
    def files(self) -> ModelFiles:
        return ModelFiles(self.dataset.study, self.dataset.base, self.dataset.access)

    def fetch(self) -> None:
        self.dataset.fetch()
        if self.dataset.study.model.sha256 and not self.dataset.study.model.python:
            self.files.folder(weights=True)

    def plan(self, engine: str | None = None) -> Experiment:
        """Derive the plan, and refuse it if it isn't the frozen one."""
        experiment = self.derive(engine, is_frozen=bool(self.frozen))
        if self.frozen:
            _refuse_other_plan(experiment.plan, self.frozen)
        return experiment

    def derive(self, engine: str | None = None, *, is_frozen: bool) -> Experiment:
        """Derive the plan with the tokenizer of `engine`, or else of the study's own engine."""
        dataset, study = self.dataset, self.dataset.study
        if study.scoring.harness_task:
            open_task(study.scoring.harness_task, dataset.base, dataset.access, None)
        # Before the tokenizer is loaded, so that a huge design is refused at once.
        # The number of option orders depends on the data, so their size is checked with it.
        if not (study.vary and study.vary.option_order):
            shots, items = planned_shots(study), study.items.count or 1
            refuse_oversize(study, ItemProfile(), shots, items, is_search=bool(self.search))
        backend, method = choose(study, engine or study.scoring.engine)
        encoder = method.encoder(backend.tokenizer(self.files))
        with dataset.access.reading():
            experiment = plan_experiment(
                dataset,
                self.files,
                encoder,
                self.confirmation,
                self.search,
                retrieval=Retrieval(embedder(dataset), self.retrieved or {}),
                is_frozen=is_frozen,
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


def study_path(target: str | Path | None) -> Path:
    path = Path(target or REFERENCE_STUDY)
    return path if path.is_file() else BUNDLED_STUDIES.get(str(path), path)


def open_study(target: str | Path | None, access: Access) -> PinnedStudy:
    path = study_path(target)
    if path.suffix.lower() == ".json":
        run, plan = RunFolder(path.parent), read_plan(path)
        dataset = Dataset(plan.study, run.study_folder(), access)
        private_request = PrivateRequest.of_run(run)
        return PinnedStudy(
            dataset, path, plan.confirmation, plan.search, private_request, plan.retrieved
        )
    is_reference = path.resolve() == REFERENCE_STUDY.resolve()
    study = pinned(read_study(path), path, access)
    return replace(study, frozen=REFERENCE_PLAN if is_reference else None)


def pinned(study: StudyConfig, file: Path | None, access: Access) -> PinnedStudy:
    """Pin a study. Without a file, its paths start at the working directory."""
    origin = file or "The study"
    backend, _ = choose(study, study.scoring.engine, f"{origin}: scoring.engine")
    registered(
        {**SELECTORS, NEAREST: None},
        study.examples.select or "random",
        f"{origin}: examples.select",
    )
    if isinstance(match := study.reply_settings.match, str):
        registered(METRICS, match, f"{origin}: generation.match")
    private_request = PrivateRequest(file, private_fields(study))
    dataset = pin_study(published(study), file.parent if file else Path(), access, backend.pin)
    return PinnedStudy(dataset, None, private_request=private_request)

"""Open what the user named: a study file, a bundled study, or a frozen plan."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shotorder.data.files import Access
from shotorder.data.resources import Resources, pin_study
from shotorder.data.task_files import open_task
from shotorder.design.experiment import Experiment
from shotorder.errors import CheckError, brief
from shotorder.store.folder import RunFolder, read_plan
from shotorder.store.formats import Confirmation
from shotorder.store.versions import document_of
from shotorder.study.load import BUNDLED_STUDIES, REFERENCE_PLAN, REFERENCE_STUDY, read_study


@dataclass(frozen=True)
class Opened:
    resources: Resources
    # The plan file that the derived plan must equal, if there is one.
    frozen: Path | None
    confirmation: Confirmation | None = None

    def in_format(self, version: int) -> "Opened":
        """The same study under another format's rules, which no longer give its frozen plan."""
        if version == self.resources.format:
            return self
        return replace(self, resources=replace(self.resources, format=version), frozen=None)

    def plan(self) -> Experiment:
        resources = self.resources
        if harness_task := resources.study.scoring.harness_task:
            open_task(harness_task, resources.base, resources.access, None)
        planned = Experiment(resources, self.confirmation)
        ours = document_of(planned.plan)
        if self.frozen and ours != (theirs := document_of(read_plan(self.frozen))):
            raise CheckError(
                f"The plan derived from the rules differs from {self.frozen}, at "
                f"{difference(ours, theirs, 'plan')}.\nRestore that file, or run a study file."
            )
        return planned


def open_study(target: str | Path | None, access: Access) -> Opened:
    path = Path(target or REFERENCE_STUDY)
    if not path.is_file():
        path = BUNDLED_STUDIES.get(str(path), path)
    if path.suffix.lower() == ".json":
        base = RunFolder(path.parent).study_folder()
        plan = read_plan(path)
        return Opened(Resources(plan.study, base, access, plan.format), path, plan.confirmation)
    is_reference = path.resolve() == REFERENCE_STUDY.resolve()
    resources = pin_study(read_study(path), path.parent, access)
    return Opened(resources, REFERENCE_PLAN if is_reference else None)


def difference(ours: Any, theirs: Any, place: str) -> str:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in {**ours, **theirs}:
            if ours.get(key) != theirs.get(key):
                return difference(ours.get(key), theirs.get(key), f"{place}.{key}")
    if isinstance(ours, list) and isinstance(theirs, list):
        for index, (one, other) in enumerate(zip(ours, theirs, strict=False)):
            if one != other:
                return difference(one, other, f"{place}[{index}]")
    return f"{place}: {brief(ours, 30)} against {brief(theirs, 30)}"

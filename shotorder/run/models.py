"""Run one study with each of several models, in folders that a joint report can compare."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from shotorder import limits
from shotorder.backends.interface import Money
from shotorder.data.files import Access
from shotorder.errors import InputError
from shotorder.paths import relative_path
from shotorder.run.attempt import is_run
from shotorder.run.engines import calls_an_endpoint, choose
from shotorder.run.opening import PinnedStudy, pinned, study_path
from shotorder.run.options import Observer, Options
from shotorder.run.study import run_study
from shotorder.store.folder import RunFolder
from shotorder.study.load import read_study
from shotorder.study.schema import Model, StudyConfig

# The rest of `model` describes one particular model.
_SHARED_KEYS = {"dtype", "attention", "bos", "hosted"}


def with_models(target: str | None, names: Sequence[str], access: Access) -> list[PinnedStudy]:
    """Pin every model before any runs, so that a misspelt name costs nothing."""
    path = study_path(target)
    if path.suffix.lower() == ".json":
        raise InputError("A frozen plan has its model already. Give --model a study file instead.")
    study = read_study(path)
    if study.model.python:
        raise InputError("This study's model is a Python function, so --model can't replace it")
    if len(set(names)) < len(names) or len(names) > limits.COMPARED_RUNS:
        raise InputError(f"Name each --model once, and at most {limits.COMPARED_RUNS} of them")
    if len(names) > 1 and (study.judge or not (study.data.label or study.task)):
        raise InputError(
            "Models are compared by accuracy, so the study needs labels and can't be a judge's. "
            "Run it with one --model at a time."
        )
    return [pinned(_with_model(study, name, path), path, access) for name in names]


def _with_model(study: StudyConfig, name: str, file: Path) -> StudyConfig:
    if name == study.model.id:
        return study
    if not calls_an_endpoint(study) and Path(name).is_dir():
        name = relative_path(Path(name).resolve(), file.parent.resolve()).as_posix()
    kept = study.model.model_dump(include=_SHARED_KEYS, exclude_unset=True)
    return study.model_copy(update={"model": Model(id=name, **kept)})


def run_each(
    studies: Sequence[PinnedStudy], parent: Path, options: Options, observer: Observer
) -> Iterator[RunFolder]:
    """All the runs share one cost cap. Their private folders lie outside `parent`."""
    if is_run(parent):
        raise InputError(f"{parent} is a run already; choose another --out")
    first, private = studies[0].dataset.study, options.private
    writes = choose(first, first.scoring.engine)[1].needs == "generate"
    if not private and (writes or "generated" in first.probes):
        private = parent.resolve().with_name(f"{parent.resolve().name}-private")
    spent = 0.0
    for number, study in enumerate(studies, 1):
        model = study.dataset.study.model.id
        name = "-".join([str(number), *re.findall("[A-Za-z0-9.]+", Path(model).name)])[:80]
        observer.note(f"Model {number} of {len(studies)}: {model}")
        money = Money(spent_before=spent)
        own = replace(
            options, out=parent / name, private=private and private / name, inherited=money
        )
        folder = run_study(study, own, observer)
        spent += folder.manifest().cost_usd or 0
        yield folder

"""What `check` reads: a judge's run or a score file, and likewise its baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shotorder.data.files import Access
from shotorder.data.pins import pin_data
from shotorder.data.resources import Resources
from shotorder.errors import InputError
from shotorder.judge.file_options import FileOptions
from shotorder.judge.from_file import ScoreFile
from shotorder.judge.from_run import run_rationales, run_scores
from shotorder.judge.schema import DEFAULT_RULE, Rule
from shotorder.judge.scores import Rationales, Scores
from shotorder.judge.study_texts import StudyTexts, criterion_of
from shotorder.judge.unordered import with_classes
from shotorder.running.private_request import PrivateRequest
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Plan
from shotorder.study.judge import Criterion
from shotorder.study.load import read_study
from shotorder.study.request import private_fields
from shotorder.study.schema import StudyConfig


@dataclass(frozen=True)
class CheckOptions:
    source: Path
    settings: dict[str, Any]
    access: Access
    out: Path | None = None
    json: Path | None = None
    scale: tuple[float, float] | None = None
    study: Path | None = None
    private: Path | None = None
    # The model that explains, if one is to.
    explainer: str | None = None
    endpoint: str | None = None
    file: FileOptions = field(default_factory=FileOptions)
    baseline: Path | None = None
    rule: Rule = DEFAULT_RULE
    # Each use of --limit.
    limits: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        """Model-written text can quote the data, so it stays out of a run folder."""
        if self.out:
            return self.out
        if not self.source.is_dir():
            return self.source.with_name(f"{self.source.stem}-check")
        run = self.source.resolve()
        return run.with_name(f"{run.name}-check") if self.explainer else self.source


@dataclass(frozen=True)
class CheckInput:
    parts: list[Scores]
    rationales: Rationales
    study: StudyConfig | None
    # None for a score file.
    plan: Plan | None = None
    # Of a score file with `--study`: the criteria, by the names that the file gives them.
    criteria: dict[str | None, Criterion] = field(default_factory=dict)
    maybe_truncated: int = 0
    # The fields of `generation.request` that could be secret. Only `--explain` reads a run's.
    private_request: Mapping[str, Any] = field(default_factory=dict, repr=False)


def read_input(request: CheckOptions) -> CheckInput:
    with request.access.reading():
        if request.source.is_dir():
            return _read_run(request, request.access)
        return _read_file(request, {})


def read_baseline(
    request: CheckOptions, baseline: Path, criteria: dict[str | None, Criterion]
) -> CheckInput:
    """A score file's options are read by the `criteria` of the one that it is compared with."""
    if baseline.is_dir() != request.source.is_dir():
        raise InputError("--baseline compares a run with a run, or a score file with a score file")
    if baseline.resolve() == request.source.resolve():
        raise InputError(
            "--baseline names the input itself; give the scores from before the change"
        )
    request = replace(request, source=baseline, study=None, explainer=None)
    # A change may have edited the data in place, and a baseline needs only its scores.
    return _read_run(request, None) if baseline.is_dir() else _read_file(request, criteria)


def _read_run(request: CheckOptions, access: Access | None) -> CheckInput:
    folder = RunFolder.open(request.source)
    if request.study and not request.explainer:
        raise InputError("With a run, --study is only for --explain, whose requests may need it")
    if request.file.is_given:
        raise InputError("--columns, --values and --sides are for a score file, not a run")
    parts = [
        x if x.is_nominal else replace(x, scale=request.scale or x.scale)
        for x in run_scores(folder, access)
    ]
    plan = folder.plan()
    run = CheckInput(parts, {}, plan.study, plan, maybe_truncated=folder.manifest().maybe_truncated)
    if not (request.explainer and plan.record_kind == "written"):
        return run
    if not request.private:
        raise InputError("--explain reads the judge's replies; name their folder with --private")
    return replace(
        run,
        rationales=run_rationales(folder, request.private),
        private_request=PrivateRequest.of_run(folder, request.study).read(plan.study),
    )


def _read_file(request: CheckOptions, criteria: dict[str | None, Criterion]) -> CheckInput:
    if request.private:
        raise InputError("--private is for a run; a score file has a `rationale` column")
    file, study, texts = ScoreFile(request.source, request.file), None, None
    if request.study:
        study, base = read_study(request.study), request.study.parent
        if not study.judge:
            raise InputError(f"{request.study} has no `judge`, so its examples have no scores")
        pinned = study.model_copy(update={"data": pin_data(study.data, base, request.access)})
        texts = StudyTexts(Resources(pinned, base, request.access))
    parts = [
        replace(x, is_scale_observed=not request.scale) for x in file.scores(request.scale, texts)
    ]
    if texts:
        criteria = {part.criterion: criterion_of(part, texts) for part in parts}
    parts = [
        with_classes(x, criteria[x.criterion]) if x.criterion in criteria else x for x in parts
    ]
    private = private_fields(study) if study else {}
    return CheckInput(parts, file.rationales, study, criteria=criteria, private_request=private)

"""One use of the gate: read a run or a score file, write the report, and log what happened."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from shotorder.atomic import write_atomically
from shotorder.data.files import Access
from shotorder.data.pins import pin_data
from shotorder.data.resources import Resources
from shotorder.errors import InputError, ShotorderError
from shotorder.hashing import sha256_file
from shotorder.judge.assess import check, with_majorities
from shotorder.judge.explain import explain
from shotorder.judge.file_options import FileOptions
from shotorder.judge.from_file import ScoreFile
from shotorder.judge.from_run import run_rationales, run_scores
from shotorder.judge.schema import Explanation, Report, Settings
from shotorder.judge.scores import Rationales, Scores
from shotorder.judge.study_texts import StudyTexts
from shotorder.report.consistency import write_page
from shotorder.report.provenance import provenance
from shotorder.running.explaining import asking
from shotorder.running.places import is_private_file, refuse_other_run
from shotorder.store.folder import ANALYSIS, HASHED, MANIFEST, PLAN, REPORT, RunFolder
from shotorder.store.formats import json_text
from shotorder.store.line_file import LineFile
from shotorder.study.load import parse_section, read_study
from shotorder.study.schema import StudyConfig

JSON, PAGE, LOG = "consistency.json", "consistency.html", "check-log.jsonl"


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

    @property
    def folder(self) -> Path:
        """Model-written text can quote the data, so it stays out of a run folder."""
        if self.out:
            return self.out
        if not self.source.is_dir():
            return self.source.with_name(f"{self.source.stem}-check")
        run = self.source.resolve()
        return run.with_name(f"{run.name}-check") if self.explainer else self.source


def check_judge(request: CheckOptions) -> Report:
    if not request.source.exists():
        raise InputError(f"{request.source}: no such run or score file")
    _refuse_places(request)
    request.folder.mkdir(parents=True, exist_ok=True)
    log = LineFile(request.folder / LOG)
    log.drop_torn_line()

    def record(event: str, content: Any) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        log.append([{"format": 1, "time": now, "event": event, event: content}])

    inputs = dict(_inputs(request))
    given = {"sha256": inputs, "settings": request.settings, "scale": request.scale}
    record("inputs", given | request.file.as_json())
    try:
        report = _check(request, inputs)
    except ShotorderError as error:
        record("error", str(error))
        raise
    record("report", report.model_dump())
    return report


def _refuse_places(request: CheckOptions) -> None:
    source = request.source.resolve()
    written = [each.resolve() for each in (request.folder, request.json) if each]
    if request.explainer and any(each.is_relative_to(source) for each in written):
        raise InputError(
            "--explain can quote the data, so --out and --json must lie outside the run"
        )
    refuse_other_run(request.folder, source, "--out")
    if not request.json:
        return
    target = request.json.resolve()
    refuse_other_run(target.parent, source, "--json")
    kept = [source, *(source / name for name in (PLAN, MANIFEST, ANALYSIS, REPORT, *HASHED))]
    kept += [request.folder.resolve() / name for name in (LOG, PAGE)]
    if request.study:
        kept.append(request.study.resolve())
    if target in kept or is_private_file(target):
        raise InputError(f"--json {request.json} would overwrite an input; choose another file")


def _inputs(request: CheckOptions) -> Iterator[tuple[str, str]]:
    files = [request.source / name for name in (PLAN, *HASHED)] + [request.source, request.study]
    return ((each.name, sha256_file(each)) for each in files if each and each.is_file())


def _check(request: CheckOptions, inputs: dict[str, str]) -> Report:
    settings = parse_section(Settings, request.settings, "option")
    if sorted(settings.classes, reverse=True) != list(settings.classes):
        raise InputError("--classes goes from the highest share to the lowest, as in 0.9 0.75 0.5")
    if request.scale and not -1e12 <= request.scale[0] < request.scale[1] <= 1e12:
        raise InputError("--scale needs the lowest score, then the highest")
    if request.source.is_dir():
        folder = RunFolder.open(request.source)
        with request.access.reading():
            parts, said = _read_run(folder, request)
        title, origin = folder.plan().study.name, list(provenance(folder))
    else:
        with request.access.reading():
            parts, said = _read_file(request)
        title, origin = request.source.name, [(f"{k} SHA-256", v) for k, v in inputs.items()]
    parts = with_majorities(parts, settings)
    report = check(parts, settings)
    if request.explainer:
        report.explanation = _explained(request, report, parts, said)
    write_atomically(request.json or request.folder / JSON, json_text(report.model_dump()))
    write_page(request.folder / PAGE, report, parts, title, origin)
    return report


def _read_run(folder: RunFolder, request: CheckOptions) -> tuple[list[Scores], Rationales]:
    if request.study:
        raise InputError("--study is for a score file; a run names its own")
    if request.file.is_given:
        raise InputError("--columns, --values and --sides are for a score file, not a run")
    parts = [replace(x, scale=request.scale or x.scale) for x in run_scores(folder, request.access)]
    if not (request.explainer and folder.plan().record_kind == "written"):
        return parts, {}
    if not request.private:
        raise InputError("--explain reads the judge's replies; name their folder with --private")
    return parts, run_rationales(folder, request.private)


def _read_file(request: CheckOptions) -> tuple[list[Scores], Rationales]:
    if request.private:
        raise InputError("--private is for a run; a score file has a `rationale` column")
    file, texts = ScoreFile(request.source, request.file), None
    if request.study:
        study, base = read_study(request.study), request.study.parent
        if not study.judge:
            raise InputError(f"{request.study} has no `judge`, so its examples have no scores")
        pinned = study.model_copy(update={"data": pin_data(study.data, base, request.access)})
        texts = StudyTexts(Resources(pinned, base, request.access))
    return list(file.scores(request.scale, texts)), file.rationales


def _explained(
    request: CheckOptions, report: Report, parts: list[Scores], said: Rationales
) -> Explanation:
    model = str(request.explainer)
    study: StudyConfig | None
    if request.source.is_dir():
        study = RunFolder.open(request.source).plan().study
    else:
        study = read_study(request.study) if request.study else None
    with asking(model, request.endpoint, study) as ask:
        return explain(report, parts, said, model, ask)

"""One use of the gate: read a run or a score file, write the report, and log what happened."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from shotorder.atomic import write_atomically
from shotorder.backends.endpoint import Endpoint
from shotorder.backends.interface import Connection
from shotorder.data.dataset import Dataset
from shotorder.data.files import Access
from shotorder.data.pins import pin_data
from shotorder.errors import InputError, ShotorderError, brief
from shotorder.gate.assess import with_majorities
from shotorder.gate.baseline import (
    Baseline,
    between_files,
    between_runs,
    changed_items,
    without_items,
)
from shotorder.gate.decision import GateRule, check
from shotorder.gate.explain import Ask, explain
from shotorder.gate.file_rows import FileOptions
from shotorder.gate.from_file import ScoreFile
from shotorder.gate.from_run import run_rationales, run_scores
from shotorder.gate.limits import GivenLimits, typed_gate
from shotorder.gate.schema import DEFAULT_RULE, Report, Rule, Settings
from shotorder.gate.scores import Rationales, Scores, with_classes
from shotorder.gate.study import check_study, refuse_one_order
from shotorder.gate.study_texts import StudyTexts, criterion_of
from shotorder.hashing import sha256_file
from shotorder.prompt.thinking import without_thinking
from shotorder.report.consistency import write_page
from shotorder.report.gate import as_markdown, write_checks_page
from shotorder.report.provenance import provenance
from shotorder.run.attempt import is_private_file, refuse_other_run
from shotorder.run.engines import endpoint_settings
from shotorder.run.opening import PrivateRequest
from shotorder.store.folder import ANALYSIS, HASHED, MANIFEST, PLAN, REPORT, RunFolder
from shotorder.store.formats import Plan
from shotorder.store.json_text import json_text
from shotorder.store.line_files import LineFile
from shotorder.store.results import Results, read_parts
from shotorder.study.generation import Generation
from shotorder.study.judge import Criterion
from shotorder.study.load import parse_section, read_study
from shotorder.study.request import private_fields, restored
from shotorder.study.schema import Gate, StudyConfig

_LEAST_TOKENS = 2_000
# These hold a judge's reply to its form, which an explanation doesn't have.
_SHAPING = ("response_format", "stop", "grammar", "json_schema", "logit_bias", "tool")
_SHAPING_IN_VLLM = ("guided_", "structured_outputs")
JSON, PAGE, LOG = "consistency.json", "consistency.html", "check-log.jsonl"
MARKDOWN = "consistency.md"
_BASELINE = "baseline "
# The settings that shape the report under either rule, but decide under `classes` alone.
_OF_CLASSES = {"threshold", "classes"}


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


def _read_input(request: CheckOptions) -> CheckInput:
    with request.access.reading():
        if request.source.is_dir():
            return _read_run(request, request.access)
        return _read_file(request, {})


def _refuse_baseline(request: CheckOptions, baseline: Path) -> None:
    if baseline.is_dir() != request.source.is_dir():
        raise InputError("--baseline compares a run with a run, or a score file with a score file")
    if baseline.resolve() == request.source.resolve():
        raise InputError(
            "--baseline names the input itself; give the scores from before the change"
        )


def _read_baseline(
    request: CheckOptions, baseline: Path, criteria: dict[str | None, Criterion]
) -> CheckInput:
    """A score file's options are read by the `criteria` of the one that it is compared with."""
    _refuse_baseline(request, baseline)
    request = replace(request, source=baseline, study=None, explainer=None)
    # A change may have edited the data in place, and a baseline needs only its scores.
    return _read_run(request, None) if baseline.is_dir() else _read_file(request, criteria)


def _read_run(request: CheckOptions, access: Access | None) -> CheckInput:
    folder = RunFolder.open(request.source)
    if request.study and not request.explainer:
        raise InputError("With a run, --study is only for --explain, whose requests may need it")
    if request.file.is_given:
        raise InputError(
            "--columns, --values, --sides and --encoding are for a score file, not a run"
        )
    parts = [
        scores if scores.is_nominal else replace(scores, scale=request.scale or scores.scale)
        for scores in run_scores(folder, access)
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
        texts = StudyTexts(Dataset(pinned, base, request.access))
    parts = [
        replace(scores, is_scale_observed=not request.scale)
        for scores in file.scores(request.scale, texts)
    ]
    if texts:
        criteria = {part.criterion: criterion_of(part, texts) for part in parts}
    parts = [
        with_classes(scores, criteria[scores.criterion]) if scores.criterion in criteria else scores
        for scores in parts
    ]
    private = private_fields(study) if study else {}
    return CheckInput(parts, file.rationales, study, criteria=criteria, private_request=private)


@contextmanager
def _asking(
    model: str, address: str | None, study: StudyConfig | None, private: Mapping[str, Any]
) -> Iterator[Ask]:
    """Ask `model` with the request of `study`, if that is a hosted model's."""
    settings = (endpoint_settings(study) if study else None) or Generation(temperature=None)
    settings = restored(settings, private)
    dropped = _SHAPING + _SHAPING_IN_VLLM
    request = {k: v for k, v in (settings.request or {}).items() if not k.startswith(dropped)}
    limit = max(settings.max_tokens, _LEAST_TOKENS)
    settings = settings.model_copy(update={"max_tokens": limit, "request": request})
    with closing(Endpoint(Connection(private_request=private), address)) as endpoint:

        def ask(messages: list[dict[str, str]]) -> str:
            reply = endpoint.reply(model, messages, settings)
            if reply.failure not in (None, "cut-off"):
                raise InputError(f"The endpoint gave {reply.failure}: {brief(reply.text, 150)}")
            return "" if reply.failure else without_thinking(reply.text) or ""

        yield ask


def run_check(request: CheckOptions) -> Report:
    for source in filter(None, [request.source, request.baseline]):
        if not source.exists():
            raise InputError(f"{source}: no such run or score file")
    _refuse_paths(request)
    request.folder.mkdir(parents=True, exist_ok=True)
    log = LineFile(request.folder / LOG)
    log.drop_torn_line()

    def record(event: str, content: Any) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        log.append([{"format": 1, "time": now, "event": event, event: content}])

    inputs = dict(_inputs(request))
    given: dict[str, Any] = {"sha256": inputs, "settings": request.settings, "scale": request.scale}
    given |= {"rule": request.rule, "limits": request.limits}
    record("inputs", given | request.file.as_json())
    try:
        report = _check(request, inputs)
    except ShotorderError as error:
        record("error", str(error))
        raise
    record("report", report.model_dump())
    return report


def _refuse_paths(request: CheckOptions) -> None:
    source = request.source.resolve()
    written = [path.resolve() for path in (request.folder, request.json) if path]
    if request.explainer and any(path.is_relative_to(source) for path in written):
        raise InputError(
            "--explain can quote the data, so --out and --json must lie outside the run"
        )
    refuse_other_run(request.folder, source, "--out")
    if not request.json:
        return
    target = request.json.resolve()
    refuse_other_run(target.parent, source, "--json")
    kept = [source, *(source / name for name in (PLAN, MANIFEST, ANALYSIS, REPORT, *HASHED))]
    kept += [request.baseline.resolve()] if request.baseline else []
    kept += [request.folder.resolve() / name for name in (LOG, PAGE, MARKDOWN)]
    if request.study:
        kept.append(request.study.resolve())
    if target in kept or is_private_file(target):
        raise InputError(f"--json {request.json} would overwrite an input; choose another file")


def _inputs(request: CheckOptions) -> Iterator[tuple[str, str]]:
    for lead, source in (("", request.source), (_BASELINE, request.baseline), ("", request.study)):
        files = [*(source / name for name in (PLAN, *HASHED)), source] if source else []
        yield from ((lead + file.name, sha256_file(file)) for file in files if file.is_file())


def _check(request: CheckOptions, inputs: dict[str, str]) -> Report:
    settings = parse_section(Settings, request.settings, "option")
    if sorted(settings.classes, reverse=True) != list(settings.classes):
        raise InputError("--classes goes from the highest share to the lowest, as in 0.9 0.75 0.5")
    if request.scale and not -1e12 <= request.scale[0] < request.scale[1] <= 1e12:
        raise InputError("--scale needs the lowest score, then the highest")
    if request.source.is_dir() and not RunFolder.open(request.source).plan().criteria:
        return _check_study(request, settings, inputs)
    check_input = _read_input(request)
    parts = with_majorities(check_input.parts, settings)
    report = check(parts, settings, _rule(request, check_input, settings))
    if report.rule != "classes" and (unused := _OF_CLASSES.intersection(request.settings)):
        flags = ", ".join(f"--{name}" for name in sorted(unused))
        report.verdict.append(f"The decision doesn't use {flags}; for that, add --rule classes.")
    if model := request.explainer:
        with _asking(
            model, request.endpoint, check_input.study, check_input.private_request
        ) as ask:
            report.explanation = explain(report, parts, check_input.rationales, model, ask)
    title, origin = _origin(request, check_input.plan, inputs)
    _write(request, report, title)
    write_page(request.folder / PAGE, report, parts, title, origin)
    return report


def _check_study(request: CheckOptions, settings: Settings, inputs: dict[str, str]) -> Report:
    is_classed = request.rule == "classes" or {*_OF_CLASSES, "risk"} & request.settings.keys()
    given = [request.scale, request.study, request.explainer, request.file.is_given]
    if is_classed or any(given):
        raise InputError(
            f"{request.source} has no judge, so it takes only --limit, --baseline, --min-items, "
            "--max-failed, --out and --json"
        )
    if request.baseline:
        _refuse_baseline(request, request.baseline)
    folders = [RunFolder.open(path) for path in (request.source, request.baseline) if path]
    after, before = _study_results(folders[0]), next(map(_study_results, folders[1:]), None)
    limits = GivenLimits((before or after).plan.study.gate or Gate(), typed_gate(request.limits))
    limits.refuse_unknown([])
    truncated = sum(folder.manifest().maybe_truncated for folder in folders)
    report = check_study(after, before, limits.of(None), settings, truncated)
    title, origin = _origin(request, after.plan, inputs)
    _write(request, report, title)
    write_checks_page(request.folder / PAGE, report, title, origin)
    return report


def _study_results(folder: RunFolder) -> Results:
    folder.refuse_unfinished()
    if (plan := folder.plan()).criteria:
        raise InputError(f"{folder.path} is a judge's run, so it is no baseline for this one")
    if plan.confirmation:
        raise InputError(f"{folder.path} tests another run's choice; check the folder above it")
    return read_parts(folder)[0]


def _origin(
    request: CheckOptions, plan: Plan | None, inputs: dict[str, str]
) -> tuple[str, list[tuple[str, str]]]:
    """Return the report's title, and what it was made from."""
    hashes = [(f"{name} SHA-256", digest) for name, digest in inputs.items()]
    if not plan:
        return request.source.name, hashes
    of_baseline = [entry for entry in hashes if entry[0].startswith(_BASELINE)]
    return plan.study.name, [*provenance(RunFolder.open(request.source)), *of_baseline]


def _write(request: CheckOptions, report: Report, title: str) -> None:
    write_atomically(request.json or request.folder / JSON, json_text(report.model_dump()))
    write_atomically(request.folder / MARKDOWN, as_markdown(report, title))


def _rule(request: CheckOptions, check_input: CheckInput, settings: Settings) -> GateRule:
    if request.rule == "classes" and (request.baseline or request.limits):
        raise InputError("--baseline and --limit are for --rule reliability; remove --rule classes")
    gate, baseline, maybe_truncated = (
        check_input.study and check_input.study.gate,
        None,
        check_input.maybe_truncated,
    )
    if request.baseline:
        before = _read_baseline(request, request.baseline, check_input.criteria)
        if check_input.plan and before.plan:
            changes = between_runs(check_input.plan, before.plan)
            changed, named = changed_items(check_input.plan, before.plan, settings.max_failed)
            parts = [without_items(scores, changed) for scores in before.parts]
            before, changes = replace(before, parts=parts), changes + named
        else:
            changes = between_files(check_input.parts, before.parts)
            if gate:
                changes.append(
                    "The study's `gate` is part of the change, so give limits with --limit."
                )
        gate = before.study and before.study.gate
        maybe_truncated += before.maybe_truncated
        baseline = Baseline(with_majorities(before.parts, settings), changes)
    limits = GivenLimits(gate or Gate(), typed_gate(request.limits))
    limits.refuse_unknown([scores.criterion for scores in check_input.parts if scores.criterion])
    results = {}
    if any("flips" in limits.of(scores.criterion).given for scores in check_input.parts):
        if not check_input.plan:
            raise InputError("The limit `flips` is for a run, and not for a score file")
        # The parts' own scores come before any total.
        for scores, part in zip(
            check_input.parts, read_parts(RunFolder(request.source)), strict=False
        ):
            refuse_one_order(part)
            results[scores.judge, scores.criterion] = part
    return GateRule(request.rule, limits, baseline, maybe_truncated, results)

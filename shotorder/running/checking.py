"""One use of the gate: read a run or a score file, write the report, and log what happened."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from shotorder.atomic import write_atomically
from shotorder.errors import InputError, ShotorderError
from shotorder.hashing import sha256_file
from shotorder.judge.assess import with_majorities
from shotorder.judge.baseline import Baseline
from shotorder.judge.changes import between_files, between_runs
from shotorder.judge.explain import explain
from shotorder.judge.gate import GateRule, check
from shotorder.judge.schema import Report, Settings
from shotorder.report.consistency import write_page
from shotorder.report.gate import as_markdown
from shotorder.report.provenance import provenance
from shotorder.running.check_inputs import CheckInput, CheckOptions, read_baseline, read_input
from shotorder.running.explaining import asking
from shotorder.running.places import is_private_file, refuse_other_run
from shotorder.store.folder import ANALYSIS, HASHED, MANIFEST, PLAN, REPORT, RunFolder
from shotorder.store.json_text import json_text
from shotorder.store.line_file import LineFile
from shotorder.study.gate import GivenLimits, typed_gate
from shotorder.study.load import parse_section
from shotorder.study.schema import Gate

JSON, PAGE, LOG = "consistency.json", "consistency.html", "check-log.jsonl"
MARKDOWN = "consistency.md"
_BASELINE = "baseline "
# The settings that shape the report under either rule, but decide under `classes` alone.
_OF_CLASSES = {"threshold", "classes"}


def check_judge(request: CheckOptions) -> Report:
    for source in filter(None, [request.source, request.baseline]):
        if not source.exists():
            raise InputError(f"{source}: no such run or score file")
    _refuse_places(request)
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
    kept += [request.baseline.resolve()] if request.baseline else []
    kept += [request.folder.resolve() / name for name in (LOG, PAGE, MARKDOWN)]
    if request.study:
        kept.append(request.study.resolve())
    if target in kept or is_private_file(target):
        raise InputError(f"--json {request.json} would overwrite an input; choose another file")


def _inputs(request: CheckOptions) -> Iterator[tuple[str, str]]:
    for lead, source in (("", request.source), (_BASELINE, request.baseline), ("", request.study)):
        files = [*(source / name for name in (PLAN, *HASHED)), source] if source else []
        yield from ((lead + each.name, sha256_file(each)) for each in files if each.is_file())


def _check(request: CheckOptions, inputs: dict[str, str]) -> Report:
    settings = parse_section(Settings, request.settings, "option")
    if sorted(settings.classes, reverse=True) != list(settings.classes):
        raise InputError("--classes goes from the highest share to the lowest, as in 0.9 0.75 0.5")
    if request.scale and not -1e12 <= request.scale[0] < request.scale[1] <= 1e12:
        raise InputError("--scale needs the lowest score, then the highest")
    found = read_input(request)
    parts = with_majorities(found.parts, settings)
    report = check(parts, settings, _rule(request, found, settings))
    if report.rule != "classes" and (unused := _OF_CLASSES.intersection(request.settings)):
        flags = ", ".join(f"--{name}" for name in sorted(unused))
        report.verdict.append(f"The decision doesn't use {flags}; for that, add --rule classes.")
    if model := request.explainer:
        with asking(model, request.endpoint, found.study, found.private_request) as ask:
            report.explanation = explain(report, parts, found.rationales, model, ask)
    title, origin = request.source.name, [(f"{k} SHA-256", v) for k, v in inputs.items()]
    if found.plan:
        of_baseline = [each for each in origin if each[0].startswith(_BASELINE)]
        title = found.plan.study.name
        origin = [*provenance(RunFolder.open(request.source)), *of_baseline]
    write_atomically(request.json or request.folder / JSON, json_text(report.model_dump()))
    write_atomically(request.folder / MARKDOWN, as_markdown(report, title))
    write_page(request.folder / PAGE, report, parts, title, origin)
    return report


def _rule(request: CheckOptions, found: CheckInput, settings: Settings) -> GateRule:
    if request.rule == "classes" and (request.baseline or request.limits):
        raise InputError("--baseline and --limit are for --rule reliability; remove --rule classes")
    gate, baseline, maybe_truncated = found.study and found.study.gate, None, found.maybe_truncated
    if request.baseline:
        before = read_baseline(request, request.baseline, found.criteria)
        if found.plan and before.plan:
            changes = between_runs(found.plan, before.plan)
        else:
            changes = between_files(found.parts, before.parts)
            if gate:
                changes.append(
                    "The study's `gate` is part of the change, so give limits with --limit."
                )
        gate = before.study and before.study.gate
        maybe_truncated += before.maybe_truncated
        baseline = Baseline(with_majorities(before.parts, settings), changes)
    limits = GivenLimits(gate or Gate(), typed_gate(request.limits))
    limits.refuse_unknown([each.criterion for each in found.parts if each.criterion])
    return GateRule(request.rule, limits, baseline, maybe_truncated)

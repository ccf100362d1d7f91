"""The steps of an audit, in order."""

import hashlib
from pathlib import Path

from shotorder.audit.confirmations import check_reserved_uses
from shotorder.audit.derivation import Derivation
from shotorder.audit.log import AuditLog
from shotorder.audit.plan import check_plan
from shotorder.audit.private import check_private
from shotorder.audit.probes import generated_probes
from shotorder.audit.records import RecordChecker
from shotorder.audit.rescore import Rescoring, rescore
from shotorder.audit.totals import check_summary, check_totals
from shotorder.audit.written import WrittenChecker
from shotorder.data.files import Access
from shotorder.errors import ChangedFileError, InputError, StoredFileError, first_line
from shotorder.store.folder import (
    HASHED,
    MANIFEST,
    PLAN,
    PROBES,
    RECORDS,
    SUMMARY,
    RunFolder,
    read_json,
)
from shotorder.store.formats import Manifest
from shotorder.study.schema import RowId


def audit_run(
    folder: RunFolder, access: Access, private: Path | None, rescoring: Rescoring
) -> AuditLog:
    """Check the run in `folder`, and its private folder if given. The log has the verdict."""
    log = AuditLog()
    try:
        manifest = folder.manifest()
        if _check_files(folder, manifest, log):
            _check_content(folder, manifest, access, private, rescoring, log)
    except ChangedFileError as error:
        log.add("A pinned file changed", str(error))
    except StoredFileError as error:
        log.add("Unreadable", str(error))
    return log


def _check_files(folder: RunFolder, manifest: Manifest, log: AuditLog) -> bool:
    """Check the status and the files' hashes. Returns whether there is enough to go on with."""
    if manifest.status != "complete":
        reason = f": {manifest.failure}" if manifest.failure else ""
        log.add(MANIFEST, f"the run is not complete; its status is {manifest.status}{reason}")
        return False
    if manifest.parity_failed:
        log.add(MANIFEST, "the run failed its check against lm-eval")
    claimed = {**manifest.sha256, PLAN: manifest.plan_sha256}
    present = [name for name in (PLAN, *HASHED) if (folder.path / name).is_file()]
    needed = [name for name in (PLAN, *HASHED) if name in (RECORDS, SUMMARY, *claimed)]
    missing = [name for name in needed if name not in present]
    for name in present + missing:
        if name in missing:
            log.add(name, "the file is missing")
            continue
        with (folder.path / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != claimed.get(name):
                log.add(name, f"its SHA-256 is not the one in {MANIFEST}")
    return not missing


def _check_content(
    folder: RunFolder,
    manifest: Manifest,
    access: Access,
    private: Path | None,
    rescoring: Rescoring,
    log: AuditLog,
) -> None:
    plan = folder.plan()
    resources = folder.resources(access)
    log.compare(MANIFEST, "format", manifest.format, plan.format)
    record_kind = "written" if plan.study.generation else "scored"
    if plan.record_kind != record_kind:
        # Every record would be parsed as the wrong kind.
        log.compare(PLAN, "record_kind", plan.record_kind, record_kind)
        return
    if plan.study.generation and rescoring.records:
        raise InputError("Written answers have no scores to compute again; remove --rescore")
    # Files and trust that the auditor must supply are no fault of the run.
    resources.fetch_data()
    if not plan.study.model.hosted:
        resources.model.folder(weights=resources.model.has_weights)
        resources.model.load_tokenizer()
    try:
        derived = Derivation(resources, plan.tokenization.max_tokens, plan.confirmation)
        check_plan(plan, derived, log)
    except (InputError, ValueError, LookupError, TypeError) as error:
        log.add(PLAN, f"its rules can't be applied to the data: {first_line(error)}")
        return
    items = derived.items[:2] if manifest.smoke else derived.items
    due = {each.name: items for each in derived.conditions}
    written = WrittenChecker(derived, private, log) if plan.study.generation else None
    tally = RecordChecker(derived, manifest, log, RECORDS, due, written).check(folder, plan)
    generated: dict[str, list[str]] = {}
    if plan.generates_probes and not manifest.smoke:
        generated, derived.generated = generated_probes(folder, private, derived.conditions, log)
    common: list[RowId] = [] if manifest.smoke else [*derived.probes]
    due = {x.name: [*common, *generated.get(x.group or "", [])] for x in derived.conditions}
    probes = RecordChecker(derived, manifest, log, PROBES, due).check(folder, plan)
    summary = read_json(folder.path / SUMMARY)
    log.compare(SUMMARY, "format", summary["format"], plan.format)
    check_summary(summary, derived, items, tally, log)
    check_totals(manifest, plan.study, tally, probes, log)
    log.notes += [
        f"Plan SHA-256: {manifest.plan_sha256}",
        f"Rebuilt {tally.records:,} records in {len(derived.conditions):,} conditions, and "
        f"{len(derived.contrasts):,} contrasts; {tally.verified:,} records carry lm-eval's scores.",
    ]
    check_reserved_uses(folder, manifest, log)
    if probes.records:
        log.notes.append(f"Checked {probes.records:,} records of probes.")
    if generated and not private:
        log.notes.append("The text of generated probes went unchecked; --private DIR has it.")
    if manifest.smoke:
        log.notes.append("This is a smoke run of two items, not the study's result.")
    if private:
        check_private(private, derived, [tally, probes], log)
        log.notes.append(f"The prompts in {private} are the plan's.")
    if written:
        written.finish(manifest)
    elif not rescoring.records:
        unseen = (
            "" if resources.model.has_weights else " The weights aren't here, and went unchecked."
        )
        log.notes.append(f"No score was computed again; --rescore N does that.{unseen}")
    elif not log.count:
        rescore(folder, derived, manifest, rescoring, log)

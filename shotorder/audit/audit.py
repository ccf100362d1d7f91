"""The steps of an audit, in order."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from shotorder.audit.confirmations import finished_confirmations, private_folder_of
from shotorder.audit.contrasts import check_contrasts
from shotorder.audit.derivation import Derivation
from shotorder.audit.log import AuditLog
from shotorder.audit.manifest import check_manifest
from shotorder.audit.plan import check_plan
from shotorder.audit.probes import generated_probes
from shotorder.audit.records import RecordChecker, Tally
from shotorder.audit.rescore import Rescoring, rescore
from shotorder.audit.reuse import check_reuse
from shotorder.audit.saved_prompts import check_saved_prompts
from shotorder.audit.saved_requests import check_saved_requests
from shotorder.audit.search import Replay, due_items, verified_records
from shotorder.audit.totals import check_summary
from shotorder.audit.written import WrittenChecker
from shotorder.data.files import Access
from shotorder.data.resources import Resources
from shotorder.errors import ChangedFileError, InputError, StoredFileError, first_line
from shotorder.store.folder import (
    HASHED,
    MANIFEST,
    PLAN,
    PROBES,
    RECORDS,
    REQUESTS,
    SUMMARY,
    RunFolder,
)
from shotorder.store.formats import Manifest, Plan, Search
from shotorder.study.values import RowId


def audit_run(
    folder: RunFolder, access: Access, private: Path | None, rescoring: Rescoring
) -> AuditLog:
    """Check a run, its confirmations, and its private folder if given. The log has the verdict."""
    log = AuditLog()
    try:
        manifest = folder.manifest()
        if _check_files(folder, manifest, log):
            plan = folder.plan()
            resources = Resources(plan.study, folder.study_folder(), access)
            _Audit(folder, plan, manifest, resources, private, rescoring, log).check()
            log.cause = _corrected_rules(log) if folder.is_old else None
    except ChangedFileError as error:
        log.add("A pinned file changed", str(error))
    except StoredFileError as error:
        log.add("Unreadable", str(error))
    return log


def _corrected_rules(log: AuditLog) -> str | None:
    counts = log.read_differently
    differences = [
        counts["files"] and "refuse its data",
        counts["data"] and f"give another prompt or label for {counts['data']:,} of its records",
        counts["replies"] and f"read the replies of {counts['replies']:,} answers differently",
    ]
    if not counts.total():
        return None
    return (
        "An earlier release wrote this run, and the rules for reading data and replies have been "
        f"corrected since. Today's rules {' and '.join(map(str, filter(None, differences)))}. "
        "The audit can't tell that from an altered run. The records still open and report."
    )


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


@dataclass(frozen=True)
class _Audit:
    """Of one folder whose files are there: a run, or a confirmation in it."""

    folder: RunFolder
    plan: Plan
    manifest: Manifest
    resources: Resources
    private: Path | None
    rescoring: Rescoring
    log: AuditLog

    def check(self) -> None:
        plan, log = self.plan, self.log
        record_kind = "written" if plan.study.generation else "scored"
        if plan.record_kind != record_kind:
            # Every record would be parsed as the wrong kind.
            log.compare(PLAN, "record_kind", plan.record_kind, record_kind)
            return
        if plan.study.generation and self.rescoring.records:
            raise InputError("Written answers have no scores to compute again; remove --rescore")
        for name, problem in self.folder.unplanned(plan, self.manifest):
            log.add(name, problem)
        derived = self._derive()
        if not derived:
            return
        tally = self._check_records(derived)
        check_reuse(self.folder, plan, self.manifest, log)
        if not plan.study.generation:
            self._check_scores(derived)
        for confirmation in finished_confirmations(self.folder, plan, self.manifest, tally, log):
            self._check_confirmation(confirmation)

    def _derive(self) -> Derivation | None:
        """What the study's rules imply, compared with the plan. None if they can't be applied."""
        plan, resources = self.plan, self.resources
        # Files and trust that the auditor must supply are no fault of the run.
        resources.fetch_data()
        if not plan.study.model.hosted:
            resources.model.folder(weights=resources.model.has_weights)
            resources.model.load_tokenizer()
        try:
            limit = plan.tokenization.max_tokens
            derived = Derivation(resources, limit, plan.confirmation, bool(plan.search))
            check_plan(plan, derived, self.log)
        except (InputError, ValueError, LookupError, TypeError) as error:
            self.log.add(PLAN, f"its rules can't be applied to the data: {first_line(error)}")
            self.log.read_differently["files"] += 1
            return None
        return derived

    def _check_records(self, derived: Derivation) -> Tally:
        """Check the records and all that is counted from them. Returns their tally."""
        folder, plan, manifest, log = self.folder, self.plan, self.manifest, self.log
        items = derived.items[:2] if manifest.smoke else derived.items
        due = {each.name: items for each in derived.conditions}
        if plan.search:
            due = due_items(folder.search_log(), derived)
        written = (
            WrittenChecker(derived, plan, self.private, log) if plan.study.generation else None
        )
        tally = RecordChecker(derived, manifest, log, RECORDS, due, written).check(folder, plan)
        log.notes += [
            f"Plan SHA-256: {manifest.plan_sha256}",
            f"Rebuilt {tally.records:,} records in {len(derived.conditions):,} conditions, and "
            f"{len(derived.contrasts):,} contrasts; {tally.verified:,} records carry lm-eval's "
            "scores.",
        ]
        probes = self._check_probes(derived)
        check_summary(folder.summary(), derived, due, tally, log)
        if not log.count:
            check_contrasts(folder, plan, tally, log)
        if plan.search:
            self._check_search(plan.search, derived, tally)
        check_manifest(manifest, plan, tally, probes, log)
        if manifest.smoke:
            log.notes.append("This is a smoke run of two items, not the study's result.")
        if self.private:
            check_saved_prompts(self.private, manifest, derived, tally, probes, log)
            log.notes.append(f"The prompts in {self.private} are the plan's.")
        if written:
            written.finish(manifest)
            if self.private and ((self.private / REQUESTS).exists() or not folder.is_old):
                check_saved_requests(self.private, log)
        return tally

    def _check_search(self, rule: Search, derived: Derivation, tally: Tally) -> None:
        if self.manifest.smoke or self.plan.confirmation:
            self.log.add(PLAN, "a search is neither a smoke run nor a confirmation")
        if self.log.count:
            self.log.notes.append("The search wasn't replayed, as its records are unsound.")
            return
        replay = Replay(self.folder, self.plan, rule, derived, self.log)
        replay.check(self.manifest)
        if isinstance(amount := self.manifest.settings["verify"], int):
            logged = self.folder.search_log()
            tally.verifiable = verified_records(logged, self.plan, len(replay.items), amount)

    def _check_probes(self, derived: Derivation) -> Tally:
        folder, plan, manifest, log = self.folder, self.plan, self.manifest, self.log
        generated: dict[str, list[str]] = {}
        if plan.generates_probes and not manifest.smoke:
            generated, derived.generated = generated_probes(folder, self.private, plan, log)
        common: list[RowId] = [] if manifest.smoke else [*derived.probes]
        due = {x.name: [*common, *generated.get(x.group or "", [])] for x in derived.conditions}
        probes = RecordChecker(derived, manifest, log, PROBES, due).check(folder, plan)
        if probes.records:
            log.notes.append(f"Checked {probes.records:,} records of probes.")
        if generated and not self.private:
            log.notes.append("The text of generated probes went unchecked; --private DIR has it.")
        return probes

    def _check_scores(self, derived: Derivation) -> None:
        if not self.rescoring.records:
            note = "No score was computed again; --rescore N does that."
            if not self.resources.model.has_weights:
                note += " The weights aren't here, and went unchecked."
            self.log.notes.append(note)
        elif not self.log.count:
            rescore(self.folder, derived, self.manifest, self.rescoring, self.log)

    def _check_confirmation(self, folder: RunFolder) -> None:
        """The same audit of a subfolder, which has this run's study and so its files."""
        manifest, log = folder.manifest(), AuditLog()
        if _check_files(folder, manifest, log):
            plan = folder.plan()
            private = private_folder_of(folder, self.private, log) if self.private else None
            _Audit(folder, plan, manifest, self.resources, private, self.rescoring, log).check()
        self.log.include(log, folder.path.name)

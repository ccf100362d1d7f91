"""The steps of an audit, in order."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from shotorder.audit.confirmations import finished_confirmations, private_folder_of
from shotorder.audit.counts import check_contrasts, check_summary
from shotorder.audit.draws import check_draws
from shotorder.audit.log import AuditLog
from shotorder.audit.manifest import check_manifest
from shotorder.audit.orders import check_orders
from shotorder.audit.private import check_saved_prompts, check_saved_requests, generated_probes
from shotorder.audit.prompts import Prompts
from shotorder.audit.records import RecordChecker, Tally
from shotorder.audit.replay import Replay
from shotorder.audit.rescore import Rescoring, rescore
from shotorder.audit.reuse import check_reuse
from shotorder.audit.search import check_rounds, check_test_of_choice, due_items, verified_records
from shotorder.audit.written import WrittenChecker
from shotorder.data.dataset import Dataset
from shotorder.data.files import Access
from shotorder.data.model_files import ModelFiles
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
            dataset = Dataset(plan.study, folder.study_folder(), access)
            files = ModelFiles(plan.study, dataset.base, access)
            _Audit(folder, plan, manifest, dataset, files, private, rescoring, log).check()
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
    dataset: Dataset
    files: ModelFiles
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
        replay = self._check_plan()
        if not replay:
            return
        tally = self._check_records(replay)
        check_reuse(self.folder, plan, self.manifest, log)
        if not plan.study.generation:
            self._check_scores(replay.prompts)
        for confirmation in finished_confirmations(self.folder, plan, self.manifest, tally, log):
            self._check_confirmation(confirmation)

    def _check_plan(self) -> Replay | None:
        """None if the study's rules can't be applied to the data."""
        plan, dataset, log = self.plan, self.dataset, self.log
        # Files and trust that the auditor must supply are no fault of the run.
        dataset.fetch()
        if not plan.study.model.hosted:
            self.files.folder(weights=self.files.has_weights)
            self.files.load_tokenizer()
        try:
            replay = Replay.of(plan, dataset)
            replay.check_plan(log)
            check_draws(replay.prompts, replay.draws(), log)
            check_orders(replay.prompts, replay.designs(), log)
            replay.prompts.check(log)
        except (InputError, ValueError, LookupError, TypeError) as error:
            log.add(PLAN, f"its rules can't be applied to the data: {first_line(error)}")
            log.read_differently["files"] += 1
            return None
        return replay

    def _check_records(self, replay: Replay) -> Tally:
        """Check the records and all that is counted from them. Returns their tally."""
        folder, plan, manifest, log = self.folder, self.plan, self.manifest, self.log
        prompts, derived = replay.prompts, replay.prompts.plan
        items = derived.items[:2] if manifest.smoke else derived.items
        due = dict.fromkeys(prompts.conditions, items)
        if plan.search:
            due = due_items(folder.search_log(), derived)
        written = None
        if plan.study.generation:
            written = WrittenChecker(prompts, replay, plan, self.private, log)
        tally = RecordChecker(prompts, manifest, log, RECORDS, due, written).check(folder, plan)
        log.notes += [
            f"Plan SHA-256: {manifest.plan_sha256}",
            f"Rebuilt {tally.records:,} records in {len(derived.conditions):,} conditions, and "
            f"{len(derived.contrasts):,} contrasts; {tally.verified:,} records carry lm-eval's "
            "scores.",
        ]
        probes = self._check_probes(prompts)
        check_summary(folder.summary(), plan, prompts, due, tally, log)
        if not log.count:
            check_contrasts(folder, plan, tally, log)
            replay.check_vote(folder, log)
        if plan.search:
            self._check_search(plan.search, replay, tally)
        check_manifest(manifest, plan, tally, probes, log)
        if manifest.smoke:
            log.notes.append("This is a smoke run of two items, not the study's result.")
        if self.private:
            check_saved_prompts(self.private, manifest, prompts, tally, probes, log)
            log.notes.append(f"The prompts in {self.private} are the plan's.")
        if written:
            written.finish(manifest)
            if (plan.has_distances or plan.has_ballots) and not log.count:
                replay.check_distances(folder, written.texts if self.private else None, log)
            if self.private and ((self.private / REQUESTS).exists() or not folder.is_old):
                check_saved_requests(self.private, log)
        return tally

    def _check_search(self, search: Search, replay: Replay, tally: Tally) -> None:
        folder, manifest, log = self.folder, self.manifest, self.log
        if manifest.smoke or self.plan.confirmation:
            log.add(PLAN, "a search is neither a smoke run nor a confirmation")
        if log.count:
            log.notes.append("The search wasn't replayed, as its records are unsound.")
            return
        labelled, logged = replay.check_search(folder, search, log), folder.search_log()
        if not log.count:
            check_rounds(logged, replay.prompts, search.budget, replay.anchors, log)
            check_test_of_choice(folder, manifest, replay.anchors, log)
            log.notes.append(f"Replayed the search's {len(logged.rounds)} rounds and its choice.")
        if isinstance(amount := manifest.settings["verify"], int):
            tally.verifiable = verified_records(logged, self.plan, labelled, amount)

    def _check_probes(self, prompts: Prompts) -> Tally:
        folder, plan, manifest, log = self.folder, self.plan, self.manifest, self.log
        generated: dict[str, list[str]] = {}
        if plan.generates_probes and not manifest.smoke:
            generated, prompts.generated = generated_probes(folder, self.private, plan, log)
        common: list[RowId] = [] if manifest.smoke else [*prompts.plan.probes]
        conditions = prompts.plan.conditions
        due = {
            condition.name: [*common, *generated.get(condition.group or "", [])]
            for condition in conditions
        }
        probes = RecordChecker(prompts, manifest, log, PROBES, due).check(folder, plan)
        if probes.records:
            log.notes.append(f"Checked {probes.records:,} records of probes.")
        if generated and not self.private:
            log.notes.append(
                "The text of generated probes went unchecked. To check it, add --private DIR."
            )
        return probes

    def _check_scores(self, prompts: Prompts) -> None:
        if not self.rescoring.records:
            note = "No score was computed again; --rescore N does that."
            if not self.files.has_weights:
                note += " The weights aren't here, and went unchecked."
            self.log.notes.append(note)
        elif not self.log.count:
            rescore(self.folder, prompts, self.manifest, self.rescoring, self.log)

    def _check_confirmation(self, folder: RunFolder) -> None:
        """The same audit of a subfolder, which has this run's study and so its files."""
        manifest, log = folder.manifest(), AuditLog()
        if _check_files(folder, manifest, log):
            plan = folder.plan()
            private = private_folder_of(folder, self.private, log) if self.private else None
            replace(
                self, folder=folder, plan=plan, manifest=manifest, private=private, log=log
            ).check()
        self.log.include(log, folder.path.name)

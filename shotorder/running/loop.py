"""Take every record that is due from those who make it into the ledger."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from shotorder.design.experiment import Experiment
from shotorder.errors import CheckError
from shotorder.running.asking import Asker, count_calls
from shotorder.running.attempt import Attempt
from shotorder.running.budget import enforce
from shotorder.running.crew import Crew, Piece, crew_for
from shotorder.running.generated_probes import generate_probes
from shotorder.running.ledger import Ledger
from shotorder.running.options import Observer, Options
from shotorder.running.smoke import Workload
from shotorder.running.verify import Sample
from shotorder.running.writers import writer_for
from shotorder.store.folder import PROBES, RECORDS
from shotorder.store.record_file import RecordFile
from shotorder.study.schema import RowId

Due = Mapping[str, Sequence[RowId]]


def fill_run(
    planned: Experiment, options: Options, attempt: Attempt, observer: Observer, count: int | None
) -> Workload:
    """Write the records of all items, or of the first `count`."""
    plan, settings = planned.plan, attempt.manifest.settings
    loop = _Loop(planned, attempt, Ledger(planned, attempt), observer)
    if options.smoke:
        settings = settings | {"verify": "all"}
    if not plan.study.model.hosted:
        observer.stage("Loading and checking the model")
    if plan.study.generation:
        with writer_for(planned, options, settings) as writer:
            attempt.manifest.engine = writer.engine
            loop.ask(Asker(planned, writer, attempt.private), planned.due(count))
        return Workload(0, 0)
    with crew_for(planned, options, settings) as crew:
        loop.ledger.begin_scoring(crew.readiness, settings["verify"])
        if plan.generates_probes and attempt.private and not options.smoke:
            generate_probes(planned, crew, attempt.folder, attempt.private, observer)
        loop.score(crew, RECORDS, planned.due(count), settings["verify"])
        if not options.smoke and any(planned.probes_due().values()):
            loop.score(crew, PROBES, planned.probes_due(), settings["verify"])
    return Workload(loop.ledger.verified_tokens, crew.readiness.working_bytes)


@dataclass(frozen=True)
class _Loop:
    planned: Experiment
    attempt: Attempt
    ledger: Ledger
    observer: Observer

    def score(self, crew: Crew, name: str, due: Due, verify: str | int) -> None:
        file, sample = self.ledger.open(name, due), Sample(due, verify)
        missing, what = file.missing(), "probes" if name == PROBES else "records"
        cases = self.planned.cases(missing, probes=name == PROBES)
        verifying = f"Verifying {what} with lm-eval"
        scoring, total = self._begin(file, what)
        if unverified := sum(sample.has(k, x) for k, items in missing.items() for x in items):
            self.observer.stage(verifying, unverified)
        self._take(file, crew.score(cases, total, sample), scoring, verifying)

    def ask(self, asker: Asker, due: Due) -> None:
        file = self.ledger.open(RECORDS, due)
        missing = file.missing()
        calls = count_calls(self.planned.plan, missing)
        self.observer.note(f"Calls to make: {calls:,}, and up to two repairs for each bad reply.")
        # A condition's earlier failures decide whether it stops, so its saved replies are reread.
        unfinished = {name: items if missing[name] else [] for name, items in due.items()}
        with closing(asker.answer(unfinished, file.has)) as pieces:
            self._take(file, pieces, self._begin(file, "records")[0], "")

    def _begin(self, file: RecordFile, what: str) -> tuple[str, int]:
        total = sum(map(len, file.missing().values()))
        if total < len(file):
            self.observer.note(f"{len(file) - total:,} of {len(file):,} {what} were saved before.")
        self.observer.stage(f"Scoring {what}", total)
        return f"Scoring {what}", total

    def _take(
        self, file: RecordFile, pieces: Iterable[Piece], scoring: str, verifying: str
    ) -> None:
        meter = self.attempt.meter
        for piece in pieces:
            self.ledger.enter(file, piece)
            if piece.problems:
                raise CheckError(f"Parity with lm-eval failed at {piece.problems[0]}.")
            if piece.records:
                self.observer.advance(scoring, len(piece.records))
            if piece.opinions:
                self.observer.advance(verifying, len(piece.opinions))
            meter.include(piece.memory_gib)
            if not self.attempt.manifest.smoke:
                enforce(self.planned.plan.study.budget, meter.seconds, meter.peak_gib, "The run")
        file.sort()

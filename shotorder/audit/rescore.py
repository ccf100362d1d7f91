"""Run the model again on some records: the only check on the scores themselves.

Records are held against float32. What rounding excuses is measured here, never read from the run.
Through a server they are held against its scores, and the noise is that of asking it twice.
"""

import gc
import random
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from shotorder.audit.log import AuditLog
from shotorder.audit.prompts import Prompts
from shotorder.audit.records import NOISE_FACTOR, SERVER_TOLERANCE, SHARED_TOLERANCE, location_of
from shotorder.backends.interface import Candidate
from shotorder.errors import InputError
from shotorder.store.folder import PROBES, RECORDS, RunFolder
from shotorder.store.formats import Manifest

Array = NDArray[np.float64]
# Per token. No measured noise earns a record more than this.
_WIDEST_TOLERANCE = 1.0
_FEWEST_FOR_NOISE = 32
# Rounding may overturn a lead up to this many times the most that it was seen to move one.
_LEAD_FACTOR = 2
# How often an honest run may fail for the number of its changed predictions.
_FALSE_ALARMS = 1e-4


@dataclass(frozen=True)
class Rescoring:
    """How many records to score again, and where."""

    records: int
    device: str
    threads: int | None
    # A server to score with, and its kind if that isn't the run's own engine.
    endpoint: str | None = None
    engine: str | None = None


@dataclass(frozen=True)
class _Names:
    """What the log calls the parts of a rescoring."""

    scorer: str
    standard: str
    noise: str
    noisy_pass: str


@dataclass(frozen=True)
class _Sampled:
    """A record. Its arrays, like the totals that its methods take, have an entry per choice."""

    location: str
    candidates: list[Candidate]
    # Log-probabilities, summed over a choice's tokens.
    stored: Array
    # What a total is divided by to give the score.
    divisors: Array

    def gaps(self, totals: Array, exact: Array) -> Array:
        """Return how far each total lies from the exact one, per token."""
        return np.asarray(abs(totals - exact) / [candidate.scored for candidate in self.candidates])

    def prediction(self, totals: Array) -> int:
        return int(np.argmax(totals / self.divisors))

    def leads(self, totals: Array, choice: int) -> Array:
        """How far `choice` scores above each choice."""
        scores = totals / self.divisors
        return np.asarray(scores[choice] - scores)


def rescore(
    folder: RunFolder, prompts: Prompts, manifest: Manifest, wanted: Rescoring, log: AuditLog
) -> None:
    """Score a random sample of records again, and log those that differ."""
    dtype = prompts.plan.study.model.dtype
    is_noisy = wanted.endpoint is not None or dtype != "float32"
    size = max(wanted.records, _FEWEST_FOR_NOISE) if is_noisy else wanted.records
    sample = list(_sample(folder, prompts, manifest, size))
    if wanted.endpoint is None:
        names = _Names("model", "float32's", dtype, f"pass in {dtype}")
        exact = _totals(sample, prompts, "float32", wanted)
        rounded = _totals(sample, prompts, dtype, wanted) if is_noisy else exact
    else:
        names = _Names("server", "the server's", "asking twice", "second pass")
        engine = wanted.engine or manifest.settings["engine"]
        exact, rounded = _served_totals(sample, prompts, engine, wanted.endpoint)
    passes = list(zip(sample, exact, rounded, strict=True))
    noise = max((sampled.gaps(ours, true).max() for sampled, true, ours in passes), default=0)
    # Another machine rounds differently, so even a `plain` run gets the wider tolerance.
    least = SERVER_TOLERANCE if wanted.endpoint or manifest.server else SHARED_TOLERANCE
    tolerance = min(max(least, NOISE_FACTOR * noise), _WIDEST_TOLERANCE)
    largest = max(
        (_check_scores(sampled, true, tolerance, log) for sampled, true, _ in passes), default=0
    )
    theirs = [
        sampled.prediction(sampled.stored) != sampled.prediction(true)
        for sampled, true, _ in passes
    ]
    log.notes.append(
        f"The {names.scorer} confirmed {len(sample):,} random records, within {tolerance:.2g} per "
        f"token. The largest gap was {largest:.2g}, and {sum(theirs):,} predictions differ from "
        f"{names.standard}."
    )
    if is_noisy and sample:
        _check_predictions(passes, theirs, names, log)
    if wanted.endpoint:
        log.notes.append("The audit checked that server's tokenizer, and not its weights.")


def _sample(
    folder: RunFolder, prompts: Prompts, manifest: Manifest, size: int
) -> Iterator[_Sampled]:
    total = manifest.records + manifest.probe_records
    # Unseeded, so that nobody can know beforehand which records to leave unaltered.
    chosen = set(random.SystemRandom().sample(range(total), min(size, total)))
    probes = folder.records(PROBES) if manifest.probe_records else ()
    for number, record in enumerate(chain(folder.records(), probes)):
        name = RECORDS if number < manifest.records else PROBES
        rebuild = prompts.rebuild if name == RECORDS else prompts.rebuild_probe
        condition = prompts.conditions[record.condition]
        rebuilt = rebuild(condition, record.item) if number in chosen else None
        if not rebuilt:
            continue
        candidates = [Candidate(np.array(a + b, np.int32), len(b)) for a, b in rebuilt.sequences]
        answers = prompts.answers(condition, record.item if name == RECORDS else None)
        divisors = {
            "none": [1] * len(candidates),
            "tokens": [candidate.scored for candidate in candidates],
            "characters": list(map(len, answers)),
        }[prompts.plan.study.scoring.normalize]
        stored = np.array([sum(logprobs) for logprobs in record.logprobs])
        location = location_of(record.condition, record.item, name)
        yield _Sampled(location, candidates, stored, np.array(divisors))


def _totals(sample: list[_Sampled], prompts: Prompts, dtype: str, wanted: Rescoring) -> list[Array]:
    """Each record's log-probabilities from the model in `dtype`, which is then let go."""
    from shotorder.backends.interface import score_all
    from shotorder.backends.local.model import choose_device, load_model
    from shotorder.backends.local.plain import Plain

    files, device = prompts.files, choose_device(wanted.device, wanted.threads)
    try:
        plain = Plain(load_model(files, device, dtype, "auto"))
    except InputError:
        if dtype == files.study.model.dtype:
            raise
        # A model that fits its device in 16 bits may not in 32.
        plain = Plain(load_model(files, choose_device("cpu", wanted.threads), dtype, "auto"))
    totals = [
        np.array([sum(x) for x in score_all(plain, sampled.candidates)]) for sampled in sample
    ]
    del plain
    gc.collect()
    return totals


def _served_totals(
    sample: list[_Sampled], prompts: Prompts, engine: str, address: str
) -> list[list[Array]]:
    """Each record's log-probabilities from two passes through a server."""
    from shotorder.backends.interface import Connection
    from shotorder.backends.servers.backend import SERVERS, connect
    from shotorder.backends.servers.checks import check_model, check_prompts
    from shotorder.backends.servers.scorer import ServerScorer

    if engine not in SERVERS:
        raise InputError(f"Say what is at --endpoint, with --engine {' or '.join(SERVERS)}")
    connection, candidates = Connection((address,)), [sampled.candidates for sampled in sample]
    with closing(connect(engine, prompts.files, connection)) as server:
        check_model(server, prompts.files)
        if candidates:
            check_prompts(server, prompts.files, list(chain(*candidates)))
        passes = ServerScorer(server, connection.calls_at_once).score_twice(candidates)
    return [[np.array([sum(x) for x in record]) for record in one_pass] for one_pass in passes]


def _check_scores(record: _Sampled, exact: Array, tolerance: float, log: AuditLog) -> float:
    """Returns the largest gap per token."""
    gaps = record.gaps(record.stored, exact)
    for choice in np.flatnonzero(~(gaps <= tolerance)):
        log.add(
            record.location,
            f"choice {choice} has log-probability {record.stored[choice]:.5f}, "
            f"but the model gives {exact[choice]:.5f}",
        )
    return float(gaps.max())


def _check_predictions(
    passes: list[tuple[_Sampled, Array, Array]], theirs: list[bool], names: _Names, log: AuditLog
) -> None:
    """A noisy tolerance has room to change many predictions, so they get two checks of their own.

    `passes` has each record with its standard totals and its noisy ones. `theirs` says whether its
    stored prediction differs from the standard's.
    """
    from scipy.stats import binom

    moved = max(
        abs(
            sampled.leads(ours, sampled.prediction(true))
            - sampled.leads(true, sampled.prediction(true))
        ).max()
        for sampled, true, ours in passes
    )
    allowed = max(_LEAD_FACTOR * moved, 2 * SHARED_TOLERANCE)
    for record, true, _ in passes:
        best, stored = record.prediction(true), record.prediction(record.stored)
        if not (lead := record.leads(true, best)[stored]) <= allowed:
            log.add(
                record.location,
                f"the prediction is {stored}, but the model puts choice {best} ahead by "
                f"{lead:.2g}, and {names.noise} moved no lead by over {moved:.2g}",
            )
    rounding_flips = [
        sampled.prediction(ours) != sampled.prediction(true) for sampled, true, ours in passes
    ]
    # A sign test: of two honest passes, each is as likely to be the only one that differs.
    alone = [stored for stored, ours in zip(theirs, rounding_flips, strict=True) if stored != ours]
    if binom.sf(sum(alone) - 1, len(alone), 0.5) < _FALSE_ALARMS:
        log.add(
            RECORDS,
            f"{sum(theirs):,} of {len(passes):,} predictions differ from {names.standard}, but "
            f"{names.noise} changed only {sum(rounding_flips):,} here",
        )
    log.notes.append(
        f"The audit's own {names.noisy_pass} set that tolerance, and changed "
        f"{sum(rounding_flips):,} predictions. One with a lead under {allowed:.2g} could be "
        "altered unseen."
    )

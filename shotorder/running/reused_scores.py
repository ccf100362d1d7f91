"""Give each case that an earlier run scored that run's log-probabilities."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from shotorder.design.cases import Case
from shotorder.design.schedule import Cells
from shotorder.errors import InputError
from shotorder.hashing import sha256_text
from shotorder.running.batches import ScoredCase, batches
from shotorder.running.ledger import Ledger, whole_lines
from shotorder.running.records import make_record, tokens_sha256
from shotorder.running.reuse import Reuse
from shotorder.store.folder import PROBES, RECORDS
from shotorder.store.formats import Plan, ScoredRecord
from shotorder.store.parsing import parse
from shotorder.store.reuse import ReusedScore


def with_earlier_scores(
    reuse: Reuse, plan: Plan, cases: Iterable[Case], missing: Cells, are_probes: bool
) -> Iterator[Case]:
    """`cases`, which are those of `missing`, with a `ScoredCase` for each that can be taken."""
    unsaved = {name: set(items) for name, items in missing.items()}
    ledger = Ledger(
        reuse.ledger,
        ReusedScore,
        lambda x: x.probe != are_probes or x.item not in unsaved.get(x.condition, ()),
    )
    if not reuse.earlier:
        yield from cases
        return
    earlier = _Records(reuse.earlier.folder.path / (PROBES if are_probes else RECORDS))
    for batch in batches(cases):
        notes = []
        for position, case in enumerate(batch):
            record = earlier.find(case)
            if not record:
                continue
            # Another `normalize` can make a near tie of scores that plain never computed.
            if make_record(plan, case, record.logprobs).near_tie and not record.near_tie:
                continue
            batch[position] = ScoredCase(**vars(case), logprobs=record.logprobs)
            notes.append(
                ReusedScore(
                    probe=are_probes,
                    condition=case.condition.name,
                    item=case.item.id,
                    from_condition=record.condition,
                    from_item=record.item,
                )
            )
        ledger.add(notes)
        yield from batch


class _Records:
    """A file's records by their prompts. Only their offsets are held."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets = {_of_record(x): offset for offset, x in whole_lines(path, ScoredRecord)}

    def find(self, case: Case) -> ScoredRecord | None:
        request = case.request
        # A record's hash is of the distinct contexts, and doesn't say which choices share one.
        if len(set(request.contexts)) not in (1, len(request.contexts)):
            return None
        choices = [tokens_sha256(each.targets) for each in request.candidates]
        identity = _identity(sha256_text(request.text), request.context_tokens, choices)
        if identity not in self._offsets:
            return None
        with self._path.open("rb") as file:
            file.seek(self._offsets[identity])
            record = parse(ScoredRecord, file.readline(), str(self._path))
        if _of_record(record) != identity:
            raise InputError(f"{self._path} changed while it was being reused")
        return record


def _of_record(record: ScoredRecord) -> bytes:
    choices = record.candidate_sha256 or list(map(tokens_sha256, record.candidate_tokens or []))
    return _identity(record.context_sha256, record.context_tokens, choices)


def _identity(context_sha256: str, context_tokens: int, choices: list[str]) -> bytes:
    return hashlib.sha256(json.dumps([context_sha256, context_tokens, choices]).encode()).digest()

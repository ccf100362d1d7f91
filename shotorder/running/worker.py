"""Everything that needs the model: score a batch, settle near ties, and ask lm-eval."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import asdict

from shotorder.backends.interface import PLAIN_TOLERANCE, Sampling, score_all
from shotorder.backends.local.sampling import continuations
from shotorder.design.experiment import Case
from shotorder.running.batches import candidates_of, unshared_tokens
from shotorder.running.crew import Briefing, Continuations, Piece, Readiness
from shotorder.running.engines import load_engines
from shotorder.running.records import divisors, make_record
from shotorder.running.verify import disagreements, gap_per_token
from shotorder.store.formats import ScoredRecord

# lm-eval reports nothing until it returns, so it gets a few cases at a time.
_HARNESS_CASES = 16


class Worker:
    def __init__(self, briefing: Briefing) -> None:
        self._plan, self._engines = briefing.plan, load_engines(briefing)
        self._tokenizer = briefing.resources.load_tokenizer() if self._plan.generates_text else None

    def readiness(self) -> Readiness:
        return self._engines.readiness

    def write(self, prompts: list[list[int]], sampling: Sampling) -> Continuations:
        return continuations(self._engines.model, self._tokenizer, prompts, sampling)

    def score(self, batch: list[Case], sampled: Collection[int]) -> Iterator[Piece]:
        """`sampled` has the positions of the cases that lm-eval must score too."""
        waiting: dict[str, list[tuple[Case, ScoredRecord]]] = defaultdict(list)
        scored = self._scored(batch)
        while True:
            started, tokens = time.perf_counter(), self._tokens()
            position, record = next(scored, (0, None))
            piece = Piece(
                scoring_seconds=time.perf_counter() - started,
                scoring_tokens=self._tokens() - tokens,
            )
            if record is None:
                yield piece
                yield from map(self._verified, waiting.values())
                return
            if position in sampled:
                waiting[record.condition].append((batch[position], record))
            else:
                piece.add(batch[position], record)
            yield piece
            if len(waiting.get(record.condition, ())) == _HARNESS_CASES:
                yield self._verified(waiting.pop(record.condition))

    def _tokens(self) -> int:
        return self._engines.scorer.tokens_computed + self._engines.plain.tokens_computed

    def _scored(self, batch: list[Case]) -> Iterator[tuple[int, ScoredRecord]]:
        scorer, plain = self._engines.scorer, self._engines.plain
        owners = [(n, k) for n, case in enumerate(batch) for k in range(len(case.candidates))]
        found: dict[int, dict[int, list[float]]] = defaultdict(dict)
        for index, logprobs in scorer.score(candidates_of(batch)):
            position, choice = owners[index]
            case, found[position][choice] = batch[position], logprobs
            if len(found[position]) == len(case.candidates):
                in_order = [each for _, each in sorted(found.pop(position).items())]
                record = make_record(self._plan, case, in_order)
                if record.near_tie and scorer.path != "plain":
                    record = make_record(self._plan, case, score_all(plain, case.candidates))
                    record.near_tie = True
                yield position, record

    def _verified(self, scored: list[tuple[Case, ScoredRecord]]) -> Piece:
        engines, normalize, piece = self._engines, self._plan.study.scoring.normalize, Piece()
        started = time.perf_counter()
        opinions = engines.harness.score([case for case, _ in scored]) if engines.harness else []
        piece.verifying_seconds = time.perf_counter() - started
        for (case, record), opinion in zip(scored, opinions, strict=True):
            piece.add(case, record)
            piece.opinions.append(asdict(opinion))
            piece.verifying_tokens += unshared_tokens(case)
            if math.isfinite(gap_per_token(record, opinion)):
                lengths = divisors(case, normalize)
                record.harness_scores = [a / b for a, b in zip(opinion.sums, lengths, strict=False)]
            is_plain = record.near_tie and not engines.readiness.noise
            tolerance = PLAIN_TOLERANCE if is_plain else engines.readiness.tolerance
            found = disagreements(case, record, opinion, normalize, tolerance)
            piece.problems += [f"{case.place}: {problem}" for problem in found]
        return piece

"""Score candidates token by token, in the order that suits a server's prefix cache."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import pairwise

from shotorder.backends.interface import Scored, score_all
from shotorder.backends.local.tree import common_length
from shotorder.backends.servers.server import Server
from shotorder.prompt.prompt import Candidate, Tokens

# A prefix shorter than a block of the cache isn't worth waiting for.
_WORTH_WAITING = 16
# By candidate and token.
Logprobs = list[list[float]]
_Done = tuple[dict[int, list[float]], int]


class ServerScorer:
    path = "server"

    def __init__(self, server: Server, concurrency: int) -> None:
        self._server = server
        # More requests than slots would take turns, and push each other's prompts out.
        self.concurrency = min(concurrency, server.served.slots or concurrency)
        self.tokens_computed = 0

    def score(self, candidates: Sequence[Candidate]) -> Scored:
        by_context: dict[bytes, dict[int, Candidate]] = defaultdict(dict)
        for index, candidate in enumerate(candidates):
            by_context[_context(candidate).tobytes()][index] = candidate
        groups = [by_context[key] for key in sorted(by_context)]
        contexts = [_context(next(iter(group.values()))) for group in groups]
        shared = [0, *(common_length(a, b) for a, b in pairwise(contexts)), 0]
        pool, running = ThreadPoolExecutor(self.concurrency), set[Future[_Done]]()
        try:
            for group, (before, after) in zip(groups, pairwise(shared), strict=False):
                running.add(future := pool.submit(self._score_group, group))
                # The next context needs a prefix that this one is the first to bring.
                is_first = after - before >= _WORTH_WAITING
                while len(running) >= self.concurrency or (is_first and future in running):
                    yield from self._finished(running)
            while running:
                yield from self._finished(running)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def score_twice(self, prompts: Sequence[Sequence[Candidate]]) -> list[list[Logprobs]]:
        """Each prompt's candidates alone and with no cache, then all as a run scores them."""
        alone = []
        for candidates in prompts:
            self._server.forget()
            alone.append(score_all(self, candidates))
        self._server.forget()
        together = iter(
            score_all(self, [candidate for candidates in prompts for candidate in candidates])
        )
        self._server.forget()
        return [alone, [[next(together) for _ in candidates] for candidates in prompts]]

    def _finished(self, running: set[Future[_Done]]) -> Iterator[tuple[int, list[float]]]:
        done = wait(running, return_when=FIRST_COMPLETED).done
        running -= done
        for future in done:
            logprobs, computed = future.result()
            self.tokens_computed += computed
            yield from logprobs.items()

    def _score_group(self, group: dict[int, Candidate]) -> _Done:
        """Candidates of one context. Each distinct start of an answer is one request."""
        context = _context(next(iter(group.values()))).tolist()
        answers = {index: tuple(candidate.targets) for index, candidate in group.items()}
        following: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for answer in answers.values():
            for position, token in enumerate(answer):
                following[answer[:position]].add(token)
        after = {
            start: self._server.next_token([*context, *start], sorted(following[start]))
            for start in sorted(following)
        }
        by_prefix = {
            index: [
                after[answer[:position]].logprobs[token] for position, token in enumerate(answer)
            ]
            for index, answer in answers.items()
        }
        return by_prefix, sum(next_token.computed for next_token in after.values())


def _context(candidate: Candidate) -> Tokens:
    return candidate.tokens[: len(candidate.tokens) - candidate.scored]

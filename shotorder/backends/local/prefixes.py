"""Find the stretches that several prompts begin with. No tensors here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from shotorder.backends.local.tree import common_length
from shotorder.prompt.prompt import Tokens

# Each shared stretch adds work to every decoding step, so it must save at least so many tokens.
LEAST_SAVED = 128


@dataclass(eq=False)
class Prefix:
    """The tokens from `start` to `stop`, which the prompts below it have in common."""

    start: int
    stop: int
    # How many of those prompts still need it.
    users: int
    # Where the keys and values lie, for those of its tokens that are computed.
    slots: list[int] = field(default_factory=list)

    @property
    def due(self) -> int:
        """How many of its tokens are still to be computed."""
        return self.stop - self.start - len(self.slots)


def shared_prefixes(prompts: Sequence[Tokens]) -> dict[int, tuple[Prefix, ...]]:
    """Return each prompt's prefixes by its index, in an order that keeps their users together."""
    order = sorted(range(len(prompts)), key=lambda index: prompts[index].tobytes())
    common = [common_length(prompts[a], prompts[b]) for a, b in pairwise(order)]
    chains: dict[int, tuple[Prefix, ...]] = {}
    pending: list[tuple[int, int, tuple[Prefix, ...]]] = [(0, len(order), ())] if order else []
    while pending:
        first, end, chain = pending.pop()
        if end - first == 1:
            chains[order[first]] = chain
            continue
        done, shared = chain[-1].stop if chain else 0, min(common[first : end - 1])
        if (end - first - 1) * (shared - done) >= LEAST_SAVED and shared - done > 1:
            chain = (*chain, Prefix(done, shared, end - first))
        edges = [first, *(n + 1 for n in range(first, end - 1) if common[n] == shared), end]
        pending += [(start, stop, chain) for start, stop in pairwise(edges)][::-1]
    return chains

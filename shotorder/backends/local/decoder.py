"""Decode many replies in each step. One that ends makes room for one that waits."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shotorder.backends.local.model import free_bytes
from shotorder.backends.local.prefixes import Prefix, shared_prefixes
from shotorder.backends.local.shared import Shared
from shotorder.backends.local.slots import Slots, slot_bytes
from shotorder.backends.local.step import Span, Step
from shotorder.prompt.prompt import Tokens

# From the prompts' indices and their logits to each one's next token, or None where it has ended.
Choose = Callable[[list[int], Any], list[int | None]]
# (replies, tokens, bytes). Replies join a batch until it has so many replies or tokens. Its cache
# may then grow to so many bytes.
# On a processor, a larger batch is hardly faster.
_CPU_LIMITS, _GPU_LIMITS = (64, 8_192, 2 << 30), (512, 1 << 30, 1 << 40)
# A step's size is rounded down to a multiple of this, because each size compiles a new kernel.
_ROUND_SIZE = 64


@dataclass
class _Reply:
    index: int
    # The prompt, and what has been written.
    tokens: list[int]
    # The last prefix is this reply's alone, and grows with it.
    chain: tuple[Prefix, ...]


class Decoder:
    def __init__(self, shared: Shared) -> None:
        self.shared, device = shared, shared.twin.device
        limits = _CPU_LIMITS if device.type == "cpu" else _GPU_LIMITS
        self.most_replies, self.most_tokens, room = limits
        self.most_slots = min(room, free_bytes(device) // 2) // slot_bytes(shared.twin)
        self._is_fused = shared.kernels is not None and device.type == "cpu"
        self.tokens_computed = 0

    def decode(self, prompts: Sequence[Tokens], new_tokens: int, choose: Choose) -> Iterator[int]:
        """Yield each prompt's index as its reply ends."""
        # A prompt's last token gives its reply's first, so it is never shared.
        waiting = deque(shared_prefixes([prompt[:-1] for prompt in prompts]).items())
        longest = max(map(len, prompts)) + new_tokens
        slots = Slots(
            max(longest, min(self.most_slots, longest * min(len(prompts), self.most_replies)))
        )
        active: list[_Reply] = []
        while waiting or active:
            while waiting and len(active) < self.most_replies:
                index, chain = waiting[0]
                own = Prefix(chain[-1].stop if chain else 0, len(prompts[index]), users=1)
                if active and not self._fits(active, (*chain, own), new_tokens, slots):
                    break
                active.append(_Reply(index, prompts[index].tolist(), (*waiting.popleft()[1], own)))
            ready, logits = self._step(active, slots)
            chosen = choose([reply.index for reply in ready], logits) if ready else []
            for reply, token in zip(ready, chosen, strict=True):
                if token is None:
                    active.remove(reply)
                    _release(reply.chain, slots)
                    yield reply.index
                else:
                    reply.tokens.append(token)
                    reply.chain[-1].stop += 1

    def _fits(
        self, active: list[_Reply], chain: tuple[Prefix, ...], new_tokens: int, slots: Slots
    ) -> bool:
        """Every reply must be able to reach its limit, since none can wait for a slot."""
        others = {prefix for reply in active for prefix in reply.chain}.difference(chain)
        tokens = sum(prefix.stop - prefix.start for prefix in others)
        needed = tokens + chain[-1].stop + (len(active) + 1) * new_tokens
        return tokens < self.most_tokens and needed <= slots.count

    def _step(self, active: list[_Reply], slots: Slots) -> tuple[list[_Reply], Any]:
        """Compute a chunk of the tokens that have no slot yet, oldest replies first.

        Return the replies that are ready for a next token, and their logits.
        """
        spans, tokens, ready, read = list[Span](), list[int](), list[_Reply](), list[int]()
        prefixes = {prefix for reply in active for prefix in reply.chain}
        due = sum(prefix.due for prefix in prefixes)
        size = min(self.shared.chunk, due - due % _ROUND_SIZE or due)
        for reply in active:
            for depth, prefix in enumerate(reply.chain, 1):
                start = prefix.stop - prefix.due
                stop = min(prefix.stop, start + size - len(tokens))
                if start < stop:
                    spans.append(Span(reply.chain[:depth], start, stop))
                    tokens += reply.tokens[start:stop]
                    prefix.slots += [slots.take() for _ in range(start, stop)]
            if reply.chain[-1].due:
                break
            ready.append(reply)
            read.append(len(tokens) - 1)
        step = Step(spans, slots, 2 * self.shared.block, self._is_fused)
        self.tokens_computed += len(tokens)
        return ready, self.shared.logits(tokens, step.positions, read, step)


def _release(chain: tuple[Prefix, ...], slots: Slots) -> None:
    for prefix in chain:
        prefix.users -= 1
        if not prefix.users:
            slots.free(prefix.slots)

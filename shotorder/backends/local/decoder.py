"""Decode many replies in each step. One that ends gives its slot to one that waits."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from shotorder.backends.local.model import free_bytes
from shotorder.backends.local.prefixes import Prefix, shared_prefixes
from shotorder.backends.local.shared import Shared
from shotorder.backends.local.slots import PromptAttention, Slots, Span, StepAttention
from shotorder.prompt.prompt import Tokens

# From the prompts' indices and their logits to each one's next token, or None where it has ended.
Choose = Callable[[list[int], Any], list[int | None]]
# (replies, bytes of keys and values). On a processor, more of either is hardly faster.
_CPU_LIMITS, _GPU_LIMITS = (128, 2 << 30), (512, 1 << 40)
_SPAN_TOKENS = 128
# Most replies end long before their limit, so the slots start with room for so many tokens.
_FIRST_ROOM = 96
# Prompts are computed faster together, so a few slots may wait for more to become free.
_REFILLED = 8


@dataclass
class _Reply:
    index: int
    chain: tuple[Prefix, ...]
    # The token that the next step takes, and its position.
    token: int
    position: int

    @property
    def base(self) -> int:
        return self.chain[-1].stop if self.chain else 0


def cache_bytes_per_token(model: Any) -> int:
    config = model.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * config.num_hidden_layers * heads * width * model.dtype.itemsize)


class Decoder:
    def __init__(self, shared: Shared) -> None:
        self.shared, device = shared, shared.twin.device
        self.most_replies, room = _CPU_LIMITS if device.type == "cpu" else _GPU_LIMITS
        self._room = min(room, free_bytes(device) // 2) // cache_bytes_per_token(shared.twin)
        self.tokens_computed = 0

    def decode(self, prompts: Sequence[Tokens], most_tokens: int, choose: Choose) -> Iterator[int]:
        """Yield each prompt's index as its reply ends. A prompt's last token is its first step."""
        chains = shared_prefixes([prompt[:-1] for prompt in prompts])
        waiting = deque(
            _Reply(n, chain, int(prompts[n][-1]), len(prompts[n]) - 1)
            for n, chain in chains.items()
        )
        longest = max(reply.position - reply.base for reply in waiting)
        count = max(1, min(len(waiting), self.most_replies, self._room // (longest + most_tokens)))
        slots, active = Slots(count, longest + min(most_tokens, _FIRST_ROOM)), list[_Reply]()
        while waiting or active:
            if count - len(active) >= max(1, count // _REFILLED):
                self._admit(waiting, active, count, prompts, slots)
            attention = StepAttention(
                [x.chain for x in active], [x.position for x in active], slots
            )
            tokens, positions = [x.token for x in active], [x.position for x in active]
            logits = self._logits(tokens, positions, range(len(active)), attention)
            chosen = choose([reply.index for reply in active], logits)
            for slot, token in reversed(list(enumerate(chosen))):
                if token is None:
                    yield _retire(active, slot, slots)
                else:
                    active[slot].token = token
                    active[slot].position += 1

    def _admit(
        self,
        waiting: deque[_Reply],
        active: list[_Reply],
        count: int,
        prompts: Sequence[Tokens],
        slots: Slots,
    ) -> None:
        """Give the free slots to waiting replies, and compute what is new in their prompts."""
        held = {prefix for reply in active for prefix in reply.chain}
        spans: list[tuple[Span, Tokens]] = []
        while waiting and len(active) < count:
            if active and sum(prefix.stop - prefix.start for prefix in held) > self._room:
                break
            reply = waiting.popleft()
            for depth, prefix in enumerate(reply.chain):
                if not (prefix.layers or prefix in held):
                    whole = Span(reply.chain[:depth], prefix, prefix.start, prefix.stop)
                    spans += _pieces(whole, prompts[reply.index])
            held.update(reply.chain)
            own = Span(reply.chain, len(active), reply.base, reply.position)
            spans += _pieces(own, prompts[reply.index])
            active.append(reply)
        for chunk in _chunks(spans, self.shared.chunk):
            tokens = [token for _, of_span in chunk for token in of_span.tolist()]
            positions = [n for span, _ in chunk for n in range(span.start, span.stop)]
            self._logits(tokens, positions, [0], PromptAttention([x for x, _ in chunk], slots))

    def _logits(self, tokens: list[int], positions: list[int], read: Any, attention: Any) -> Any:
        self.tokens_computed += len(tokens)
        return self.shared.logits(tokens, positions, list(read), attention)


def _pieces(span: Span, prompt: Tokens) -> Iterator[tuple[Span, Tokens]]:
    """Cut a span into short ones, so that little of their attention is masked out."""
    for start in range(span.start, span.stop, _SPAN_TOKENS):
        stop = min(start + _SPAN_TOKENS, span.stop)
        yield Span(span.ancestors, span.holder, start, stop), prompt[start:stop]


def _chunks(spans: list[tuple[Span, Tokens]], size: int) -> Iterator[list[tuple[Span, Tokens]]]:
    chunk: list[tuple[Span, Tokens]] = []
    for span in spans:
        if chunk and sum(len(tokens) for _, tokens in [*chunk, span]) > size:
            yield chunk
            chunk = []
        chunk.append(span)
    yield from filter(None, [chunk])


def _retire(active: list[_Reply], slot: int, slots: Slots) -> int:
    """The last reply moves into the freed slot, so that a step reads no empty one."""
    ended, last = active[slot], active.pop()
    if last is not ended:
        with torch.inference_mode():
            slots.move(len(active), slot, last.position - last.base)
        active[slot] = last
    for prefix in ended.chain:
        prefix.users -= 1
        if not prefix.users:
            prefix.layers.clear()
    return ended.index

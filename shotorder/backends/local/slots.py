"""Attention for many replies at once.

A shared prefix holds one copy of its keys and values. Each reply has a slot for the rest of its
prompt and for what it has written. A step attends to both, and merges the two results.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from shotorder.backends.local.attention import masked_attention, soft_cap
from shotorder.backends.local.prefixes import Prefix

# A weight this far below the largest changes no float32 sum, and a lower one is slow to compute.
_NEGLIGIBLE = -60
_FEW_QUERIES = 16


class Slots:
    """Each layer's keys and values, as (slot, head, token, width). They grow as they must."""

    def __init__(self, count: int, tokens: int) -> None:
        self._count, self._tokens = count, tokens
        self._layers: list[tuple[Any, Any]] = []

    def of_layer(self, layer: int, tokens: int, key: Any, value: Any) -> tuple[Any, Any]:
        """`key` and `value` show their type and shape, as (head, token, width)."""
        if layer == len(self._layers):
            empty = (
                x.new_zeros(self._count, len(x), self._tokens, x.shape[2]) for x in (key, value)
            )
            self._layers.append((next(empty), next(empty)))
        keys, values = self._layers[layer]
        if tokens > keys.shape[2]:
            more = (0, 0, 0, tokens * 5 // 4 - keys.shape[2])
            self._layers[layer] = pad(keys, more), pad(values, more)
        return self._layers[layer]

    def move(self, source: int, target: int, tokens: int) -> None:
        for tensor in (tensor for layer in self._layers for tensor in layer):
            tensor[target, :, :tokens] = tensor[source, :, :tokens]


@dataclass(frozen=True)
class Span:
    """Consecutive tokens of a prompt, which belong to one prefix or to one slot."""

    ancestors: tuple[Prefix, ...]
    holder: Prefix | int
    # Their positions in the prompt.
    start: int
    stop: int

    @property
    def base(self) -> int:
        """The position of its holder's first token."""
        return self.ancestors[-1].stop if self.ancestors else 0


class PromptAttention:
    """One forward pass over spans, each of which comes after all that it attends to."""

    def __init__(self, spans: Sequence[Span], slots: Slots) -> None:
        self._spans, self._slots, self.calls = spans, slots, 0
        self._masks: dict[tuple[int | None, int], list[Any]] = {}
        self._widest = max((x.stop - x.base for x in spans if isinstance(x.holder, int)), default=0)

    def attend(
        self, query: Any, key: Any, value: Any, scale: float, window: int | None, cap: float | None
    ) -> Any:
        """Takes (1, heads, tokens, width) and gives (1, tokens, heads, width)."""
        layer, heads, groups = self.calls, key.shape[1], query.shape[1] // key.shape[1]
        self.calls += 1
        # Query heads that share a key head become extra rows, so keys are never repeated.
        rows = query.unflatten(1, (heads, groups)).transpose(2, 3).flatten(2, 3)
        output, start = query.new_empty(key.shape[2], heads, groups, value.shape[3]), 0
        for span, mask in zip(self._spans, self._masks_for(window, groups, query), strict=True):
            stop = start + span.stop - span.start
            keys, values = self._seen(span, layer, key[0, :, start:stop], value[0, :, start:stop])
            asked = rows[:, :, start * groups : stop * groups]
            result = masked_attention(asked, keys[None], values[None], mask, scale, cap)
            output[start:stop] = result[0].unflatten(1, (stop - start, groups)).transpose(0, 1)
            start = stop
        return output.flatten(1, 2)[None]

    def _seen(self, span: Span, layer: int, key: Any, value: Any) -> list[Any]:
        """Store the span's keys and values, and return those of the whole prompt up to its end."""
        holder, seen = span.holder, []
        if isinstance(holder, int):
            held = [x[holder] for x in self._slots.of_layer(layer, self._widest, key, value)]
        else:
            if layer == len(holder.layers):
                size = holder.stop - holder.start
                empty = (x.new_empty(x.shape[0], size, x.shape[2]) for x in (key, value))
                holder.layers.append((next(empty), next(empty)))
            held = list(holder.layers[layer])
        for kind, new in enumerate((key, value)):
            own = held[kind][:, : span.stop - span.base]
            own[:, span.start - span.base :] = new
            earlier = [prefix.layers[layer][kind] for prefix in span.ancestors]
            seen.append(torch.cat([*earlier, own], 1) if earlier else own)
        return seen

    def _masks_for(self, window: int | None, groups: int, like: Any) -> list[Any]:
        if (window, groups) not in self._masks:
            masks = []
            for span in self._spans:
                positions = torch.arange(span.stop, device=like.device)
                distances = positions[span.start :].repeat_interleave(groups)[:, None] - positions
                masks.append(_mask(distances, window, like))
            self._masks[window, groups] = masks
        return self._masks[window, groups]


class StepAttention:
    """One forward pass with the next token of each reply. Reply n has slot n."""

    def __init__(
        self, chains: Sequence[tuple[Prefix, ...]], positions: Sequence[int], slots: Slots
    ) -> None:
        self._slots, self.calls = slots, 0
        bases = [chain[-1].stop if chain else 0 for chain in chains]
        self._positions = torch.tensor(positions)
        self._offsets = self._positions - torch.tensor(bases)
        self._widest = int(self._offsets.max()) + 1
        users = defaultdict(list)
        for slot, chain in enumerate(chains):
            for prefix in chain:
                users[prefix].append(slot)
        self._users = {prefix: torch.tensor(of_prefix) for prefix, of_prefix in users.items()}
        self._masks: dict[int | None, Any] = {}

    def attend(
        self, query: Any, key: Any, value: Any, scale: float, window: int | None, cap: float | None
    ) -> Any:
        layer, (heads, replies) = self.calls, key.shape[1:3]
        self.calls += 1
        keys, values = self._slots.of_layer(layer, self._widest, key[0], value[0])
        latest = torch.arange(replies), slice(None), self._offsets
        keys[latest], values[latest] = key[0].transpose(0, 1), value[0].transpose(0, 1)
        # (reply, key head, query head of that, width)
        asked = query[0].transpose(0, 1).unflatten(1, (heads, -1)) * scale
        own, mask = np.s_[:replies, :, : self._widest], self._own_mask(window, query)
        output, total = _attention(asked, keys[own], values[own], mask, cap)
        for prefix, users in self._users.items():
            mask = None
            if window:
                distances = self._positions[users, None] - torch.arange(prefix.start, prefix.stop)
                mask = _mask(distances.repeat_interleave(asked.shape[2], 0), window, query)
            rows = asked[users].transpose(0, 1).flatten(1, 2)
            shared_keys, shared_values = prefix.layers[layer]
            part, share = (
                x.unflatten(1, (len(users), -1)).transpose(0, 1)
                for x in _attention(rows, shared_keys, shared_values, mask, cap)
            )
            merged = torch.logaddexp(total[users], share)
            output[users] = output[users].lerp_(part, share.sub_(merged).exp_())
            total[users] = merged
        return output.flatten(1, 2)[None]

    def _own_mask(self, window: int | None, like: Any) -> Any:
        if window not in self._masks:
            distances = self._offsets[:, None] - torch.arange(self._widest)
            self._masks[window] = _mask(distances, window, like)[:, None, None]
        return self._masks[window]


def _mask(distances: Any, window: int | None, like: Any) -> Any:
    """Hide the keys that come later than their query, or lie outside its window.

    A finite value keeps a prefix that is wholly hidden from giving NaN.
    """
    hidden = (distances < 0) | (distances >= window) if window else distances < 0
    lowest = torch.finfo(like.dtype).min
    return like.new_zeros(hidden.shape).masked_fill_(hidden.to(like.device), lowest)


def _attention(query: Any, key: Any, value: Any, mask: Any, cap: float | None) -> tuple[Any, Any]:
    """Return the attention's result, and the logarithm of its weights' sum before normalising."""
    # With few queries, a matrix library is faster if the keys come first.
    has_few = query.shape[-2] < _FEW_QUERIES
    scores = soft_cap((key @ query.mT).mT.contiguous() if has_few else query @ key.mT, cap)
    if mask is not None:
        scores += mask
    largest = scores.amax(-1, keepdim=True)
    total = scores.sub_(largest).clamp_(min=_NEGLIGIBLE).exp_().sum(-1, keepdim=True)
    return (scores @ value).div_(total), total.log_().add_(largest)

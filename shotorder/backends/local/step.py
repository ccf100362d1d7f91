"""Attention for one step of many replies, some of which are still reading their prompts.

A token attends to its reply's shared prefixes, and to the reply's own earlier tokens. These parts
are computed separately and then merged, so one matrix product serves all who share a prefix.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from shotorder.backends.local import private
from shotorder.backends.local.attention import soft_cap
from shotorder.backends.local.prefixes import Prefix
from shotorder.backends.local.slots import Slots


@dataclass(frozen=True)
class Span:
    """The newest tokens of the last prefix in `chain`, by their positions in the prompt."""

    chain: tuple[Prefix, ...]
    start: int
    stop: int


@dataclass(frozen=True)
class _Tile:
    """Some of the step's tokens, which attend to the first `seen` tokens of a prefix."""

    rows: slice
    seen: int
    mask: Any


class Step:
    """The spans must be sorted by prefix, so that the tokens which share one are adjacent."""

    def __init__(self, spans: Sequence[Span], slots: Slots, tile: int, is_fused: bool) -> None:
        self._slots, self._tile, self._is_fused, self.calls = slots, tile, is_fused, 0
        self.positions = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        self._new = [slot for x in spans for slot in x.chain[-1].slots[x.start - x.stop :]]
        # The rows that attend to each prefix.
        self._rows: dict[Prefix, range] = {}
        # The spans of one token, by row. Each attends to its last prefix through `_Ragged`.
        self._single: dict[int, Prefix] = {}
        starts = accumulate((span.stop - span.start for span in spans), initial=0)
        for start, span in zip(starts, spans, strict=False):
            rows, chain = range(start, start + span.stop - span.start), span.chain
            if len(rows) == 1:
                self._single[start], chain = chain[-1], chain[:-1]
            for prefix in chain:
                self._rows[prefix] = range(self._rows.get(prefix, rows).start, rows.stop)
        # Layers with the same window and heads share their indices and masks.
        self._plans: dict[tuple[int | None, int, int], Any] = {}

    def attend(
        self, query: Any, key: Any, value: Any, scale: float, window: int | None, cap: float | None
    ) -> Any:
        """Takes (1, heads, tokens, width) and gives (1, tokens, heads, width)."""
        heads, groups = key.shape[1], query.shape[1] // key.shape[1]
        if (window, heads, groups) not in self._plans:
            self._plans[window, heads, groups] = self._plan(window, heads, groups, query)
        new, single, tiled = self._plans[window, heads, groups]
        keys, values = self._slots.store(self.calls, new, key[0], value[0])
        self.calls += 1
        # Query heads that share a key head become extra rows, so keys are never repeated.
        asked = (query[0].unflatten(0, (heads, groups)).transpose(1, 2) * scale).contiguous()
        output = asked.new_zeros(*asked.shape[:3], value.shape[3])
        # The logarithm of each row's sum of weights, before normalising.
        totals = asked.new_full((*asked.shape[:3], 1), -torch.inf)
        if single:
            part, total = single.attend(asked.index_select(1, single.rows), keys, values, cap)
            output.index_copy_(1, single.rows, part)
            totals.index_copy_(1, single.rows, total)
        for slots, tiles in tiled:
            seen = keys.index_select(1, slots), values.index_select(1, slots)
            for tile in tiles:
                queries, result, total = (
                    x[:, tile.rows].flatten(1, 2) for x in (asked, output, totals)
                )
                key, value = (x[:, : tile.seen] for x in seen)
                part, share = self._dense(queries, key, value, tile.mask, cap)
                total.copy_(torch.logaddexp(total, share))
                result.lerp_(part, share.sub_(total).exp_())
        return output.transpose(0, 1).flatten(1, 2)[None]

    def _dense(
        self, queries: Any, keys: Any, values: Any, mask: Any, cap: float | None
    ) -> tuple[Any, Any]:
        if self._is_fused and not cap and keys.shape == values.shape:
            return private.fused_attention(queries, keys, values, mask)
        scores = soft_cap(queries @ keys.mT, cap)
        weights, total = _softmax(scores if mask is None else scores.add_(mask))
        return weights @ values, total

    def _plan(self, window: int | None, heads: int, groups: int, like: Any) -> Any:
        single = None
        if self._single:
            visible = {n: x.slots[-(window or 0) :] for n, x in self._single.items()}
            single = _Ragged(visible, self._slots.count, heads, groups, like)
        tiled = [
            (_indices(prefix.slots, like), list(self._tiles(prefix, window, groups, like)))
            for prefix in self._rows
        ]
        return _indices(self._new, like), single, tiled

    def _tiles(self, prefix: Prefix, window: int | None, groups: int, like: Any) -> Iterator[_Tile]:
        """Cut the rows into tiles, so that their scores fit in the processor's cache."""
        rows = self._rows[prefix]
        for start in rows[:: self._tile]:
            tile = slice(start, min(start + self._tile, rows.stop))
            offsets = self.positions[tile, None] - prefix.start
            seen = min(len(prefix.slots), int(offsets.max()) + 1)
            distances = offsets - np.arange(seen)
            hidden, mask = (distances < 0) | (distances >= (window or np.inf)), None
            if hidden.any():
                # A finite value keeps a prefix that is wholly hidden from giving NaN.
                lowest = torch.finfo(like.dtype).min
                mask = like.new_tensor(hidden.repeat(groups, 0)) * lowest
            yield _Tile(tile, seen, mask)


class _Ragged:
    """Rows that each attend to slots of their own. Sparse products read them where they lie."""

    def __init__(
        self, visible: dict[int, list[int]], count: int, heads: int, groups: int, like: Any
    ) -> None:
        self.rows = _indices(list(visible), like)
        slots = np.concatenate([np.tile(np.sort(x), groups) for x in visible.values()])
        lengths = np.tile(np.repeat([len(x) for x in visible.values()], groups), heads)
        self._columns = _indices((slots + count * np.arange(heads)[:, None]).ravel(), like)
        self._starts = _indices(np.append(0, lengths.cumsum()), like)
        self._padded = like.new_full((len(lengths), int(lengths.max())), -torch.inf)
        self._filled = _indices(np.flatnonzero(np.arange(lengths.max()) < lengths[:, None]), like)
        with warnings.catch_warnings(action="ignore"):  # Torch calls its sparse tensors a beta.
            self._pattern = torch.sparse_csr_tensor(
                self._starts,
                self._columns,
                like.new_zeros(len(self._columns)),
                (len(lengths), heads * count),
            )

    def attend(self, queries: Any, keys: Any, values: Any, cap: float | None) -> tuple[Any, Any]:
        scores = torch.sparse.sampled_addmm(
            self._pattern, queries.flatten(0, 2), keys.flatten(0, 1).mT
        )
        self._padded.put_(self._filled, soft_cap(scores.values(), cap))
        weights, total = _softmax(self._padded)
        part = embedding_bag(
            self._columns,
            values.flatten(0, 1),
            self._starts[:-1],
            mode="sum",
            per_sample_weights=weights.take(self._filled),
        )
        return part.unflatten(0, queries.shape[:3]), total.unflatten(0, queries.shape[:3])


def _softmax(scores: Any) -> tuple[Any, Any]:
    """Return the weights, and the logarithm of their sum before normalising."""
    weights = scores.softmax(-1)
    return weights, scores.amax(-1, keepdim=True) - weights.amax(-1, keepdim=True).log_()


def _indices(values: Any, like: Any) -> Any:
    return torch.as_tensor(values, dtype=torch.long, device=like.device)

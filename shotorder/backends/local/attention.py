"""Attention over a prefix tree, plugged in through Transformers' `AttentionInterface`.

Each layer keeps a stack with the keys and values of the current path. A block of nodes attends to
that stack and to itself, so little of the work is masked out, and memory is one prompt deep.
"""

from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from shotorder.backends.local.tree import Block

NAME = "shotorder_tree"


class Stacks:
    """The state of one walk through a tree."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._layers: list[tuple[Any, Any]] = []
        self.begin([])

    def begin(self, blocks: list[Block]) -> None:
        self._blocks, self.calls = blocks, 0
        self._masks: dict[tuple[int | None, int], list[Any]] = {}
        self._carried: list[Any] = []

    def _masks_for(self, window: int | None, groups: int, like: Any) -> list[Any]:
        if (window, groups) not in self._masks:
            masks = []
            for block in self._blocks:
                visible = block.visible
                if window:
                    distance = block.key_depths[block.ancestors :, None] - block.key_depths
                    visible = visible & (distance < window)
                hidden = torch.from_numpy(~visible).to(like.device).repeat_interleave(groups, 0)
                masks.append(like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf))
            self._masks[window, groups] = masks
            self._carried = [torch.from_numpy(b.carried).to(like.device) for b in self._blocks]
        return self._masks[window, groups]

    def attend(
        self, query: Any, key: Any, value: Any, scale: float, window: int | None, cap: float | None
    ) -> Any:
        """Takes (1, heads, nodes, width) and gives (1, nodes, heads, width)."""
        heads, nodes = key.shape[1:3]
        groups = query.shape[1] // heads
        if self.calls == len(self._layers):
            keys, values = (x.new_empty(1, heads, self._capacity, x.shape[3]) for x in (key, value))
            self._layers.append((keys, values))
        keys, values = self._layers[self.calls]
        self.calls += 1
        masks = self._masks_for(window, groups, query)
        # Query heads that share a key head become extra rows, so keys are never repeated.
        rows = query.unflatten(1, (heads, groups)).transpose(2, 3).flatten(2, 3)
        output = query.new_empty(nodes, heads, groups, value.shape[3])
        start = 0
        for block, mask, carried in zip(self._blocks, masks, self._carried, strict=True):
            stop, top = start + block.size, block.ancestors + block.size
            keys[:, :, block.ancestors : top] = key[:, :, start:stop]
            values[:, :, block.ancestors : top] = value[:, :, start:stop]
            asked, seen = rows[:, :, start * groups : stop * groups], np.s_[:, :, :top]
            result = masked_attention(asked, keys[seen], values[seen], mask, scale, cap)
            output[start:stop] = result[0].unflatten(1, (block.size, groups)).transpose(0, 1)
            if len(carried):
                target = slice(block.carried_to, block.carried_to + len(carried))
                keys[:, :, target] = keys.index_select(2, carried)
                values[:, :, target] = values.index_select(2, carried)
            start = stop
        return output.flatten(1, 2)[None]


def masked_attention(
    query: Any, key: Any, value: Any, mask: Any, scale: float, cap: float | None
) -> Any:
    if not cap:
        return scaled_dot_product_attention(query, key, value, mask, scale=scale)
    weights = soft_cap(query @ key.mT * scale, cap) + mask
    return weights.softmax(-1, dtype=torch.float32).to(value.dtype) @ value


def soft_cap(scores: Any, cap: float | None) -> Any:
    return torch.tanh(scores / cap) * cap if cap else scores


class Attention(Protocol):
    """The state of one forward pass. Each layer calls `attend` once, in order."""

    calls: int

    def attend(
        self, query: Any, key: Any, value: Any, scale: float, window: int | None, cap: float | None
    ) -> Any: ...


current: ContextVar[Attention] = ContextVar("attention")


def _tree_attention(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any = None, **options: Any
) -> tuple[Any, None]:
    if attention_mask is not None or options.get("s_aux") is not None:
        raise NotImplementedError("the model adds a bias or sinks to its attention")
    scale = options.get("scaling") or query.shape[3] ** -0.5
    window, cap = options.get("sliding_window"), options.get("softcap")
    return current.get().attend(query, key, value, scale, window, cap), None


def register() -> str:
    AttentionInterface.register(NAME, _tree_attention)
    return NAME

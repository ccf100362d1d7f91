"""The keys and values of all replies that are being written. Each token has one slot."""

import math
import mmap
from heapq import heappop, heappush
from typing import Any

import torch


def slot_bytes(model: Any) -> int:
    config = model.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * config.num_hidden_layers * heads * width * model.dtype.itemsize)


class Slots:
    """The lowest free slot is taken first, so the system never has to page in the others."""

    def __init__(self, count: int) -> None:
        self.count, self.taken = count, 0
        self._freed: list[int] = []
        self._layers: list[tuple[Any, Any]] = []

    def take(self) -> int:
        self.taken += 1
        return heappop(self._freed) if self._freed else self.taken - 1

    def free(self, slots: list[int]) -> None:
        self.taken -= len(slots)
        while slots:
            heappush(self._freed, slots.pop())

    def store(self, layer: int, slots: Any, key: Any, value: Any) -> tuple[Any, Any]:
        """Take (head, token, width), and return all of the layer's as (head, slot, width)."""
        if layer == len(self._layers):
            self._layers.append((self._room_for(key), self._room_for(value)))
        keys, values = self._layers[layer]
        return keys.index_copy_(1, slots, key), values.index_copy_(1, slots, value)

    def _room_for(self, like: Any) -> Any:
        shape = len(like), self.count, like.shape[2]
        if like.device.type != "cpu":
            return like.new_empty(shape)
        # Mapped pages go back to the system after each batch. Heap pages would pile up.
        pages = mmap.mmap(-1, math.prod(shape) * like.itemsize, access=mmap.ACCESS_COPY)
        return torch.frombuffer(pages, dtype=like.dtype).view(shape)

"""Faster parts for the shared engine's twin of a model. Each computes the same function."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers.activations import NewGELUActivation, SiLUActivation
from transformers.pytorch_utils import Conv1D

from shotorder.backends.local import private

_TIMED_LAYERS, _TIMED_ROUNDS, _TYPICAL_READS = 8, 3, 40
# Timing is noisy, and the default kernel is the portable one.
_CLEAR_WIN = 0.93
_LARGEST_REUSED_BYTES = 31 << 20
# oneDNN keeps a megabyte of code for each shape that it sees. Padding the rows makes fewer shapes.
_ROW_MULTIPLE = 8


def keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones and stops unmapping them.

    Otherwise each layer's activations are paged in anew. Other allocators ignore this.
    """
    torch.empty(_LARGEST_REUSED_BYTES, dtype=torch.uint8)


def fuse_activations(twin: Any) -> None:
    for module in twin.modules():
        if type(module) is NewGELUActivation:
            module.forward = partial(torch.nn.functional.gelu, approximate="tanh")
        elif type(module) is SiLUActivation:
            module.forward = partial(torch.nn.functional.silu, inplace=True)


def thin_last_layer(twin: Any, read: Callable[[], Any]) -> None:
    """No later layer attends to the last one, so its MLP is needed only where a score is read."""
    depth = twin.config.get_text_config().num_hidden_layers
    stacks = [m for m in twin.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == depth]
    mlp = getattr(stacks[0][-1], "mlp", None) if stacks else None
    if mlp is None or not type(mlp).__name__.endswith("MLP"):
        return
    everywhere = mlp.forward

    def only_where_read(states: Any, *more: Any, **options: Any) -> Any:
        if more or options or states.dim() != 3:
            return everywhere(states, *more, **options)
        return torch.zeros_like(states).index_copy_(1, read(), everywhere(states[:, read()]))

    mlp.forward = only_where_read


def choose_linear(twin: Any, chunk: int) -> dict[str, str]:
    """Time both matrix kernels on this model's own weights. Which wins depends on the processor."""
    is_offered = torch.backends.mkldnn.is_available() and twin.dtype == torch.float32
    if not (is_offered and twin.device.type == "cpu"):
        return {"layers": "default", "head": "default"}
    head = twin.get_output_embeddings()
    linear = [m for m in twin.modules() if type(m) in (torch.nn.Linear, Conv1D)]
    return {
        "layers": _take_faster([layer for layer in linear if layer is not head], chunk),
        "head": _take_faster([layer for layer in linear if layer is head], _TYPICAL_READS),
    }


def _take_faster(layers: list[Any], rows: int) -> str:
    timed = [(m, torch.ones(1, rows, _weight(m).shape[1])) for m in layers[:_TIMED_LAYERS]]
    default = onednn = math.inf
    try:
        for _ in range(_TIMED_ROUNDS):
            default = min(default, _seconds(lambda layer, states: layer(states), timed))
            onednn = min(onednn, _seconds(_onednn_linear, timed))
    except (AttributeError, RuntimeError, TypeError):  # This torch lacks or changed the operator.
        return "default"
    if not layers or onednn > _CLEAR_WIN * default:
        return "default"
    for layer in layers:
        layer.forward = partial(_onednn_linear, layer)
    return "onednn"


def _weight(layer: Any) -> Any:
    return layer.weight.t() if isinstance(layer, Conv1D) else layer.weight


def _onednn_linear(layer: Any, states: Any) -> Any:
    if not states.numel():
        return type(layer).forward(layer, states)
    rows = states.shape[-2]
    if extra := -rows % _ROW_MULTIPLE:
        states = torch.nn.functional.pad(states, (0, 0, 0, extra))
    return private.onednn_linear(states, _weight(layer), layer.bias)[..., :rows, :]


def _seconds(kernel: Callable[[Any, Any], Any], timed: list[tuple[Any, Any]]) -> float:
    started = time.perf_counter()
    with torch.inference_mode():
        for layer, states in timed:
            kernel(layer, states)
    return time.perf_counter() - started

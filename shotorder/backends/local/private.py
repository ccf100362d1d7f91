"""Every use of a private name of torch or Transformers. Check these when either is upgraded."""

from typing import Any

import torch


def attention_of(model: Any) -> str:
    return str(model.config._attn_implementation)


def set_attention(model: Any, name: str) -> None:
    model.config._attn_implementation = name


def onednn_linear(states: Any, weight: Any, bias: Any) -> Any:
    """Raises AttributeError or RuntimeError where torch lacks the operator."""
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")

"""Every use of a private name of torch or Transformers. Check these when either is upgraded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from transformers import modeling_utils


@contextmanager
def without_memory_maps() -> Iterator[None]:
    """Have `from_pretrained` read each tensor into memory. A mapped one changes with its file.

    Its own `disable_mmap` holds each file twice, and still maps a `.bin`.
    """
    safe_open = modeling_utils.safe_open

    def open_for_reads(*arguments: Any, **options: Any) -> Any:
        return safe_open(*arguments, **options | {"backend": "pread"})

    # It maps a `.bin` only if that is a zip file.
    with patch.multiple(modeling_utils, safe_open=open_for_reads, is_zipfile=lambda _: False):
        yield


def attention_of(model: Any) -> str:
    return str(model.config._attn_implementation)


def set_attention(model: Any, name: str) -> None:
    model.config._attn_implementation = name


def onednn_linear(states: Any, weight: Any, bias: Any) -> Any:
    """Torch isn't capped, so the caller must do without this operator if it fails or differs."""
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


def fused_attention(query: Any, key: Any, value: Any, mask: Any) -> tuple[Any, Any]:
    """SDPA on a processor, unscaled. Unlike the public one, it returns its log-sum-exp too."""
    output, total = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query[None], key[None], value[None], attn_mask=mask, scale=1.0
    )
    return output[0], total[0, ..., None]

"""Keep float32 from being computed as TF32 or bfloat16."""

import os
from typing import Any

import torch

from shotorder.errors import InputError

# Float32 holds this number exactly, and every shorter type rounds it to 1.
_PROBE_VALUE = 1 + 2**-16
# Smaller products are never sent to the kernels that round.
_PROBE_SIZE = 256


def use_full_precision(device: Any) -> None:
    """This holds for the whole process, and so for lm-eval too."""
    # NVIDIA's libraries read this on first use, and it outranks torch's settings.
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    cuda, cudnn, onednn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    # Torch has older and newer settings, and raises an error if they disagree.
    torch.set_float32_matmul_precision("highest")
    cudnn.allow_tf32 = False
    for operation in (cuda.matmul, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv, onednn.rnn):
        operation.fp32_precision = "ieee"
    if not _multiplies_exactly(device):
        raise InputError(
            f"This process still rounds float32 products on {device} to a shorter type.\n"
            "Run the study outside any torch.autocast block, in a process that starts with "
            "ONEDNN_DEFAULT_FPMATH_MODE=STRICT."
        )


def float32_precision() -> str:
    return str(torch.get_float32_matmul_precision())


def _multiplies_exactly(device: Any) -> bool:
    """A library that a Python caller has loaded or used already ignores its variable."""
    identity = torch.eye(_PROBE_SIZE, dtype=torch.float32, device=device)
    states = torch.full_like(identity, _PROBE_VALUE)
    if not (torch.nn.functional.linear(states, identity) == states).all():
        return False
    if not (states.is_cpu and torch.backends.mkldnn.is_available()):
        return True
    by_onednn = torch.nn.functional.linear(states.to_mkldnn(), identity).to_dense()
    return bool((by_onednn == states).all())

"""Load the pinned weights onto a device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch
import transformers

from shotorder.backends.local import private
from shotorder.backends.local.adapter import with_adapter
from shotorder.backends.local.precision import use_full_precision
from shotorder.data.model_files import ModelFiles
from shotorder.errors import InputError, first_line


def choose_device(name: str, threads: int | None) -> Any:
    if threads:
        torch.set_num_threads(threads)
    try:
        device = torch.device(name.lower())
        if device.type not in ("cpu", "cuda", "mps"):
            raise RuntimeError("it must be cpu, cuda, cuda:N or mps")
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {name} can't be used: {first_line(error)[:120]}") from None
    return device


def thread_count() -> int:
    return int(torch.get_num_threads())


def device_name(device: Any) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)


def free_bytes(device: Any) -> int:
    if device.type == "cuda":
        # The driver counts torch's cache of freed blocks as used.
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + cached)
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return psutil.virtual_memory().available


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA has an exception type for it.
    wording = ("out of memory", "can't allocate memory")
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or any(phrase in str(error) for phrase in wording)


@contextmanager
def needing_memory(step: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{step} ran out of memory. {advice}") from None


def load_model(files: ModelFiles, device: Any, dtype: str, attention: str) -> Any:
    config = files.load(transformers.AutoConfig).get_text_config()
    if getattr(config, "attn_logit_softcapping", None):
        if attention == "sdpa":
            raise InputError("SDPA would skip this model's soft-capping; remove model.attention")
        attention = "eager"
    with private.without_memory_maps():
        model, report = files.load(
            transformers.AutoModelForCausalLM,
            weights=True,
            dtype=getattr(torch, dtype),
            device_map=device,
            attn_implementation=None if attention == "auto" else attention,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"The files of {files.study.model.id} lack {len(missing)} weights, such as "
            f"{missing[0]}, which would be random. Use a complete causal model."
        )
    if files.study.model.adapter:
        model = with_adapter(model, files)
    # After loading, because a model's own code can switch TF32 on when it is imported.
    use_full_precision(device)
    return model.eval()

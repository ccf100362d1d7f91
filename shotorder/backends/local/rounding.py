"""Measure how far a 16-bit type moves a sample of scores from float32."""

import gc
from statistics import fmean
from typing import Any

from shotorder.backends.interface import RunnerConfig, score_all
from shotorder.backends.local.model import choose_device, free_bytes, is_out_of_memory, load_model
from shotorder.backends.local.plain import Plain
from shotorder.errors import InputError
from shotorder.store.formats import RoundingNoise

# Two 16-bit results can err in opposite directions, and a sample misses the worst case.
NOISE_FACTOR = 4
# Of the weights' size, with a forward pass.
_ROOM = 1.2
# By case, choice and token.
Logprobs = list[list[list[float]]]


def score_in_float32(config: RunnerConfig) -> Logprobs:
    """The sample at full precision. Nothing if that isn't wanted, or doesn't fit."""
    device = _roomy_device(config) if config.wants_noise else None
    logprobs = []
    try:
        logprobs = _score(config, device) if device else []
    except (InputError, RuntimeError, MemoryError) as error:
        # A limit on the process, or on its container, doesn't show in the free memory.
        if not is_out_of_memory(error):
            raise
    if device:
        gc.collect()
    return logprobs


def _score(config: RunnerConfig, device: Any) -> Logprobs:
    plain = Plain(load_model(config.files, device, "float32", config.settings["attention"]))
    return [score_all(plain, case.request.candidates) for case in config.sample]


def _roomy_device(config: RunnerConfig) -> Any:
    """The run's device or else the processor, if it has room. Weights pass through the latter."""
    needed = _ROOM * config.files.float32_bytes()
    device, cpu = (
        choose_device(config.runtime.device, config.runtime.threads),
        choose_device("cpu", None),
    )
    if free_bytes(cpu) < needed:
        return None
    return device if free_bytes(device) >= needed else cpu


def measure_noise(config: RunnerConfig, in_float32: Logprobs, plain: Plain) -> RoundingNoise | None:
    if not in_float32:
        return config.noise
    study, gaps, changed = config.plan.study, [], 0
    for case, exact in zip(config.sample, in_float32, strict=True):
        rounded = score_all(plain, case.request.candidates)
        gaps += [abs(sum(a) - sum(b)) / len(a) for a, b in zip(exact, rounded, strict=True)]
        before = case.scores(exact, study.scoring.normalize, "float32")
        after = case.scores(rounded, study.scoring.normalize, study.model.dtype)
        changed += before.index(max(before)) != after.index(max(after))
    return RoundingNoise(
        dtype=study.model.dtype,
        records=len(in_float32),
        largest_gap=max(gaps),
        mean_gap=fmean(gaps),
        changed_predictions=changed,
    )

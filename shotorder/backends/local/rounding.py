"""Measure how far a 16-bit type moves a sample of scores from float32."""

import gc
from statistics import fmean

from shotorder.backends.interface import RunnerConfig, score_all
from shotorder.backends.local.model import choose_device, load_model
from shotorder.backends.local.plain import Plain
from shotorder.errors import InputError
from shotorder.store.formats import RoundingNoise

# Two 16-bit results can err in opposite directions, and a sample misses the worst case.
NOISE_FACTOR = 4
# By case, choice and token.
Logprobs = list[list[list[float]]]


def score_in_float32(config: RunnerConfig) -> Logprobs:
    """The sample at full precision, or nothing if the study is in float32 anyway."""
    if config.plan.study.model.dtype == "float32":
        return []
    resources, attention = config.resources, config.settings["attention"]
    device = choose_device(config.runtime.device, config.runtime.threads)
    try:
        plain = Plain(load_model(resources, device, "float32", attention))
    except InputError:
        plain = Plain(load_model(resources, choose_device("cpu", None), "float32", attention))
    logprobs = [score_all(plain, case.request.candidates) for case in config.sample]
    del plain
    gc.collect()
    return logprobs


def measure_noise(config: RunnerConfig, in_float32: Logprobs, plain: Plain) -> RoundingNoise | None:
    if not in_float32:
        return None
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

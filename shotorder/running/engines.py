"""Load the model once, and set up the scorers that a run needs."""

import gc
import time
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from shotorder.backends.interface import PLAIN_TOLERANCE, SHARED_TOLERANCE, Scorer, score_all
from shotorder.backends.local.model import choose_device, device_name, load_model, thread_count
from shotorder.backends.local.plain import Plain
from shotorder.backends.local.self_check import fastest_exact
from shotorder.backends.local.shared import working_bytes
from shotorder.design.experiment import Case
from shotorder.errors import InputError
from shotorder.running.crew import Briefing, Readiness
from shotorder.running.records import make_record
from shotorder.store.formats import EngineInfo, Plan, RoundingNoise, ScoredRecord

if TYPE_CHECKING:
    from shotorder.backends.harness import Harness

# Two 16-bit results can err in opposite directions, and a sample misses the worst case.
NOISE_FACTOR = 4


@dataclass(frozen=True)
class Engines:
    model: Any
    scorer: Scorer
    plain: Plain
    harness: "Harness | None"
    readiness: Readiness


def load_engines(briefing: Briefing) -> Engines:
    resources, plan, settings = briefing.resources, briefing.plan, briefing.settings
    device, writes = choose_device(briefing.device, briefing.threads), bool(plan.study.generation)
    exact = _in_float32(briefing, device) if briefing.noise_cases else []
    model = load_model(resources, device, plan.study.model.dtype, settings["attention"])
    plain, tolerance, noise = Plain(model), SHARED_TOLERANCE, None
    if exact:
        noise = _noise(plan, exact, plain)
        tolerance = max(tolerance, NOISE_FACTOR * noise.largest_gap)
    scorer: Scorer = Plain(model)
    details: dict[str, Any] = {}
    if settings["engine"] == "shared" and not writes:
        started = time.perf_counter()
        scorer, details = fastest_exact(model, briefing.longest, tolerance)
        details["check_seconds"] = round(time.perf_counter() - started, 3)
    harness = None
    if settings["verify"] not in ("none", 0) and not writes:
        from shotorder.backends.harness import Harness

        harness = Harness(model, resources, plan.tokenization, settings["harness_task"])
    is_plain = scorer.path == "plain"
    description = EngineInfo(
        requested="generation" if writes else settings["engine"],
        used="generation" if writes else "plain" if is_plain else "shared",
        path="local" if writes else scorer.path,
        attention=model.config._attn_implementation,
        device=device_name(device),
        threads=thread_count(),
        details=details,
    )
    readiness = Readiness(
        description,
        PLAIN_TOLERANCE if is_plain and not noise else tolerance,
        noise,
        harness.task_name if harness else None,
        working_bytes(model, len(briefing.longest.tokens)),
    )
    return Engines(model, scorer, plain, harness, readiness)


def _in_float32(briefing: Briefing, device: Any) -> list[tuple[Case, ScoredRecord]]:
    """Score a sample at full precision first, so that both models are never in memory."""
    resources, attention = briefing.resources, briefing.settings["attention"]
    try:
        plain = Plain(load_model(resources, device, "float32", attention))
    except InputError:
        plain = Plain(load_model(resources, choose_device("cpu", None), "float32", attention))
    exact = [
        (case, make_record(briefing.plan, case, score_all(plain, case.candidates)))
        for case in briefing.noise_cases
    ]
    del plain
    gc.collect()
    return exact


def _noise(plan: Plan, exact: list[tuple[Case, ScoredRecord]], plain: Plain) -> RoundingNoise:
    gaps, changed = [], 0
    for case, expected in exact:
        found = make_record(plan, case, score_all(plain, case.candidates))
        gaps += [
            abs(sum(a) - sum(b)) / len(a)
            for a, b in zip(expected.logprobs, found.logprobs, strict=True)
        ]
        changed += found.prediction != expected.prediction
    return RoundingNoise(
        dtype=plan.study.model.dtype,
        records=len(exact),
        largest_gap=max(gaps),
        mean_gap=fmean(gaps),
        changed_predictions=changed,
    )

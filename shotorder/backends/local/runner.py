"""Load a local model once, and set up the scorers that a run needs."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from shotorder.backends.interface import (
    PLAIN_TOLERANCE,
    SHARED_TOLERANCE,
    TYPE_TOLERANCES,
    Call,
    Candidate,
    HarnessResult,
    ModelRunner,
    RunnerConfig,
    RunnerInfo,
    Scored,
    Scorer,
    Written,
    score_all,
)
from shotorder.backends.local import private, rounding
from shotorder.backends.local.drafts import Draft
from shotorder.backends.local.model import (
    choose_device,
    device_name,
    load_model,
    needing_memory,
    thread_count,
)
from shotorder.backends.local.plain import Plain
from shotorder.backends.local.precision import float32_precision
from shotorder.backends.local.self_check import fastest_exact
from shotorder.backends.local.shared import working_bytes
from shotorder.backends.local.writers import Writer, fastest_writer
from shotorder.plan.experiment import Case
from shotorder.store.formats import EngineInfo

_LESS = "Free some, or use fewer shots or model.dtype: bfloat16."


class LocalRunner(ModelRunner):
    """Writes replies."""

    def __init__(self, config: RunnerConfig) -> None:
        self._files = config.files
        self._device = choose_device(config.runtime.device, config.runtime.threads)
        dtype, attention = config.plan.study.model.dtype, config.settings["attention"]
        self._model = load_model(config.files, self._device, dtype, attention)
        self._longest, self._dtype = config.longest.request.candidates[0].tokens, dtype
        if config.ability == "generate":
            writer, details = self._writer
            engine = self._engine(
                "generation", "generation", "local", details | {"writer": writer.path}
            )
            self.info = RunnerInfo(engine, batch=writer.batch)

    @cached_property
    def _writer(self) -> tuple[Writer, dict[str, Any]]:
        with needing_memory("Checking the engine", _LESS):
            return fastest_writer(self._model, self._longest, self._dtype)

    def _engine(self, requested: str, used: str, path: str, details: dict[str, Any]) -> EngineInfo:
        return EngineInfo(
            requested=requested,
            used=used,
            path=path,
            attention=private.attention_of(self._model),
            device=device_name(self._device),
            threads=thread_count(),
            details=details | {"float32_precision": float32_precision()},
        )

    @cached_property
    def _tokenizer(self) -> Any:
        return self._files.load_tokenizer()

    def generate(self, calls: Sequence[Call]) -> Written:
        drafts = [Draft(x.candidates[0].tokens, settings, self._tokenizer) for x, settings in calls]
        with needing_memory("Writing replies", _LESS):
            for index in self._writer[0].write(drafts):
                yield index, drafts[index].reply()


class ScoringRunner(LocalRunner):
    """Also scores, with the fastest engine that has passed its checks on this model."""

    def __init__(self, config: RunnerConfig) -> None:
        # Before the model itself is loaded, so that both are never in memory.
        in_float32 = rounding.score_in_float32(config)
        super().__init__(config)
        settings, self._plain = config.settings, Plain(self._model)
        noise, dtype = (
            rounding.measure_noise(config, in_float32, self._plain),
            config.plan.study.model.dtype,
        )
        rounded = rounding.NOISE_FACTOR * noise.largest_gap if noise else TYPE_TOLERANCES[dtype]
        tolerance = max(SHARED_TOLERANCE, rounded)
        longest = max(
            config.longest.request.candidates, key=lambda candidate: len(candidate.tokens)
        )
        self._scorer: Scorer = Plain(self._model)
        details: dict[str, Any] = {}
        if settings["engine"] == "shared":
            started = time.perf_counter()
            with needing_memory("Checking the engine", _LESS):
                self._scorer, details = fastest_exact(self._model, longest, tolerance)
            details["check_seconds"] = round(time.perf_counter() - started, 3)
        task = None
        if settings["verify"] not in ("none", 0):
            from shotorder.backends.harness import Harness

            tokenization, wanted = config.plan.tokenization, settings["harness_task"]
            self._harness = Harness(
                self._model, config.files.load_tokenizer(), config.dataset, tokenization, wanted
            )
            task = self._harness.task_name
        path = self._scorer.path
        self.info = RunnerInfo(
            self._engine(settings["engine"], path if path == "plain" else "shared", path, details),
            PLAIN_TOLERANCE if (path, dtype) == ("plain", "float32") else tolerance,
            noise,
            task,
            working_bytes(self._model, len(longest.tokens)),
        )

    @property
    def tokens_computed(self) -> int:
        return self._scorer.tokens_computed + self._plain.tokens_computed

    def score(self, candidates: Sequence[Candidate]) -> Scored:
        with needing_memory("Scoring", _LESS):
            yield from self._scorer.score(candidates)

    def score_exactly(self, candidates: Sequence[Candidate]) -> list[list[float]] | None:
        with needing_memory("Settling a near tie", _LESS):
            return None if self._scorer.path == "plain" else score_all(self._plain, candidates)

    def verify(self, cases: Sequence[Case]) -> list[HarnessResult]:
        with needing_memory("lm-eval", "To go on without it, resume with --verify none."):
            return self._harness.score(cases)

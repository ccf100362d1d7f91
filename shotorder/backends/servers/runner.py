"""Score a plan through a server, once it has passed its checks and its noise is measured."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from shotorder.backends.interface import (
    SERVER_TOLERANCE,
    TYPE_TOLERANCES,
    Candidate,
    HarnessResult,
    ModelRunner,
    RunnerConfig,
    RunnerInfo,
    Scored,
    drift_tolerance,
    score_all,
)
from shotorder.backends.servers.checks import check_prompts
from shotorder.backends.servers.scorer import Logprobs, ServerScorer
from shotorder.backends.servers.server import Server
from shotorder.errors import InputError
from shotorder.plan.experiment import Case
from shotorder.store.formats import EngineInfo, RepeatNoise, ServerInfo

# Enough to tell another model at once. lm-eval's own sample follows during the run.
_FIRST_CASES = 4


class ServerRunner(ModelRunner):
    def __init__(self, server: Server, config: RunnerConfig) -> None:
        self._server, served = server, server.served
        prompts = [case.request.candidates for case in config.sample]
        candidates = [
            candidate
            for candidates in (config.longest.request.candidates, *prompts)
            for candidate in candidates
        ]
        check_prompts(server, config.files, candidates)
        self._scorer = ServerScorer(server, config.runtime.connection.calls_at_once)
        alone, together = self._scorer.score_twice(prompts)
        self._landmark = prompts[0], alone[0]
        engine = EngineInfo(
            requested=server.name,
            used=server.name,
            path=self._scorer.path,
            attention="unknown",
            device="endpoint",
            threads=self._scorer.concurrency,
        )
        about = ServerInfo(
            model=served.model,
            version=served.version,
            context=served.context,
            noise=_noise(config, alone, together),
            fingerprint=[fmean(logprobs[0]) for logprobs in alone],
        )
        self._drift = drift_tolerance(about.noise)
        tolerance = max(SERVER_TOLERANCE, TYPE_TOLERANCES[config.plan.study.model.dtype])
        self.info = RunnerInfo(engine, tolerance, server=about)
        if config.settings["verify"] not in ("none", 0):
            self._load_weights(config)
            self._refuse_other_weights(config, alone)

    def _load_weights(self, config: RunnerConfig) -> None:
        from shotorder.backends.local.runner import ScoringRunner

        self._local = ScoringRunner(replace(config, settings=config.settings | {"engine": "plain"}))
        local = self._local.info
        tolerance = max(SERVER_TOLERANCE, local.tolerance)
        self.info = replace(self.info, tolerance=tolerance, noise=local.noise, task=local.task)

    def _refuse_other_weights(self, config: RunnerConfig, theirs: list[Logprobs]) -> None:
        gaps = [
            _gap(ours, alone[index])
            for case, alone in zip(config.sample[:_FIRST_CASES], theirs, strict=False)
            for index, ours in self._local.score(case.request.candidates)
        ]
        if not max(gaps) <= self.info.tolerance:
            model = config.plan.study.model
            raise InputError(
                f"The server has another model than {model.title} in {model.dtype}: their scores "
                f"differ by {max(gaps):.2g} per token, and the tolerance is "
                f"{self.info.tolerance:.2g}.\nIf it computes in 16 bits, set model.dtype. To study "
                "a quantised copy, run with --verify none. Either needs a new folder."
            )

    @property
    def tokens_computed(self) -> int:
        return self._scorer.tokens_computed

    def score(self, candidates: Sequence[Candidate]) -> Scored:
        """A server may have been started again whenever it was idle, or didn't answer."""
        retries = self._server.retries
        self._refuse_another("Start it as it was, and pass --resume.")
        for scored in self._scorer.score(candidates):
            if retries != self._server.retries:
                retries = self._server.retries
                self._refuse_another("Start it as it was, and pass --resume.")
            yield scored
        self._refuse_another("Some records may be the other model's, so start a new run.")

    def _refuse_another(self, advice: str) -> None:
        candidates, at_first = self._landmark
        gap = max(map(_gap, at_first, score_all(self._scorer, candidates)))
        if gap > self._drift:
            raise InputError(
                f"The server changed its model or settings during the run: a prompt now scores "
                f"{gap:.2g} per token away from before, and the tolerance is {self._drift:.2g}. "
                f"{advice}"
            )

    def verify(self, cases: Sequence[Case]) -> list[HarnessResult]:
        return self._local.verify(cases)

    def close(self) -> None:
        self._server.close()


def _gap(first: list[float], second: list[float]) -> float:
    return abs(fmean(first) - fmean(second))


def _noise(config: RunnerConfig, alone: list[Logprobs], together: list[Logprobs]) -> RepeatNoise:
    study, shifts, changed = config.plan.study, [], 0
    gaps: list[float] = []
    for case, *both in zip(config.sample, alone, together, strict=True):
        gaps += map(_gap, *both)
        first, second = (case.scores(x, study.scoring.normalize, study.model.dtype) for x in both)
        moves = [a - b for a, b in zip(first, second, strict=True)]
        shifts.append(max(moves) - min(moves))
        changed += first.index(max(first)) != second.index(max(second))
    return RepeatNoise(
        records=len(alone),
        largest_gap=max(gaps),
        largest_lead_shift=max(shifts),
        changed_predictions=changed,
    )

"""Spread the work over Ray actors. Ray places, restarts and retries them; they write nothing."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from queue import SimpleQueue
from typing import Any

import psutil

from shotorder import limits
from shotorder.backends.interface import (
    Backend,
    Call,
    ModelRunner,
    Reply,
    RunnerConfig,
    RunnerInfo,
    Runtime,
    Written,
)
from shotorder.errors import InputError, ShotorderError, first_line, needs_extra
from shotorder.plan.experiment import Case
from shotorder.run import ray_private
from shotorder.run.budget import GIB
from shotorder.run.executor import score_batch
from shotorder.run.records import BatchResult, batches
from shotorder.run.verify import Sample

# Each shard computes its prefix again, and is lost whole if its worker dies.
_SMALLEST_SHARD, _LARGEST_SHARD = 16, 256
_RETRIES, _MOST_THREADS = 3, 4


def import_ray() -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with needs_extra("ray", "--ray"):
        import ray
    return ray


class _Actor:
    def __init__(self, backend: Backend, config: RunnerConfig) -> None:
        self._backend, self._config = backend, config
        self._loaded: ModelRunner | None = None

    def _runner(self) -> ModelRunner:
        """The model loads on first use, so that a restarted actor needs no help."""
        self._loaded = self._loaded or self._backend.load(self._config)
        return self._loaded

    def info(self) -> RunnerInfo:
        return self._runner().info

    def generate(self, calls: Sequence[Call]) -> list[tuple[int, Reply]]:
        return list(self._runner().generate(calls))

    def score(self, batch: list[Case], sampled: Collection[int]) -> list[BatchResult]:
        results = list(score_batch(self._runner(), self._config.plan, batch, sampled))
        results[-1].memory_gib = psutil.Process().memory_info().rss / GIB
        return results


def _share_out(ray: Any, runtime: Runtime, wanted: int | None) -> tuple[int, int, int]:
    """How many workers to start, and the threads and GPUs of each."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cores = [int(node.get("CPU", 0)) for node in nodes]
    has_gpu = runtime.device.lower() == "cuda"
    if not has_gpu and runtime.device.lower() != "cpu":
        raise InputError("With --ray, --device is cpu or cuda; Ray gives each worker its GPU")
    shares = wanted or max(2, sum(cores) // _MOST_THREADS)
    threads = runtime.threads or (1 if has_gpu else min(max(cores), sum(cores) // shares) or 1)
    room = sum(
        int(min(cpus // threads, node.get("GPU", 0) if has_gpu else cpus))
        for cpus, node in zip(cores, nodes, strict=True)
    )
    workers = min(wanted or room, limits.WORKERS)
    if not 1 <= workers <= room:
        raise InputError(
            f"The cluster has room for {room} workers with {threads} threads"
            f"{' and a GPU' if has_gpu else ''} each. Change --workers, --threads or --device."
        )
    return workers, threads, int(has_gpu)


class RayExecutor:
    def __init__(
        self, backend: Backend, config: RunnerConfig, address: str, workers: int | None
    ) -> None:
        self._ray = import_ray()
        try:
            ray_private.start(self._ray, address)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"--ray {address} can't be used: {first_line(error)}") from None
        try:
            self._actors = self._start_actors(backend, config, workers)
            ready: list[RunnerInfo] = self._get([actor.info.remote() for actor in self._actors])
        except BaseException:
            self.close()
            raise
        loosest = max(ready, key=lambda runner_info: runner_info.tolerance)
        self.info = replace(loosest, concurrency=len(self._actors))
        self.info.engine.details["workers"] = len(self._actors)
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for actor in self._actors:
            self._idle.put(actor)

    def _start_actors(
        self, backend: Backend, config: RunnerConfig, wanted: int | None
    ) -> list[Any]:
        workers, threads, gpus = _share_out(self._ray, config.runtime, wanted)
        # A copy carries no rows and no remembered hash, so each worker checks the files.
        location: Any = {
            "base": config.files.base.resolve(),
            "access": config.files.access.for_elsewhere(),
        }
        config = replace(
            config,
            dataset=replace(config.dataset, **location),
            files=replace(config.files, **location),
            runtime=replace(config.runtime, threads=threads),
        )
        remote = self._ray.remote(
            num_cpus=threads, num_gpus=gpus, max_restarts=_RETRIES, max_task_retries=_RETRIES
        )(_Actor)
        actors = []
        if config.wants_noise:
            # It takes the weights in float32, so one worker measures it while the others wait.
            actors.append(remote.remote(backend, config))
            noise = self._get(actors[0].info.remote()).noise
            config = replace(
                config, noise=noise, settings=config.settings | {"float32_check": False}
            )
        shared = self._ray.put(config)
        return actors + [remote.remote(backend, shared) for _ in range(workers - len(actors))]

    def bill(self) -> None:
        return None

    def close(self) -> None:
        self._ray.shutdown()

    def _get(self, references: Any) -> Any:
        try:
            return self._ray.get(references)
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, ShotorderError):
                raise cause from None
            raise InputError(f"A Ray worker failed: {first_line(cause or error)}") from None

    def generate(self, calls: Sequence[Call]) -> Written:
        actor = self._idle.get()
        try:
            return iter(list(self._get(actor.generate.remote(calls))))
        finally:
            self._idle.put(actor)

    def _shards(self, cases: Iterator[Case], left: int) -> Iterator[list[Case]]:
        """Neighbours share prefixes. Shards shrink near the end, so that workers end together."""
        while left:
            share = left // (2 * len(self._actors))
            size = min(left, max(_SMALLEST_SHARD, min(_LARGEST_SHARD, share)))
            yield from batches(islice(cases, size))
            left -= size

    def score(self, cases: Iterable[Case], total: int, sample: Sample) -> Iterator[BatchResult]:
        shards, running = self._shards(iter(cases), total), {}

        def feed(actor: Any) -> None:
            if shard := next(shards, None):
                running[actor.score.remote(shard, sample.positions(shard))] = actor

        for actor in self._actors:
            feed(actor)
        while running:
            (done,), _ = self._ray.wait(list(running))
            results = self._get(done)
            feed(running.pop(done))
            yield from results

"""Spread the work over Ray actors. Ray places, restarts and retries them; they write nothing."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from queue import SimpleQueue
from typing import Any
from unittest.mock import patch

import psutil

from shotorder import limits
from shotorder.backends.interface import Sampling
from shotorder.data.resources import Resources
from shotorder.design.experiment import Case
from shotorder.errors import InputError, ShotorderError, first_line, needs_extra
from shotorder.running.batches import batches
from shotorder.running.budget import GIB
from shotorder.running.crew import Briefing, Continuations, Piece, Readiness
from shotorder.running.verify import Sample

# Each shard computes its prefix again, and is lost whole if its worker dies.
_SMALLEST_SHARD, _LARGEST_SHARD = 16, 256
_RETRIES, _MOST_THREADS = 3, 4


def import_ray(*, loopback: bool = False) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with needs_extra("ray", "--ray"):
        import ray
    if loopback:
        # Otherwise Ray finds this machine's outward address, and listens on it.
        constants = ray._private.ray_constants
        os.environ[constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
        constants.ENABLE_RAY_CLUSTER = False
    return ray


def connect(address: str) -> Any:
    is_local = address == "local"
    ray = import_ray(loopback=is_local or address.startswith(("127.0.0.1:", "localhost:")))
    options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if is_local else {}
    try:
        # Even with dashboard and statistics off, that server asks cloud metadata services.
        with patch("ray._private.node.Node.start_api_server"):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"--ray {address} can't be used: {first_line(error)}") from None
    return ray


class _Actor:
    """The model loads on first use, so that a restarted actor needs no help."""

    def __init__(self, briefing: Briefing) -> None:
        self._briefing = briefing
        self._loaded: Any = None

    def _worker(self) -> Any:
        from shotorder.running.worker import Worker

        self._loaded = self._loaded or Worker(self._briefing)
        return self._loaded

    def readiness(self) -> Any:
        return self._worker().readiness()

    def write(self, prompts: list[list[int]], sampling: Sampling) -> Any:
        return self._worker().write(prompts, sampling)

    def score(self, batch: list[Case], sampled: Collection[int]) -> list[Piece]:
        pieces: list[Piece] = list(self._worker().score(batch, sampled))
        pieces[-1].memory_gib = psutil.Process().memory_info().rss / GIB
        return pieces


class RayCrew:
    def __init__(self, ray: Any, briefing: Briefing, most: int | None) -> None:
        self._ray = ray
        nodes = [each["Resources"] for each in ray.nodes() if each["Alive"]]
        cores = [int(each.get("CPU", 0)) for each in nodes]
        has_gpu = briefing.device.lower() == "cuda"
        if not has_gpu and briefing.device.lower() != "cpu":
            raise InputError("With --ray, --device is cpu or cuda; Ray gives each worker its GPU")
        shares = most or max(2, sum(cores) // _MOST_THREADS)
        threads = briefing.threads or (1 if has_gpu else min(max(cores), sum(cores) // shares) or 1)
        room = sum(
            int(min(each // threads, node.get("GPU", 0) if has_gpu else each))
            for each, node in zip(cores, nodes, strict=True)
        )
        self.size = min(most or room, limits.WORKERS)
        if not 1 <= self.size <= room:
            raise InputError(
                f"The cluster has room for {room} workers with {threads} threads"
                f"{' and a GPU' * has_gpu} each. Change --workers, --threads or --device."
            )
        # Fresh resources carry no rows and no remembered hash, so each worker checks the files.
        given = briefing.resources
        resources = Resources(given.study, given.base.resolve(), given.access.for_elsewhere())
        shared = ray.put(replace(briefing, resources=resources, threads=threads))
        kind = ray.remote(
            num_cpus=threads,
            num_gpus=int(has_gpu),
            max_restarts=_RETRIES,
            max_task_retries=_RETRIES,
        )(_Actor)
        self._actors = [kind.remote(shared) for _ in range(self.size)]
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for actor in self._actors:
            self._idle.put(actor)
        ready: list[Readiness] = self._get([each.readiness.remote() for each in self._actors])
        self.readiness = max(ready, key=lambda each: each.tolerance)
        self.readiness.engine.details["workers"] = self.size

    def _get(self, references: Any) -> Any:
        try:
            return self._ray.get(references)
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, ShotorderError):
                raise cause from None
            raise InputError(f"A Ray worker failed: {first_line(cause or error)}") from None

    def write(self, prompts: list[list[int]], sampling: Sampling) -> Continuations:
        actor = self._idle.get()
        try:
            return list(self._get(actor.write.remote(prompts, sampling)))
        finally:
            self._idle.put(actor)

    def _shards(self, cases: Iterator[Case], left: int) -> Iterator[list[Case]]:
        """Neighbours share prefixes. Shards shrink near the end, so that workers end together."""
        while left:
            size = min(left, max(_SMALLEST_SHARD, min(_LARGEST_SHARD, left // (2 * self.size))))
            yield from batches(islice(cases, size))
            left -= size

    def score(self, cases: Iterable[Case], total: int, sample: Sample) -> Iterator[Piece]:
        shards, running = self._shards(iter(cases), total), {}

        def feed(actor: Any) -> None:
            if shard := next(shards, None):
                running[actor.score.remote(shard, sample.positions(shard))] = actor

        for actor in self._actors:
            feed(actor)
        while running:
            (done,), _ = self._ray.wait(list(running))
            pieces = self._get(done)
            feed(running.pop(done))
            yield from pieces


@contextmanager
def on_ray(briefing: Briefing, address: str, workers: int | None) -> Iterator[RayCrew]:
    ray = connect(address)
    try:
        yield RayCrew(ray, briefing, workers)
    finally:
        ray.shutdown()

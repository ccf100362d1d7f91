"""A hosted model behind an OpenAI-compatible chat endpoint. It only writes."""

from collections.abc import Sequence
from pathlib import Path

from shotorder.backends.addresses import addresses
from shotorder.backends.chat_request import settings_of
from shotorder.backends.endpoint import Endpoint
from shotorder.backends.interface import (
    Backend,
    Connection,
    ModelRunner,
    Reply,
    RunnerConfig,
    RunnerInfo,
    Runtime,
    Sampling,
)
from shotorder.data.files import Access
from shotorder.data.model_files import ModelFiles
from shotorder.prompt.prompt import Request
from shotorder.store.formats import EngineInfo
from shotorder.study.generation import Generation
from shotorder.study.request import restored
from shotorder.study.schema import Model, StudyConfig


class ChatBackend(Backend):
    abilities = frozenset({"generate"})
    loads_weights = False

    def pin(self, model: Model, base: Path, access: Access) -> Model:
        return model

    def tokenizer(self, files: ModelFiles) -> None:
        return None

    def check(self, files: ModelFiles, runtime: Runtime) -> None:
        for endpoint in _endpoints(runtime.connection, files.study).values():
            endpoint.close()

    def load(self, config: RunnerConfig) -> ModelRunner:
        private = config.runtime.connection.private_request
        return _ChatRunner(config, restored(settings_of(config.plan.study), private))


def _endpoints(connection: Connection, study: StudyConfig) -> dict[str | None, Endpoint]:
    by_judge = addresses(connection, study)
    return {judge: Endpoint(connection, address, judge) for judge, address in by_judge.items()}


class _ChatRunner(ModelRunner):
    def __init__(self, config: RunnerConfig, settings: Generation) -> None:
        connection = config.runtime.connection
        self._endpoints, self._settings = _endpoints(connection, config.plan.study), settings
        self._model = config.plan.study.model.id
        engine = EngineInfo(
            requested="generation",
            used="generation",
            path="endpoint",
            attention="unknown",
            device="endpoint",
            threads=connection.concurrency,
        )
        self.info = RunnerInfo(engine, concurrency=connection.concurrency)

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Reply]:
        model = sampling.model or self._model
        endpoint = self._endpoints.get(sampling.judge) or self._endpoints[None]
        return [
            endpoint.reply(model, request.messages or [], self._with_tools(request))
            for request in requests
        ]

    def _with_tools(self, request: Request) -> Generation:
        if not request.tools:
            return self._settings
        fields = {**(self._settings.request or {}), "tools": request.tools}
        return self._settings.model_copy(update={"request": fields})

    def close(self) -> None:
        for endpoint in self._endpoints.values():
            endpoint.close()

"""A hosted model behind an OpenAI-compatible chat endpoint. It only writes."""

from collections.abc import Sequence
from pathlib import Path

from shotorder.backends.chat_request import refuse_secrets, settings_of
from shotorder.backends.endpoint import Endpoint
from shotorder.backends.interface import (
    Backend,
    ModelRunner,
    Reply,
    RunnerConfig,
    RunnerInfo,
    Runtime,
    Sampling,
)
from shotorder.data.files import Access
from shotorder.data.resources import Resources
from shotorder.prompts.request import Request
from shotorder.store.formats import EngineInfo
from shotorder.study.schema import Generation, Model


class ChatBackend(Backend):
    abilities = frozenset({"generate"})
    loads_weights = False

    def __init__(self, settings: Generation) -> None:
        refuse_secrets(settings)

    def pin(self, model: Model, base: Path, access: Access) -> Model:
        return model

    def tokenizer(self, resources: Resources) -> None:
        return None

    def check(self, resources: Resources, runtime: Runtime) -> None:
        Endpoint(runtime.connection).close()

    def load(self, config: RunnerConfig) -> ModelRunner:
        return _ChatRunner(config, settings_of(config.plan.study))


class _ChatRunner(ModelRunner):
    def __init__(self, config: RunnerConfig, settings: Generation) -> None:
        connection = config.runtime.connection
        self._endpoint, self._settings = Endpoint(connection), settings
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
        return [self._endpoint.reply(model, x.messages or [], self._settings) for x in requests]

    def close(self) -> None:
        self._endpoint.close()

"""A hosted model behind an OpenAI-compatible chat endpoint. It only writes."""

from collections.abc import Sequence
from pathlib import Path

from shotorder.backends.addresses import addresses
from shotorder.backends.chat_request import as_logged, settings_of
from shotorder.backends.endpoint import Endpoint
from shotorder.backends.interface import (
    Backend,
    Bill,
    Call,
    Connection,
    ModelRunner,
    RunnerConfig,
    RunnerInfo,
    Runtime,
    Written,
)
from shotorder.backends.spending import Spending
from shotorder.data.files import Access
from shotorder.data.model_files import ModelFiles
from shotorder.prompt.prompt import Request
from shotorder.store.folder import SPENDING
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


def _endpoints(
    connection: Connection, study: StudyConfig, spending: Spending | None = None
) -> dict[str | None, Endpoint]:
    by_judge = addresses(connection, study)
    return {x: Endpoint(connection, address, x, spending) for x, address in by_judge.items()}


class _ChatRunner(ModelRunner):
    def __init__(self, config: RunnerConfig, settings: Generation) -> None:
        connection = config.runtime.connection
        self._settings, self._has_cap = settings, config.money.cap is not None
        ledger = (config.private or Path()) / SPENDING
        self._spending = Spending(ledger, config.money, settings.max_tokens)
        self._endpoints = _endpoints(connection, config.plan.study, self._spending)
        self._model = config.plan.study.model.id
        engine = EngineInfo(
            requested="generation",
            used="generation",
            path="endpoint",
            attention="unknown",
            device="endpoint",
            threads=connection.calls_at_once,
        )
        self.info = RunnerInfo(engine, concurrency=connection.calls_at_once)

    def generate(self, calls: Sequence[Call]) -> Written:
        for index, (request, sampling) in enumerate(calls):
            endpoint = self._endpoints.get(sampling.judge) or self._endpoints[None]
            model, settings = sampling.model or self._model, self._settings_for(request)
            yield index, endpoint.reply(model, request.messages or [], settings)

    def _settings_for(self, request: Request) -> Generation:
        settings = self._settings
        if request.fields is not None:
            settings = as_logged(settings, request.fields, self._has_cap)
        if not request.tools:
            return settings
        return settings.model_copy(
            update={"request": (settings.request or {}) | {"tools": request.tools}}
        )

    def bill(self) -> Bill:
        return self._spending.bill()

    def close(self) -> None:
        for endpoint in self._endpoints.values():
            endpoint.close()

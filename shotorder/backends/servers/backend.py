"""The backend for a server that scores. It needs the model's tokenizer, and not its weights."""

from contextlib import ExitStack, closing

import psutil

from shotorder.backends.addresses import addresses
from shotorder.backends.endpoint import Endpoint
from shotorder.backends.interface import Backend, Connection, ModelRunner, RunnerConfig, Runtime
from shotorder.backends.servers.checks import check_model
from shotorder.backends.servers.llama_cpp import LlamaCpp
from shotorder.backends.servers.runner import ServerRunner
from shotorder.backends.servers.server import Server
from shotorder.backends.servers.vllm import Vllm
from shotorder.data.model_files import ModelFiles

SERVERS: dict[str, type[Server]] = {server.name: server for server in (Vllm, LlamaCpp)}
# Of the weights' size, with a forward pass and a server that may still grow.
_ROOM = 1.5


def connect(name: str, files: ModelFiles, connection: Connection) -> Server:
    endpoint = Endpoint(connection, addresses(connection, files.study)[None])
    with ExitStack() as on_failure:
        on_failure.callback(endpoint.close)
        server = SERVERS[name](endpoint, files.study.model)
        on_failure.pop_all()
    return server


class ServerBackend(Backend):
    abilities = frozenset({"score", "verify"})
    loads_weights = False

    def __init__(self, name: str) -> None:
        self._name = name

    def why_not_verify(self, files: ModelFiles) -> str | None:
        if not files.has_weights:
            return "the model's weights aren't here"
        if files.float32_bytes() * _ROOM > psutil.virtual_memory().available:
            return "the model's weights may not fit in memory"
        return None

    def check(self, files: ModelFiles, runtime: Runtime) -> None:
        with closing(connect(self._name, files, runtime.connection)) as server:
            check_model(server, files)

    def load(self, config: RunnerConfig) -> ModelRunner:
        server = connect(self._name, config.files, config.runtime.connection)
        with ExitStack() as on_failure:
            on_failure.callback(server.close)
            runner = ServerRunner(server, config)
            on_failure.pop_all()
        return runner

"""The user's own function as the model. It takes a request, and returns a reply."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shotorder.backends.chat_response import read_message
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
from shotorder.data.files import Access
from shotorder.data.functions import Function, FunctionError, call, load_function, pin_function
from shotorder.data.model_files import ModelFiles
from shotorder.errors import InputError, brief
from shotorder.prompt.prompt import Prompt, Request
from shotorder.store.formats import MODEL_FAILED, EngineInfo
from shotorder.study.schema import Model


class FunctionBackend(Backend):
    abilities = frozenset({"generate"})
    loads_weights = False

    def pin(self, model: Model, base: Path, access: Access) -> Model:
        pins = pin_function(str(model.python), model.sha256, base, access)
        return model.model_copy(update={"sha256": pins})

    def tokenizer(self, files: ModelFiles) -> None:
        return None

    def check(self, files: ModelFiles, runtime: Runtime) -> None:
        if runtime.connection.addresses:
            raise InputError("model.python makes its own calls, so remove --endpoint")
        _function_of(files)

    def load(self, config: RunnerConfig) -> ModelRunner:
        # A function may not be safe to call from several threads, so that takes --concurrency.
        return _FunctionRunner(
            _function_of(config.files), config.runtime.connection.concurrency or 1
        )


def _function_of(files: ModelFiles) -> Function:
    model = files.study.model
    return load_function(str(model.python), model.sha256, files.base, files.access)


def request_of(prompt: Prompt | Request) -> dict[str, Any]:
    """Return what a user's function is given."""
    tools = {"tools": prompt.tools} if prompt.tools else {}
    return {"messages": prompt.messages, **tools, "row": prompt.row}


def reply_from(result: Any) -> Reply:
    """Read a text, or an assistant message as a dict or as an SDK's object."""
    if isinstance(result, str):
        return Reply(result)
    message = result.model_dump() if hasattr(result, "model_dump") else result
    problem = FunctionError(
        f"The function returned {brief(result)}, not text or an assistant message"
    )
    if not (isinstance(message, Mapping) and {"content", "tool_calls"} & message.keys()):
        raise problem
    try:
        text, refusal = read_message(dict(message))
    except (LookupError, TypeError, AttributeError):
        raise problem from None
    return Reply(refusal, "refused") if refusal else Reply(text)


class _FunctionRunner(ModelRunner):
    def __init__(self, function: Function, concurrency: int) -> None:
        self._function = function
        engine = EngineInfo(
            requested="generation",
            used="generation",
            path="python",
            attention="unknown",
            device="python",
            threads=concurrency,
        )
        self.info = RunnerInfo(engine, concurrency=concurrency)

    def generate(self, calls: Sequence[Call]) -> Written:
        return enumerate(self._reply(request) for request, _ in calls)

    def _reply(self, request: Request) -> Reply:
        try:
            return reply_from(call(self._function, request_of(request)))
        except FunctionError as error:
            return Reply(str(error), MODEL_FAILED)

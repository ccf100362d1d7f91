"""Choose a study's backend and method. Nothing after this asks what kind of study it is."""

from shotorder.backends.chat import ChatBackend
from shotorder.backends.chat_request import settings_of
from shotorder.backends.function import FunctionBackend
from shotorder.backends.interface import Backend
from shotorder.backends.local.backend import LocalBackend
from shotorder.backends.servers.backend import SERVERS, ServerBackend
from shotorder.errors import InputError, registered
from shotorder.run.likelihood import Likelihood
from shotorder.run.method import Method
from shotorder.run.written import Written
from shotorder.study.generation import Generation
from shotorder.study.schema import StudyConfig

# By the name that `--engine` and `scoring.engine` take.
ENGINES: dict[str, Backend] = {
    "shared": LocalBackend(),
    "plain": LocalBackend(),
    **{name: ServerBackend(name) for name in SERVERS},
}


def choose(study: StudyConfig, engine: str, key: str = "--engine") -> tuple[Backend, Method]:
    """`place` is where the user named the engine."""
    backend = registered(ENGINES, engine, key)
    if study.generation and study.model.hosted:
        backend = FunctionBackend() if study.model.python else ChatBackend()
    method = Written(study.generation) if study.generation else Likelihood()
    if method.needs not in backend.abilities:
        raise InputError(f"This study needs an engine that can {method.needs}, and {engine} can't")
    return backend, method


def endpoint_settings(study: StudyConfig) -> Generation | None:
    """What the study sends with each request, if its model is hosted."""
    return settings_of(study) if calls_an_endpoint(study) else None


def calls_an_endpoint(study: StudyConfig) -> bool:
    """Whether the study's calls can be paid for."""
    return isinstance(choose(study, study.scoring.engine)[0], ChatBackend)

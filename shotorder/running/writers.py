"""The two sources of written replies: a local model, and an endpoint."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from shotorder.backends.endpoint import Endpoint
from shotorder.backends.interface import Reply, Sampling
from shotorder.design.experiment import Case, Experiment
from shotorder.prompts.spec import Messages
from shotorder.running.crew import Crew, crew_for
from shotorder.running.options import Options
from shotorder.store.formats import EngineInfo
from shotorder.study.schema import Generation


@dataclass(frozen=True)
class Request:
    case: Case
    # Each earlier reply, and the repair prompt that followed it.
    repairs: list[tuple[str, str]]
    seed: int

    @property
    def messages(self) -> Messages:
        messages = list(self.case.prompt.messages or [])
        for reply, repair in self.repairs:
            messages.append({"role": "assistant", "content": reply.strip() or "(no reply)"})
            messages.append({"role": "user", "content": repair})
        return messages


class Writer(Protocol):
    size: int
    engine: EngineInfo

    def reply(self, request: Request) -> Reply: ...


class _Hosted:
    def __init__(self, planned: Experiment, endpoint: Endpoint, size: int) -> None:
        self._study, self._endpoint, self.size = planned.plan.study, endpoint, size
        panel = self._study.judge.panel if self._study.judge else []
        self._models = {each.id: each.model for each in panel}
        self.engine = EngineInfo(
            requested="generation",
            used="generation",
            path="endpoint",
            attention="unknown",
            device="endpoint",
            threads=size,
        )

    def reply(self, request: Request) -> Reply:
        model = self._models.get(request.case.condition.judge or "") or self._study.model.id
        return self._endpoint.reply(model, request.messages, self._study.generation or Generation())


class _Local:
    def __init__(self, planned: Experiment, crew: Crew) -> None:
        self._planned, self._crew = planned, crew
        self.size, self.engine = crew.size, crew.readiness.engine

    def reply(self, request: Request) -> Reply:
        study, encoder = self._planned.plan.study, self._planned.encoder
        settings, gap = study.generation or Generation(), study.prompt.example_separator
        if study.prompt.chat:
            text, stop = encoder.apply_chat(request.messages), None
        else:
            # Without a chat template, a model would go on to write the next example.
            repairs = "".join(f"{reply}{gap}{repair}\nAnswer:" for reply, repair in request.repairs)
            text, stop = request.case.prompt.text + repairs, gap if study.judge else "\n"
        prompt = encoder.prompt_tokens(text)
        if not self._planned.fits(len(prompt)):
            return Reply("", "overlong")
        sampling = Sampling(
            settings.max_tokens, settings.temperature, request.seed, encoder.stop_tokens, stop
        )
        # One at a time, so that no reply depends on what was batched with it.
        ((tokens, has_ended),) = self._crew.write([prompt], sampling)
        written = encoder.decode(tokens)
        if stop and (end := written.find(stop, len(written) - len(written.lstrip()))) >= 0:
            return Reply(written[:end])
        return Reply(written, None if has_ended else "cut-off")


@contextmanager
def writer_for(planned: Experiment, options: Options, settings: dict[str, Any]) -> Iterator[Writer]:
    if planned.plan.study.model.hosted:
        with closing(Endpoint(options.connection)) as endpoint:
            yield _Hosted(planned, endpoint, options.connection.concurrency)
    else:
        with crew_for(planned, options, settings) as crew:
            yield _Local(planned, crew)
